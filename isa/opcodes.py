"""The opcode table: one row for each machine opcode and pseudo-operation.

A row reads `Opcode(name, effects, unit, "results = sources", flags)`, and `opcode` explains each
field. The encodings are in `forms`. There is no default row: an opcode that lacks one is an error.
"""

from __future__ import annotations

from typing import Any, Final

from gass.errors import CompileError
from gass.isa.effects import ALL, GLOBAL, LOCAL, PINNED, PURE, SHARED, VISIBLE, Effects
from gass.isa.opcode import Opcode

_FENCE: Final = Effects(VISIBLE, VISIBLE)
_BARRIER: Final = Effects(VISIBLE, VISIBLE, convergent=True)
_COLLECTIVE: Final = Effects(convergent=True)
_WHOLE_WARP: Final = Effects(convergent=True, whole_warp=True)
_PINNED_COLLECTIVE: Final = Effects(ALL, ALL, convergent=True, pinned=True)

_UNARY: Final = "value = a"
_BINARY: Final = "value = a b"
_TERNARY: Final = "value = a b c"
_CHOICE: Final = "value = a b predicate"
_SUM: Final = "value carry carry2 = a b c carry carry2"
_PRODUCT: Final = "value carry = a b c carry"
_COMPARE: Final = "value complement = a b predicate low_result"
_LUT: Final = "nonzero value = a b c table predicate"
_PREDICATE_LUT: Final = "value value2 = a b c table table2"
_ADDRESS: Final = "base uniform offset"
_LOAD: Final = f"value = {_ADDRESS}"
_STORE: Final = f"{_ADDRESS} data"
_ATOMIC: Final = f"predicate value = {_STORE} ..."

_A: Final = (0,)
_A_OR_C: Final = (0, 2)
_CONVERT_64: Final = {"F64 S64 U64": "convert64"}
_SHARED_WIDTHS: Final = {"64": "shared.64", "128": "shared.128"}
_BRANCH_STALL: Final = {75: 5}
_SYNC_STALL: Final = {75: 6}
_AFTER_FENCE: Final = {"": ("FENCE",)}
_AFTER_MBARRIER_INIT: Final = {"": ("FENCE", "SYNCS.EXCH")}
STRONG_READS: Final = ("LDG.STRONG", "LD.STRONG", "ATOMG.STRONG", "ATOM.STRONG")


def _pseudo(name: str, effects: Effects, unit: str, signature: str, **flags: Any) -> Opcode:
    return Opcode(name, effects, unit, signature, is_machine=False, is_pseudo=True, **flags)


def _terminator(name: str, signature: str, unit: str = "branch") -> Opcode:
    return _pseudo(name, PINNED, unit, signature, is_terminator=True, harmless_to_ldgsts=True)


def _uniform(name: str, signature: str, unit: str = "uniform", **flags: Any) -> Opcode:
    return Opcode(name, PURE, unit, signature, is_uniform=True, **flags)


def _wgmma(name: str) -> Opcode:
    """Its sources vary at both ends, so `wgmma` finds them."""
    return Opcode(
        name, _PINNED_COLLECTIVE, "wgmma", "value = ...", is_wgmma=True, min_stalls={90: 3}
    )


# fmt: off
_PSEUDO_OPERATIONS: Final = (
    _pseudo("phi",  PURE, "free", "value = ...", may_be_guarded=False),
    _pseudo("copy", PURE, "alu",  _UNARY),
    _terminator("fallthrough", "target", unit="free"),
    _terminator("jump",        "target"),
    _terminator("branch",      "predicate target otherwise"),
    _terminator("switch",      "..."),
    _terminator("exit",        ""),
    _terminator("trap",        ""),
    Opcode("raw", PINNED, "nop", "word", is_machine=False, is_raw=True),
)

_INTEGER: Final = (
    Opcode("MOV",   PURE, "alu",  _UNARY, uniform_twin="UMOV", is_address_arithmetic=True,
           is_move=True),
    Opcode("IADD3", PURE, "alu",  _SUM, uniform_twin="UIADD3", is_address_arithmetic=True,
           commutes=_A_OR_C, is_add=True),
    Opcode("IMAD",  PURE, "imad", _PRODUCT, uniform_twin="UIMAD", is_address_arithmetic=True,
           commutes=_A, is_multiply_add=True, variants={"WIDE HI": "imad.wide"}),
    Opcode("LOP3",  PURE, "alu",  _LUT, uniform_twin="ULOP3", is_address_arithmetic=True,
           commutes=_A_OR_C, is_lut=True),
    Opcode("LEA",   PURE, "alu",  "value carry = a b ...", uniform_twin="ULEA",
           is_address_arithmetic=True),
    Opcode("SHF",   PURE, "alu",  "value = low amount high", uniform_twin="USHF",
           is_address_arithmetic=True),
    Opcode("SGXT",  PURE, "alu",  _BINARY, uniform_twin="USGXT", is_address_arithmetic=True),
    Opcode("PRMT",  PURE, "alu",  "value = low selector high", uniform_twin="UPRMT"),
    Opcode("SEL",   PURE, "alu",  _CHOICE, uniform_twin="USEL", commutes=_A, is_select=True),
    Opcode("ISETP", PURE, "alu",  _COMPARE, uniform_twin="UISETP", commutes=_A, compares="integer"),
    Opcode("PLOP3", PURE, "alu",  _PREDICATE_LUT, is_predicate_lut=True),
    Opcode("BMSK",  PURE, "alu",  _BINARY),
    Opcode("IABS",  PURE, "alu",  _UNARY),
    Opcode("IDP",   PURE, "imad", _TERNARY, is_multiply_add=True),
    Opcode("VIADD", PURE, "imad", _BINARY),
    Opcode("POPC",  PURE, "xu",   _UNARY),
    Opcode("BREV",  PURE, "xu",   _UNARY),
    Opcode("FLO",   PURE, "xu",   "value predicate = a"),
    Opcode("IMNMX",     PURE,   "alu", _CHOICE, commutes=_A),
    Opcode("VIMNMX",    PURE,   "alu", _CHOICE, commutes=_A),
    Opcode("VIMNMX3",   PURE,   "alu", "value = a b c predicate"),
    Opcode("VIADDMNMX", PURE,   "alu", "value = a b c predicate"),
    Opcode("VABSDIFF",  PURE,   "alu", "value predicate = a b c"),
    Opcode("VABSDIFF4", PURE,   "alu", "value predicate = a b c"),
    Opcode("P2R",       PURE,   "alu", "value = predicates a mask", moves_predicates="pack"),
    Opcode("R2P",       PINNED, "alu", "predicates = a mask", moves_predicates="unpack"),
)

_UNIFORM: Final = (
    _uniform("UMOV",   _UNARY, "umov", is_move=True),
    _uniform("ULDC",   "value = constant index", "uldc", space="constant", is_constant_load=True),
    _uniform("S2UR",   "value = special", "s2ur", reads_special=True),
    _uniform("UIADD3", _SUM, is_add=True),
    _uniform("UIMAD",  _PRODUCT),
    _uniform("ULOP3",  _LUT, is_lut=True),
    _uniform("ULEA",   "value carry = a b ..."),
    _uniform("USHF",   "value = low amount high"),
    _uniform("USGXT",  _BINARY),
    _uniform("UPRMT",  "value = low selector high"),
    _uniform("USEL",   _CHOICE, is_select=True),
    _uniform("UISETP", _COMPARE, compares="integer"),
    _uniform("UPLOP3", _PREDICATE_LUT, is_predicate_lut=True),
    _uniform("UBMSK",  _BINARY),
    _uniform("UPOPC",  _UNARY),
    _uniform("UBREV",  _UNARY),
    _uniform("UFLO",   "value predicate = a"),
    _uniform("UP2UR",  "value = predicates a mask"),
    Opcode("UR2UP", PINNED, "uniform", "predicates = a mask", is_uniform=True),
    Opcode("R2UR",  PURE,   "r2ur",    "predicate value = a", moves_to_uniform=True),
)

_FLOATING: Final = (
    Opcode("FADD",   PURE, "fp32", _BINARY, commutes=_A, is_float=True),
    Opcode("FMUL",   PURE, "fp32", _BINARY, commutes=_A, is_float=True),
    Opcode("FFMA",   PURE, "fp32", _TERNARY, commutes=_A, is_float=True, is_multiply_add=True),
    Opcode("FMNMX",  PURE, "alu",  _CHOICE, commutes=_A, is_float=True),
    Opcode("FSEL",   PURE, "alu",  _CHOICE, is_float=True),
    Opcode("FSET",   PURE, "alu",  _CHOICE),
    Opcode("FSETP",  PURE, "alu",  _COMPARE, commutes=_A, compares="float"),
    Opcode("FCHK",   PURE, "xu",   _BINARY),
    Opcode("MUFU",   PURE, "xu",   _UNARY, is_float=True, is_transcendental=True),
    Opcode("DADD",   PURE, "fp64", _BINARY, commutes=_A),
    Opcode("DMUL",   PURE, "fp64", _BINARY, commutes=_A),
    Opcode("DFMA",   PURE, "fp64", _TERNARY, commutes=_A, is_multiply_add=True),
    Opcode("DSETP",  PURE, "fp64", _COMPARE, commutes=_A, compares="float"),
    Opcode("HADD2",  PURE, "half", _BINARY, commutes=_A, is_float=True,
           variants={"F32": "half.wide"}),
    Opcode("HMUL2",  PURE, "half", _BINARY, commutes=_A, is_float=True),
    Opcode("HFMA2",  PURE, "half", _TERNARY, commutes=_A, is_float=True, is_multiply_add=True,
           variants={"MMA": "half.mma"}),
    Opcode("HMNMX2", PURE, "half.compare", _CHOICE, commutes=_A),
    Opcode("HSET2",  PURE, "half.compare", _CHOICE),
    Opcode("HSETP2", PURE, "half.compare", "low high = a b predicate", commutes=_A,
           compares="pairs"),
    Opcode("VHMNMX", PURE, "alu",  "value = a b c predicate"),
)

_CONVERSIONS: Final = (
    Opcode("F2I",  PURE, "xu",  _UNARY, variants=_CONVERT_64),
    Opcode("I2F",  PURE, "xu",  _UNARY, variants=_CONVERT_64),
    Opcode("F2F",  PURE, "xu",  _UNARY, variants=_CONVERT_64),
    Opcode("FRND", PURE, "xu",  _UNARY, variants=_CONVERT_64),
    Opcode("I2I",  PURE, "alu", _UNARY),
    Opcode("I2FP", PURE, "alu", _UNARY),
    Opcode("I2IP", PURE, "alu", _TERNARY),
    Opcode("F2IP", PURE, "alu", _TERNARY),
    Opcode("F2FP", PURE, "alu", "value = ...", is_float=True),
)

_MEMORY: Final = (
    Opcode("LDG", Effects(GLOBAL), "global", f"{_LOAD} descriptor", space="global", access="load"),
    Opcode("LD",  Effects(ALL),    "global", f"{_LOAD} descriptor", space="generic", access="load"),
    Opcode("LDL", Effects(LOCAL),  "local",  _LOAD, space="local", access="load"),
    Opcode("LDS", Effects(SHARED), "shared", _LOAD, space="shared", access="load",
           variants=_SHARED_WIDTHS),
    Opcode("LDC", PURE, "constant", "value = constant index", space="constant",
           is_constant_load=True, uniform_twin="ULDC"),
    Opcode("STG", Effects(writes=GLOBAL), "global", f"{_STORE} descriptor", space="global",
           access="store"),
    Opcode("ST",  Effects(writes=ALL),    "global", f"{_STORE} descriptor", space="generic",
           access="store"),
    Opcode("STL", Effects(writes=LOCAL),  "local",  _STORE, space="local", access="store"),
    Opcode("STS", Effects(writes=SHARED), "shared", _STORE, space="shared", access="store",
           variants=_SHARED_WIDTHS),
    Opcode("ATOMG", Effects(GLOBAL, GLOBAL), "atomic", _ATOMIC, space="global", access="atomic"),
    Opcode("ATOM",  Effects(VISIBLE, VISIBLE), "atomic", _ATOMIC, space="generic", access="atomic",
           has_early_predicate=True),
    Opcode("ATOMS", Effects(SHARED, SHARED), "shared.atomic", f"value = {_STORE} ...",
           space="shared", access="atomic"),
    Opcode("RED",   Effects(VISIBLE, VISIBLE), "global", f"{_STORE} descriptor", space="global",
           access="reduction"),
    Opcode("REDG",  Effects(GLOBAL, GLOBAL), "global", f"{_STORE} descriptor", space="global",
           access="reduction"),
    Opcode("QSPC",  PURE, "space", f"predicate value = {_ADDRESS}"),

    Opcode("MEMBAR",    _FENCE, "membar", "", is_memory_barrier=True, min_stalls=_SYNC_STALL,
           ordered_after={"": ("SYNCS.EXCH",)}),
    Opcode("ERRBAR",    _FENCE, "branch", "", drains_pipeline=True),
    Opcode("CGAERRBAR", _FENCE, "branch", "", min_stalls=_SYNC_STALL),
    Opcode("FENCE",     _FENCE, "async",  "", may_be_guarded=False,
           ordered_after={"": ("MEMBAR.CTA",)}),
    # An acquiring load is a strong load and then a flush of the whole cache, in that order.
    Opcode("CCTL",      _FENCE, "global", _ADDRESS, min_stalls={75: 12, 90: 4},
           ordered_after={"IVALL": STRONG_READS}),
    Opcode("CCTLL",     Effects(LOCAL, LOCAL), "global", _ADDRESS),

    Opcode("TEX",  Effects(GLOBAL), "texture", "predicate high low = ... mask"),
    Opcode("TLD",  Effects(GLOBAL), "texture", "predicate high low = ... mask"),
    Opcode("TLD4", Effects(GLOBAL), "texture", "predicate high low = ... mask"),
    Opcode("TXD",  Effects(GLOBAL), "texture", "predicate high low = ... mask"),
    Opcode("TXQ",  Effects(GLOBAL), "texture", "high low = ... mask"),
    Opcode("SULD", Effects(GLOBAL), "texture", f"predicate value = {_ADDRESS} ..."),
    Opcode("SUST", Effects(writes=GLOBAL), "texture", f"{_STORE} ..."),
)

_ASYNCHRONOUS: Final = (
    Opcode("LDGSTS",    Effects(GLOBAL, SHARED), "global",
           "shared_base shared_uniform shared_offset base uniform offset predicate descriptor",
           space="global", access="asynchronous", is_async_copy=True),
    Opcode("LDGDEPBAR", _FENCE, "global", "", may_be_guarded=False, group_counter=("write", 0),
           harmless_to_ldgsts=True),
    Opcode("DEPBAR",    _FENCE, "nop", "...", may_be_guarded=False, awaits_count=True,
           min_stalls={75: 4}, harmless_to_ldgsts=True),
    Opcode("ARRIVES",   _FENCE, "arrives", _ADDRESS, ordered_after=_AFTER_MBARRIER_INIT),
    Opcode("SYNCS",     _FENCE, "mbarrier", f"value = {_STORE}", is_mbarrier=True,
           variants={"EXCH": "async"}, ordered_after={"EXCH": ("FENCE",), **_AFTER_MBARRIER_INIT}),
    Opcode("STAS",      _FENCE, "global", _STORE, space="shared", access="asynchronous"),
    Opcode("REDAS",     _FENCE, "global", _STORE, space="shared", access="asynchronous"),
    Opcode("UTMALDG",   _FENCE, "bulk",  "...", is_tma=True, ordered_after=_AFTER_MBARRIER_INIT),
    Opcode("UTMASTG",   _FENCE, "bulk",  "...", is_tma=True, ordered_after=_AFTER_FENCE),
    Opcode("UTMAREDG",  _FENCE, "bulk",  "...", is_tma=True),
    Opcode("UTMAPF",    _FENCE, "async", "...", is_tma=True),
    Opcode("UTMACCTL",  _FENCE, "async", "...", is_tma=True),
    Opcode("UBLKCP",    _FENCE, "bulk",  "...", is_tma=True, ordered_after=_AFTER_MBARRIER_INIT),
    Opcode("UBLKRED",   _FENCE, "bulk",  "...", is_tma=True),
    Opcode("UBLKPF",    _FENCE, "async", "...", is_tma=True),
    Opcode("UTMACMDFLUSH", _FENCE, "async", "", may_be_guarded=False, group_counter=("read", 0)),
)

_TENSOR: Final = (
    Opcode("LDSM", Effects(SHARED, convergent=True, whole_warp=True), "matrix", _LOAD,
           space="shared", access="matrix"),
    Opcode("STSM", Effects(writes=SHARED, convergent=True, whole_warp=True), "matrix", _STORE,
           space="shared", access="matrix"),
    Opcode("MOVM", _WHOLE_WARP, "shuffle", _UNARY),
    Opcode("HMMA", _WHOLE_WARP, "mma", _TERNARY, is_mma=True, is_multiply_add=True,
           variants={"884.F16": "mma.step.f16", "884": "mma.step.f32", "1684": "mma.short",
                     "TF32": "mma", "1688": "mma.short"}),
    Opcode("IMMA", _WHOLE_WARP, "mma", _TERNARY, is_mma=True, is_multiply_add=True,
           variants={"8816 8832": "mma.tiny", "16816": "mma.short", "16864": "mma",
                     "S4 U4": "mma.short"}),
    Opcode("BMMA", _WHOLE_WARP, "mma", _TERNARY, is_mma=True,
           variants={"88128": "mma.tiny", "168128": "mma.short"}),
    Opcode("QMMA", _WHOLE_WARP, "mma", _TERNARY, is_mma=True),
    Opcode("DMMA", _WHOLE_WARP, "dmma", _TERNARY, is_mma=True, is_multiply_add=True),
    _wgmma("HGMMA"),
    _wgmma("IGMMA"),
    _wgmma("QGMMA"),
    _wgmma("BGMMA"),
    Opcode("WARPGROUP", _PINNED_COLLECTIVE, "branch", "counter count", is_wgmma_sync=True,
           min_stalls={90: 6}, ordered_after=_AFTER_FENCE),
)

_WARP: Final = (
    Opcode("S2R",   PURE, "special", "value = special", reads_special=True, uniform_twin="S2UR"),
    Opcode("CS2R",  PURE, "cs2r", "value = special", reads_special=True, variants={"32": "alu"}),
    Opcode("SHFL",  _COLLECTIVE, "shuffle", "predicate value = a lane clamp", is_shuffle=True,
           meets_across_sites=True),
    Opcode("VOTE",  _COLLECTIVE, "vote", "value predicate = predicate", is_vote=True,
           meets_across_sites=True),
    Opcode("VOTEU", _COLLECTIVE, "voteu", "value predicate = predicate", is_vote=True,
           is_uniform=True),
    Opcode("MATCH", _COLLECTIVE, "special", "... value = a", is_match=True,
           meets_across_sites=True),
    Opcode("REDUX", _COLLECTIVE, "redux", _UNARY, is_warp_reduction=True, meets_across_sites=True),
    Opcode("ELECT", _COLLECTIVE, "vote", "predicate value = mask", is_elect=True,
           meets_across_sites=True),
    Opcode("BAR",   _BARRIER, "sync", "barrier ...", is_barrier=True, meets_across_sites=True,
           variants={"DEFER_BLOCKING ARV": "sync.deferred"}, min_stalls=_SYNC_STALL,
           ordered_after=_AFTER_MBARRIER_INIT),
    Opcode("B2R",   _BARRIER, "sync.result", "value predicate =", has_uniform_result=True),
    Opcode("UCGABAR_ARV",  _BARRIER, "branch", ""),
    Opcode("UCGABAR_WAIT", _BARRIER, "branch", ""),
    Opcode("USETMAXREG",   _PINNED_COLLECTIVE, "special", "predicate = count", is_setmaxnreg=True,
           has_uniform_result=True, drains_scoreboards=True),
    Opcode("ACQBULK", PINNED, "branch", ""),
    Opcode("PREEXIT", PINNED, "nop", ""),
)

_FLOW: Final = (
    Opcode("BRA",  PINNED, "branch", "predicate ... target", is_branch=True,
           min_stalls={75: 5, 90: 6}),
    Opcode("BRX",  PINNED, "branch", "predicate address target", is_branch=True, is_indirect=True,
           min_stalls=_BRANCH_STALL),
    Opcode("BRXU", PINNED, "branch", "predicate address target", is_branch=True, is_indirect=True,
           min_stalls=_BRANCH_STALL),
    Opcode("CALL", PINNED, "branch", "predicate ... target", is_call=True, drains_scoreboards=True,
           min_stalls=_BRANCH_STALL),
    Opcode("RET",  PINNED, "branch", "predicate address target", is_return=True,
           drains_scoreboards=True, min_stalls={75: 5, 90: 6}),
    Opcode("EXIT", PINNED, "branch", "predicate", is_exit=True, min_stalls=_BRANCH_STALL),
    Opcode("BPT",  PINNED, "branch", "code", is_trap=True, min_stalls=_BRANCH_STALL),

    Opcode("BSSY",     _PINNED_COLLECTIVE, "branch", "barrier = target", starts_convergence=True,
           harmless_to_ldgsts=True),
    Opcode("BSYNC",    _PINNED_COLLECTIVE, "branch", "barrier", awaits_convergence=True,
           yields=True, min_stalls=_BRANCH_STALL, harmless_to_ldgsts=True),
    Opcode("BREAK",    _PINNED_COLLECTIVE, "branch", "predicate barrier", leaves_convergence=True,
           min_stalls=_BRANCH_STALL),
    Opcode("BMOV",     _PINNED_COLLECTIVE, "special", _UNARY),
    Opcode("WARPSYNC", _BARRIER, "branch", "mask ...", is_warp_sync=True, yields=True,
           min_stalls=_BRANCH_STALL),
    Opcode("ENDCOLLECTIVE", _PINNED_COLLECTIVE, "branch", "", min_stalls=_SYNC_STALL),
    Opcode("YIELD",     PINNED, "nop", "", yields=True, min_stalls=_BRANCH_STALL),
    Opcode("NANOSLEEP", PINNED, "branch", "... time", is_sleep=True, yields=True,
           min_stalls=_BRANCH_STALL),
    # After a WARPSYNC, NOP is the collective that does nothing but meet: bar.warp.sync.
    Opcode("NOP",    PINNED, "nop",  "", is_nop=True, meets_across_sites=True),
    Opcode("PMTRIG", PINNED, "cs2r", "mask"),
    Opcode("LEPC",   PINNED, "cs2r", "value = target", reads_pc=True),
    Opcode("RPCMOV", PINNED, "cs2r", _UNARY),
)
# fmt: on

_FAMILIES: Final = (
    *(_PSEUDO_OPERATIONS, _INTEGER, _UNIFORM, _FLOATING, _CONVERSIONS),
    *(_MEMORY, _ASYNCHRONOUS, _TENSOR, _WARP, _FLOW),
)
OPCODES: Final = {row.name: row for family in _FAMILIES for row in family}

GENERIC: Final = Opcode("generic", PINNED, "", "", is_machine=False)
"""Stands for every generic operation. Those have a table of their own, in `gass.ir`."""


def opcode_named(name: str) -> Opcode:
    """The row of an operation. Only generic operations and pseudo-operations are lower case."""
    if row := OPCODES.get(name):
        return row
    if name.islower():
        return GENERIC
    raise CompileError(f"unknown opcode {name}")
