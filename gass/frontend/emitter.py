"""Appends generic instructions to a function, for both readers.

Taking vectors apart leaves many conversions that undo each other. The emitter remembers where each
converted value came from, and never writes such a pair down.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Final

from gass.errors import CompileError
from gass.float_bits import float_bits
from gass.ir.function import Block, Function
from gass.ir.generic import bit_width, is_integer, signed, type_of
from gass.isa.attributes import ALIGN, NO_NOTES, Notes
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg
from gass.isa.target import Target

TRUE: Final = Imm(1, "i1")
FALSE: Final = Imm(0, "i1")
ALL_LANES: Final = Imm(0xFFFFFFFF, "i32")

Source = Operand | int | float
"""A Python number stands for a constant of the type of the operand before it."""


@lru_cache(maxsize=4096)
def _integer(value: int, kind: str) -> Imm:
    return Imm(value & ((1 << bit_width(kind)) - 1), kind)


def constant(value: int | float, kind: str) -> Imm:
    if is_integer(kind):
        return _integer(int(value), kind)
    if kind.endswith("x2"):
        return Imm(float_bits(value, kind[:-2]) * 0x10001, kind)
    return Imm(float_bits(value, kind), kind)


def i32(value: int) -> Imm:
    return Imm(value & 0xFFFFFFFF, "i32")


def width_of(value: Operand) -> int:
    return bit_width(type_of(value))


def address_type(space: str) -> str:
    return "i64" if space in ("generic", "global") else "i32"


def aligned_to(align: int) -> Notes:
    """The attributes of an access of which only the alignment is known."""
    return ALIGN.add(NO_NOTES, align)


@cache
def _split(name: str) -> tuple[str, tuple[str, ...]]:
    op, *mods = name.split(".")
    return op, tuple(mod for mod in mods if mod)


class Emitter:
    """Operations go by dotted names, such as "add.nsw". Empty modifiers are dropped."""

    def __init__(self, function: Function, target: Target) -> None:
        self.function = function
        self.target = target
        self.block = function.new_block()
        function.blocks.append(self.block)
        self.notes: Notes = NO_NOTES
        """What every instruction gets: the source location, above all."""
        self.carry: Operand | None = None
        """PTX's carry flag, as the last inline assembly left it for the next."""
        self._origins: dict[Operand, Instr] = {}

    def emit(
        self, name: str, kinds: Sequence[str], srcs: Sequence[Operand], notes: Notes | None = None
    ) -> list[Operand]:
        """An operation with any number of results."""
        op, mods = _split(name)
        defs: list[Operand] = [self.function.new_reg(kind) for kind in kinds]
        notes = {**self.notes, **notes} if notes else self.notes
        self.block.instrs.append(Instr(op, mods, defs, srcs, notes=notes))
        return defs

    def make(self, name: str, kind: str, *srcs: Operand) -> Operand:
        """An operation with one result, of type `kind`."""
        op, mods = _split(name)
        result = self.function.new_reg(kind)
        self.block.instrs.append(Instr(op, mods, (result,), srcs, notes=self.notes))
        return result

    def op(self, name: str, first: Operand, *rest: Source) -> Operand:
        """An operation whose result is of its first source's type."""
        kind = type_of(first)
        srcs = [first]
        for src in rest:
            srcs.append(src if isinstance(src, Operand) else constant(src, kind))
        return self.make(name, kind, *srcs)

    def effect(self, name: str, *srcs: Operand) -> None:
        self.emit(name, (), srcs)

    def shift(self, name: str, value: Operand, amount: Operand | int) -> Operand:
        if isinstance(amount, int):
            return self.op(name, value, i32(amount)) if amount else value
        return self.op(name, value, self.resize(amount, "i32"))

    def compare(self, relation: str, left: Operand, right: Source) -> Operand:
        kind = type_of(left)
        right = right if isinstance(right, Operand) else constant(right, kind)
        return self.make(f"{'i' if is_integer(kind) else 'f'}cmp.{relation}", "i1", left, right)

    def select(self, condition: Operand, yes: Operand, no: Source) -> Operand:
        no = no if isinstance(no, Operand) else constant(no, type_of(yes))
        if isinstance(condition, Imm):
            return yes if condition.value else no
        return self.make("select", type_of(yes), condition, yes, no)

    def invert(self, value: Operand) -> Operand:
        origin = self._made_by(value, "xor")  # only `invert` records one
        kind = type_of(value)
        return origin.srcs[0] if origin else self._convert("xor", kind, value, constant(-1, kind))

    def offset(self, address: Operand, by: int, flags: str = "") -> Operand:
        if isinstance(address, Imm):
            return constant(address.value + by, address.kind)
        return self.op(f"add.{flags}", address, by) if by else address

    # Conversions

    def _convert(self, name: str, kind: str, *srcs: Operand) -> Operand:
        result = self.make(name, kind, *srcs)
        self._origins[result] = self.block.instrs[-1]
        return result

    def _made_by(self, value: Operand, *ops: str) -> Instr | None:
        origin = self._origins.get(value) if type(value) is Reg else None
        return origin if origin and origin.op in ops else None

    def resize(self, value: Operand, kind: str, sign: bool = False, flags: str = "") -> Operand:
        """Truncate or extend an integer."""
        if type_of(value) == kind:
            return value
        bits = width_of(value)
        if isinstance(value, Imm):
            return constant(signed(value.value, bits) if sign else value.value, kind)
        if bit_width(kind) > bits:
            return self._convert("sext" if sign else f"zext.{flags}", kind, value)
        if origin := self._made_by(value, "zext", "sext"):
            return self.resize(origin.srcs[0], kind, origin.op == "sext")
        return self.make(f"trunc.{flags}", kind, value)

    def bitcast(self, value: Operand, kind: str) -> Operand:
        if origin := self._made_by(value, "bitcast"):
            value = value if type_of(value) == kind else origin.srcs[0]
        if type_of(value) == kind:
            return value
        if width_of(value) != bit_width(kind):
            raise CompileError(f"a {width_of(value)}-bit operand stands where {kind} is needed")
        if isinstance(value, Imm):
            return Imm(value.value, kind)
        return self._convert("bitcast", kind, value)

    def bits(self, value: Operand) -> Operand:
        """Any value as an integer."""
        return self.bitcast(value, f"i{width_of(value)}")

    def pack(self, parts: Sequence[Operand], kind: str) -> Operand:
        """One value from equal parts, low part first."""
        if len(parts) == 1:
            return self.bitcast(parts[0], kind)
        bits = width_of(parts[0])
        if len(known := [part.value for part in parts if isinstance(part, Imm)]) == len(parts):
            return Imm(sum(value << index * bits for index, value in enumerate(known)), kind)
        parts = [self.bitcast(part, self._part_type(kind, parts)) for part in parts]
        if (origin := self._made_by(parts[0], "unpack")) and origin.defs == parts:
            return self.bitcast(origin.srcs[0], kind)
        whole = self._whole_type(type_of(parts[0]), len(parts), kind)
        return self.bitcast(self._convert("pack", whole, *parts), kind)

    def unpack(self, value: Operand, kind: str) -> list[Operand]:
        """The inverse of `pack`."""
        bits = bit_width(kind)
        count = width_of(value) // bits
        if count == 1:
            return [self.bitcast(value, kind)]
        if isinstance(value, Imm):
            return [Imm(value.value >> n * bits & (1 << bits) - 1, kind) for n in range(count)]
        cast = self._made_by(value, "bitcast")
        origin = self._made_by(cast.srcs[0] if cast else value, "pack")
        if origin and len(origin.srcs) == count:
            return [self.bitcast(part, kind) for part in origin.srcs]
        part = kind if kind in ("f16", "bf16") and count == 2 else f"i{bits}"
        whole = self.bitcast(value, self._whole_type(part, count, type_of(value)))
        parts = self.emit("unpack", [part] * count, [whole])
        self._origins.update(dict.fromkeys(parts, self.block.instrs[-1]))
        return [self.bitcast(each, kind) for each in parts]

    def _part_type(self, whole: str, parts: Sequence[Operand]) -> str:
        """Halves are packed as a pair of floats, if that is what they are; all else as integers."""
        if len(parts) == 2 and bit_width(whole) == 32:
            if whole.endswith("x2"):
                return whole[:-2]
            for part in parts:
                cast = self._made_by(part, "bitcast")
                for kind in (type_of(part), type_of(cast.srcs[0] if cast else part)):
                    if not is_integer(kind):
                        return kind
        return f"i{width_of(parts[0])}"

    @staticmethod
    def _whole_type(part: str, count: int, wanted: str) -> str:
        if not is_integer(part):
            return part + "x2"
        return "f64" if (part, wanted) == ("i32", "f64") else f"i{bit_width(part) * count}"

    def regroup(self, parts: Sequence[Operand], kinds: Sequence[str]) -> list[Operand]:
        """The same bits as values of other types. On each side, all are of one type."""
        kind = kinds[0]
        have, want = width_of(parts[0]), bit_width(kind)
        if have % want == 0:
            return [piece for part in parts for piece in self.unpack(part, kind)]
        if want % have:
            return self.unpack(self.pack(parts, f"i{have * len(parts)}"), kind)
        step = want // have
        return [self.pack(parts[at : at + step], kind) for at in range(0, len(parts), step)]

    def cast_address(self, address: Operand, source: str, space: str) -> Operand:
        """An address in `source` as one in `space`. A global address is also its generic one."""
        if source == space:
            return address
        if address_type(source) == "i32":
            address = self._convert(f"to_generic.{source}", "i64", address)
        if address_type(space) == "i64":
            return address
        if (origin := self._made_by(address, "to_generic")) and origin.mods == (space,):
            return origin.srcs[0]
        return self.make(f"from_generic.{space}", "i32", address)

    # Control flow

    def start(self, block: Block) -> None:
        self.function.blocks.append(block)
        self.block = block

    def leave(self, terminator: str) -> None:
        """Exit or trap. What is emitted next goes into a block that nothing reaches."""
        self.effect(terminator)
        self.start(self.function.new_block())

    def phi(self, *incoming: tuple[Block, Operand]) -> Operand:
        return self.make("phi", type_of(incoming[0][1]), *(x for pair in incoming for x in pair))

    @contextmanager
    def only_if(self, condition: Operand) -> Iterator[Callable[[Operand, Operand], Operand]]:
        """Run the body under a condition. It yields `merged(inside, otherwise)`, for use after."""
        before, body, after = self.block, self.function.new_block(), self.function.new_block()
        self.effect("branch", condition, body, after)
        self.start(body)
        yield lambda inside, otherwise: self.phi((body, inside), (before, otherwise))
        body = self.block
        self.effect("jump", after)
        self.start(after)

    @contextmanager
    def counted_loop(self, limit: Operand, step: int) -> Iterator[Operand]:
        """Run the body for 0, `step`, ... while below `limit`, which is a multiple of `step`."""
        with self.only_if(self.compare("ne", limit, 0)):
            before, head, after = self.block, self.function.new_block(), self.function.new_block()
            self.effect("jump", head)
            self.start(head)
            count = self.phi((before, constant(0, type_of(limit))))
            yield count
            following = self.op("add.nuw", count, step)
            head.instrs[0].srcs += [self.block, following]
            self.effect("branch", self.compare("ne", following, limit), head, after)
            self.start(after)
