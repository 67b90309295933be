"""A probe for each instruction form: those that the compiler emits, and those in the table.

From the table come every spelling of each operation that works on registers alone and, for a few
spellings, each other kind of source, each operand modifier and a zero in each place. Constant
operands are left out, since code for this target loads its constants first.
"""

from __future__ import annotations

import io
import itertools
import random
from collections.abc import Iterator
from functools import cache
from typing import Final

from gass.cubin.image import Kernel
from gass.isa.effects import PURE
from gass.isa.fields import Constant, Field, Implied, Number, Register
from gass.isa.form import Form
from gass.isa.instruction import Instr
from gass.isa.layout import Layout
from gass.isa.opcode import Opcode
from gass.isa.opcodes import OPCODES
from gass.isa.operands import (
    FILE_SIZES,
    Const,
    Imm,
    Name,
    Operand,
    modified,
    physical,
    ref,
    with_regs,
)
from gass.sim.binding import Binding
from gass.sim.faults import Fault
from gass.sim.machine import LaunchState, Machine
from gass.sim.memory import Memory
from gass.sim.ops import OPERATIONS
from tools.conformance import accesses, mma, scripts, values
from tools.conformance.harness import (
    CODEC,
    CONSTANTS_AT,
    RESULTS,
    SET_PREDICATES,
    SOURCES_FROM,
    TARGET,
    Probe,
    parse,
    registers,
)

_UNPROBED: Final = frozenset({"FCHK", "QSPC", "VHMNMX", "UP2UR"})
"""Pure opcodes that the harness for arithmetic cannot judge."""
_READERS: Final = frozenset({"LDC", "ULDC", "S2R", "S2UR", "CS2R", "R2UR"})
_STEADY_NAMES: Final = ("PR", "SRZ", "SR_TID", "SR_CTAID", "SR_LANEID", "SR_CgaCtaId")
_SPELLINGS_VARIED: Final = 3
_IMMEDIATE_POOLS: Final = {"f16x2": "f16", "bf16x2": "bf16"}

ELSEWHERE: Final = {
    "tests/tensor": "LDGSTS",
    "tests/operations/test_calls.py": "CALL RET BPT",
    "tests/runtime/test_hopper_on_gpu.py": "UTMALDG UTMASTG UTMACCTL",
    "tests/test_corpus.py and tools/fuzz": "BRA BRX BAR",
}
"""The GPU tests that run an operation, for those of its forms that have no probe."""


def pool_of(instr: Instr) -> str:
    """The kind of number that its sources hold."""
    op, mods = instr.op, instr.mods
    if op in ("DADD", "DMUL", "DFMA", "DSETP") or any(mod.endswith("64H") for mod in mods):
        return "f64"
    if op[0] == "H":
        return "bf16" if "BF16_V2" in mods else "f16"
    if op == "F2FP":
        return "f16" if any(mod.startswith("UNPACK") for mod in mods) else "f32"
    if op in accesses.SPACES or op == "MUFU" or (op[0] == "F" and op != "FLO"):
        named = [kind for mod in mods if (kind := mod.lower().partition("x")[0]) in values.FLOATS]
        return named[-1] if named else "int" if op in accesses.SPACES else "f32"
    return "int"


def _with_results(instr: Instr) -> Instr:
    following, defs = dict(RESULTS), []
    for operand in instr.defs:
        if operand.regs and not operand.regs[0].fixed:
            file = operand.regs[0].kind
            operand = registers(file, following[file], len(operand.regs))
            following[file] += len(operand.regs)
        defs.append(operand)
    return Instr(instr.op, instr.mods, defs, instr.srcs)


def _sources(instr: Instr, uniform_set: int) -> list[Operand]:
    words, predicates, srcs = itertools.count(), itertools.count(), []
    high = any(mod.endswith("64H") for mod in instr.mods)
    for operand in instr.srcs:
        if isinstance(operand, Const):
            operand = Const(0, CONSTANTS_AT + 8)
        elif operand.regs and not operand.regs[0].fixed:
            file = operand.regs[0].kind
            if "P" in file:
                first = next(predicates)
            elif file == "R":
                first = SOURCES_FROM + values.SOURCE_WORDS * next(words) + high
            else:
                first = SOURCES_FROM + 2 * (values.SOURCES * uniform_set + next(words)) + high
            operand = with_regs(operand, registers(file, first, len(operand.regs)).regs)
        srcs.append(operand)
    return srcs


def _program_for(instr: Instr) -> Probe | None:
    return scripts.probe_of(instr) or mma.probe_of(instr)


def _works_on_registers(opcode: Opcode) -> bool:
    across_lanes = (
        opcode.is_shuffle or opcode.is_vote or opcode.is_match or opcode.is_warp_reduction
    )
    computes = opcode.effects is PURE or bool(opcode.moves_predicates) or opcode.name == "MOVM"
    return opcode.is_machine and (computes or across_lanes) and opcode.name not in _UNPROBED


def can_probe(instr: Instr) -> bool:
    if _program_for(instr):
        return True
    names = [operand.name for operand in instr.srcs if isinstance(operand, Name)]
    steady = all(name.startswith(_STEADY_NAMES) or name.endswith("MASK") for name in names)
    if instr.op in accesses.SPACES:
        return "ARRIVE" not in instr.mods
    return steady and _works_on_registers(instr.opcode)


def probes_of(example: Instr, rng: random.Random) -> Iterator[Probe]:
    """The instruction, moved onto the harness's registers."""
    if program := _program_for(example):
        yield program
        return
    uniform = example.op[0] == "U" and any(src.regs for src in example.srcs)
    sets = range(values.UNIFORM_SETS)
    for uniform_set in sets if uniform else [rng.choice(sets)]:
        instr = _with_results(example)
        code, outputs = [instr], instr.written()
        if instr.op in accesses.SPACES:
            code = accesses.around(instr)
            if not instr.op.startswith("LD"):
                outputs += accesses.CELL[: max(len(src.regs) for src in instr.srcs[2:]) or 1]
        else:
            instr.srcs = _sources(instr, uniform_set)
        if instr.op in ("LDC", "ULDC") and instr.read():
            instr.srcs[1] = physical("R", 21) if instr.op == "LDC" else physical("UR", 48)
            code.insert(0, parse("UMOV UR48, 0x10"))
        elif instr.op == "R2UR":  # the compiler gives it only values that the lanes share
            code.insert(0, parse("MOV R7, UR8"))
            instr.srcs = [physical("R", 7)]
        elif instr.op == "P2R":
            code.insert(0, parse(SET_PREDICATES))
        elif instr.op == "R2P":
            code = [parse(SET_PREDICATES), instr, parse("P2R R48, PR, RZ, 0x7f")]
            code.append(parse(SET_PREDICATES))
            outputs = [physical("R", RESULTS["R"])]
        yield Probe(instr, pool_of(instr), code, outputs)


def _spellings(form: Form) -> Iterator[tuple[str, ...]]:
    for names in itertools.product(*(choice.values for choice in form.choices(TARGET))):
        mods = tuple(part for name in names if name for part in name.split("."))
        # PTX has only these two functions of halves, so nothing says what the others give.
        if form.op != "MUFU" or len(mods) == 1 or mods[0] in ("EX2", "TANH"):
            yield mods


def _immediate(field: Number, rng: random.Random) -> Imm:
    pool = _IMMEDIATE_POOLS.get(field.style, field.style)
    if field.size < 32 and pool not in values.FLOATS:
        return Imm(rng.getrandbits(field.size))
    first, second = rng.choices(values.edges(pool), k=2)
    if field.style in _IMMEDIATE_POOLS:
        return Imm(first | second << 16)
    return Imm(first >> 32 if pool == "f64" else first)


def _plain(field: Field, rng: random.Random) -> Operand:
    if isinstance(field, Number):
        return _immediate(field, rng)
    if isinstance(field, Implied):
        return field.operand
    assert isinstance(field, Register), field
    return registers(field.file, 0, field.count)


def _example(layout: Layout, rng: random.Random) -> Instr:
    operands = [_plain(field, rng) for field in layout.fields]
    count = layout.def_count
    return Instr(layout.form.op, layout.mods, operands[:count], operands[count:])


def _zero(operand: Operand) -> Operand:
    file = operand.regs[0].kind
    return ref([physical(file, FILE_SIZES[file])] * len(operand.regs))


def _variations(layout: Layout, rng: random.Random) -> Iterator[Instr]:
    """The layout's instruction, and then the same with each source changed in each way."""
    yield _example(layout, rng)
    for index, field in enumerate(layout.fields[layout.def_count :]):
        if not isinstance(field, Register):
            continue
        plain = _plain(field, rng)
        changed = [modified(plain, False, False, name) for name in field.select.values if name]
        if field.neg is not None:
            changed += [modified(plain, True), modified(_zero(plain), True)]
        if field.abs is not None:
            changed.append(modified(plain, field.neg is not None and rng.random() < 0.5, True))
        for operand in changed:
            instr = _example(layout, rng)
            instr.srcs[index] = operand
            yield instr


@cache
def _machine() -> Machine:
    kernel = Kernel("probe", b"", FILE_SIZES["R"])
    launch = LaunchState(TARGET, kernel, (1, 1, 1), (1, 1, 1), None, io.StringIO())
    return Machine(launch, Memory(TARGET), {}, 1)


def _is_modelled(instr: Instr) -> bool:
    binding = Binding(_machine(), instr, 0)
    try:
        OPERATIONS[instr.op](binding)
        binding.finish()
    except Fault:
        return False
    return True


def _modelled(instr: Instr) -> Instr | None:
    """The instruction, or failing that the same without its optional predicate results."""
    if not _is_modelled(instr) and len(instr.defs) > 1:
        instr.defs = [_zero(d) if d.regs and "P" in d.regs[0].kind else d for d in instr.defs]
    has_result = instr.op == "R2P" or instr.written()
    return instr if has_result and _is_modelled(instr) else None


def table_examples(rng: random.Random) -> Iterator[Instr]:
    """Those of the table's instructions on registers that the simulator claims to model."""
    for form in CODEC.forms:
        if (
            form.op in _READERS
            or not _works_on_registers(OPCODES[form.op])
            or form.op not in OPERATIONS
        ):
            continue
        spelled = []
        for mods in _spellings(form):
            layouts = [
                layout
                for layout in CODEC.layouts(form.op, mods)
                if layout.form is form and not any(isinstance(f, Constant) for f in layout.fields)
            ]
            if layouts and (instr := _modelled(_example(layouts[0], rng))):
                spelled.append(layouts)
                yield instr
        # The general conversions have a row for each pair of types, so one spelling will do.
        count = 1 if form.op in ("F2I", "I2F", "F2F", "FRND") else _SPELLINGS_VARIED
        for turn, layouts in enumerate(rng.sample(spelled, min(count, len(spelled)))):
            for layout in layouts if turn == 0 else [rng.choice(layouts)]:
                yield from filter(None, map(_modelled, _variations(layout, rng)))
