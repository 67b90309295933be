"""`gass verify`: check the control codes of a cubin, or of SASS text."""

from __future__ import annotations

from pathlib import Path

import click

from gass.cli.files import read_input
from gass.cubin.image import Image
from gass.cubin.reader import is_cubin, read_cubin
from gass.errors import GassError
from gass.verify import verify


@click.command("verify")
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--arch", help="For SASS text, one of the targets that it lists.  [default: its first]"
)
def command(file: Path, arch: str | None) -> None:
    """List the hazards in a cubin or in SASS text. The exit status is 1 if there are any."""
    image = _load(file, arch)
    hazards = verify(image)
    for hazard in hazards:
        click.echo(hazard)
    kernels = _counted(len(image.kernels), "kernel")
    click.echo(f"{file}: {_counted(len(hazards), 'hazard')} in {kernels} for {image.target.name}")
    if hazards:
        raise click.exceptions.Exit(1)


def _load(file: Path, arch: str | None) -> Image:
    data = read_input(file)
    if not is_cubin(data) and file.suffix != ".cubin":
        from gass.asm.assembler import assemble  # slow to import, and a cubin has no use for it

        return read_cubin(assemble(file, arch, verify=False).cubin)
    try:
        image = read_cubin(data)
    except GassError as error:
        raise GassError(f"{file}: {error}") from None
    if arch not in (None, image.target.name):
        raise GassError(f"{file} is for {image.target.name}, not {arch}")
    return image


def _counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"
