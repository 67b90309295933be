"""Random control flow, compiled and simulated, against an interpreter of the same program."""

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.sim import simulate
from tests.support.control_flow import TABLE, THREADS, Generator, Writer, interpret

ARCHS = ("sm_90", "sm_86", "sm_90", "sm_75")


def check(seed, size=25, waits=True):
    arch = ARCHS[seed % len(ARCHS)]
    program = Generator(seed, size, arch != "sm_75", waits).program()
    # LLVM removes many branches, so also give the full pipeline what it has left alone.
    opt, passes = ((0, 0), (0, 2), (2, 2))[seed % 3]
    module = gass.compile(
        Writer().module(program),
        arch=arch,
        opt=opt,
        pipeline=gass.Pipeline(passes),
        max_registers=24 if seed % 5 == 0 else None,
    )
    image = read_cubin(module.cubin)
    random = np.random.default_rng(seed)
    for _ in range(2):
        p, q = random.integers(1 << 32, size=2, dtype=np.uint32)
        table = random.integers(1, 1 << 32, TABLE, dtype=np.uint32)
        out = np.zeros((THREADS + 1, 4), np.uint32)
        simulate(image, "walk", (1,), (THREADS,), [p, q, table, out], timeout=20)
        assert out.tolist() == interpret(program, int(p), int(q), table.tolist())


@pytest.mark.parametrize("seed", range(36))
def test_random_program(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(100, 124))
def test_lanes_rejoin_as_soon_as_they_can(seed):
    check(seed, waits=False)
