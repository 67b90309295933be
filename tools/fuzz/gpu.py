"""Running compiled batches on a GPU, and keeping them in a folder until there is one.

Nothing is launched until nvdisasm has decoded all of it. The launches happen in a child process,
since a fault ruins its CUDA context and a hang must be ended from outside.
"""

from __future__ import annotations

import json
import lzma
import multiprocessing
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Final

import numpy as np

import gass
from gass.cubin.reader import read_cubin
from gass.runtime import gpu as driver
from tests.support.nvidia import tool
from tools.fuzz.campaign import Compiled, Failure, digest, shape_of
from tools.fuzz.inputs import inputs_for

_FORMAT: Final = 1
MODULES_PER_FILE: Final = 25
_MODULES_PER_LISTING: Final = 12
"""nvdisasm is slow to start, and its time grows faster than its input."""
_START_METHOD: Final = "spawn"
"""A forked child cannot use a driver that its parent has opened."""
_START_SECONDS: Final = 60
_KERNEL_SECONDS: Final = 10
_MOST_FAULTS: Final = 10


def save(folder: Path, modules: Sequence[Compiled]) -> None:
    """Add a file to the folder. Seeds stand for the inputs, and digests for the outputs."""
    index = {"format": _FORMAT, "modules": [[len(m.cubin), m.digests] for m in modules]}
    data = b"".join([json.dumps(index).encode(), b"\n", *(module.cubin for module in modules)])
    words = {"id": lzma.FILTER_LZMA2, "preset": 4, "lc": 0, "lp": 4, "pb": 4}  # of 16 bytes
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{min(modules[0].digests)}.xz").write_bytes(lzma.compress(data, filters=[words]))


def load(folder: Path) -> Iterator[Compiled]:
    for path in sorted(folder.glob("*.xz")):
        head, _, cubins = lzma.decompress(path.read_bytes()).partition(b"\n")
        index, start = json.loads(head), 0
        if index["format"] != _FORMAT:
            raise gass.GassError(f"{path} has format {index['format']}, not {_FORMAT}")
        for size, digests in index["modules"]:
            yield Compiled(cubins[start : start + size], {int(s): d for s, d in digests.items()})
            start += size


def undecodable(modules: Sequence[Compiled], jobs: int) -> list[str]:
    """nvdisasm's complaints."""
    starts = range(0, len(modules), _MODULES_PER_LISTING)
    with ThreadPoolExecutor(jobs) as pool:
        groups = (modules[start : start + _MODULES_PER_LISTING] for start in starts)
        return [complaint for complaint in pool.map(_decode, groups) if complaint]


def _decode(modules: Sequence[Compiled]) -> str | None:
    images = [read_cubin(module.cubin) for module in modules]
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(kernel.code for image in images for kernel in image.kernels.values()))
        file.flush()
        arch = max(image.target.name for image in images).replace("sm_", "SM")
        command = [tool("nvdisasm"), "--no-dataflow", "-b", arch, file.name]
        done = subprocess.run(command, capture_output=True, text=True)
    odd = re.search(r"INVALID|\?\?\?", done.stdout)
    if done.returncode == 0 and not odd:
        return None
    said = done.stdout[max(0, odd.start() - 60) : odd.end() + 60] if odd else done.stderr[:300]
    return f"seeds {min(modules[0].digests)} to {max(modules[-1].digests)}: {said.strip()}"


def launch_all(modules: Sequence[Compiled]) -> tuple[int, list[Failure]]:
    """How many kernels were launched, and which failed. A hang ends the run."""
    pending = [(module.cubin, *entry) for module in modules for entry in module.digests.items()]
    launched, faults, failures = 0, 0, []
    while launched < len(pending) and faults < _MOST_FAULTS:
        for verdict in _verdicts(pending[launched:]):
            if verdict:
                failures.append(Failure(pending[launched][1], *verdict))
            launched += 1
        faults = _MOST_FAULTS if failures and failures[-1].kind == "hang" else faults + 1
    return launched, failures


def _verdicts(kernels: list[tuple[bytes, int, str]]) -> Iterator[tuple[str, str] | None]:
    """What one child says of each kernel, until one of them stops it."""
    context = multiprocessing.get_context(_START_METHOD)
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_launch_each, args=(kernels, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        for at in range(len(kernels)):
            if not ours.poll(_KERNEL_SECONDS if at else _START_SECONDS):
                yield "hang", "the kernel did not finish"
                return
            verdict = ours.recv()
            if isinstance(verdict, Exception):
                raise verdict
            yield verdict
            if verdict and verdict[0] == "GPU fault":
                return
    finally:
        child.kill()
        child.join()


def _launch_each(kernels: list[tuple[bytes, int, str]], verdicts: Connection) -> None:
    call = driver.call
    try:
        device = driver.find_gpu(read_cubin(kernels[0][0]).target).device
        call("cuCtxPushCurrent", driver._primary_context(int(device)))
    except gass.GassError as error:
        verdicts.send(error)
        return
    sample = inputs_for(kernels[0][1])
    table, out = (int(call("cuMemAlloc", array.nbytes)) for array in (sample.table, sample.out))
    pointers = [address.to_bytes(8, "little") for address in (table, out, out)]
    loaded, module = None, None
    for cubin, seed, right in kernels:
        inputs = inputs_for(seed)
        result = np.empty_like(inputs.out)
        values = [np.frombuffer(value, np.uint8) for value in pointers + inputs.by_value]
        parameters = np.array([value.ctypes.data for value in values], np.uint64)
        try:
            if cubin is not loaded:
                if loaded:
                    call("cuModuleUnload", module)
                loaded, module = cubin, call("cuModuleLoadData", cubin)
                image = read_cubin(cubin)
            function = call("cuModuleGetFunction", module, f"k{seed}".encode())
            for address, array in ((table, inputs.table), (out, inputs.out)):
                call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
            grid, block = shape_of(image, seed)
            shape = grid, 1, 1, block, 1, 1
            call("cuLaunchKernel", function, *shape, 0, 0, parameters.ctypes.data, 0)
            call("cuCtxSynchronize")
            call("cuMemcpyDtoH", result.ctypes.data, out, result.nbytes)
        except gass.LaunchError as error:
            verdicts.send(("GPU fault", str(error)))
            return
        verdicts.send(None if digest(result) == right else ("wrong result", "on the GPU"))
