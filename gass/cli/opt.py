"""`gass opt`: run passes on MIR text."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from gass.cli.files import write_output
from gass.cli.passes import PassOptions, make_pipeline, pass_options, relaxed_atomics_option


@click.command("opt")
@click.argument("file", required=False, type=click.Path(path_type=Path, allow_dash=True))
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: standard output]")
@click.option("-O", "opt", type=click.IntRange(0, 3), help="Effort.  [default: the file's, or 2]")
@click.option("--list", "listing", is_flag=True, help="List the passes, with their contracts.")
@relaxed_atomics_option
@pass_options("Run just these passes, in this order.  [default: those still to come]")
def command(
    file: Path | None,
    output: Path | None,
    opt: int | None,
    listing: bool,
    relaxed_atomics: bool,
    **options: Any,
) -> None:
    """Run passes on MIR text, and write MIR. FILE may be `-`, for standard input."""
    from gass.manager.reading import assume_requirements, read_program
    from gass.pipeline import passes_named, passes_to_come

    wanted = PassOptions(**options)
    if listing:
        for step in make_pipeline(2 if opt is None else opt, wanted.plugins):
            change = f" -> {step.becomes}" if step.becomes else ""
            clauses = [
                f"{clause} {', '.join(map(str, properties))}"
                for clause, properties in step.contract.items()
                if properties
            ]
            click.echo(f"{step.name:<27} {step.state + change:<20} {'; '.join(clauses)}".rstrip())
        return
    if file is None:
        raise click.UsageError("give a MIR file, or --list")
    source = sys.stdin.buffer.read() if str(file) == "-" else file
    program = read_program(source, None, opt, relaxed_atomics=relaxed_atomics)
    pipeline = make_pipeline(program.module.history.opt, wanted.plugins)
    if wanted.passes:
        steps = passes_named(pipeline, wanted.passes)
        assume_requirements(program, steps)
        wanted.run(program, steps)
    else:
        wanted.run(program, passes_to_come(pipeline, program))
    if output is None or str(output) == "-":
        click.echo(program.text(), nl=False)
    else:
        write_output(output, program.text().encode())
