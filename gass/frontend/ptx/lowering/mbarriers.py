"""PTX's `mbarrier` objects: the hardware's own where the target has them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from gass.frontend.emitter import Emitter, i32
from gass.frontend.ptx.lowering import soft_mbarriers as soft
from gass.frontend.ptx.lowering.memory import SHARED
from gass.frontend.ptx.use import Use, lowers
from gass.isa.operands import Operand

_ZERO, _ONE = i32(0), i32(1)
_PENDING_AT: Final = 11
"""In the high word of the hardware's state. The phase is that word's top bit."""


def shared_address(use: Use, position: int, stated: bool = True) -> Operand:
    address, space = use.address(position, "shared" if stated else "generic")
    return use.e.cast_address(address, space, "shared")


def _barrier(use: Use) -> Operand:
    use.require_generation(80)
    return shared_address(use, 0, stated=bool(use.choice(SHARED, "")))


@contextmanager
def _ordered(use: Use, default: str) -> Iterator[None]:
    """An mbarrier orders the accesses of its own block. A wider scope takes a fence."""
    order = use.choice((default, "relaxed"), default)
    fenced = use.choice(("cta", "cluster"), "cta") == "cluster"
    if fenced and order == "release":
        use.e.effect("fence.release.gpu")
    yield
    if fenced and order == "acquire":
        use.e.effect("fence.acquire.gpu")


def _update(e: Emitter, barrier: Operand, kind: str, amount: Operand, *mods: str) -> Operand:
    """As the generic `mbarrier_arrive`."""
    if e.target.has_mbarrier_tx:
        return e.make(".".join(("mbarrier_arrive", kind, *mods)), "i64", barrier, amount)
    count = {"count": amount, "expect": _ONE}.get(kind, _ZERO)
    size = _ZERO if kind == "count" else e.op("sub", _ZERO, amount) if kind == "done" else amount
    return soft.arrive(e, barrier, count, size, "drop" in mods)


@lowers("mbarrier.init", sources=2, writes=False, implied="b64")
def _initialise(use: Use) -> None:
    if use.e.target.has_mbarrier_tx:
        use.e.effect("mbarrier_init", _barrier(use), use.source(1, "i32"))
    else:
        soft.initialise(use.e, _barrier(use), use.source(1, "i32"))


@lowers("mbarrier.inval", sources=1, writes=False, implied="b64")
def _invalidate(use: Use) -> None:
    barrier = _barrier(use)
    if use.e.target.has_mbarrier_tx:
        use.e.effect("mbarrier_inval", barrier)


@lowers("mbarrier.arrive", "mbarrier.arrive_drop", sources=(1, 2), pure=False, implied="b64")
def _arrive(use: Use) -> Operand:
    amount = use.source(1, "i32") if len(use.arguments) == 2 else _ONE
    kind = "expect" if use.flag("expect_tx") else "count"
    mods = "drop" * use.opcode.endswith("drop"), use.flag("noComplete") and "exact"
    with _ordered(use, "release"):
        return _update(use.e, _barrier(use), kind, amount, *mods)


@lowers("mbarrier.expect_tx", "mbarrier.complete_tx", sources=2, writes=False, implied="b64")
def _count_bytes(use: Use) -> None:
    kind = "bytes" if "expect" in use.opcode else "done"
    with _ordered(use, "relaxed"):
        _update(use.e, _barrier(use), kind, use.source(1, "i32"))


@lowers("mbarrier.test_wait", "mbarrier.try_wait", sources=(2, 3), pure=False, implied="b64")
def _phase_is_over(use: Use) -> Operand:
    e, by_parity = use.e, bool(use.flag("parity"))
    phase = use.source(1, "i32" if by_parity else "i64")
    with _ordered(use, "acquire"):
        if not e.target.has_mbarrier_tx:
            return soft.is_over(e, _barrier(use), phase, by_parity)
        phase = e.shift("shl", phase, 31) if by_parity else e.unpack(phase, "i32")[1]
        return e.make(f"mbarrier_test.{'try' * ('try' in use.opcode)}", "i1", _barrier(use), phase)


@lowers("mbarrier.pending_count", sources=1, implied="b64")
def _pending_count(use: Use) -> Operand:
    e = use.e
    count, high = e.unpack(use.source(0, "i64"), "i32")
    if e.target.has_mbarrier_tx:
        count = e.op("sub", _ZERO, e.shift("lshr", high, _PENDING_AT))
    return e.op("and", count, soft.COUNT_MASK)


@lowers("cp.async.mbarrier.arrive", sources=1, writes=False, implied="b64")
def _arrive_after_copies(use: Use) -> None:
    """The thread waits for its copies there and then, which is one of the orders that PTX allows.

    Without `.noinc`, the arrival only makes up for a count that this itself added.
    """
    barrier = _barrier(use)
    use.e.effect("async_commit_group")
    use.e.effect("async_wait_group", _ZERO)
    if use.flag("noinc"):
        _update(use.e, barrier, "count", _ONE)


@lowers("fence.mbarrier_init", sources=0, writes=False, implied="release cluster")
def _publish_barriers(use: Use) -> None:
    """The control codes already make whatever could use an mbarrier wait for its setting up."""
