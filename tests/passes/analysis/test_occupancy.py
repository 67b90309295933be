"""The compiler and the report count resident warps alike."""

import pytest

from gass.cubin.image import Kernel
from gass.ir.function import Function
from gass.isa.target import TARGETS
from gass.passes.analysis.occupancy import occupancy_of, occupancy_steps, resident_warps


@pytest.mark.parametrize(
    ("arch", "shared", "warps"),
    [
        ("sm_75", 32 << 10, 8),  # no shared memory is reserved
        ("sm_86", 33024, 12),
        ("sm_86", 33025, 8),  # rounded up, a third block no longer fits
    ],
)
def test_shared_memory_limits_blocks(arch, shared, warps):
    target, bounds = TARGETS[arch], {"max_threads": (128, 1, 1), "shared_bytes": shared}
    assert resident_warps(Function("k", "machine", **bounds), target, 32) == warps
    assert occupancy_of(Kernel("k", b"", 32, **bounds), target).warps == warps


def test_each_step_is_the_most_registers_for_its_warps():
    steps = occupancy_steps(Function("k", "machine"), TARGETS["sm_90"], 72)
    assert steps == {32: 64, 40: 48, 48: 40, 56: 36, 64: 32, 72: 28}
