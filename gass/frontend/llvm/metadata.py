"""A module's flags and NVVM annotations, from masked text as LLVM prints it."""

from __future__ import annotations

import re

from gass.frontend.llvm.masking import NAME, Mask

_NODE = re.compile(r"^(!\d+) = (?:distinct )?!\{(.*)\}", re.MULTILINE)


def _listed(code: str, name: str) -> list[str]:
    """The contents of the nodes in a named list."""
    start = code.find(f"\n!{name} = ")
    if start < 0:
        return []
    nodes = dict(_NODE.findall(code, start))  # the numbered nodes come last
    numbers = re.findall(r"!\d+", code[start : code.index("}", start)])
    return [nodes.get(number, "") for number in numbers]


def module_flags(code: str, mask: Mask) -> dict[str, str]:
    """Each flag's name, and the last word of its value."""
    flags = (node.split(", ", 2) for node in _listed(code, "llvm.module.flags"))
    return {mask.unquote(name[1:]): value.split()[-1] for _, name, value in flags}


def nvvm_annotations(code: str, mask: Mask) -> list[tuple[str, str]]:
    """Each annotation that LLVM has not turned into an attribute: its subject, and its key.

    One whose value is zero says nothing.
    """
    return [
        (mask.restore(subject[0]), mask.unquote(key))
        for node in _listed(code, "nvvm.annotations")
        if (subject := re.search(f"@{NAME}", node))
        for key in re.findall(r'!("\d+")(?!, i\d+ 0\b)', node)
    ]
