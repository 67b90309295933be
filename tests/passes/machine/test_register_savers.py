"""The passes that take values out of a crowded loop, each against the pipeline without it."""

import re

import gass
from gass.pipeline import Pipeline
from tools import corpus


def _compile(name, without=None):
    case, pipeline = corpus.case(name), Pipeline(2)
    if without:
        pipeline.remove(without)
    module = gass.compile(case.ir("sm_90"), "sm_90a", pipeline=pipeline, fmad=True)
    launch, expected = case.recorded("sm_90")
    gass.launch(
        module, case.kernel, launch.grid, launch.block, launch.args, launch.shared_bytes, "sim"
    )
    case.assert_same(launch.args, expected)
    return module, module.kernels[case.kernel]


def test_recomputing_lets_a_second_block_in():
    name = "triton_flash_attention"
    assert _compile(name)[1].registers <= 128 < _compile(name, "rematerialise")[1].registers


def test_packed_predicates_are_ready_before_their_copies():
    def exposed(module):
        return len(re.findall(r"PLOP3.*stall=1\d.*\n.*LDGSTS", module.sass))

    name = "triton_matmul_int8"
    assert exposed(_compile(name)[0]) < exposed(_compile(name, "pack-predicates")[0])
