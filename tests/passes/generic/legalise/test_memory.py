"""Accesses of any shape and alignment, and the packing that goes with them."""

import random

import pytest

from gass.errors import CompileError
from gass.ir.generic import bit_width
from gass.isa.operands import Imm
from tests.support.generic import Interpreter, kernel, legalised
from tools.support.values import operands

DATA = random.Random(0).randbytes(128)
SHAPES = [
    *([type_] for type_ in ("i1", "i7", "i8", "i16", "i24", "i48", "i128", "i200", "f16", "f64")),
    *([type_] * count for type_ in ("i8", "i16", "f16", "f32", "i64") for count in (2, 3, 8)),
    ["i1"] * 5,
    ["i4"] * 8,
    ["bf16x2"] * 3,
    ["i32", "i8", "i16"],
]


def _split(raw, types):
    values = []
    for bits in map(bit_width, types):
        raw, value = divmod(raw, 1 << bits)
        values.append(value)
    return values


def _copy(types, align):
    def body(b, source, target):
        values = b.emit_many("load.global", types, source, notes={"align": align})
        b.effect("store.global", target, *values, notes={"align": align})
        return values

    return Interpreter(legalised(kernel(["i64"] * 2, body)), DATA + bytes(128))


@pytest.mark.parametrize("types", SHAPES, ids="-".join)
@pytest.mark.parametrize("align", [1, 2, 4, 16])
def test_a_copy_moves_exactly_its_bytes(types, align):
    run, bits = _copy(types, align), sum(map(bit_width, types))
    raw = int.from_bytes(DATA[align:], "little") % (1 << bits)
    assert run(align, 128 + align) == _split(raw, types)
    assert run.memory == DATA + (raw << 8 * align).to_bytes(128, "little")


@pytest.mark.parametrize(
    ("types", "align", "count"),
    [(["i8"] * 16, 16, 1), (["f32"] * 3, 16, 2), (["f64"] * 4, 32, 2), (["i32"], 2, 2)],
)
def test_accesses_are_as_large_as_the_alignment_allows(types, align, count):
    run = _copy(types, align)
    run(0, 128)
    assert run.trace.count(run.trace[0]) == count == len(run.trace) // 2


def test_a_misaligned_narrow_load_keeps_its_extension():
    def body(b, address):
        return [b.emit("load.global.s16", address, to="i32", notes={"align": 1})]

    assert Interpreter(legalised(kernel(["i64"], body)), b"\0\x01\x80")(1) == [0xFFFF8001]


def test_an_atomic_load_is_never_split():
    def body(b, address):
        return [b.emit("load.global.relaxed.gpu", address, to="i64", notes={"align": 4})]

    with pytest.raises(CompileError, match="misaligned"):
        legalised(kernel(["i64"], body))


@pytest.mark.parametrize(
    ("whole", "part"),
    [
        *(("i32", part) for part in ("i1", "i8", "i16", "f16")),
        *(("f64", part) for part in ("i8", "bf16", "f32", "f16x2")),
        *(("i128", part) for part in ("i16", "f32", "f64")),
        *[("i24", "i8"), ("i48", "f16"), ("i96", "i32"), ("i21", "i7"), ("f16", "i8")],
    ],
)
def test_reversing_the_parts_of_a_value(whole, part):
    def body(b, x):
        parts = b.unpack(x, part)
        return [b.pack(whole, *parts[::-1]), b.pack(whole, *parts[1:], Imm(1, part)), *parts]

    run, bits = Interpreter(legalised(kernel([whole], body))), bit_width(part)
    for (x,) in operands([whole], 20):
        parts = _split(x, [part] * (bit_width(whole) // bits))
        packed = [
            sum(value << bits * at for at, value in enumerate(order))
            for order in (parts[::-1], [*parts[1:], 1])
        ]
        assert run(x) == packed + parts


def test_shuffling_bytes_takes_one_permutation():
    def body(b, x, y):
        (p, q, _, _), (_, r, _, s) = b.unpack(x, "i8"), b.unpack(y, "i8")
        return [b.pack("i32", s, p, r, q)]

    function = legalised(kernel(["i32"] * 2, body))
    assert [instr.op for instr in function.instrs()].count("prmt") == 1
    assert Interpreter(function)(0x44332211, 0x88776655) == [0x22661188]
