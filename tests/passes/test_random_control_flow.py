"""Random control flow, compiled and simulated, against an interpreter of the same program."""

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.sim import simulate
from tests.support.control_flow import TABLE, THREADS, Generator, Writer, interpret

ARCHS = ("sm_90", "sm_86", "sm_90", "sm_75")


def check(seed, size=25):
    arch = ARCHS[seed % len(ARCHS)]
    program = Generator(seed, size, has_redux=arch != "sm_75").program()
    module = gass.compile(Writer().module(program), arch=arch, opt=seed % 3)
    image = read_cubin(module.cubin)
    random = np.random.default_rng(seed)
    for _ in range(2):
        p, q = random.integers(1 << 32, size=2, dtype=np.uint32)
        table = random.integers(1, 1 << 32, TABLE, dtype=np.uint32)
        out = np.zeros((THREADS, 4), np.uint32)
        simulate(image, "walk", (1,), (THREADS,), [p, q, table, out], timeout=20)
        assert out.tolist() == interpret(program, int(p), int(q), table.tolist())


@pytest.mark.parametrize("seed", range(36))
def test_random_program(seed):
    check(seed)
