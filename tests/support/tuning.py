"""A kernel with room for improvement, and runners that stand in for a GPU."""

import os
import time
import zlib
from dataclasses import dataclass
from functools import cache
from random import Random

import numpy as np

from gass.cubin.image import Image, Kernel
from gass.cubin.writer import write_cubin
from gass.errors import LaunchError
from gass.ir.function import Module, Parameter
from gass.isa.target import target_named
from gass.passes.context import Context
from gass.passes.hazards.assign import assign_control
from gass.passes.perturb.cost import kernel_cost
from gass.tune import Launch
from gass.tune.code import KernelCode
from gass.tune.runners import Runner
from tools.support.control_codes import code_of, function_of

# Each load is waited for before the next is issued.
SERIAL = """
    S2R R0, SR_TID.X
    ULDC.64 UR4, c[0x0][0x208]
    LDC.64 R2, c[0x0][0x210]
    IMAD.WIDE R2, R0, 0x10, R2
    LDG.E R4, desc[UR4][R2.64]
    FMUL R8, R4, R4
    LDG.E R5, desc[UR4][R2.64+0x4]
    FFMA R8, R5, R5, R8
    LDG.E R6, desc[UR4][R2.64+0x8]
    FFMA R8, R6, R6, R8
    STG.E desc[UR4][R2.64+0xc], R8
    EXIT
"""


@cache
def cubin_of(text):
    """A kernel `k` of one pointer, in exactly this order."""
    function, target = function_of(text), target_named("sm_90")
    assign_control(function, Context(Module(target)))
    kernel = Kernel("k", code_of(function, target), 32, [Parameter(0, 8)])
    return write_cubin(Image(target, {"k": kernel}))


def serial_launch():
    return Launch((1,), (32,), [np.linspace(-1, 1, 128, dtype=np.float32)])


@cache
def modelled(cubin, kernel="k"):
    return kernel_cost(KernelCode(cubin, kernel).listing)


@dataclass
class NoisyRunner(Runner):
    """Times are the model's, on a clock that drifts and jitters."""

    def __post_init__(self):
        self.random, self.clock = Random(1), 1.0

    def device(self):
        return "Stand-in"

    def duration(self, cubin):
        return modelled(cubin, self.kernel)

    def milliseconds(self, cubins, rounds):
        durations = list(map(self.duration, cubins))
        times = [[] for _ in cubins]
        for _ in range(rounds):
            for duration, own in zip(durations, times):
                self.clock *= 0.9999
                own.append(duration * self.clock * self.random.uniform(0.95, 1.05))
        return times


class FlatRunner(NoisyRunner):
    """No build is faster than another."""

    def duration(self, cubin):
        return 1


class FaultyRunner(NoisyRunner):
    def duration(self, cubin):
        if cubin != self.original and zlib.crc32(cubin) % 3 == 0:
            raise LaunchError("the GPU reported a fault")
        return super().duration(cubin)


class WrongRunner(NoisyRunner):
    """Every build but the original is off by one bit."""

    def results(self, cubin, trial):
        arrays = super().results(cubin, trial)
        arrays[0].view(np.uint32)[3] ^= cubin != self.original and trial > 0
        return arrays


class FragileRunner(FlatRunner):
    """As CUDA: after a fault, nothing works in this process again."""

    isolated = True
    spoiled = False

    def duration(self, cubin):
        FragileRunner.spoiled |= cubin == b"fault"
        if self.spoiled:
            raise LaunchError("the GPU reported a fault")
        if cubin == b"crash":
            os._exit(1)
        if cubin == b"hang":
            time.sleep(3600)
        return 1


class IsolatedRunner(NoisyRunner):
    isolated = True
