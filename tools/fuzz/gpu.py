"""Running compiled batches on a GPU, and keeping them in a folder until there is one.

No module is launched until nvdisasm has decoded it. The launches happen in a child process,
since a fault ruins its CUDA context and a hang must be ended from outside.
"""

from __future__ import annotations

import json
import lzma
import math
import multiprocessing
import re
import subprocess
import tempfile
import time
from collections import ChainMap, Counter, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Final

import numpy as np

import gass
from gass.cubin.reader import read_cubin
from gass.runtime import gpu as driver
from tools.fuzz.campaign import Compiled, Failure, Launch, digest
from tools.fuzz.inputs import inputs_for
from tools.support.nvidia import tool

_FORMAT: Final = 2
MODULES_PER_FILE: Final = 25
_MODULES_PER_LISTING: Final = 12
"""nvdisasm is slow to start, and its time grows faster than its input."""
_START_METHOD: Final = "spawn"
"""A forked child cannot use a driver that its parent has opened."""
_START_SECONDS: Final = 60
_KERNEL_SECONDS: Final = 10
_MOST_FAULTS: Final = 10
_MOST_HANGS: Final = 2


def save(folder: Path, modules: Sequence[Compiled]) -> None:
    """Add a file to the folder. Seeds stand for the inputs, and digests for the outputs."""
    entries = [[m.label, m.arch, len(m.cubin), m.launches] for m in modules]
    index = json.dumps({"format": _FORMAT, "modules": entries}).encode()
    data = b"".join([index, b"\n", *(module.cubin for module in modules)])
    words = {"id": lzma.FILTER_LZMA2, "preset": 4, "lc": 0, "lp": 4, "pb": 4}  # of 16 bytes
    folder.mkdir(parents=True, exist_ok=True)
    name = f"{modules[0].label}-{modules[0].launches[0].seed}.xz"
    (folder / name).write_bytes(lzma.compress(data, filters=[words]))


def load(folder: Path) -> Iterator[Compiled]:
    for path in sorted(folder.glob("*.xz")):
        head, _, cubins = lzma.decompress(path.read_bytes()).partition(b"\n")
        index, start = json.loads(head), 0
        if index["format"] != _FORMAT:
            raise gass.GassError(f"{path} has format {index['format']}, not {_FORMAT}")
        for label, arch, size, launches in index["modules"]:
            yield Compiled(
                label, arch, cubins[start : start + size], [Launch(*x) for x in launches]
            )
            start += size


def undecodable(modules: Sequence[Compiled], jobs: int) -> dict[int, Failure]:
    """nvdisasm's complaints, by the module's place in the list."""

    def complaints(start: int) -> dict[int, Failure]:
        group = modules[start : start + _MODULES_PER_LISTING]
        return {
            at: Failure(module.label, module.launches[0].seed, "batch undecodable", said)
            for at, module in enumerate(group if _decode(group) else (), start)
            if (said := _decode([module]))
        }

    with ThreadPoolExecutor(jobs) as pool:
        return dict(ChainMap(*pool.map(complaints, range(0, len(modules), _MODULES_PER_LISTING))))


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
    return said.strip() or "nvdisasm failed"


@dataclass
class Launcher:
    """It gives up after a few faults or hangs, each of which costs a new process."""

    jobs: int = 1
    deadline: float = math.inf
    """By `time.monotonic`."""
    launched: Counter[str] = field(default_factory=Counter)
    """By label."""
    _mishaps: Counter[str] = field(default_factory=Counter)

    def _goes_on(self) -> bool:
        worn = self._mishaps["GPU fault"] >= _MOST_FAULTS or self._mishaps["hang"] >= _MOST_HANGS
        return not worn and time.monotonic() < self.deadline

    def launch(self, modules: Sequence[Compiled]) -> list[Failure]:
        refused = undecodable(modules, self.jobs) if self._goes_on() else {}
        sound = (module for at, module in enumerate(modules) if at not in refused)
        pending = deque((module, launch) for module in sound for launch in module.launches)
        failures = list(refused.values())
        while pending and self._goes_on():
            with closing(_verdicts([(m.cubin, launch) for m, launch in pending])) as verdicts:
                for verdict in verdicts:
                    module, launch = pending.popleft()
                    self.launched[module.label] += 1
                    if verdict:
                        failures.append(Failure(module.label, launch.seed, *verdict))
                        self._mishaps[verdict[0]] += 1
                    if not self._goes_on():
                        break
        return failures


def _verdicts(kernels: list[tuple[bytes, Launch]]) -> Generator[tuple[str, str] | None, None, None]:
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


def _launch_each(kernels: list[tuple[bytes, Launch]], verdicts: Connection) -> None:
    call = driver.call
    try:
        device = driver.find_gpu(read_cubin(kernels[0][0]).target).device
        call("cuCtxPushCurrent", driver._primary_context(int(device)))
    except gass.GassError as error:
        verdicts.send(error)
        return
    sample = inputs_for(0)
    table, out = (int(call("cuMemAlloc", array.nbytes)) for array in (sample.table, sample.out))
    pointers = [address.to_bytes(8, "little") for address in (table, out, out)]
    loaded, module = None, None
    for cubin, (seed, grid, block, right) in kernels:
        inputs = inputs_for(seed)
        result = np.empty_like(inputs.out)
        values = [np.frombuffer(value, np.uint8) for value in pointers + inputs.by_value]
        parameters = np.array([value.ctypes.data for value in values], np.uint64)
        try:
            if cubin is not loaded:
                if loaded:
                    call("cuModuleUnload", module)
                loaded, module = cubin, call("cuModuleLoadData", cubin)
            function = call("cuModuleGetFunction", module, f"k{seed}".encode())
            for address, array in ((table, inputs.table), (out, inputs.out)):
                call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
            shape = grid, 1, 1, block, 1, 1
            call("cuLaunchKernel", function, *shape, 0, 0, parameters.ctypes.data, 0)
            call("cuCtxSynchronize")
            call("cuMemcpyDtoH", result.ctypes.data, out, result.nbytes)
        except gass.LaunchError as error:
            verdicts.send(("GPU fault", str(error)))
            return
        verdicts.send(None if digest(result) == right else ("wrong result", "on the GPU"))
