"""The fuzzer's commands. The exit status is 1 if anything failed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click

from gass.errors import GassError
from gass.isa.target import TARGETS
from tools.fuzz import gpu
from tools.fuzz.campaign import GPU_ARCH, Settings
from tools.fuzz.languages import LANGUAGES
from tools.fuzz.plants import PLANTS, hunt
from tools.fuzz.program import Program
from tools.fuzz.reduce import failure_of, reduce
from tools.fuzz.runner import Campaign, Job, jobs_for

_FOLDER = click.Path(file_okay=False, path_type=Path)
_LANGUAGE = click.Choice(list(LANGUAGES))
_first = click.option("--first", default=0, help="The first seed.")
_language = click.option("--language", type=_LANGUAGE, default="llvm")
_arch = click.option("--arch", type=click.Choice(list(TARGETS)), help="One target, not all five.")
_CAMPAIGN_OPTIONS = [
    click.option(
        "--language", type=_LANGUAGE, multiple=True, default=["llvm"], help="One or more."
    ),
    click.option("-n", "--count", multiple=True, default=[1000], help="Kernels in each language."),
    _first,
    _arch,
    click.option("-j", "--jobs", default=os.cpu_count(), help="How many processes."),
    click.option("--simulate/--no-simulate", default=True),
    click.option("--ptxas", is_flag=True, help="Check ptxas's code for each kernel too."),
    click.option("--seconds", type=float, help="Stop after so long, and give the tally so far."),
    click.option("--json", "report", type=Path, help="Write the tally and the failures here."),
]


@click.group(help=__doc__)
def main() -> None:
    pass


def _campaign_command(body: Callable[..., None]) -> Callable[..., None]:
    """`body` is given the campaign, its jobs, and the command's own options."""

    def command(language, count, first, arch, jobs, simulate, ptxas, seconds, report, **own: Any):
        if len(count) not in (1, len(language)):
            raise click.UsageError("give -n once, or once for each --language")
        campaign = Campaign(jobs, arch, simulate, seconds)
        compilers = ["gass", "ptxas"] if ptxas else ["gass"]
        try:
            body(campaign, jobs_for(dict(zip(language, cycle(count))), first, compilers), **own)
        except GassError as error:
            raise click.ClickException(str(error)) from None
        finally:
            print(campaign.tally())
            if report:
                campaign.write(report)
        sys.exit(bool(campaign.failures or not (campaign.checked or campaign.launched)))

    command.__doc__ = body.__doc__
    for option in reversed(_CAMPAIGN_OPTIONS):
        command = option(command)
    return command


@main.command("run")
@click.option("--save", type=_FOLDER, help="Keep the modules here, for `gpu --load`.")
@_campaign_command
def run(campaign: Campaign, jobs: list[Job], save: Path | None) -> None:
    """Compile random kernels, and check them in the simulator."""
    modules = campaign.modules(jobs)
    while some := list(islice(modules, gpu.MODULES_PER_FILE)):
        if save:
            gpu.save(save, some)


@main.command("gpu")
@click.option("--load", type=_FOLDER, help="Run what `run --save` kept, not new kernels.")
@_campaign_command
def on_gpu(campaign: Campaign, jobs: list[Job], load: Path | None) -> None:
    """As `run`, and launch the kernels that pass on a GPU: those for sm_90, or for --arch."""
    arch = campaign.arch or GPU_ARCH
    saved = [module for module in gpu.load(load) if module.arch == arch] if load else []
    campaign.launch([] if load else jobs, saved, arch)


def _print(program: Program, settings: Settings, *remarks: object) -> None:
    for remark in (settings, *remarks):
        print(LANGUAGES[settings.language].comment, remark)
    print(settings.source([program]))


@main.command()
@click.argument("seed", type=int)
@_language
@_arch
def show(seed: int, language: str, arch: str | None) -> None:
    """Print a seed's kernel."""
    settings = Settings.of(seed, arch, language)
    _print(settings.program(seed), settings)


@main.command("reduce")
@click.argument("seed", type=int)
@_language
@_arch
@click.option("--ptxas", is_flag=True, help="It is ptxas's code that fails.")
def shrink(seed: int, language: str, arch: str | None, ptxas: bool) -> None:
    """Print the smallest kernel that can be found to fail as this seed's does."""
    settings = Settings.of(seed, arch, language, "ptxas" if ptxas else "gass")
    program = settings.program(seed)
    if (original := failure_of(program, settings)) is None:
        raise click.ClickException(f"seed {seed} passes in the simulator")
    reduce(program, settings, original.kind)
    _print(program, settings, failure_of(program, settings))


@main.command()
@_first
@click.option("-n", "--count", default=1000, help="How many kernels to try.")
@click.option("--language", type=_LANGUAGE, help="Not the one that suits each bug.")
@click.argument("names", nargs=-1, type=click.Choice(list(PLANTS)))
def plants(first: int, count: int, language: str | None, names: tuple[str, ...]) -> None:
    """Plant each known bug in turn, and see which kernel first shows it."""
    escaped = False
    for name in names or PLANTS:
        failure = next(hunt(PLANTS[name], first, count, language), None)
        print(f"{name}: {failure or 'NOT CAUGHT'}", flush=True)
        escaped |= failure is None
    sys.exit(escaped)


if __name__ == "__main__":
    main()
