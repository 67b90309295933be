"""Idioms of ptxas's that the verifier accepts on sm_90, run by a full block on the hardware.

Each kernel finds its thread's number in R0, and three times that in shared memory at R1 and in
global memory at R2. It leaves its result in R8, which starts as -1.
"""

import numpy as np
import pytest

import gass
from gass.asm.assembler import assemble
from tests.runtime.test_hopper_on_gpu import device  # noqa: F401

THREADS, BLOCKS = 1024, 4
KERNEL = """
.sass 1
.target sm_90
.kernel k
.param values size=8
.param results size=8
.shared {shared}
    S2R R0, SR_TID.X
    S2R R9, SR_CTAID.Y
    ULDC.64 UR4, DESCRIPTOR
    LDC.64 R2, values
    LDC.64 R4, results
    IMAD R6, R9, {threads}, R0
    IMAD.WIDE R2, R0, 4, R2
    IMAD.WIDE R4, R6, 4, R4
    LEA R1, R0, 0x400, 2
    IMAD R7, R0, 3, RZ
    STS [R1], R7
    MOV R8, -1
    UMOV UR6, -1
    UMOV UR7, 5
    ISETP.NE.AND P0, PT, RZ, RZ, PT
    ISETP.EQ.AND P1, PT, RZ, RZ, PT
    BAR.SYNC.DEFER_BLOCKING 0x0
    IADD3 R10, R1, R2, R3
    IADD3 R10, R4, R5, R7
    {idiom}
    STG.E desc[UR4][R4.64], R8
    EXIT
"""

# Each idiom, and its result from the numbers of the thread and of the block.
IDIOMS = {
    "a stall of 0 waits for a load": (
        """LDG.E R11, desc[UR4][R2.64] ; stall=0 yield
        MOV R8, R11 ; stall=6""",
        lambda thread, block: 3 * thread,
    ),
    "a stall of 0 waits until a store has read": (
        """STS [R1], R0 ; stall=0 yield
        MOV R0, RZ ; stall=6
        LDS R8, [R1]""",
        lambda thread, block: thread,
    ),
    "S2UR's results arrive in order": (
        """S2UR UR6, SR_CTAID.Y ; stall=1
        S2UR UR7, SR_CTAID.X ; stall=2 write=0
        MOV R8, UR6 ; stall=6 wait=0""",
        lambda thread, block: block,
    ),
    "QSPC answers in order with shared loads": (
        """LDS R11, [R1] ; stall=1
        QSPC.E.G P2, RZ, [R2] ; stall=2 write=0
        MOV R8, R11 ; stall=6 wait=0""",
        lambda thread, block: 3 * thread,
    ),
    "shared loads answer in order with QSPC": (
        """QSPC.E.G P0, RZ, [R2] ; stall=1
        LDS R11, [R1] ; stall=2 write=0
        SEL R8, R11, RZ, P0 ; stall=6 wait=0""",
        lambda thread, block: 3 * thread,
    ),
    "barriers' results arrive in order": (
        """BAR.RED.POPC.DEFER_BLOCKING 0x0, P1 ; stall=6
        B2R.RESULT R11 ; stall=1
        B2R.RESULT R12 ; stall=2 write=0
        MOV R8, R11 ; stall=6 wait=0""",
        lambda thread, block: THREADS,
    ),
    "ELECT names its lane early": (
        """ELECT P2, UR6, PT ; stall=2
        MOV R8, UR6 ; stall=6""",
        lambda thread, block: 0,
    ),
    "uniform arithmetic lands after an earlier R2UR": (
        """R2UR UR6, R9 ; stall=9
        UIADD3 UR6, UR7, 1, URZ ; stall=15 yield
        MOV R8, UR6 ; stall=6""",
        lambda thread, block: 6,
    ),
    "a comparison of halves takes a predicate early from another": (
        """HSETP2.EQ.AND P0, PT, RZ, RZ, PT ; stall=5
        HSETP2.NE.OR P2, PT, RZ, RZ, P0 ; stall=13 yield
        SEL R8, R0, RZ, P2 ; stall=6""",
        lambda thread, block: thread,
    ),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom_gives_the_right_result(device, name):  # noqa: F811
    idiom, result = IDIOMS[name]
    text = KERNEL.format(idiom=idiom, threads=THREADS, shared=4 * THREADS)
    cubin = assemble(text).cubin  # which verifies it
    thread, block = np.arange(THREADS, dtype=np.int32), np.arange(BLOCKS)[:, None]
    results = np.full((BLOCKS, THREADS), -2, np.int32)
    gass.launch(cubin, "k", (1, BLOCKS), THREADS, [3 * thread, results], 0, device)
    assert (results == result(thread, block)).all()
