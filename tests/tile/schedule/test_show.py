from gass.tile.schedule.find import find_schedule
from gass.tile.schedule.machines import HOPPER
from gass.tile.schedule.show import describe, timeline
from tests.support.loops import attention

GRAPH = attention()
SOLUTION = find_schedule(GRAPH, HOPPER, "greedy")


def test_describe_lists_each_group_in_the_order_of_issue():
    head, producer, worker = describe(GRAPH, SOLUTION).split("\n\n")
    assert head.startswith("interval 2048 cycles, proven optimal (greedy)\nbounds: resources 2048")
    assert producer.startswith("group 0: 4 warps, 24 registers\n")
    assert worker.startswith("group 1: 8 warps, 240 registers, each four 1024 cycles behind")
    rows = [line.split()[1:3] for line in worker.splitlines()[2:]]
    assert rows[:3] == [["S", "i"], ["O", "i-1"], ["max", "i"]]


def test_the_timeline_has_a_row_for_each_replica_and_unit():
    chart, legend = timeline(GRAPH, HOPPER, SOLUTION.schedule, width=32).split("\n\n")
    rows = {line.split("|")[0].strip(): line.split("|")[1] for line in chart.splitlines()[1:]}
    assert rows["tensor"] == ("c" * 8 + "j" * 8) * 2
    assert rows["group 1.1"] == rows["group 1.0"][16:] + rows["group 1.0"][:16]
    assert set(rows["group 0"]) == set("ab.")
    assert "c S" in legend and "j O" in legend
