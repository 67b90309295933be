"""The kernel around the probes. It loads their sources once, and stores each result in a new row.

    R0          the thread's number           R24, R25    its cell in global memory
    R1          its cell in local memory      R26 to R31  an address, and a cell's contents
    R2, R3      its place in the output       R40, UR40   what a pair of instructions share
    R6, R7      scratch                       R48, UR44   results
    R8 to R19   sources A, B and C            UR4, UR5    the descriptor
    R20         bits for P0 to P6             UR8 to UR31 four sets of uniform sources
    R21         an index into the constants   UR48 to 50  an address, and scratch
    R22         its cell in shared memory     P3, P4      results, as are UP3 and UP4

Matrix products also use R32 to R55 for their factors, and R64 onwards for their sums.

An instruction that comes with no control code gets the most patient one.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import Final

from gass.cubin.build import describe_code, register_count, trailer
from gass.cubin.image import Image, Kernel
from gass.cubin.writer import write_cubin
from gass.ir.function import Parameter
from gass.isa import wgmma
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, MAX_STALL, Control, Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import PT, Label, Operand, Reg, physical, ref
from gass.isa.target import MAX_BLOCK_THREADS, target_named
from gass.isa.timing import LONGEST_STALL_WITHOUT_YIELD, timing_for
from tools.conformance import values

TARGET: Final = target_named("sm_90a")
CODEC: Final = codec_for(TARGET)
TIMING: Final = timing_for(TARGET)

CELL_BYTES: Final = 16
CONSTANT_BYTES: Final = 64
_PARAMS: Final = [Parameter(0, 8), Parameter(8, 8), Parameter(16, 8), Parameter(24, CONSTANT_BYTES)]
INPUTS_AT, OUTPUTS_AT, CELLS_AT, CONSTANTS_AT = (TARGET.params_at + p.offset for p in _PARAMS)
SOURCES_FROM: Final = 8
"""The first source, in both register files."""
RESULTS: Final = {"R": 48, "UR": 44, "P": 3, "UP": 3}
SET_PREDICATES: Final = "R2P PR, R20, 0x7f"
ROW_BYTES: Final = 4 * values.THREADS
_LEAST_REGISTERS: Final = 64
_BOTH_SCOREBOARDS: Final = 0b11
_WITHOUT_SCOREBOARDS: Final = frozenset(
    {"CCTL", "WARPGROUP", *(name for name, row in OPCODES.items() if row.is_wgmma)}
)


@dataclass
class Probe:
    """Code that leaves its results in `outputs`. Its labels count from its own start."""

    subject: Instr
    pool: str
    code: list[Instr]
    outputs: list[Reg] = field(default_factory=list)


def registers(file: str, first: int, count: int = 1) -> Operand:
    return ref(physical(file, first + i) for i in range(count))


@cache
def parse(text: str) -> Instr:
    return CODEC.parse(text)


def control_for(instr: Instr, stall: int = MAX_STALL, wait: int = _BOTH_SCOREBOARDS) -> Control:
    waits = wgmma.groups_left(instr) is None
    control = Control(stall, stall > LONGEST_STALL_WITHOUT_YIELD, wait=wait * waits)
    if instr.op in ("LDGDEPBAR", "FENCE", "SYNCS", "USETMAXREG"):  # with no results, too
        control.write = 0
    elif instr.op == "UTMACMDFLUSH":
        control.read = 0
    elif TIMING.unit(instr).variable and instr.op not in _WITHOUT_SCOREBOARDS:
        control.write, control.read = (0, None) if instr.defs else (None, 1)
    return control


def _word(instr: Instr, address: int = 0) -> bytes:
    if instr.control is None:
        instr = instr.copy()
        instr.control = control_for(instr)
    return CODEC.encode(instr, address).to_bytes(INSTRUCTION_BYTES, "little")


@cache
def _text_word(text: str) -> bytes:
    return _word(parse(text))


class Harness:
    def __init__(self) -> None:
        self.code = bytearray()
        self.rows = 0
        self._instrs: list[Instr] = []
        self._find_places()
        self._load_sources()

    def add(self, *instrs: Instr | str) -> None:
        for instr in instrs:
            self.code += _text_word(instr) if isinstance(instr, str) else _word(instr, self.here)
            self._instrs.append(parse(instr) if isinstance(instr, str) else instr)

    def add_probe(self, probe: Probe) -> list[int]:
        """Returns the rows of its results."""
        start = self.here
        for instr in map(Instr.copy, probe.code):
            if instr.srcs and isinstance(label := instr.srcs[-1], Label):
                instr.srcs[-1] = Label(label.name, start + label.address)
            self.add(instr)
        return [self.store(reg) for reg in probe.outputs]

    @property
    def here(self) -> int:
        return len(self.code)

    def branch(self, guard: Operand, address: int, control: Control | None = None) -> None:
        self.add(Instr("BRA", srcs=[PT, Label("there", address)], guard=guard, control=control))

    def fetch(self, reg: Reg) -> str:
        """Bring any register's value to an ordinary one, and name that."""
        if reg.kind == "P":
            self.add(f"SEL R6, RZ, 0x1, !{reg}")
        elif reg.kind == "UP":
            self.add(f"USEL UR50, URZ, 0x1, !{reg}", "MOV R6, UR50")
        elif reg.kind == "UR":
            self.add(f"MOV R6, {reg}")
        return repr(reg) if reg.kind == "R" else "R6"

    def store(self, reg: Reg) -> int:
        """Returns the row of the output."""
        self.add(f"STG.E desc[UR4][R2.64+{self.rows * ROW_BYTES:#x}], {self.fetch(reg)}")
        self.rows += 1
        return self.rows - 1

    def finish(self, name: str) -> bytes:
        self.add("EXIT")
        self.add(*trailer(self.here // INSTRUCTION_BYTES))
        count = max(register_count(self._instrs), _LEAST_REGISTERS)
        kernel = Kernel(name, bytes(self.code), count, list(_PARAMS))
        kernel.shared_bytes, kernel.stack_bytes = CELL_BYTES * MAX_BLOCK_THREADS, CELL_BYTES
        describe_code(kernel, self._instrs, TARGET)
        return write_cubin(Image(TARGET, {name: kernel}))

    def _find_places(self) -> None:
        self.add(
            f"ULDC.64 UR4, c[0x0][{TARGET.descriptor_at:#x}]",
            f"LDC R1, c[0x0][{TARGET.stack_pointer_at:#x}]",
            f"IADD3 R1, R1, {-CELL_BYTES:#x}, RZ",
            "S2R R22, SR_TID.X",
            "S2R R0, SR_CTAID.X",
            f"LDC R6, c[0x0][{TARGET.block_dim_at:#x}]",
            "IMAD R0, R0, R6, R22",
            "LOP3.LUT R21, R22, 0x18, RZ, 0xc0, !PT",
            f"LEA R22, R22, {TARGET.shared_start:#x}, {CELL_BYTES.bit_length() - 1:#x}",
        )
        for pair, at, size in (4, INPUTS_AT, 4), (2, OUTPUTS_AT, 4), (24, CELLS_AT, CELL_BYTES):
            self.add(f"LDC.64 R{pair}, c[0x0][{at:#x}]")
            self.add(f"IMAD.WIDE.U32 R{pair}, R0, {size:#x}, R{pair}")

    def _load_sources(self) -> None:
        for column in range(values.VECTOR_COLUMNS + values.UNIFORM_COLUMNS):
            place = f"desc[UR4][R4.64+{column * ROW_BYTES:#x}]"
            if (uniform := column - values.VECTOR_COLUMNS) < 0:
                self.add(f"LDG.E R{SOURCES_FROM + column}, {place}")
            else:
                self.add(f"LDG.E R6, {place}", f"R2UR UR{SOURCES_FROM + uniform}, R6")
        self.add(SET_PREDICATES)
        for n in range(values.SOURCES):
            self.add(f"UISETP.LT.U32.AND UP{n}, UPT, UR{9 + 2 * n}, UR{15 + 2 * n}, UPT")


def loaded_from(reg: Reg) -> int | None:
    """The column of the pool that a source register holds."""
    index = reg.index - SOURCES_FROM
    if reg.kind == "R" and 0 <= index < values.VECTOR_COLUMNS:
        return index
    if reg.kind == "UR" and 0 <= index < values.UNIFORM_COLUMNS:
        return values.VECTOR_COLUMNS + index
    return None
