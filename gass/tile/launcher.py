"""Start a tile kernel: on NumPy arrays, or with little overhead on addresses on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import gass
from gass.runtime.gpu import call, encode_tensor_map
from gass.tile.emit.kernel import Emitted
from gass.tile.ir import BYTES, Program


class Launcher:
    def __init__(self, program: Program, emitted: Emitted, cubin: bytes) -> None:
        self._program, self._emitted, self._cubin = program, emitted, cubin
        self._functions: dict[int, Any] = {}

    def run(self, arrays: Sequence[NDArray[Any]], device: str) -> Literal["gpu", "sim"]:
        emitted, named = self._emitted, dict(zip(self._program.tensors, arrays))
        maps = [gass.TensorMap(named[m.tensor], m.box, m.swizzle) for m in emitted.maps]
        launch = (emitted.grid, emitted.threads, [*arrays, *maps], emitted.shared_bytes, device)
        return gass.launch(self._cubin, self._program.name, *launch)

    def bind(self, addresses: Sequence[int], stream: int = 0) -> Callable[[], object]:
        """A call that queues one launch. The arrays' context must be current, then and now."""
        emitted, named = self._emitted, dict(zip(self._program.tensors, addresses))
        values = [address.to_bytes(8, "little") for address in addresses]
        for spec in emitted.maps:
            tensor = self._program.tensors[spec.tensor]
            layout = (tensor.shape, BYTES[tensor.element], spec.box, spec.swizzle)
            values.append(encode_tensor_map(named[spec.tensor], *layout))
        params = [np.frombuffer(value, np.uint8) for value in values]
        table = np.array([param.ctypes.data for param in params], np.uint64)
        shape = (emitted.grid, 1, 1, emitted.threads, 1, 1, emitted.shared_bytes, stream)
        return partial(_start, self._function(), shape, table, params)

    def _function(self) -> Any:
        context = int(call("cuCtxGetCurrent"))
        if context not in self._functions:
            from cuda.bindings.driver import CUfunction_attribute

            module = call("cuModuleLoadData", self._cubin)
            function = call("cuModuleGetFunction", module, self._program.name.encode())
            limit = CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            call("cuFuncSetAttribute", function, limit, self._emitted.shared_bytes)
            self._functions[context] = function
        return self._functions[context]


def _start(function: Any, shape: tuple[int, ...], table: NDArray[Any], _kept_alive: object) -> None:
    call("cuLaunchKernel", function, *shape, table.ctypes.data, 0)
