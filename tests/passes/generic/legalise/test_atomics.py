"""Atomics that the hardware lacks, and memory orderings."""

import pytest

from gass.errors import CompileError
from gass.ir.generic import bit_width
from tests.support.generic import SHARED_WINDOW, Interpreter, kernel, legalised, updated
from tools.support.values import operands, same

INTEGER = ["add", "sub", "nand", "xchg", "smin", "umax", "inc", "dec", "usub_cond", "usub_sat"]
FLOAT = ["fadd", "fsub", "fmin", "fmaximum", "xchg"]
PLACES = [("global", 0), ("shared", 0), ("local", 0), ("generic", 0), ("generic", SHARED_WINDOW)]


def _atomic(name, type_, arch="sm_86"):
    def body(b, address, *values):
        return [b.emit(name, address, *values, notes={"align": bit_width(type_) // 8})]

    address = "i32" if "shared" in name or "local" in name else "i64"
    types = [address] + [type_] * (1 + name.startswith("cas"))
    return Interpreter(legalised(kernel(types, body), arch), bytes(24))


def _around(type_, value):
    """Memory with the value in its second slot of that size."""
    size = bit_width(type_) // 8
    return (b"\xa5" * size + value.to_bytes(size, "little")).ljust(24, b"\x5a")


@pytest.mark.parametrize(("space", "base"), PLACES)
@pytest.mark.parametrize("type_", ["i8", "i16", "i32", "i64", "f16", "bf16x2", "f32", "f64"])
def test_an_atomic_updates_its_own_bytes(type_, space, base):
    size = bit_width(type_) // 8
    for operation in INTEGER if type_[0] == "i" else FLOAT:
        run = _atomic(f"atomic.{space}.{operation}.relaxed.gpu", type_)
        for old, x in operands([type_] * 2, 9):
            run.memory[:] = _around(type_, old)
            assert run(base + size, x) == [old]
            new = int.from_bytes(run.memory[size : 2 * size], "little")
            assert same(type_, new, updated(operation, type_, old, x)), (operation, old, x)
            assert run.memory == _around(type_, new)


@pytest.mark.parametrize("type_", ["i8", "i16", "f32", "i64"])
@pytest.mark.parametrize(("expected", "left"), [(5, 200), (6, 5)])
def test_compare_and_swap(type_, expected, left):
    run = _atomic("cas.shared.relaxed.cta", type_)
    run.memory[:] = _around(type_, 5)
    assert run(bit_width(type_) // 8, expected, 200) == [5]
    assert run.memory == _around(type_, left)


def test_a_loop_tries_again_when_another_thread_gets_there_first():
    run = _atomic("atomic.shared.add.relaxed.cta", "i64")
    observe = run.observe

    def contended(instr, sources):
        run.memory[0] += instr.op == "cas" and len(run.trace) < 3
        observe(instr, sources)

    run.observe = contended
    assert run(0, 10) == [2]
    assert run.memory[0] == 12


@pytest.mark.parametrize(
    ("name", "type_", "arch", "base", "last"),
    [
        ("global.fadd", "f64", "sm_86", 0, "atomic.global"),
        ("shared.fadd", "f32", "sm_86", 0, "cas.shared"),
        ("shared.xchg", "i64", "sm_86", 0, "atomic.shared"),
        ("generic.add", "i32", "sm_86", 0, "atomic.generic"),
        ("generic.add", "i64", "sm_86", 0, "atomic.global"),
        ("generic.add", "i64", "sm_86", SHARED_WINDOW, "cas.shared"),
        ("global.fadd", "bf16x2", "sm_86", 0, "cas.global"),
        ("global.fadd", "bf16x2", "sm_90", 0, "atomic.global"),
    ],
)
def test_the_hardware_does_what_it_can(name, type_, arch, base, last):
    run = _atomic(f"atomic.{name}.relaxed.gpu", type_, arch)
    run(base, 1)
    assert run.trace[-1].startswith(last)


@pytest.mark.parametrize(
    ("ordering", "before", "after"),
    [
        ("relaxed", [], []),
        ("acquire", [], ["fence.acquire.sys"]),
        ("release", ["fence.release.sys"], []),
        ("acq_rel", ["fence.release.sys"], ["fence.acquire.sys"]),
        ("seq_cst", ["fence.seq_cst.sys"], ["fence.acquire.sys"]),
    ],
)
def test_orderings_become_fences(ordering, before, after):
    run = _atomic(f"cas.global.{ordering}.sys", "i32")
    run(0, 0, 1)
    assert run.trace == [*before, "cas.global.relaxed.sys", *after]


def test_an_atomic_that_is_too_wide_is_an_error():
    with pytest.raises(CompileError, match="atomic on i128"):
        _atomic("atomic.global.add.relaxed.gpu", "i128")
