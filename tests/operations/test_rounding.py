"""NVVM's intrinsics that name a rounding mode, or flush subnormals, through the whole compiler."""

from functools import cache, partial

import pytest

from gass.ir.floats import FORMATS, ROUNDING_MODES
from tests.support.generic import meaning
from tests.support.semantics import intrinsic
from tests.support.sweep import MACHINES, sweep
from tools.support.values import hard_quotients, hard_squares, operands

pytestmark = pytest.mark.parametrize("machine", MACHINES)
LETTERS = {"f32": "f", "f64": "d"}
ARITHMETIC = {"add": ("fadd", 2), "mul": ("fmul", 2), "div": ("fdiv", 2), "fma": ("fma", 3)}
ARITHMETIC["sqrt"] = ("fsqrt", 1)
INTEGERS = {"i": ("si", "i32"), "ui": ("ui", "i32"), "ll": ("si", "i64"), "ull": ("ui", "i64")}


@cache
def _check(callee, name, types, to, *first):
    """NVVM's `callee` is the generic operation `name`, with `first` before its operands."""
    exact = cache(partial(meaning, name, types[:1] * len(first) + types, to))
    return intrinsic(f"nvvm.{callee}", types, to, lambda *row: exact((*first, *row))).check()


def _variants(type_):
    return [*ROUNDING_MODES, *(["rn.ftz", "rm.ftz"] if type_ == "f32" else [])]


@pytest.mark.parametrize("type_", LETTERS)
def test_arithmetic(machine, type_):
    checks, letter = [], LETTERS[type_]
    for mods in _variants(type_):
        for callee, (name, count) in ARITHMETIC.items():
            checks.append(
                _check(f"{callee}.{mods}.{letter}", f"{name}.{mods}", (type_,) * count, type_)
            )
        checks.append(
            _check(f"rcp.{mods}.{letter}", f"fdiv.{mods}", (type_,), type_, FORMATS[type_].one)
        )
    rows = operands([type_] * 3, 192) + [(n, d, n) for n, d in hard_quotients(type_, 128)]
    f = FORMATS[type_]  # products and quotients on either side of the least normal number
    rows += [(f.least_normal + k, f.sign + f.one - j, 0) for k in range(3) for j in range(1, 5)]
    rows += [(2 * f.least_normal - k, f.one + f.least_normal - 1, 0) for k in range(1, 4)]
    rows += [(2 * f.least_normal - 1, f.one + f.least_normal, 0)]
    sweep(machine, [type_] * 3, rows + [row * 3 for row in hard_squares(type_, 64)], checks)


@pytest.mark.parametrize("type_", LETTERS)
def test_from_floats(machine, type_):
    checks = [
        _check(f"{LETTERS[type_]}2{letters}.{mods}", f"fpto{sign}.{mods}", (type_,), to)
        for letters, (sign, to) in INTEGERS.items()
        for mods in _variants(type_)
    ]
    if type_ == "f64":
        checks += [_check(f"d2f.{m}", f"fcvt.{m}", (type_,), "f32") for m in _variants("f32")]
    sweep(machine, [type_], operands([type_], 128), checks)


@pytest.mark.parametrize("letters", INTEGERS)
def test_from_integers(machine, letters):
    sign, type_ = INTEGERS[letters]
    checks = [
        _check(f"{letters}2{letter}.{mode}", f"{sign}tofp.{mode}", (type_,), to)
        for to, letter in LETTERS.items()
        for mode in ROUNDING_MODES
    ]
    sweep(machine, [type_], operands([type_], 64), checks)
