"""What ptxas relies on in place of a scoreboard or a stall, and the near misses of each."""

import pytest

from tests.verify.test_hazards import hazards

STRONG = "LDG.E.STRONG.GPU R{}, desc[UR4][R2.64]"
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
        "sm_86",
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
        for arch in ("sm_75", "sm_86", "sm_90")
    },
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
    "CS2R writes only its own lanes": (
        "sm_86",
        "[w0 s2] @P0 MUFU.RCP R1, R2 \n [] {} CS2R R0, SRZ",
        ["@!P0"],
        ["@P0", "@!P1", ""],
        WAW,
    ),
    "a flush belongs to the latest strong load": (
        "sm_90",
        f"[w0] {STRONG.format(0)} \n [w1 s2] {{}} \n [s4 wait1] CCTL.IVALL",
        [STRONG.format(1), "SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [UR6], R4"],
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
