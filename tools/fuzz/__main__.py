"""The fuzzer's commands. The exit status is 1 if anything failed."""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

from gass.errors import GassError
from gass.isa.target import TARGETS
from tools.fuzz import gpu, spell
from tools.fuzz.campaign import Compiled, Outcome, Settings, batches, check_seeds
from tools.fuzz.coverage import Coverage
from tools.fuzz.plants import PLANTS, hunt
from tools.fuzz.program import Program
from tools.fuzz.reduce import failure_of, reduce

_FOLDER = click.Path(file_okay=False, path_type=Path)
_first = click.option("--first", default=0, help="The first seed.")
_count = click.option("-n", "--count", default=1000, help="How many kernels.")
_jobs = click.option("-j", "--jobs", default=os.cpu_count(), help="How many processes.")
_arch = click.option("--arch", type=click.Choice(list(TARGETS)), help="One target, not all five.")


@click.group(help=__doc__)
def main() -> None:
    pass


def _outcomes(first: int, count: int, jobs: int, arch: str | None, sim: bool) -> Iterator[Outcome]:
    check = partial(check_seeds, arch=arch, simulating=sim)
    if jobs == 1:
        yield from map(check, batches(first, count))
    else:
        with multiprocessing.Pool(jobs) as pool:
            yield from pool.imap(check, batches(first, count))


class _Tally:
    def __init__(self) -> None:
        self.started, self.coverage, self.failures = time.monotonic(), Coverage(), 0

    def add(self, outcome: Outcome) -> None:
        self.coverage.add(outcome.coverage)
        self.failures += len(outcome.failures)
        for failure in outcome.failures:
            print(failure, flush=True)

    def finish(self, kernels: int, done: str) -> None:
        if self.coverage.kernels:
            print(self.coverage.report())
        seconds = time.monotonic() - self.started
        print(f"{kernels} kernels {done} in {seconds:.0f} s: {self.failures} failed")
        sys.exit(bool(self.failures or not kernels))


@main.command()
@_first
@_count
@_jobs
@_arch
@click.option("--save", type=_FOLDER, help="Keep the modules here, for `gpu`. Needs --arch.")
@click.option("--simulate/--no-simulate", default=True)
def run(
    first: int, count: int, jobs: int, arch: str | None, save: Path | None, simulate: bool
) -> None:
    """Compile random kernels, and check them in the simulator."""
    if save and not arch:
        raise click.UsageError("--save needs --arch")
    tally = _Tally()
    unsaved: list[Compiled] = []
    for outcome in _outcomes(first, count, jobs, arch, simulate):
        tally.add(outcome)
        unsaved += outcome.modules * bool(save)
        if save and len(unsaved) >= gpu.MODULES_PER_FILE:
            gpu.save(save, unsaved)
            unsaved.clear()
    if save and unsaved:
        gpu.save(save, unsaved)
    tally.finish(count, "simulated" if simulate else "compiled")


@main.command("gpu")
@_first
@_count
@_jobs
@click.option("--arch", type=click.Choice(list(TARGETS)), default="sm_90")
@click.option("--load", type=_FOLDER, help="Run what `run --save` kept, not new kernels.")
def on_gpu(first: int, count: int, jobs: int, arch: str, load: Path | None) -> None:
    """Check random kernels on a GPU, if nvdisasm decodes them all."""
    tally, modules = _Tally(), list(gpu.load(load)) if load else []
    for outcome in () if load else _outcomes(first, count, jobs, arch, sim=False):
        tally.add(outcome)
        modules += outcome.modules
    if complaints := gpu.undecodable(modules, jobs):
        raise click.ClickException("\n".join(["nvdisasm refuses the code:", *complaints]))
    print(f"nvdisasm has decoded it all after {time.monotonic() - tally.started:.0f} s", flush=True)
    try:
        launched, failures = gpu.launch_all(modules)
    except GassError as error:
        raise click.ClickException(str(error)) from None
    tally.add(Outcome(failures))
    tally.finish(launched, f"of {sum(len(module.digests) for module in modules)} launched")


@main.command()
@click.argument("seed", type=int)
@_arch
def show(seed: int, arch: str | None) -> None:
    """Print a seed's kernel."""
    settings = Settings.of(seed, arch)
    print(f"; {settings}\n{spell.module([settings.program(seed)])}")


@main.command("reduce")
@click.argument("seed", type=int)
@_arch
def shrink(seed: int, arch: str | None) -> None:
    """Print the smallest kernel that can be found to fail as this seed's does."""
    settings = Settings.of(seed, arch)
    program = settings.program(seed)
    if (original := failure_of(program, settings)) is None:
        raise click.ClickException(f"seed {seed} passes in the simulator")

    def still_fails(smaller: Program) -> bool:
        failure = failure_of(smaller, settings)
        return failure is not None and failure.kind == original.kind

    reduce(program, still_fails)
    print(f"; {settings}\n; {failure_of(program, settings)}\n{spell.module([program])}")


@main.command()
@_first
@_count
@click.argument("names", nargs=-1, type=click.Choice(list(PLANTS)))
def plants(first: int, count: int, names: tuple[str, ...]) -> None:
    """Plant each known bug in turn, and see which kernel first shows it."""
    escaped = False
    for name in names or PLANTS:
        failure = hunt(PLANTS[name], first, count)
        print(f"{name}: {failure or 'NOT CAUGHT'}", flush=True)
        escaped |= failure is None
    sys.exit(escaped)


if __name__ == "__main__":
    main()
