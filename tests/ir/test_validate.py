import pytest

from gass.errors import InternalError
from tests.support.mir import after

DIAMOND = """%c:P, PT = ISETP.EQ.AND RZ, RZ, PT
    branch %c, arm, join
    arm:
    %v:R = MOV 1
    jump join
    join:
"""


@pytest.mark.parametrize(
    ("state", "body", "problem"),
    [
        ("machine", "%v:R = MOV 1", "no terminator"),
        ("machine", "%v:R = MOV 1\n%v:R = MOV 2\nexit", "defined twice"),
        ("machine", "%w:R = MOV %v\n%v:R = MOV 1\nexit", "not defined on every path"),
        ("machine", DIAMOND + "%w:R = MOV %v\nexit", "not defined on every path"),
        ("machine", DIAMOND + "%w:R = phi arm, %v\nexit", "one value for each predecessor"),
        ("machine", "jump entry", "leads to the entry"),
        ("machine", "%v:i32 = sreg.tid.x\nexit", "generic operation"),
        ("generic", "%v:i32 = add 1:i32, 2:i64\nexit", "types are not"),
        ("generic", "%v:i32 = frobnicate\nexit", "unknown operation"),
        ("physical", "%v:R = MOV 1\nexit", "not physical"),
    ],
)
def test_each_broken_invariant_is_named(state, body, problem):
    with pytest.raises(InternalError, match=problem):
        after([], state, body)
