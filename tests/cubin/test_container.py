"""The reader against ptxas's cubins, and the writer against NVIDIA's tools."""

import io
import random
import re
import struct
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import gass
from gass.cubin.container import unpack_attributes
from gass.cubin.image import Image, Kernel
from gass.cubin.reader import read_cubin
from gass.cubin.writer import write_cubin
from gass.errors import CompileError
from gass.ir.function import Parameter, Variable
from gass.isa.target import TARGETS
from tools import corpus
from tools.support.nvidia import baseline_of, ptxas, run_tool, tool

PTX = """
.version 8.0
.target sm_75
.address_size 64
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.global .align 1 .b8 format[4] = {37, 100, 10, 0};
.visible .global .align 4 .u32 zeros[4];
.visible .const .align 4 .u32 table[4] = {1, 2, 3, 4};
.visible .const .align 8 .u64 pointers[2] = {generic(zeros) + 4, generic(table)};
.visible .entry full(.param .u32 n, .param .u64 out) .maxntid 128, 2, 1 {
  .reg .b64 %d<4>; .reg .b32 %r<3>;
  .local .align 8 .b8 buffer[24];
  .shared .align 4 .b8 tile[2048];
  mov.u64 %d0, format; cvta.global.u64 %d0, %d0;
  mov.u64 %d1, buffer; cvta.local.u64 %d1, %d1;
  ld.const.u64 %d2, [pointers]; st.u64 [%d1], %d2;
  mov.u32 %r0, %ctaid.z; st.shared.u32 [tile], %r0;
  bar.sync 2;
  ld.shared.u32 %r1, [tile]; st.global.u32 [zeros], %r1;
  { .param .b64 a; .param .b64 b; .param .b32 r;
    st.param.b64 [a], %d0; st.param.b64 [b], %d1; call.uni (r), vprintf, (a, b); }
  ret;
}
.visible .entry empty() .reqntid 32, 1, 1 { ret; }
"""


@cache
def vendor_cubin(arch):
    return ptxas(PTX, arch)


def without_alignment(image):
    """The file records only each section's alignment."""
    variables = {name: replace(v, align=1) for name, v in image.variables.items()}
    return replace(image, variables=variables)


@pytest.mark.parametrize("arch", TARGETS)
def test_reads_what_the_source_declared(arch):
    image = read_cubin(vendor_cubin(arch))
    full, empty = image.kernels["full"], image.kernels["empty"]
    assert image.target is TARGETS[arch]
    assert full.params == [Parameter(0, 4), Parameter(8, 8)]
    assert (full.shared_bytes, full.stack_bytes, full.barriers) == (2048, 24, 3)
    assert (full.max_threads, empty.required_threads) == ((128, 2, 1), (32, 1, 1))
    assert len(full.syscalls) == len(full.exits) == 1
    assert image.externals() == ["vprintf"]
    assert image.variables["format"].data == b"%d\n\0"
    assert image.variables["zeros"] == Variable("zeros", "global", 16, 4)
    assert image.variables["pointers"].pointers == [(0, "zeros", 4), (8, "table", 0)]
    at = image.constant_offsets["table"]
    assert struct.unpack_from("<4I", image.constant_bank(), at) == (1, 2, 3, 4)


@pytest.mark.parametrize("arch", TARGETS)
def test_nvidia_tools_see_the_same_module(arch, tmp_path):
    theirs = vendor_cubin(arch)
    ours = write_cubin(read_cubin(theirs))

    def resources(cubin):
        return re.findall(r"Function \w+:\s+REG.*", run_tool("cuobjdump", cubin, "-res-usage"))

    assert resources(ours) == resources(theirs) != []
    dump = run_tool("cuobjdump", ours, "-elf")
    assert re.search(r"externs:\s+vprintf", dump)
    assert re.search(r"zeros\s+R_CUDA_G64\s+0x4", dump)
    (tmp_path / "k.cubin").write_bytes(ours)
    done = subprocess.run([tool("nvdisasm"), tmp_path / "k.cubin"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(rf"\.target\s+{arch}\n", done.stdout)
    assert "CALL.ABS.NOINC" in done.stdout


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_corpus_survives_writing(arch):
    for case in corpus.cases(arch=arch):
        image = read_cubin(baseline_of(case, arch))
        again = read_cubin(write_cubin(image))
        assert without_alignment(again) == without_alignment(image), case
        assert write_cubin(again) == write_cubin(read_cubin(write_cubin(again))), case


@pytest.mark.parametrize(("arch", "flags"), [("sm_86", 0x560556), ("sm_90a", 0x5A0D5A)])
def test_reads_the_older_container(arch, flags):
    older = bytearray(vendor_cubin(arch))
    older[7:9] = b"\x33\x07"
    struct.pack_into("<I", older, 48, flags)
    assert read_cubin(bytes(older)) == read_cubin(vendor_cubin(arch))


def test_damage_is_an_error_and_never_a_crash():
    good = write_cubin(read_cubin(vendor_cubin("sm_90")))
    for length in range(0, len(good), 97):
        with pytest.raises(CompileError):
            read_cubin(good[:length])
    rng, refused = random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(good)
        for _ in range(4):
            damaged[rng.randrange(len(good))] = rng.choice([0, 1, 0x7F, 0xFF])
        try:
            read_cubin(bytes(damaged))
        except CompileError:
            refused += 1
    assert refused > 50


def test_names_a_target_that_it_does_not_know():
    with pytest.raises(CompileError, match="is for sm_100"):
        read_cubin(ptxas(PTX, "sm_100"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"registers": 256}, "256 registers"),
        ({"params": [Parameter(0, 50000)]}, "50000 bytes of parameters"),
        ({"shared_bytes": 1 << 20}, "static shared memory"),
        ({"stack_bytes": 1 << 20}, "local memory"),
        ({"required_threads": (64, 32, 1)}, "2048 threads"),
    ],
)
def test_refuses_what_the_target_cannot_hold(change, message):
    kernel = replace(Kernel("k", bytes(16), 4), **change)
    with pytest.raises(CompileError, match=message):
        write_cubin(Image(TARGETS["sm_86"], {"k": kernel}))


def test_variables_keep_their_alignment_and_their_own_addresses():
    variables = [
        Variable("byte", "global", 1, 1, b"\7"),
        Variable("nothing", "global", 0, 1, b""),
        Variable("wide", "global", 32, 256, b"abc"),
    ]
    kernels = {"k": Kernel("k", bytes(16), 4)}
    image = read_cubin(
        write_cubin(Image(TARGETS["sm_86"], kernels, {v.name: v for v in variables}))
    )
    assert list(image.variables) == ["byte", "nothing", "wide"]
    assert image.variables["wide"] == Variable("wide", "global", 32, 256, b"abc" + bytes(29))


@pytest.mark.parametrize("arch", TARGETS)
def test_kernels_have_the_workaround_attributes_that_ptxas_gives_all(arch):
    def workarounds(cubin):
        with ELFFile(io.BytesIO(cubin)) as file:
            info = file.get_section_by_name(".nv.info.empty").data()
        return [each for each in unpack_attributes(info) if each[1] in (0x35, 0x36)]

    ours = gass.compile(PTX, arch).cubin
    assert workarounds(ours) == workarounds(vendor_cubin(arch))
    assert workarounds(write_cubin(read_cubin(ours))) == workarounds(ours)


def large_parameters(size):
    """The kernel adds two words of an array, and a parameter that comes after it."""
    return f""".version 8.1\n.target sm_75\n.address_size 64
    .entry k(.param .u64 out, .param .align 4 .b8 array[{size}], .param .u32 n) {{
    .reg .b64 p, q; .reg .b32 a, b;
    ld.param.u32 a, [n]; mov.u64 p, array; mad.wide.u32 p, a, 4, p; ld.param.u32 b, [p];
    add.u32 a, a, b; ld.param.u32 b, [array+{size - 4}]; add.u32 a, a, b;
    ld.param.u64 q, [out]; st.global.u32 [q], a; }}"""


def assert_adds_parameters(cubin, size, device):
    out, last = np.zeros(1, "u4"), size // 4 - 1
    array = (np.arange(last + 1, dtype="u4") * 3).tobytes()
    gass.launch(cubin, "k", 1, 1, [out, array, np.uint32(last - 1)], device=device)
    assert out[0] == 4 * (last - 1) + 3 * last


@pytest.mark.parametrize("size", [4340, 4344, 32752])
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90"])
def test_large_parameters_are_placed_as_ptxas_places_them(arch, size):
    def layout(cubin):
        dump = run_tool("cuobjdump", cubin, "-elf")
        described = re.findall(r"(EIATTR_KPARAM_INFO\w*)\s.*\s.*(Ordinal.*)", dump)
        return sorted(described), re.search(r"EIATTR_PARAM_CBANK\s.*\s.* (0x\w+)", dump)[1]

    ours, theirs = gass.compile(large_parameters(size), arch), ptxas(large_parameters(size), arch)
    assert layout(ours.cubin) == layout(theirs)
    assert gass.assemble(ours.sass).cubin == ours.cubin
    for cubin in (ours.cubin, theirs):
        assert_adds_parameters(cubin, size, "sim")


@pytest.mark.gpu
@pytest.mark.parametrize("size", [4340, 4344, 32752])
def test_the_driver_passes_large_parameters(size):
    from gass.runtime.gpu import local_target

    assert_adds_parameters(gass.compile(large_parameters(size), local_target().name), size, "gpu")


def test_reads_a_kernel_whose_stack_has_no_bound():
    text = PTX + ".func f() { .local .b32 x; st.volatile.u32 [x], 1; call f; }"
    text += ".visible .entry deep() { call f; }"
    assert read_cubin(ptxas(text, "sm_90", "-O0")).kernels["deep"].stack_bytes < 1024
