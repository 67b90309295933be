import random

import pytest

from gass.errors import CompileError
from gass.ir.text import print_function
from gass.isa.operands import STACK_POINTER
from gass.passes.regalloc.files import UNIFORM_FILES
from tests.passes.regalloc.programs import allocated, parsed, random_function, register_count


def writes_uniform(block):
    return any(reg.kind in UNIFORM_FILES for instr in block.instrs for reg in instr.written())


def values(count, start=0, file=""):
    return [f"%{at}{file}" for at in range(start, start + count)]


def all_live(count, define="S2R"):
    lines = [
        f"{value} = {define}".replace("#", str(at))
        for at, value in enumerate(values(count, 0, ":R"))
    ]
    return "\n".join(["L0:", *lines, *(f"STS {value}" for value in values(count)), "exit"])


@pytest.mark.parametrize("seed", range(120))
def test_random_programs(seed):
    rng = random.Random(seed)
    sizes = [4, 8, 12, 20, 40], [2, 3, 6, 10], [1, 2, 3, 6, 12], [3, 10, 25]
    function = random_function(seed, *map(rng.choice, sizes))
    function.register_goal = rng.choice([None, 32])
    cap = rng.choice([16, 17, 24, 32, 255])
    blocks = set(function.blocks)
    may_write = {block for block in blocks if writes_uniform(block)}
    with_phis = {b for b in blocks for phi in b.phis() if phi.defs[0].kind in UNIFORM_FILES}
    allocated(function, rng.choice(["sm_86", "sm_90"]), cap)
    assert register_count(function) <= cap
    for block in function.blocks:
        is_edge = len(block.successors()) == 1 and block.successors()[0] in with_phis
        assert block in may_write or is_edge or not writes_uniform(block)


def test_output_is_repeatable():
    texts = set()
    for _ in range(3):
        function = random_function(7, registers=30, predicates=9, blocks=10)
        allocated(function, cap=24)
        texts.add(print_function(function))
    assert len(texts) == 1


def test_without_a_frame_every_register_holds_a_value():
    function = parsed(all_live(30), "register_goal=32")
    assert allocated(function, cap=32) == []
    assert (register_count(function), function.frame_bytes) == (32, 0)


def test_the_goal_gives_way_before_memory_does():
    function = parsed(all_live(31), "register_goal=32")
    assert allocated(function) == []
    assert 32 < register_count(function) <= 40


@pytest.mark.parametrize("define", ["MOV 0x1#", "LDC c[0][0x2#0], RZ"])
def test_constants_give_way_before_the_goal_does(define):
    function = parsed(all_live(60, define), "register_goal=32")
    assert len(allocated(function)) == 60
    assert register_count(function) <= 32
    assert function.frame_bytes == 0


def test_spills_go_above_the_stack_objects():
    function = parsed(all_live(25), "frame_bytes=20")
    added = allocated(function, cap=24)
    assert added[0].defs == [STACK_POINTER]
    offsets = [instr.srcs[2].value for instr in added if instr.op == "STL"]
    assert 4 <= len(offsets) <= 5
    assert min(offsets) >= 20
    assert max(offsets) < min(offsets) + function.spill_bytes <= function.frame_bytes


def test_slots_are_reused():
    phases = []
    for start in range(0, 200, 40):
        phases += [f"{value} = S2R" for value in values(40, start, ":R")]
        phases += [f"STS {value}" for value in values(40, start)]
    function = parsed("\n".join(["L0:", *phases, "exit"]))
    allocated(function, cap=32)
    assert 0 < function.spill_bytes <= 4 * 13


def test_tuples_spill_whole():
    loads = [f"({' '.join(values(4, 4 * at, ':R'))}) = LDG" for at in range(10)]
    stores = [f"STG ({' '.join(values(4, 4 * at))})" for at in range(10)]
    added = allocated(parsed("\n".join(["L0:", *loads, *stores, "exit"])), cap=36)
    assert {i.name for i in added if i.op in ("LDL", "STL")} == {"LDL.128", "STL.128"}


def test_what_a_loop_does_not_use_is_spilled_outside_it():
    body = [f"{value} = S2R" for value in values(16, 100, ":R")]
    body += [f"STS {value}" for value in values(16, 100)]
    loop = "\n".join(["jump L1", "L1:", *body, "%200:P = ISETP", "branch %200, L1, L2", "L2:"])
    function = parsed(all_live(25).replace("STS %0\n", f"{loop}\nSTS %0\n"))
    added = allocated(function, cap=32)
    assert function.spill_bytes
    assert not set(added) & set(function.blocks[1].instrs)


def test_predicates_overflow_into_registers():
    lines = [f"{value} = ISETP" for value in values(9, 0, ":P")]
    function = parsed("\n".join(["L0:", *lines, *(f"@{p} STS" for p in values(9)), "exit"]))
    assert sorted(instr.op for instr in allocated(function)) == ["ISETP"] * 2 + ["SEL"] * 2
    assert function.frame_bytes == 0


def test_a_long_accumulator_stays_in_place():
    phis = [f"%{at}:R = phi L0, 0, L1, %{256 + at}" for at in range(128)]
    steps = [
        f"({' '.join(values(128, start + 128, ':R'))}) = HMMA ({' '.join(values(128, start))})"
        for start in (0, 128)
    ]
    stores = [f"STG ({' '.join(values(4, start))})" for start in range(256, 384, 4)]
    loop = ["L1:", *phis, *steps, "%400:P = ISETP", "branch %400, L1, L2"]
    function = parsed("\n".join(["L0:", "jump L1", *loop, "L2:", *stores, "exit"]))
    assert [instr.op for instr in allocated(function, cap=136)] == ["CS2R"] * 64


def test_an_instruction_that_cannot_fit_is_refused():
    text = f"L0:\n({' '.join(values(16, 0, ':R'))}) = HMMA\nexit"
    with pytest.raises(CompileError, match="more than the 16 registers"):
        allocated(parsed(text), cap=16)


def test_only_the_uniform_values_that_do_not_fit_are_spilled():
    added = allocated(parsed(all_live(66).replace(":R", ":UR")))
    reloads = [instr for instr in added if instr.op == "R2UR"]
    assert 3 <= len(reloads) <= 8 and len(added) == 2 * len(reloads)


def test_an_instruction_that_reads_more_uniform_predicates_than_there_are_is_refused():
    lines = [f"{value} = S2R" for value in values(8, 0, ":UP")]
    with pytest.raises(CompileError, match="in UP registers at once"):
        allocated(parsed("\n".join(["L0:", *lines, f"STS {', '.join(values(8))}", "exit"])))


def test_a_register_that_a_store_may_still_read_is_left_alone():
    function = parsed("L0:\n%0:R = FADD\nSTG %0\n%1:R = FADD\nSTG %1\nexit")
    allocated(function)
    first, _, second, *_ = function.instrs()
    assert first.defs != second.defs
