"""Launches of ptxas's code, so that only the runtime is under test."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from gass.errors import LaunchError
from gass.runtime.gpu import local_target
from gass.runtime.launch import launch
from tools.support.nvidia import ptxas

PTX = """
.version 8.0
.target sm_75
.address_size 64
// to[t] = from[t] + n, with every read before any write. Then seen[t] = from[t].
.visible .entry add(.param .u64 to, .param .u64 from, .param .u32 n, .param .u64 seen) {
  .reg .b64 %d<4>; .reg .b32 %r<3>; .reg .pred %p;
  mov.u32 %r0, %tid.x; mul.wide.u32 %d3, %r0, 4;
  ld.param.u64 %d0, [to]; ld.param.u64 %d1, [from]; ld.param.u32 %r1, [n];
  ld.param.u64 %d2, [seen]; setp.ne.u64 %p, %d2, 0;
  add.u64 %d0, %d0, %d3; add.u64 %d1, %d1, %d3; add.u64 %d2, %d2, %d3;
  ld.global.u32 %r2, [%d1]; add.u32 %r2, %r2, %r1;
  bar.sync 0; st.global.u32 [%d0], %r2; bar.sync 0;
  ld.global.u32 %r2, [%d1]; @%p st.global.u32 [%d2], %r2;
  ret;
}
.visible .entry values(.param .u64 out, .param .f32 x, .param .f64 y, .param .align 8 .b8 s[16]) {
  .reg .b64 %d<2>; .reg .b32 %r;
  ld.param.u64 %d0, [out];
  ld.param.b32 %r, [x]; st.global.b32 [%d0], %r;
  ld.param.b64 %d1, [y]; st.global.b64 [%d0 + 8], %d1;
  ld.param.b64 %d1, [s + 8]; st.global.b64 [%d0 + 16], %d1;
  ret;
}
.extern .shared .align 4 .b8 dynamic[];
.visible .entry far(.param .u64 out) .maxntid 64, 1, 1 {
  .reg .b64 %d; .reg .b32 %r;
  mov.u32 %r, %nctaid.z; st.volatile.shared.u32 [dynamic + 60000], %r;
  ld.volatile.shared.u32 %r, [dynamic + 60000]; ld.param.u64 %d, [out]; st.global.u32 [%d], %r;
  ret;
}
.visible .entry exact() .reqntid 32, 2, 1 { ret; }
"""
RECORD = np.dtype([("tag", "u1"), ("count", "i8")], align=True)


@cache
def cubin(arch="sm_86"):
    return ptxas(PTX, arch)


@pytest.fixture(params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    target = local_target() if request.param == "gpu" else SimpleNamespace(name="sm_86")
    if target is None:
        pytest.skip("no GPU")

    def run(kernel, block, *args, grid=1, **options):
        where = launch(
            cubin(target.name), kernel, grid, block, args, device=request.param, **options
        )
        assert where == request.param

    return run


def ints(*shape):
    return np.arange(np.prod(shape), dtype="i4").reshape(shape)


def test_updates_arrays_in_place(run):
    to, source = np.zeros(32, "i4"), ints(32)
    run("add", 32, to, source, np.int32(-5), None)
    assert (to == ints(32) - 5).all()
    assert (source == ints(32)).all()


def test_packs_and_unpacks_other_layouts(run):
    whole = np.full(64, -1, ">i4")
    run("add", 32, whole[::2], ints(4, 8).T, 100, None)
    assert (whole[::2] == ints(4, 8).T.ravel() + 100).all()
    assert (whole[1::2] == -1).all()


def test_interleaved_views_do_not_overlap(run):
    whole = ints(64)
    run("add", 32, whole[::2], whole[1::2], 0, None)
    assert (whole == ints(64) | 1).all()


@pytest.mark.parametrize("step", [1, 2])
def test_one_array_given_twice_is_one_buffer(run, step):
    whole, seen = ints(32 * step), np.zeros(32, "i4")
    run("add", 32, whole[::step], whole[::step], 7, seen)
    assert (seen == ints(32) * step + 7).all()
    assert (whole[::step] == seen).all()


def test_overlapping_arrays_overlap_for_the_kernel(run):
    whole, seen = ints(40), np.zeros(32, "i4")
    run("add", 32, whole[1:33], whole[4:36], 100, seen)
    expected = ints(40)
    expected[1:33] = expected[4:36] + 100
    assert (whole == expected).all()
    assert (seen == expected[4:36]).all()


def test_read_only_arrays_can_be_read_but_not_written(run):
    fixed, to = np.broadcast_to(np.int32(3), 32), np.zeros(32, "i4")
    run("add", 32, to, fixed, 1, None)
    assert (to == 4).all()
    frozen = np.frombuffer(bytes(128), "i4")
    with pytest.raises(LaunchError, match="argument 0, which is read-only"):
        run("add", 32, frozen, to, 1, None)
    assert not frozen.any()


@pytest.mark.parametrize("numbers", [(1.5, 0.1), (np.float32(1.5), np.float64(0.1))])
def test_scalars_and_structures_go_by_value(run, numbers):
    out = np.zeros(1, np.dtype([("x", "f4"), ("y", "f8"), ("count", "i8")], align=True))
    run("values", 1, out, *numbers, np.array((1, -(2**40)), RECORD)[()])
    assert out[0].item() == (1.5, 0.1, -(2**40))


def test_large_dynamic_shared_memory(run):
    out = np.zeros(1, "u4")
    run("far", 1, out, grid=(1, 1, 3), shared_bytes=60004)
    assert out[0] == 3


def test_takes_a_module_and_falls_back_quietly(capfd):
    local = local_target()
    foreign = "sm_75" if local and local.sm >= 80 else "sm_86"
    module = SimpleNamespace(cubin=cubin(foreign))
    assert launch(module, "exact", np.int64(1), [32, 2], []) == "sim"
    assert capfd.readouterr() == ("", "")
    with pytest.raises(LaunchError, match=r"driver|does not run on"):
        launch(module, "exact", 1, (32, 2), [], device="gpu")


@pytest.mark.gpu
def test_tensors_pass_without_a_copy():
    if (target := local_target()) is None:
        pytest.skip("no GPU")
    torch = pytest.importorskip("torch")
    to, seen = torch.zeros(32, dtype=torch.int32, device="cuda"), np.zeros(32, "i4")
    source = torch.arange(32, dtype=torch.int32, device="cuda")
    assert launch(cubin(target.name), "add", 1, 32, [to, source, 9, seen]) == "gpu"
    assert (to == source + 9).all()
    assert (seen == ints(32)).all()


def on_gpu(strides=None):
    interface = {"data": (0x1000, False), "shape": (4, 8), "typestr": "<i4", "strides": strides}
    return SimpleNamespace(__cuda_array_interface__=interface)


A, SQUARE = ints(32), ints(8, 8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "sub"}, "no kernel is named 'sub'; there is .*add"),
        ({"device": "cpu"}, "unknown device 'cpu'"),
        ({"cubin": "k.cubin"}, "not a str"),
        ({"grid": 0}, "grid's x size must be from 1"),
        ({"grid": (1, 65536)}, "grid's y size"),
        ({"grid": 1.5}, "one to three integers"),
        ({"block": (1, 1, 1, 1)}, "one to three integers"),
        ({"block": (64, 32)}, "2048 threads is too large"),
        ({"kernel": "far", "block": 65}, "launch bounds allow 64"),
        ({"kernel": "exact", "block": 64}, r"requires a block of \(32, 2, 1\)"),
        ({"shared_bytes": -1}, "dynamic shared memory"),
        ({"shared_bytes": 100 << 10}, "from 0 to 101376 bytes"),
        ({"args": A}, "a list or a tuple"),
        ({"args": [A]}, r"takes 4 arguments \(of 8, 8, 4, 8 bytes\), not 1"),
        ({"args": [A, A, np.int64(1), A]}, "argument 2 .* has 4 bytes, but a int64 has 8"),
        ({"args": [A, A, A, A]}, "argument 2 .* an array's address has 8"),
        ({"args": [A, A, 2**32, A]}, "does not fit"),
        ({"args": [A, A, 1e300, A]}, "does not suit 4 bytes"),
        ({"args": [[1, 2], A, 1, A]}, "a list is not"),
        ({"args": [A.astype(object), A, 1, A]}, "Python objects"),
        ({"args": [SQUARE, SQUARE.T, 1, A]}, "arguments 0 and 1 overlap"),
        ({"args": [on_gpu(), A, 1, A]}, "argument 0 is on a GPU"),
        ({"args": [on_gpu((4, 16)), A, 1, A]}, "C-contiguous"),
    ],
)
def test_bad_launches_are_explained(change, message):
    good = {"cubin": cubin(), "kernel": "add", "grid": 1, "block": 32, "args": [A, A, 1, A]}
    with pytest.raises(LaunchError, match=message):
        launch(**good | {"device": "sim"} | change)
