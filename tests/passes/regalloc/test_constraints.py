"""Fixed registers, clobbers and the uniform registers that part of a warp writes."""

import pytest

from gass.errors import InternalError
from gass.isa.attributes import PARTIAL_WARP
from gass.isa.constraints import constraints_of
from gass.isa.operands import physical
from gass.passes.regalloc.allocate import allocate_registers
from gass.passes.regalloc.check import check_allocation
from gass.passes.regalloc.snapshot import Snapshot
from tests.passes.regalloc.programs import context_for, parsed
from tests.passes.regalloc.test_concessions import LANES, PRINTF, run

CONTEXT = context_for("sm_90a")
CALL = "L0:\n%0:R = S2R\n%1:R = CALL c[4][0x0], c[4][0x4], %0\nSTS %0, %1\nexit"
TWO_PATHS = """L0:
%0:UR = S2UR
%1:P = ISETP
branch %1, L1, L2
L1:
%2:UR = UMOV 7
UTMACCTL %2
exit
L2:
STS %0
exit"""


def allocated(text):
    """The function, and what checks it as it then stands."""
    function = parsed(text, "frame_bytes=16")
    for instr in function.instrs():
        if instr.op == "UMOV":
            instr.notes = PARTIAL_WARP.add({})
    snapshot, constraints = Snapshot(function), constraints_of(function.instrs(), CONTEXT.target)
    allocate_registers(function, CONTEXT)
    return function, lambda: check_allocation(function, snapshot, CONTEXT.target, 255, constraints)


def only(function, op):
    (instr,) = (instr for instr in function.instrs() if instr.op == op)
    return instr


def move_everywhere(function, old, new):
    for instr in function.instrs():
        instr.rename_defs({old: new})
        instr.rename_uses({old: new})


def test_a_call_has_its_operands_in_fixed_registers_and_spares_what_lives_on():
    function, _ = allocated(CALL)
    call = only(function, "CALL")
    assert [reg.index for reg in (*call.defs, *call.srcs)] == [4, 2, 3, 4]
    assert only(function, "STS").srcs == [physical("R", 16), physical("R", 4)]


@pytest.mark.parametrize(
    ("old", "new", "problem"), [(16, 9, "R9 does not hold %0"), (4, 30, "not the fixed register")]
)
def test_the_checker_knows_the_convention(old, new, problem):
    function, check = allocated(CALL)
    move_everywhere(function, physical("R", old), physical("R", new))
    with pytest.raises(InternalError, match=problem):
        check()


def test_what_part_of_a_warp_writes_is_not_live_on_the_other_path():
    function, check = allocated(TWO_PATHS)
    (lasting,), (partial,) = only(function, "S2UR").defs, only(function, "UMOV").defs
    assert lasting is not partial
    move_everywhere(function, partial, lasting)
    with pytest.raises(InternalError, match="does not hold %0"):
        check()


@pytest.mark.parametrize("cap", [16, 24, 32, 255])
def test_values_and_predicates_outlast_a_call_by_some_lanes(cap):
    count = range(24)
    loads = "".join(f"ld.volatile.global.u32 d{n}, [x+{128 * n}];" for n in count)
    tests = "".join(f"setp.lt.u32 z{n}, d{n}, {32 * n + 3 * n};" for n in range(9))
    adds = "".join(f"@z{n} add.u32 d{n}, d{n}, 1000;" for n in range(9))
    body = f""".reg .pred z<9>; mad.wide.u32 x, t, 4, input; {loads} {tests}
    setp.lt.u32 p, t, 8; @p bra PAST; {PRINTF} PAST: {PRINTF} {adds}"""
    module, output = run(body, len(count), max_registers=cap)
    added = [1000 * (3 * n > LANES) * (n < 9) for n in count]
    assert output.tolist() == [(LANES + 32 * n + added[n]).tolist() for n in count]
    assert (module.kernels["k"].spill_bytes > 0) == (cap < 255)
