"""Hoisting, sinking and prefetching put a loop's instructions where they cost least."""

import pytest

from gass.passes.machine.balance import balance_pipes
from gass.passes.machine.hoist import hoist_invariants
from gass.passes.machine.prefetch import prefetch_loads
from gass.passes.machine.sink import sink_values
from tests.support.mir import after, names


def loop(run, body, later=""):
    """The code before, in and after a loop that counts %i up, once `run` has seen it."""
    text = f"""%x:R = S2R $SR_TID.X
        jump loop
        loop:
        %i:R = phi entry, 0, loop, %next
        {body}
        %next:R, PT, PT = IADD3 %i, 4, RZ
        %more:P, PT = ISETP.LT.AND %next, %x, PT
        branch %more, loop, done
        done:
        {later}
        exit"""
    return [block.instrs for block in after([run], "machine", text).blocks]


def ops(instrs):
    return [instr.op for instr in instrs]


def test_only_invariant_arithmetic_is_hoisted():
    body = "%a:R = IMAD %x, %x, RZ\n%b:R = LDS %a, URZ, 0\nSTS %i, URZ, 0, %b"
    before, inside, _ = loop(hoist_invariants, body)
    assert "IMAD" in ops(before) and "LDS" in ops(inside)


def test_a_result_for_later_is_computed_later_from_the_last_count():
    _, inside, later = loop(sink_values, "%a:R = IMAD %i, %x, RZ", "STS %x, URZ, 0, %a")
    assert "IMAD" not in ops(inside)
    assert ops(later) == ["phi", "IADD3", "IMAD", "STS", "exit"]
    assert later[1].srcs[1].value == -4 & 0xFFFFFFFF


@pytest.mark.parametrize(("first", "moves"), [("", True), ("BAR.SYNC.DEFER_BLOCKING 0", False)])
def test_a_long_loop_fetches_for_its_next_trip(first, moves):
    work = "\n".join(f"%v{k + 1}:R = FMUL %v{k}, %v{k}" for k in range(130))
    body = f"{first}\n%v0:R = LDS %i, URZ, 0\n{work}\nSTS %x, URZ, 0, %v130"
    before, inside, _ = loop(prefetch_loads, body)
    (load,) = (instr for instr in inside if instr.op == "LDS")
    assert ("LDS" in ops(before)) == moves
    assert (load.guard is inside[-1].srcs[0]) == moves
    assert (inside.index(load) > ops(inside).index("STS")) == moves


def test_sums_are_shared_between_two_pipes():
    sums = "\n".join(f"%v{k + 1}:R, PT, PT = IADD3 %v{k}, %v0, RZ" for k in range(8))
    found = names(after([balance_pipes], "machine", f"%v0:R = S2R $SR_TID.X\n{sums}\nexit"))
    assert (found.count("IADD3"), found.count("IMAD")) == (4, 4)
