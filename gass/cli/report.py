"""`gass report`: explain a kernel's machine code on one page."""

from __future__ import annotations

from pathlib import Path

import click

import gass
from gass.cli.files import read_input, write_output
from gass.cli.passes import make_pipeline, plugin_option, relaxed_atomics_option
from gass.cubin.image import Image
from gass.cubin.reader import is_cubin, read_cubin
from gass.errors import GassError
from gass.frontend.encoding import is_mir
from gass.isa.target import MAX_BLOCK_THREADS, TARGETS


@click.command("report")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--arch", type=click.Choice(list(TARGETS)), help="Required for LLVM IR and PTX.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: NAME.html here]")
@click.option("--kernel", metavar="NAME", help="Report on this kernel alone.")
@click.option(
    "--block",
    type=click.IntRange(1, MAX_BLOCK_THREADS),
    metavar="THREADS",
    help="The block size, for occupancy.  [default: the launch bounds, or 256]",
)
@click.option(
    "--shared-bytes", type=click.IntRange(0), default=0, metavar="N", help="Dynamic shared memory."
)
@click.option("-O", "opt", type=click.IntRange(0, 3), help="As for `gass compile`.")
@click.option("--max-registers", type=int, metavar="N", help="As for `gass compile`.")
@click.option("--fmad/--no-fmad", default=None, help="As for `gass compile`.")
@relaxed_atomics_option
@plugin_option
def command(
    file: Path,
    arch: str | None,
    output: Path | None,
    kernel: str | None,
    block: int | None,
    shared_bytes: int,
    opt: int | None,
    max_registers: int | None,
    fmad: bool | None,
    relaxed_atomics: bool,
    plugins: tuple[str, ...],
) -> None:
    """Write an HTML page about LLVM IR, PTX, MIR, SASS text or any cubin."""
    from gass.report.page import render

    output = output or Path(f"{file.stem}.html")
    data = read_input(file)
    if is_cubin(data) or file.suffix in (".cubin", ".sass"):
        if (opt, max_registers, fmad) != (None, None, None) or relaxed_atomics or plugins:
            raise click.UsageError(f"{file} is already compiled, and takes no compiler options")
        if not is_cubin(data) and file.suffix == ".sass":
            data = gass.assemble(file, arch, verify=False).cubin  # the page shows any hazards
    elif arch is None and not is_mir(data):
        raise click.UsageError(f"Missing option '--arch'. Choose from: {', '.join(TARGETS)}")
    else:
        data = _compile(file, arch, opt, max_registers, fmad, relaxed_atomics, plugins)
    try:
        page = render(file.name, _image(data, arch, kernel), block, shared_bytes)
    except GassError as error:
        raise GassError(f"{file}: {error}") from None
    if str(output) == "-":
        click.echo(page.encode(errors="replace"), nl=False)
    else:
        write_output(output, page.encode(errors="replace"))


def _compile(
    file: Path,
    arch: str | None,
    opt: int | None,
    max_registers: int | None,
    fmad: bool | None,
    relaxed_atomics: bool,
    plugins: tuple[str, ...],
) -> bytes:
    from gass.compiler import finish
    from gass.manager.reading import read_program
    from gass.manager.runner import run_passes
    from gass.pipeline import passes_to_come

    program = read_program(file, arch, opt, max_registers, fmad, relaxed_atomics=relaxed_atomics)
    pipeline = make_pipeline(program.module.history.opt, plugins)
    run_passes(program, passes_to_come(pipeline, program))
    return finish(program).cubin


def _image(cubin: bytes, arch: str | None, kernel: str | None) -> Image:
    image = read_cubin(cubin)
    if arch not in (None, image.target.name):
        raise GassError(f"it is for {image.target.name}, not {arch}")
    if not image.kernels:
        raise GassError("it has no kernels")
    if kernel is not None:
        if kernel not in image.kernels:
            raise GassError(f"no kernel '{kernel}'; it has {', '.join(image.kernels)}")
        image.kernels = {kernel: image.kernels[kernel]}
    return image
