"""PTX's `mbarrier` objects and bulk copies, made of ordinary atomics and copies.

An mbarrier is 64 opaque bits of shared memory, so the layout is ours to choose. Each change is a
compare-and-swap loop. A bulk copy is made there and then by the thread that asks for it, which is
one of the orders that PTX allows.
"""

from __future__ import annotations

from typing import Final

from gass.frontend.emitter import Emitter, constant, i32
from gass.frontend.ptx.meanings.matrices import require_generation
from gass.frontend.ptx.use import Use, meaning
from gass.isa.operands import Operand

# From the lowest bit: arrivals pending, arrivals expected in each phase, the phase, and bytes
# pending. The last may be negative for a while, so it lies where a borrow harms nothing.
_EXPECTED, _PHASE, _BYTES = 20, 40, 41
_COUNT_MASK: Final = (1 << _EXPECTED) - 1
_OUTSTANDING: Final = -(1 << _BYTES) | _COUNT_MASK
_SHARED: Final = ("shared", "shared::cta", "shared::cluster")  # a cluster is one block
_ACCESS: Final = {"align": 8}
_CHUNK: Final = 16
_ZERO: Final = i32(0)


def _shared_address(use: Use, position: int, stated: bool = True) -> Operand:
    address, space = use.address(position, "shared" if stated else "generic")
    return use.e.cast_address(address, space, "shared")


def _barrier(use: Use) -> Operand:
    require_generation(use, 80)
    use.ignore("release", "acquire", "relaxed", "cta", "cluster", "noComplete")
    return _shared_address(use, 0, stated=bool(use.choice(_SHARED, "")))


def _field(e: Emitter, count: Operand, position: int = 0) -> Operand:
    return e.shift("shl", e.resize(count, "i64"), position)


def _update(e: Emitter, barrier: Operand, change: Operand) -> Operand:
    """Add to the state, and start a new phase if nothing is then pending. Gives the old state."""
    e.effect("fence.acq_rel.cta")
    (first,) = e.emit("load.shared.relaxed.cta", ["i64"], [barrier], _ACCESS)
    before, attempt, done = e.block, e.function.new_block(), e.function.new_block()
    e.effect("jump", attempt)
    e.start(attempt)
    old = e.phi((before, first))
    new = e.op("add", old, change)
    expected = e.op("and", e.shift("lshr", new, _EXPECTED), _COUNT_MASK)
    renewed = e.op("or", e.op("xor", new, 1 << _PHASE), expected)
    new = e.select(e.compare("eq", e.op("and", new, _OUTSTANDING), 0), renewed, new)
    (found,) = e.emit("cas.shared.relaxed.cta", ["i64"], [barrier, old, new], _ACCESS)
    attempt.instrs[0].srcs += [attempt, found]
    e.effect("branch", e.compare("ne", found, old), attempt, done)
    e.start(done)
    return found


@meaning("mbarrier.init", sources=2, writes=False)
def _initialise(use: Use) -> None:
    e, count = use.e, use.source(1, "i32")
    state = e.op("or", _field(e, count), _field(e, count, _EXPECTED))
    e.emit("store.shared", (), [_barrier(use), state], _ACCESS)


@meaning("mbarrier.inval", sources=1, writes=False)
def _invalidate(use: Use) -> None:
    _barrier(use)


@meaning("mbarrier.arrive", "mbarrier.arrive_drop", sources=(1, 2), pure=False)
def _arrive(use: Use) -> Operand:
    e, given = use.e, use.source(1, "i32") if len(use.arguments) == 2 else i32(1)
    count, size = (i32(1), given) if use.flag("expect_tx") else (given, _ZERO)
    change = e.op("sub", _field(e, size, _BYTES), _field(e, count))
    if use.opcode.endswith("drop"):
        change = e.op("sub", change, _field(e, count, _EXPECTED))
    return _update(e, _barrier(use), change)


@meaning("mbarrier.expect_tx", "mbarrier.complete_tx", sources=2, writes=False)
def _count_bytes(use: Use) -> None:
    e, size = use.e, use.source(1, "i32")
    size = size if "expect" in use.opcode else e.op("sub", _ZERO, size)
    _update(e, _barrier(use), _field(e, size, _BYTES))


@meaning("mbarrier.test_wait", "mbarrier.try_wait", sources=(2, 3), pure=False)
def _phase_is_over(use: Use) -> Operand:
    e = use.e
    awaited = _field(e, use.source(1, "i32"), _PHASE) if use.flag("parity") else use.source(1)
    (state,) = e.emit("load.shared.acquire.cta", ["i64"], [_barrier(use)], _ACCESS)
    return e.compare("ne", e.op("and", e.op("xor", state, awaited), 1 << _PHASE), 0)


@meaning("mbarrier.pending_count", sources=1)
def _pending_count(use: Use) -> Operand:
    return use.e.op("and", use.e.resize(use.source(0), "i32"), _COUNT_MASK)


def _finish_copies(e: Emitter) -> None:
    e.effect("commit_copies")
    e.effect("await_copies", _ZERO)


@meaning("cp.async.mbarrier.arrive", sources=1, writes=False)
def _arrive_after_copies(use: Use) -> None:
    """Without `.noinc`, the arrival only makes up for a count that this itself added."""
    barrier = _barrier(use)
    _finish_copies(use.e)
    if use.flag("noinc"):
        _update(use.e, barrier, constant(-1, "i64"))


@meaning(*(f"cp.async.bulk.{space}.global" for space in _SHARED[1:]), sources=(4, 5), writes=False)
def _bulk_load(use: Use) -> None:
    require_generation(use, 90)
    use.ignore("mbarrier::complete_tx::bytes", "L2::cache_hint")
    e, size = use.e, use.source(2, "i32")
    to, origin, barrier = (
        _shared_address(use, 0),
        use.address(1, "global")[0],
        _shared_address(use, 3),
    )
    with e.counted_loop(size, _CHUNK) as offset:
        addresses = e.op("add", to, offset), e.op("add", origin, e.resize(offset, "i64"))
        e.effect("copy_async.cg", *addresses, i32(_CHUNK), i32(_CHUNK))
    _finish_copies(e)
    _update(e, barrier, _field(e, e.op("sub", _ZERO, size), _BYTES))


@meaning("cp.async.bulk.global.shared::cta", sources=(3, 4), writes=False)
def _bulk_store(use: Use) -> None:
    require_generation(use, 90)
    use.ignore("bulk_group", "L2::cache_hint")
    e, notes = use.e, {"align": _CHUNK}
    to, origin = use.address(0, "global")[0], _shared_address(use, 1)
    with e.counted_loop(use.source(2, "i32"), _CHUNK) as offset:
        data = e.emit("load.shared", ["i32"] * 4, [e.op("add", origin, offset)], notes)
        e.emit("store.global", (), [e.op("add", to, e.resize(offset, "i64")), *data], notes)


@meaning("cp.async.bulk.commit_group", "cp.async.bulk.wait_group", sources=(0, 1), writes=False)
@meaning("cp.async.bulk.prefetch.L2", sources=(2, 3), writes=False)
@meaning("fence.mbarrier_init", sources=0, writes=False)
def _nothing_to_do(use: Use) -> None:
    use.ignore("")
