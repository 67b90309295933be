"""Legalisation and selection honour each modifier of a generic instruction, or refuse it."""

import pytest

from gass import CompileError
from gass.passes.generic.legalise import legalise
from gass.passes.select.select import select_instructions
from tests.support.mir import after, names

INPUTS = """%i:i32 = sreg.tid.x
    %l:i64 = zext %i
    %f:f32 = bitcast %i
    %d:f64 = bitcast %l
    %h:f16 = bitcast %i
"""


def lowered(code, passes=(legalise, select_instructions), arch="sm_90"):
    return names(after(passes, "generic", f"{INPUTS}{code}\nstore.shared %i, %r\nexit", arch))


@pytest.mark.parametrize(
    ("code", "dropped"),
    [
        ("%r:i32 = add.sat %i, %i", "sat"),
        ("%r:f32 = fmin.sat %f, %f", "sat"),
        ("%r:f32 = fadd.rna %f, %f", "rna"),
        ("%r:f32 = mufu.rcp.rz %f", "rz"),
        ("%r:f64 = fdiv.sat %d, %d", "sat"),
        ("%r:f64 = copysign.ftz %d, %d", "ftz"),
        ("%r:i64 = udiv.sat %l, %l", "sat"),
        ("%r:i32 = load.global.streaming %l", "streaming"),
    ],
)
def test_a_modifier_that_no_rule_honours_is_refused(code, dropped):
    with pytest.raises(CompileError, match=rf"'\.{dropped}' is not supported in `"):
        lowered(code)


def test_a_rule_that_honours_a_modifier_on_one_path_does_not_drop_it_on_another():
    assert "FADD.SAT" in lowered("%r:f32 = fcvt.sat %f", [select_instructions])
    with pytest.raises(CompileError, match=r"'\.sat' is not supported in `fcvt.sat` on f64"):
        lowered("%r:f64 = fcvt.sat %d", [select_instructions])


def test_hints_may_go_unused():
    assert lowered("%r:i32 = mul.nsw.nuw %i, %i") == lowered("%r:i32 = mul %i, %i")


@pytest.mark.parametrize(("arch", "expected"), [("sm_75", "FSETP.NAN.AND"), ("sm_80", "FMNMX.NAN")])
def test_a_maximum_in_which_a_nan_wins_uses_the_instruction_if_there_is_one(arch, expected):
    assert expected in lowered("%r:f32 = fmaximum %f, 0x0:f32", arch=arch)
