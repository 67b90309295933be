"""NVIDIA's maths library: finding it, and cutting out the functions that a module calls.

Linking all of libdevice takes longer than most compiles. It is printed once in a process instead,
and each compile gets a small module made from the text of the definitions that it reaches.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Final

from gass.errors import CompileError
from gass.frontend.llvm import worker

ADVICE: Final = "run `pip install nvidia-nvvm`, or set CUDA_HOME to a CUDA toolkit"
_FILE: Final = "libdevice.10.bc"
IN_TOOLKIT: Final = f"nvvm/libdevice/{_FILE}"
_IN_PACKAGES: Final = (f"triton/backends/nvidia/lib/{_FILE}", f"nvidia/*/{IN_TOOLKIT}")

_WANTED = re.compile(r"^declare [^@\n]*(@__nv_\w+)\(", re.MULTILINE)
_ENTITY = re.compile(r"^(?:define [^@]*|declare [^@]*|)(@[\w.$]+)", re.MULTILINE)
_GLOBAL_NAME = re.compile(r"@[\w.$]+")


def definitions_for(code: str) -> str:
    """A module, less its target lines, that defines the `__nv_` functions that `code` declares."""
    wanted = _WANTED.findall(code)
    if not wanted:
        return ""
    if (path := find()) is None:
        raise CompileError(f"{wanted[0][1:]} needs NVIDIA's libdevice: {ADVICE}")
    types, entities, attributes = _contents(path)
    chosen: dict[str, str] = {}
    while wanted:
        name = wanted.pop()
        if name in entities and name not in chosen:
            chosen[name] = entities[name]
            wanted += _GLOBAL_NAME.findall(entities[name])
    return "".join([types, *chosen.values(), attributes])


def find() -> str | None:
    return next((path for path in _candidates() if os.path.isfile(path)), None)


def _candidates() -> Iterator[str]:
    for variable in ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"):
        if root := os.environ.get(variable):
            yield os.path.join(root, IN_TOOLKIT)
    if nvcc := shutil.which("nvcc"):
        yield str(Path(nvcc).resolve().parent.parent / IN_TOOLKIT)
    yield f"/usr/local/cuda/{IN_TOOLKIT}"
    for pattern in _IN_PACKAGES:
        for folder in sys.path:
            yield from sorted(glob.glob(os.path.join(glob.escape(folder), pattern)), reverse=True)
    yield from sorted(glob.glob(f"/usr/local/cuda-*/{IN_TOOLKIT}"), reverse=True)
    yield f"/usr/lib/nvidia-cuda-toolkit/libdevice/{_FILE}"
    # NVIDIA's own search knows conda, and follows its wheels' layout. It comes last because it
    # prefers a wheel to CUDA_HOME, overlooks PYTHONPATH, and is slow to import.
    from cuda import pathfinder

    with suppress(pathfinder.BitcodeLibNotFoundError):
        yield pathfinder.locate_bitcode_lib("device").abs_path


@cache
def _contents(path: str) -> tuple[str, dict[str, str], str]:
    """The library's types; each function and variable, by name; its attributes and metadata."""
    try:
        text = worker.ask("disassemble", Path(path).read_bytes())
    except (OSError, CompileError) as error:
        raise CompileError(f"cannot read {path}: {str(error).splitlines()[-1]}") from None
    found = list(_ENTITY.finditer(text))
    starts = [*(match.start() for match in found), text.index("\nattributes #")]
    entities = {match[1]: text[match.start() : end] for match, end in zip(found, starts[1:])}
    types = "".join(re.findall(r"(?m)^%.*\n", text[: starts[0]]))
    return types, entities, re.sub(r"(?m)^![a-z].*", "", text[starts[-1] :])
