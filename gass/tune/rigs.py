"""A rig runs builds of one kernel on one launch. It is sent to wherever the GPU is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Final

import numpy as np

from gass.cubin.reader import read_cubin
from gass.runtime.arguments import Array
from gass.runtime.gpu import find_gpu
from gass.runtime.launch import launch
from gass.runtime.stopwatch import Stopwatch
from gass.runtime.tensor_map import unmapped
from gass.tune.launch import Launch

MODEL: Final = "model"
"""The name of the device where there is no GPU."""
_MOST_LOADED: Final = 512


@dataclass
class Rig:
    """The simulator gives results, and no times."""

    isolated: ClassVar[bool] = False
    """Whether a fault can spoil the process that it happens in."""
    original: bytes
    kernel: str
    launch: Launch

    def device(self) -> str:
        return MODEL

    def results(self, cubin: bytes, trial: int) -> dict[int, Array]:
        """The arrays, by argument number, after a run on `launch.inputs(trial)`."""
        args = self.launch.inputs(trial)
        self.run(cubin, args)
        arrays = enumerate(map(unmapped, args))
        return {index: arg for index, arg in arrays if isinstance(arg, np.ndarray)}

    def run(self, cubin: bytes, args: Sequence[object]) -> None:
        given, where = self.launch, "gpu" if isinstance(self, GpuRig) else "sim"
        launch(cubin, self.kernel, given.grid, given.block, args, given.shared_bytes, where)

    def milliseconds(self, cubins: Sequence[bytes], rounds: int) -> list[list[float]]:
        """Each build's time in each round. Within a round, the builds take turns."""
        raise NotImplementedError("the simulator has no clock")


@dataclass
class GpuRig(Rig):
    isolated: ClassVar[bool] = True
    _watch: Stopwatch | None = field(default=None, init=False)
    _loaded: int = field(default=0, init=False)

    def device(self) -> str:
        return str(find_gpu(read_cubin(self.original).target).name)

    def milliseconds(self, cubins: Sequence[bytes], rounds: int) -> list[list[float]]:
        watch = self.open()
        self._loaded += len(cubins)
        return watch.milliseconds(list(map(watch.load, cubins)), rounds)

    def open(self) -> Stopwatch:
        """With the launch's inputs on the GPU."""
        if self._watch and self._loaded > _MOST_LOADED:  # closing is what unloads the builds
            self._watch.__exit__()
            self._watch = None
        if self._watch is None:
            image, given = read_cubin(self.original), self.launch
            self._watch, self._loaded = (
                Stopwatch(
                    image, self.kernel, given.grid, given.block, given.args, given.shared_bytes
                ),
                0,
            )
            self._watch.results(self._watch.load(self.original))  # this uploads the inputs
        return self._watch
