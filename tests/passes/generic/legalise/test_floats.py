"""Float operations are exact after legalisation, however the approximations err."""

import pytest

from gass.ir.floats import FORMATS, ROUNDING_MODES
from tests.support.generic import Interpreter, assert_keeps_meaning, kernel, legalised
from tools.support.values import edges, hard_quotients, hard_squares, operands

VARIANTS = [(t, m) for t in ("f32", "f64") for m in ROUNDING_MODES]
VARIANTS += [("f32", "rn.ftz"), ("f32", "rp.ftz")]


def nearly_all_ones(type_):
    f = FORMATS[type_]
    return [f.one - below for below in (1, 1, 1, 2, 3, 5)] * 6


@pytest.mark.parametrize(("type_", "mods"), VARIANTS)
def test_division(type_, mods):
    rows = operands([type_] * 2, 600) if mods == "rn" else operands([type_] * 2, 150)
    rows += hard_quotients(type_, 200)
    rows += [(FORMATS[type_].one, d) for d in nearly_all_ones(type_)]
    assert_keeps_meaning(f"fdiv.{mods}", [type_] * 2, rows)


@pytest.mark.parametrize("type_", ["f32", "f64"])
def test_reciprocal(type_):
    rows = [(0, d) for d in nearly_all_ones(type_)] + operands([type_] * 2, 300)
    assert_keeps_meaning("fdiv", [type_] * 2, rows, constants={0: FORMATS[type_].one})


@pytest.mark.parametrize(("type_", "mods"), VARIANTS[::3])
def test_division_by_constants(type_, mods):
    for d in [*edges(type_)[::3], *map(FORMATS[type_].encode, (3.0, -0.1, 1024.0, 1e30))]:
        rows = [(n, d) for (n,) in operands([type_], 30)]
        assert_keeps_meaning(f"fdiv.{mods}", [type_] * 2, rows, constants={1: d})


@pytest.mark.parametrize(("type_", "mods"), VARIANTS)
def test_square_root(type_, mods):
    assert_keeps_meaning(
        f"fsqrt.{mods}", [type_], operands([type_], 100) + hard_squares(type_, 200)
    )


@pytest.mark.parametrize("type_", ["f32", "f64"])
@pytest.mark.parametrize("name", ["fdiv", "fsqrt"])
def test_ordinary_operands_skip_the_slow_path(name, type_):
    types = [type_] * (1 + (name == "fdiv"))
    function = legalised(kernel(types, lambda b, *x: [b.emit(name, *x)]))
    run = Interpreter(function)
    run(*(FORMATS[type_].encode(1.7) for _ in types))
    assert run.steps == len(function.blocks[0].instrs) + len(function.blocks[-1].instrs) - 3


@pytest.mark.parametrize("type_", ["f16", "bf16", "f32", "f64", "f16x2", "bf16x2"])
@pytest.mark.parametrize("name", ["fmin", "fmax", "fminimum", "fmaximum", "copysign"])
def test_extremes_and_signs(name, type_):
    assert_keeps_meaning(name, [type_] * 2, operands([type_] * 2, 600 if type_ == "f64" else 60))
    for constant in edges(type_)[::3]:
        assert_keeps_meaning(name, [type_] * 2, operands([type_] * 2, 20), constants={0: constant})


@pytest.mark.parametrize("type_", ["f16", "f32", "f64"])
def test_remainder(type_):
    f = FORMATS[type_]
    rows = operands([type_] * 2, 120)
    quick = [(x, y) for x, y in rows if f.magnitude(x) - f.magnitude(y) < 40 * f.least_normal]
    assert_keeps_meaning("frem", [type_] * 2, [*quick, (f.infinity - 1, 3), (f.infinity, f.one)])


@pytest.mark.parametrize("arch", ["sm_75", "sm_86"])
@pytest.mark.parametrize("type_", ["f16", "bf16", "bf16x2"])
def test_halves_round_once(type_, arch):
    for name, count in [("fadd", 2), ("fmul", 2), ("fdiv", 2), ("fsqrt", 1), ("fround.rm", 1)]:
        assert_keeps_meaning(name, [type_] * count, operands([type_] * count, 80), arch=arch)
    for name in ("fma", "fma.rz", "fma.rp", "fma.sat"):
        assert_keeps_meaning(name, [type_] * 3, operands([type_] * 3, 80), arch=arch)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
@pytest.mark.parametrize("type_", ["bf16", "bf16x2"])
def test_bfloats_are_flushed(type_, arch):
    for name, count in [("fadd.ftz", 2), ("fmul.ftz", 2), ("fmin.ftz", 2), ("fma.ftz", 3)]:
        assert_keeps_meaning(name, [type_] * count, operands([type_] * count, 80), arch=arch)


@pytest.mark.parametrize("arch", ["sm_75", "sm_86"])
def test_a_value_just_past_a_bf16_midpoint_rounds_away(arch):
    bf16, f64 = FORMATS["bf16"].encode, FORMATS["f64"].encode
    assert_keeps_meaning("fcvt", ["f64"], [(f64(1 + 2.0**-8 + 2.0**-40),)], "bf16", arch)
    assert_keeps_meaning("sitofp", ["i32"], [(2**30 + 2**22 + 1,)], "bf16", arch)
    assert_keeps_meaning("fma", ["bf16"] * 3, [(bf16(37.0), bf16(7.0), bf16(-1e-9))], arch=arch)


@pytest.mark.parametrize("float_", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize("integer", ["i1", "i8", "i40", "i64", "i200"])
def test_conversions(integer, float_):
    for mode in ("rn", "rm"):
        for name in ("sitofp", "uitofp"):
            assert_keeps_meaning(
                f"{name}.{mode}", [integer], operands([integer], 24), float_, "sm_75"
            )
        for name in ("fptosi", "fptoui"):
            assert_keeps_meaning(f"{name}.{mode}", [float_], operands([float_], 36), integer)


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("type_", FORMATS)
def test_conversions_between_floats(type_, to):
    for mods in (*ROUNDING_MODES, "ftz", "sat"):
        assert_keeps_meaning(f"fcvt.{mods}", [type_], operands([type_], 40), to, "sm_75")
