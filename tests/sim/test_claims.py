"""The simulator catches an analysis that lies, even where the result happens to be right."""

import numpy as np
import pytest

import gass
from gass.isa.attributes import UNIFORM_GUARD
from gass.passes.analysis import uniformity
from gass.passes.analysis.uniformity import Uniformity

HEAD = """gass-mir 2
target sm_86
function "k" generic params=0:8
entry:
  %out:i64 = load.param 0:i32 {align=8}
  %t:i32 = sreg.tid.x
  %wide:i64 = zext %t
  %offset:i64 = shl %wide, 2:i32
  %at:i64 = add %out, %offset
"""
STRAIGHT = HEAD + "  store.global %at, %t {align=4}\n  exit\n"
LOOP = (
    HEAD
    + """  jump loop
loop:
  %i:i32 = phi entry, 0:i32, loop, %next
  %next:i32 = add %i, 1:i32
  store.global.volatile %at, %next {align=4}
  %again:i1 = icmp.ult %i, %t
  branch %again, loop, done {rolled=1}
done:
  store.global.volatile %at, %t {align=4}
  exit
"""
)


def run(text, opt=1, pipeline=None):
    out = np.zeros(32, "u4")
    gass.launch(
        gass.compile(text, opt=opt, pipeline=pipeline).cubin, "k", 1, 32, [out], device="sim"
    )
    return out.tolist()


@pytest.mark.parametrize("text", [STRAIGHT, LOOP])
@pytest.mark.parametrize("opt", [0, 1, 2])
def test_true_claims_pass(text, opt):
    assert run(text, opt) == list(range(32))


def test_a_result_is_not_uniform(monkeypatch):
    monkeypatch.setattr(Uniformity, "is_uniform", lambda self, reg: reg.kind == "R")
    with pytest.raises(gass.LaunchError, match=r"S2R.*thread \(1, 0, 0\).*R\d+ is uniform"):
        run(STRAIGHT)


def test_a_uniform_branch_splits():
    def call_branches_uniform(function, context):
        for instr in function.instrs():
            if instr.op == "branch":
                instr.mark(UNIFORM_GUARD)

    pipeline = gass.Pipeline(1)
    pipeline.insert(gass.plugin.works_on("machine")(call_branches_uniform), after="reconverge")
    with pytest.raises(gass.LaunchError, match=r"BRA.*claimed that P\d is uniform"):
        run(LOOP, pipeline=pipeline)


def test_a_block_is_not_converged(monkeypatch):
    monkeypatch.setattr(Uniformity, "enters_together", lambda self, block: True)
    with pytest.raises(gass.LaunchError, match="converged here, but lanes 0x00000001 are else"):
        run(LOOP)


def test_a_uniform_register_gets_values_that_differ(monkeypatch):
    monkeypatch.setattr(uniformity, "_UNIFORM_SPECIALS", frozenset({"SR_TID.X"}))
    text = HEAD + "  %x:i32 = add %t, 5:i32\n  %y:i32 = popc %x\n  store.global %out, %y\n  exit\n"
    with pytest.raises(gass.LaunchError, match=r"S2UR.*the value for UR\d+ is uniform"):
        run(text, opt=2)


def test_an_address_is_not_aligned():
    with pytest.raises(gass.LaunchError, match=r"thread \(1, 0, 0\).*a multiple of 8, but"):
        run(STRAIGHT.replace("%t {align=4}", "%t {align=8}"))


def test_lanes_on_their_way_out_count_as_exited():
    leaves = LOOP.replace("  store.global.volatile %at, %t {align=4}\n", "")
    assert run(leaves) == list(range(1, 33))


def test_claims_change_no_code_and_need_checking_to_be_on(monkeypatch):
    checked = gass.compile(LOOP).cubin
    monkeypatch.delenv("GASS_VALIDATE")
    plain = gass.compile(LOOP)
    assert plain.cubin == checked and "converged" not in plain.mir
    unchecked = STRAIGHT.replace("%t {align=4}", "%other {align=8}").replace(
        "  store", "  %other:i32 = xor %t, 77:i32\n  store"
    )
    assert run(unchecked) == [t ^ 77 for t in range(32)]
