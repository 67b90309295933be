"""A writer of one function's LLVM text, with structured loops and branches."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final, TypeAlias

import numpy as np

Number: TypeAlias = "Reg | int"
_CONSTRAINTS: Final = {"i32": "r", "i64": "l", "float": "f", "i1": "b", "i16": "h"}


def _operator(name: str, neutral: int | None = None) -> Callable[[Reg, Number], Reg]:
    def method(self: Reg, other: Number) -> Reg:
        if isinstance(other, int) and other == neutral:
            return self
        return self.code.add(self.type, f"{name} {self}, {text_of(other)}")

    return method


class Reg:
    """A value of LLVM's. The operators are for integers; `//` and `%` take them as unsigned."""

    def __init__(self, code: Code, kind: str, text: str) -> None:
        self.code, self.type, self.text = code, kind, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    __add__ = __radd__ = _operator("add", 0)
    __mul__ = __rmul__ = _operator("mul", 1)
    __sub__, __floordiv__, __mod__ = _operator("sub", 0), _operator("udiv", 1), _operator("urem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or", 0), _operator("xor", 0)
    __lshift__, __rshift__ = _operator("shl", 0), _operator("lshr", 0)

    def compare(self, how: str, other: Number) -> Reg:
        return self.code.add("i1", f"icmp {how} {self}, {text_of(other)}")

    def convert(self, how: str, kind: str) -> Reg:
        return self.code.add(kind, f"{how} {self} to {kind}")

    def select(self, if_true: Number, if_false: Number) -> Reg:
        chosen = self.code.lift(if_true)
        return self.code.add(
            chosen.type, f"select {self}, {chosen}, {chosen.type} {text_of(if_false)}"
        )


def text_of(number: Number) -> str:
    return number.text if isinstance(number, Reg) else str(number)


class Code:
    def __init__(self) -> None:
        self.entry: list[str] = []
        """For stack slots, which must come first."""
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.counters: dict[object, Reg] = {}
        """Variables that every loop and branch carries along."""
        self._label, self._count = "entry", 0

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def add(self, kind: str, text: str) -> Reg:
        made = Reg(self, kind, self._name("%v"))
        self.do(f"{made.text} = {text}")
        return made

    def do(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def slot(self, kind: str) -> Reg:
        made = Reg(self, "ptr", self._name("%slot"))
        self.entry.append(f"  {made.text} = alloca {kind}")
        return made

    def lift(self, number: Number) -> Reg:
        return number if isinstance(number, Reg) else Reg(self, "i32", str(number))

    def real(self, number: float) -> Reg:
        with np.errstate(over="ignore"):
            bits = struct.pack(">d", np.float32(number))
        return Reg(self, "float", f"0x{bits.hex().upper()}")

    def call(self, kind: str, name: str, *args: Reg) -> Reg:
        self.declarations[f"declare {kind} @{name}({', '.join(arg.type for arg in args)})"] = None
        return self.add(kind, f"call {kind} @{name}({', '.join(map(str, args))})")

    def asm(
        self,
        text: str,
        *args: Number,
        gives: Sequence[str] = (),
        updates: Sequence[Reg] = (),
        pure: bool = False,
    ) -> list[Reg]:
        """Inline PTX. The results come first among `$0`, `$1`..., then `args`."""
        kinds, inputs = [*gives] or [reg.type for reg in updates], [*map(self.lift, args)]
        constraints = [f"={_CONSTRAINTS[kind]}" for kind in kinds]
        constraints += [_CONSTRAINTS[reg.type] for reg in inputs] + [*map(str, range(len(updates)))]
        constraints += [] if pure else ["~{memory}"]
        effect, listed = "" if pure else " sideeffect", ", ".join(map(str, [*inputs, *updates]))
        call = f'asm{effect} "{text}", "{",".join(constraints)}"({listed})'
        call += " nounwind willreturn memory(none)" if pure else " convergent"
        if not kinds:
            self.do(f"call void {call}")
            return []
        if len(kinds) == 1:
            return [self.add(kinds[0], f"call {kinds[0]} {call}")]
        record = f"{{{', '.join(kinds)}}}"
        made = self.add(record, f"call {record} {call}")
        return [self.add(kind, f"extractvalue {made}, {n}") for n, kind in enumerate(kinds)]

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self._label = label

    def _join(self, *paths: tuple[str, list[Reg]]) -> list[Reg]:
        """Merge the paths' values, of which the counters are the last."""
        merged = []
        for choices in zip(*(values for _, values in paths), strict=True):
            pairs = ", ".join(f"[{v.text}, %{label}]" for v, (label, _) in zip(choices, paths))
            same = len({choice.text for choice in choices}) == 1
            merged.append(
                choices[0] if same else self.add(choices[0].type, f"phi {choices[0].type} {pairs}")
            )
        return self._split(merged)

    def _split(self, values: list[Reg]) -> list[Reg]:
        own = len(values) - len(self.counters)
        self.counters = dict(zip(self.counters, values[own:]))
        return values[:own]

    def _here(self, values: Sequence[Reg]) -> tuple[str, list[Reg]]:
        return self._label, [*values, *self.counters.values()]

    @contextmanager
    def when(self, test: Reg, values: list[Reg] | None = None) -> Iterator[None]:
        """The body may change `values` in place. Afterwards they hold either version."""
        values = [] if values is None else values
        then, done, skipped = self._name("then"), self._name("done"), self._here(values)
        self.do(f"br {test}, label %{then}, label %{done}")
        self._start(then)
        yield
        taken = self._here(values)
        self.do(f"br label %{done}")
        self._start(done)
        values[:] = self._join(skipped, taken)

    @contextmanager
    def leaving_when(self, test: Reg) -> Iterator[None]:
        """The threads that run the body end there."""
        then, done, counters = self._name("role"), self._name("rest"), dict(self.counters)
        self.do(f"br {test}, label %{then}, label %{done}")
        self._start(then)
        yield
        self.do("ret void")
        self._start(done)
        self.counters = counters

    @contextmanager
    def loop(
        self, start: Number, stop: Number, step: int, values: list[Reg], runs: bool
    ) -> Iterator[Reg]:
        """The body changes `values` in place. `runs` says that there is at least one trip."""
        start, head, done = self.lift(start), self._name("loop"), self._name("done")
        before, entering = self._here(values)
        if runs:
            self.do(f"br label %{head}")
        else:
            self.do(f"br {start.compare('slt', stop)}, label %{head}, label %{done}")
        self._start(head)
        top = len(self.lines)
        index, *phis = (Reg(self, value.type, self._name("%v")) for value in (start, *entering))
        values[:] = self._split(phis)
        yield index
        following = self.add("i32", f"add nsw {index}, {step}")
        again = following.compare("slt", stop)
        self.do(f"br {again}, label %{head}, label %{done}, !llvm.loop !0")
        last, leaving = self._here(values)
        self.lines[top:top] = [
            f"  {phi.text} = phi {phi.type} [{a.text}, %{before}], [{b.text}, %{last}]"
            for phi, a, b in zip((index, *phis), (start, *entering), (following, *leaving))
        ]
        self._start(done)
        values[:] = self._join((last, leaving), *([] if runs else [(before, entering)]))
