"""Questions about one instruction that take its modifiers or its operands, besides its row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gass.isa.instruction import SCOREBOARDS, Control, Instr
from gass.isa.operands import Imm, Name, Operand

_ACCESS_BYTES: Final = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


def source(instr: Instr, role: str) -> Operand:
    """The source with this role in the opcode's signature."""
    return instr.srcs[instr.opcode.source_at[role]]


def set_source(instr: Instr, role: str, operand: Operand) -> None:
    instr.srcs[instr.opcode.source_at[role]] = operand


def result(instr: Instr, role: str = "value") -> Operand:
    return instr.defs[instr.opcode.result_at[role]]


def number(instr: Instr, role: str) -> int:
    """The value of a source that is always an immediate, such as an offset or a truth table."""
    operand = source(instr, role)
    assert isinstance(operand, Imm), f"the {role} of {instr!r} is no immediate"
    return operand.value


def address_registers(access: Instr) -> tuple[Operand, Operand]:
    """The base and the uniform register. The address is their sum, plus the offset."""
    return source(access, "base"), source(access, "uniform")


def access_bytes(access: Instr) -> int:
    """How many bytes a plain access moves for each lane."""
    return next((_ACCESS_BYTES[mod] for mod in access.mods if mod in _ACCESS_BYTES), 4)


def loads_number(instr: Instr) -> bool:
    """Whether it moves an immediate to an ordinary register."""
    opcode = instr.opcode
    return opcode.is_move and not opcode.is_uniform and type(source(instr, "a")) is Imm


def is_indirect_call(instr: Instr) -> bool:
    """Whether it calls a subroutine of the kernel through a register."""
    return instr.opcode.is_call and "REL" in instr.mods and len(instr.srcs) > 2


def polls_mbarrier(instr: Instr) -> bool:
    return instr.opcode.is_mbarrier and "PHASECHK" in instr.mods


def invalidates_mbarrier(instr: Instr) -> bool:
    return instr.opcode.is_mbarrier and "CCTL" in instr.mods


def counted_scoreboards(instr: Instr) -> Iterator[int]:
    """The scoreboards whose count matters to `instr`: it closes a group, or waits for some."""
    opcode = instr.opcode
    if opcode.group_counter:
        yield opcode.group_counter[1]
    elif opcode.awaits_count:
        yield from (int(src.name.removeprefix("SB")) for src in instr.srcs if type(src) is Name)


def emptied_scoreboards(instr: Instr) -> int:
    """The mask of the scoreboards that a counting wait also waits for in full."""
    has_mask = instr.opcode.awaits_count and len(instr.srcs) % 2
    return mask.value if has_mask and isinstance(mask := instr.srcs[-1], Imm) else 0


def awaited_counters(instr: Instr, control: Control | None = None) -> dict[str, int]:
    """All counters that an instruction waits for, by name, with the count that may stay raised."""
    opcode, waits = instr.opcode, {}
    control = control or instr.control
    mask = control.wait if control else 0
    if opcode.awaits_count or opcode.is_wgmma_sync:
        match instr.srcs:
            case [Name(counter), Imm(count), *_]:
                waits[counter] = count
        mask |= emptied_scoreboards(instr)
    if mask:
        waits |= {f"SB{board}": 0 for board in range(SCOREBOARDS) if mask >> board & 1}
    return waits
