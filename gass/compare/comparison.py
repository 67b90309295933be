"""Build one input with both compilers, and gather the figures as data that JSON can hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Any, Final

import gass
from gass.compare import baseline
from gass.compare.baseline import Build
from gass.compare.figures import as_build, figures_of
from gass.compare.results import first_difference
from gass.cubin.reader import read_cubin
from gass.errors import GassError
from gass.manager.processes import ChildDiedError, run_forked
from gass.manager.reading import read_program
from gass.runtime.gpu import NoGpuError
from gass.runtime.launch import Launch
from gass.runtime.stopwatch import Stopwatch, summarise

FORMAT_VERSION: Final = 1


def compare(
    file: Path,
    arch: str,
    launch: Launch,
    kernel: str | None = None,
    opt: int = 2,
    fmad: bool | None = None,
    tolerance: tuple[float, float] = (0, 0),
    relaxed_atomics: bool = False,
) -> dict[str, Any]:
    """With an empty grid nothing runs, and the rest of the launch only sets the occupancy.

    Where the baseline would relax `seq_cst` atomics in any case, gass does too.
    """
    version = baseline.ptxas_version()
    llvm_text = read_program(file, arch).llvm
    has_atomics = llvm_text is not None and baseline.has_default_atomics(llvm_text)
    relaxed = has_atomics and (relaxed_atomics or baseline.relaxes_atomics(arch))
    builds, seconds = {}, {}
    builds["gass"], seconds["gass"] = _timed(
        lambda: as_build(gass.compile(file, arch, opt, fmad=fmad, relaxed_atomics=relaxed))
    )
    names = list(builds["gass"].spill_bytes) if kernel is None else [kernel]
    if launch.grid and len(names) > 1:
        raise GassError(f"{file} has several kernels; give --kernel: {', '.join(names)}")
    builds["ptxas"], seconds["ptxas"] = _build_baseline(file, arch, fmad, relaxed)
    run = _run(builds, names[0], launch, tolerance) if launch.grid else None
    threads = prod(launch.block) if launch.block else None
    kernels = {
        name: {
            compiler: asdict(figures_of(build, name, threads, launch.shared_bytes))
            for compiler, build in builds.items()
        }
        for name in names
    }
    return {
        "version": FORMAT_VERSION,
        "arch": arch,
        "ptxas": version,
        "relaxed_atomics": relaxed,
        "compile_seconds": seconds,
        "kernels": kernels,
        "run": run,
    }


def _timed(build: Callable[[], Build]) -> tuple[Build, float]:
    build()  # the first compile also loads the compiler
    started = perf_counter()
    return build(), perf_counter() - started


def _build_baseline(file: Path, arch: str, fmad: bool | None, relaxed: bool) -> tuple[Build, float]:
    """In a process of its own, since LLVM aborts on what it cannot compile."""
    build = partial(baseline.build, file.read_bytes(), arch, fmad, relaxed)
    try:
        return run_forked([partial(_timed, build)])[0]
    except ChildDiedError as error:
        raise GassError(f"{file}: LLVM's NVPTX back end gave up on this input: {error}") from None
    except (GassError, RuntimeError) as error:
        raise GassError(f"{file}: the baseline cannot compile this: {error}") from None


def _run(
    builds: dict[str, Build], kernel: str, launch: Launch, tolerance: tuple[float, float]
) -> dict[str, Any]:
    image = read_cubin(builds["gass"].cubin)
    try:
        watch = Stopwatch(image, kernel, launch)
    except NoGpuError as error:
        return {"skipped": str(error)}
    with watch:
        functions = {compiler: watch.load(build.cubin) for compiler, build in builds.items()}
        got, expected = map(watch.results, functions.values())
        samples = watch.milliseconds(list(functions.values()))
    return {
        "gpu": watch.gpu.name,
        "difference": first_difference(got, expected, *tolerance),
        "milliseconds": dict(zip(functions, map(summarise, samples))),
    }
