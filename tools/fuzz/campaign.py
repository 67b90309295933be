"""Checking kernels: compile a batch as one module, run each, and compare with the oracle.

A seed fixes everything about a kernel, its settings included, so a failure needs only its number.
"""

from __future__ import annotations

import hashlib
import os
import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple
from unittest.mock import patch

import numpy as np

import gass
from gass.compare import baseline
from gass.cubin.image import Image
from gass.cubin.reader import read_cubin
from gass.isa.target import target_named
from gass.sim import simulate
from tools.fuzz.coverage import Coverage
from tools.fuzz.inputs import Bytes, inputs_for
from tools.fuzz.languages import LANGUAGES
from tools.fuzz.program import ROW, IllFormedError, Program
from tools.support.nvidia import for_ptxas

BATCH: Final = 20
"""So many seeds in a row share their settings, and so a module."""
ARCHS: Final = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90")
GPU_ARCH: Final = "sm_90"
# LLVM's level and that of gass's passes. The less LLVM does, the odder the code that gass meets.
_LEVELS: Final = ((0, 0), (1, 1), (2, 2), (2, 2), (0, 2), (0, 2))
_RUNAWAY_SECONDS: Final = 20


@dataclass(frozen=True)
class Settings:
    arch: str
    opt: int
    passes: int
    language: str = "llvm"
    compiler: str = "gass"
    """Or "ptxas", to check the oracle."""

    @staticmethod
    def of(
        seed: int, arch: str | None = None, language: str = "llvm", compiler: str = "gass"
    ) -> Settings:
        pick = random.Random(f"batch {seed // BATCH}")
        (opt, passes), any_arch = pick.choice(_LEVELS), pick.choice(ARCHS)
        if language != "llvm":  # three in five of these can run on the GPU
            opt, any_arch = passes, pick.choice([any_arch, GPU_ARCH])
        return Settings(arch or any_arch, opt, passes, language, compiler)

    def __str__(self) -> str:
        return f"{self.arch}, -O{self.opt}" + f", passes of -O{self.passes}" * (
            self.opt != self.passes
        )

    @property
    def label(self) -> str:
        return self.language + " by ptxas" * (self.compiler == "ptxas")

    def program(self, seed: int) -> Program:
        return LANGUAGES[self.language].generate(seed, target_named(self.arch).sm)

    def source(self, programs: Sequence[Program]) -> str:
        return LANGUAGES[self.language].spell(programs, self.arch)

    def text(self, programs: Sequence[Program]) -> str:
        """What the compiler is given."""
        return LANGUAGES[self.language].front_end(self.source(programs), self.arch)

    def compile(self, text: str) -> gass.Module:
        return gass.compile(text, self._target(text), self.opt, gass.Pipeline(self.passes))

    def cubin(self, text: str, coverage: Coverage) -> bytes:
        if self.compiler == "ptxas":
            text = for_ptxas(text)
            return baseline.build(text.encode(), self._target(text)).cubin
        with coverage.counting_rules():
            module = self.compile(text)
        coverage.count(module)
        return module.cubin

    def _target(self, text: str) -> str:
        return "sm_90a" if "wgmma" in text or "setmaxnreg" in text else self.arch


@dataclass(frozen=True)
class Failure:
    label: str
    seed: int
    kind: str
    """What noticed: one of `_KINDS`, or "wrong result"."""
    detail: str

    def __str__(self) -> str:
        return f"{self.label} seed {self.seed}: {self.kind}: {self.detail}"


class SeededLaunch(NamedTuple):
    seed: int
    grid: int
    block: int
    digest: str
    """Of the right output."""


@dataclass
class Compiled:
    """A module, and those of its kernels that have not failed yet."""

    label: str
    arch: str
    cubin: bytes
    launches: list[SeededLaunch]


@dataclass
class Outcome:
    failures: list[Failure] = field(default_factory=list)
    modules: list[Compiled] = field(default_factory=list)
    coverage: Coverage = field(default_factory=Coverage)


_KINDS: Final[list[tuple[type[Exception], str, str]]] = [
    (IllFormedError, "", "ill-formed kernel"),
    (gass.LaunchError, "the compiler claimed that", "false claim"),
    (gass.LaunchError, "deadlock", "deadlock"),
    (gass.LaunchError, "", "simulator fault"),
    (gass.InternalError, "has a hazard", "hazard verifier"),
    (gass.InternalError, "allocat", "allocation checker"),
    (gass.InternalError, "", "internal error"),
    (gass.GassError, "", "refusal"),
    (Exception, "", "crash"),
]


def _failure(settings: Settings, seed: int, error: Exception) -> Failure:
    message = str(error).partition("\n")[0]
    kind = next(k for type_, text, k in _KINDS if isinstance(error, type_) and text in message)
    return Failure(settings.label, seed, kind, message if kind != "crash" else repr(error))


def digest(out: Bytes) -> str:
    return hashlib.sha1(out.data).hexdigest()[:16]


def batches(first: int, count: int) -> list[range]:
    starts = range(first - first % BATCH, first + count, BATCH)
    return [range(max(start, first), min(start + BATCH, first + count)) for start in starts]


def check_seeds(
    seeds: range,
    arch: str | None = None,
    simulating: bool = True,
    language: str = "llvm",
    compiler: str = "gass",
) -> Outcome:
    """Check one of `batches`."""
    settings = Settings.of(seeds[0], arch, language, compiler)
    return check([settings.program(seed) for seed in seeds], settings, simulating)


def check(programs: Sequence[Program], settings: Settings, simulating: bool = True) -> Outcome:
    outcome = Outcome()
    # Validate the IR after each pass, and let the simulator assert what the analyses claimed.
    with patch.dict(os.environ, GASS_VALIDATE="1"), warnings.catch_warnings():
        warnings.simplefilter("ignore", gass.CompileWarning)  # slow code is no failure
        _check(programs, settings, simulating, outcome)
    outcome.coverage.kernels["checked"] = len(programs)
    return outcome


def _check(
    programs: Sequence[Program], settings: Settings, simulating: bool, outcome: Outcome
) -> None:
    try:
        text = settings.text(programs)
    except IllFormedError as error:  # the front end is too slow to ask about each
        outcome.failures.append(
            Failure(settings.label, programs[0].seed, "whole batch", str(error))
        )
        return
    try:
        rights = LANGUAGES[settings.language].expected(programs, text)
        cubin = settings.cubin(text, outcome.coverage)
    except Exception as error:
        known, first, half = len(outcome.failures), programs[0].seed, len(programs) // 2
        if not half:
            outcome.failures.append(_failure(settings, first, error))
            return
        for some in (programs[:half], programs[half:]):
            _check(some, settings, simulating, outcome)
        if len(outcome.failures) == known:
            outcome.failures.append(Failure(settings.label, first, "whole batch", str(error)))
        return
    module, image = Compiled(settings.label, settings.arch, cubin, []), read_cubin(cubin)
    outcome.modules.append(module)
    for program, right in zip(programs, rights):
        launch = SeededLaunch(
            program.seed, program.threads // program.block, program.block, digest(right)
        )
        try:
            if simulating:
                with outcome.coverage.watching_warps():
                    out = simulated(image, launch)
        except Exception as error:
            outcome.failures.append(_failure(settings, program.seed, error))
        else:
            if simulating and not np.array_equal(out, right):
                failure = Failure(settings.label, program.seed, "wrong result", _where(out, right))
                outcome.failures.append(failure)
            else:
                module.launches.append(launch)


def simulated(image: Image, launch: SeededLaunch) -> Bytes:
    """Warps that use a barrier run one at a time, so that a missing one shows."""
    inputs, name = inputs_for(launch.seed), f"k{launch.seed}"
    out = inputs.out.copy()
    simulate(
        image,
        name,
        [launch.grid],
        [launch.block],
        inputs.arguments(out),
        timeout=_RUNAWAY_SECONDS,
        perturb=launch.seed,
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
