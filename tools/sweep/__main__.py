"""Compare gass with ptxas on every form of every PTX instruction."""

from __future__ import annotations

import sys
import textwrap

import click

from gass import GassError
from gass.isa.target import TARGETS
from tools.sweep.compare import Sweep
from tools.sweep.run import run
from tools.sweep.syntax import SECTIONS


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--arch", type=click.Choice(list(TARGETS)), default="sm_86", show_default=True)
@click.option("-j", "--jobs", type=click.IntRange(1), default=1, help="Processes to use.")
@click.option("-k", "pattern", default="", help="Only the forms that match this pattern.")
@click.option("--sample", type=click.IntRange(1), help="Only so many candidates of each section.")
@click.option("--seed", default=0, help="Picks the values, and the sample.")
@click.option("-O", "opt", type=click.IntRange(0, 3), default=2, help="gass's optimisation level.")
@click.option("--constants", is_flag=True, help="Write some of each form's inputs as numbers.")
@click.option("--gpu", is_flag=True, help="Also run on a GPU what the simulator has run.")
def main(
    sections: tuple[str, ...],
    arch: str,
    jobs: int,
    pattern: str,
    sample: int | None,
    seed: int,
    opt: int,
    constants: bool,
    gpu: bool,
) -> None:
    sweep = Sweep(arch, seed, opt, constants, gpu)
    try:
        outcome = run(sweep, sections or list(SECTIONS), pattern, sample, jobs)
    except GassError as error:
        raise click.ClickException(str(error)) from None
    for row, forms in outcome.explained.items():
        print(
            textwrap.fill(
                f"{len(forms):5} {row.kind}: {row.reason}", 100, subsequent_indent=" " * 6
            )
        )
    print(", ".join(f"{count} {section}" for section, count in outcome.forms.items() if count))
    total, unexplained = outcome.forms.total(), {found.form for found in outcome.unexplained}
    print(f"{total} forms on {arch}: {len(unexplained)} with an unexplained difference")
    sys.exit(bool(unexplained or not total))


if __name__ == "__main__":
    main()
