"""Expands a row of the manual's syntax into all the forms that it stands for.

<ftz?>  <lo|hi>  <round>     a modifier: optional, one of these, or one of a named set
<t:float>                    the same, and `t` then stands for the choice
<~evict?>                    one choice for each form, where all of them would be too many
?t  ?u32%70  =t              an input of a type, one that is below 70, and an output
=t*v  ?b32*4                 a vector, as long as the modifier `v` or the number says
[cell]                       an address: see `tools.sweep.kernels`
"""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final, NamedTuple

MARK: Final = re.compile(r"([?=])([a-z]\w*)(?:%(\d+))?")
_CHOICE: Final = re.compile(r"<(~?)(?:(\w):)?([\w:|.]+)(\??)>")
_VECTOR: Final = re.compile(r"([?=]\w+(?:%\d+)?)\*(\w+)")

Bindings = Mapping[str, str]


class Mark(NamedTuple):
    type: str
    limit: int
    """What an input stays below, or 0."""


@dataclass(frozen=True)
class Form:
    text: str
    before: str = ""
    """What sets the scene for a run, as `after` shows the outcome."""
    after: str = ""
    runs: bool = True
    listed: bool = False
    """Whether the two listings are compared."""

    @property
    def program(self) -> str:
        return "; ".join(filter(None, (self.before, self.text, self.after)))

    def marks(self, kind: str) -> list[Mark]:
        """The inputs, for "?", or the outputs, for "="."""
        found = MARK.findall(self.program)
        return [Mark(type_, int(limit or 0)) for sign, type_, limit in found if sign == kind]


@dataclass(frozen=True)
class Section:
    rows: str
    """One a line."""
    runs: bool = True
    listed: bool = False
    scene: Callable[[Bindings], tuple[str, str]] = lambda _: ("", "")
    """A form's `before` and `after`."""

    def forms(self, sets: Mapping[str, str]) -> Iterator[Form]:
        for row in self.rows.strip().splitlines():
            for text, bound in _expand(row.strip(), sets):
                before, after = (_operands(part, bound) for part in self.scene(bound))
                yield Form(_operands(text, bound), before, after, self.runs, self.listed)


def _expand(row: str, sets: Mapping[str, str]) -> Iterator[tuple[str, Bindings]]:
    rng, holes = random.Random(row), _CHOICE.findall(row)
    options = [
        [""] * len(optional)
        + [x for name in names.split("|") for x in sets.get(name, name).split()]
        for _, _, names, optional in holes
    ]
    varied = [[""] if hole[0] else each for hole, each in zip(holes, options)]
    template = _CHOICE.sub("\0", row).split("\0")
    for picks in itertools.product(*varied):
        chosen = [rng.choice(o) if h[0] else pick for h, o, pick in zip(holes, options, picks)]
        text = "".join(f"{part}{'.' * bool(x)}{x}" for part, x in zip(template, [*chosen, ""]))
        text = re.sub(r"(^|; |%)\.", r"\1", text)  # an opcode or a register, not a modifier
        yield text, {hole[1]: x for hole, x in zip(holes, chosen) if hole[1]}


def _operands(text: str, bound: Bindings) -> str:
    def vector(match: re.Match[str]) -> str:
        length = bound.get(match[2], match[2]).lstrip("vx")
        return f"{{{', '.join([match[1]] * int(length))}}}" if length else match[1]

    text = _VECTOR.sub(vector, text)
    return re.sub(r"(?<=[?=])[a-z]\b", lambda match: bound[match[0]], text)
