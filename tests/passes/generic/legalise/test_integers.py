"""Integer operations of every width mean the same after legalisation."""

import random

import pytest

from gass.ir.evaluate import evaluate
from gass.ir.generic import bit_width
from gass.isa.operands import Imm
from tests.support.generic import Interpreter, assert_keeps_meaning, kernel, legalised
from tools.support.values import any_value, edges, operands

TYPES = ["i1", "i7", "i16", "i32", "i40", "i64", "i96", "i200"]
DIVISIONS = ["udiv", "urem", "sdiv", "srem"]
CONDITIONS = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]


@pytest.mark.parametrize("type_", TYPES)
def test_arithmetic(type_):
    rows = operands([type_] * 2, 24)
    for name in ["add", "sub", "mul", "xor", "smin", "smax", "umin", "umax", "smulhi", "umulhi"]:
        assert_keeps_meaning(name, [type_] * 2, rows)
    for condition in CONDITIONS:
        assert_keeps_meaning(f"icmp.{condition}", [type_] * 2, rows, to="i1")
        assert_keeps_meaning(f"icmp.{condition}", [type_] * 2, rows[:8], "i1", constants={1: 0})


@pytest.mark.parametrize("type_", TYPES)
def test_bit_counts_and_reversals(type_):
    for name in ["abs", "popc", "clz", "ctz", "brev"] + ["bswap"] * (bit_width(type_) % 8 == 0):
        assert_keeps_meaning(name, [type_], operands([type_], 30))


@pytest.mark.parametrize("type_", TYPES)
@pytest.mark.parametrize("name", ["shl", "lshr", "ashr", "fshl", "fshr"])
def test_shifts(name, type_):
    bits, values = bit_width(type_), [type_] * (1 + name.startswith("f"))
    rows = operands(values, 6)[-2:]
    for amount in {0, 1, 31, 32, 33, 64, 65, 130, bits - 1, bits, bits + 1, 256, 2**32 - 1}:
        for constants in ({}, {len(values): amount}):
            shifted = [(*row, amount) for row in rows]
            assert_keeps_meaning(name, [*values, "i32"], shifted, constants=constants)


@pytest.mark.parametrize("type_", TYPES)
def test_resizing(type_):
    for to in TYPES[TYPES.index(type_) + 1 :]:
        assert_keeps_meaning("zext", [type_], operands([type_], 12), to)
        assert_keeps_meaning("sext", [type_], operands([type_], 12), to)
        assert_keeps_meaning("trunc", [to], operands([to], 12), type_)


@pytest.mark.parametrize("type_", TYPES[:-1])
@pytest.mark.parametrize("name", DIVISIONS)
def test_division(name, type_):
    assert_keeps_meaning(
        name, [type_] * 2, operands([type_] * 2, 100 if bit_width(type_) <= 64 else 6)
    )


@pytest.mark.parametrize("type_", ["i8", "i16", "i24", "i32", "i64", "i128"])
@pytest.mark.parametrize("name", DIVISIONS)
def test_division_by_constants(name, type_):
    rng, size = random.Random(1), 1 << bit_width(type_)
    for d in [*edges(type_)[1:], 7, 10, 14, size - 7, any_value(rng, type_) | 1]:
        # A multiplier that is too rough first fails just under the greatest multiples.
        step = d if name[0] == "u" else min(d, size - d)
        limit = size if name[0] == "u" else size // 2
        last = limit // step * step
        dividends = [
            0,
            step,
            last - 1,
            last,
            -last,
            1 - last,
            limit - 1,
            -limit,
            rng.randrange(size),
        ]
        rows = [(n % size, d) for n in dividends]
        assert_keeps_meaning(name, [type_] * 2, rows, constants={1: d})


def _random_program(rng, type_):
    """Steps of (name, sources). A source is an earlier value's index, or a constant."""
    names = ["add", "sub", "mul", "and", "or", "xor", "smin", "umax", "add.nsw", "sub.nuw"]
    steps = []
    for count in range(2, 12):
        name = rng.choice([*names, "lshr", "ashr", "shl", "abs"])
        other = rng.choice([rng.randrange(count), Imm(any_value(rng, type_), type_)])
        others = [] if name == "abs" else [other if name in names else Imm(rng.randrange(4), "i32")]
        steps.append((name, [rng.randrange(count), *others]))
    return steps


@pytest.mark.parametrize("type_", ["i8", "i13", "i40"])
def test_chains_round_a_loop_keep_their_extensions_right(type_):
    rng = random.Random(2)
    for _ in range(25):
        steps = _random_program(rng, type_)

        def body(b, x, y, steps=steps):
            def turn(count, *values):
                values = list(values)
                for name, sources in steps:
                    values.append(
                        b.emit(name, *(values[s] if type(s) is int else s for s in sources))
                    )
                return [b.icmp("ne", count, 1), b.add(count, 1), *values[-2:]]

            start = [Imm(0, "i32"), b.lshr(x, 1), b.ashr(y, 1)]
            _, *last = b.loop(start, turn)
            return [b.resize(value, "i64", signed) for value in last for signed in (False, True)]

        before = _Poisoning(kernel([type_] * 2, body))
        after = Interpreter(legalised(kernel([type_] * 2, body)))
        for row in operands([type_] * 2, 8, seed=rng.random()):
            before.overflowed = False
            expected = before(*row)
            assert before.overflowed or after(*row) == expected, steps


class _Poisoning(Interpreter):
    """Notices when an `nsw` or `nuw` promise is broken, after which anything goes."""

    def observe(self, instr, sources):
        if instr.op == "add" and "nsw" in instr.mods:
            (x, y), (total,) = sources, evaluate(instr, sources)
            sign = 1 << (bit_width(instr.defs[0].kind) - 1)
            self.overflowed |= bool((total ^ x) & (total ^ y) & sign)
        elif instr.op == "sub" and "nuw" in instr.mods:
            self.overflowed |= sources[0] < sources[1]


@pytest.mark.parametrize(("extreme", "load"), [("smax", "s8"), ("umax", "u8")])
def test_a_narrow_maximum_in_a_loop_needs_no_extensions(extreme, load):
    def body(b, _):
        def turn(address, best):
            item = b.emit("load.shared", address, to="i8", notes={"align": 1})
            return [b.icmp("ne", address, 3), b.add(address, 1), b.emit(extreme, best, item)]

        _, best = b.loop([Imm(0, "i32"), Imm(0x80, "i8")], turn)
        return [b.resize(best, "i32", signed=load == "s8")]

    function = legalised(kernel(["i32"], body))
    assert f"load.shared.{load}" in [instr.name for instr in function.instrs()]
    assert not {"and", "prmt", "ashr"} & {instr.op for instr in function.instrs()}
    assert Interpreter(function, b"\x85\xf0\x90\x81")(0) == [0xFFFFFFF0 if load == "s8" else 0xF0]
