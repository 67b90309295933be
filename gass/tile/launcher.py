"""Start a tile kernel: on arrays in the host's memory, or with little overhead on a GPU's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, Final, Literal

import numpy as np
from numpy.typing import NDArray

import gass
from gass.cubin.reader import read_cubin
from gass.errors import LaunchError
from gass.runtime.gpu import call, encode_tensor_map
from gass.tile.arrays import ALIGNMENT, Array, common_gpu, wrap
from gass.tile.devices import choose_device
from gass.tile.emit.kernel import Emitted
from gass.tile.ir import BYTES, Program

_BINDINGS: Final = 32
"""How many are kept. A framework's allocator soon gives out the same addresses again."""


class Launcher:
    def __init__(self, program: Program, emitted: Emitted, cubin: bytes) -> None:
        self._program, self._emitted, self._cubin = program, emitted, cubin
        self._functions: dict[int, Any] = {}
        self._bound = lru_cache(_BINDINGS)(lambda _gpu, *where: self.bind(*where))

    def start(self, arrays: Sequence[Array], device: str) -> Literal["gpu", "sim"]:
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


def arguments_for(program: Program, given: Sequence[object]) -> list[Array]:
    """Check arrays against a program's tensors. Inputs are copied if their layout will not do."""
    tensors, written = program.tensors.values(), program.written()
    if len(given) != len(tensors):
        wanted = f"{len(tensors)} arrays ({', '.join(program.tensors)})"
        raise LaunchError(f"'{program.name}' takes {wanted}, not {len(given)}")
    arrays = {}
    for tensor, value in zip(tensors, given):
        array = wrap(value, tensor.name)
        bits = tensor.element == "bf16" and array.element == "uint16"
        if array.shape != tensor.shape or not (bits or array.element == tensor.element):
            wanted, found = f"{tensor.element} {tensor.shape}", f"{array.element} {array.shape}"
            raise LaunchError(f"'{tensor.name}' must be {wanted}, not {found}")
        if tensor.name in written and not array.is_dense:
            raise LaunchError(
                f"'{tensor.name}' is written: it must be contiguous, aligned to {ALIGNMENT} bytes"
            )
        arrays[tensor.name] = array.dense()
    common_gpu(arrays)
    for name in sorted(written):
        for other in (other for other in arrays if other != name):
            if arrays[name].overlaps(arrays[other]):
                raise LaunchError(f"'{name}' is written, so it must not overlap '{other}'")
    return list(arrays.values())


def _start(function: Any, shape: tuple[int, ...], table: NDArray[Any], _kept_alive: object) -> None:
    call("cuLaunchKernel", function, *shape, table.ctypes.data, 0)
