"""How fast does the bulk path's code run, beside that of `ptxas -O3`?

    python -m benchmarks.bulk_run

It needs a GPU, and the first run waits over a minute for ptxas. The exit status is 1 if the results
differ in any bit, or the goal is missed.
"""

import sys

import numpy as np

from benchmarks.bulk import NARROW, OPERATIONS
from benchmarks.networks import KERNEL, Network
from benchmarks.variants import require_legal
from gass.cubin.reader import read_cubin
from gass.runtime.gpu import find_gpu, local_target
from gass.runtime.launch import Launch
from gass.runtime.stopwatch import Stopwatch
from tools.support.nvidia import baseline_from_ptx

THREADS = 1 << 18
LEAST_SPEED = 0.8


def main():
    target = local_target()
    if target is None:
        return "this benchmark needs an NVIDIA GPU"
    network = Network(OPERATIONS, NARROW)
    cubin = bytes(network.graph().compile(target.name).cubin)
    require_legal([cubin])
    baseline = baseline_from_ptx(network.ptx(), target.name)
    with Stopwatch(read_cubin(cubin), KERNEL, Launch(*network.launch(THREADS))) as watch:
        kernels = [watch.load(cubin), watch.load(baseline)]
        if not np.array_equal(*(watch.results(kernel)[1] for kernel in kernels)):
            return "the two builds give different results"
        ours, theirs = np.median(watch.milliseconds(kernels), axis=1)
    print(f"{find_gpu(target).name}: gass {ours:.3f} ms, ptxas -O3 {theirs:.3f} ms")
    return int(theirs / ours < LEAST_SPEED)


if __name__ == "__main__":
    sys.exit(main())
