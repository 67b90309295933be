"""Corners that no manual describes, as a GPU computes them."""

from pathlib import Path

import numpy as np
import pytest

import gass
from tools.conformance import values
from tools.conformance.harness import CONSTANT_BYTES, Harness, parse

SAMPLES = Path(__file__).with_name("hardware_values.txt").read_text().splitlines()[1:]


def simulated(code, results):
    harness = Harness()
    harness.add(*code)
    rows = [harness.store(reg) for reg in results]
    pool, output = np.zeros((2, 64, values.THREADS), np.uint32)
    args = [pool, output, np.zeros(4, np.uint32), bytes(CONSTANT_BYTES)]
    gass.launch(harness.finish("k"), "k", 1, 1, args, 0, "sim")
    return output[rows, 0].tolist()


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_simulator_gives_what_the_gpu_gave(sample):
    text, sources, results = sample.split(" ; ")
    moves = [f"MOV {source.replace('=', ', 0x')}" for source in sources.split()]
    found = simulated([*moves, "R2P PR, R20, 0x3", text], parse(text).written())
    assert found == [int(word, 16) for word in results.split()]


def test_a_reduction_of_doubles_leaves_a_nan_signalling():
    code = [
        "MOV R8, 0x15",
        "MOV R9, 0x7ff00000",
        "REDG.E.ADD.F64.RN.STRONG.GPU desc[UR4][R24.64], R8",
        "LDG.E.64 R48, desc[UR4][R24.64]",
    ]
    assert simulated(code, parse(code[-1]).written()) == [0x15, 0x7FF00000]


def test_flushing_bfloats_is_refused():
    with pytest.raises(gass.LaunchError, match="flushing bfloats"):
        simulated(["HMNMX2.BF16_V2.FTZ R48, R8, R12, PT"], [])
