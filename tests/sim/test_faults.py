"""Whatever goes wrong is a LaunchError that says where."""

import numpy as np
import pytest

from gass.errors import LaunchError
from gass.ir.function import Parameter
from gass.sim import simulate
from tests.sim.harness import assembled, run_sass

STACK = "MOV R1, c[0x0][0x28];"


def test_a_fault_names_kernel_instruction_block_and_thread():
    body = "S2R R5, SR_CTAID.X; ISETP.EQ.AND P0, PT, R5, 0x2, PT; @P0 LDG.E R4, [R2.64+0x8]"
    with pytest.raises(LaunchError) as caught:
        run_sass(body, threads=40, blocks=3)
    assert str(caught.value).startswith(
        "k at 0x0060 `@P0 LDG.E R4, [R2.64+0x8]`, block (2, 0, 0), thread (38, 0, 0): "
        "out-of-bounds 4-byte read at global address 0x"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("STG.E [R2.64+-0x4], R0", "out-of-bounds 4-byte write at global"),
        ("LDG.E.64 R4, [R2.64]", "out-of-bounds 8-byte read"),
        ("CS2R R6, SRZ; LD.E R4, [R6.64]", "out-of-bounds 4-byte read at global address 0x0"),
        ("LDS.U16 R4, [R0]", r"thread \(1, 0, 0\): misaligned 2-byte read at shared address 0x1"),
        ("LDS R4, [R0.X4]", r"thread \(16, 0, 0\): out-of-bounds 4-byte read at shared"),
        (STACK + "STL [R1+-0x14], R0", "out-of-bounds 4-byte write at local"),
        (STACK + "LDL R4, [R1]", "out-of-bounds 4-byte read at local"),
        ("LDC R4, c[0x3][R0]", "out-of-bounds 4-byte read at constant bank 3"),
        ("MOV R4, c[0x0][0x168]", "out-of-bounds 4-byte read of constant bank 0"),
        ("UMOV UR4, 0x5", "UR4 does not hold a memory descriptor"),
        ("MOV R30, RZ", "R30 is beyond the kernel's 32 registers"),
        ("BAR.SYNC 0x4", "barrier 4 is beyond the kernel's 4"),
        ("ISETP.EQ.AND P0, PT, R0, 0x5, PT; @P0 BPT.TRAP 0x1", r"thread \(5, 0, 0\): trap"),
        ("self:; BRA $self", "runaway loop"),
        ("BRA 0x1000", "left the kernel's code"),
        ("MOV R6, 0x8; MOV R7, RZ; RET.REL.NODEC R6 0x0", "a jump to 0x8, which is no instruction"),
        ("WARPSYNC 0xffff", r"thread \(16, 0, 0\): the thread is not in its own mask"),
        ("raw 0x000fe200000000000000000000007fff", "unknown instruction"),
        ("LDC.IL R4, c[0x0][R0]", r"does not model the modifier \.IL on LDC"),
        (
            "ISETP.LT.AND P0, PT, R0, 0x8, PT; @P0 HMMA.1688.F32 R4, R8, R10, R4",
            "only part of the warp",
        ),
    ],
)
def test_fault(body, message):
    with pytest.raises(LaunchError, match=message):
        run_sass(body, shared_bytes=64, stack_bytes=16)


@pytest.mark.parametrize("body", ["NOP", "LDS R4, [R0.X4]", STACK + "LDL R4, [R1+-0x4]"])
def test_undefined_state_is_junk(body):
    assert len(set(run_sass(body, shared_bytes=128, stack_bytes=4))) > 16


BUFFER = np.zeros(64, np.uint32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel_name": "other"}, "no kernel 'other'; the module has k"),
        ({"grid": (0, 1, 1)}, "the grid"),
        ({"block": (1, 1, 65)}, "the block"),
        ({"block": (32, 3, 1)}, "allows 64 threads"),
        ({"args": []}, "takes 1 arguments, not 0"),
        ({"args": [3]}, "must be a NumPy array"),
        ({"args": [np.int32(3)]}, "must have 8 bytes, not 4"),
        ({"args": [BUFFER[::2]]}, "contiguous"),
        ({"shared_bytes": 1 << 20}, "dynamic shared memory"),
    ],
)
def test_bad_launch(change, message):
    launch = {"kernel_name": "k", "grid": (1, 1, 1), "block": (32, 1, 1), "args": [BUFFER]}
    with pytest.raises(LaunchError, match=message):
        simulate(assembled("EXIT", max_threads=(64, 1, 1)), **launch | change)


def test_overlapping_buffers_alias():
    body = """STG.E [R2.64], R0; MOV R6, c[0x0][0x168]; MOV R7, c[0x0][0x16c]
        LDG.E R4, [R6.64]; STG.E [R2.64], R4; EXIT"""
    image = assembled(body, params=[Parameter(0, 8), Parameter(8, 8)])
    data = np.zeros(32, np.uint32)
    simulate(image, "k", (1, 1, 1), (32, 1, 1), [data, data[9:]])
    assert set(data) == {9}
