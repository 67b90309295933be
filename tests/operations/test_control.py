"""Switches, and values of awkward widths that go round loops, with lanes that disagree."""

import random

import pytest

from gass.ir.generic import bit_width, signed
from tests.support.sweep import MACHINES, Check, sweep
from tools.support.values import operands

pytestmark = pytest.mark.parametrize("machine", MACHINES)


def _switch(type_, cases):
    """Each arm does something else to %b, so that LLVM cannot make a table of it."""
    arms = ["add", "mul", "xor", "sub", "or"]
    table = " ".join(f"{type_} {key}, label %{arms[arm]}" for key, arm in cases.items())
    used = [arms[arm] for arm in sorted(set(cases.values()))]
    code = [f"br label %start; start:; switch {type_} %a, label %join [{table}]"]
    code += [f"{op}:; %{op}.b = {op} i32 %b, 77; br label %join" for op in used]
    code += ["join:; phi i32 [%b, %start]" + "".join(f", [%{op}.b, %{op}]" for op in used)]

    def oracle(a, b):
        return [b + 77, b * 77, b ^ 77, b - 77, b | 77, b][cases.get(a, -1)]

    return Check(";".join(code), "i32", oracle)


@pytest.mark.parametrize("type_", ["i8", "i32", "i64"])
def test_switches(machine, type_):
    rng, size = random.Random(0), 1 << bit_width(type_)
    values = [*(n % size for n in range(-12, 40)), size // 2, size // 2 - 1]
    tables = [rng.sample(values, count) for count in (2, 4, 9)] + [range(3, 30)]
    checks = [_switch(type_, {key: rng.randrange(5) for key in keys}) for keys in tables]
    sweep(machine, [type_, "i32"], [(value, rng.getrandbits(32)) for value in values], checks)


@pytest.mark.parametrize("type_", ["i8", "i40", "i128"])
def test_loops(machine, type_):
    bits = bit_width(type_)
    code = f"""br label %start; start:; %turns = and i32 %c, 7; br label %loop; loop:;
        %turn = phi i32 [0, %start], [%next, %loop];
        %x = phi {type_} [%a, %start], [%high, %loop];
        %y = phi {type_} [%b, %start], [%low, %loop];
        %sum = add {type_} %x, %y; %half = ashr {type_} %sum, 1; %low = lshr {type_} %x, 1;
        %high = call {type_} @llvm.smax({type_} %half, {type_} %y);
        %next = add i32 %turn, 1; %again = icmp ult i32 %turn, %turns;
        br i1 %again, label %loop, label %done; done:; xor {type_} %high, %low"""

    def oracle(x, y, c):
        for _ in range(c % 8 + 1):
            half = signed((x + y) % (1 << bits), bits) >> 1
            x, y = max(half, signed(y, bits)) % (1 << bits), x >> 1
        return x ^ y

    types = [type_, type_, "i32"]
    sweep(machine, types, operands(types, 96), [Check(code, type_, oracle)])
