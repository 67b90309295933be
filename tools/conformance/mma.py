"""Probes for matrix products. Every element is ±0.5, ±0.75, ±1, ±1.5 or an integer.

So each sum is exact in whatever order and precision the hardware adds, and must match bit for bit.
"""

from __future__ import annotations

from typing import Final

from gass.isa import wgmma
from gass.isa.instruction import Instr
from gass.isa.operands import Operand, with_regs
from tools.conformance.harness import CELL_BYTES, SOURCES_FROM, TARGET, Probe, parse, registers

WARPGROUP_BLOCK: Final = 256
_FACTORS_FROM: Final = 32
_SUMS_FROM: Final = 64
_SOURCE_WORDS: Final = 12
# The bits of a word that stay random, and those that are set.
_PATTERNS: Final = {
    "F16": (0x8600_8600, 0x3800_3800),
    "BF16": (0x80C0_80C0, 0x3F00_3F00),
    **dict.fromkeys(("F32", "TF32"), (0x80C0_0000, 0x3F00_0000)),
    "F64": (0x8018_0000, 0x3FE0_0000),
    "E4M3": (0x8C8C_8C8C, 0x3030_3030),
    "E5M2": (0x8686_8686, 0x3838_3838),
    "": (0xFFFF_FFFF, 0),
}
_FILLED_CELLS: Final = 3
"""For each thread. The largest B takes two, and A the third."""
_STRIDES: Final = (128 >> 4) << 16, 256 >> 4
"""The words of a descriptor: blocks of 8 by 16 bytes, 128 bytes apart along K and 256 across."""


def _types(instr: Instr) -> tuple[str, str, str]:
    """Of A, B and the sums. Integers have no name."""
    if instr.op[0] in "IBD":
        return ("F64",) * 3 if instr.op[0] == "D" else ("",) * 3
    total, *factors = instr.mods[1:]
    return (factors or ["F16"])[0], (factors or ["F16"])[-1], total


def _filled(first: int, count: int, type_: str, salt: int = 0) -> list[str]:
    kept, ones = _PATTERNS[type_]
    code = []
    for index in range(first, first + count):
        reg, source = f"R{index}", f"R{SOURCES_FROM + (index + salt) % _SOURCE_WORDS}"
        if type_ == "F64" and index % 2 == 0:
            code.append(f"MOV {reg}, RZ")
            continue
        code += [
            f"IMAD {reg}, R20, {0x1E37_79B1 + 0x2468A * (index + salt):#x}, {source}",
            f"LOP3.LUT {reg}, {reg}, {kept:#x}, RZ, 0xc0, !PT",
            f"LOP3.LUT {reg}, {reg}, {ones:#x}, RZ, 0xfc, !PT",
        ]
    return code


def _moved(operand: Operand, first: int) -> Operand:
    if operand.regs[0].fixed:
        return operand
    return with_regs(operand, registers(operand.regs[0].kind, first, len(operand.regs)).regs)


def _by_warp(example: Instr) -> Probe:
    places = _FACTORS_FROM, _FACTORS_FROM + 16, _SUMS_FROM + 8
    srcs = list(map(_moved, example.srcs, places))
    instr = Instr(example.op, example.mods, [_moved(example.defs[0], _SUMS_FROM)], srcs)
    setup = [
        line
        for operand, first, type_ in zip(srcs, places, _types(example))
        for line in _filled(first, len(operand.regs), type_)
    ]
    return Probe(instr, "int", [*map(parse, setup), instr, parse("NOP")], instr.written())


def _shared_factors(a: str, b: str) -> list[str]:
    """Fill shared memory, and put the descriptors of A and B in UR48 to UR51."""
    span, sync = WARPGROUP_BLOCK * CELL_BYTES, "BAR.SYNC.DEFER_BLOCKING 0x0"
    code = [sync]
    for cell in range(_FILLED_CELLS):
        code += _filled(_FACTORS_FROM, 4, b if cell else a, salt=5 * cell + 5)
        code.append(f"STS.128 [R22+{cell * span:#x}], R{_FACTORS_FROM}")
    for first, start in ((48, TARGET.shared_start), (50, TARGET.shared_start + span)):
        code += [f"UMOV UR{first}, {start >> 4 | _STRIDES[0]:#x}"]
        code += [f"UMOV UR{first + 1}, {_STRIDES[1]:#x}"]
    return [*code, "MEMBAR.ALL.CTA", "FENCE.VIEW.ASYNC.S", sync]


def _by_warpgroup(example: Instr) -> Probe:
    (a, b, total), at = _types(example), wgmma.descriptor_position(example)
    places = [_FACTORS_FROM] * at + [48, _SUMS_FROM, 0]
    srcs = [*map(_moved, example.srcs, places), *example.srcs[len(places) :]]
    instr = Instr(example.op, example.mods, [_moved(example.defs[0], _SUMS_FROM)], srcs)
    sums = registers("R", _SUMS_FROM, len(instr.defs[0].regs)).regs
    setup = _shared_factors(a, b) + _filled(_FACTORS_FROM, 4, a)
    setup += _filled(_SUMS_FROM, len(sums), total)
    # All the warps of a group must agree on whether to accumulate.
    setup += ["S2UR UR52, SR_CTAID.X", "UISETP.NE.AND UP0, UPT, UR52, 0x1, UPT"]
    closing = [] if wgmma.closes_group(instr) else [wgmma.empty_wgmma()]
    code = [*map(parse, setup), wgmma.fence(), instr, *closing, wgmma.wait(0)]
    return Probe(instr, "int", code, list(sums))


def probe_of(example: Instr) -> Probe | None:
    if example.opcode.is_mma:
        return _by_warp(example)
    if example.opcode.is_wgmma:
        return _by_warpgroup(example)
    if example.op == "WARPGROUP":
        probe = _by_warpgroup(parse("HGMMA.64x8x16.F32 R24, gdesc[UR4], R24, gsb0"))
        probe.subject = example
        return probe
    return None
