"""Every recorded case, compiled by gass, reaches the result that a GPU recorded."""

import re
from functools import cache

import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.runtime.gpu import local_target
from tools import corpus
from tools.support import nvidia
from tools.support.disassembler import disassemble

MAIN_TARGETS = ("sm_86", "sm_90")
OTHER_TARGETS = ("sm_75", "sm_80", "sm_89")


@cache
def built(case, arch, opt=2):
    return gass.compile(case.ir(arch), case.target(arch), opt, fmad=case.fmad)


def from_ptx(case, arch):
    ptx = nvidia.baseline_ptx(case.ir(arch).read_text(), case.target(arch), case.fmad)
    return gass.compile(ptx, case.target(arch))


def check(case, arch, module, device="sim"):
    launch, expected = case.recorded(arch)
    shape = launch.grid, launch.block
    gass.launch(module, case.kernel, *shape, launch.args, launch.shared_bytes, device)
    case.assert_same(launch.args, expected)


def pairs(targets, tag=None):
    return [(case, arch) for arch in targets for case in corpus.cases(tag, arch)]


@pytest.mark.parametrize(
    ("case", "arch"), pairs(MAIN_TARGETS) + pairs(OTHER_TARGETS, "core"), ids=str
)
def test_default_level(case, arch):
    check(case, arch, built(case, arch))


@pytest.mark.parametrize(("opt", "arch"), [(0, "sm_86"), (1, "sm_90")])
@pytest.mark.parametrize("case", corpus.cases(), ids=str)
def test_lower_levels(case, opt, arch):
    check(case, arch, built(case, arch, opt))


@pytest.mark.parametrize(("case", "arch"), pairs(["sm_90"]), ids=str)
def test_from_the_baselines_ptx(case, arch):
    check(case, arch, from_ptx(case, arch))


@pytest.mark.gpu
@pytest.mark.parametrize("case", corpus.cases(), ids=str)
def test_on_the_gpu(case):
    arch = local_target().name
    if case.ir(arch) is None:
        pytest.skip(f"the case has no IR for {arch}")
    for module in built(case, arch), built(case, arch, 1), from_ptx(case, arch):
        check(case, arch, module, "gpu")


@pytest.mark.parametrize("arch", MAIN_TARGETS)
def test_nvdisasm_agrees_with_the_listing(arch):
    images = [read_cubin(built(case, arch).cubin) for case in corpus.cases("core")]
    code = b"".join(kernel.code for image in images for kernel in image.kernels.values())
    words = [int.from_bytes(code[at : at + 16], "little") for at in range(0, len(code), 16)]
    codec = codec_for(images[0].target)

    def without_target(text):
        return re.sub(r"^((@\S+ )?(BRA|BSSY)\b.*?)\S+$", r"\1", " ".join(text.split()))

    ours = [without_target(codec.format(instr)) for instr in codec.decode_all(code)]
    assert ours == [without_target(text) for text in disassemble(words, arch)]


@pytest.mark.parametrize("arch", MAIN_TARGETS)
def test_cuobjdump_reads_the_resources(arch):
    module = built(corpus.case("interpreter"), arch)
    kernel = module.kernels["interpreter"]
    usage = nvidia.run_tool("cuobjdump", module.cubin, "-res-usage")
    assert f"REG:{kernel.registers} STACK:{kernel.local_bytes} " in usage


def test_output_is_deterministic():
    case = corpus.case("hash64")
    assert gass.compile(case.ir("sm_90"), "sm_90").cubin == built(case, "sm_90").cubin
