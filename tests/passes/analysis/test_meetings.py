"""Which collectives are cross-site, and where one may join lanes from different trips."""

import pytest

from gass.passes.analysis.uniformity import Uniformity
from tests.support.flow_text import Flow

SYNC = "WARPSYNC 0xffffffff; NOP"
BARRIER = "WARPSYNC 0xffffffff; BAR.SYNC.DEFER_BLOCKING 0"
ALIGNED = BARRIER + " {aligned=1}"


def masked(name, mask):
    return f"WARPSYNC {mask}; PT, %{name}:R = SHFL.BFLY %tid, 1, 31"


def skipping(arm, later):
    return f"branch %d, a, b; a: {arm}; jump b; b: {later}; exit"


CASES = {
    "two arms": ("branch %d, a, b; a: shuffle %x; exit; b: shuffle %y; exit", "a b"),
    "uniform arms": ("branch %u, a, b; a: shuffle %x; exit; b: shuffle %y; exit", ""),
    "an arm and the join": (skipping("shuffle %x", "shuffle %y"), "a b"),
    "and all that follow": (skipping("shuffle %x", "shuffle %y; shuffle %z"), "a b b"),
    "until another kind": (skipping("shuffle %x", f"shuffle %y; {SYNC}; shuffle %z"), "a b"),
    "another kind between": (skipping("shuffle %x", f"{SYNC}; shuffle %y"), ""),
    "barriers": (skipping(BARRIER, BARRIER), "a b"),
    "aligned barriers": (skipping(ALIGNED, ALIGNED), ""),
    "other constant masks": (skipping(masked("x", 3), "shuffle %y"), ""),
    "any mask in a register": (skipping(masked("x", "%n"), "shuffle %y"), "a b"),
    "behind a sync of others": (skipping(f"{masked('x', 3)}; {SYNC}", SYNC), "a b"),
    "the active lanes": (
        skipping(f"%m:R, PT = VOTE.ANY PT; {masked('x', '%m')}", "shuffle %y"),
        "",
    ),
    "a loop and what follows": (
        "jump a; a: shuffle %x; branch %d, a, b; b: shuffle %y; exit",
        "a b",
    ),
    "in step in a loop": (
        "jump a; a: shuffle %x; shuffle %y; branch %d, a, b; b: work 1; exit",
        "",
    ),
    "rejoined first": (
        """branch %d, arm, join; arm: work 1; jump join; join: branch %u, a, b
        a: shuffle %x; exit; b: shuffle %y; exit""",
        "",
    ),
    "the next trip": (
        """jump a; a: shuffle %x; branch %d, b, latch; b: shuffle %y; jump latch
        latch: branch %u, a, done; done: exit""",
        "a b",
    ),
}


@pytest.mark.parametrize(("text", "cross_site"), CASES.values(), ids=CASES)
def test_cross_site_collectives(text, cross_site):
    found = Uniformity(Flow(text).function).cross_site
    assert sorted(sync.block.name for sync in found) == cross_site.split()


@pytest.mark.parametrize(("each_trip", "uniform"), [("work 1", False), (SYNC, True)])
def test_a_collective_that_some_trips_skip_mixes_the_trips(each_trip, uniform):
    flow = Flow(f"""
        jump head
        head: %i:R = phi entry, 0, latch, %next; branch %d, arm, latch
        arm: shuffle %x; jump latch
        latch: {each_trip}; %next:R = IMAD %i, 3, %n; branch %u, head, done
        done: exit
    """)
    assert Uniformity(flow.function).is_uniform(flow.values["i"]) == uniform
