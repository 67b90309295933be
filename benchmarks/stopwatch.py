"""Run and time several cubins of one kernel on the same GPU buffers."""

import numpy as np
from cuda.bindings import driver

_FLUSH_BYTES = 256 << 20  # more than any L2 cache
_WARM_UP_ROUNDS = 3


def cuda(name, *args):
    status, *results = getattr(driver, name)(*args)
    if status:
        raise RuntimeError(f"{name}: {status.name}")
    return results[0] if results else None


def open_gpu():
    """Make the first GPU current, and give its name."""
    cuda("cuInit", 0)
    device = cuda("cuDeviceGet", 0)
    cuda("cuCtxSetCurrent", cuda("cuDevicePrimaryCtxRetain", device))
    return cuda("cuDeviceGetName", 128, device).partition(b"\0")[0].decode()


class Stopwatch:
    def __init__(self, kernel, launch):
        self.kernel, self.launch = kernel, launch
        self.hosts = [np.array(arg, order="C", copy=None) for arg in launch.args]
        self.pointers = {
            at: int(cuda("cuMemAlloc", max(1, arg.nbytes)))
            for at, arg in enumerate(launch.args)
            if isinstance(arg, np.ndarray)
        }
        self.values = [
            np.array(self.pointers[at], np.uint64) if at in self.pointers else host
            for at, host in enumerate(self.hosts)
        ]
        self.table = np.array([value.ctypes.data for value in self.values], np.uint64)

    def load(self, cubin):
        module = cuda("cuModuleLoadData", cubin)
        function = cuda("cuModuleGetFunction", module, self.kernel.encode())
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        cuda("cuFuncSetAttribute", function, limit, self.launch.shared_bytes)
        return function

    def _start(self, function):
        launch = self.launch
        shape = [size for dims in (launch.grid, launch.block) for size in (*dims, 1, 1)[:3]]
        cuda("cuLaunchKernel", function, *shape, launch.shared_bytes, 0, self.table.ctypes.data, 0)

    def results(self, function):
        """The arguments after one run on the launch's own inputs."""
        for at, pointer in self.pointers.items():
            cuda("cuMemcpyHtoD", pointer, self.hosts[at].ctypes.data, self.hosts[at].nbytes)
        self._start(function)
        after = list(self.launch.args)
        for at, pointer in self.pointers.items():
            after[at] = np.empty_like(self.hosts[at])
            cuda("cuMemcpyDtoH", after[at].ctypes.data, pointer, after[at].nbytes)
        return after

    def milliseconds(self, functions, rounds=25):
        """Each function's median time. They take turns, and each starts with a cold cache."""
        flush = cuda("cuMemAlloc", _FLUSH_BYTES)
        before, after = cuda("cuEventCreate", 0), cuda("cuEventCreate", 0)
        samples = [[] for _ in functions]
        for _ in range(_WARM_UP_ROUNDS + rounds):
            for function, times in zip(functions, samples):
                cuda("cuMemsetD8Async", flush, 0, _FLUSH_BYTES, 0)
                cuda("cuEventRecord", before, 0)
                self._start(function)
                cuda("cuEventRecord", after, 0)
                cuda("cuEventSynchronize", after)
                times.append(cuda("cuEventElapsedTime", before, after))
        cuda("cuMemFree", flush)
        return [float(np.median(times[_WARM_UP_ROUNDS:])) for times in samples]
