"""Compile saxpy.ll, run it and check it: on the GPU if that is an sm_86 or sm_89, else simulated.

python examples/saxpy.py [ARCH]
"""

import sys
from pathlib import Path

import numpy as np

import gass

module = gass.compile(Path(__file__).with_name("saxpy.ll"), *sys.argv[1:2])

n = 1000
x, y = np.arange(n, dtype=np.float32), np.ones(n, np.float32)
where = gass.launch(module, "saxpy", grid=4, block=256, args=[np.int32(n), np.float32(2), x, y])

np.testing.assert_array_equal(y, 2 * x + 1)
place = "on the GPU" if where == "gpu" else "in the simulator"
print(f"saxpy for {module.arch} uses {module.kernels['saxpy'].registers} registers.")
print(f"It ran {place}, and all {n} results are right.")
