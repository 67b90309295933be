import numpy as np
import pytest

import gass
from gass.runtime.gpu import local_target

KERNEL = """
define ptx_kernel void @k(ptr %counters, ptr %values, ptr %tickets) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %at = getelementptr i32, ptr %values, i32 %t
  %v = load i32, ptr %at
  %largest = getelementptr i32, ptr %counters, i32 1
  %sum = getelementptr i32, ptr %counters, i32 2
  atomicrmw max ptr %largest, i32 %v monotonic
  atomicrmw add ptr %sum, i32 %v monotonic
  %chosen = icmp sgt i32 %v, 0
  br i1 %chosen, label %draw, label %done
draw:
  %ticket = atomicrmw add ptr %counters, i32 3 monotonic
  %mine = getelementptr i32, ptr %tickets, i32 %t
  store i32 %ticket, ptr %mine
  br label %done
done:
  ret void
}
"""


@pytest.mark.parametrize("machine", ["sm_75", "sm_90", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_one_lane_acts_for_the_warp(machine):
    module = gass.compile(KERNEL, local_target().name if machine == "gpu" else machine)
    assert "SHFL.IDX" in module.sass
    assert ("REDUX" in module.sass) == (module.arch != "sm_75")

    values = np.random.default_rng(0).integers(-999, 999, 100, np.int32)
    counters, tickets = np.array([10, -5000, 0], np.int32), np.zeros_like(values)
    device = "gpu" if machine == "gpu" else "sim"
    gass.launch(module, "k", 1, len(values), [counters, values, tickets], device=device)
    drawn = np.count_nonzero(values > 0)
    assert counters.tolist() == [10 + 3 * drawn, values.max(), values.sum()]
    assert sorted(tickets[values > 0]) == list(range(10, 10 + 3 * drawn, 3))
