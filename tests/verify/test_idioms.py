"""What ptxas relies on in place of a scoreboard or a stall, and the near misses of each."""

import pytest

from tests.verify.test_hazards import hazards

STRONG = "LDG.E.STRONG.GPU R{}, desc[UR4][R2.64]"
FETCH = "TLD.LZ RZ, R{}, R2, UR4, 0x0, 1D, 0x1"
WGMMA = "HGMMA.64x8x16.F32 R24, R28, gdesc[UR8], R24"
RAW, WAW, WAR = "read after write", "write after write", "write after read"

# A target; a kernel with `{}` where it differs; what is safe there; what is not; and the hazard.
IDIOMS = {
    "S2UR's results arrive in order": (
        "sm_90",
        "[s8] S2UR UR5, SR_CTAID.Z \n [w1 s2] {} \n [wait1] MOV R4, UR5",
        ["S2UR UR6, SR_CTAID.Y"],
        ["LDC R6, c[0x0][0x4]", "REDUX UR6, R2", "S2R R6, SR_TID.X"],
        RAW,
    ),
    "an earlier S2UR does not cover a later one": (
        "sm_90",
        "[w1 s8] S2UR UR5, SR_CTAID.Z \n [s8] S2UR UR6, SR_CTAID.Y \n [wait1] MOV R4, {}",
        ["UR5"],
        ["UR6"],
        RAW,
    ),
    **{
        f"a plain barrier waits until stores have read, on {arch}": (
            arch,
            "[s4] STS [R2], R0 \n [s6] {} \n [] MOV R0, R3",
            ["BAR.SYNC 0x0", "BAR.RED.POPC 0x0, P0"],
            ["BAR.SYNC.DEFER_BLOCKING 0x0", "BAR.ARV 0x1, 0x40", "@P0 BAR.SYNC 0x0"],
            WAR,
        )
        for arch in ("sm_75", "sm_86")
    },
    "before sm_90 a barrier reads in the queue of loads and stores": (
        "sm_86",
        "[s6] BAR.SYNC.DEFER_BLOCKING R0 \n [w0 s2] {} \n [wait0] MOV R0, R3",
        ["LDS R4, [R2]", "B2R.RESULT R4"],
        ["LDC R4, c[0x0][R2]", "S2R R4, SR_TID.X"],
        WAR,
    ),
    "barriers' results arrive in order": (
        "sm_90",
        "[] {} \n [w0 s2] B2R.RESULT R4 \n [wait0] MOV R3, R0",
        ["B2R.RESULT R0"],
        ["S2R R0, SR_TID.X", "LDS R0, [R2]"],
        RAW,
    ),
    "mbarriers read in order": (
        "sm_90",
        "[] {} \n [r0 s2] SYNCS.ARRIVE.TRANS64 RZ, [UR5], R1 \n [wait0] MOV R0, R3",
        ["SYNCS.ARRIVE.TRANS64 RZ, [UR4], R0"],
        ["STS [R2], R0", "ARRIVES.LDGSTSBAR.64 [R0+URZ]"],
        WAR,
    ),
    "QSPC answers in order with shared loads": (
        "sm_86",
        "[] {} R0, [R4] \n [w0 s2] QSPC.E.G P0, RZ, [R2] \n [wait0] MOV R5, R0",
        ["LDS"],
        ["LDL"],
        RAW,
    ),
    "textures arrive in order": (
        "sm_90",
        f"[] {FETCH.format(0)} \n [w0 s2] {{}} \n [wait0] MOV R5, R0",
        [FETCH.format(1), "SULD.D.BA.1D.STRONG.SM R1, [R2], UR4, 0x0"],
        ["LDG.E R1, desc[UR4][R2.64]"],
        RAW,
    ),
    "a fetch writes a register for each channel": (
        "sm_90",
        "[w0 s2] TEX.LL R6, R4, R2, R0, UR4, 0x0, 2D, 0xd \n [] MOV R9, {}",
        ["R7", "R3"],
        ["R4", "R5", "R6"],
        RAW,
    ),
    "and .SCR shares out its sources": (
        "sm_86",
        "[w0 s2] TEX.SCR.LL RZ, R0, R2, R6, 0x0, 0x58, 3D, 0x1 \n [] MOV {}, R9",
        ["R4", "R8"],
        ["R2", "R3", "R6", "R7"],
        WAR,
    ),
    "ELECT names its lane early": (
        "sm_90",
        "[{}] ELECT P0, UR4, PT \n [] MOV R0, UR4",
        ["s2"],
        ["s1"],
        RAW,
    ),
    "uniform arithmetic lands after an earlier R2UR": (
        "sm_90",
        "[{}] R2UR UR4, R0 \n [] @UP0 UIADD3 UR4, UR5, 1, URZ",
        ["s9"],
        ["s8"],
        "guarded write after write",
    ),
    "a copy's uniform address is followed by one word of descriptor": (
        "sm_86",
        "[w0 s2] R2UR {}, R0 \n [] LDGSTS.E [UR4], [R2.64], desc[UR5]",
        ["UR6"],
        ["UR4", "UR5"],
        RAW,
    ),
    "a prefetch reads only its coordinates": (
        "sm_90",
        "[r0 s4] UTMAPF.L2.2D [UR8], [UR4] \n [] UMOV {}, 0x1",
        ["UR10"],
        ["UR9"],
        WAR,
    ),
    "a warpgroup's wgmmas chain after three cycles": (
        "sm_90a",
        f"[{{}}] {WGMMA} \n [s4] {WGMMA}, gsb0 \n [s5] WARPGROUP.DEPBAR.LE gsb0, 0",
        ["s3"],
        ["s2"],
        RAW,
    ),
    "a step of HMMA.884 is quicker than a whole mma": (
        "sm_75",
        "[w0 {} y] HMMA.884.F16.F16.STEP0 R8, R0.ROW, R2.COL, R4 \n [wait0] MOV R6, R8",
        ["s13"],
        ["s12"],
        RAW,
    ),
    "but not until other units have": (
        "sm_86",
        "[w0 s4] {} \n [s6] BAR.SYNC 0x0 \n [] MOV R0, R3",
        ["LDS R4, [R0]"],
        ["MUFU.RCP R4, R0", "LDC R4, c[0x0][R0]"],
        WAR,
    ),
    "nor for results": (
        "sm_86",
        "[w0 s4] LDS R0, [R2] \n [s6] BAR.SYNC 0x0 \n [{}] MOV R4, R0",
        ["wait0"],
        [""],
        RAW,
    ),
    "a stall of 0 waits for the result": (
        "sm_90",
        "[{} y] LDG.E R0, desc[UR4][R2.64] \n [] MOV R4, R0",
        ["s0"],
        ["s15"],
        RAW,
    ),
    "and for the sources": (
        "sm_80",
        "[{} y] STS [R2], R0 \n [] MOV R0, R3",
        ["s0"],
        ["s15"],
        WAR,
    ),
    "of that instruction and its queue alone": (
        "sm_90",
        "[w0] LDS R0, [R2] \n [s0 y] {} \n [] MOV R4, R0",
        ["LDS R1, [R3]"],
        ["LDL R1, [R3]", "NOP"],
        RAW,
    ),
    **{
        f"opposite guards keep {instr.split()[0]} to other lanes": (
            "sm_86",
            f"[w0 s2] @P0 MUFU.RCP R1, R2 \n [] {{}} {instr}",
            ["@!P0"],
            ["@P0", "@!P1", ""],
            WAW,
        )
        for instr in ("CS2R R0, SRZ", "HMMA.1688.F32 R0, R4, R6, R8", "SHFL.UP PT, R1, R4, 1, 0")
    },
    "but the lanes share a uniform register": (
        "sm_86",
        "[w0 s2] {} \n [] @!P0 IADD3 R0, R4, UR4, RZ",
        ["@P0 LDS R4, [R2]"],
        ["@P0 R2UR UR4, R2", "@P0 REDUX UR4, R2"],
        RAW,
    ),
    "unless the guard is uniform too": (
        "sm_86",
        "[w0 s2] @UP0 S2UR UR4, SR_CTAID.X \n [] {} UMOV UR4, 0x1",
        ["@!UP0"],
        ["@UP0", "@!UP1"],
        WAW,
    ),
    "and the same goes for fixed latencies": (
        "sm_90",
        "[s2] {} \n [] @!P0 IADD3 R0, R4, UR4, RZ",
        ["@P0 CS2R R4, SRZ"],
        ["@P0 R2UR UR4, R2"],
        RAW,
    ),
    "a flush belongs to the latest strong load": (
        "sm_90",
        f"[w0] {STRONG.format(0)} \n [w1 s2] {{}} \n [s4 wait1] CCTL.IVALL",
        [STRONG.format(1), "LDS R1, [R4]", "SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR6], R4"],
        ["LDG.E R1, desc[UR4][R2.64]"],
        "order",
    ),
    "and must wait for that one": (
        "sm_90",
        f"[w0] {STRONG.format(0)} \n [w1 s2] {STRONG.format(1)} \n [s4 {{}}] CCTL.IVALL",
        ["wait1"],
        ["wait0"],
        "order",
    ),
    "a fence orders a load on every path through it": (
        "sm_90",
        f"""[w0] {STRONG.format(0)} \n [s6] {{}} \n [s6] MEMBAR.SC.GPU
        on: \n [s6] @P1 BRA end \n [s4] CCTL.IVALL \n end:""",
        ["NOP"],
        ["@P0 BRA on"],
        "order",
    ),
    "a reduction acquires nothing": (
        "sm_90",
        "{}, desc[UR4][R2.64], R5 \n [s4] CCTL.IVALL",
        ["[r0 s2] ATOM.E.ADD.STRONG.GPU P0, RZ"],
        ["[w0 s2] ATOM.E.ADD.STRONG.GPU P0, RZ", "[r0 s2] ATOM.E.ADD.STRONG.GPU P0, R0"],
        "order",
    ),
    "a comparison of halves takes a predicate early only from another": (
        "sm_86",
        "{} \n [] HSETP2.LT.OR P1, PT, R0, R1, P0",
        ["[s5] HSETP2.LT.AND P0, PT, R2, R3, PT"],
        ["[s4] HSETP2.LT.AND P0, PT, R2, R3, PT", "[s5] FSETP.LT.AND P0, PT, R2, R3, PT"],
        RAW,
    ),
    "a prefetch is no flush": (
        "sm_90",
        f"[w0] {STRONG.format(0)} \n [s4] {{}}",
        ["CCTL.E.PF2 [R6]"],
        ["CCTL.IVALL"],
        "order",
    ),
    "R2UR takes its source from the reuse cache": (
        "sm_90",
        "[s2] R2UR UR6, R4.reuse \n [s2] R2UR UR7, {} \n [s5] MOV R4, R8 \n [] FADD R6, R4, R5",
        ["R4", "R2"],
        ["R5"],
        "stale reuse",
    ),
    "DMMA hands on its accumulator early": (
        "sm_80",
        "[w0 s15 y] DMMA.884 R8, R0, R2, R8 \n {}",
        ["[s3] NOP \n [wait0 w1] DMMA.884 R8, R4, R6, R8"],
        [
            "[s2] NOP \n [wait0 w1] DMMA.884 R8, R4, R6, R8",
            "[s3] NOP \n [wait0 w1] DMMA.884 R12, R8, R6, R12",
        ],
        RAW,
    ),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom_is_accepted_and_its_near_misses_rejected(name):
    arch, text, safe, unsafe, kind = IDIOMS[name]
    for each in safe:
        assert hazards(text.format(each), arch) == [], each
    for each in unsafe:
        assert {hazard.kind for hazard in hazards(text.format(each), arch)} == {kind}, each


@pytest.mark.parametrize(
    ("text", "safe", "unsafe"),
    [
        ("[s8] S2UR UR5, SR_TID.X \n [w1 s2] S2UR UR6, SR_TID.Y \n [wait1] MOV R4, UR5", 90, 86),
        ("[s4] STS [R2], R0 \n [s6] BAR.SYNC 0x0 \n [] MOV R0, R3", 86, 90),
        ("[s4] STS [R2], R0 \n [w0 s2] B2R.RESULT R4 \n [wait0] MOV R0, R3", 86, 90),
    ],
)
def test_a_queue_holds_only_on_targets_where_ptxas_relies_on_it(text, safe, unsafe):
    assert hazards(text, f"sm_{safe}") == []
    assert len(hazards(text, f"sm_{unsafe}")) == 1
