"""PTX's instructions that run in the background: `cp.async` and `wgmma`."""

from __future__ import annotations

from typing import Final, NamedTuple

from gass.errors import CompileError
from gass.frontend.emitter import i32
from gass.frontend.ptx.lowering.matrices import (
    ANY_NUMBER,
    BITS,
    TOGETHER,
    element_types,
    flattened,
    shape_of,
)
from gass.frontend.ptx.lowering.memory import space_of
from gass.frontend.ptx.use import Use, lowers
from gass.ir.generic import type_of
from gass.isa import setmaxnreg
from gass.isa.operands import Imm, Operand

_COPY_SIZES: Final = {"ca": (4, 8, 16), "cg": (16,)}
_PREFETCHES: Final = {f"L2::{size}B": f"prefetch{size}" for size in (64, 128, 256)}


@lowers("cp.async.ca", "cp.async.cg", sources=(3, 5), writes=False)
def _copy(use: Use) -> None:
    use.require_target(lambda target: target.has_cp_async)
    e, caching, size = use.e, use.opcode[-2:], use.literal(2)
    use.require(space_of(use) == "shared" and use.flag("global") and size in _COPY_SIZES[caching])
    amount: Operand = i32(size)
    if len(use.arguments) > 3 + bool(use.flag("L2::cache_hint")):
        limit = use.argument(3)
        if isinstance(limit, Operand) and type_of(limit) == "i1":  # "ignore the source"
            amount = e.select(limit, i32(0), amount)
        else:
            amount = use.source(3, "i32")
    prefetch = _PREFETCHES.get(use.choice(_PREFETCHES, ""), "")
    addresses = use.address(0, "shared")[0], use.address(1, "global")[0]
    e.effect(f"copy_async.{caching}.{prefetch}", *addresses, i32(size), amount)


@lowers("cp.async.commit_group", "cp.async.wait_all", sources=0, writes=False)
def _async_commit_group(use: Use) -> None:
    use.require_target(lambda target: target.has_cp_async)
    use.e.effect("async_commit_group")
    if use.opcode.endswith("wait_all"):
        use.e.effect("async_wait_group", i32(0))


@lowers("cp.async.wait_group", sources=1, writes=False)
def _async_wait_group(use: Use) -> None:
    use.require_target(lambda target: target.has_cp_async)
    use.e.effect("async_wait_group", i32(use.literal(0)))


class _Factors(NamedTuple):
    accumulators: tuple[str, ...]
    flags: tuple[str, ...] = ()
    """What the constant operands at the end switch on."""


_SCALED: Final = ("nega", "negb")
_WGMMA: Final = {
    "f16": _Factors(("f16", "f32"), (*_SCALED, "transa", "transb")),
    "bf16": _Factors(("f32",), (*_SCALED, "transa", "transb")),
    "tf32": _Factors(("f32",), _SCALED),
    **dict.fromkeys(("e4m3", "e5m2"), _Factors(("f16", "f32"), _SCALED)),
    **dict.fromkeys(("s8", "u8"), _Factors(("s32",))),
}
_DEPTH_BITS: Final = 256
_A_WORDS: Final = 4


@lowers("wgmma.fence", "wgmma.commit_group", sources=0, writes=False, implied=TOGETHER)
def _wgmma_fence_or_commit(use: Use) -> None:
    use.require_target(lambda target: target.has_wgmma)
    use.e.effect("wgmma_fence" if use.opcode.endswith("fence") else "wgmma_commit")


@lowers("wgmma.wait_group", sources=1, writes=False, implied=TOGETHER)
def _wgmma_wait(use: Use) -> None:
    use.require_target(lambda target: target.has_wgmma)
    use.e.effect("wgmma_wait", i32(use.literal(0)))


@lowers("wgmma.mma_async", sources=ANY_NUMBER, pure=False, updates=True, implied=TOGETHER)
def _multiply_in_background(use: Use) -> list[Operand]:
    use.require_target(lambda target: target.has_wgmma)
    shape, types = shape_of(use), element_types(use)
    if "b1" in types:
        raise CompileError(f"wgmma on single bits is not supported ('{use.name}')")
    use.require(len(types) == 3 and types[1] in _WGMMA)
    total, a, b = types
    factors, count = _WGMMA[a], shape.n * BITS[total] // 64
    use.require(_WGMMA.get(b) is factors and total in factors.accumulators)
    use.require(shape.m == 64 and shape.k * BITS[a] == _DEPTH_BITS and shape.n % 8 == 0)

    in_registers = isinstance(use.argument(1), list)
    flags = [flag for flag in factors.flags if not (in_registers and flag == "transa")]
    a_kinds = ["i32"] * _A_WORDS if in_registers else ["i64"]
    kinds = ["i32"] * count + a_kinds + ["i64", "i1"] + ["i32"] * len(flags)
    if len(arguments := flattened(use)) != len(kinds):
        raise CompileError(f"wrong number of operands for '{use.name}'")
    values = [use.value(argument, kind) for argument, kind in zip(arguments, kinds)]
    *left, right, accumulates = values[count : len(values) - len(flags)]
    mods = [str(shape), *types, "sat" if total == "s32" and use.flag("satfinite") else ""]
    for flag, value in zip(flags, values[len(values) - len(flags) :]):
        off, on = (i32(1), i32(-1)) if flag in _SCALED else (i32(0), i32(1))
        use.require(isinstance(value, Imm) and value in (off, on))
        mods.append(flag * (value == on))
    sources = [accumulates, right, *left, *values[:count]]
    return use.e.emit(".".join(("wgmma", *mods)), ["i32"] * count, sources)


@lowers("setmaxnreg.inc", "setmaxnreg.dec", sources=1, writes=False, implied=f"{TOGETHER} u32")
def _set_register_count(use: Use) -> None:
    use.require_target(lambda target: target.has_wgmma)
    e, count = use.e, use.literal(0)
    if count not in setmaxnreg.COUNTS:
        raise CompileError(f"'{use.opcode}' takes a multiple of 8 from 24 to 256, not {count}")
    if use.opcode.endswith("dec"):
        e.effect("setmaxnreg_dec", i32(count))
        return
    attempt, done = e.function.new_block(), e.function.new_block()
    e.effect("jump", attempt)
    e.start(attempt)
    e.effect("branch", e.make("setmaxnreg_inc", "i1", i32(count)), done, attempt)
    e.start(done)
