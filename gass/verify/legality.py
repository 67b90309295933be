"""Check what each instruction must get right by itself."""

from __future__ import annotations

from collections.abc import Iterator

from gass.isa import setmaxnreg
from gass.isa.target import RESERVED_REGISTERS
from gass.isa.timing import LONGEST_STALL_WITHOUT_YIELD
from gass.verify.hazard import Hazard
from gass.verify.program import DecodedKernel


def check_legality(program: DecodedKernel) -> Iterator[Hazard]:
    for index in program.strays:
        yield program.hazard("stray path", "control may leave the kernel's code", None, index)

    declared, counts = program.kernel.registers, _setmaxnreg_counts(program)
    for index in program.reachable():
        if fault := _control_fault(program, index):
            yield program.hazard("illegal control code", fault, None, index)
        elif program.opcodes[index].is_raw:
            violation = program.codec.violation(program.instrs[index])
            kind = "illegal operand" if violation else "unknown instruction"
            yield program.hazard(kind, violation or "its effects cannot be checked", None, index)
        count = counts.get(index, declared)
        for reg, _ in program.reads[index] + program.writes[index]:
            if reg.index >= count - RESERVED_REGISTERS and reg.kind == "R":
                needs = reg.index + 1 + RESERVED_REGISTERS
                has = "the kernel declares" if count == declared else "USETMAXREG has left"
                detail = f"{reg} needs a count of {needs}, but {has} {count}"
                yield program.hazard("register count", detail, None, index)


def _setmaxnreg_counts(program: DecodedKernel) -> dict[int, int]:
    """If warps change their register count, the most that one may have at each instruction."""
    counts: dict[int, int] = {}

    def transfer(block: range, count: int) -> int:
        for index in block:
            counts[index] = count = setmaxnreg.new_count(program.instrs[index]) or count
        return count

    if any(opcode.is_setmaxnreg for opcode in program.opcodes):
        program.flow(program.kernel.registers, transfer, max)
    return counts


def _control_fault(program: DecodedKernel, index: int) -> str | None:
    control = program.instrs[index].control
    if control is None:
        return "no such scoreboard, stall or reuse flag"
    if not control.yields and not 1 <= control.stall <= LONGEST_STALL_WITHOUT_YIELD:
        return f"a stall of {control.stall} must yield"
    raises = control.write is not None or control.read is not None
    if raises and not program.units[index].variable and not program.opcodes[index].is_raw:
        return "an instruction of fixed latency cannot raise a scoreboard"
    return None
