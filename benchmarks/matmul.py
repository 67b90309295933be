"""Square f16 matmuls on Hopper beside cuBLAS, with fusion, without each pass, and through ptxas.

`build` needs no GPU. `time` needs PyTorch and Triton, and compiles none of gass's kernels.
"""

import sys
from functools import partial

from benchmarks import contest
from benchmarks.contest import Entry
from benchmarks.prebuilt import Variant, name_of
from benchmarks.tile_tables import ABLATED_SIZE, EPILOGUE, TWO_KERNELS
from gass.isa.target import TARGETS
from gass.tile.compiler import compile
from gass.tile.devices import typical_device
from gass.tile.lower.passes import PASSES
from gass.tile.problems import Matmul

SIZES = range(1024, 8193, 1024)
FUSED_SIZES = (1024, 2048, 4096)
ARCHS = {"wgmma": "sm_90a", "mma.sync": "sm_90"}
CASES = {
    **{f"square {size}": size for size in SIZES},
    **{f"fused {size}": size for size in FUSED_SIZES},
    **{f"passes {path}": ABLATED_SIZE for path in ARCHS},
}


def variants(candidates=False):
    for case, size in CASES.items():
        kind, detail = case.split()
        arch = ARCHS.get(detail, "sm_90a")
        fusion = {"epilogue": "relu", "extras": (("f16", (1, size)),), "biased": True}
        problem = Matmul(size, size, size, **(fusion if kind == "fused" else {}))
        usual, *others = problem.choices(typical_device(TARGETS[arch]))
        yield Variant(case, "gass", problem, usual, arch)
        if kind != "fused":
            yield Variant(case, "ptxas", problem, usual, arch, by_ptxas=True)
        else:
            yield Variant(case, "without early-loads", problem, usual.but(disable=("early-loads",)))
        if kind == "passes":
            yield from _ablations(case, problem, usual, arch)
        elif candidates:
            yield from (Variant(case, name_of(each, usual), problem, each) for each in others)


def _ablations(case, problem, usual, arch):
    """A large accumulator that is not hoisted overflows the registers, so it gets less."""
    small = usual.but(tile=(128, 128, usual.options.tile[2]))
    for name in (name for name, step in PASSES.items() if step.optional):
        base = small if name == "hoist-accumulators" else usual
        title = f"without {name}" + f", {name_of(base, usual)}" * (base != usual)
        without = base.but(disable=(name,))
        if _llvm(problem, without, arch) != _llvm(problem, base, arch):
            yield Variant(case, title, problem, without, arch)
    if small != usual:
        yield Variant(case, name_of(small, usual), problem, small, arch)


def _llvm(problem, choice, arch):
    return compile(problem.program(choice), arch, choice.options).llvm


def enter(case):
    import torch

    size = CASES[case]
    a, b, c = (torch.randn(size, size, device=contest.DEVICE).half() for _ in range(3))
    expected, product = a.float() @ b.float(), partial(torch.matmul, a, b, out=c)
    if not case.startswith("fused"):
        rounds = 9 if case.startswith("passes") else 25  # without some passes it is very slow
        return Entry([a, b], c, expected, 2 * size**3, {"cuBLAS": product}, rounds)

    from benchmarks.triton_kernels import bias_relu

    bias = (torch.randn(size, device=contest.DEVICE) * size**0.5).half()  # as large as the sums
    baselines = {
        TWO_KERNELS: lambda: bias_relu(product(), bias),
        EPILOGUE: partial(torch._addmm_activation, bias, a, b),
    }
    return Entry([a, b, bias], c, (expected + bias).relu(), 2 * size**3, baselines)


if __name__ == "__main__":
    sys.exit(contest.main("matmul", sys.modules[__name__]))
