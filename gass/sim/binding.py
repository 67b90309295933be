"""Binding one instruction to the machine: its operands become functions that read and write rows.

An operation's builder runs once for each instruction. It takes the modifiers that it understands
and asks for operands in the form that it needs. Whatever it leaves untaken is refused, so that no
modifier is ever ignored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, TypeVar

import numpy as np

from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import Const, Imm, Label, Name, Operand, Reg
from gass.isa.target import WARP_SIZE
from gass.sim.faults import FALSE_CLAIM, Fault, unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import Machine

T = TypeVar("T")
Reader = Callable[[Lanes], Array]
Source = Reader | Callable[[Lanes], Lanes]
Writer = Callable[[Lanes, Array], None]
Action = Callable[[Lanes], None]
Builder = Callable[["Binding"], Action]

WORD: Final = np.uint64(32)
"""The shift between the halves of a 64-bit value."""


def join_words(low: Array, high: Array) -> Array:
    return np.asarray(high.astype(np.uint64) << WORD | low)


def themselves(lanes: Lanes) -> Lanes:
    """A source for `compute`, for functions that need to know which lanes they run on."""
    return lanes


def mapped(function: Callable[[Array], Array], read: Reader) -> Reader:
    return lambda lanes: function(read(lanes))


class Binding:
    def __init__(self, machine: Machine, instr: Instr, address: int) -> None:
        self.machine = machine
        self.op, self.defs, self.srcs = instr.op, instr.defs, list(instr.srcs)
        self.control = instr.control
        self.address = address
        self.next = address + INSTRUCTION_BYTES
        self.mods = list(instr.mods)
        """The modifiers that no one has taken yet."""

    # Modifiers

    def flag(self, name: str) -> bool:
        present = name in self.mods
        if present:
            self.mods.remove(name)
        return present

    def one_of(self, names: Iterable[str], default: str | None = None) -> str:
        """Take the first modifier that is among `names`."""
        found = next((mod for mod in self.mods if mod in names), default)
        if found is None:
            raise unmodelled(f"this form of {self.op}")
        self.flag(found)
        return found

    def choose(self, table: Mapping[str, T], default: str | None = None) -> T:
        return table[self.one_of(table, default)]

    def allow(self, names: Iterable[str]) -> None:
        """Take modifiers that cannot change a result here, such as cache hints."""
        self.mods = [mod for mod in self.mods if mod not in names]

    def rounding(self) -> str:
        return self.one_of(("RN", "RZ", "RM", "RP"), "RN")

    def finish(self) -> None:
        if self.mods:
            raise unmodelled(f"the modifier .{self.mods[0]} on {self.op}")

    # Sources

    def row(self, reg: Reg) -> Array:
        if reg.fixed:
            return self._filled(np.True_ if "P" in reg.kind else np.uint32(0))
        rows = self.machine.files[reg.kind]
        if reg.index >= len(rows):
            count = self.machine.launch.kernel.registers
            raise Fault(f"{reg} is beyond the kernel's {count} registers, two of them reserved")
        return np.asarray(rows[reg.index])

    def _filled(self, value: np.generic) -> Array:
        return np.broadcast_to(value, self.machine.size)

    def constant(self, value: np.generic) -> Reader:
        row = self._filled(value)
        return lambda lanes: row[: lanes.size]

    def register(self, reg: Reg) -> Reader:
        row = self.row(reg)
        return self.constant(row[0]) if reg.fixed else lambda lanes: row[lanes.index]

    def raw(self, operand: Operand, size: int = 4) -> Reader:
        """An operand's bits, as uint32 or uint64. The caller deals with its modifiers."""
        unit = np.uint64 if size == 8 else np.uint32
        if isinstance(operand, Imm):
            return self.constant(unit(operand.value & (1 << 8 * size) - 1))
        if isinstance(operand, Const):
            data = self.machine.memory.bank(operand.bank)[operand.offset :][:size]
            if operand.offset < 0 or len(data) < size or operand.offset % size:
                problem = "misaligned" if operand.offset % size else "out-of-bounds"
                raise Fault(f"{problem} {size}-byte read of constant bank {operand.bank}")
            return self.constant(unit(int.from_bytes(data.tobytes(), "little")))
        if len(operand.regs) != max(size // 4, 1):
            raise unmodelled(f"this form of {self.op}")
        if size < 8:
            return self.register(operand.regs[0])
        low, high = map(self.register, operand.regs)
        return lambda lanes: join_words(low(lanes), high(lanes))

    def check(self, operand: Operand, neg: bool = False, selects: Iterable[str] = ()) -> None:
        """Refuse an operand's modifiers, other than those named."""
        if operand.abs or (operand.neg and not neg) or operand.select not in ("", *selects):
            raise unmodelled(f"this operand modifier on {self.op}")

    def bits(self, index: int, size: int = 4) -> Reader:
        self.check(self.srcs[index])
        return self.raw(self.srcs[index], size)

    def integer(self, index: int, signed: bool) -> Reader:
        read = self.bits(index)
        return (lambda lanes: read(lanes).view(np.int32)) if signed else read

    def words(self, index: int) -> list[Reader]:
        """Each register of a tuple."""
        self.check(self.srcs[index])
        return [self.register(reg) for reg in self.srcs[index].regs]

    def signed(self, operand: Operand, read: Reader, sign: np.generic) -> Reader:
        """Apply a floating-point operand's `abs` and `neg` to the sign bits in `sign`."""
        keep = np.invert(sign)
        if operand.abs and operand.neg:
            return lambda lanes: read(lanes) | sign
        if operand.abs:
            return lambda lanes: read(lanes) & keep
        return (lambda lanes: read(lanes) ^ sign) if operand.neg else read

    def single_bits(self, index: int) -> Reader:
        operand = self.srcs[index]
        if operand.select:
            raise unmodelled(f"the selector .{operand.select} on {self.op}")
        return self.signed(operand, self.raw(operand), np.uint32(1 << 31))

    def double(self, index: int) -> Reader:
        operand = self.srcs[index]
        if isinstance(operand, Imm):
            operand = Imm(operand.value << 32)
        read = self.raw(operand, 8)
        return lambda lanes: with_signs(operand, read(lanes).view(np.float64))

    def predicate(self, operand: Operand) -> Reader:
        self.check(operand, neg=True)
        if len(operand.regs) != 1 or "P" not in operand.regs[0].kind:
            raise unmodelled(f"this form of {self.op}")
        if operand.regs[0].fixed:
            return self.constant(np.bool_(not operand.neg))
        read = self.register(operand.regs[0])
        return mapped(np.logical_not, read) if operand.neg else read

    def immediate(self, index: int) -> int:
        operand = self.srcs[index]
        if isinstance(operand, Label):
            return operand.address
        if not isinstance(operand, Imm):
            raise unmodelled(f"this form of {self.op}")
        return operand.value

    def name(self, index: int) -> str:
        operand = self.srcs[index]
        return operand.name if isinstance(operand, Name) else repr(operand)

    # Results

    def register_writer(self, reg: Reg) -> Writer:
        if reg.fixed:
            return lambda lanes, values: None
        row = self.row(reg)
        warps, checks = row.reshape(-1, WARP_SIZE), bool(self.machine.launch.claims)

        def write(lanes: Lanes, values: Array) -> None:
            row[lanes.index] = values

        def write_uniform(lanes: Lanes, values: Array) -> None:
            if checks:
                lanes.require_uniform(values, f"{FALSE_CLAIM} the value for {reg} is uniform")
            warps[lanes.warps] = values[lanes.firsts, None]

        return write_uniform if reg.kind.startswith("U") else write

    def writer(self, operand: Operand) -> Writer:
        """Writes a predicate, a register (truncating wider integers) or a pair."""
        self.check(operand)
        if len(operand.regs) == 1:
            return self.register_writer(operand.regs[0])
        low, high = map(self.register_writer, operand.regs)

        def write(lanes: Lanes, values: Array) -> None:
            low(lanes, values)
            high(lanes, values.astype(np.uint64) >> WORD)

        return write

    def discards(self, operands: Iterable[Operand]) -> bool:
        return all(reg.fixed for operand in operands for reg in operand.regs)

    def compute(self, function: Callable[..., Array], *reads: Source, result: int = 0) -> Action:
        """Set one result to `function` of the sources. Any other results must be unused."""
        if not self.discards(self.defs[:result] + self.defs[result + 1 :]):
            raise unmodelled(f"the other result of {self.op}")
        write = self.writer(self.defs[result])
        return lambda lanes: write(lanes, function(*[read(lanes) for read in reads]))

    def compute_all(self, function: Callable[..., Sequence[Array]], *reads: Source) -> Action:
        """Set all the results, in order, to what `function` gives."""
        writes = [self.writer(operand) for operand in self.defs]

        def run(lanes: Lanes) -> None:
            for write, values in zip(writes, function(*[read(lanes) for read in reads])):
                write(lanes, values)

        return run


def with_signs(operand: Operand, values: Array) -> Array:
    """Apply an operand's `abs` and `neg` to its values. A NaN keeps its sign."""
    if not (operand.abs or operand.neg):
        return values
    changed = np.abs(values) if operand.abs else values
    return np.where(np.isnan(values), values, -changed if operand.neg else changed)


def nothing(lanes: Lanes) -> None:
    """The action of an instruction that has no effect on a sequentially consistent machine."""
