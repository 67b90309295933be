"""PTX's fences: between threads, and between the proxies through which memory is reached."""

from __future__ import annotations

from typing import Final

from gass.frontend.emitter import ALL_LANES, Emitter, aligned_to
from gass.frontend.ptx.lowering.matrices import TOGETHER
from gass.frontend.ptx.lowering.memory import SCOPES, SHARED
from gass.frontend.ptx.use import Use, lowers

_RESTRICTIONS: Final = ("sync_restrict::shared::cta", "sync_restrict::shared::cluster")
_TENSOR_MAP_BYTES: Final = 128


@lowers("membar", sources=0, writes=False)
def _memory_barrier(use: Use) -> None:
    level = use.choice(("cta", "gl", "sys"))
    use.e.effect(f"fence.seq_cst.{'gpu' if level == 'gl' else level}")


@lowers("fence", sources=0, writes=False)
def _fence(use: Use) -> None:
    order = use.choice(("sc", "acq_rel", "acquire", "release"), "acq_rel")
    scope = SCOPES[use.choice(SCOPES)]
    if use.choice(_RESTRICTIONS, ""):
        _fence_shared(use.e, order)
    else:
        use.e.effect(f"fence.{'seq_cst' if order == 'sc' else 'acq_rel'}.{scope}")


def _fence_shared(e: Emitter, order: str) -> None:
    """No cache holds shared memory, so acquiring has nothing to invalidate."""
    e.effect("fence.acquire.cta" if order == "acquire" else "fence_async.shared")


@lowers("fence.proxy.alias", "membar.proxy.alias", sources=0, writes=False)
def _fence_aliases(use: Use) -> None:
    """Only L1 tells two addresses of the same memory apart, so empty it in both directions."""
    use.e.effect("fence.seq_cst.sys")


@lowers("fence.proxy.async", sources=0, writes=False)
def _fence_async(use: Use) -> None:
    use.require_target(lambda target: target.has_tma)
    space = use.choice(("global", *SHARED), "")
    if space == "shared::cluster":
        use.e.effect("fence.release.gpu")
    use.e.effect(f"fence_async.{space.partition(':')[0]}")


@lowers("fence.proxy.async::generic", sources=0, writes=False, implied="cluster")
def _fence_async_one_way(use: Use) -> None:
    use.require_target(lambda target: target.has_tma)
    use.choice(_RESTRICTIONS)
    _fence_shared(use.e, use.choice(("acquire", "release")))


def _copy_engine_scope(use: Use) -> str:
    """It reads tensor maps through L2, even for the block that wrote them."""
    return "sys" if use.choice(SCOPES) == "sys" else "gpu"


@lowers("fence.proxy.tensormap::generic", sources=(0, 2), writes=False)
def _fence_tensor_map(use: Use) -> None:
    use.require_target(lambda target: target.has_tma)
    e, order = use.e, use.choice(("acquire", "release"))
    e.effect(f"fence.{'release' if order == 'release' else 'acq_rel'}.{_copy_engine_scope(use)}")
    if order == "acquire":
        use.require(use.literal(1) == _TENSOR_MAP_BYTES)
        e.effect("tensor_map.refetch", e.cast_address(*use.address(0, "generic"), "generic"))


@lowers(
    "tensormap.cp_fenceproxy",
    sources=3,
    writes=False,
    implied=f"global shared::cta tensormap::generic release {TOGETHER}",
)
def _publish_tensor_map(use: Use) -> None:
    """Each lane copies one word, which has arrived once its exchange is answered."""
    use.require_target(lambda target: target.has_tma)
    use.require(use.literal(2) == _TENSOR_MAP_BYTES)
    e, scope, notes = use.e, _copy_engine_scope(use), aligned_to(4)
    to, source = use.address(0, "global")[0], use.address(1, "shared")[0]
    offset = e.shift("shl", e.make("sreg.laneid", "i32"), 2)
    e.effect("warpsync", ALL_LANES)
    word = e.emit("load.shared", ["i32"], [e.op("add", source, offset)], notes)
    to = e.op("add", to, e.resize(offset, "i64"))
    e.emit(f"atomic.global.xchg.acq_rel.{scope}", ["i32"], [to, *word], notes)
    e.effect("warpsync", ALL_LANES)
