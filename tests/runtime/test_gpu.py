"""The calls that a GPU launch makes, against a driver whose device memory is the host's."""

import ctypes
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver

import gass
from gass.cubin.image import Image, Kernel
from gass.cubin.writer import write_cubin
from gass.errors import LaunchError
from gass.ir.function import Parameter
from gass.isa.target import TARGETS
from gass.runtime import gpu
from gass.runtime.launch import launch
from gass.runtime.tensor_map import TensorMap
from tools.support.nvidia import tool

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


def on_gpu(array, read_only=False, **changes):
    interface = array.__array_interface__ | {"data": (array.ctypes.data, read_only)} | changes
    return SimpleNamespace(__cuda_array_interface__=interface)


def test_a_gpu_array_may_hold_dates_and_its_stream_is_waited_for(fake):
    dates = np.array([[40, 1]], "M8[ns]")
    launch(cubin("sm_86"), "k", 1, 1, [on_gpu(dates, strides=(16, 8), stream=7), 2])
    assert dates.view("i8").tolist() == [[42, 1]]
    assert "cuStreamSynchronize" in fake.calls
    assert TensorMap(on_gpu(dates), (1, 2)).tiling.itemsize == 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mask": on_gpu(np.ones(4, bool))}, "mask"),
        ({"typestr": "<what"}, "malformed"),
        ({"data": None}, "malformed"),
        ({"typestr": ">i4"}, "cannot hold >i4"),
    ],
)
def test_gpu_arrays_that_a_kernel_would_misread_are_refused(fake, changes, message):
    array = on_gpu(np.zeros(4, "i4"), **changes)
    with pytest.raises(LaunchError, match=f"argument 0 of 'k': .*{message}"):
        launch(cubin("sm_86"), "k", 1, 1, [array, 2])
    with pytest.raises(LaunchError, match=message):
        TensorMap(array, (4,))


def test_a_write_to_a_read_only_gpu_array_is_an_error_and_is_undone(fake):
    data = np.array([40, 1], "i4")
    launch(cubin("sm_86"), "k", 1, 1, [on_gpu(data, read_only=True), 0])
    with pytest.raises(LaunchError, match="wrote to argument 0, which is read-only"):
        launch(cubin("sm_86"), "k", 1, 1, [on_gpu(data, read_only=True), 2])
    assert list(data) == [40, 1]


def test_arrays_on_two_gpus_are_refused(fake):
    arrays = np.zeros((2, 4), "i4")
    fake.cuPointerGetAttribute = lambda _, address: (OK, address != arrays.ctypes.data)
    kernel = Kernel("k", bytes(16), 8, [Parameter(0, 8), Parameter(8, 8)])
    code = write_cubin(Image(TARGETS["sm_86"], {"k": kernel}))
    with pytest.raises(LaunchError, match="argument 0 is on GPU 0, but argument 1 is on GPU 1"):
        launch(code, "k", 1, 1, list(map(on_gpu, arrays)))


def storing(register):
    return f""".version 8.0\n.target sm_80\n.address_size 64
    .visible .entry k(.param .u64 p, .param .u32 n) {{
        .reg .b32 %r; .reg .b64 %p;
        ld.param.u64 %p, [p]; mov.b32 %r, {register}; st.global.b32 [%p], %r; ret;
    }}"""


@pytest.mark.parametrize(
    ("register", "cooperative"),
    [("%envreg1", True), ("%envreg2", True), ("%envreg3", False), ("0x2300", False)],
)
def test_a_kernel_that_asks_for_the_grids_barrier_is_launched_cooperatively(
    fake, register, cooperative
):
    launch(gass.compile(storing(register)), "k", 1, 1, [np.zeros(1, "i4"), 2])
    assert ("cuLaunchCooperativeKernel" in fake.calls) == cooperative


GRID_SYNC = """
#include <cooperative_groups.h>
extern "C" __global__ void k(int *cells, int *sums) {
    for (int i = 0; i < 1000 * blockIdx.x; i++) __nanosleep(1);
    cells[blockIdx.x] = blockIdx.x + 1;
    cooperative_groups::this_grid().sync();
    sums[blockIdx.x] = cells[gridDim.x - 1 - blockIdx.x];
}"""


@pytest.mark.gpu
def test_grid_sync_on_a_gpu(tmp_path):
    (tmp_path / "k.cu").write_text(GRID_SYNC)
    subprocess.run([tool("nvcc"), "-ptx", "k.cu"], cwd=tmp_path, check=True)
    module = gass.compile(tmp_path / "k.ptx", gpu.local_target().name)
    cells, sums = np.zeros((2, 16), "i4")
    launch(module, "k", 16, 32, [cells, sums], device="gpu")
    assert list(sums) == list(range(16, 0, -1))
    with pytest.raises(LaunchError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        launch(module, "k", 1 << 20, 32, [None, None], device="gpu")
