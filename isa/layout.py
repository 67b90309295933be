"""One exact arrangement of an instruction word: a form with its modifiers and sources settled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Final, TypeVar

from gass.isa.fields import Constant, Distance, Field, Misfit, Mods, Number, Register, ones
from gass.isa.form import Form
from gass.isa.instruction import MAX_STALL, SCOREBOARDS, Control
from gass.isa.operands import Operand

RAW: Final = "raw"
"""The operation whose one source is a whole word that no layout describes."""

CONTROL_AT: Final = 105
CONTROL_MASK: Final = ones(CONTROL_AT, 20)
GUARDS: Final = {file: Register(file, 12, neg=15, sign="!") for file in ("P", "UP")}

_NO_SCOREBOARD: Final = 7
_MAX_BUSY_STALL: Final = 11
_MEMO_LIMIT: Final = 1 << 16

_K = TypeVar("_K")
_V = TypeVar("_V")


class Memo(dict[_K, _V]):
    """A function's results as a dictionary, which is the quickest thing that Python can call."""

    def __init__(self, compute: Callable[[_K], _V]) -> None:
        self._compute = compute

    def __missing__(self, key: _K) -> _V:
        if len(self) >= _MEMO_LIMIT:
            self.clear()
        value = self[key] = self._compute(key)
        return value


@cache
def _memos(field: Field) -> tuple[int, Memo[Operand, int], Memo[int, Operand]]:
    """A field's mask, encoder and decoder, shared by all layouts that have the field."""
    return field.mask, Memo(field.encode), Memo(field.decode)


def _beside(source: Field, results: list[Field]) -> Field:
    """Settle what an exact overlap comes to, now that the widths are known."""
    if not isinstance(source, Register) or source.overlap != "exact":
        return source
    if all(result.count != source.count for result in results if isinstance(result, Register)):
        return source(overlap="none")
    return source(overlap="any") if source.count <= source.alignment else source


class Layout:
    def __init__(self, form: Form, mods: Mods, fixed: int, srcs: Sequence[Field]) -> None:
        self.form = form
        self.mods = mods
        self.fixed = fixed
        """The word, less its guard, operands and control code."""
        self.def_count = len(form.defs)
        results = [field.sized(mods) for field in form.defs]
        self.fields = [*results, *(_beside(field.sized(mods), results) for field in srcs)]
        self.guard = GUARDS[form.guard]
        self.slots = tuple(field.slot if isinstance(field, Register) else 0 for field in srcs)
        self.reusable = sum(self.slots)

        # A label depends on the instruction's address, so it isn't remembered. It is always last.
        last = self.fields[-1] if self.fields else None
        self.distance = last if isinstance(last, Distance) else None
        memos = [_memos(field) for field in self.fields if field is not self.distance]
        self.encoders = [encoder for _, encoder, _ in memos]
        self.decoders = [(mask, decoder) for mask, _, decoder in memos]
        guard_mask, self.guard_encoder, self.guard_decoder = _memos(self.guard)
        self.ranged = [
            (index - self.def_count, encoder)
            for index, (field, encoder) in enumerate(zip(self.fields, self.encoders))
            if isinstance(field, Number | Constant)
        ]
        """The sources whose values, and not only their shapes, decide whether they fit."""

        self.tuples = [
            (index, field)
            for index, field in enumerate(self.fields)
            if isinstance(field, Register) and field.count > 1
        ]
        self.protected = [(index, field) for index, field in self.tuples if field.overlap != "any"]
        """The sources that a result may not overlap freely."""

        self.tied: tuple[int, int] | None = None
        """Two sources that share their bits, and so must agree."""
        variable = guard_mask | CONTROL_MASK
        masks = [mask for mask, _, _ in memos] + ([self.distance.mask] if self.distance else [])
        for index, mask in enumerate(masks):
            if variable & mask:
                self.tied = next(i for i, other in enumerate(masks) if other & mask), index
            variable |= mask
        self.fixed_mask = ~variable

    def admits(self, defs: Sequence[Operand], srcs: Sequence[Operand]) -> bool:
        operands = [*defs, *srcs]
        return (
            len(defs) == self.def_count
            and len(operands) == len(self.fields)
            and all(field.admits(operand) for field, operand in zip(self.fields, operands))
        )

    def check_values(self, srcs: Sequence[Operand]) -> None:
        """Refuse sources that have the right shapes, but do not fit."""
        for index, encoder in self.ranged:
            encoder[srcs[index]]
        if self.tied:
            first, second = (srcs[index - self.def_count] for index in self.tied)
            one, other = (self.encoders[index] for index in self.tied)
            if first != second and (one[first] ^ other[second]) & self.fields[self.tied[0]].mask:
                raise Misfit(f"{first.regs[0]} and {second.regs[0]} must share one field")

    def check_registers(self, operands: Sequence[Operand]) -> None:
        """Refuse physical registers that have an encoding, but that the machine cannot use."""
        for index, field in self.tuples:
            field.check_alignment(operands[index].regs[0])
        for index, field in self.protected:
            source = operands[index].regs
            for result in (operand.regs for operand in operands[: self.def_count]):
                same = field.overlap == "exact" and result == source
                if not (same or source[0].fixed or set(result).isdisjoint(source)):
                    how = "partly overlap" if field.overlap == "exact" else "overlap"
                    raise Misfit(f"the result {result[0]} must not {how} the source {source[0]}")

    def check_control(self, control: Control) -> None:
        """Refuse a control code that is legal in itself, but not on this instruction."""
        if control.reuse & ~self.reusable:
            raise Misfit("a reuse flag is set on a slot that holds no register")
        if control.write is not None and "write" not in self.form.scoreboards:
            raise Misfit("it takes no write scoreboard")
        if control.read is not None and "read" not in self.form.scoreboards:
            raise Misfit("it takes no read scoreboard")
        if control.wait and not self.form.waits:
            raise Misfit("it cannot wait for a scoreboard")


def encode_control(control: Control) -> int:
    stall, write, read = control.stall, control.write, control.read
    if not 0 <= stall <= MAX_STALL:
        raise Misfit(f"a stall of {stall} is outside 0 to {MAX_STALL}")
    if not control.yields and not 1 <= stall <= _MAX_BUSY_STALL:
        raise Misfit(f"a stall of {stall} must yield")
    if not (0 <= (write or 0) < SCOREBOARDS and 0 <= (read or 0) < SCOREBOARDS):
        raise Misfit(f"scoreboards run from 0 to {SCOREBOARDS - 1}")
    if control.wait >> SCOREBOARDS or control.reuse >> 3:
        raise Misfit("the wait mask or the reuse mask is too wide")
    return (
        stall
        | (not control.yields) << 4
        | (_NO_SCOREBOARD if write is None else write) << 5
        | (_NO_SCOREBOARD if read is None else read) << 8
        | control.wait << 11
        | control.reuse << 17
    ) << CONTROL_AT


def _control_values(bits: int) -> tuple[int, bool, int | None, int | None, int, int] | None:
    write, read = (None if (n := bits >> at & 7) == _NO_SCOREBOARD else n for at in (5, 8))
    values = (bits & 15, not bits & 16, write, read, bits >> 11 & 63, bits >> 17)
    try:
        encode_control(Control(*values))
    except Misfit:
        return None
    return values


_CONTROLS: Final = Memo(_control_values)


def decode_control(word: int) -> Control | None:
    """The word's control code, or None if that is illegal."""
    values = _CONTROLS[(word & CONTROL_MASK) >> CONTROL_AT]
    return None if values is None else Control(*values)
