"""A CUDA driver whose GPU is the simulator. As a pytest plug-in, it stands in for the real one."""

import ctypes

import numpy as np
from cuda.bindings import driver

from gass.cubin.reader import read_cubin
from gass.errors import LaunchError
from gass.runtime import gpu
from gass.sim import simulate

OK = driver.CUresult.CUDA_SUCCESS
_IGNORED = """cuCtxGetDevice cuDeviceGet cuCtxPushCurrent cuCtxPopCurrent cuCtxSynchronize
    cuModuleUnload cuFuncSetAttribute cuEventSynchronize cuEventDestroy"""


class SimulatedDriver:
    """An sm_90 device. A launch takes a microsecond for each word of its code."""

    def __init__(self):
        self.memory, self.events, self.log = {}, [], []
        self.now, self.fresh_inputs = 0, False

    def __getattr__(self, name):
        return (lambda *args: (OK, 0)) if name in _IGNORED.split() else getattr(driver, name)

    def cuDeviceGetCount(self):
        return OK, 1

    def cuDeviceGetName(self, size, device):
        return OK, b"Simulated GPU\0"

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, 9 if attribute.name.endswith("MAJOR") else 0

    def cuMemAlloc(self, size):
        block = np.empty(size, np.uint8)
        self.memory[block.ctypes.data] = block
        return OK, block.ctypes.data

    def cuMemFree(self, address):
        del self.memory[address]
        return (OK,)

    def cuMemcpyHtoD(self, to, source, size):
        self.fresh_inputs = True
        return self.cuMemcpyDtoH(to, source, size)

    def cuMemcpyDtoH(self, to, source, size):
        ctypes.memmove(to, source, size)
        return (OK,)

    def cuMemsetD8Async(self, address, value, size, stream):
        self.log.append("flush")
        return (OK,)

    def cuModuleLoadData(self, cubin):
        return OK, read_cubin(cubin)

    def cuModuleGetFunction(self, image, name):
        return OK, (image, image.kernels[name.decode()])

    def cuEventCreate(self, flags):
        self.events.append(None)
        return OK, len(self.events) - 1

    def cuEventRecord(self, event, stream):
        self.events[event] = self.now
        return (OK,)

    def cuEventElapsedTime(self, before, after):
        return OK, (self.events[after] - self.events[before]) / 1000

    def cuLaunchKernel(self, function, *rest):
        (image, kernel), (*shape, shared, _, table, _) = function, rest
        self.log.append(kernel.code)
        self.now += len(kernel.code) // 16
        if not self.fresh_inputs:  # it is only being timed
            return (OK,)
        self.fresh_inputs = False
        places = (ctypes.c_void_p * len(kernel.params)).from_address(table)
        values = [ctypes.string_at(at, param.size) for at, param in zip(places, kernel.params)]
        args = [self.memory.get(int.from_bytes(value, "little"), value) for value in values]
        try:
            simulate(image, kernel.name, shape[:3], shape[3:], args, shared)
        except LaunchError:
            return (driver.CUresult.CUDA_ERROR_LAUNCH_FAILED,)
        return (OK,)


def install(assign=setattr):
    simulated = SimulatedDriver()
    assign(gpu, "_driver", lambda: simulated)
    assign(gpu, "_primary_context", lambda device: 0)
    return simulated


def pytest_configure():
    install()
