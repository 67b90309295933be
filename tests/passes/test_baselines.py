import pytest
from click.testing import CliRunner

import gass
from gass.cli.main import main
from gass.cubin.reader import read_cubin
from gass.pipeline import ALTERNATIVES
from gass.verify.program import DecodedKernel
from tools import corpus


def compiled(case, *names):
    pipeline = gass.Pipeline()
    for name in names:
        pipeline.replace(ALTERNATIVES[name].role, name)
    return gass.compile(case.ir("sm_86"), "sm_86", pipeline=pipeline)


@pytest.mark.parametrize("alternative", ALTERNATIVES)
@pytest.mark.parametrize("name", ["diamonds", "spmv_csr", "sgemm_64x64"])
def test_results_are_the_recorded_ones(name, alternative):
    case = corpus.case(name)
    launch, expected = case.recorded("sm_86")
    module = compiled(case, alternative)
    gass.launch(module, case.kernel, launch.grid, launch.block, launch.args, device="sim")
    case.assert_same(launch.args, expected)


def test_speculation_guards_no_load():
    def guarded_loads(module):
        return sum("@" in line and " LDG" in line for line in module.sass.splitlines())

    case = corpus.case("sgemm_64x64")
    assert guarded_loads(compiled(case, "speculate")) == 0 < guarded_loads(compiled(case))


def test_draining_leaves_no_result_in_flight_across_a_branch():
    def crossings(module):
        image, count, raised = read_cubin(module.cubin), 0, 0
        for instr in DecodedKernel(image.kernels[case.kernel], image.target).instrs:
            raised &= ~instr.control.wait
            raised |= 0 if instr.control.write is None else 1 << instr.control.write
            if instr.op == "BRA":
                count, raised = count + bool(raised), 0
        return count

    case = corpus.case("sgemm_128x128")
    assert crossings(compiled(case, "drain-scoreboards")) == 0 < crossings(compiled(case))


def test_chosen_on_the_command_line():
    source = str(corpus.case("diamonds").ir("sm_86"))
    args = ["compile", source, "--arch", "sm_86", "--emit", "sass", "--time-passes"]
    result = CliRunner().invoke(main, [*args, "--passes", ",".join(ALTERNATIVES)])
    ran = [line.split()[-1] for line in result.stderr.splitlines()]
    assert [name for name in ran if name in (*ALTERNATIVES, "assign-control")] == [*ALTERNATIVES]


def test_an_alternative_replaces_only_its_counterpart():
    with pytest.raises(gass.PipelineError, match="no pass 'speculate' that can replace 'schedule'"):
        gass.Pipeline().replace("schedule", "speculate")
