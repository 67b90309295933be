"""Print the least distances between dependent instructions in ptxas's code, beside the tables'.

    python -m tools.mine_latencies sm_86 [KERNELS]

The code is the corpus's baseline, and KERNELS random ones made to leave ptxas no slack. A cell
reads `mined`, or `mined/table` where the two differ. A table's figure above the mined one would
reject ptxas's code. One below it needs another source: the mined figure is only an upper bound.
"""

import sys
from collections import defaultdict
from functools import cache

from gass.cubin.reader import read_cubin
from gass.isa.target import target_named
from gass.isa.timing import PORTS, timing_for
from gass.verify.distances import Rule, Rules, shortfalls
from gass.verify.program import DecodedKernel
from tools.corpus import cases
from tools.dependent_ptx import dependent_ptx
from tools.support.nvidia import baseline_of, ptxas

_REACH = 26
_RECORDED = ("sm_86", "sm_90")  # the targets that the whole corpus builds for


@cache
def ptxas_images(arch, kernels):
    mixes = ptxas(dependent_ptx(target_named(arch).sm, kernels=kernels), arch, "-O3")
    recorded = cases(None if arch in _RECORDED else "core", arch)
    return [read_cubin(data) for data in (mixes, *(baseline_of(each, arch) for each in recorded))]


def least_distances(images, rules=Rules._fields):
    """The least distance seen, by (rule, register file, earlier kind, later kind)."""
    # Under rules that nothing can satisfy, every dependence within reach is a shortfall.
    far = [[_REACH] * len(PORTS)] * len(PORTS)
    strict = Rules(*(Rule(name, far, _REACH * (name in rules)) for name in Rules._fields))
    least = {}
    for image in images:
        for kernel in image.kernels.values():
            for gap in shortfalls(DecodedKernel(kernel, image.target), strict):
                key = gap.kind, *PORTS[gap.ports[0]], PORTS[gap.ports[1]][1]
                least[key] = min(least.get(key, gap.found), gap.found)
    return least


def tabled(arch, rule, file, earlier, later):
    matrix = getattr(timing_for(target_named(arch)), rule)
    return matrix[PORTS.index((file, earlier))][PORTS.index((file, later))]


def main(arch, kernels=400):
    tables = defaultdict(dict)
    for key, mined in least_distances(ptxas_images(arch, int(kernels))).items():
        ours = tabled(arch, *key)
        tables[key[:2]][key[2:]] = str(mined) if mined == ours else f"{mined}/{ours}"
    for (rule, file), cells in sorted(tables.items()):
        rows, columns = (sorted({pair[side] for pair in cells}) for side in (0, 1))
        print(f"\n{rule}\n{file:8}" + "".join(f"{column:>8}" for column in columns))
        for row in rows:
            print(f"{row:8}" + "".join(f"{cells.get((row, c), '.'):>8}" for c in columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
