"""`gass tune`: search for a faster arrangement of a kernel."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click

from gass.cli.files import check_outputs, is_stdout, read_input, write_output
from gass.cli.passes import relaxed_atomics_option
from gass.cli.run import parse_argument, parse_dimensions
from gass.errors import GassError
from gass.isa.target import TARGETS
from gass.manager.loading import describe

if TYPE_CHECKING:
    from gass.tune.store import Record
    from gass.tune.testing import Check

_FILE: Final = click.Path(dir_okay=False, path_type=Path)
_SECONDS: Final = click.FloatRange(0, min_open=True)
_INTERRUPTED: Final = 130


@click.command("tune", context_settings={"ignore_unknown_options": True})
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("arguments", nargs=-1)
@click.option("-o", "--output", required=True, type=_FILE, help="The tuned cubin.")
@click.option("--arch", type=click.Choice(list(TARGETS)), help="The target, for IR and PTX.")
@click.option("--kernel", metavar="NAME", help="Tune this kernel alone.")
@click.option("--grid", metavar="X[,Y[,Z]]", help="Measure and test, with this many blocks.")
@click.option("--block", metavar="X[,Y[,Z]]", help="Threads in a block.")
@click.option("--shared-bytes", type=click.IntRange(0), default=0, help="Dynamic shared memory.")
@click.option("--budget", type=_SECONDS, metavar="SECONDS", help="Search for this long.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--check", type=_FILE, help="A Python file with `check(before, after)`.")
@click.option("--plot", type=_FILE, help="Draw the search in this SVG file.")
@click.option("--resume", is_flag=True, help="Go on with a stored search, even a finished one.")
@click.option("--fresh", is_flag=True, help="Ignore any stored search.")
@click.option("--max-registers", type=click.IntRange(1), help="As for `gass compile`.")
@click.option("--fmad/--no-fmad", default=None, help="As for `gass compile`.")
@relaxed_atomics_option
def command(
    file: Path,
    arguments: tuple[str, ...],
    output: Path,
    arch: str | None,
    kernel: str | None,
    grid: str | None,
    block: str | None,
    shared_bytes: int,
    budget: float | None,
    seed: int,
    check: Path | None,
    plot: Path | None,
    resume: bool,
    fresh: bool,
    max_registers: int | None,
    fmad: bool | None,
    relaxed_atomics: bool,
) -> None:
    """Search for faster code, starting from LLVM IR, PTX or any cubin.

    The timing model judges the candidates. With --grid, --block and the kernel's ARGUMENTS, as
    `gass run` takes them, a GPU judges them instead, and the winner is tested against the input.
    """
    from gass.runtime.launch import Launch
    from gass.tune.plot import plot as draw
    from gass.tune.search import Options
    from gass.tune.store import CACHE
    from gass.tune.tuner import Tuner, read_source

    values = [parse_argument(text) for text in arguments]
    launch = None
    if grid and block:
        launch = Launch(parse_dimensions(grid), parse_dimensions(block), values, shared_bytes)
    elif arguments or grid or block or check or shared_bytes:
        raise click.UsageError("a launch needs both --grid and --block")
    if resume and fresh:
        raise click.UsageError("give --resume or --fresh, not both")
    source = read_source(file, arch, max_registers, fmad, relaxed_atomics)
    tuner = Tuner(launch, Options(budget, seed), _load_check(check) if check else None)
    tuner.folder = CACHE.folder
    tuner.start = "fresh" if fresh else "resume" if resume else "reuse"
    check_outputs(output, plot)
    with _progress_bar() as tuner.progress:
        outcomes = tuner.tune(source, kernel)

    write_output(output, outcomes[-1].cubin)
    if plot:
        write_output(plot, draw([outcome.record for outcome in outcomes]).encode())
    for outcome in outcomes:
        click.echo(outcome, err=is_stdout(output) or is_stdout(plot))
    if any(outcome.verdict and outcome.verdict.failure for outcome in outcomes):
        raise GassError(f"the winner failed its test, so {output} holds the untuned code")
    if outcomes[-1].interrupted:
        raise click.exceptions.Exit(_INTERRUPTED)


def _load_check(path: Path) -> Check:
    read_input(path)
    try:
        function = runpy.run_path(str(path)).get("check")
    except Exception as error:
        raise GassError(f"{path}: {describe(error)}") from None
    if not callable(function):
        raise GassError(f"{path} has no function `check(before, after)`")

    def check(before: list[object], after: list[object]) -> object:
        try:
            return function(before, after)
        except AssertionError:
            raise
        except Exception as error:
            raise GassError(f"{path}: {describe(error)}") from None

    return check


@contextmanager
def _progress_bar() -> Iterator[Callable[[Record, float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=1)

        def show(record: Record, done: float) -> None:
            label = f"{escape(record.kernel)} {record.speed:.3f}x"
            bar.update(task, completed=done, description=label)

        yield show
