"""Probes for the latency tables: two instructions that share a register, a set distance apart.

Each pair runs far apart, which gives the right answer; in the opposite order, which gives the stale
one; and then at the table's distance and at each shorter one. So the device is its own oracle, and
approximate instructions can take part. A pair runs three times, since the first warms the
instruction cache, and its results are hashed into one word.

Shorter distances are tried on data alone, never on an address or a branch's guard.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from gass.isa.instruction import INSTRUCTION_BYTES, MAX_STALL, Instr
from gass.isa.operands import PT, Label, Reg, physical
from gass.isa.timing import PORTS, Access
from tools.conformance.harness import CONSTANTS_AT, TIMING, Harness, control_for, parse

FAR: Final = 45
REVERSED: Final = 0
"""Stands for a distance: the second instruction runs well before the first."""
_ROUNDS: Final = 3
_BRANCH: Final = "BRA"

# `{x}` is one word of the shared tuple, which starts at R40 or UR40. The shared predicate is P3 or
# UP3. After a semicolon comes an instruction that brings a result back from memory.
_WRITERS: Final = {
    "R": [
        "LOP3.LUT {x}, R8, R12, R16, 0x96, !PT",
        "F2FP.F16.F32.PACK_AB {x}, R8, R12",
        "VOTE.ANY {x}, PT, P0",
        "FFMA {x}, R8, R13, R16",
        "IMAD {x}, R9, R12, R16",
        "IMAD.WIDE.U32 R40, R8, R12, R16",
        "IMAD.HI.U32 {x}, R8, R12, R16",
        "HFMA2 {x}, R8, R12, R16",
        "HMNMX2 {x}, R8, R12, PT",
        "HADD2.F32 {x}, -RZ, R8.H1_H1",
        "CS2R R40, SRZ",
        "DFMA R40, R8, R12, R16",
        "IMMA.8816.S8.S8 R40, R8.ROW, R12.COL, R16",
        "HMMA.1688.F32 R40, R8, R12, R16",
        "IMMA.16816.S8.S8 R40, R8.ROW, R12.COL, R16",
        "HMMA.16816.F32 R40, R8, R12, R16",
        "HMMA.1688.F32.TF32 R40, R8, R12, R16",
        "IMMA.16832.S8.S8 R40, R8.ROW, R12.COL, R16",
        "BREV {x}, R8",
        "SHFL.BFLY PT, {x}, R8, 0x1, 0x1f",
    ],
    "P": [
        "ISETP.LT.AND P3, PT, R8, R12, PT",
        "FSETP.LT.AND P3, PT, R9, R13, PT",
        "LEA R52, P3, R8, R12, 0x11",
        "R2P PR, R9, 0x8",
        "VOTE.ANY P3, P0",
        "IMAD.WIDE.U32 R52, P3, R8, R12, R32",
        "HSETP2.LT.AND P3, PT, R10, R14, PT",
        "DSETP.LT.AND P3, PT, R10, R14, PT",
        "SHFL.UP P3, R52, R8, 0x10, RZ",
    ],
    "UR": [
        "UIADD3 {x}, UR8, UR10, URZ",
        "UIMAD.WIDE.U32 UR40, UR8, UR10, UR12",
        "UMOV {x}, UR9",
        f"ULDC {{x}}, c[0x0][{CONSTANTS_AT:#x}]",
        "VOTEU.ANY {x}, UPT, P0",
        "R2UR {x}, R34",
        "REDUX.SUM {x}, R8",
    ],
    "UP": ["UISETP.NE.AND UP3, UPT, UR8, UR10, UPT", "VOTEU.ALL UP3, P0"],
}
_READERS: Final = {
    "R": [
        "IADD3 R48, {x}, R13, RZ",
        "LOP3.LUT R48, R9, R13, {x}, 0x96, !PT",
        "FMUL R48, {x}, R13",
        "IMAD R48, R9, R13, {x}",
        "IMAD.WIDE.U32 R48, {x}, R13, R18",
        "IMAD.WIDE.U32 R48, R9, R13, R40",
        "HMUL2 R48, {x}, R13",
        "HMNMX2 R48, {x}, R13, P1",
        "HADD2.F32 R48, -RZ, {x}.H1_H1",
        "DMUL R48, R40, R14",
        "IMMA.8816.S8.S8 R48, {x}.ROW, R13.COL, R18",
        "HMMA.1688.F32 R48, R10, {x}, R16",
        "HMMA.16816.F32 R48, R40, R14, R16",
        "HMMA.16816.F32 R48, R8, R14, R40",
        "IMMA.16832.S8.S8 R48, R8.ROW, R14.COL, R40",
        "DMMA.8x8x4 R48, R40, R14, RZ",
        "BREV R48, {x}",
        "R2UR UR44, {x}",
        "REDUX.XOR UR44, {x}",
        "SHFL.BFLY PT, R48, {x}, 0x1, 0x1f",
        "STS [R22], {x}; LDS R48, [R22]",
        "STG.E desc[UR4][R24.64], {x}; LDG.E R48, desc[UR4][R24.64]",
    ],
    "P": [
        "SEL R48, R9, R13, P3",
        "IADD3.X R48, R9, R13, RZ, P3, !PT",
        "PLOP3.LUT P4, PT, P3, P1, PT, 0x3c, 0x0",
        "P2R R48, PR, RZ, 0x8",
        "R2P PR, R10, 0x10",
        "IMAD.X R48, R9, R13, R17, P3",
        "IMAD.WIDE.U32.X R48, R9, R13, R18, P3",
        "HMNMX2 R48, R9, R13, P3",
        "DSETP.LT.XOR P4, PT, R8, R12, P3",
        "VOTE.ANY R48, PT, P3",
        "VOTEU.ANY UR44, UPT, P3",
        "@P3 MOV R48, R9",
        "@P3 FMUL R48, R9, R13",
        "@P3 DMUL R48, R8, R12",
        "@P3 BREV R48, R9",
        _BRANCH,
    ],
    "UR": [
        "UIADD3 UR44, {x}, UR11, URZ",
        "UMOV UR44, {x}",
        "IADD3 R48, R9, {x}, RZ",
        "IMAD R48, R9, {x}, R17",
        "IMAD.WIDE.U32 R48, R9, R13, UR40",
        "HMUL2 R48, R9, {x}",
        "DMUL R48, R10, UR40",
        "BREV R48, {x}",
    ],
    "UP": [
        "USEL UR44, UR9, UR11, UP3",
        "PLOP3.LUT P4, PT, P1, PT, UP3, 0x5a, 0x0",
        "@UP3 UIADD3 UR44, UR9, UR11, URZ",
        "@UP3 UMOV UR44, UR9",
    ],
}
# The stale value is 0 and the new one 8, so that either makes a valid address.
_ADDRESS_WRITERS: Final = {
    "R": ["MOV R40, 0x8", "IMAD R40, RZ, RZ, 0x8"],
    "UR": ["UIADD3 UR40, URZ, 0x8, URZ", "UMOV UR40, 0x8", "R2UR UR40, R35"],
}
_ADDRESS_READERS: Final = {
    "R": [f"LDC R48, c[0x0][R40+{CONSTANTS_AT:#x}]", "LDS R48, [R40+0x400]"],
    "UR": [f"ULDC UR44, c[0x0][UR40+{CONSTANTS_AT:#x}]", "LDS R48, [R22+UR40]"],
}
PROLOGUE: Final = (
    "MOV R32, R17",
    "MOV R33, 0xef800000",  # an addend that makes about half of the products carry
    "MOV R34, UR13",
    "MOV R35, 0x8",
    "STS.128 [R22], R16",
)
_SHARED: Final = {"R": range(40, 44), "UR": range(40, 42), "P": [3], "UP": [3]}
_GUARDS: Final = {"P": "@P2 ", "UP": "@UP5 "}


@dataclass(frozen=True)
class Pair:
    table: str
    """Such as "read after write"."""
    cell: str
    """The register file, the row and the column."""
    distance: int
    first: str
    second: str
    on_data: bool = True

    def distances(self) -> list[int]:
        """The table's comes third."""
        return [FAR, REVERSED, *range(self.distance, 0 if self.on_data else self.distance - 1, -1)]


def _instr(text: str) -> Instr:
    if text == _BRANCH:
        return Instr("BRA", srcs=[PT, Label("skip")], guard=physical("P", 3))
    return parse(text.partition(";")[0])


def _pair(table: str, file: str, first: str, second: str, on_data: bool = True) -> Pair | None:
    """The pair, with the cell that keeps its instructions furthest apart, if one does."""
    earlier, later = _instr(first), _instr(second)
    if TIMING.unit(earlier).variable:
        return None
    results = {reg for reg, _ in TIMING.writes(earlier)}
    if table == "write after read" and any(reg in results for reg, _ in TIMING.reads(later)):
        return None
    before = TIMING.reads(earlier) if table == "write after read" else TIMING.writes(earlier)
    after = TIMING.reads(later) if table == "read after write" else TIMING.writes(later)
    matrix = {
        "read after write": TIMING.raw,
        "write after write": TIMING.waw,
        "guarded write after write": TIMING.guarded_waw,
        "write after read": TIMING.war,
    }[table]

    def shared(accesses: list[Access]) -> list[Access]:
        return [a for a in accesses if a[0].kind == file and a[0].index in _SHARED[file]]

    cells = [
        (matrix[row][column], f"{file} {PORTS[row][1]} {PORTS[column][1]}")
        for (one, row), (other, column) in itertools.product(shared(before), shared(after))
        if one is other
    ]
    if not cells:
        return None
    distance, cell = max(cells)
    return Pair(table, cell, distance, first, second, on_data and second != _BRANCH)


def _placed(file: str, first: str, second: str) -> list[tuple[str, str]]:
    """The pair on the first word of the tuple, and on the last if it has a tuple."""
    lowest = f"{file}{_SHARED[file][0]}"
    operands = [
        operand
        for text in (first, second)
        for instr in [_instr(text.format(x=lowest))]
        for operand in instr.defs + instr.srcs
    ]
    last = max((len(o.regs) for o in operands if o.regs and repr(o.regs[0]) == lowest), default=1)
    words = [f"{file}{_SHARED[file][0] + word}" for word in (0, last - 1)]
    return list(dict.fromkeys((first.format(x=x), second.format(x=x)) for x in words))


def _guarded(text: str) -> str:
    return _GUARDS["UP" if text[0] == "U" else "P"] + text


def _candidates() -> Iterator[Pair | None]:
    for file, writers in _WRITERS.items():
        for templates in itertools.product(writers, _READERS[file]):
            for writer, reader in _placed(file, *templates):
                yield _pair("read after write", file, writer, reader)
                if reader != _BRANCH:
                    yield _pair("write after read", file, reader, writer)
        for templates in itertools.permutations(writers, 2):
            for first, second in _placed(file, *templates):
                yield _pair("write after write", file, first, second)
                if TIMING.unit(_instr(second)).lanewise or second[0] == "U":
                    yield _pair("guarded write after write", file, first, _guarded(second))
    for file, writers in _ADDRESS_WRITERS.items():
        for first, second in itertools.product(writers, _ADDRESS_READERS[file]):
            yield _pair("read after write", file, first, second, on_data=False)


def pairs() -> list[Pair]:
    return [pair for pair in _candidates() if pair]


def _reset(harness: Harness, reg: Reg, on_data: bool) -> None:
    """Give a register a value that no instruction of a pair does."""
    if reg.kind == "P":
        harness.add(f"ISETP.LT.AND {reg}, PT, R11, R15, PT")
    elif reg.kind == "UP":  # a warp has only one, so it changes from round to round
        harness.add(f"UISETP.EQ.AND {reg}, UPT, UR48, 0x1, UPT")
    elif reg.kind == "UR":
        harness.add(f"UMOV {reg}, {f'UR{20 + reg.index % 8}' if on_data else 'URZ'}")
    else:
        harness.add(f"MOV {reg}, {f'R{19 - reg.index % 12}' if on_data else 'RZ'}")


def _issue(harness: Harness, text: str, stall: int, waits: bool) -> None:
    """The instruction, and NOPs if its own stall cannot cover the distance."""
    instr = _instr(text).copy()
    if text == _BRANCH:
        assert instr.guard is not None
        control = control_for(instr, wait=0)
        harness.branch(instr.guard, harness.here + 2 * INSTRUCTION_BYTES, control)
        harness.add("MOV R48, R9", "WARPSYNC.ALL")
        return
    while stall:
        step = min(stall, MAX_STALL)
        instr.control = control_for(instr, step) if waits else control_for(instr, step, wait=0)
        harness.add(instr)
        instr, stall, waits = Instr("NOP"), stall - step, False


def emit(harness: Harness, pair: Pair, distance: int) -> int:
    """Returns the row of the output."""
    texts = [pair.first, pair.second]
    afterwards = [text.partition("; ")[2] for text in texts if ";" in text]
    instrs = [*map(_instr, texts + afterwards), *[parse("MOV R48, R9")] * (_BRANCH in texts)]
    written = list(dict.fromkeys(reg for instr in instrs for reg, _ in TIMING.writes(instr)))
    read = [r for i in instrs for r, _ in TIMING.reads(i) if r.index in _SHARED[r.kind]]

    harness.add("MOV R7, RZ", "UMOV UR48, 0x0")
    start = harness.here
    if "@UP5" in pair.second:
        harness.add("UISETP.NE.AND UP5, UPT, UR48, 0x2, UPT")
    for reg in dict.fromkeys(written + read):
        _reset(harness, reg, pair.on_data)
    first, second = texts[::-1] if distance == REVERSED else texts
    _issue(harness, first, distance or FAR, waits=True)
    _issue(harness, second, 2 * MAX_STALL, waits=distance in (REVERSED, FAR))
    harness.add(*afterwards)
    for reg in written:
        harness.add(f"IMAD R7, R7, 0x1e3779b1, {harness.fetch(reg)}")
    harness.add("UIADD3 UR48, UR48, 0x1, URZ", "MOV R6, UR48")
    harness.add(f"ISETP.LT.U32.AND P6, PT, R6, {_ROUNDS:#x}, PT")
    harness.branch(physical("P", 6), start)
    return harness.store(physical("R", 7))
