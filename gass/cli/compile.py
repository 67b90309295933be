"""`gass compile`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gass.cli.files import read_input, write_output
from gass.cli.passes import PassOptions, make_pipeline, pass_options, relaxed_atomics_option
from gass.cli.process import stop_collecting
from gass.frontend.encoding import is_mir
from gass.huge import is_huge
from gass.isa.target import TARGETS

if TYPE_CHECKING:
    from gass.compiler import Module


@click.command("compile")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--arch", type=click.Choice(list(TARGETS)), help="The GPU generation. Required, except for MIR."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Where to write.  [default: NAME.cubin here, or standard output for text]",
)
@click.option(
    "-O", "opt", type=click.IntRange(0, 3), help="Effort.  [default: 2, or what MIR says]"
)
@click.option(
    "--emit",
    type=click.Choice(["cubin", "sass", "mir"]),
    help="[default: cubin, or mir with --stop-after]",
)
@click.option("--max-registers", type=int, metavar="N", help="Cap each kernel's register count.")
@click.option(
    "--fmad/--no-fmad",
    default=None,
    help="Fuse multiply-add where the input leaves it open.  [default: in PTX only]",
)
@relaxed_atomics_option
@click.option(
    "--stack-bytes",
    type=click.IntRange(min=1),
    metavar="N",
    help="Each thread's room for recursion.  [default: 2048]",
)
@click.option(
    "-j", "--jobs", type=click.IntRange(1), default=1, help="Compile this many kernels at once."
)
@click.option("-v", "--verbose", is_flag=True, help="Report each kernel's resources.")
@pass_options("Run these passes in this order, and of the rest only those that correct code needs.")
def command(
    files: tuple[Path, ...],
    arch: str | None,
    output: Path | None,
    opt: int | None,
    emit: str | None,
    max_registers: int | None,
    fmad: bool | None,
    relaxed_atomics: bool,
    stack_bytes: int | None,
    jobs: int,
    verbose: bool,
    **options: Any,
) -> None:
    """Compile LLVM IR (text or bitcode), PTX or MIR to a cubin. Several files are linked."""
    started, wanted = time.perf_counter(), PassOptions(**options)
    stops = wanted.stop_after is not None
    emit = emit or ("mir" if stops else "cubin")
    if stops and emit != "mir":
        raise click.UsageError("with --stop-after, only MIR can be emitted")
    if arch is None and not (files[0].is_file() and is_mir(read_input(files[0]))):
        raise click.UsageError(f"Missing option '--arch'. Choose from: {', '.join(TARGETS)}")
    if output is None and emit == "cubin":
        output = Path(f"{files[0].stem}.cubin")
    plain = emit != "mir" and stack_bytes is None and not any(options.values())
    if arch and (module := _in_bulk(files, arch, opt, max_registers, plain, verbose)):
        _deliver(module, output, emit, started if verbose else None)
        return
    if not wanted.plugins:  # who knows how much garbage those make
        stop_collecting()
    if files[0].suffix not in (".ptx", ".mir"):
        from gass.frontend.llvm import worker

        worker.start()  # LLVM loads while the compiler is imported

    from gass.compiler import finish
    from gass.manager.reading import read_program
    from gass.pipeline import passes_to_come

    program = read_program(files, arch, opt, max_registers, fmad, stack_bytes, relaxed_atomics)
    pipeline = make_pipeline(program.module.history.opt, wanted.plugins)
    if wanted.passes:
        program.suspects.append("the order that --passes gives")
    wanted.run(program, passes_to_come(pipeline, program, wanted.passes), jobs)
    if stops:
        _write(output, program.text().encode())
        return
    _deliver(finish(program), output, emit, started if verbose else None)


def _in_bulk(
    files: tuple[Path, ...],
    arch: str,
    opt: int | None,
    max_registers: int | None,
    plain: bool,
    verbose: bool,
) -> Module | None:
    """At -O0, a huge straight-line kernel skips the pipeline, unless an option needs that."""
    huge = is_huge(files)
    if opt != 0:
        if huge:
            click.echo("hint: -O0 compiles a huge straight-line kernel far faster", err=True)
        return None
    result: Module | str = "an option needs it"
    if plain and (huge or verbose):
        from gass.compiler import compile_in_bulk

        result = compile_in_bulk(files, arch, max_registers)
    if isinstance(result, str):
        if verbose:
            click.echo(f"ordinary pipeline: {result}", err=True)
        return None
    if verbose:
        click.echo("bulk path: the input is one huge straight-line kernel", err=True)
    return result


def _deliver(module: Module, output: Path | None, emit: str, started: float | None) -> None:
    """Write the result and, given when the compile started, report on it."""
    _write(output, module.cubin if emit == "cubin" else getattr(module, emit).encode())
    if started is not None:
        _print_resources(module)
        click.echo(f"compiled for {module.arch} in {time.perf_counter() - started:.2f} s", err=True)


def _write(output: Path | None, data: bytes) -> None:
    if output is None or str(output) == "-":
        click.echo(data, nl=False)
    else:
        write_output(output, data)


def _print_resources(module: Module) -> None:
    for kernel in module.kernels.values():
        click.echo(
            f"{kernel.name}: {kernel.instructions} instructions, {kernel.registers} registers, "
            f"{kernel.shared_bytes} bytes shared, {kernel.local_bytes} bytes local "
            f"({kernel.spill_bytes} spilled)",
            err=True,
        )
