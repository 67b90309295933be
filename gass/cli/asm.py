"""`gass asm`: SASS text to a cubin."""

from __future__ import annotations

from pathlib import Path

import click

from gass.asm.assembler import assemble
from gass.cli.files import write_output


@click.command("asm")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: FILE as .cubin]")
@click.option("--arch", help="One of the targets that the file lists.  [default: its first]")
@click.option("--no-verify", is_flag=True, help="Write the cubin even if it has hazards.")
def command(file: Path, output: Path | None, arch: str | None, no_verify: bool) -> None:
    """Assemble SASS text, allocating registers and setting control codes where it has none."""
    assembly = assemble(file, arch, verify=not no_verify)
    for warning in assembly.warnings:
        click.echo(f"warning: {warning}", err=True)
    write_output(output or file.with_suffix(".cubin"), assembly.cubin)
