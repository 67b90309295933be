"""Every integer and float operation of LLVM, at every type, through the whole compiler."""

import random

import pytest

from gass.ir.floats import FORMATS
from gass.ir.generic import bit_width
from tests.support import semantics
from tests.support.sweep import MACHINES, join, lanes, sweep
from tools.support.values import any_value, edges, hard_quotients, hard_squares, operands

INTEGERS = ["i1", "i8", "i16", "i32", "i48", "i64", "i128"]
FLOATS = list(FORMATS)
pytestmark = pytest.mark.parametrize("machine", MACHINES)


def rows_of(type_, count):
    """Three operands: the first two cover the pairs of edges. Some are fit to be shift amounts."""
    width, lane = lanes(type_)
    rng, rows = random.Random(0), operands([lane] * 2, count * width)
    if lane not in FORMATS:
        rows[::4] = [(x, y % bit_width(lane)) for x, y in rows[::4]]
    rows = [(*row, rng.choice([any_value(rng, lane), rng.choice(edges(lane))])) for row in rows]
    groups = (rows[at::count] for at in range(count))
    return [tuple(join(type_, column) for column in zip(*group)) for group in groups]


def with_constants(operations, type_, each):
    """Each operation `each` times, with one operand fixed: usually the last."""
    rng, checks = random.Random(1), []
    for operation in [op for op in operations if len(op.types) > 1] * each:
        value = rng.choice([any_value(rng, type_), rng.choice(edges(type_))])
        at = rng.choice([-1, -1, 0, 1]) % len(operation.types)
        if at and "sh" in operation.template:
            value %= bit_width(type_)
        checks.append(operation.check({at: value}))
    return checks


@pytest.mark.parametrize("type_", [*INTEGERS, "4*i8", "2*i16"])
def test_integer_operations(machine, type_):
    operations = semantics.integer_operations(type_)
    checks = [operation.check() for operation in operations]
    if "*" not in type_:
        checks += with_constants(operations, type_, 1)
    sweep(machine, [type_] * 3, rows_of(type_, 128), checks)


@pytest.mark.parametrize("type_", INTEGERS[1:])
def test_integer_division(machine, type_):
    operations, size = semantics.divisions(type_), 1 << bit_width(type_)
    rows = [(x, y) for x, y in operands([type_] * 2, 128) if y and (x, y) != (size // 2, size - 1)]
    checks = [operation.check() for operation in operations]
    for d in (7, size - 16) if type_ == "i128" else (3, 7, 16, 100, size // 2 - 1, size - 10):
        checks += [operation.check({1: d}) for operation in operations]
    sweep(machine, [type_] * 2, rows, checks)


@pytest.mark.parametrize("type_", [*FLOATS, "2*f16", "2*bf16"])
def test_float_operations(machine, type_):
    operations = semantics.float_operations(type_)
    checks = [operation.check() for operation in operations]
    if "*" not in type_:
        checks += with_constants(operations, type_, 1)
    sweep(machine, [type_] * 3, rows_of(type_, 128 if "*" in type_ else 384), checks)


@pytest.mark.parametrize("type_", ["f32", "f64"])
def test_the_hardest_quotients_and_roots(machine, type_):
    f, operations = FORMATS[type_], semantics.float_operations(type_)
    divide, root = (next(op for op in operations if n in op.template) for n in ("fdiv", "sqrt"))
    rows = hard_quotients(type_, 1024) + operands([type_] * 2, 1024)
    rows += [(x, f.one - below % 4) for below, (x,) in enumerate(hard_squares(type_, 512))]
    checks = [divide.check(), root.check(), divide.check({0: f.one})]
    checks += [divide.check({1: f.encode(d)}) for d in (3.0, -0.1, 1e30)]
    sweep(machine, [type_] * 2, rows, checks)


@pytest.mark.parametrize("type_", ["f16", "f32", "f64"])
def test_float_remainder(machine, type_):
    f = FORMATS[type_]
    rows = operands([type_] * 2, 128)
    quick = [(x, y) for x, y in rows if f.magnitude(x) - f.magnitude(y) < 60 * f.least_normal]
    sweep(machine, [type_] * 2, quick, [semantics.float_remainder(type_).check()])


@pytest.mark.parametrize("type_", INTEGERS + FLOATS)
def test_conversions(machine, type_):
    targets = INTEGERS + FLOATS
    checks = [operation.check() for to in targets for operation in semantics.conversions(type_, to)]
    sweep(machine, [type_], operands([type_], 128), checks)
