"""`evaluate` against NumPy, exact fractions, and values worked out by hand."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from gass.ir.floats import FORMATS, ROUNDING_MODES
from tests.support.generic import meaning
from tools.support.values import operands, same

NUMPY = {"f16": ("f2", "u2"), "f32": ("f4", "u4"), "f64": ("f8", "u8")}


@pytest.mark.parametrize("type_", NUMPY)
@pytest.mark.parametrize(
    ("name", "function"),
    [
        *[("fadd", np.add), ("fsub", np.subtract), ("fmul", np.multiply), ("fdiv", np.divide)],
        *[("frem", np.fmod), ("copysign", np.copysign), ("fsqrt", np.sqrt), ("fround", np.rint)],
        *[("fround.rm", np.floor), ("fround.rp", np.ceil), ("fround.rz", np.trunc)],
    ],
)
def test_floats_agree_with_numpy(name, function, type_):
    floats, raw = NUMPY[type_]
    rows = operands([type_] * function.nin, 600)
    with np.errstate(all="ignore"):
        results = function(*np.array(rows, raw).view(floats).T).view(raw)
    for row, expected in zip(rows, results.tolist()):
        assert same(type_, meaning(name, [type_] * function.nin, type_, row), expected), row


@pytest.mark.parametrize("type_", FORMATS)
@pytest.mark.parametrize(
    ("name", "count", "function"),
    [("fma", 3, lambda x, y, z: x * y + z), ("fdiv", 2, operator.truediv)],
)
def test_each_mode_picks_the_right_neighbour(name, count, function, type_):
    f = FORMATS[type_]
    for row in operands([type_] * count, 300):
        if not all(0 < f.magnitude(raw) < f.infinity for raw in row):
            continue
        exact = function(*(Fraction(f.decode(raw)) for raw in row))
        raw = {m: meaning(f"{name}.{m}", [type_] * count, type_, row) for m in ROUNDING_MODES}
        down, up = f.decode(raw["rm"]), f.decode(raw["rp"])
        assert down <= exact <= up
        assert exact == down == up or (down < exact < up and abs(raw["rm"] - raw["rp"]) == 1)
        assert f.decode(raw["rz"]) == (down if exact > 0 else up)
        if math.isfinite(up - down) and down != up:
            middle = (Fraction(down) + Fraction(up)) / 2
            below = exact < middle or (exact == middle and raw["rm"] % 2 == 0)
            assert raw["rn"] == raw["rm" if below else "rp"]


@pytest.mark.parametrize(
    ("name", "types", "row", "to", "expected"),
    [
        ("sdiv", "i8 i8", [0xF9, 2], "i8", 0xFD),
        ("srem", "i8 i8", [0xF9, 2], "i8", 0xFF),
        ("udiv", "i8 i8", [1, 0], "i8", None),
        ("smulhi", "i8 i8", [0xFF, 2], "i8", 0xFF),
        ("ashr", "i8 i32", [0x80, 300], "i8", 0xFF),
        ("shl", "i8 i32", [1, 8], "i8", 0),
        ("fshl", "i8 i8 i32", [0x12, 0x34, 12], "i8", 0x23),
        ("fshr", "i8 i8 i32", [0x12, 0x34, 8], "i8", 0x34),
        ("clz", "i16", [0], "i16", 16),
        ("ctz", "i16", [0x50], "i16", 4),
        ("brev", "i5", [0b00110], "i5", 0b01100),
        ("prmt", "i32 i32 i32", [0x44338211, 0x88776655, 0x7914], "i32", 0x88FF8255),
        ("dot4.s.u", "i32 i32 i32", [0x01FF, 0x03FF, 1000], "i32", 748),
        ("icmp.slt", "i1 i1", [1, 0], "i1", 1),
        ("fcmp.one", "f16 f16", [0x7E00, 0], "i1", 0),
        # Seen on an H100: tiny at full precision, though it would round to the least normal number.
        ("fmul.ftz", "f32 f32", [0x00800000, 0xBF7FFFFF], "f32", 0x80000000),
        ("fmul.rm.ftz", "f32 f32", [0x00800000, 0xBF7FFFFF], "f32", 0x80000000),
        ("fmul", "f32 f32", [0x00800000, 0xBF7FFFFF], "f32", 0x80800000),
        ("fcmp.oeq.ftz", "f32 f32", [1, 0x80000000], "i1", 1),
        ("fmin", "f16 f16", [0, 0x8000], "f16", 0x8000),
        ("fmax", "f16 f16", [0x7E00, 0xBC00], "f16", 0xBC00),
        ("fsub.rm", "f16 f16", [0x3C00, 0x3C00], "f16", 0x8000),
        ("fadd.sat", "f16x2 f16x2", [0x7E003C00, 0x3C003C00], "f16x2", 0x3C00),
        ("fptosi", "f16", [0xFC00], "i8", 0x80),
        ("fptoui.rn", "f16", [0x4100], "i8", 2),
        ("fptosi", "f16", [0x7E00], "i32", None),
        ("uitofp.rz", "i32", [100000], "f16", 0x7BFF),
        ("fcvt", "f32", [0x3F808000], "bf16", 0x3F80),
        ("mufu.rcp", "f32", [0x3F800000], "f32", None),
    ],
)
def test_by_hand(name, types, row, to, expected):
    assert meaning(name, types.split(), to, row) == expected
