import pytest

from gass.isa.operands import Imm, negated
from gass.passes.machine.if_convert import if_convert
from tests.support.flow_text import Flow

USE = "STS %tid, URZ, 0, %x; exit"
LOAD = "%a:R = LDG.E (%tid %n), URZ, 0"


def converted(text):
    return Flow(text).run(if_convert)


def test_a_diamond_becomes_a_definition_that_keeps_the_other():
    flow = converted(f"""
        branch %d, yes, no
        yes: %a:R = IMAD %tid, %n, RZ; jump join
        no: %b:R = IMAD %tid, %tid, RZ; jump join
        join: %x:R = phi yes, %a, no, %b; {USE}
    """)
    first, second = flow.all("IMAD")
    assert flow.order() == "entry"
    assert first.guard is None
    assert (second.guard, second.keep) == (negated(flow.values["d"]), first.defs)
    assert flow.all("STS")[0].srcs[-1] is second.defs[0]


def test_a_constant_is_chosen_with_sel():
    flow = converted(f"""
        branch %d, yes, join
        yes: %a:R = IMAD %tid, %n, RZ; jump join
        join: %x:R = phi yes, %a, entry, 5; {USE}
    """)
    assert flow.all("IMAD")[0].guard is None
    assert flow.all("SEL")[0].srcs == [flow.values["a"], Imm(5), flow.values["d"]]


def test_a_nested_load_keeps_a_constant_of_its_own_under_one_folded_compare():
    flow = converted(f"""
        branch %d, outer, join
        outer: %q:P, PT = ISETP.GE.AND %tid, 3, PT; branch %q, join, inner
        inner: {LOAD}; jump join
        join: %x:R = phi entry, 0, outer, 0, inner, %a; {USE}
    """)
    (load,), (zero,), compare = flow.all("LDG"), flow.all("copy"), flow.all("ISETP")[-1]
    assert (load.guard, load.keep) == (negated(flow.values["q"]), zero.defs)
    assert (zero.guard, zero.srcs) == (None, [Imm(0)])
    assert (compare.mods, compare.srcs[2]) == (("GE", "OR"), negated(flow.values["d"]))
    assert not flow.all("SEL") + flow.all("PLOP3")


def test_a_short_circuit_becomes_one_branch():
    flow = converted("""
        branch %d, body, second
        second: branch %e, body, join
        body: work 40; jump join
        join: work 1; exit
    """)
    (branch,), (logic,) = flow.all("branch"), flow.all("PLOP3")
    assert branch.srcs == [logic.defs[0], flow["join"], flow["body"]]
    assert logic.srcs[:2] == [flow.values["d"], flow.values["e"]]
    assert logic.srcs[3] == Imm(~0xF0 & ~0xCC & 0xFF)


def test_an_early_return_becomes_a_guarded_exit():
    flow = converted("branch %d, body, done; body: work 40; jump done; done: exit")
    assert flow.order() == "entry"
    assert flow.all("EXIT")[0].guard == negated(flow.values["d"])


@pytest.mark.parametrize(
    ("branch", "arm", "converts"),
    [
        ("branch %d", "work 12", True),
        ("branch %d", "work 30", False),
        ("branch %u", "work 4", True),
        ("branch %u", "work 12", False),
        ("branch %u", f"{LOAD}; work 12", True),
        ("branch.unlikely %d", "work 1", False),
        ("branch.likely %d", "work 1", True),
        ("branch %d", "shuffle %s", False),
    ],
)
def test_cost_model(branch, arm, converts):
    flow = converted(f"{branch}, arm, join; arm: {arm}; jump join; join: work 40; exit")
    assert (flow.order() == "entry") == converts


def test_an_arm_that_needs_many_predicates_stays():
    tests = "".join(f"%p{i}:P, PT = ISETP.GT.AND %tid, {i}, PT;" for i in range(5))
    stores = "".join(f"@%p{i} STS %tid, URZ, {4 * i}, %n;" for i in range(5))
    flow = converted(f"branch %d, arm, join; arm: {tests}{stores} jump join; join: work 40; exit")
    assert flow.order() == "entry arm join"


def test_hundreds_of_triangles_become_one_block():
    steps = (f"t{i}: branch %d, a{i}, t{i + 1}; a{i}: work 1; jump t{i + 1};" for i in range(500))
    flow = converted(f"jump t0; {''.join(steps)} t500: work 1; exit")
    assert flow.order() == "entry"
    assert [store.guard for store in flow.all("STS")] == [flow.values["d"]] * 500 + [None]
