"""`cp.async`: each thread copies into its own 16 bytes of shared memory, and reads them back."""

import re

import numpy as np
import pytest

import gass
from tests.support import matrices
from tests.support.matrices import GPU, arch_of

MACHINES = ["sm_86", "sm_90", GPU]
DATA = np.random.default_rng(0).integers(1, 255, (4, 32, 16), "u1")
LANES = np.arange(32)
_START = """.shared .align 16 .b8 tile[2048]; mov.u32 s, tile; mad.lo.u32 s, t, 16, s;
mad.wide.u32 x, t, 16, input; mad.wide.u32 y, t, 16, output;
st.shared.v4.b32 [s], {-1, -1, -1, -1}; bar.sync 0; and.b32 n, t, 1; setp.ne.u32 p, n, 0;"""


def _read_back(row):
    words = "{d0, d1, d2, d3}"
    return f"ld.shared.v4.b32 {words}, [s+{512 * row}]; st.global.v4.b32 [y+{512 * row}], {words};"


def _expected(size, read):
    places = np.arange(16)
    copied = np.where(places < np.reshape(read, (-1, 1)), DATA[1], 0)
    return np.where(places < np.reshape(size, (-1, 1)), copied, 255)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "copy, size, read",
    [
        ("cp.async.ca.shared.global [s], [x+512], 4", 4, 4),
        ("cp.async.ca.shared::cta.global.L2::64B [s], [x+512], 8, 3", 8, 3),
        ("cp.async.cg.shared.global.L2::256B [s], [x+512], 16, 0", 16, 0),
        ("cp.async.cg.shared.global [s], [x+512], 16, p", 16, 16 - LANES % 2 * 16),
        ("selp.u32 n, 8, 0, p; cp.async.ca.shared.global [s], [x+512], 8, n", 8, LANES % 2 * 8),
        ("rem.u32 n, t, 17; cp.async.cg.shared.global [s], [x+512], 16, n", 16, LANES % 17),
        ("@p cp.async.cg.shared.global [s], [x+512], 16", LANES % 2 * 16, 16),
        ("createpolicy.fractional.L2::evict_last.b64 w0, 1.0;"
         "cp.async.cg.shared.global.L2::cache_hint [s], [x+512], 16, w0", 16, 16),
    ],
)  # fmt: skip
def test_one_copy(machine, copy, size, read):
    arch, output = arch_of(machine, 80), np.zeros((32, 16), "u1")
    source = matrices.ptx_kernel(arch, f"{_START} {copy}; cp.async.wait_all; {_read_back(0)}")
    matrices.run(source, machine, arch, [DATA.copy(), output])
    np.testing.assert_array_equal(output, _expected(size, read))


@pytest.mark.parametrize("machine", MACHINES)
def test_groups_arrive_in_turn(machine):
    arch, output = arch_of(machine, 80), np.zeros_like(DATA)
    copy = "cp.async.cg.shared.global [s+{0}], [x+{0}], 16; cp.async.commit_group;"
    code = [copy.format(512 * row) for row in range(4)]
    code += [f"cp.async.wait_group {3 - row}; {_read_back(row)}" for row in range(4)]
    source = matrices.ptx_kernel(arch, "\n".join([_START, *code]))
    matrices.run(source, machine, arch, [DATA.copy(), output])
    np.testing.assert_array_equal(output, DATA)


@pytest.mark.parametrize("machine", ["sm_86", GPU])
@pytest.mark.parametrize("name, read", [("ca.shared.global.16", 16), ("cg.shared.global.16.s", 5)])
def test_intrinsics(machine, name, read):
    lines = [
        "%s = getelementptr <4 x i32>, ptr addrspace(3) @tile, i32 %t",
        "%x = getelementptr [32 x <4 x i32>], ptr addrspace(1) %input, i32 1, i32 %t",
        "%y = getelementptr <4 x i32>, ptr addrspace(1) %output, i32 %t",
        f"call void @llvm.nvvm.cp.async.{name}(ptr addrspace(3) %s, ptr addrspace(1) %x",
        f", i32 {read})" if name.endswith(".s") else ")",
        "call void @llvm.nvvm.cp.async.wait.all()",
        "%v = load <4 x i32>, ptr addrspace(3) %s",
        "store <4 x i32> %v, ptr addrspace(1) %y",
    ]
    source = matrices.llvm_kernel(
        lines, header="@tile = addrspace(3) global [32 x <4 x i32>] undef"
    )
    output = np.zeros((32, 16), "u1")
    matrices.run(source, machine, arch_of(machine, 80), [DATA.copy(), output])
    np.testing.assert_array_equal(output, _expected(16, read))


_COPY = "cp.async.ca.shared.global [s], [x], 16;"
_STORE = "st.shared.b32 [s+16], t;"


@pytest.mark.parametrize(
    "code, order",
    [
        (_COPY, "C"),
        (_STORE + _COPY + _COPY, "S...CC"),
        (_COPY + "bar.sync 0;" + _COPY, "C...C"),
        (f"AGAIN: {_COPY} {_STORE} add.u32 t, t, 1; setp.lt.u32 p, t, 99; @p bra AGAIN;", "...CS"),
    ],
)
def test_idle_loads_part_a_copy_from_earlier_accesses(code, order):
    start = ".shared .align 16 .b8 tile[2048]; mov.u32 s, tile; mov.b64 x, input;"
    sass = gass.compile(matrices.ptx_kernel("sm_86", start + code), "sm_86", 1).sass
    letters = {"LDGSTS": "C", "STS": "S", "@!PT LDS": "."}
    assert "".join(map(letters.get, re.findall("|".join(letters), sass))) == order


@pytest.mark.parametrize("machine", MACHINES)
def test_a_copy_lands_after_slow_stores_to_the_same_bytes(machine):
    """The stores all meet in one bank, and the copy's source is in the cache."""
    arch, output = arch_of(machine, 80), np.zeros((8, 32, 16), "u1")
    code = [
        ".shared .align 16 .b8 tile[4096]; mov.u32 s, tile; mad.lo.u32 s, t, 128, s;",
        "mad.wide.u32 x, t, 16, input; mad.wide.u32 y, t, 16, output;",
    ]
    for row in range(len(output)):
        code += [f"st.volatile.shared.b32 [s+{at}], t;" for at in (12, 8, 4, 0)]
        code += [_COPY, "cp.async.wait_all; ld.shared.v4.b32 {d0, d1, d2, d3}, [s];"]
        code += [f"st.global.v4.b32 [y+{512 * row}], {{d0, d1, d2, d3}};"]
    matrices.run(matrices.ptx_kernel(arch, "\n".join(code)), machine, arch, [DATA.copy(), output])
    np.testing.assert_array_equal(output, np.broadcast_to(DATA[0], output.shape))
