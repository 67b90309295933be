"""NVVM's intrinsics. Most are one PTX instruction by another name, and borrow its lowering."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Final, NamedTuple

from gass.errors import CompileError
from gass.frontend.emitter import FALSE, i32, width_of
from gass.frontend.llvm.scope import CALLS, Parts, Scope, rule
from gass.frontend.llvm.syntax import Statement, Value
from gass.frontend.ptx import inline
from gass.frontend.ptx.lowering.matrices import BITS, WMMA_SHAPES
from gass.frontend.ptx.lowering.threads import special_register
from gass.frontend.ptx.use import Address, Argument, Use, fitted
from gass.ir.generic import bit_width
from gass.isa.operands import Imm, Operand

_PREFIX: Final = "@llvm.nvvm."

# How the pieces of an intrinsic's name are spelled in PTX, where that differs.
_SPELLINGS: Final = {
    **{"f": "f32", "d": "f64", "h": "f16", "v2f16": "f16x2", "v2bf16": "bf16x2"},
    **{"s": "s16", "us": "u16", "i": "s32", "ui": "u32", "ll": "s64", "ull": "u64"},
    **{"i32": "b32", "i64": "b64", ".nan": ".NaN"},
    **{"floor": "rmi", "ceil": "rpi", "trunc": "rzi", "round": "rni"},
    **{"launch.dependents": "launch_dependents", "shared.cluster": "shared::cluster"},
    ".expect.tx": ".expect_tx",
}
_FLOAT: Final = r"(f|d|f32|f64|b?f16(?:x2)?|v2b?f16)"
_INTEGER: Final = r"(u?s|u?i|u?ll)"
_ROUND: Final = r"(r[nzmp])"
_MODS: Final = r"((?:\.(?:ftz|sat|relu|satfinite))*)"
_FP8_PAIRS: Final = r"(e4m3x2|e5m2x2)"

_ORDERED: Final = (
    r"(\.relaxed)?\.scope(\.\w+)\.space\.\w+"  # a cluster's shared memory is its block's
)
_RESTRICTED: Final = r"\.(acquire|release)\.sync_restrict\.space\.(\w+)\.scope\.cluster"


class _Row(NamedTuple):
    pattern: str
    """Matches the name after `llvm.nvvm.`."""
    instruction: str
    """With a `{n}` for each of the pattern's groups."""
    order: Sequence[int] | None = None
    """The intrinsic's operands in PTX's order, if that is not their own."""


ROWS: Final = [
    # Floats
    _Row(rf"(add|sub|mul|fma|div|rcp|sqrt)\.{_ROUND}{_MODS}\.{_FLOAT}", "{0}.{1}{2}.{3}"),
    _Row(rf"(\w+)\.approx{_MODS}\.{_FLOAT}", "{0}.approx{1}.{2}"),
    _Row(rf"div\.full{_MODS}", "div.full{0}.f32"),
    _Row(r"sqrt\.f", "sqrt.rn.f32"),
    _Row(rf"f?(abs|neg){_MODS}\.{_FLOAT}", "{0}{1}.{2}"),
    _Row(rf"f(min|max){_MODS}(\.nan)?(\.xorsign\.abs)?\.{_FLOAT}", "{0}{1}{2}{3}.{4}"),
    _Row(rf"(floor|ceil|trunc|round){_MODS}\.{_FLOAT}", "cvt.{0}{1}.{2}.{2}"),
    _Row(rf"saturate{_MODS}\.{_FLOAT}", "cvt.sat{0}.{1}.{1}"),
    # Conversions
    _Row(rf"(f|d)2{_INTEGER}\.{_ROUND}{_MODS}", "cvt.{2}i{3}.{1}.{0}"),
    _Row(rf"(f|d|u?i|u?ll)2(f|d|h|b?f16|tf32)\.(rna|r[nzmp]){_MODS}", "cvt.{2}{3}.{1}.{0}"),
    _Row(rf"ff2(b?f16x2)\.{_ROUND}{_MODS}", "cvt.{1}{2}.{0}.f32"),
    _Row(rf"f?(f|f16x2)\.to\.{_FP8_PAIRS}\.rn{_MODS}", "cvt.rn.satfinite{2}.{1}.{0}"),
    _Row(rf"{_FP8_PAIRS}\.to\.f16x2\.rn{_MODS}", "cvt.rn{1}.f16x2.{0}"),
    # Integers
    _Row(rf"mulhi\.{_INTEGER}", "mul.hi.{0}"),
    _Row(rf"mul24\.{_INTEGER}", "mul24.lo.{0}"),
    _Row(rf"sad\.{_INTEGER}", "sad.{0}"),
    _Row(r"prmt(\.\w+)?", "prmt.b32{0}"),
    _Row(r"idp4a(\.[su])(\.[su])", "dp4a{0}32{1}32"),
    _Row(r"fsh([lr])\.clamp\.i32", "shf.{0}.clamp.b32", (1, 0, 2)),
    _Row(r"sext\.(clamp|wrap)", "szext.{0}.s32"),
    _Row(r"zext\.(clamp|wrap)", "szext.{0}.u32"),
    _Row(r"(bmsk\.\w+|fns)", "{0}.b32"),
    # Threads
    _Row(r"barrier\.cta\.(sync|arrive|red\.\w+?)(\.aligned)?\.(?:all|count)", "barrier.{0}{1}"),
    _Row(r"(bar\.warp\.sync|membar\.\w+|activemask|nanosleep|exit|elect\.sync)", "{0}"),
    _Row(r"shfl\.sync\.(\w+)\.[if]32p?", "shfl.sync.{0}.b32", (1, 2, 3, 0)),
    _Row(r"shfl\.(\w+)\.[if]32p?", "shfl.{0}.b32"),
    _Row(r"vote\.(\w+)\.sync", "vote.sync.{0}", (1, 0)),
    _Row(r"vote\.(all|any|uni|ballot)", "vote.{0}"),
    _Row(r"match\.(any|all)\.sync\.(i32|i64)p?", "match.{0}.sync.{1}", (1, 0)),
    _Row(r"redux\.sync\.u(min|max)", "redux.sync.{0}.u32"),
    _Row(r"redux\.sync\.(add|min|max|and|or|xor)", "redux.sync.{0}.s32"),
    _Row(r"pm\.event\.mask", "pmevent.mask"),
    _Row(r"griddepcontrol\.(.*)", "griddepcontrol.{0}"),
    # Tensor cores
    _Row(
        r"wmma\.(\w+)\.(load\.[abc]|store\.d)\.(row|col)(?:\.stride)?\.(\w+)\.p\w+",
        "wmma.{1}.{2}.{0}.{3}",
    ),
    _Row(r"((?:ld|st|mov)matrix\..*\.b16)(?:\.p\w+)?", "{0}"),
    _Row(r"(wgmma\.\w+)\.sync\.aligned", "{0}"),
    _Row(r"cp\.async\.(commit|wait)\.(group|all)", "cp.async.{0}_{1}"),
    _Row(r"fence\.proxy\.(async|async\.global|alias)", "fence.proxy.{0}"),
    _Row(r"fence\.proxy\.tensormap_generic\.(\w+\.\w+)", "fence.proxy.tensormap::generic.{0}"),
    _Row(r"fence\.sc\.cluster", "fence.sc.cluster"),
    _Row(rf"fence{_RESTRICTED}", "fence.{0}.sync_restrict::shared::{1}.cluster"),
    _Row(
        rf"fence\.proxy\.async_generic{_RESTRICTED}",
        "fence.proxy.async::generic.{0}.sync_restrict::shared::{1}.cluster",
    ),
    _Row(r"fence\.proxy\.async\.shared_(\w+)", "fence.proxy.async.shared::{0}"),
    _Row(r"(setmaxnreg\.\w+)\.sync\.aligned\.u32", "{0}"),
    # Memory
    _Row(rf"mbarrier\.(arrive)(\.expect\.tx)?{_ORDERED}", "mbarrier.{0}{1}{2}{3}.b64"),
    _Row(rf"mbarrier\.arrive\.drop(\.expect\.tx)?{_ORDERED}", "mbarrier.arrive_drop{0}{1}{2}.b64"),
    _Row(rf"mbarrier\.(expect|complete)\.tx{_ORDERED}", "mbarrier.{0}_tx{1}{2}.b64"),
    _Row(rf"mbarrier\.(\w+)\.wait(\.parity)?(?:\.tl)?{_ORDERED}", "mbarrier.{0}_wait{1}{2}{3}.b64"),
    _Row(r"fence\.mbarrier_init\..*", "fence.mbarrier_init"),
    _Row(r"cp\.async\.bulk\.(commit|wait)\.group(\.read)?", "cp.async.bulk.{0}_group{1}"),
    _Row(r"prefetch\.tensormap\.p\d+", "prefetch.tensormap"),
    _Row(r"mbarrier\.(init|inval|arrive)(\.noComplete)?(?:\.shared)?", "mbarrier.{0}{1}.b64"),
    _Row(
        r"mbarrier\.(arrive|test|pending)\.(drop|wait|count)(\.noComplete)?(?:\.shared)?",
        "mbarrier.{0}_{1}{2}.b64",
    ),
    _Row(r"(cp\.async\.mbarrier\.arrive(?:\.noinc)?)(?:\.shared)?", "{0}"),
    _Row(r"isspacep\.(.*)", "isspacep.{0}"),
    _Row(r"(prefetchu?|applypriority|discard)\..*", "{0}"),
    _Row(r"atomic\.(\w+)\.gen\.[if]\.(cta|sys)\.(f32|f64)\..*", "atom.{1}.{0}.{2}"),
    _Row(r"atomic\.(\w+)\.gen\.i\.(cta|sys)\.i(\d+)\..*", "atom.{1}.{0}.s{2}"),
]


@cache
def _instruction_for(callee: str) -> tuple[str, Sequence[int] | None]:
    name = callee.removeprefix(_PREFIX)
    for row in ROWS:
        if match := re.fullmatch(row.pattern, name):
            pieces = (_SPELLINGS.get(piece, piece) for piece in match.groups(""))
            return row.instruction.format(*pieces), row.order
    raise CompileError(f"the intrinsic {callee[1:]} is not supported")


def _whole(scope: Scope, value: Value) -> Operand:
    """A value, even a short vector, as one register."""
    parts = scope.parts(value)
    return scope.pack(parts, f"i{sum(map(width_of, parts))}") if len(parts) > 1 else parts[0]


def _returned(scope: Scope, call: Statement, results: Sequence[Operand]) -> Parts:
    """The inverse of `_whole`, for each member of the call's result."""
    members = call.type.members if call.type.form == "struct" else [call.type]
    parts = []
    for member, result in zip(members, results):
        if member.parts:
            whole = fitted(scope, result, f"i{sum(map(bit_width, member.parts))}")
            parts += scope.regroup([whole], member.parts)
    if len(parts) != len(call.type.parts):
        raise CompileError(f"{call.callee[1:] or 'inline assembly'} has the wrong result type")
    return parts


def _apply(scope: Scope, call: Statement, instruction: str, operands: Sequence[Value]) -> Parts:
    arguments: list[Argument] = []
    for operand in operands:
        value, space = _whole(scope, operand), operand.type.space
        is_address = space and not instruction.startswith("isspacep")
        arguments.append(Address(value, 0, space) if is_address else value)
    return _returned(scope, call, Use(scope, instruction, arguments).apply())


@rule(CALLS, "llvm.nvvm")
def _by_table(scope: Scope, call: Statement) -> Parts:
    instruction, order = _instruction_for(call.callee)
    operands = list(call.operands)
    if order and len(order) == len(operands):
        operands = [operands[position] for position in order]
    if instruction.startswith("prmt") and len(operands) == 2:  # the modes that read one word
        operands.insert(0, operands[0])
    return _apply(scope, call, instruction, operands)


@rule(CALLS, "llvm.nvvm.read.ptx.sreg")
def _special_register(scope: Scope, call: Statement) -> Parts:
    name = call.callee.removeprefix(f"{_PREFIX}read.ptx.sreg.")
    name = name if name[-2:-1] == "." else name.replace(".", "_")
    return _returned(scope, call, [special_register(scope, name)])


@rule(CALLS, "llvm.nvvm.mma", *(f"llvm.nvvm.wmma.{shape}.mma" for shape in WMMA_SHAPES))
def _multiply(scope: Scope, call: Statement) -> Parts:
    """The name leaves out the types that follow from the others."""
    pieces = call.callee.removeprefix(_PREFIX).split(".")
    types = [piece for piece in pieces if piece in BITS]
    if types and types[0] in ("f16", "f32") and len(types) == 2:
        types[1:1] = "f16", "f16"
    elif 0 < len(types) <= 2:
        total = {"f64": "f64", "bf16": "f32", "tf32": "f32"}.get(types[0], "s32")
        types = [total, types[0], types[-1], total]
    mods = [piece for piece in pieces[1:] if piece not in BITS and piece != "mma"]
    opcode = "wmma.mma" if pieces[0] == "wmma" else "mma"
    return _apply(scope, call, ".".join((opcode, *mods, *types)), call.operands)


@rule(CALLS, "llvm.nvvm.cp.async.ca.shared.global", "llvm.nvvm.cp.async.cg.shared.global")
def _copy(scope: Scope, call: Statement) -> Parts:
    instruction, _, size = call.callee.removeprefix(_PREFIX).removesuffix(".s").rpartition(".")
    to, source, *amount = map(scope.scalar, call.operands)
    Use(scope, instruction, [Address(to), Address(source), int(size), *amount]).apply()
    return []


_BULK_COPY: Final = re.compile(
    r"(?P<load>global\.to\.shared\.\w+|tensor\.g2s(?:\.cta)?\.tile\.\dd)"
    r"|shared\.cta\.to\.global|tensor\.s2g\.tile\.\dd"
)


@rule(CALLS, "llvm.nvvm.cp.async.bulk")
def _copy_bulk(scope: Scope, call: Statement) -> Parts:
    """The addresses come first, then the size or the coordinates, then options and their flags."""
    name = call.callee.removeprefix(f"{_PREFIX}cp.async.bulk.")
    if "prefetch" in name:
        return []
    if not (match := _BULK_COPY.fullmatch(name)):
        return _by_table(scope, call)
    rank, pointers = int(name[-2]) if "tensor" in name else 0, 3 if match["load"] else 2
    addresses = [Address(scope.scalar(x), 0, x.type.space) for x in call.operands[:pointers]]
    numbers = [scope.scalar(operand) for operand in call.operands[pointers:]]
    numbers, options = numbers[: rank or 1], numbers[rank or 1 :]
    arguments: list[Argument] = [*addresses]
    far = -1 if match["load"] or rank else 0
    arguments[far] = addresses[far]._replace(coordinates=numbers if rank else ())
    if any(not isinstance(group, Imm) or group.value for group in options[4:]):
        raise CompileError(f"the CTA group of {call.callee[1:]} is not supported")
    if match["load"]:
        mods = "shared::cluster.global.mbarrier::complete_tx::bytes"
        mods += ".multicast::cluster" * (len(options) > 2 and options[2] != FALSE)
        arguments = [arguments[0], arguments[2], *([] if rank else numbers), arguments[1]]
    else:
        mods = "global.shared::cta.bulk_group"
        arguments = arguments[::-1] if rank else [*arguments, *numbers]
    Use(scope, f"cp.async.bulk.{f'tensor.{rank}d.' * bool(rank)}{mods}", arguments).apply()
    return []


@rule(CALLS, "llvm.nvvm.lohi.i2d")
def _join_double(scope: Scope, call: Statement) -> Parts:
    return [scope.pack([scope.scalar(word) for word in call.operands], "f64")]


@rule(CALLS, "llvm.nvvm.d2i.lo", "llvm.nvvm.d2i.hi")
def _word_of_double(scope: Scope, call: Statement) -> Parts:
    return [scope.unpack(scope.scalar(call.operands[0]), "i32")[call.callee.endswith("hi")]]


@rule(CALLS, "llvm.nvvm.move")
def _move(scope: Scope, call: Statement) -> Parts:
    return scope.parts(call.operands[0])


def _without_mode(
    scope: Scope, call: Statement, position: int, modes: Sequence[str]
) -> tuple[str, list[Value]]:
    """For an intrinsic that takes a modifier as a constant operand: that, and the others."""
    operands = list(call.operands)
    mode = scope.scalar(operands.pop(position)) if position < len(operands) else None
    if not isinstance(mode, Imm) or mode.value >= len(modes):
        raise CompileError(f"the mode of {call.callee[1:]} must be a constant below {len(modes)}")
    return modes[mode.value], operands


@rule(CALLS, "llvm.nvvm.fadd", "llvm.nvvm.fmul")
def _rounded_by_mode(scope: Scope, call: Statement) -> Parts:
    """The spelling of LLVM 23 and later, and so of XLA: `fadd.ftz.f32(a, b, rounding)`."""
    rounding, operands = _without_mode(scope, call, 2, ("rz", "rn", "rp", "rm"))
    name, *mods, _ = call.callee.removeprefix(f"{_PREFIX}f").split(".")
    instruction = ".".join([name, rounding, *mods, call.type.parts[0]])
    pairs = zip(*map(scope.parts, operands))
    return [Use(scope, instruction, [*pair]).apply()[0] for pair in pairs]


@rule(CALLS, "llvm.nvvm.idp2a")
def _dot2(scope: Scope, call: Statement) -> Parts:
    half, operands = _without_mode(scope, call, 2, ("lo", "hi"))
    return _apply(scope, call, f"dp2a.{half}.{call.callee[-3]}32.{call.callee[-1]}32", operands)


@rule(CALLS, "llvm.nvvm.flo")
def _find_leading_one(scope: Scope, call: Statement) -> Parts:
    mode, operands = _without_mode(scope, call, 1, ("", "shiftamt"))
    sign, type_ = call.callee.split(".")[-2:]
    return _apply(scope, call, f"bfind.{mode}.{sign}{type_[1:]}", operands)


# libNVVM's own spellings, which Numba uses


@rule(CALLS, "llvm.nvvm.shfl.sync.i32")
def _shuffle_by_mode(scope: Scope, call: Statement) -> Parts:
    mode, (mask, *rest) = _without_mode(scope, call, 1, ("idx", "up", "down", "bfly"))
    return _apply(scope, call, f"shfl.sync.{mode}.b32", [*rest, mask])


@rule(CALLS, "llvm.nvvm.vote.sync")
def _vote_by_mode(scope: Scope, call: Statement) -> Parts:
    mode, operands = _without_mode(scope, call, 1, ("all", "any", "uni", "ballot"))
    (result,) = Use(scope, f"vote.sync.{mode}", [*map(scope.scalar, operands[::-1])]).apply()
    return _returned(scope, call, [result, FALSE] if mode == "ballot" else [i32(0), result])


def inline_assembly(scope: Scope, call: Statement) -> Parts:
    assert call.asm

    def variable(name: str) -> Address | None:
        if not scope.source.defines_variable(f"@{name}"):
            return None
        symbol, space = scope.variables.symbol(f"@{name}")
        return Address(symbol, 0, space)

    inputs = [_whole(scope, operand) for operand in call.operands]
    outputs = inline.translate(scope, *call.asm, inputs, variable, scope.options.inline_fmad)
    return _returned(scope, call, outputs)
