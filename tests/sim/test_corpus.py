"""The simulator is right about code that gass did not make: ptxas's reaches a GPU's results."""

import numpy as np
import pytest

from gass.cubin.reader import read_cubin
from gass.sim import simulate
from tests.support.control_flow import TABLE, THREADS, Generator, Writer, interpret
from tools.corpus import case, cases
from tools.support.nvidia import baseline, baseline_of

RUNS = [(c, arch) for arch in ("sm_86", "sm_90") for c in cases(arch=arch)]
# The other targets differ in their ABI and in some forms, which these cases cover.
RUNS += [
    (case(name), arch)
    for arch in ("sm_75", "sm_80", "sm_89")
    for name in ("atomics_wide", "calls", "device_globals", "hgemm_wmma", "narrow_ints")
]


def check(recorded_case, arch, **options):
    image = read_cubin(baseline_of(recorded_case, arch))
    launch, expected = recorded_case.recorded(arch)
    shape = launch.grid, launch.block
    simulate(image, recorded_case.kernel, *shape, launch.args, launch.shared_bytes, **options)
    recorded_case.assert_same(launch.args, expected)


@pytest.mark.parametrize(("recorded_case", "arch"), RUNS, ids=str)
def test_ptxas_code_reaches_the_recorded_results(recorded_case, arch):
    check(recorded_case, arch)


@pytest.mark.parametrize("name", ["barrier_join", "prefix_scan", "transpose", "triton_cumsum"])
def test_results_do_not_depend_on_lockstep(name):
    check(case(name), "sm_90", lockstep=False)


@pytest.mark.parametrize("name", ["narrow_ints", "hash64", "ieee_f64"])
def test_division_survives_perturbed_reciprocals(name):
    check(case(name), "sm_86", perturb=1)


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
@pytest.mark.parametrize("seed", range(4))
def test_ptxas_code_obeys_the_rules_of_divergence(seed, arch):
    program = Generator(seed, 25).program()
    ir = Writer().module(program)
    table = np.random.default_rng(seed).integers(1, 1 << 32, TABLE, np.uint32)
    (p, q), out = table[:2], np.zeros((THREADS + 1, 4), np.uint32)
    simulate(read_cubin(baseline(ir, arch)), "walk", (1,), (THREADS,), [p, q, table, out])
    assert out.tolist() == interpret(program, int(p), int(q), table.tolist())
