"""XLA and Numba look variables up by name, so an exported one stays though no kernel uses it."""

import pytest

import gass
from gass.cubin.reader import read_cubin

CONSTANTS = """
.version 8.7
.target sm_75
.address_size 64
.visible .global .align 256 .b8 table[4] = {1, 2, 3, 4};
.visible .global .align 256 .b8 filled_later[4000];
.global .b32 own;
"""
FLAGS = """
@errcode = global i32 0
@table = addrspace(4) externally_initialized constant [3 x i8] c"a@b"
@own = internal addrspace(1) global i32 0
@elsewhere = external addrspace(1) global i32
define ptx_kernel void @k() {
  ret void
}"""


def test_ptx_with_no_kernel():
    image = read_cubin(gass.compile(CONSTANTS, "sm_90a").cubin)
    assert not image.kernels
    assert {name: v.size for name, v in image.variables.items()} == {
        "table": 4,
        "filled_later": 4000,
        "own": 4,
    }
    assert image.variables["table"].data == b"\1\2\3\4"


def test_llvm_variables_that_no_kernel_uses():
    variables = read_cubin(gass.compile(FLAGS).cubin).variables
    assert {name: v.space for name, v in variables.items()} == {
        "errcode": "global",
        "table": "constant",
    }


@pytest.mark.gpu
def test_the_driver_finds_the_variables_of_a_module_with_no_kernel():
    from cuda.bindings import driver

    from gass.runtime.gpu import local_target

    def checked(status, *values):
        assert status == driver.CUresult.CUDA_SUCCESS
        return values

    (context,) = checked(*driver.cuDevicePrimaryCtxRetain(*checked(*driver.cuDeviceGet(0))))
    checked(*driver.cuCtxSetCurrent(context))
    (module,) = checked(
        *driver.cuModuleLoadData(gass.compile(CONSTANTS, local_target().name).cubin)
    )
    address, size = checked(*driver.cuModuleGetGlobal(module, b"table"))
    contents = bytearray(size)
    checked(*driver.cuMemcpyDtoH(contents, address, size))
    checked(*driver.cuModuleUnload(module))
    assert contents == b"\1\2\3\4"
