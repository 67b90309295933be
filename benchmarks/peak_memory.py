"""`python -m benchmarks.peak_memory gass|ptxas FILE ARCH [FLAG ...]`: one compile's peak, in KiB.

The flags are `--fmad` and `--relaxed-atomics`.

gass and its LLVM process are alive together, so their peaks are added. The baseline's steps run one
after another, so its peak is the greater of LLVM's and ptxas's.
"""

import re
import resource
import sys
from pathlib import Path


def _peak_kib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1])


def _with_gass(source, arch, **options):
    import gass
    from gass.frontend.llvm import worker

    gass.compile(source, arch, **options)
    return _peak_kib("self") + _peak_kib(worker._child.process.pid)


def _with_ptxas(source, arch, fmad, relaxed_atomics):
    from gass.compare import baseline

    baseline.build(source, arch, fmad, relaxed_atomics)
    return max(_peak_kib("self"), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)


if __name__ == "__main__":
    side, file, arch, *flags = sys.argv[1:]
    measure = {"gass": _with_gass, "ptxas": _with_ptxas}[side]
    options = {"fmad": "--fmad" in flags, "relaxed_atomics": "--relaxed-atomics" in flags}
    print(measure(Path(file).read_bytes(), arch, **options))
