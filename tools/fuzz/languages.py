"""The languages that random kernels are written in, and the oracle of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from tools.fuzz import generate, oracle, spell
from tools.fuzz.cuda import generate as generate_cuda
from tools.fuzz.cuda import spell as spell_cuda
from tools.fuzz.inputs import Bytes
from tools.fuzz.program import Program
from tools.fuzz.ptx import generate as generate_ptx
from tools.fuzz.ptx import oracle as ptx_oracle
from tools.fuzz.ptx import spell as spell_ptx


@dataclass(frozen=True)
class Language:
    comment: str
    generate: Callable[[int, int], Program]
    """From a seed and the target's number."""
    spell: Callable[[Sequence[Program], str], str]
    """A module for a target."""
    expected: Callable[[Sequence[Program], str], list[Bytes]]
    """From the programs and the text that gass is given."""
    front_end: Callable[[str, str], str] = lambda source, arch: source


LANGUAGES: Final = {
    "llvm": Language(
        ";",
        generate.generate,
        lambda programs, arch: spell.module(programs),
        lambda programs, text: oracle.expected(programs),
    ),
    "ptx": Language("//", generate_ptx.generate, spell_ptx.module, ptx_oracle.expected),
    "cuda": Language(
        "//",
        generate_cuda.generate,
        spell_cuda.module,
        ptx_oracle.expected,
        spell_cuda.through_nvcc,
    ),
}
