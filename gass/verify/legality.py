"""Check what each instruction must get right by itself."""

from __future__ import annotations

from collections.abc import Iterator

from gass.isa.codec import RAW
from gass.isa.target import RESERVED_REGISTERS
from gass.isa.timing import LONGEST_STALL_WITHOUT_YIELD
from gass.verify.hazard import Hazard
from gass.verify.program import Program


def check_legality(program: Program) -> Iterator[Hazard]:
    for index in program.strays:
        yield program.hazard("stray path", "control may leave the kernel's code", None, index)

    declared = program.kernel.registers
    # A kernel that resizes its registers as it runs is not bound by the count that it starts with.
    resizes = any(instr.op == "USETMAXREG" for instr in program.instrs)
    usable = declared - RESERVED_REGISTERS
    for index in program.reachable():
        if fault := _control_fault(program, index):
            yield program.hazard("illegal control code", fault, None, index)
        elif program.instrs[index].op == RAW:
            yield program.hazard(
                "unknown instruction", "its effects cannot be checked", None, index
            )
        for reg, _ in program.reads[index] + program.writes[index]:
            if reg.index >= usable and reg.kind == "R" and not resizes:
                needs = reg.index + 1 + RESERVED_REGISTERS
                detail = f"{reg} needs a count of {needs}, but the kernel declares {declared}"
                yield program.hazard("register count", detail, None, index)


def _control_fault(program: Program, index: int) -> str | None:
    control = program.instrs[index].control
    if control is None:
        return "no such scoreboard, stall or reuse flag"
    if not control.yields and not 1 <= control.stall <= LONGEST_STALL_WITHOUT_YIELD:
        return f"a stall of {control.stall} must yield"
    raises = control.write is not None or control.read is not None
    if raises and not program.units[index].variable and program.instrs[index].op != RAW:
        return "an instruction of fixed latency cannot raise a scoreboard"
    return None
