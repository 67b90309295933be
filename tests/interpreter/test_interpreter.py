"""The interpreter gives known results, in every state, with lanes that behave as PTX says."""

import numpy as np
import pytest

import gass
from gass.interpreter import Choices, lower_generic, memory, values
from gass.ir import evaluate as definitions
from gass.ir.evaluate import evaluate
from gass.ir.generic import OPERATIONS, bit_width
from gass.isa.instruction import Instr
from gass.isa.operands import Imm
from gass.manager.reading import read_program
from gass.manager.runner import run_passes
from gass.pipeline import passes_to_come
from gass.runtime.check_passes import Trial
from tests.support.generic import Interpreter, kernel
from tests.support.thread_kernel import thread_kernel
from tools.corpus import case
from tools.support.values import operands

STAGES = ["place-variables", "simplify-legal", "select", "reconverge", "allocate-registers"]
LANES = np.arange(32)


def interpreted(source, stages, name, grid, block, args, shared=0, arch="sm_86", fmad=None):
    """The buffers, by their argument's number, after each of these passes."""
    program, results = read_program(source, arch, fmad=fmad), []
    launch = Trial(name, grid, block, args, shared, timeout=20)

    def observe(step, program, seconds):
        if step.name in stages:
            outcome = launch.interpret(program.module, Choices())
            results.append([outcome.get(f"argument {at}", arg) for at, arg in enumerate(args)])

    steps = passes_to_come(gass.Pipeline(), program)
    last = [step.name for step in steps].index(stages[-1])
    run_passes(program, steps[: last + 1], observe)
    assert len(results) == len(stages)
    return results


def assert_stores(body, expected, threads=32):
    out = np.zeros(threads, "u4")
    for (got,) in interpreted(thread_kernel(body), STAGES, "k", 1, threads, [out]):
        assert got.tolist() == list(expected)


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        ("atomics_wide", "sm_86"),
        ("calls", "sm_86"),
        ("device_globals", "sm_90"),
        ("drifting_lanes", "sm_86"),
        ("half_math", "sm_86"),
        ("hgemm_wmma", "sm_86"),
        ("irreducible", "sm_90"),
        ("spin_lock", "sm_86"),
        ("struct_argument", "sm_86"),
        ("triton_matmul_tf32", "sm_90"),
        ("warp_partial", "sm_90"),
        ("wide_ints", "sm_86"),
    ],
)
def test_the_results_that_a_gpu_recorded(name, arch):
    c = case(name)
    launch, expected = c.recorded(arch)
    shape = launch.grid, launch.block, launch.args, launch.shared_bytes
    stages = ["translate-llvm", "select"]
    for got in interpreted(c.ir(arch), stages, c.kernel, *shape, c.target(arch), c.fmad):
        c.assert_same(got, expected)


@pytest.mark.parametrize("type_", ["i1", "i7", "i32", "i40", "i64"])
def test_the_array_forms_agree_with_evaluate(type_):
    conditions = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
    forms = {name: ([type_] * 2, type_) for name in values.ARRAY_FORMS}
    forms |= {f"icmp.{condition}": ([type_] * 2, "i1") for condition in conditions}
    forms |= dict.fromkeys(("shl", "lshr", "ashr"), ([type_, "i32"], type_))
    forms |= dict.fromkeys(("zext", "sext"), (["i1" if type_ == "i64" else type_], "i64"))
    forms |= {"trunc": (["i64"], "i1" if type_ == "i64" else type_)}
    forms |= {"select": (["i1", type_, type_], type_), "pack": (["i7"] * 3, "i21")}
    for name, (types, to) in forms.items():
        rows = operands(types, 40)
        if name in ("shl", "lshr", "ashr"):
            rows += [(x, bit_width(type_) + step) for x, _ in rows for step in (-1, 0)]
        function = kernel(types, lambda b, *xs, name=name, to=to: [b.emit(name, *xs, to=to)])
        op, *mods = name.split(".")
        instr = Instr(op, tuple(mods), [Imm(0, to)], [Imm(0, each) for each in types])
        assert Interpreter(function).each(rows) == [evaluate(instr, row) for row in rows], name


def test_a_shuffle_meets_one_in_the_other_arm():
    body = """
      %odd:i1 = trunc %t
      branch %odd, left, right
    left:
      %x:i32 = add %t, 100:i32
      %a:i32, %p:i1 = shfl.bfly %x, 1:i32, 31:i32, 0xffffffff:i32
      jump done
    right:
      %b:i32, %q:i1 = shfl.bfly %t, 3:i32, 31:i32, 0xffffffff:i32
      jump done
    done:
      %r:i32 = phi left, %a, right, %b
    """
    assert_stores(body, np.where(LANES % 2, LANES ^ 1, (LANES ^ 3) + 100))


def test_lanes_that_have_left_a_loop_vote_with_those_still_in_it():
    """Odd lanes go round twice. The second time, the even ones vote no from further on."""
    body = """
      %odd:i1 = trunc %t
      jump loop
    loop:
      %again:i1 = phi entry, %odd, loop, 0:i1
      %r:i32 = vote.ballot 1:i1, 0xffffffff:i32
      branch %again, loop, done
    done:
      %late:i32 = vote.ballot 0:i1, 0xffffffff:i32
    """
    assert_stores(body, np.where(LANES % 2, 0xAAAAAAAA, 0xFFFFFFFF))


def test_groups_with_their_own_masks_and_lanes_that_have_exited():
    body = """
      %stays:i1 = icmp.ult %t, 24:i32
      branch %stays, sum, leave
    leave:
      exit
    sum:
      %low:i1 = icmp.ult %t, 16:i32
      %mask:i32 = select %low, 0xffff:i32, 0xffff0000:i32
      %r:i32 = redux.add %t, %mask
    """
    assert_stores(body, [120] * 16 + [156] * 8 + [0] * 8)


def test_a_barrier_that_lanes_reach_in_both_arms():
    body = """
      %odd:i1 = trunc %t
      branch %odd, left, right
    left:
      %a:i32 = barrier_reduce.popc 0:i32, 0:i32, 1:i1
      jump done
    right:
      %early:i1 = icmp.ult %t, 10:i32
      %b:i32 = barrier_reduce.popc 0:i32, 0:i32, %early
      jump done
    done:
      %r:i32 = phi left, %a, right, %b
    """
    assert_stores(body, [37] * 64, threads=64)


def test_lanes_rejoin_after_a_ragged_loop():
    body = """
      jump loop
    loop:
      %i:i32 = phi entry, 0:i32, loop, %next
      %next:i32 = add %i, 1:i32
      %again:i1 = icmp.ult %i, %t
      branch %again, loop, done
    done:
      %mask:i32 = activemask
      %r:i32 = add %mask, %next
    """
    assert_stores(body, LANES)


def test_a_lane_may_wait_for_a_later_one_of_its_warp():
    body = """
      %last:i1 = icmp.eq %t, 31:i32
      jump spin
    spin:
      %seen:i32 = load.global.volatile %out {align=4}
      %set:i1 = icmp.ne %seen, 0:i32
      %free:i1 = or %set, %last
      branch %free, done, spin
    done:
      store.global.volatile %out, 7:i32 {align=4}
      %r:i32 = copy 7:i32
    """
    assert_stores(body, [7] * 32)


def test_collectives_of_which_neither_can_go_first_are_a_deadlock():
    body = """
      %odd:i1 = trunc %t
      branch %odd, left, right
    left:
      warpsync 0xffffffff:i32
      jump done
    right:
      warpsync 0x55555557:i32
      jump done
    done:
      %r:i32 = copy %t
    """
    with pytest.raises(gass.LaunchError, match=r"`warpsync .*` in (left|right).*deadlock"):
        assert_stores(body, LANES)


def test_every_generic_operation_has_a_meaning():
    known = {*lower_generic._RULES, *memory.OPERATIONS, "switch"}
    known |= {*definitions._INTEGER, *definitions._FLOAT, *definitions._OTHER, "unpack", "addc"}
    assert set(OPERATIONS) <= known
