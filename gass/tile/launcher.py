"""Hand a tile kernel to the runtime, with the tensor maps and the grid that it was emitted for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, Final, Literal

from numpy.typing import NDArray

from gass.cubin.reader import read_cubin
from gass.runtime.arrays import LibraryArray
from gass.runtime.gpu import Function, Module, Parameters, current_context
from gass.runtime.launch import launch
from gass.runtime.tensor_map import TensorMap, tiling_of
from gass.tile.devices import choose_device
from gass.tile.emit.kernel import Emitted
from gass.tile.ir import BYTES, Program

_CACHED_BINDINGS: Final = 32
"""A framework's allocator soon gives out the same addresses again."""


class Launcher:
    def __init__(self, program: Program, emitted: Emitted, cubin: bytes) -> None:
        self._program, self._emitted, self._cubin = program, emitted, cubin
        self._functions: dict[int, Function] = {}
        """By context. They stay loaded."""
        self._bound = lru_cache(_CACHED_BINDINGS)(lambda _gpu, *where: self.bind(*where))

    def start(self, arrays: Sequence[LibraryArray], device: str) -> Literal["gpu", "sim"]:
        """On dense arrays in one memory. On a GPU's, the kernel is only queued on their stream."""
        holder = arrays[0].gpu
        if holder is None:
            return self.run([array.to_numpy() for array in arrays], device)
        gpu = choose_device(self._arch, device, holder).gpu
        assert gpu is not None
        with gpu.current():
            self._bound(holder, tuple(array.address for array in arrays), arrays[0].stream())()
        return "gpu"

    @cached_property
    def _arch(self) -> str:
        return read_cubin(self._cubin).target.name

    def run(self, arrays: Sequence[NDArray[Any]], device: str) -> Literal["gpu", "sim"]:
        emitted, named = self._emitted, dict(zip(self._program.tensors, arrays))
        maps = [TensorMap(named[m.tensor], m.box, m.swizzle) for m in emitted.maps]
        shape, args = (emitted.grid, emitted.threads), [*arrays, *maps]
        return launch(self._cubin, self._program.name, *shape, args, emitted.shared_bytes, device)

    def bind(self, addresses: Sequence[int], stream: int = 0) -> Callable[[], object]:
        """A call that queues one launch. The arrays' context must be current, then and now."""
        emitted, named = self._emitted, dict(zip(self._program.tensors, addresses))
        values, tilings = list(addresses), {}
        for spec in emitted.maps:
            tensor = self._program.tensors[spec.tensor]
            layout = (tensor.shape, BYTES[tensor.element], spec.box, spec.swizzle)
            tilings[len(values)] = tiling_of(*layout)
            values.append(named[spec.tensor])
        grid, block = (emitted.grid, 1, 1), (emitted.threads, 1, 1)
        return self._function().bind(grid, block, Parameters(values, tilings), stream)

    def _function(self) -> Function:
        if (context := current_context()) not in self._functions:
            name, shared_bytes = self._program.name, self._emitted.shared_bytes
            self._functions[context] = Module(self._cubin).function(name, shared_bytes)
        return self._functions[context]
