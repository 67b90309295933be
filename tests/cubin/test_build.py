"""What is read off the code for the driver, against what ptxas tells it."""

import pytest

from gass.cubin.build import describe_code, trailer
from gass.cubin.container import Code
from gass.cubin.image import Kernel
from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from tools import corpus
from tools.support.nvidia import baseline_of


def facts(kernel):
    reads_z = any(code == Code.CTAIDZ_USED for _, code, _ in kernel.attributes)
    return kernel.registers, kernel.barriers, kernel.exits, reads_z


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
@pytest.mark.parametrize("name", ["saxpy", "stencil7", "reduce_shuffle", "hgemm_wmma"])
def test_agrees_with_ptxas(name, arch):
    image = read_cubin(baseline_of(corpus.case(name), arch))
    (theirs,) = image.kernels.values()
    ours = Kernel(name, theirs.code, 0)
    describe_code(ours, codec_for(image.target).decode_all(theirs.code), image.target)
    assert facts(ours) == facts(theirs)


@pytest.mark.parametrize("count", range(1, 10))
def test_a_whole_line_of_padding_follows_the_code(count):
    branch, *nops = trailer(count)
    assert branch.srcs[-1].address == 16 * count
    assert (count + 1 + len(nops)) % 8 == 0
    assert 8 <= len(nops) < 16
