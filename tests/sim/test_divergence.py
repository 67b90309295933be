"""Lanes part and meet as they do on the hardware."""

import numpy as np
import pytest

from gass.errors import LaunchError
from gass.sim import simulate
from tests.sim.harness import assembled, from_ptx, row_kernel, run_rows, run_sass

LOW, ALL = 0xFF, 0xFFFFFFFF
SPLIT = "ISETP.LT.AND P0, PT, R0, 0x8, PT;"
ARMS = "@P0 BRA $join; NOP; join:;"
WHO_IS_HERE = "VOTE.ANY R4, PT, PT"
APART = [LOW] * 8 + [ALL - LOW] * 24


def test_lanes_do_not_reconverge_by_themselves():
    assert run_sass(SPLIT + ARMS + WHO_IS_HERE) == APART


@pytest.mark.parametrize(
    "body", [f"BSSY B0, $after; {ARMS} BSYNC B0; after:;", f"{ARMS} WARPSYNC 0xffffffff;"]
)
def test_synchronising_reconverges(body):
    assert run_sass(SPLIT + body + WHO_IS_HERE) == [ALL] * 32


def test_a_shuffle_reads_zero_from_absent_lanes():
    got = run_sass(SPLIT + ARMS + "SHFL.BFLY PT, R4, R0, 0x8, 0x1f")
    assert got == [0] * 16 + [lane ^ 8 for lane in range(16, 32)]


def test_exited_lanes_do_not_hold_up_a_join():
    body = "BSSY B0, $after; @P0 BRA $join; EXIT; join:; BSYNC B0; after:;"
    assert run_sass(SPLIT + body + WHO_IS_HERE) == [LOW] * 8 + [0] * 24


def test_lanes_that_leave_a_region_must_break():
    body = SPLIT + "BSSY B1, $end; BSSY B0, $out; {} @P0 BRA $out; BSYNC B0; out:; BSYNC B1; end:;"
    assert run_sass(body.format("@P0 BREAK B0;") + WHO_IS_HERE) == [ALL] * 32
    with pytest.raises(LaunchError, match="deadlock"):
        run_sass(body.format("") + WHO_IS_HERE)


def test_lanes_must_break_from_the_inner_barrier_first():
    body = f"""BSSY B1, $out; {SPLIT} @!P0 BRA $split; outer:; BSYNC B1; BRA $out
        inner:; BSYNC B2; BRA $outer
        split:; BSSY B2, $outer; ISETP.LT.AND P0, PT, R0, 0x10, PT; @P0 BRA $inner
        BREAK B{{}}; BREAK B{{}}; out:; {WHO_IS_HERE}"""
    assert run_sass(body.format(2, 1)) == [0xFFFF] * 16 + [0xFFFF0000] * 16
    with pytest.raises(LaunchError, match="before that of the inner barrier B2"):
        run_sass(body.format(1, 2))


def test_a_join_gives_up_on_lanes_that_wait_for_the_others_to_exit():
    body = """BSSY B0, $after; @!P0 BRA $join; WARPSYNC 0xffffffff
        join:; BSYNC B0; after:; @!P0 EXIT;"""
    assert run_sass(SPLIT + body + WHO_IS_HERE) == [LOW] * 8 + [0] * 24


def test_nested_regions_need_their_own_barriers():
    body = """BSSY B0, $end; @P0 BRA $outer
        BSSY B{0}, $outer; BSYNC B{0}
        outer:; BSYNC B0; end:;"""
    assert run_sass(SPLIT + body.format(1) + WHO_IS_HERE) == [ALL] * 32
    assert run_sass(SPLIT + body.format(0) + WHO_IS_HERE) == APART


def test_both_arms_share_the_uniform_registers():
    body = """BSSY B0, $after; @P0 BRA $low; UMOV UR6, 0x1; BRA $join
        low:; UMOV UR6, 0x2; join:; BSYNC B0; after:; MOV R4, UR6"""
    assert run_sass(SPLIT + body, threads=64) == [2] * 32 + [1] * 32


SPIN = """
    STS [RZ], RZ; BAR.SYNC 0x0; ISETP.EQ.AND P0, PT, R0, {setter}, PT; @P0 BRA $set
    spin:; {pause}; LDS R4, [RZ]; ISETP.EQ.AND P1, PT, R4, RZ, PT; @P1 BRA $spin; BRA $done
    set:; MOV R4, 0x7; STS [RZ], R4; done:"""


def test_a_spinning_path_must_yield_to_its_own_warp():
    assert run_sass(SPIN.format(setter="0x3", pause="YIELD"), shared_bytes=4) == [7] * 32
    with pytest.raises(LaunchError, match=r"k at 0x00.*thread \(0, 0, 0\): runaway loop"):
        run_sass(SPIN.format(setter="0x3", pause="NOP"), options={"timeout": 0}, shared_bytes=4)


def test_a_spinning_warp_lets_other_warps_run():
    assert run_sass(SPIN.format(setter="0x20", pause="NOP"), 33, shared_bytes=4) == [7] * 33


def test_lanes_that_yield_do_not_hold_up_a_join():
    body = "BSSY B0, $after; @!P0 BRA $slow; BRA $join; slow:; YIELD; join:; BSYNC B0; after:;"
    assert run_sass(SPLIT + body + WHO_IS_HERE) == APART


def test_a_barrier_needs_a_converged_warp():
    with pytest.raises(LaunchError, match="without reconverging"):
        run_sass(SPLIT + ARMS + "BAR.SYNC 0x0")


def test_barriers_count_and_reduce():
    body = """ISETP.GE.AND P1, PT, R0, 0x40, PT; MOV R4, RZ; @P1 BRA $done
        BAR.RED.POPC 0x1, 0x40, !P0; B2R.RESULT R4; done:"""
    assert run_sass(SPLIT + body, threads=96) == [56] * 64 + [0] * 32


def test_a_barrier_does_not_wait_for_warps_that_have_exited():
    body = """ISETP.LT.AND P1, PT, R0, 0x20, PT; @!P1 BRA $leave
        BAR.RED.AND 0x0, PT; B2R.RESULT RZ, P2; MOV R4, 0x5; SEL R4, R4, RZ, P2; BRA $done
        leave:; EXIT; done:"""
    assert run_sass(body, threads=64) == [5] * 32 + [0] * 32


def test_a_deadlock_names_both_sides():
    body = "ISETP.LT.AND P0, PT, R0, 0x20, PT; @P0 BAR.SYNC 0x0; @!P0 BAR.SYNC 0x1"
    with pytest.raises(LaunchError, match=r"0x0050 `@P0 BAR.SYNC 0x0`.*deadlock.*0x0060"):
        run_sass(body, threads=64)


def test_without_lockstep_a_missing_barrier_shows():
    body = "STS [R0.X4], R0; {}; LOP3.LUT R5, R0, 0x20, RZ, 0x3c, !PT; LDS R4, [R5.X4]"
    expected = [thread ^ 32 for thread in range(64)]
    apart = {"threads": 64, "options": {"lockstep": False}, "shared_bytes": 256}
    assert run_sass(body.format("BAR.SYNC 0x0"), **apart) == expected
    assert run_sass(body.format("NOP"), **apart) != expected


def test_large_grids_run_in_batches():
    image = assembled(
        """S2R R5, SR_CTAID.Y; S2R R6, SR_CTAID.X; IMAD R5, R5, 0x7, R6
        RED.E.ADD.STRONG.GPU [R2.64], R5; EXIT"""
    )
    sums = np.zeros(1000, np.uint32)
    simulate(image, "k", (7, 5, 1), (1000, 1, 1), [sums])
    assert set(sums) == {sum(range(35))}


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90"])
def test_shuffles_in_different_arms_meet(arch):
    body = """setp.lt.u32 p, t, 8; @p bra low;
        shfl.sync.bfly.b32 %x, %a, 8, 31, -1; bra done;
        low: ld.volatile.global.u32 %b, [row+8]; shfl.sync.bfly.b32 %x, %b, 16, 31, -1;
        st.volatile.global.u32 [row], %x; done: bar.warp.sync -1"""
    image = from_ptx(row_kernel("k", body, [32, 32], [32]), arch)
    got = run_rows(image, "k", [[lane, 100 + lane] for lane in range(32)])
    assert [x for (x,) in got] == [*range(16, 24)] + [*range(100, 108)] + [
        i ^ 8 for i in range(16, 32)
    ]


@pytest.mark.parametrize(
    ("mode", "source"),
    [
        ("idx", lambda lane: lane // 8 * 8 + 3),
        ("up", lambda lane: lane - 3 if lane % 8 >= 3 else lane),
        ("down", lambda lane: lane + 3 if lane % 8 < 5 else lane),
    ],
)
def test_shuffles_stay_within_segments(mode, source):
    clamp = "0x1800" if mode == "up" else "0x181f"
    got = run_sass(f"SHFL.{mode.upper()} PT, R4, R0, 0x3, {clamp}")
    assert got == [source(lane) for lane in range(32)]


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_reductions_and_matches_keep_to_their_masks(arch):
    body = """and.b32 i, t, 3; match.any.sync.b32 %x, i, -1; redux.sync.add.u32 %y, %a, %x;
        match.all.sync.b32 %z, i, %x"""
    image = from_ptx(row_kernel("k", body, [32], [32] * 3), arch)
    got = run_rows(image, "k", [[lane] for lane in range(32)], outputs=3)
    masks = [0x11111111 << lane % 4 for lane in range(32)]
    assert got == [[mask, sum(range(i % 4, 32, 4)), mask] for i, mask in enumerate(masks)]


def test_a_kernel_may_finish_just_as_its_first_turn_ends(monkeypatch):
    for turn in range(1, 30):
        monkeypatch.setattr("gass.sim.scheduler._STEPS_PER_TURN", turn)
        assert run_sass("MOV R4, 0x7") == [7] * 32
