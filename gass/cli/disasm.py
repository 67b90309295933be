"""`gass disasm`: a cubin as text that `gass asm` reads."""

from __future__ import annotations

from pathlib import Path

import click

from gass.asm.listing import disassemble
from gass.cli.files import read_input, write_output
from gass.cubin.reader import read_cubin
from gass.errors import GassError


@click.command("disasm")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write here, not to stdout.")
def command(file: Path, output: Path | None) -> None:
    """Disassemble a cubin, gass's or ptxas's, with labels, control codes and metadata."""
    data = read_input(file)
    try:
        image = read_cubin(data)
    except GassError as error:
        raise GassError(f"{file}: {error}") from None
    text = disassemble(image, warn=lambda message: click.echo(f"warning: {message}", err=True))
    if output is None:
        click.echo(text, nl=False)
    else:
        write_output(output, text.encode())
