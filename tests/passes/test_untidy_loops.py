"""Loops as PTX has them, which LLVM never tidied, run against what each lane should compute."""

import numpy as np
import pytest

import gass

KERNEL = """.version 8.0
.target sm_75
.address_size 64
.const .align 4 .u32 table[8] = {{2, 7, 1, 8, 2, 8, 1, 8}};
.visible .entry k(.param .u64 out, .param .u64 in) {{
    .reg .b32 %t, %i, %n, %s, %x, %y; .reg .b64 %out, %in, %at, %own; .reg .pred %p, %q;
    ld.param.u64 %out, [out]; ld.param.u64 %in, [in];
    mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 4, %out; mov.u32 %s, 0; mov.u32 %i, 0;
    and.b32 %n, %t, 3;
    {}
    st.global.u32 [%own], %s;
    ret;
}}"""
WORDS = np.arange(100, 164, dtype="u4")
LANES = range(32)
LOAD = "mad.wide.u32 %at, %i, 4, %in; ld.global.u32 %x, [%at];"
COUNT = "vote.sync.ballot.b32 %x, %q, -1; popc.b32 %x, %x; mad.lo.u32 %s, %s, 100, %x;"
TRUE, FALSE = "setp.eq.u32 %q, 0, 0;", "setp.ne.u32 %q, 0, 0;"


def run(body, arch, **options):
    out = np.zeros(64, "u4")
    module = gass.compile(KERNEL.format(body), arch, **options)
    gass.launch(module, "k", 1, 32, [out, WORDS], device="sim")
    return out.tolist()


@pytest.fixture(params=["sm_86", "sm_90"])
def arch(request):
    return request.param


def test_two_back_edges_to_one_header(arch):
    body = f"""
        top: {LOAD} add.u32 %s, %s, %x; add.u32 %i, %i, 1;
        rem.u32 %y, %i, 3; setp.ne.u32 %p, %y, 0; @%p bra top;
        shl.b32 %s, %s, 1; setp.lt.u32 %p, %i, 6; @%p bra top;"""
    assert run(body, arch)[:32] == [(303 * 2 + 312) * 2] * 32


@pytest.mark.parametrize(
    ("atomic", "totals"),
    [
        ("red.global.add.u32 [%out+128], %i;", [80, 0, 0, 0, 0]),
        ("mad.wide.u32 %at, %i, 4, %out; red.global.add.u32 [%at+128], 1;", [0, 8, 8, 8, 8]),
    ],
)
def test_an_atomic_after_a_divergent_exit_has_each_lanes_own_count(arch, atomic, totals):
    body = f"top: setp.lt.u32 %p, %i, %n; add.u32 %i, %i, 1; @%p bra top; {atomic}"
    assert run(body, arch)[32:37] == totals


def test_constants_are_not_read_for_a_trip_that_never_comes(arch):
    body = f"""
        mov.u32 %i, %n;
        top: {LOAD} mov.u64 %at, table; mad.wide.u32 %at, %i, 4, %at; ld.const.u32 %y, [%at];
        mad.lo.u32 %s, %x, %y, %s; add.u32 %i, %i, 1000; setp.lt.u32 %p, %i, 8; @%p bra top;"""
    assert run(body, arch)[:32] == [200, 707, 102, 824] * 8


@pytest.mark.parametrize("cap", [None, 16])
def test_lanes_that_left_a_loop_vote_with_those_still_in_it(arch, cap):
    body = f"""
        top: {TRUE} {COUNT} setp.lt.u32 %p, %i, %n; add.u32 %i, %i, 1; @%p bra top;
        idle: {FALSE} vote.sync.ballot.b32 %x, %q, -1;
        setp.ne.u32 %p, %x, 0; @%p bra idle;"""
    assert run(body, arch, max_registers=cap)[:32] == [32, 3224, 322416, 32241608] * 8


def test_lanes_stay_out_of_step_after_meeting_across_a_join(arch):
    body = f"""
        setp.ne.u32 %p, %n, 0; @%p bra join; {TRUE} {COUNT}
        join: {FALSE} {COUNT} {TRUE} {COUNT}"""
    assert run(body, arch)[:32] == [82408, 824, 824, 824] * 8


def test_a_full_mask_meets_the_same_mask_in_a_register(arch):
    body = f"""
        ld.global.u32 %y, [%in]; sub.u32 %y, %y, 101; setp.ne.u32 %p, %n, 0; @%p bra other;
        {FALSE} vote.sync.all.pred %p, %q, -1; bra done;
        other: {TRUE} vote.sync.all.pred %p, %q, %y;
        done: selp.u32 %s, 1, 2, %p;"""
    assert run(body, arch)[:32] == [2] * 32


def test_one_collective_joins_lanes_from_different_trips(arch):
    body = """
        top: setp.ne.u32 %p, %i, %n; @%p bra next;
        bar.warp.sync -1; mad.wide.u32 %at, %i, 4, %out; red.global.add.u32 [%at+128], 1;
        next: add.u32 %i, %i, 1; setp.lt.u32 %p, %i, 4; @%p bra top;"""
    assert run(body, arch)[32:36] == [8] * 4


def test_what_lanes_read_under_a_lock_differs(arch):
    body = """
        lock: atom.acquire.gpu.global.cas.b32 %x, [%out+252], 0, 1;
        setp.ne.u32 %p, %x, 0; @%p bra lock;
        ld.global.u32 %y, [%out+248]; add.u32 %x, %y, 1; st.global.u32 [%out+248], %x;
        atom.release.gpu.global.exch.b32 %x, [%out+252], 0;
        bar.warp.sync -1; red.global.add.u32 [%out+128], %y;"""
    assert run(body, arch)[32] == sum(LANES)


def test_hundreds_of_overlapping_back_edges():
    steps = "".join(
        f"s{at}: ld.global.u32 %x, [%in]; setp.eq.u32 %p, %x, {at + 1000}; @%p bra s{at // 2};"
        f" add.u32 %s, %s, %x; st.global.u32 [%own], %s;"
        for at in range(200)
    )
    assert run(steps, "sm_86", opt=0)[:32] == [20000] * 32
