import random

import pytest

from gass.isa.attributes import TRAMPOLINE
from gass.isa.operands import negated
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.convergence.reconverge import reconverge
from tests.support.flow_text import Flow, random_graph


def regions(flow):
    """For each block that follows a BSYNC: the block with the BSSY, and the barrier."""
    found = {}
    for block in flow.blocks_with("BSSY"):
        for start in (instr for instr in block.instrs if instr.op == "BSSY"):
            (meeting,), (barrier,) = start.srcs, start.defs
            assert meeting.instrs[-2].op == "BSYNC" and meeting.instrs[-2].srcs == [barrier]
            found[meeting.successors()[0].name] = block.name, barrier
    return found


def heads(flow):
    return {join: head for join, (head, _) in regions(flow).items()}


@pytest.mark.parametrize(("test", "expected"), [("%d", {"join": "entry"}), ("%u", {})])
def test_only_a_divergent_branch_gets_a_barrier(test, expected):
    flow = Flow(f"branch {test}, a, join; a: work 1; jump join; join: work 1; exit").run(reconverge)
    assert heads(flow) == expected
    assert ("uniform" in flow["entry"].terminator.mods) == (test == "%u")


def test_an_arm_that_may_break_still_rejoins():
    flow = Flow("""
        jump loop
        loop: branch %d, arm, join
        arm: branch %e, more, after
        more: work 1; jump join
        join: work 20; branch %u, loop, after
        after: work 1; exit
    """).run(reconverge)
    found = regions(flow)
    assert heads(flow) == {"join": "loop", "after": "entry"}
    assert found["join"][1] is not found["after"][1]
    (resign,) = flow.all("BREAK")
    assert resign in flow["arm"].instrs
    assert (resign.guard, resign.srcs[1]) == (negated(flow.values["e"]), found["join"][1])


def test_lanes_that_continue_meet_before_the_next_iteration():
    flow = Flow("""
        jump loop
        loop: %i:R = phi entry, 0, a, 1, b, 2; branch %u, body, after
        body: branch %d, a, b
        a: work 1; jump loop
        b: work 2; jump loop
        after: STS %tid, URZ, 0, %i; exit
    """).run(reconverge)
    assert heads(flow) == {"loop": "body"}
    assert len(flow.function.predecessors()[flow["loop"]]) == 2


def test_a_trap_in_an_arm_needs_no_break():
    flow = Flow("""
        branch %d, arm, join
        arm: branch %e, trap, join
        trap: BPT.TRAP 1; exit
        join: shuffle %x; exit
    """).run(reconverge)
    assert heads(flow) == {"join": "entry"}
    assert not flow.all("BREAK") + flow.all("WARPSYNC")


def test_deep_nests_keep_their_outer_barriers():
    down = "".join(f"i{k}: branch %d, i{k + 1}, j{k};" for k in range(20))
    up = "".join(f"j{k + 1}: work 20; jump j{k};" for k in reversed(range(19)))
    flow = Flow(f"jump i0; {down} i20: work 1; jump j19; {up} j0: work 1; exit").run(reconverge)
    assert heads(flow) == {f"j{k}": f"i{k}" for k in range(15)}
    assert len({barrier for _, barrier in regions(flow).values()}) == 15


def test_an_irreducible_cycle_has_one_barrier_around_it():
    flow = Flow("""
        branch %d, a, b
        a: work 20; jump b
        b: work 20; branch %e, a, after
        after: work 1; exit
    """).run(reconverge)
    assert heads(flow) == {"after": "entry"}


def test_nobody_waits_for_a_spinning_lane():
    flow = Flow("jump spin; spin: poll %p; branch %p, spin, after; after: shuffle %x; exit")
    flow.run(reconverge)
    assert flow.blocks_with("YIELD") == [flow["spin"]]
    assert not flow.all("BSSY")
    assert flow.blocks_with("WARPSYNC") == [flow["after"]]


def test_a_retry_loop_yields_but_keeps_its_barrier():
    flow = Flow("""
        jump retry
        retry: %seen:R = phi entry, 0, retry, %old
            %old:R = ATOMS.CAS %n, URZ, 0, %seen, %tid {volatile=1}
            %p:P, PT = ISETP.NE.AND %old, %seen, PT; branch %p, retry, after
        after: work 1; exit
    """).run(reconverge)
    assert flow.blocks_with("YIELD") == [flow["retry"]]
    assert heads(flow) == {"after": "entry"}


@pytest.mark.parametrize(("arch", "name"), [("sm_86", "WARPSYNC"), ("sm_90", "WARPSYNC.ALL")])
def test_an_arm_syncs_once(arch, name):
    text = "branch %d, a, join; a: shuffle %x; shuffle %y; jump join; join: work 1; exit"
    flow = Flow(text, arch).run(reconverge)
    assert [sync.name for sync in flow.all("WARPSYNC")] == [name]
    assert not any(shuffle.has(TRAMPOLINE) for shuffle in flow.all("SHFL"))


@pytest.mark.parametrize(("test", "cross_site"), [("%d", True), ("%u", False)])
def test_like_collectives_in_divergent_arms_are_cross_site(test, cross_site):
    flow = Flow(f"""
        branch {test}, a, b
        a: shuffle %x; jump join
        b: shuffle %y; jump join
        join: shuffle %z; exit
    """).run(reconverge)
    assert [shuffle.has(TRAMPOLINE) for shuffle in flow.all("SHFL")] == [
        cross_site,
        cross_site,
        False,
    ]


def test_groups_with_different_masks_reduce_in_turn():
    flow = Flow("WARPSYNC %tid; %s:UR = REDUX.SUM %n; STS %tid, URZ, 0, %n; exit").run(reconverge)
    (block,) = flow.blocks_with("REDUX")
    assert [i.name for i in block.instrs] == ["WARPSYNC.EXCLUSIVE", "REDUX.SUM", "jump"]
    assert flow.values["s"].kind == "R"
    assert len(regions(flow)) == 1


def test_loops_in_a_row_each_get_a_barrier():
    loops = "".join(f"t{i}: work 2; branch %d, t{i}, t{i + 1};" for i in range(40))
    assert len(Flow(f"jump t0; {loops} t40: work 1; exit").run(reconverge).all("BSSY")) == 40


def test_each_arm_that_is_a_loop_enrols_its_own_lanes():
    flow = Flow("""
        branch %d, a, b
        a: work 1; branch %e, a, after_a
        after_a: work 20; exit
        b: work 1; branch %e, b, after_b
        after_b: work 20; exit
    """).run(reconverge)
    entered = {join: flow[head].successors()[0].name for join, head in heads(flow).items()}
    assert entered == {"after_a": "a", "after_b": "b"}


class Warp:
    """Eight lanes that branch at random. Paths run in any order, and share the barriers."""

    def __init__(self, function, converged, seed):
        self.pick, self.converged = random.Random(seed), converged
        self.alive = set(range(8))
        self.paths = [(function.blocks[0], set(self.alive))]
        self.members, self.waiting = {}, {}

    def run(self):
        for _ in range(300):  # some graphs never end
            for barrier, (block, lanes) in list(self.waiting.items()):
                if self.members[barrier] & self.alive == lanes:
                    del self.waiting[barrier], self.members[barrier]
                    self.go(block.successors()[0], lanes)
            if not self.paths:
                assert not self.alive, "deadlock"
                return
            self.step(*self.paths.pop(self.pick.randrange(len(self.paths))))

    def go(self, block, lanes):
        if block.instrs[0].op == "exit":
            self.alive -= lanes
        elif lanes:
            self.paths.append((block, lanes))

    def step(self, block, lanes):
        assert block not in self.converged or lanes == self.alive, f"{block.name} is not converged"
        last = block.terminator
        taken = {lane for lane in lanes if self.pick.random() < 0.5}
        if "uniform" in last.mods:
            taken = self.pick.choice([lanes, set()])
        for instr in block.instrs:
            assert instr.op != "WARPSYNC"
            if instr.op == "BSSY":
                self.members.setdefault(instr.defs[0], set()).update(lanes)
            elif instr.op == "BREAK":
                assert lanes <= self.members[instr.srcs[1]]
                leaving = taken if instr.guard == last.srcs[0] else lanes - taken
                self.members[instr.srcs[1]] -= leaving
            elif instr.op == "BSYNC":
                assert lanes <= self.members[instr.srcs[0]]
                place, others = self.waiting.setdefault(instr.srcs[0], (block, set()))
                assert place is block
                others |= lanes
                return
        if last.op == "exit":
            self.alive -= lanes
        for target, going in zip(block.successors(), (taken, lanes - taken)):
            self.go(target, lanes if last.op == "jump" else going)


def check_graph(seed):
    flow = random_graph(seed, 6 + seed % 15)
    facts = Uniformity(flow.function)
    converged = set(filter(facts.converged, flow.function.blocks))
    flow.run(reconverge)
    for attempt in range(5):
        Warp(flow.function, converged, attempt).run()


def test_on_any_graph_barriers_never_deadlock_and_converged_blocks_are():
    for seed in range(300):
        check_graph(seed)


def test_lanes_that_leave_several_regions_resign_from_the_innermost_first():
    flow = Flow("""
        jump head
        head: branch %d, outer, middle
        middle: work 30; branch %e, inner, last
        last: work 30; branch %d, inner, done
        inner: work 30; jump outer
        outer: work 30; jump head
        done: work 30; exit
    """).run(reconverge)
    joins = [i.srcs[0] for b in flow.function.blocks for i in b.instrs if i.op == "BSYNC"]
    left = [instr.srcs[1] for instr in flow["last"].instrs if instr.op == "BREAK"]
    assert len(left) == 2 and left == sorted(left, key=joins.index)


@pytest.mark.parametrize(
    ("before", "file"),
    [("jump done", "UR"), ("jump spin; spin: poll %p; branch %p, spin, done", "R")],
)
def test_a_reduction_with_no_sync_keeps_its_uniform_register_only_in_a_whole_warp(before, file):
    body = "%sum:UR = REDUX.SUM %tid; %x:R = MOV %sum; STS %tid, URZ, 0, %x; exit"
    flow = Flow(f"{before}; done: {body}").run(reconverge)
    assert flow.values["sum"].kind == file
