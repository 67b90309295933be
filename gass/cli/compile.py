"""`gass compile`."""

from __future__ import annotations

import time
from pathlib import Path

import click

import gass
from gass.cli.files import write_output
from gass.frontend.llvm import worker
from gass.isa.target import TARGETS


@click.command("compile")
@click.argument("files", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--arch", required=True, type=click.Choice(list(TARGETS)), help="The GPU generation.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Where to write.  [default: NAME.cubin here, or standard output for text]",
)
@click.option("-O", "opt", type=click.IntRange(0, 3), default=2, show_default=True, help="Effort.")
@click.option(
    "--emit", type=click.Choice(["cubin", "sass", "mir"]), default="cubin", show_default=True
)
@click.option("--max-registers", type=int, metavar="N", help="Cap each kernel's register count.")
@click.option("--fmad", is_flag=True, help="Fuse multiply-add even where the IR lacks `contract`.")
@click.option("-v", "--verbose", is_flag=True, help="Report each kernel's resources.")
def command(
    files: tuple[Path, ...],
    arch: str,
    output: Path | None,
    opt: int,
    emit: str,
    max_registers: int | None,
    fmad: bool,
    verbose: bool,
) -> None:
    """Compile LLVM IR, as text or bitcode, to a cubin. Several files are linked."""
    started = time.perf_counter()
    if output is None and emit == "cubin":
        output = Path(f"{files[0].stem}.cubin")
    if output and output.resolve() in [file.resolve() for file in files]:
        raise click.UsageError(f"the output would overwrite the input {output}")
    worker.start()  # LLVM loads while the compiler is imported
    module = gass.compile(files, arch, opt, max_registers=max_registers, fmad=fmad)
    data = module.cubin if emit == "cubin" else getattr(module, emit).encode()
    if output is None or str(output) == "-":
        click.echo(data, nl=False)
    else:
        write_output(output, data)
    if verbose:
        for kernel in module.kernels.values():
            click.echo(
                f"{kernel.name}: {kernel.instructions} instructions, {kernel.registers} registers, "
                f"{kernel.shared_bytes} bytes shared, {kernel.local_bytes} bytes local "
                f"({kernel.spill_bytes} spilled)",
                err=True,
            )
        click.echo(f"compiled for {arch} in {time.perf_counter() - started:.2f} s", err=True)
