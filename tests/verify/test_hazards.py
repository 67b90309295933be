"""Each kind of hazard on a small kernel, beside the nearest code that is safe."""

from dataclasses import replace

import pytest

from gass.cubin.image import Image, Kernel
from gass.isa.target import target_named
from gass.verify import verify
from tools.support.control_codes import function_of, image_of


def hazards(text, arch="sm_90", registers=255):
    return verify(image_of(function_of(text + "\n[s5] EXIT", arch), arch, registers))


# A kernel, with `{}` where it differs; what makes it unsafe; what makes it safe; and the hazard.
PAIRS = {
    "same pipe": ("[{}] IADD3 R0, R2, R3, RZ \n [] MOV R4, R0", "s3", "s4", "read after write"),
    "across pipes": ("[{}] MOV R0, R2 \n [] FADD R4, R0, R0", "s4", "s5", "read after write"),
    "guard": (
        "[{} y] ISETP.EQ.AND P0, PT, R0, RZ, PT \n [] @P0 MOV R4, R5",
        *("s12", "s13", "read after write"),
    ),
    "result of a guarded write": (
        """[s6] DADD R0, R2, R2 \n [s4] @P0 MOV R0, R4 \n [{}] NOP
        [] HMMA.16816.F32 R8, R0, R4, R8""",
        *("s1", "s3", "read after write"),
    ),
    "uniform overwrite": (
        "[{}] UIADD3 UR4, UR5, 1, URZ \n [] UMOV UR4, 3",
        *("s6", "s7", "write after write"),
    ),
    "uniform source": (
        "[{}] UIADD3 UR4, UR5, 1, URZ \n [] UMOV UR5, 3",
        *("s2", "s3", "write after read"),
    ),
    "back edge": (
        "top: \n [] @P1 MOV R4, R5 \n [{}] ISETP.EQ.AND P1, PT, R0, RZ, PT \n [s6] @P0 BRA top",
        *("s6", "s7", "read after write"),
    ),
    "load": ("[w0 s2] LDS R0, [R2] \n [{}] MOV R4, R0", "wait1", "wait0", "read after write"),
    "wait too soon": ("[w0 {}] LDS R0, [R2] \n [wait0] MOV R4, R0", "s1", "s2", "missed wait"),
    "load too soon after a barrier": (
        "[] BAR.SYNC.DEFER_BLOCKING 0x0 \n [{}] MOV R4, R5 \n [w0 s2] LDS R0, [R2]",
        *("s4", "s5", "missed barrier"),
    ),
    "load overtaken": (
        "[w0 s2] LDS R0, [R2] \n [{}] MOV R0, R3",
        *("", "wait0", "write after write"),
    ),
    "store's data": ("[r0 s2] STS [R2], R0 \n [{}] MOV R0, R3", "", "wait0", "write after read"),
    "wait on one path": (
        """[w0 s2] LDS R0, [R2] \n [s6] @P0 BRA on \n [wait0] NOP
        on: \n [{}] MOV R4, R0""",
        *("", "wait0", "read after write"),
    ),
    "load around a loop": (
        "top: \n [s5 {}] MOV R4, R0 \n [w0] LDS R0, [R2] \n [s6] @P0 BRA top",
        *("", "wait0", "read after write"),
    ),
    "only shared loads are in order": (
        "[] {0} R0, [R2] \n [w0 s2] {0} R1, [R3] \n [wait0] MOV R4, R0",
        *("LDL", "LDS", "read after write"),
    ),
    "a later load is not covered by an earlier one": (
        "[w0] LDS R0, [R2] \n [{} s2] LDS R1, [R3] \n [wait0] MOV R4, R1",
        *("", "w0", "read after write"),
    ),
    "opposite guards": (
        "[w0 s2] @P0 LDS R0, [R2] \n [] @{} MOV R0, R3",
        *("P0", "!P0", "write after write"),
    ),
    "guard changed between": (
        """[w0 s2] @P0 LDS R0, [R2] \n [s13 y] ISETP.EQ.AND {}, PT, R4, RZ, PT
        [] @!P0 MOV R0, R3""",
        *("P0", "P1", "write after write"),
    ),
    "counted wait": (
        "[w1] LDS R0, [R2] \n [w1 s2] LDS R1, [R3] \n [s4] DEPBAR.LE SB1, {} \n [] MOV R4, R0",
        *("2", "1", "read after write"),
    ),
    "barrier number": (
        "[r0 s6] BAR.SYNC R0, R0 \n [{}] MOV R0, R3",
        "",
        "wait0",
        "write after read",
    ),
    "acquire": (
        "[w0 s2] LDG.E.STRONG.GPU R0, desc[UR4][R2.64] \n [s4 {}] CCTL.IVALL",
        *("", "wait0", "order"),
    ),
    "stale reuse": (
        "[s4] IADD3 R4, R4{}, R5, RZ \n [] IADD3 R6, R4, R5, RZ",
        *(".reuse", "", "stale reuse"),
    ),
    "reuse displaced": (
        "[s4] IADD3 R4, R4.reuse, R5, RZ \n [] IADD3 R8, {}, R5, RZ \n [] IADD3 R6, R4, R5, RZ",
        *("R11", "R10", "stale reuse"),
    ),
    "scoreboard on arithmetic": ("[{}] FADD R0, R2, R3", "w0", "", "illegal control code"),
}


@pytest.mark.parametrize("name", PAIRS)
def test_hazard_is_found_and_its_cure_accepted(name):
    text, unsafe, safe, kind = PAIRS[name]
    assert {hazard.kind for hazard in hazards(text.format(unsafe))} == {kind}
    assert hazards(text.format(safe)) == []


def test_accumulators_stay_in_flight_until_their_group_is_waited_for():
    text = """
        [s4] HGMMA.64x8x16.F32 R24, gdesc[UR8], R24
        [s4] HGMMA.64x8x16.F32 R24, gdesc[UR8], R24, gsb0
        [s4] HGMMA.64x8x16.F32 R32, gdesc[UR8], R32, gsb0
        [s5] WARPGROUP.DEPBAR.LE gsb0, 1
        [] MOV R0, {}
    """
    assert hazards(text.format("R25"), "sm_90a") == []
    assert [h.producer.address for h in hazards(text.format("R33"), "sm_90a")] == [0x20]


def test_code_after_a_call_is_checked():
    text = """
        [s5] CALL.REL.NOINC f
        [] MOV R4, R0
        [s5] EXIT
        f:
        [w0] LDS R0, [R2]
        [s6] RET.REL.NODEC R20 entry
    """
    assert [(h.producer.address, h.consumer.address) for h in hazards(text)] == [(0x30, 0x10)]


def test_targets_differ():
    text = "[s5] MOV R2, R3 \n [] STS [R2], R0"
    assert hazards(text, "sm_86") == []
    assert [(h.found, h.needed) for h in hazards(text, "sm_75")] == [(5, 8)]


def test_register_count_includes_the_reserved_two():
    assert hazards("[] MOV R9, R0", registers=12) == []
    assert [h.kind for h in hazards("[] MOV R9, R0", registers=11)] == ["register count"]


def test_bad_code_is_reported_and_not_passed():
    image = image_of(function_of("[] NOP \n [s5] EXIT"))
    good = image.kernels["k"]

    def kinds(code):
        return [h.kind for h in verify(replace(image, kernels={"k": replace(good, code=code)}))]

    assert kinds(good.code[:16]) == ["stray path"]
    assert kinds(b"\xff\x01" + good.code[2:]) == ["unknown instruction"]
    no_stall = int.from_bytes(good.code, "little") & ~(15 << 105)
    assert kinds(no_stall.to_bytes(32, "little")) == ["illegal control code"]
    assert verify(Image(target_named("sm_90"), {"k": Kernel("k", b"", 8)})) == []


def test_report_names_both_ends_and_both_distances():
    (hazard,) = hazards("[s2] IADD3 R0, R2, R3, RZ \n [] MOV R4, R0")
    assert str(hazard).splitlines() == [
        "k: read after write: R0 is touched too soon (distance 2, needs 4)",
        "    producer  /*0000*/ IADD3 R0, R2, R3, RZ",
        "    consumer  /*0010*/ MOV R4, R0",
    ]


def test_accumulators_must_be_free_at_the_warpgroup_fence():
    """Waiting at the HGMMA itself is too late: an H100 overwrote a pending copy's address."""
    text = """
        [s6 r1] STS [R24], R2
        [s6 {}] WARPGROUP.ARRIVE
        [s4 {}] HGMMA.64x8x16.F32 R24, gdesc[UR8], RZ, !UPT, gsb0
        [s5] WARPGROUP.DEPBAR.LE gsb0, 0
    """
    assert hazards(text.format("wait1", ""), "sm_90a") == []
    assert [h.consumer.address for h in hazards(text.format("", "wait1"), "sm_90a")] == [0x10]
