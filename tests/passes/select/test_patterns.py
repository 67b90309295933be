"""Selection finds the machine's combined instructions. tests/operations checks their results."""

import pytest

from gass.passes.dead_code import remove_dead_code
from gass.passes.machine.combine import combine_logic
from gass.passes.machine.guard_selects import guard_selects
from gass.passes.machine.uniform import use_uniform_registers
from gass.passes.machine.value_numbering import number_values
from gass.passes.select.operands import fit_operands
from gass.passes.select.select import select_instructions
from tests.support.mir import after, lines, names

SELECT = [select_instructions, combine_logic, fit_operands, remove_dead_code]
INPUTS = """%x:i32 = sreg.tid.x
    %y:i32 = sreg.tid.y
    %z:i32 = sreg.tid.z
    %f:f32 = bitcast %x
    %g:f32 = bitcast %y
    %p:i64 = pack %y, %z
"""


def selected(code, arch="sm_86", more=()):
    body = INPUTS + code.replace(";", "\n") + "\nstore.shared 0:i32, %r\nexit"
    return after([*SELECT, *more], "generic", body, arch, "params=0:64")


def work(function):
    return [name for name in names(function) if name.split(".")[0] not in ("S2R", "STS", "exit")]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("%a:i32 = add %x, %y; %r:i32 = add %a, %z", ["IADD3"]),
        ("%a:i32 = mul %x, %y; %r:i32 = add %z, %a", ["IMAD"]),
        ("%a:i32 = shl %x, 3:i32; %r:i32 = add %a, %y", ["LEA"]),
        ("%a:i32 = and %x, %y; %b:i32 = xor %a, %z; %r:i32 = or %b, %x", ["LOP3.LUT"]),
        (
            "%a:i32 = xor %y, %z; %b:i32 = and %a, %x; %c:i32 = and %y, %z; %r:i32 = xor %b, %c",
            ["LOP3.LUT"],
        ),
        (
            "%c:i1 = icmp.eq %x, %y; %a:i32 = zext %c; %r:i32 = add %z, %a",
            ["ISETP.EQ.U32.AND", "IADD3.X"],
        ),
        ("%a:i32 = lshr %x, 8:i32; %r:i32 = and %a, 255:i32", ["PRMT"]),
        ("%a:i64 = sext %x; %b:i64 = shl %a, 2:i32; %r:i64 = add %p, %b", ["IMAD.WIDE"]),
        ("%a:f32 = fmul.contract %f, %g; %r:f32 = fsub.contract %f, %a", ["FFMA"]),
        ("%a:f32 = fmul %f, %g; %r:f32 = fadd.contract %f, %a", ["FMUL", "FADD"]),
        ("%a:f32 = fabs %f; %b:f32 = fneg %a; %r:f32 = fmul %b, %g", ["FMUL"]),
        ("%a:i32 = load.param 0:i32; %r:i32 = mul %a, %x", ["IMAD"]),
        ("%a:i32 = add %x, 64:i32; %r:i32 = load.shared %a", ["LDS"]),
        ("%a:i32 = add %x, 0x800000:i32; %r:i32 = load.shared %a", ["IADD3", "LDS"]),
        (
            "%a:i1 = icmp.slt %x, %y; %b:i1 = icmp.ult %y, %z; %c:i1 = or %a, %b; %r:i32 = zext %c",
            ["ISETP.LT.AND", "ISETP.LT.U32.OR", "SEL"],
        ),
    ],
)
def test_pattern(code, expected):
    assert work(selected(code)) == expected


def test_constants_go_through_uniform_registers_where_arithmetic_cannot_read_them():
    assert work(selected("%a:i32 = load.param 0:i32; %r:i32 = mul %a, %x", "sm_90")) == [
        "ULDC",
        "IMAD",
    ]


def test_both_halves_of_a_product_come_from_one_instruction():
    code = "%a:i32 = mul %x, %y; %b:i32 = umulhi %y, %x; %r:i32 = xor %a, %b"
    assert work(selected(code, more=[number_values])) == ["IMAD.WIDE.U32", "LOP3.LUT"]


def test_a_select_becomes_a_guard():
    code = "%c:i1 = icmp.slt %x, %y; %a:i32 = mul %z, %y; %r:i32 = select %c, %a, %z"
    function = selected(code, more=[guard_selects])
    assert work(function) == ["ISETP.LT.AND", "IMAD"]
    assert any(line.startswith("@") and "keep" in line for line in lines(function))


def test_both_halves_of_a_chosen_sum_take_the_guard():
    code = "%c:i1 = icmp.slt %x, %y; %a:i64 = add %p, 32:i64; %r:i64 = select %c, %a, %p"
    function = selected(code, more=[guard_selects])
    assert work(function) == ["ISETP.LT.AND", "IADD3", "IADD3.X"]
    assert sum(line.startswith("@") for line in lines(function)) == 2


def test_a_carry_that_is_read_without_the_guard_keeps_its_select():
    code = """%c:i1 = icmp.slt %x, %y; %a:i64 = add %p, 32:i64; %low:i32 = trunc %a
    %b:i64 = lshr %a, 32:i32; %high:i32 = trunc %b
    %s:i32 = select %c, %low, %y; %r:i32 = mul %s, %high"""
    function = selected(code, more=[guard_selects])
    assert "SEL" in work(function)
    assert not any(line.startswith("@") for line in lines(function))


@pytest.mark.parametrize(("source", "shift"), [("ctaid.x", "USHF.L.U32"), ("laneid", "SHF.L.U32")])
def test_only_shared_values_use_the_uniform_datapath(source, shift):
    code = f"%b:i32 = sreg.{source}; %a:i32 = shl %b, 5:i32; %r:i32 = xor %a, %x"
    assert shift in names(selected(code, more=[use_uniform_registers]))


@pytest.mark.parametrize("load", ["param 64", "param 2", "constant 0"])
def test_a_fixed_address_outside_the_data_is_loaded_where_it_stands(load):
    """As an operand it could be read early, on a path that never meant to."""
    function = selected(f"%a:i32 = load.{load}:i32; %r:i32 = mul %a, %x")
    assert work(function) == ["MOV", "LDC", "IMAD"]
