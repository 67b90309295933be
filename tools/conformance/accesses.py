"""Probes for loads, stores and atomics. Each thread has a cell of its own in every space.

A probe fills the cell from source C, runs the instruction on it, and reads it back. The base
register is whatever makes the instruction's own uniform register and offset add up to the cell.
"""

from __future__ import annotations

from typing import Final

from gass.isa.instruction import Instr
from gass.isa.operands import URZ, Imm, Operand, physical
from tools.conformance.harness import CELLS_AT, parse, registers

# The store that fills a cell, the load that reads it back, and the register with its address.
_GLOBAL: Final = "STG.E.128 desc[UR4][R24.64], R16", "LDG.E.128.STRONG.GPU R28, desc[UR4][R24.64]"
_SHARED: Final = "STS.128 [R22], R16", "LDS.128 R28, [R22]"
_LOCAL: Final = "STL.128 [R1], R16", "LDL.128 R28, [R1]"
SPACES: Final = {
    **dict.fromkeys(("LDG", "STG", "LD", "ST", "ATOMG", "ATOM", "REDG"), (*_GLOBAL, "R24")),
    **dict.fromkeys(("LDS", "STS", "ATOMS", "LDSM", "STSM"), (*_SHARED, "R22")),
    **dict.fromkeys(("LDL", "STL"), (*_LOCAL, "R1")),
}
_OFFSET: Final = 0x10
_UNIFORM: Final = 0x20
CELL: Final = [physical("R", 28 + word) for word in range(4)]


def _address(instr: Instr, cell: str) -> tuple[list[str], list[Operand]]:
    base, uniform = instr.srcs[:2]
    wide, added = len(base.regs) == 2, _OFFSET + _UNIFORM * (uniform is not URZ)
    setup = [f"UMOV UR48, {_UNIFORM:#x}", "UMOV UR49, 0x0"]
    if wide:
        setup += [
            f"IADD3 R26, P5, R24, {-added:#x}, RZ",
            "IADD3.X R27, R25, -0x1, RZ, P5, !PT",
        ]
    elif len(uniform.regs) == 2:  # a uniform pointer, and each thread's distance from it
        setup = [
            f"ULDC.64 UR48, c[0x0][{CELLS_AT:#x}]",
            f"UIADD3 UR48, UP5, UR48, {-_OFFSET:#x}, URZ",
            "UIADD3.X UR49, UR49, -0x1, URZ, UP5, !UPT",
            "SHF.L.U32 R26, R0, 0x4, RZ",
        ]
    else:
        setup.append(f"IADD3 R26, {cell}, {-added:#x}, RZ")
    if uniform is not URZ:
        uniform = registers("UR", 48, len(uniform.regs))
    return setup, [registers("R", 26, len(base.regs)), uniform, Imm(_OFFSET)]


def around(instr: Instr) -> list[Instr]:
    """Give `instr`, which has its results, its sources. Returns the whole of the probe."""
    fill, read_back, cell = SPACES[instr.op]
    setup, address = _address(instr, cell)
    data = []
    for operand, first in zip(instr.srcs[3:], (8, 12, 12)):
        if operand.regs[0].kind == "UR":
            data.append(registers("UR", 4, 2))
        else:
            fixed = operand.regs[0].fixed
            data.append(operand if fixed else registers("R", first, len(operand.regs)))
    if len(data) > 1 and data[1].regs[0].kind == "R":  # half of the swaps should succeed
        setup += [f"SEL R{40 + word}, R{16 + word}, R{8 + word}, P0" for word in range(4)]
        data[0] = data[0] if data[0].regs[0].fixed else registers("R", 40, len(data[0].regs))
    instr.srcs = address + data
    together = [parse("WARPSYNC.ALL")]
    return [*map(parse, [fill, *setup]), *together, instr, *together, parse(read_back)]
