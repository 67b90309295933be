"""The options that choose and watch passes, and others that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from gass.manager.passes import Pass
    from gass.manager.program import Program
    from gass.pipeline import Pipeline

_Command = TypeVar("_Command", bound=Callable[..., Any])


def split_names(_context: object, _option: object, lists: Sequence[str]) -> list[str]:
    """An option may be repeated, and each value may list several names."""
    return [name.strip() for text in lists for name in text.split(",")]


plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    metavar="FILE.py|NAME",
    help="Load passes from a file, or from an installed plug-in.",
)

relaxed_atomics_option = click.option(
    "--relaxed-atomics",
    is_flag=True,
    help="Take LLVM's `atomicrmw seq_cst` as CUDA's atomicAdd: relaxed, at device scope.",
)


def pass_options(passes_help: str) -> Callable[[_Command], _Command]:
    """Add the options whose values make a `PassOptions`."""
    names: dict[str, Any] = {"multiple": True, "metavar": "A,B,...", "callback": split_names}
    options = [
        plugin_option,
        click.option("--passes", help=passes_help, **names),
        click.option("--print-after", help="Print the IR after these passes, or `all`.", **names),
        click.option("--stop-after", metavar="PASS", help="Stop there, and write MIR."),
        click.option("--time-passes", is_flag=True, help="Report the time that each pass takes."),
    ]

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def make_pipeline(opt: int, plugins: Sequence[str]) -> Pipeline:
    from gass.pipeline import Pipeline

    pipeline = Pipeline(opt)
    for plugin in plugins:
        pipeline.load(plugin)
    return pipeline


@dataclass(frozen=True)
class PassOptions:
    plugins: Sequence[str]
    passes: Sequence[str]
    print_after: Sequence[str]
    stop_after: str | None
    time_passes: bool

    def run(self, program: Program, steps: list[Pass], jobs: int = 1) -> None:
        """Run `steps`, or the first of them, printing to standard error as asked."""
        from gass.compiler import run_jobs
        from gass.manager.runner import run_passes
        from gass.pipeline import unknown_pass

        names = [step.name for step in steps]
        if self.stop_after is not None:
            if self.stop_after not in names:
                raise unknown_pass(self.stop_after, names, "among those that run")
            steps = steps[: names.index(self.stop_after) + 1]
        for name in self.print_after:
            if name not in ("all", *names[: len(steps)]):
                raise unknown_pass(name, names[: len(steps)], "among those that run")
        if not (self.print_after or self.time_passes):
            run_jobs(program, steps, jobs)
            return
        times: list[tuple[str, float]] = []

        def observe(step: Pass, program: Program, seconds: float) -> None:
            times.append((step.name, seconds))
            if step.name in self.print_after or "all" in self.print_after:
                comment = ";" if program.state == "llvm" else "//"
                click.echo(f"{comment} after {step.name}\n{program.text()}", err=True)

        run_passes(program, steps, observe)
        if self.time_passes:
            _print_times(times)


def _print_times(times: list[tuple[str, float]]) -> None:
    total = sum(seconds for _, seconds in times)
    for name, seconds in [*times, ("total", total)]:
        click.echo(f"{seconds * 1000:9.1f} ms {seconds / (total or 1):6.1%}  {name}", err=True)
