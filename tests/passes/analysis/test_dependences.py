"""The dependence graph on physical registers. The scheduler's tests cover SSA."""

import pytest

from gass.isa.target import TARGETS
from gass.isa.timing import timing_for
from gass.passes.analysis.dependences import DependenceGraph
from tools.support.control_codes import function_of

TIMING = timing_for(TARGETS["sm_90"])


def edges(*lines, stalls_only=True):
    graph = DependenceGraph(function_of("\n".join(lines)).blocks[0].instrs, TIMING, stalls_only)
    return {(a, b): n for a, after in enumerate(graph.successors) for b, n in after.items()}


@pytest.mark.parametrize(
    ("first", "second", "cycles"),
    [
        ("IADD3 R0, R2, R3, RZ", "FADD R4, R0, R0", 5),
        ("ISETP.LT.AND P0, PT, R2, R3, PT", "@P0 MOV R4, R5", 13),
        ("HMMA.16816.F32 R8, R0, R4, R8", "MOV R0, RZ", 7),
        ("MOV R0, R1", "MOV R0, R2", 1),
        ("ISETP.LT.AND P0, PT, R2, R3, PT", "P2R R4, PR, RZ, 0x1", 4),
        ("MOV R0, R1", "MOV R2, R1", None),
    ],
)
def test_distances_through_registers(first, second, cycles):
    assert edges(first, second).get((0, 1)) == cycles


def test_a_guarded_write_leaves_the_one_before_visible():
    assert (0, 2) in edges("MOV R0, R1", "@P0 MOV R0, R2", "MOV R3, R0")
    assert (0, 2) not in edges("MOV R0, R1", "MOV R0, R2", "MOV R3, R0")


def test_a_slow_read_outlasts_the_next_write():
    mma = "HMMA.16816.F32 R8, R0, R4, R8"
    assert edges(mma, "LDS R0, [RZ]", "MOV R0, RZ")[0, 2] == 7


def test_a_variable_latency_counts_unless_a_scoreboard_is_to_cover_it():
    code = "LDS R0, [RZ]", "MOV R1, R0"
    assert edges(*code)[0, 1] < edges(*code, stalls_only=False)[0, 1] == 26


def test_offsets_part_accesses_only_while_the_base_is_unchanged():
    store, load = "STS [R0], R1", "LDS R2, [R0+0x4]"
    assert not edges(store, load)
    assert edges(store, "IADD3 R0, R0, -0x4, RZ", load).keys() == {(0, 1), (1, 2)}


def test_the_graph_stays_linear_in_size():
    assert len(edges(*["MOV R1, R0", "MOV R0, R2"] * 200)) < 3 * 400
