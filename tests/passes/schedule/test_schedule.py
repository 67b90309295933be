from itertools import pairwise

import pytest

from gass.passes.analysis.liveness import Liveness
from gass.passes.schedule.schedule import schedule
from tests.support.mir import after, names

START = "%a:R = S2R $SR_TID.X\n%b:R = S2R $SR_TID.Y\n"


def scheduled(code, header=""):
    return after([schedule], "machine", START + "\n".join(code) + "\nexit", header=header)


def copies(count, store="%b"):
    for i in range(count):
        yield f'%v{i}:R = LDS %a, URZ, {4 * i} {{object="from"}}'
        yield f'STS {store}, URZ, {4 * i}, %v{i} {{object="to"}}'


def test_loads_go_ahead_of_unrelated_stores():
    assert names(scheduled(copies(4)))[2:10] == ["LDS"] * 4 + ["STS"] * 4


def test_a_load_stays_behind_a_store_that_may_overlap():
    code = [line.partition(" {")[0] for line in copies(3)]
    assert names(scheduled(code))[2:8] == ["LDS", "STS"] * 3


def test_nothing_in_shared_memory_crosses_a_barrier():
    first, *rest = copies(2)
    code = [first, rest[0], "BAR.SYNC.DEFER_BLOCKING 0", *rest[1:]]
    assert names(scheduled(code))[2:7] == ["LDS", "STS", "BAR.SYNC.DEFER_BLOCKING", "LDS", "STS"]


@pytest.mark.parametrize("cap", [24, 32])
def test_hoisting_stops_at_the_register_cap(cap):
    code = []
    for i in range(100):
        code += [f"%v{i}:R = LDG.E.CONSTANT (%a %b), URZ, {4 * i}, (URZ URZ)"]
        code += [f"STS %a, URZ, {4 * i}, %v{i}"]
    function = scheduled(code, f"max_registers={cap}")
    assert cap - 6 <= Liveness(function).peak(function.blocks[0]) <= cap - 2


def test_multiply_adds_run_a_step_at_a_time_and_share_a_factor():
    """The source finishes each accumulator before the next, which would stall on every FFMA."""
    steps, tile = range(3), [(i, j) for i in range(4) for j in range(4)]
    code = [f"%x{k}_{i}:R = LDS %a, URZ, {16 * k + 4 * i}" for k in steps for i in range(4)]
    code += [f"%y{k}_{j}:R = LDS %b, URZ, {16 * k + 4 * j}" for k in steps for j in range(4)]
    for i, j in tile:
        for k in steps:
            before = f"%s{i}{j}_{k - 1}" if k else "RZ"
            code.append(f"%s{i}{j}_{k}:R = FFMA %x{k}_{i}, %y{k}_{j}, {before} {{step={k}}}")
    code += [f"STS %a, URZ, {16 * i + 4 * j}, %s{i}{j}_2" for i, j in tile]
    multiply_adds = [instr for instr in scheduled(code).instrs() if instr.op == "FFMA"]
    assert [instr.notes["step"] for instr in multiply_adds] == [k for k in steps for _ in tile]
    for first, second in pairwise(multiply_adds):
        if first.notes == second.notes:
            assert first.srcs[0] is second.srcs[0] or first.srcs[1] is second.srcs[1]
