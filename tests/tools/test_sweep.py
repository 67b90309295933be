"""A slice of the sweep beside ptxas, and that it would notice a dropped modifier."""

from unittest.mock import patch

import pytest

from gass.frontend.ptx.use import Use
from tools.sweep import compare, oracle
from tools.sweep.compare import Sweep, accepted
from tools.sweep.forms import Form, Section
from tools.sweep.run import run
from tools.sweep.syntax import SECTIONS


@pytest.mark.parametrize("sweep", [Sweep("sm_86", seed=1), Sweep("sm_90a", seed=2)], ids=str)
def test_a_slice_has_no_unexplained_difference(sweep):
    outcome = run(sweep, list(SECTIONS), most=32)
    assert outcome.unexplained == []
    assert outcome.forms.total() > 200


@pytest.mark.parametrize(
    ("mod", "section", "pattern", "kind"),
    [
        ("sat", "conversions", r"^cvt\.sat\.f64\.f64", "wrong"),
        ("ftz", "floats", r"^max\.ftz\.NaN\.f16 ", "wrong"),
        ("mmio", "global", r"^ld\.mmio.*\.u32", "weaker"),
    ],
)
def test_a_modifier_that_is_read_and_then_dropped_is_found(mod, section, pattern, kind):
    flag = Use.flag
    with patch.object(Use, "flag", lambda use, name: flag(use, name) * (name != mod)):
        outcome = run(Sweep("sm_90"), [section], pattern)
    assert {difference.kind for difference in outcome.unexplained} == {kind}


def test_what_nvdisasm_cannot_decode_is_not_launched(monkeypatch):
    monkeypatch.setattr(compare, "decoding_error", lambda cubins: "INVALID")
    monkeypatch.setattr(compare, "_on_gpu", None)
    (found,) = Sweep("sm_90", gpu=True).check([Form("neg.s32 =s32, ?s32")])
    assert found.kind == "failed" and "nvdisasm" in found.detail


def test_ptxas_decides_which_forms_exist():
    forms = Section("neg<ftz?><t:s32|f32> =t, ?t").forms({})
    names = [form.text.split()[0] for form in accepted("sm_86", list(forms))]
    assert names == ["neg.s32", "neg.f32", "neg.ftz.f32"]


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("cvt.rn.satfinite.e4m3x2.f32 =e4m3x2, ?f32, ?f32", [0x7F800000, 0xBF880000], [0x7EB8]),
        ("vsub.u32.u32.u32.sat =b32.h1, ?b32.b1, ?b32, ?b32", [0x900, 2, 0x11112222], [0x72222]),
        ("add.cc.u32 =u32, ?u32, -1; addc.u32 =u32, 4, 0", [1], [1 << 32, 5]),
        ("rem.u32 =u32, ?u32, ?u32", [1, 0], [None]),
    ],
)
def test_the_oracle(text, inputs, expected):
    assert oracle.outputs(Form(text), inputs) == expected


def test_an_approximation_is_held_to_the_manuals_bound():
    (right,) = oracle.outputs(Form("rcp.approx.f32 =f32, ?f32"), [0x40400000])
    assert [oracle.allows(right, "f32", 0x3EAAAAAB + n) for n in (-1, 0, 3)] == [True, True, False]


@pytest.mark.gpu
def test_a_slice_on_the_gpu():
    assert run(Sweep("sm_90", gpu=True), list(SECTIONS), most=100).unexplained == []
