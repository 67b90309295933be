"""Random expressions, which reach the rules that combine several operations into one."""

import random

import pytest

from gass.ir.floats import FORMATS
from gass.ir.generic import bit_width
from tests.support import semantics
from tests.support.semantics import Operation
from tests.support.sweep import MACHINES, Check, join, literal, llvm, split, sweep
from tools.support.values import any_value, edges, operands

FAMILIES = [
    ["i32", "i32", "i32", "i32"],
    ["i32", "i64", "i32", "i64"],
    ["i8", "i16", "i32", "i8"],
    ["f32", "f32", "i32", "f64"],
    ["f16", "f16", "bf16", "f32"],
]
_COMMON = (
    "add ",
    "sub ",
    "mul ",
    "and ",
    "or ",
    "xor ",
    "shl ",
    "lshr ",
    "ashr ",
    "fneg ",
    "fmul ",
)


def _operation(rng, to, types):
    """An operation that gives a `to`, from sources among `types`."""
    source, roll = rng.choice(types), rng.random()
    if to == "i1" and roll < 0.6:
        family = semantics.float_operations if source in FORMATS else semantics.integer_operations
        return rng.choice([op for op in family(source) if op.to == "i1"])
    if roll < 0.3 and (casts := semantics.conversions(rng.choice([source] * 4 + ["i1"]), to)):
        return rng.choice(casts)
    if 0.8 < roll <= 0.9 and bit_width(to) in (16, 32, 64):
        return _shuffle(rng, to)
    if roll > 0.9:
        template = f"select i1 {{0}}, {llvm(to)} {{1}}, {llvm(to)} {{2}}"
        return Operation(template, ["i1", to, to], to, lambda c, x, y: x if c else y)
    family = semantics.float_operations if to in FORMATS else semantics.integer_operations
    choices = [op for op in family(to) if op.to == to]
    return rng.choice(choices + [op for op in choices if op.template.startswith(_COMMON)] * 5)


def _shuffle(rng, to):
    """The lanes of two integers, shuffled into a value of the same size."""
    bits = bit_width(to)
    lane = rng.choice([lane for lane in (8, 16, 32) if lane < bits])
    type_ = f"{bits // lane}*i{lane}"
    picks = [rng.randrange(2 * bits // lane) for _ in range(bits // lane)]
    vector, mask = llvm(type_), ", ".join(f"i32 {pick}" for pick in picks)
    template = f"""{{t}}x = bitcast i{bits} {{0}} to {vector};
        {{t}}y = bitcast i{bits} {{1}} to {vector};
        {{t}} = shufflevector {vector} {{t}}x, {vector} {{t}}y, <{len(picks)} x i32> <{mask}>;
        bitcast {vector} {{t}} to {llvm(to)}"""

    def compute(x, y):
        raw = join(type_, [(split(type_, x) + split(type_, y))[pick] for pick in picks])
        return None if to in FORMATS and FORMATS[to].is_nan(raw) else raw

    return Operation(template, [f"i{bits}"] * 2, to, compute)


def _constant(rng, type_):
    if type_ in FORMATS:
        return rng.choice([rng.choice(edges(type_)), FORMATS[type_].encode(rng.randint(-8, 8) / 2)])
    power = 1 << rng.randrange(bit_width(type_))
    options = [power, power - 1, -power, rng.randint(-9, 9), any_value(rng, type_)]
    return rng.choice(options) % (1 << bit_width(type_))


def expression(rng, types, depth=3):
    lines, made = [], {}

    def grow(to, depth):
        """The text of a value of this type, and its oracle."""
        if depth <= 0 and to in types:
            at = rng.choice([at for at, type_ in enumerate(types) if type_ == to])
            return f"%{'abcd'[at]}", lambda row: row[at]
        if to in made and rng.random() < 0.2:  # a value with several uses must not be absorbed
            return rng.choice(made[to])
        operation = _operation(rng, to, types)
        last, sources = len(operation.types) - 1, []
        fixed = rng.choice([last, last, 0, None, None, None]) if last else None
        for at, type_ in enumerate(operation.types):
            is_amount = at == 1 and operation.template.startswith(("shl", "lshr", "ashr"))
            if at == fixed or (is_amount and rng.random() < 0.7):
                raw = rng.randrange(bit_width(type_)) if is_amount else _constant(rng, type_)
                sources.append((literal(type_, raw), lambda row, raw=raw: raw))
            elif is_amount:
                text, oracle = grow(type_, 0)
                mask = bit_width(type_) - 1
                lines.append(f"%m{len(lines)} = and {type_} {text}, {mask}")
                sources.append(
                    (
                        f"%m{len(lines) - 1}",
                        lambda r, o=oracle, m=mask: None if o(r) is None else o(r) & m,
                    )
                )
            else:
                sources.append(grow(type_, depth - rng.choice([1, 1, 2])))
        name = f"%v{len(lines)}"
        *steps, final = operation.template.format(*(t for t, _ in sources), t=f"{name}t").split(";")
        lines.extend([*steps, f"{name} = {final}"])

        def compute(row):
            values = [oracle(row) for _, oracle in sources]
            result = None if None in values else operation.compute(*values)
            return None if result is None else result % (1 << bit_width(to))

        made.setdefault(to, []).append((name, compute))
        return name, compute

    to = rng.choice([*types, "i1"])
    name, oracle = grow(to, depth)
    code = ";".join([*lines, f"bitcast {llvm(to)} {name} to {llvm(to)}"])
    return Check(code, to, lambda *row: oracle(row))


def random_rows(types, count, rng):
    return list(
        zip(*(rng.sample([x for (x,) in operands([t], count, rng.random())], count) for t in types))
    )


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("types", FAMILIES, ids="-".join)
@pytest.mark.parametrize("opt", [0, 2])
def test_random_expressions(machine, types, opt):
    rng = random.Random(f"{machine} {types} {opt}")
    checks = [expression(rng, types) for _ in range(20)]
    sweep(machine, types, random_rows(types, 64, rng), checks, opt)
