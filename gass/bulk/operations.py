"""The operations of a graph: their types, and the one machine instruction that each becomes.

A signature reads `result=sources`, in the letters of `TYPES`. The spellings that follow it are
alternatives. `forms` takes the first that the target has, and for a constant source the first that
can hold it as an immediate. `{d}` is the result, `{a}` to `{c}` the sources, and `{n}` an offset.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import numpy as np

F32: Final = 1
I32: Final = 2
PREDICATE: Final = 4
POINTER: Final = 8
OFFSET: Final = 16
"""An i32 constant that a load or a store adds to its pointer."""
TYPES: Final = {"f": F32, "i": I32, "p": PREDICATE, "a": POINTER, "o": OFFSET}
TYPE_NAMES: Final = {0: "a store", F32: "f32", I32: "i32", PREDICATE: "pred", POINTER: "pointer"}

# The register files, between which the allocator never moves a value.
WORDS: Final = 0
PAIRS: Final = 1
PREDICATES: Final = 2
FILES: Final = {0: WORDS, F32: WORDS, I32: WORDS, POINTER: PAIRS, PREDICATE: PREDICATES}

MAX_SOURCES: Final = 3


class Operation(NamedTuple):
    name: str
    result: int
    sources: tuple[int, ...]
    spellings: tuple[str, ...]


def _row(name: str, signature: str, *spellings: str) -> Operation:
    result, sources = signature.split("=")
    return Operation(name, TYPES.get(result, 0), tuple(TYPES[s] for s in sources), spellings)


def _commuting(name: str, signature: str, *spellings: str) -> Operation:
    swapped = [s.replace("{a}, {b}", "{b}, {a}") for s in spellings]
    return _row(name, signature, *spellings, *swapped)


def _comparison(test: str, kind: str) -> Operation:
    op, signature = ("FSETP", "p=ff") if kind == "f32" else ("ISETP", "p=ii")
    name = f"{op}.{test.upper()}{'.U32' * (kind == 'u32')}.AND"
    mirrored = name.replace(".L", ".G")
    spellings = name + " {d}, PT, {a}, {b}, PT", mirrored + " {d}, PT, {b}, {a}, PT"
    return _row(f"{test}.{kind}", signature, *spellings)


def _extreme(name: str, signature: str, *ops: str) -> Operation:
    wanted = "PT" if name.startswith("min") else "!PT"
    return _commuting(name, signature, *(op + " {d}, {a}, {b}, " + wanted for op in ops))


_LOAD: Final = (
    "LDG.E {d}, [{a}.64+{n}], desc[UR4]",
    "LDG.E {d}, desc[UR4][{a}.64+{n}]",
    "LDG.E.SYS {d}, [{a}+{n}]",
)
_STORE: Final = (
    "STG.E [{a}.64+{n}], {c}, desc[UR4]",
    "STG.E desc[UR4][{a}.64+{n}], {c}",
    "STG.E.SYS [{a}+{n}], {c}",
)
_SELECT: Final = ("SEL {d}, {b}, {c}, {a}", "SEL {d}, {c}, {b}, !{a}")
_FLOAT_TESTS: Final = ("lt", "le", "eq", "ne", "ltu", "leu", "equ", "neu", "num", "nan")

# These two groups hold a number in place of their first source: bits, or a parameter's offset.
_CONSTANTS: Final = [
    _row("constant.f32", "f=", "MOV {d}, {n}"),
    _row("constant.i32", "i=", "MOV {d}, {n}"),
]
_PARAMETERS: Final = [
    _row("parameter.f32", "f=", "LDC {d}, c[0x0][{parameter}]"),
    _row("parameter.i32", "i=", "LDC {d}, c[0x0][{parameter}]"),
    _row("parameter.pointer", "a=", "LDC.64 {d}, c[0x0][{parameter}]"),
]
INDICES: Final = [
    _row(f"{name}.{axis}", "i=", spelling.replace("*", axis.upper()))
    for name, spelling in {
        "tid": "S2R {d}, SR_TID.*",
        "ctaid": "S2R {d}, SR_CTAID.*",
        "ntid": "LDC {d}, c[0x0][{block*}]",
        "nctaid": "LDC {d}, c[0x0][{grid*}]",
    }.items()
    for axis in "xyz"
]
_COMPUTED: Final = [
    _commuting("add.f32", "f=ff", "FADD {d}, {a}, {b}"),
    _row("sub.f32", "f=ff", "FADD {d}, {a}, -{b}", "FADD {d}, -{b}, {a}"),
    _commuting("mul.f32", "f=ff", "FMUL {d}, {a}, {b}"),
    _commuting("fma.f32", "f=fff", "FFMA {d}, {a}, {b}, {c}"),
    _row("neg.f32", "f=f", "LOP3.LUT {d}, {a}, 0x80000000, RZ, 0x3c, !PT"),
    _row("abs.f32", "f=f", "LOP3.LUT {d}, {a}, 0x7fffffff, RZ, 0xc0, !PT"),
    _row("ex2.f32", "f=f", "MUFU.EX2 {d}, {a}"),
    _row("lg2.f32", "f=f", "MUFU.LG2 {d}, {a}"),
    _row("rcp.f32", "f=f", "MUFU.RCP {d}, {a}"),
    _row("sqrt.f32", "f=f", "MUFU.SQRT {d}, {a}"),
    _row("rsqrt.f32", "f=f", "MUFU.RSQ {d}, {a}"),
    _row("tanh.f32", "f=f", "MUFU.TANH {d}, {a}"),
    _commuting("add.i32", "i=ii", "IADD3 {d}, {a}, {b}, RZ"),
    _row("sub.i32", "i=ii", "IADD3 {d}, {a}, -{b}, RZ", "IADD3 {d}, -{b}, {a}, RZ"),
    _commuting("mul.i32", "i=ii", "IMAD {d}, {a}, {b}, RZ"),
    _commuting("mad.i32", "i=iii", "IMAD {d}, {a}, {b}, {c}"),
    _row("neg.i32", "i=i", "IADD3 {d}, RZ, -{a}, RZ"),
    _row("abs.s32", "i=i", "IABS {d}, {a}"),
    *(_extreme(f"{m}.f32", "f=ff", "FMNMX") for m in ("min", "max")),
    *(_extreme(f"{m}.s32", "i=ii", "IMNMX", "VIMNMX") for m in ("min", "max")),
    *(_extreme(f"{m}.u32", "i=ii", "IMNMX.U32", "VIMNMX.U32") for m in ("min", "max")),
    _commuting("and.i32", "i=ii", "LOP3.LUT {d}, {a}, {b}, RZ, 0xc0, !PT"),
    _commuting("or.i32", "i=ii", "LOP3.LUT {d}, {a}, {b}, RZ, 0xfc, !PT"),
    _commuting("xor.i32", "i=ii", "LOP3.LUT {d}, {a}, {b}, RZ, 0x3c, !PT"),
    _row("not.i32", "i=i", "LOP3.LUT {d}, {a}, RZ, RZ, 0xf, !PT"),
    _row("shl.i32", "i=ii", "SHF.L.U32 {d}, {a}, {b}, RZ"),
    _row("shr.s32", "i=ii", "SHF.R.S32.HI {d}, RZ, {b}, {a}"),
    _row("shr.u32", "i=ii", "SHF.R.U32.HI {d}, RZ, {b}, {a}"),
    *(_comparison(test, "f32") for test in _FLOAT_TESTS),
    *(_comparison(test, kind) for kind in ("s32", "u32") for test in ("lt", "le")),
    *(_comparison(test, "i32") for test in ("eq", "ne")),
    _row("and.pred", "p=pp", "PLOP3.LUT {d}, PT, {a}, {b}, PT, 0x80, 0x0"),
    _row("or.pred", "p=pp", "PLOP3.LUT {d}, PT, {a}, {b}, PT, 0xa8, 0x0"),
    _row("xor.pred", "p=pp", "PLOP3.LUT {d}, PT, {a}, {b}, PT, 0x28, 0x0"),
    _row("not.pred", "p=p", "PLOP3.LUT {d}, PT, {a}, PT, PT, 0x8, 0x0"),
    _row("select.f32", "f=pff", *_SELECT),
    _row("select.i32", "i=pii", *_SELECT),
    _row("cvt.f32.s32", "f=i", "I2FP.F32.S32 {d}, {a}", "I2F {d}, {a}"),
    _row("cvt.f32.u32", "f=i", "I2FP.F32.U32 {d}, {a}", "I2F.U32 {d}, {a}"),
    _row("cvt.s32.f32", "i=f", "F2I.TRUNC.NTZ {d}, {a}"),
    _row("cvt.u32.f32", "i=f", "F2I.U32.TRUNC.NTZ {d}, {a}"),
    _row("bitcast.f32", "f=i", "MOV {d}, {a}"),
    _row("bitcast.i32", "i=f", "MOV {d}, {a}"),
    _row("index.s32", "a=aii", "IMAD.WIDE {d}, {b}, {c}, {a}", "IMAD.WIDE {d}, {c}, {b}, {a}"),
    _row(
        "index.u32", "a=aii", "IMAD.WIDE.U32 {d}, {b}, {c}, {a}", "IMAD.WIDE.U32 {d}, {c}, {b}, {a}"
    ),
    _row("load.f32", "f=ao", *_LOAD),
    _row("load.i32", "i=ao", *_LOAD),
    _row("store.f32", "=aof", *_STORE),
    _row("store.i32", "=aoi", *_STORE),
]
# What the allocator adds. Only `{n}` is not a register here: it is a spill slot's offset.
_SPILLS: Final = [
    _row("spill.word", "=ii", "STL [{a}+{n}], {b}"),
    _row("spill.pair", "=ia", "STL.64 [{a}+{n}], {b}"),
    _row("reload.word", "i=i", "LDL {d}, [{a}+{n}]"),
    _row("reload.pair", "a=i", "LDL.64 {d}, [{a}+{n}]"),
    _row("from.pred", "i=p", "SEL {d}, RZ, 0x1, !{a}"),
    _row("to.pred", "p=i", "ISETP.NE.U32.AND {d}, PT, {a}, RZ, PT"),
]

OPERATIONS: Final = [*_CONSTANTS, *_PARAMETERS, *INDICES, *_COMPUTED, *_SPILLS]
CODES: Final = {operation.name: code for code, operation in enumerate(OPERATIONS)}
PUBLIC: Final = {operation.name: CODES[operation.name] for operation in (*INDICES, *_COMPUTED)}

CONSTANT_F32: Final = CODES["constant.f32"]
CONSTANT_I32: Final = CODES["constant.i32"]
FIRST_COMPUTED: Final = CODES[_COMPUTED[0].name]
"""The codes below this are *leaves*: values with no sources, which can be made again anywhere."""

SIGNATURES: Final = np.array(
    [
        (op.result, FILES[op.result], len(op.sources), (*op.sources, 0, 0, 0)[:MAX_SOURCES])
        for op in OPERATIONS
    ],
    [("result", "u1"), ("file", "i1"), ("count", "i1"), ("sources", "u1", MAX_SOURCES)],
)
"""The same table, for the sweeps."""
