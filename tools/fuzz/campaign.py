"""Checking kernels: compile a batch as one module, run each, and compare with the oracle.

A seed fixes everything about a kernel, its settings included, so a failure needs only its number.
"""

from __future__ import annotations

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final

import numpy as np

import gass
from gass.cubin.image import Image
from gass.cubin.reader import read_cubin
from gass.isa.target import target_named
from gass.sim import simulate
from tools.fuzz import oracle, spell
from tools.fuzz.coverage import Coverage
from tools.fuzz.generate import generate
from tools.fuzz.inputs import Bytes, inputs_for
from tools.fuzz.program import BLOCK_THREADS, ROW, THREADS, Program

BATCH: Final = 20
"""So many seeds in a row share their settings, and so a module."""
ARCHS: Final = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90")
# LLVM's level and that of gass's passes. The less LLVM does, the odder the code that gass meets.
_LEVELS: Final = ((0, 0), (1, 1), (2, 2), (2, 2), (0, 2), (0, 2))
_RUNAWAY_SECONDS: Final = 5


@dataclass(frozen=True)
class Settings:
    arch: str
    opt: int
    passes: int

    @staticmethod
    def of(seed: int, arch: str | None = None) -> Settings:
        pick = random.Random(f"batch {seed // BATCH}")
        levels, any_arch = pick.choice(_LEVELS), pick.choice(ARCHS)
        return Settings(arch or any_arch, *levels)

    def __str__(self) -> str:
        return f"{self.arch}, -O{self.opt}, passes of -O{self.passes}"

    def program(self, seed: int) -> Program:
        return generate(seed, target_named(self.arch).sm)

    def compile(self, text: str, coverage: Coverage | None = None) -> gass.Module:
        pipeline = gass.Pipeline(self.passes)
        arch = "sm_90a" if "wgmma" in text or "setmaxnreg" in text else self.arch
        if coverage is None:
            return gass.compile(text, arch, self.opt, pipeline)
        with coverage.counting_rules():
            module = gass.compile(text, arch, self.opt, pipeline)
        coverage.count(module)
        return module


@dataclass(frozen=True)
class Failure:
    seed: int
    kind: str
    """What noticed: one of `_KINDS`, or "wrong result"."""
    detail: str

    def __str__(self) -> str:
        return f"seed {self.seed}: {self.kind}: {self.detail}"


@dataclass
class Compiled:
    """A module, and a digest of the right output of each kernel in it, by seed."""

    cubin: bytes
    digests: dict[int, str]


@dataclass
class Outcome:
    failures: list[Failure] = field(default_factory=list)
    modules: list[Compiled] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)


_KINDS: Final[list[tuple[type[Exception], str, str]]] = [
    (gass.LaunchError, "", "simulator fault"),
    (gass.InternalError, "has a hazard", "hazard verifier"),
    (gass.InternalError, "allocat", "allocation checker"),
    (gass.InternalError, "", "internal error"),
    (gass.GassError, "", "refusal"),
    (Exception, "", "crash"),
]


def _failure(seed: int, error: Exception) -> Failure:
    message = str(error).partition("\n")[0]
    kind = next(k for type_, text, k in _KINDS if isinstance(error, type_) and text in message)
    return Failure(seed, kind, message if kind != "crash" else repr(error))


def digest(out: Bytes) -> str:
    return hashlib.sha1(out.data).hexdigest()[:16]


def batches(first: int, count: int) -> list[range]:
    starts = range(first - first % BATCH, first + count, BATCH)
    return [range(max(start, first), min(start + BATCH, first + count)) for start in starts]


def check_seeds(seeds: range, arch: str | None = None, simulating: bool = True) -> Outcome:
    """Check one of `batches`."""
    settings = Settings.of(seeds[0], arch)
    return check([settings.program(seed) for seed in seeds], settings, simulating)


def check(programs: Sequence[Program], settings: Settings, simulating: bool = True) -> Outcome:
    outcome = Outcome()
    _check(list(zip(programs, oracle.expected(programs))), settings, simulating, outcome)
    outcome.coverage.kernels["checked"] = len(programs)
    return outcome


def _check(
    cases: list[tuple[Program, Bytes]], settings: Settings, simulating: bool, outcome: Outcome
) -> None:
    try:
        module = settings.compile(spell.module([p for p, _ in cases]), outcome.coverage)
    except Exception as error:
        if len(cases) == 1:
            outcome.failures.append(_failure(cases[0][0].seed, error))
        else:
            known = len(outcome.failures)
            for case in cases:
                _check([case], settings, simulating, outcome)
            if len(outcome.failures) == known:
                outcome.failures.append(Failure(cases[0][0].seed, "whole batch", str(error)))
        return
    outcome.modules.append(Compiled(module.cubin, {p.seed: digest(out) for p, out in cases}))
    if not simulating:
        return
    image = read_cubin(module.cubin)
    for program, right in cases:
        try:
            with outcome.coverage.watching_warps():
                out = simulated(image, program.seed)
        except Exception as error:
            outcome.failures.append(_failure(program.seed, error))
        else:
            if not np.array_equal(out, right):
                outcome.failures.append(Failure(program.seed, "wrong result", _where(out, right)))


def shape_of(image: Image, seed: int) -> tuple[int, int]:
    """How many blocks a kernel runs in, and the threads in each."""
    block, *_ = image.kernels[f"k{seed}"].required_threads or (BLOCK_THREADS,)
    return THREADS // block, block


def simulated(image: Image, seed: int) -> Bytes:
    """Warps that use a barrier run one at a time, so that a missing one shows."""
    inputs, name = inputs_for(seed), f"k{seed}"
    out, (grid, block) = inputs.out.copy(), shape_of(image, seed)
    simulate(
        image,
        name,
        [grid],
        [block],
        inputs.arguments(out),
        timeout=_RUNAWAY_SECONDS,
        perturb=seed,
        lockstep=not image.kernels[name].barriers,
    )
    return out


def _where(out: Bytes, right: Bytes) -> str:
    got, wanted = out.view("<u4"), right.view("<u4")
    wrong = np.flatnonzero(got != wanted)
    thread, offset = divmod(4 * int(wrong[0]), ROW)
    return (
        f"thread {thread} has {got[wrong[0]]:#010x} at byte {offset}, not {wanted[wrong[0]]:#010x}"
        f" ({len(wrong)} words differ)"
    )
