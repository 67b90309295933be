"""Atomics, generic addresses, asynchronous copies and the driver's functions."""

import io

import numpy as np
import pytest

from gass.errors import LaunchError
from gass.sim import simulate
from tests.sim.harness import from_ptx, row_kernel, run_rows, run_sass

ARCHS = ["sm_75", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    ("atomic", "step"),
    [
        ("ADD R4, [RZ], R0", lambda old, lane: old + lane),
        ("EXCH R4, [RZ], R0", lambda old, lane: lane),
        ("INC R4, [RZ], R5", lambda old, lane: 0 if old >= 5 else old + 1),
        ("DEC R4, [RZ], R5", lambda old, lane: old - 1 if old else 5),
        ("CAS R4, [RZ], R0, R5", lambda old, lane: 5 if old == lane else old),
    ],
)
def test_conflicting_lanes_take_turns(atomic, step):
    expected = [0]
    for lane in range(63):
        expected.append(step(expected[-1], lane))
    assert run_sass(f"MOV R5, 0x5; STS [RZ], RZ; ATOMS.{atomic}", 64, shared_bytes=4) == expected


@pytest.mark.parametrize("arch", ARCHS)
def test_one_generic_access_reaches_three_spaces(arch):
    body = """.shared .b32 s[32]; .local .b32 l[2]; .reg .b64 u, v;
        cvta.shared.u64 u, s; mad.wide.u32 u, t, 4, u; cvta.local.u64 v, l;
        setp.eq.u32 p, %a, 0; setp.eq.u32 q, %a, 1; selp.b64 v, v, row, q; selp.b64 u, u, v, p;
        cvt.rn.f32.u32 %y, t; st.volatile.f32 [u], %y; atom.add.f32 %x, [u], 0.5;
        ld.volatile.f32 %y, [u]; isspacep.shared p, u; selp.b32 %z, 1, 0, p"""
    image = from_ptx(row_kernel("k", body, [32], [32] * 3), arch)
    got = np.array(run_rows(image, "k", [[lane % 3] for lane in range(32)], outputs=3), "u4")
    assert got.view("f4")[:, :2].tolist() == [[lane, lane + 0.5] for lane in range(32)]
    assert got[:, 2].tolist() == [lane % 3 == 0 for lane in range(32)]


def test_copies_land_only_when_their_group_is_waited_for():
    body = """.shared .align 8 .b32 s[64]; mov.u32 i, s; mad.lo.u32 i, t, 8, i;
        st.volatile.shared.v2.u32 [i], {0, 0};
        cp.async.ca.shared.global [i], [row], 4; cp.async.commit_group;
        cp.async.ca.shared.global [i+4], [row+8], 4; cp.async.commit_group;
        cp.async.wait_group 1; ld.volatile.shared.v2.u32 {%x, %y}, [i];
        cp.async.wait_group 0; ld.volatile.shared.u32 %z, [i+4]"""
    image = from_ptx(row_kernel("k", body, [32, 32], [32] * 3), "sm_86")
    assert run_rows(image, "k", [[5, 6]] * 32, outputs=3) == [[5, 0, 6]] * 32


def test_a_short_copy_is_filled_with_zeros():
    body = """.shared .align 8 .b64 s[32]; mov.u32 i, s; mad.lo.u32 i, t, 8, i;
        cp.async.ca.shared.global [i], [row], 8, %b; cp.async.wait_all; ld.shared.u64 %x, [i]"""
    image = from_ptx(row_kernel("k", body, [64, 32], [64]), "sm_90")
    got = run_rows(image, "k", [[(1 << 64) - 1, lane % 9] for lane in range(32)])
    assert got == [[(1 << lane % 9 * 8) - 1] for lane in range(32)]


def string(name, text):
    return f".global .b8 {name}[] = {{{', '.join(map(str, [*text.encode(), 0]))}}};"


@pytest.mark.parametrize("arch", ARCHS)
def test_printf(arch):
    image = from_ptx(
        string("form", "%3d|%-6.2f|%s|%llx %%\n")
        + string("word", "hi")
        + """
        .extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
        .entry k() {
            .local .align 8 .b8 buffer[32]; .reg .b64 a; .reg .b32 t;
            .param .b64 first; .param .b64 second; .param .b32 result;
            mov.u32 t, %tid.x; sub.u32 t, t, 1; st.local.u32 [buffer], t;
            st.local.f64 [buffer+8], 2.5; cvta.global.u64 a, word; st.local.u64 [buffer+16], a;
            st.local.u64 [buffer+24], 0x123456789;
            cvta.global.u64 a, form; st.param.b64 [first], a;
            cvta.local.u64 a, buffer; st.param.b64 [second], a;
            call (result), vprintf, (first, second);
        }""",
        arch,
    )
    output = io.StringIO()
    simulate(image, "k", (1, 1, 1), (2, 1, 1), [], output=output)
    assert output.getvalue() == " -1|2.50  |hi|123456789 %\n  0|2.50  |hi|123456789 %\n"


def test_a_failed_assertion():
    declared = [f".param .b{bits} p{i}" for i, bits in enumerate((64, 64, 32, 64, 64))]
    image = from_ptx(
        string("text", "x < 3")
        + string("file", "a.cu")
        + f"""
        .extern .func __assertfail({", ".join(declared)});
        .entry k() {{
            .reg .b64 a; .reg .b32 t; .reg .pred p; {"; ".join(declared)};
            mov.u32 t, %tid.x; setp.lt.u32 p, t, 3; @p ret;
            cvta.global.u64 a, text; st.param.b64 [p0], a;
            cvta.global.u64 a, file; st.param.b64 [p1], a; st.param.b64 [p3], a;
            st.param.b32 [p2], 12; st.param.b64 [p4], 1;
            call __assertfail, (p0, p1, p2, p3, p4);
        }}""",
        "sm_86",
    )
    with pytest.raises(LaunchError, match=r"thread \(3, 0, 0\): a.cu:12: .*`x < 3` failed"):
        simulate(image, "k", (1, 1, 1), (8, 1, 1), [])


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_an_mbarrier_flips_when_all_arrivals_and_copies_are_in(arch):
    body = """.shared .b64 m; .shared .b32 s[32]; .reg .b64 token;
        setp.eq.u32 p, t, 0; @p mbarrier.init.shared.b64 [m], 64; bar.sync 0;
        mov.u32 i, s; mad.lo.u32 i, t, 4, i; cp.async.ca.shared.global [i], [row], 4;
        cp.async.mbarrier.arrive.shared.b64 [m]; mbarrier.arrive.shared.b64 token, [m];
        bar.sync 0; mbarrier.test_wait.shared.b64 p, [m], token; selp.b32 %x, 1, 0, p; bar.sync 0;
        mbarrier.arrive_drop.shared.b64 token, [m];
        bar.sync 0; mbarrier.test_wait.shared.b64 p, [m], token; selp.b32 %y, 1, 0, p; bar.sync 0;
        ld.volatile.shared.b32 %z, [i]; mbarrier.arrive.shared.b64 token, [m];
        bar.sync 0; mbarrier.test_wait.parity.shared.b64 p, [m], 1; selp.b32 %w, 1, 0, p"""
    image = from_ptx(row_kernel("k", body, [32], [32] * 4), arch)
    assert run_rows(image, "k", [[9]] * 32, outputs=4) == [[0, 1, 9, 1]] * 32
