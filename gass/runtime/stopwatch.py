"""Run and time several builds of one kernel on the same GPU buffers.

A GPU's clock drifts with its temperature, so the builds take turns. Before each launch a large
buffer is cleared. That empties the L2 cache, and keeps the GPU busy while the launch is queued, so
the host's time is not counted.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Final, Self

import numpy as np

from gass.cubin.image import Image
from gass.cubin.reader import read_cubin
from gass.runtime.arguments import Arguments, Array, HostPointer
from gass.runtime.gpu import Session, call, find_gpu
from gass.runtime.launch import check_launch
from gass.runtime.tensor_map import unmapped

ROUNDS: Final = 25
_WARM_UP_ROUNDS: Final = 3
_FLUSH_BYTES: Final = 256 << 20  # more than any L2 cache


class Stopwatch:
    """One launch's buffers on the GPU. The caller's arrays are never written."""

    def __init__(
        self,
        image: Image,
        kernel: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[object],
        shared_bytes: int = 0,
    ) -> None:
        entry, self._grid, self._block, self._shared_bytes = check_launch(
            image, kernel, grid, block, shared_bytes
        )
        self._kernel, self._args, self._arguments = kernel, args, Arguments(entry, args)
        self.gpu = find_gpu(image.target, self._arguments)
        with ExitStack() as cleanup:
            self._session = Session(self.gpu, self._arguments, cleanup)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def load(self, cubin: bytes) -> Any:
        """A handle for one build of the kernel."""
        check_launch(read_cubin(cubin), self._kernel, self._grid, self._block, self._shared_bytes)
        return self._session.load(cubin, self._kernel, self._shared_bytes)

    def results(self, function: Any) -> dict[int, Array]:
        """Each array argument, by its number, after one run on the launch's own inputs."""
        self._session.upload()
        self._start(function)
        call("cuCtxSynchronize")
        found, args = {}, map(unmapped, self._args)
        for index, (arg, value) in enumerate(zip(args, self._arguments.values)):
            if isinstance(arg, np.ndarray) and isinstance(value, HostPointer) and value.size:
                found[index] = after = np.empty(arg.shape, arg.dtype.newbyteorder("="))
                address = self._session.addresses[value.buffer] + value.offset
                call("cuMemcpyDtoH", after.ctypes.data, address, value.size)
        return found

    def milliseconds(self, functions: Sequence[Any], rounds: int = ROUNDS) -> list[list[float]]:
        return take_turns([partial(self._start, function) for function in functions], rounds)

    def _start(self, function: Any) -> None:
        self._session.start(function, self._grid, self._block, self._shared_bytes)


def take_turns(
    starts: Sequence[Callable[[], object]], rounds: int = ROUNDS, flushes: int = 1
) -> list[list[float]]:
    """The milliseconds, in each round, of the work that each call puts on the default stream.

    More `flushes` hide more of the host's time, for calls that are slow to queue their work.
    """
    flush = call("cuMemAlloc", _FLUSH_BYTES)
    before, after = call("cuEventCreate", 0), call("cuEventCreate", 0)
    samples: list[list[float]] = [[] for _ in starts]
    warm_up = min(_WARM_UP_ROUNDS, (rounds + 2) // 3)  # a quick look must stay quick
    for _ in range(warm_up + rounds):
        for start, times in zip(starts, samples):
            for _ in range(flushes):
                call("cuMemsetD8Async", flush, 0, _FLUSH_BYTES, 0)
            call("cuEventRecord", before, 0)
            start()
            call("cuEventRecord", after, 0)
            call("cuEventSynchronize", after)
            times.append(float(call("cuEventElapsedTime", before, after)))
    call("cuMemFree", flush)
    for event in (before, after):
        call("cuEventDestroy", event)
    return [times[warm_up:] for times in samples]


def summarise(samples: Sequence[float]) -> dict[str, float]:
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return {"median": median, "lower_quartile": low, "upper_quartile": high}
