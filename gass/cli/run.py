"""`gass run`: launch one kernel on arguments from the command line."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import click
import numpy as np
from click.core import ParameterSource

import gass
from gass.asm.assembler import assemble
from gass.cli.files import check_outputs, read_input, write_output
from gass.cli.passes import make_pipeline, plugin_option, relaxed_atomics_option
from gass.cubin.reader import is_cubin, read_cubin
from gass.errors import GassError
from gass.frontend.encoding import is_mir
from gass.isa.target import target_named
from gass.runtime.arguments import Array
from gass.runtime.gpu import local_target
from gass.runtime.launch import DEVICES, launch

_TYPES: Final = {
    f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}")
    for kind, widths in (("i", (8, 16, 32, 64)), ("u", (8, 16, 32, 64)), ("f", (16, 32, 64)))
    for bits in widths
}
_SIMULATED_ARCH: Final = "sm_86"


def parse_dimensions(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,18}([,x][0-9]{1,18})*", text):
        raise click.BadParameter(f"'{text}' is not a size such as 256 or 16,16")
    return tuple(int(size) for size in re.split("[,x]", text))


# Unknown options reach `arguments`, so that a negative number needs no `--` before it.
@click.command("run", context_settings={"ignore_unknown_options": True})
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("arguments", nargs=-1)
@click.option("--grid", required=True, metavar="X[,Y[,Z]]", help="Blocks in the grid.")
@click.option("--block", required=True, metavar="X[,Y[,Z]]", help="Threads in a block.")
@click.option("--kernel", help="The kernel to run, if the file has several.")
@click.option("--arch", help=f"The target for IR.  [default: the GPU's, or {_SIMULATED_ARCH}]")
@click.option("--device", type=click.Choice(DEVICES), default="auto", show_default=True)
@click.option("--shared-bytes", type=click.IntRange(0), default=0, help="Dynamic shared memory.")
@click.option(
    "--save",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write each buffer to DIRECTORY/argN.npy, instead of printing those that changed.",
)
@click.option("-O", "opt", type=click.IntRange(0, 3), default=2, show_default=True, help="Effort.")
@click.option("--max-registers", type=int, metavar="N", help="Cap the kernel's register count.")
@click.option("--fmad/--no-fmad", default=None, help="As for `gass compile`.")
@relaxed_atomics_option
@plugin_option
@click.option(
    "--check-passes",
    is_flag=True,
    help="First interpret the launch after every pass, and name the first that changes its result.",
)
def command(
    file: Path,
    arguments: tuple[str, ...],
    grid: str,
    block: str,
    kernel: str | None,
    arch: str | None,
    device: str,
    shared_bytes: int,
    save: Path | None,
    plugins: tuple[str, ...],
    check_passes: bool,
    **options: Any,
) -> None:
    """Run a kernel from LLVM IR, PTX, MIR, SASS or a cubin, on a GPU or in the simulator.

    \b
    ARGUMENTS are the kernel's, in order:
      x.npy            a buffer with this array in it; the file is left as it is
      zeros:f32:64x64  a buffer of zeros
      i32:7  f32:0.5   a scalar: i8 to i64, u8 to u64, f16, f32 or f64
      7  0.5           an integer or a float, of the parameter's size
    """
    shape = parse_dimensions(grid), parse_dimensions(block)
    values = [parse_argument(text) for text in arguments]
    before = {i: value.tobytes() for i, value in enumerate(values) if isinstance(value, np.ndarray)}
    data = read_input(file)
    if save is not None:
        check_outputs(*(save / f"arg{index}.npy" for index in before))
    if is_cubin(data) or file.suffix in (".cubin", ".sass"):
        _refuse_compiler_options(file, ["check_passes", "plugins", *options])
        cubin = _assemble(file, arch) if file.suffix == ".sass" and not is_cubin(data) else data
    else:
        options["arch"] = arch or _default_arch(file, data)
        options["pipeline"] = make_pipeline(options["opt"], plugins) if plugins else None
        if check_passes:
            cubin = gass.check_passes(file, kernel, *shape, values, shared_bytes, **options).cubin
            click.echo("no pass changes the result")
        else:
            cubin = gass.compile(file, **options).cubin
    try:
        image = read_cubin(cubin)
    except GassError as error:
        raise GassError(f"{file}: {error}") from None
    if arch and target_named(arch).sm != image.target.sm:
        raise GassError(f"{file} is for {image.target.name}, not {arch}")
    if kernel is None and len(image.kernels) > 1:
        raise GassError(f"{file} has several kernels; give --kernel: {', '.join(image.kernels)}")
    kernel = kernel or next(iter(image.kernels))

    where = launch(cubin, kernel, *shape, values, shared_bytes, device)
    place = "on the GPU" if where == "gpu" else "in the simulator"
    click.echo(f"{kernel} ({image.target.name}) ran {place}")
    buffers = {i: value for i, value in enumerate(values) if isinstance(value, np.ndarray)}
    if save is not None:
        _save(buffers, save)
        return
    changed = {i: buffer for i, buffer in buffers.items() if buffer.tobytes() != before[i]}
    for index, buffer in changed.items():
        click.echo(f"argument {index} ({arguments[index]}):\n{buffer}")
    if buffers and not changed:
        click.echo("no buffer changed")


def _refuse_compiler_options(file: Path, names: list[str]) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        name = option.name or ""
        if name in names and context.get_parameter_source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} needs IR, and {file} is machine code")


def _default_arch(file: Path, data: bytes) -> str:
    if is_mir(data):
        from gass.manager.reading import read_program

        return read_program(file, None).module.target.name
    return target.name if (target := local_target()) else _SIMULATED_ARCH


def _assemble(file: Path, arch: str | None) -> bytes:
    assembly = assemble(file, arch)
    for warning in assembly.warnings:
        click.echo(f"warning: {warning}", err=True)
    return assembly.cubin


def parse_argument(text: str) -> object:
    if text.endswith(".npy"):
        return _load(text)
    match text.split(":"):
        case ["zeros", name, shape] if name in _TYPES:
            try:
                return np.zeros(parse_dimensions(shape), _TYPES[name])
            except (MemoryError, ValueError):
                raise GassError(f"there is no room for {text}") from None
        case [name, number] if name in _TYPES:
            return _scalar(name, _number(number, text))
    if text.startswith("--"):
        raise click.NoSuchOption(text)
    return _number(text, text)


def _number(text: str, argument: str) -> int | float:
    with suppress(ValueError):
        return int(text, 16 if "x" in text.lower() else 10)
    with suppress(ValueError):
        return float(text)
    raise click.BadParameter(
        f"'{argument}' is not a .npy file, a buffer such as zeros:f32:256 or a number such as i32:7"
    )


def _scalar(name: str, number: int | float) -> object:
    dtype = _TYPES[name]
    if dtype.kind == "f":
        with suppress(ArithmeticError), np.errstate(over="raise"):
            return dtype.type(number)
    elif isinstance(number, int) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        return dtype.type(number)
    raise click.BadParameter(f"{name} cannot hold {number}")


def _load(path: str) -> object:
    """An array with no dimensions is a scalar, which is how a structure goes by value."""
    data = read_input(path)
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception:  # NumPy's header parser lets many kinds through
        raise GassError(f"{path} is not a .npy file of plain data") from None
    return array if array.ndim else array[()]


def _save(buffers: dict[int, Array], folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GassError(f"cannot create {folder}: {error.strerror}") from None
    for index, buffer in buffers.items():
        contents = io.BytesIO()
        np.save(contents, buffer)
        write_output(path := folder / f"arg{index}.npy", contents.getvalue())
        click.echo(f"argument {index}: {path}")
