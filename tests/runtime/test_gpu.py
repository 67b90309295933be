"""The calls that a GPU launch makes, against a driver whose device memory is the host's."""

import ctypes

import numpy as np
import pytest
from cuda.bindings import driver

from gass.cubin.image import Image, Kernel
from gass.cubin.writer import write_cubin
from gass.errors import LaunchError
from gass.ir.function import Parameter
from gass.isa.target import TARGETS
from gass.runtime import gpu
from gass.runtime.launch import launch

OK = driver.CUresult.CUDA_SUCCESS


class FakeDriver:
    """An sm_86 device, whose every kernel is `*pointer += number`."""

    def __init__(self):
        self.memory, self.calls, self.status = {}, [], OK

    def __getattr__(self, name):
        real = getattr(driver, name)
        if not name.startswith("cu"):
            return real
        return lambda *args: (self.calls.append(name) or OK, 0)

    def cuDeviceGetCount(self):
        return OK, 1

    def cuDeviceGetName(self, size, device):
        return OK, b"Fake\0  "

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, 8 if attribute.name.endswith("MAJOR") else 6

    def cuMemAlloc(self, size):
        block = ctypes.create_string_buffer(size)
        self.memory[ctypes.addressof(block)] = block
        return OK, ctypes.addressof(block)

    def cuMemFree(self, address):
        del self.memory[address]

    def cuMemcpyHtoD(self, to, source, size):
        ctypes.memmove(to, source, size)
        return (OK,)

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuLaunchKernel(self, function, *rest):
        *self.shape, _, params, _ = rest
        pointer, number = (ctypes.c_void_p * 2).from_address(params)
        target = ctypes.c_int32.from_address(ctypes.c_uint64.from_address(pointer).value)
        target.value += ctypes.c_int32.from_address(number).value
        return (self.status,)


@pytest.fixture
def fake(monkeypatch):
    fake = FakeDriver()
    monkeypatch.setattr(gpu, "_driver", lambda: fake)
    monkeypatch.setattr(gpu, "_primary_context", lambda device: 0)
    return fake


def cubin(arch):
    kernel = Kernel("k", bytes(16), 8, [Parameter(0, 8), Parameter(8, 4)])
    return write_cubin(Image(TARGETS[arch], {"k": kernel}))


def test_copies_there_and_back_and_cleans_up(fake):
    data = np.array([40, 1], "i4")
    assert launch(cubin("sm_80"), "k", (2, 3), 64, [data, 2], shared_bytes=65536) == "gpu"
    assert list(data) == [42, 1]
    assert fake.shape == [2, 3, 1, 64, 1, 1, 65536]
    assert "cuFuncSetAttribute" in fake.calls
    assert (fake.memory, fake.calls[-2:]) == ({}, ["cuModuleUnload", "cuCtxPopCurrent"])


def test_a_fault_is_named_and_leaves_the_arrays_alone(fake):
    data = np.array([40], "i4")
    fake.status = driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(LaunchError, match="ILLEGAL_ADDRESS"):
        launch(cubin("sm_86"), "k", 1, 1, [data, 2])
    assert (data[0], fake.memory) == (40, {})


@pytest.mark.parametrize("arch", ["sm_75", "sm_89", "sm_90a"])
def test_code_for_another_gpu_is_refused(fake, arch):
    with pytest.raises(LaunchError, match=rf"{arch} code does not run on Fake \(sm_86\)"):
        launch(cubin(arch), "k", 1, 1, [None, 2], device="gpu")
    assert gpu.local_target() is TARGETS["sm_86"]
