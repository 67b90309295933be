"""Control codes: safe by the verifier, and no dearer than they need be."""

import random
from dataclasses import replace

import pytest

from gass.cubin.reader import read_cubin
from gass.ir.function import Module
from gass.isa.target import target_named
from gass.passes.context import Context
from gass.passes.hazards.assign import assign_control
from gass.verify import verify
from tools.corpus import case
from tools.mine_latencies import ptxas_images
from tools.rederive_control import figures, rederived
from tools.support.control_codes import function_of, image_of
from tools.support.nvidia import baseline_of


def assigned(text, arch="sm_90"):
    """The instructions once they have control codes, which the verifier accepts."""
    function = function_of(text + "\nEXIT", arch)
    assign_control(function, Context(Module(target_named(arch))))
    assert [str(hazard) for hazard in verify(image_of(function, arch))] == []
    return [instr for instr in function.instrs() if instr.op != "fallthrough"]


def controls(text, arch="sm_90"):
    return [instr.control for instr in assigned(text, arch)]


def waits_for(waiter, board):
    return bool(waiter.wait >> board & 1)


@pytest.mark.parametrize(("guard", "stall"), [("@P0", 6), ("", 4)])
def test_a_guarded_result_is_overwritten_later(guard, stall):
    """Mesa's NAK and ptxas both leave six cycles after the guarded one."""
    assert controls(f"{guard} FMUL R0, R2, R3 \n MUFU.RCP R0, R0", "sm_86")[0].stall == stall


def test_stalls_are_the_least_that_will_do():
    found = controls("""
        IADD3 R0, R2, R3, RZ
        FADD R5, R6, R7
        FADD R4, R0, R0
        ISETP.EQ.AND P0, PT, R8, RZ, PT
        @P0 MOV R9, R8
    """)
    assert [c.stall for c in found[:4]] == [1, 4, 1, 13]
    assert [c.yields for c in found[:4]] == [False, True, False, True]


def test_long_stalls_spill_into_nops():
    mma, nop, *_ = assigned("HMMA.16816.F32 R8, R0, R4, R8 \n MOV R12, R8")
    assert (mma.control.stall, nop.op, nop.control.stall) == (15, "NOP", 9)


def test_a_latency_that_only_the_exit_needs_is_paid_after_the_loop():
    _, mma, _, branch, *after = assigned("""
        top:
        [s11] NOP
        HMMA.16816.F32 R8, R0, R4, R16
        MOV R12, R13
        @P0 BRA top
        MOV R12, R8
    """)
    assert mma.control.stall == 1 and branch.control.stall <= 6
    assert after[0].op == "NOP"


def test_a_load_stays_in_flight_across_branches_and_around_the_loop():
    use, load, skip, other, latch, _ = controls("""
        top:
        FADD R4, R4, R0
        LDG.E R0, desc[UR4][R2.64]
        @P1 BRA on
        MOV R6, R7
        on:
        @P0 BRA top
    """)
    assert waits_for(use, load.write)
    assert not (skip.wait or other.wait or latch.wait)


def test_shared_loads_never_wait_for_a_prefetch():
    prefetch = [f"LDG.E R{40 + i}, desc[UR4][R2.64+{4 * i}]" for i in range(8)]
    loads = [f"LDS R{20 + i}, [R1+{4 * i}]" for i in range(8)]
    uses = [f"FADD R4, R4, R{20 + i}" for i in range(8)]
    stores = [f"STS [R1+{4 * i}], R{40 + i}" for i in range(8)]
    found = controls("\n".join(["top:", *prefetch, *loads, *uses, *stores, "@P0 BRA top"]))
    assert not any(waits_for(use, load.write) for load in found[:8] for use in found[16:24])


def test_queues_save_scoreboards():
    first, second, *_ = controls("LDS R0, [R2] \n LDS R1, [R3] \n FADD R4, R0, R1")
    assert first.write is None and second.write is not None
    first, second, overwrite, _ = controls("STS [R2], R0 \n STS [R2+4], R1 \n MOV R2, R5")
    assert first.read is None and waits_for(overwrite, second.read)


def test_sources_get_a_scoreboard_only_if_they_are_overwritten_in_flight():
    load, _, overwrite, _ = controls("LDS R0, [R2] \n MOV R4, R0 \n MOV R2, R5")
    assert load.read is None and not overwrite.wait


@pytest.mark.parametrize("access", ["LDG.E R0, desc[UR4][R2.64]", "STL [R1], R2"])
def test_an_mbarrier_says_nothing_of_earlier_reads(access):
    first, *later = controls(f"""
        {access}
        SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [R8+URZ], R9
        SEL R4, R5, R6, P0
        MOV R2, R5
    """)
    assert first.read is not None and any(waits_for(each, first.read) for each in later)


def test_a_wait_that_sharing_has_served_is_dropped():
    loads = [f"LDG.E R{20 + i}, desc[UR4][R2.64+{4 * i}]" for i in range(20)]
    found = controls("\n".join(loads + [f"FADD R4, R4, R{20 + i}" for i in range(20)]))
    assert sum(control.wait != 0 for control in found) == len({c.write for c in found[:20]})


@pytest.mark.parametrize(("between", "waits"), [("P1", False), ("P0", True)])
def test_opposite_guards_need_no_wait_while_the_predicate_stands(between, waits):
    found = controls(f"""
        @P0 LDG.E R0, desc[UR4][R2.64]
        ISETP.EQ.AND {between}, PT, R8, RZ, PT
        @!P0 MOV R0, R5
    """)
    assert bool(found[2].wait) == waits


def test_copy_groups_keep_scoreboard_zero_to_themselves():
    loads = [f"LDS R{20 + i}, [R1] \n MUFU.RCP R{30 + i}, R9" for i in range(8)]
    uses = [f"FADD R4, R{20 + i}, R{30 + i}" for i in range(8)]
    commit, wait, *rest = controls("\n".join(["LDGDEPBAR", "DEPBAR.LE SB0, 1", *loads, *uses]))
    assert commit.write == 0 and commit.stall >= 2 and not wait.wait
    assert all(0 not in (c.write, c.read) and not waits_for(c, 0) for c in rest)


def test_an_acquire_flushes_the_cache_only_after_its_load():
    load, flush, _ = controls("LDG.E.STRONG.GPU R0, desc[UR4][R2.64] \n CCTL.IVALL")
    assert waits_for(flush, load.write)


def test_reuse_is_flagged_up_to_the_last_read_and_never_over_a_write():
    found = controls("""
        FFMA R8, R0, R2, R8
        FFMA R9, R1, R2, R9
        FFMA R10, R0, R3, R10
        FFMA R3, R1, R3, R11
        FFMA R12, R4, R3, R12
    """)
    assert [control.reuse for control in found] == [1 | 2, 1, 2, 0, 0, 0]


def test_given_control_codes_are_kept_and_helped_by_nops():
    text = "LDS R0, [R2] \n [s2 y] MOV R4, R0 \n [s1] MOV R5, R6 \n FADD R7, R5, R5"
    given = [replace(x.control) for x in function_of(text).instrs() if x.control]
    found = assigned(text)
    assert [instr.op for instr in found] == ["LDS", "NOP", "MOV", "MOV", "NOP", "FADD", "EXIT"]
    assert [instr.control for instr in found[2:4]] == given


_RANDOM_INSTRUCTIONS = (
    *("IADD3 R{r}, P{p}, PT, R{s}, R{t}, RZ", "FFMA R{r}, R{s}, R{t}, R{r}", "MOV R{r}, UR{u}"),
    *("IMAD.WIDE R{e}, R{s}, R{t}, R{f}", "DFMA R{e}, R{f}, R{f}, R{e}", "MUFU.RCP R{r}, R{s}"),
    *("ISETP.EQ.AND P{p}, PT, R{s}, R{t}, PT", "HMMA.1688.F16 R{e}, R{g}, R{s}, R{e}"),
    *("LDS R{r}, [R{s}]", "LDL.64 R{e}, [R{s}]", "STS [R{s}], R{t}", "LDC R{r}, c[0][R{s}]"),
    *("SHFL.IDX P{p}, R{r}, R{s}, R{t}, 31", "BAR.SYNC 0", "@P{p} EXIT", "@P{p} BRA L{label}"),
    *("S2UR UR{u}, SR_CTAID.X", "R2UR UR{u}, R{s}", "UIADD3 UR{u}, UR4, 1, URZ", "UMOV UR{u}, 1"),
)


def random_kernel(rng):
    """A few short blocks that jump anywhere, and crowd eight registers."""
    lines = []
    for label in range(6):
        lines.append(f"L{label}:")
        for text in rng.choices(_RANDOM_INSTRUCTIONS, k=rng.randrange(7)):
            names = {name: rng.randrange(8) for name in "rst"}
            names |= {name: 2 * rng.randrange(4) for name in "ef"}
            names["g"] = (names["e"] + 2) % 8  # on sm_75, A may not overlap the result
            names |= {"p": rng.randrange(2), "u": rng.randrange(4, 6), "label": rng.randrange(6)}
            guard = rng.choice(("", "", "", "@P0 ", "@!P0 ", "@P1 "))
            uniform = text.startswith(("@", "U", "S2UR"))
            lines.append(("" if uniform else guard) + text.format(**names))
        if rng.random() < 0.5:
            lines.append(f"@P{rng.randrange(2)} BRA L{rng.randrange(6)}")
    return "\n".join(lines)


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90"])
def test_random_control_flow_is_safe(arch):
    for seed in range(150, 300):
        assert assigned(random_kernel(random.Random(seed)), arch)[-1].op == "EXIT"


@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90"])
def test_rederived_codes_for_ptxas_instructions_are_safe(arch):
    mixes, *recorded = ptxas_images(arch, 80)
    mixes = replace(mixes, kernels=dict(list(mixes.kernels.items())[:30]))
    small = [x for x in recorded if sum(len(k.code) for k in x.kernels.values()) < 6000]
    images = [rederived(image) for image in (mixes, *small)]
    assert sum(len(image.kernels) for image in images) > 45
    assert [str(hazard) for image in images for hazard in verify(image)] == []


@pytest.mark.parametrize("name", ["sgemm_128x128", "sgemm_64x64", "winograd_f2x3", "nbody"])
def test_rederived_loops_keep_up_with_ptxas(name):
    theirs = read_cubin(baseline_of(case(name), "sm_90"))
    (_, their_cycles, _, their_flags), (_, cycles, _, flags) = (
        figures(image.kernels[case(name).kernel], image.target)
        for image in (theirs, rederived(theirs))
    )
    assert cycles <= 1.03 * their_cycles and flags >= 0.9 * their_flags
