"""Run and time several builds of one kernel on the same GPU buffers.

A GPU's clock drifts with its temperature, so the builds' runs are interleaved. Before each launch a
large buffer is cleared. That empties the L2 cache, and keeps the GPU busy while the launch is
queued, so the host's time is not counted.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Final, Self

import numpy as np

from gass.cubin.image import Image
from gass.runtime.arguments import Arguments, Array, HostPointer
from gass.runtime.cubins import image_of
from gass.runtime.gpu import Function, Session, call, copy_from_gpu, find_gpu
from gass.runtime.launch import Launch, check_launch
from gass.runtime.tensor_map import unmapped

ROUNDS: Final = 25
_WARM_UP_ROUNDS: Final = 3
_FLUSH_BYTES: Final = 256 << 20  # more than any L2 cache


class Stopwatch:
    """One launch's buffers on the GPU. The caller's arrays are never written."""

    def __init__(self, image: Image, kernel: str, launch: Launch) -> None:
        entry, self._grid, self._block, self._shared_bytes = check_launch(
            image, kernel, launch.grid, launch.block, launch.shared_bytes
        )
        self._kernel, self._args = kernel, launch.args
        self._arguments = Arguments(entry, launch.args)
        self.gpu = find_gpu(image.target, self._arguments)
        with ExitStack() as cleanup:
            self._session = Session(self.gpu, self._arguments, cleanup)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def load(self, cubin: bytes) -> Function:
        """One build of the kernel."""
        check_launch(image_of(cubin), self._kernel, self._grid, self._block, self._shared_bytes)
        return self._session.load(cubin, self._kernel, self._shared_bytes)

    def results(self, function: Function) -> dict[int, Array]:
        """Each array argument, by its number, after one run on the launch's own inputs."""
        self._session.upload()
        self._bind(function)()
        call("cuCtxSynchronize")
        found, args = {}, map(unmapped, self._args)
        for index, (arg, value) in enumerate(zip(args, self._arguments.values)):
            if isinstance(arg, np.ndarray) and isinstance(value, HostPointer) and value.size:
                after = np.empty(arg.shape, arg.dtype.newbyteorder("="))
                address = self._session.addresses[value.buffer] + value.offset
                found[index] = copy_from_gpu(after, address)
        return found

    def milliseconds(
        self, functions: Sequence[Function], rounds: int = ROUNDS
    ) -> list[list[float]]:
        return time_interleaved(list(map(self._bind, functions)), rounds)

    def _bind(self, function: Function) -> Callable[[], None]:
        return function.bind(self._grid, self._block, self._session.parameters)


def time_interleaved(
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
