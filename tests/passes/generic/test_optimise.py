"""The generic optimisations do their job, and stop where they must."""

import pytest

from gass.passes.generic.addresses import base_and_offset, fold_addresses
from gass.passes.generic.forward_loads import forward_loads
from gass.passes.generic.simplify import simplify
from gass.passes.generic.sink_stores import sink_stores
from gass.passes.generic.unroll import unroll_loops
from gass.passes.generic.vectorise import vectorise
from tests.support.mir import after, names

START = "%x:i32 = sreg.tid.x\n%y:i32 = sreg.tid.y\n%p:i64 = load.param 0:i32\n"


def run(passes, body):
    return after(passes, "generic", f"{START}{body}\nexit")


def test_equal_values_merge_and_constants_fold():
    body = """%a:i32 = add %x, %y
        %b:i32 = add %y, %x
        %z:i32 = sub %a, %b
        %c:i32 = add %z, 7:i32
        store.shared %c, %x"""
    function = run([simplify], body)
    assert names(function) == ["sreg.tid.x", "store.shared", "exit"]
    assert function.blocks[0].instrs[1].srcs[0].value == 7


@pytest.mark.parametrize(("addend", "tested"), [("0x3f800000", False), ("0xbf800000", True)])
def test_a_square_plus_one_is_never_subnormal(addend, tested):
    body = f"""%f:f32 = bitcast %x
        %s:f32 = fma %f, %f, {addend}:f32
        %t:i1 = fcmp.olt %s, 0x800000:f32
        %r:i32 = select %t, %x, %y
        store.shared %x, %r"""
    assert ("fcmp.olt" in names(run([simplify], body))) == tested


@pytest.mark.parametrize(
    ("add", "extend", "offset"),
    [("add.nsw", "sext", 12), ("add.nuw", "zext", 12), ("add", "sext", 0), ("add.nsw", "zext", 0)],
)
def test_an_offset_leaves_an_extension_only_if_it_cannot_wrap(add, extend, offset):
    body = f"""%i:i32 = {add} %x, 3:i32
        %w:i64 = {extend} %i
        %s:i64 = shl %w, 2:i32
        %a:i64 = add %p, %s
        store.global %a, %x"""
    function = run([fold_addresses], body)
    store = function.blocks[0].instrs[-2]
    assert base_and_offset(store.srcs[0], function.definitions())[1] == offset


@pytest.mark.parametrize(
    ("between", "loads"),
    [
        ("", 1),
        ("store.global %p, %x", 1),
        ("store.shared %next, %x", 1),
        ("store.shared %x, %y", 1),
        ("store.shared %y, %x", 2),
        ("store.shared.u8 %x, %y", 2),
        ("store.generic %p, %x", 2),
        ("barrier.sync 0:i32, 0:i32", 2),
    ],
)
def test_a_load_is_reused_unless_memory_may_have_changed(between, loads):
    body = f"""%next:i32 = add %x, 4:i32
        %a:i32 = load.shared %x
        {between}
        %b:i32 = load.shared %x
        store.global %p, %a, %b"""
    assert names(run([forward_loads], body)).count("load.shared") == loads


@pytest.mark.parametrize(
    ("shift", "between", "widths"),
    [(4, "", [4]), (3, "", [2, 2]), (2, "", [1] * 4), (4, "store.shared %y, %y", [2, 2])],
)
def test_neighbouring_loads_merge_as_far_as_alignment_goes(shift, between, widths):
    loads = [f"%a{i}:i32 = add %b, {4 * i}:i32\n%v{i}:i32 = load.shared %a{i}" for i in range(4)]
    body = "\n".join([f"%b:i32 = shl %x, {shift}:i32", *loads[:2], between, *loads[2:]])
    function = run([vectorise], body)
    assert [len(i.defs) for i in function.instrs() if i.name == "load.shared"] == widths


@pytest.mark.parametrize(
    ("load", "notes", "copies"),
    [
        ("load.global.invariant", "", 4),
        ("load.global.invariant", "{rolled=1}", 1),
        ("load.global", "", 1),
    ],
)
def test_a_loop_unrolls_if_its_loads_can_overlap(load, notes, copies):
    body = f"""jump loop
        loop:
        %at:i64 = phi entry, %p, loop, %next
        %v:i32 = {load} %at
        store.global %p, %v
        %next:i64 = add %at, 4:i64
        %more:i1 = icmp.ne %next, 0:i64
        branch %more, loop, done {notes}
        done:"""
    assert names(run([unroll_loops], body)).count(load) == copies


@pytest.mark.parametrize(
    ("address", "other", "sunk"),
    [
        ("%p", "%v:i32 = load.local %x", True),
        ("%at", "", False),
        ("%p", "%v:i32 = load.global %at", False),
        ("%p", "barrier.sync 0:i32, 0:i32", False),
    ],
)
def test_a_store_leaves_a_loop_if_only_the_last_can_be_seen(address, other, sunk):
    body = f"""jump loop
        loop:
        %at:i64 = phi entry, %p, loop, %next
        store.global {address}, %at
        {other}
        %next:i64 = add %at, 8:i64
        %more:i1 = icmp.ne %next, 0:i64
        branch %more, loop, done
        done:"""
    loop = run([sink_stores], body).blocks[1]
    assert all(instr.op != "store" for instr in loop.instrs) == sunk
