"""Assemble sgemm.sass and check it. On a GPU, also time it against cuBLAS, through PyTorch.

python examples/sgemm.py [n]
"""

import statistics
import sys
from pathlib import Path

import numpy as np

import gass

SOURCE = Path(__file__).with_name("sgemm.sass")
TILE, THREADS = 128, 256


def check(assembly):
    """A small product whose three sizes differ, on a GPU if there is one."""
    m, n, k = 256, 128, 48
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((k, m), "f4"), rng.standard_normal((k, n), "f4")
    c = np.zeros((m, n), "f4")
    where = gass.launch(assembly, "sgemm", (n // TILE, m // TILE), THREADS, [a, b, c, m, n, k])
    np.testing.assert_allclose(c, a.T.astype(float) @ b, atol=1e-4)
    print(f"{m} x {n} x {k} is right {'on the GPU' if where == 'gpu' else 'in the simulator'}")


def launcher(cubin, n, tensors):
    """A function that starts the kernel without waiting. gass.launch would load it every time."""
    from cuda.bindings import driver

    def ok(result):
        status, *values = result
        if status != driver.CUresult.CUDA_SUCCESS:
            sys.exit(f"the GPU reported {status.name}")
        return values[0] if values else None

    kernel = ok(driver.cuModuleGetFunction(ok(driver.cuModuleLoadData(cubin)), b"sgemm"))
    values = np.array([*(tensor.data_ptr() for tensor in tensors), n, n, n], np.uint64)
    shape = (n // TILE, n // TILE, 1, THREADS, 1, 1)

    def start():
        table = np.array([values.ctypes.data + 8 * i for i in range(len(values))], np.uint64)
        ok(driver.cuLaunchKernel(kernel, *shape, 0, 0, table.ctypes.data, 0))

    return start


def milliseconds(torch, work, repeats=10):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    start.record()
    for _ in range(repeats):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / repeats


def race(torch, assembly, n):
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = (torch.randn(n, n, device="cuda") for _ in range(2))
    ours, theirs = torch.zeros_like(a), torch.zeros_like(a)
    rivals = {
        "gass": launcher(assembly.cubin, n, (a, b, ours)),
        "cuBLAS": lambda: torch.mm(a.T, b, out=theirs),
    }
    # The two take turns, so that both meet the same clock speeds.
    rounds = [[milliseconds(torch, work) for work in rivals.values()] for _ in range(7)]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-6 * n)
    print(f"n = {n} agrees with cuBLAS on {torch.cuda.get_device_name()}")
    medians = [statistics.median(times) for times in zip(*rounds)]
    for name, time in zip(rivals, medians):
        print(f"{name:7} {time:7.3f} ms  {2 * n**3 / time / 1e9:5.1f} TFLOP/s")
    print(f"gass runs at {medians[1] / medians[0]:.3f} times the speed of cuBLAS")


def main():
    size = sys.argv[1] if len(sys.argv) > 1 else "4096"
    if not size.isdecimal() or not int(size) or int(size) % TILE:
        sys.exit(f"n must be a multiple of {TILE}")
    try:
        import torch
    except ImportError:
        torch = None
    if torch is None or not torch.cuda.is_available():
        check(gass.assemble(SOURCE))
        print("timing needs a GPU and PyTorch")
        return
    major, minor = torch.cuda.get_device_capability()
    assembly = gass.assemble(SOURCE, arch=f"sm_{major}{minor}")
    check(assembly)
    race(torch, assembly, int(size))


if __name__ == "__main__":
    try:
        main()
    except gass.GassError as error:
        sys.exit(str(error))
