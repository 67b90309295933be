"""Write assembly from Python.

The builder only makes text. So generated code can be read and kept, and it means exactly what the
same text would mean in a file.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gass.asm.assembler import Assembly, assemble
from gass.asm.spelling import VERSION, spell_symbol
from gass.errors import CompileError
from gass.integers import ceil_div


@dataclass(frozen=True)
class Value:
    """A register, a tuple of them, or a parameter. Index or slice it for its 32-bit words."""

    name: str
    size: int
    words: range
    negation: str = "-"
    negated: bool = False
    absolute: bool = False

    def __getitem__(self, part: int | slice) -> Value:
        words = self.words[part] if isinstance(part, slice) else range(w := self.words[part], w + 1)
        if not words or words.step != 1:
            raise CompileError(f"a part of {self.name} must be a run of one or more words")
        return replace(self, words=words)

    def __len__(self) -> int:
        return len(self.words)

    def __neg__(self) -> Value:
        return replace(self, negation="-", negated=not self.negated)

    def __invert__(self) -> Value:
        """`!p` for a predicate, and `~x` otherwise."""
        return replace(
            self, negation="!" if self.negation == "!" else "~", negated=not self.negated
        )

    def __abs__(self) -> Value:
        return replace(self, negated=False, absolute=True)

    def __str__(self) -> str:
        text, start, stop = self.name, self.words.start, self.words.stop
        if len(self) < self.size:
            text += f"[{start}:{stop}]" if len(self) > 1 else f"[{start}]"
        return self.negation * self.negated + (f"|{text}|" if self.absolute else text)


Term = Value | str | int | float
"""Text stands for itself, as in "RZ", "SR_TID.X" or a label's name."""
Argument = Term | tuple[Term, ...] | list[Term]
"""A tuple is a tuple of registers, and a list is an address: the sum of its terms."""


class Builder:
    def __init__(self, arch: str) -> None:
        self._lines = [f".sass {VERSION}", f".target {arch}"]

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"

    def line(self, text: str) -> None:
        """Any line of assembly, such as ".shared 1024"."""
        self._lines.append(text)

    def kernel(self, name: str) -> None:
        self.line(f".kernel {spell_symbol(name)}")

    def param(self, name: str, size: int) -> Value:
        self.line(f".param {name} size={size}")
        return Value(name, words := ceil_div(size, 4), range(words))

    def reg(self, name: str, count: int = 1, uniform: bool = False) -> Value:
        self.line(f".{'u' * uniform}reg {name}" + f"[{count}]" * (count != 1))
        return Value(name, count, range(count))

    def pred(self, name: str, uniform: bool = False) -> Value:
        self.line(f".{'u' * uniform}pred {name}")
        return Value(name, 1, range(1), negation="!")

    def label(self, name: str) -> None:
        self.line(f"{name}:")

    def emit(
        self, op: str, *operands: Argument, guard: Term | None = None, control: str = ""
    ) -> None:
        """One instruction. `control` is a whole control code, such as "stall=2 write=1"."""
        start = "" if guard is None else f"@{guard} "
        text = f"    {start}{op} {', '.join(map(_spell, operands))}".rstrip()
        self.line(f"{text} ; {control}" if control else text)

    @contextmanager
    def scheduled(self) -> Iterator[None]:
        """gass may reorder the instructions that are emitted inside."""
        self.line(".schedule")
        yield
        self.line(".endschedule")

    def assemble(self, verify: bool = True) -> Assembly:
        """An error's line number is that in `str(builder)`."""
        return assemble(str(self), verify=verify)


def _spell(operand: Argument) -> str:
    if isinstance(operand, list):
        return f"[{'+'.join(map(_spell, operand))}]"
    if isinstance(operand, tuple):
        return f"{{{', '.join(map(_spell, operand))}}}"
    if isinstance(operand, float) and not math.isfinite(operand):
        return "+QNAN" if math.isnan(operand) else "+INF" if operand > 0 else "-INF"
    return str(operand)
