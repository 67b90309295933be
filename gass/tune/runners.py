"""A runner launches builds of one kernel on one launch. It is sent to wherever the GPU is."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import ClassVar, Final

from gass.cubin.reader import read_cubin
from gass.runtime.arguments import Array
from gass.runtime.gpu import find_gpu
from gass.runtime.launch import Launch, launch
from gass.runtime.stopwatch import Stopwatch
from gass.tune.launch import arrays_of, differing, trial_inputs

MODEL: Final = "model"
"""The name of the device where there is no GPU."""
_MOST_LOADED: Final = 512


@dataclass
class Runner:
    """The simulator gives results, and no times."""

    isolated: ClassVar[bool] = False
    """Whether a fault can spoil the process that it happens in."""
    original: bytes
    kernel: str
    launch: Launch
    _drawn: dict[int, list[object]] = field(default_factory=dict, init=False)
    """The latest trial's inputs. Large random arrays take far longer to draw than to copy."""

    def device(self) -> str:
        return MODEL

    def results(self, cubin: bytes, trial: int) -> dict[int, Array]:
        """The arrays that a run on a trial's inputs changes, by argument number."""
        if trial not in self._drawn:
            self._drawn = {trial: trial_inputs(self.launch, trial)}
        args = deepcopy(self._drawn[trial])
        self.run(cubin, args)
        after = arrays_of(args)
        return {index: after[index] for index in differing(after, arrays_of(self._drawn[trial]))}

    def run(self, cubin: bytes, args: Sequence[object]) -> None:
        given, where = self.launch, "gpu" if isinstance(self, GpuRunner) else "sim"
        launch(cubin, self.kernel, given.grid, given.block, args, given.shared_bytes, where)

    def milliseconds(self, cubins: Sequence[bytes], rounds: int) -> list[list[float]]:
        """Each build's time in each round. Every round runs them all."""
        raise NotImplementedError("the simulator has no clock")


@dataclass
class GpuRunner(Runner):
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
            self._watch = Stopwatch(read_cubin(self.original), self.kernel, self.launch)
            self._loaded = 0
            self._watch.results(self._watch.load(self.original))  # this uploads the inputs
        return self._watch
