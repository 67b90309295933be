"""What the PTX reader tells later passes, in notes."""

import pytest

from gass.frontend.ptx import read_ptx
from gass.isa.target import TARGETS


def notes(body, op, key, before=""):
    text = f""".version 8.7
    .target sm_80
    .address_size 64
    {before}
    .entry k() {{
      .reg .b32 a, b, t; .reg .pred p; .shared .b32 first[8]; .shared .b32 second[8];
      mov.u32 t, %tid.x; mov.u32 a, first; mov.u32 b, second; setp.eq.u32 p, t, 0;
      st.shared.u32 [a], b;
      {body}
    }}"""
    (function,) = read_ptx([text.encode()], TARGETS["sm_86"]).functions
    return [instr.notes.get(key) for instr in function.instrs() if instr.op == op]


@pytest.mark.parametrize(
    ("making", "expected"),
    [
        ("add.u32 b, t, b;", "second"),
        ("again: add.u32 b, b, 4; @p bra again;", "second"),
        ("selp.u32 b, a, b, p;", None),
        ("selp.u32 b, t, b, p;", None),
        ("sub.u32 t, b, a; add.u32 b, a, t;", None),
        ("xor.b32 b, b, t;", None),
    ],
)
def test_the_shared_variable_that_an_access_is_in(making, expected):
    assert notes(f"{making} ld.shared.u32 t, [b + 4];", "load", "object") == [expected]


def test_nounroll_covers_one_loop_or_the_whole_file():
    pragma, loops = '.pragma "nounroll";', "one: {} @p bra one; two: @p bra two;"
    assert notes(loops.format(pragma), "branch", "rolled") == [1, None]
    assert notes(loops.format(""), "branch", "rolled", before=pragma) == [1, 1]
