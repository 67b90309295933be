import pytest

from gass.passes.analysis.divergence import Divergence, live_successors
from gass.passes.analysis.loop_nest import LoopNest
from gass.passes.analysis.uniformity import Uniformity
from tests.support.flow_text import Flow, random_graph


def analyse(text, **options):
    """The names of the uniform values beyond the entry's, and of the converged blocks."""
    flow = Flow(text, **options)
    facts = Uniformity(flow.function)
    uniform = {name for name, reg in flow.values.items() if facts.is_uniform(reg)}
    converged = {block.name for block in flow.function.blocks if facts.converged(block)}
    return uniform - {"n", "u"}, converged - {"entry"}


@pytest.mark.parametrize(
    ("code", "uniform"),
    [
        ("%x:R = S2R $SR_CTAID.Y", True),
        ("%x:R = S2R $SR_LANEID", False),
        ("%x:R = IMAD %n, %n, 5", True),
        ("%x:R = IMAD %n, %tid, RZ", False),
        ("%x:R = LDS %n, URZ, 0", True),
        ("%x:R = LDS %tid, URZ, 0", False),
        ("%x:R = LDS %n, URZ, 0 {volatile=1}", False),
        ("%x:R = LDL %n, URZ, 0", False),
        ("%x:R = ATOMS.ADD %n, URZ, 0, %n", False),
        ("@%u %x:R = MOV 1 keep %n", True),
        ("@%d %x:R = MOV 1 keep %n", False),
        ("@%u %x:R = MOV 1 keep %tid", False),
        ("WARPSYNC 0xffffffff; %x:R, PT = VOTE.ANY %d", True),
        ("WARPSYNC %tid; %x:R, PT = VOTE.ANY %d", False),
        ("%x:R, PT = VOTE.ANY PT", False),
        ("WARPSYNC 0xffffffff; PT, %x:R = SHFL.IDX %tid, %n, 31", True),
        ("WARPSYNC 0xffffffff; PT, %x:R = SHFL.IDX %tid, 0, 0x101f", False),
        ("shuffle %x", False),
    ],
)
def test_sources_of_divergence(code, uniform):
    assert analyse(f"{code}; exit")[0] == ({"x"} if uniform else set())


@pytest.mark.parametrize(("shape", "uniform"), [("64,2,1", {"y"}), ("16,8,1", set())])
def test_a_row_of_whole_warps_has_one_y(shape, uniform):
    assert (
        analyse("%y:R = S2R $SR_TID.Y; exit", attributes=f"required_threads={shape}")[0] == uniform
    )


def test_a_divergent_join_mixes_only_values_that_differ():
    assert analyse("""
        branch %d, a, b
        a: %inside:R = MOV %n; jump join
        b: work 1; jump join
        join: %mixed:R = phi a, 1, b, 2; %same:R = phi a, %n, b, %n; exit
    """) == ({"inside", "same"}, {"join"})


def test_divergence_that_has_ended_does_not_reach_an_outer_join():
    assert analyse("""
        branch %u, a, outer
        a: branch %d, b, inner
        b: work 1; jump inner
        inner: work 1; jump outer
        outer: %x:R = phi entry, 1, inner, 2; exit
    """) == ({"x"}, {"a", "inner", "outer"})


LOOP = """
    jump loop
    loop: %i:R = phi entry, 0, loop, %next; %next:R, PT, PT = IADD3 %i, 1, RZ
        %p:P, PT = ISETP.LT.AND %next, {bound}, PT; branch %p, loop, after
    after: %last:R = MOV %next; exit
"""


def test_a_value_leaves_a_loop_with_a_divergent_exit_divergent():
    assert analyse(LOOP.format(bound="%n")) == ({"i", "next", "p", "last"}, {"loop", "after"})
    assert analyse(LOOP.format(bound="%tid")) == (set(), {"after"})


def test_a_uniform_exit_under_a_divergent_branch_is_divergent():
    assert analyse("""
        jump loop
        loop: %i:R = phi entry, 0, latch, %next; branch %d, test, latch
        test: branch %u, after, latch
        latch: %next:R, PT, PT = IADD3 %i, 1, RZ; jump loop
        after: %last:R = MOV %i; exit
    """) == (set(), {"after"})


def test_lanes_that_exit_or_trap_at_once_do_not_split_the_warp():
    flow = Flow("""
        branch %d, a, done
        a: branch %e, b, trap
        b: work 1; jump done
        trap: BPT.TRAP 1; exit
        done: exit
    """)
    facts = Uniformity(flow.function)
    assert not any(map(facts.diverges, flow.function.blocks))
    assert facts.converged(flow["b"])


def test_lanes_on_a_long_way_out_are_still_there():
    text = "branch %d, a, tail; tail: work 1; exit; a: work 1; jump b; b: work 1; exit"
    assert analyse(text)[1] == set()


@pytest.mark.parametrize(
    "arm", ["shuffle %x; jump join", "jump spin; spin: poll %p; branch %p, spin, join"]
)
def test_after_a_wait_in_an_arm_only_a_full_sync_converges(arm):
    assert analyse(f"""
        branch %d, a, join
        a: {arm}
        join: work 1; jump synced
        synced: WARPSYNC 0xffffffff; NOP; jump after
        after: work 1; exit
    """)[1] == {"after"}


@pytest.mark.parametrize(("use", "uniform"), [("%j", {"i", "next"}), ("%next", set())])
def test_a_loop_keeps_its_uniform_values_if_they_leave_through_a_phi(use, uniform):
    found, _ = analyse(f"""
        jump loop
        loop: %i:R = phi entry, 0, loop, %next; %next:R = IMAD %i, 3, %n; %j:R = MOV %n
        branch %d, loop, done
        done: %closed:R = phi loop, %j
        %old:R = ATOMS.ADD %n, URZ, 0, {use.replace("%j", "%closed")}; exit
    """)
    assert found == uniform | {"j"}


def test_lanes_that_ran_apart_may_have_read_different_values():
    found, _ = analyse("""
        jump spin; spin: poll %p; branch %p, spin, held
        held: %apart:R = LDS %n, URZ, 4; WARPSYNC 0xffffffff; NOP; %joint:R = LDS %n, URZ, 4; exit
    """)
    assert found == {"joint"}


def test_nothing_in_an_irreducible_cycle_is_trusted():
    assert analyse("""
        branch %d, a, b
        a: %x:R = phi entry, 0, b, 1; jump b
        b: branch %u, a, after
        after: work 1; exit
    """) == (set(), {"after"})


def test_crossing_a_line_at_once_finds_what_stepping_along_it_does(monkeypatch):
    def spread_everywhere(function):
        cycles = LoopNest(function)
        divergence, found = Divergence(function, cycles), []
        for block in reversed(cycles.blocks):
            cycle = cycles.innermost.get(block)
            if len(live_successors(block)) > 1 and not (cycle and cycle.irreducible):
                joins, _ = divergence.spread(block)
                found.append((set(map(cycles.rank.get, joins)), set(divergence.partial)))
        return found

    functions = [random_graph(seed, 24).function for seed in range(150)]
    crossing = list(map(spread_everywhere, functions))
    monkeypatch.setattr(Divergence, "_cross_line", lambda self, block, limit: block)
    assert crossing == list(map(spread_everywhere, functions))


@pytest.mark.parametrize(("exit_test", "same"), [("%u", {"i", "next", "k"}), ("%d", {"k"})])
def test_where_trips_may_mix_only_what_every_trip_shares_is_uniform(exit_test, same):
    flow = Flow(f"""
        jump loop
        loop: %i:R = phi entry, 0, loop, %next; %next:R = IMAD %i, 3, %n; %k:R = IMAD %n, 5, RZ
        branch {exit_test}, loop, done
        done: work 1; exit
    """)
    facts = Uniformity(flow.function)
    names = ("i", "next", "k")
    assert {name for name in names if facts.is_uniform_in(flow.values[name], flow["loop"])} == same


def test_lanes_that_yield_in_a_loop_may_go_on_with_those_of_other_trips():
    found, _ = analyse("""
        jump head
        head: %i:R = phi entry, 0, latch, %next; jump spin
        spin: poll %p; branch %p, spin, latch
        latch: %next:R = IMAD %i, 3, %n; branch %u, head, done
        done: exit
    """)
    assert found == set()
