"""`gass compare`: gass beside ptxas, on the same input."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Final

import click

from gass.cli.files import read_input
from gass.cli.passes import relaxed_atomics_option
from gass.cli.run import parse_argument, parse_dimensions
from gass.cubin.reader import is_cubin
from gass.errors import GassError
from gass.frontend.encoding import is_mir
from gass.isa.target import TARGETS

_ROWS: Final = {
    "instructions": "instructions",
    "registers": "registers",
    "spill_bytes": "spilled bytes",
    "local_bytes": "local bytes",
    "resident_warps": "occupancy (warps)",
    "bank_conflict_cycles": "bank conflicts (cycles)",
    "loop_instructions": "main loop: instructions",
    "modelled_cycles": "main loop: modelled cycles",
}


@click.command("compare", context_settings={"ignore_unknown_options": True})
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("arguments", nargs=-1)
@click.option("--arch", required=True, type=click.Choice(list(TARGETS)))
@click.option("--kernel", metavar="NAME", help="Compare this kernel alone.")
@click.option("--grid", metavar="X[,Y[,Z]]", help="Run both builds, with this many blocks.")
@click.option("--block", metavar="X[,Y[,Z]]", help="Threads in a block.")
@click.option("--shared-bytes", type=click.IntRange(0), default=0, help="Dynamic shared memory.")
@click.option("--rtol", type=click.FloatRange(0), default=0, help="Relative tolerance for floats.")
@click.option("--atol", type=click.FloatRange(0), default=0, help="Absolute tolerance for floats.")
@click.option("-O", "opt", type=click.IntRange(0, 3), default=2, help="As for `gass compile`.")
@click.option("--fmad/--no-fmad", default=None, help="As for `gass compile`, on both sides.")
@relaxed_atomics_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def command(
    file: Path,
    arguments: tuple[str, ...],
    arch: str,
    kernel: str | None,
    grid: str | None,
    block: str | None,
    shared_bytes: int,
    rtol: float,
    atol: float,
    opt: int,
    fmad: bool | None,
    relaxed_atomics: bool,
    as_json: bool,
) -> None:
    """Compile LLVM IR or PTX with gass and with ptxas, and compare the code.

    With --grid, --block and the kernel's ARGUMENTS, as `gass run` takes them, also run both on a
    GPU and time them. The exit status is 1 if their results differ.
    """
    from gass.compare.comparison import compare
    from gass.runtime.launch import Launch

    values = [parse_argument(text) for text in arguments]
    if (arguments or grid) and not (grid and block):
        raise click.UsageError("a launch needs both --grid and --block")
    shape = [parse_dimensions(text) if text else () for text in (grid, block)]
    if 0 in shape[1]:
        raise click.BadParameter("a block needs at least one thread")
    data = read_input(file)
    if is_cubin(data) or is_mir(data):
        raise GassError(f"{file}: only LLVM IR and PTX can go through both compilers")
    launch = Launch(shape[0], shape[1], values, shared_bytes)
    found = compare(file, arch, launch, kernel, opt, fmad, (rtol, atol), relaxed_atomics)
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(_table(found)))
    if difference := (found["run"] or {}).get("difference"):
        raise GassError(f"the results differ from ptxas's: {difference}")


def _table(found: dict[str, Any]) -> list[str]:
    lines = [_row(found["arch"], "gass", f"ptxas {found['ptxas']}")]
    for name, sides in found["kernels"].items():
        lines.append(name)
        for key, label in _ROWS.items():
            values = [side[key] for side in sides.values()]
            if values != [None, None]:
                lines.append(_row(f"  {label}", *("-" if v is None else f"{v:g}" for v in values)))
    lines.append(_row("compile time (s)", *(f"{s:.3f}" for s in found["compile_seconds"].values())))
    if found["relaxed_atomics"]:
        lines.append("both compilers relax the seq_cst atomics: gass ran with --relaxed-atomics")
    return lines + (_run_rows(found["run"]) if found["run"] else [])


def _run_rows(run: dict[str, Any]) -> list[str]:
    if "skipped" in run:
        return [f"not run: {run['skipped']}"]
    ours, theirs = sides = run["milliseconds"].values()
    spreads = (f"{side['upper_quartile'] - side['lower_quartile']:.4f}" for side in sides)
    results = "differ" if run["difference"] else "agree"
    speed = theirs["median"] / ours["median"]
    return [
        _row("run time (ms, median)", *(f"{side['median']:.4f}" for side in sides)),
        _row("  interquartile range", *spreads),
        f"on {run['gpu']}, the results {results}, and gass runs at {speed:.3f}x ptxas's speed",
    ]


def _row(label: str, *cells: str) -> str:
    return f"{label:28}" + "".join(f"{cell:>16}" for cell in cells)
