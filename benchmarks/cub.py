"""How long does CUB's PTX take to compile, beside ptxas and beside another checkout of gass?

    python -m benchmarks.cub [--beside CHECKOUT] [--rounds 5] [--record]

nvcc makes the PTX from cub.cu and the headers of the package nvidia-cuda-cccl. Every compile is a
new process, and the compilers are interleaved. A ratio is the median of those within a round.
"""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import click

from benchmarks import pages
from benchmarks.markdown import table
from gass.compare.baseline import ptxas_version, tool
from tools.support.nvidia import for_ptxas, nvcc_ptx

_SOURCE = Path(__file__).with_suffix(".cu")
_MIXED_WHEELS = "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"  # the headers may be newer than nvcc
_THIS_CHECKOUT = Path(__file__).parents[1]
_COMPILE = """
import pathlib, sys, time, gass, gass.compiler
assert pathlib.Path(gass.__file__).parents[1].samefile("."), f"gass is {gass.__file__}"
started = time.process_time()
gass.compile(pathlib.Path(sys.argv[1]), sys.argv[2])
print(time.process_time() - started)
"""
_HEADS = "Compiler", "Command, s", "Call, s", "gass's speed, command", "gass's speed, call"


def _run(*command, **options):
    """Its processor time, and its output."""

    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise click.ClickException(f"{Path(command[0]).name} failed: {done.stderr[-500:]}")
    return spent() - before, done.stdout


def _ptxas(ptx, arch):
    seconds, _ = _run(tool("ptxas"), "-O3", f"-arch={arch}", ptx, "-o", ptx.with_suffix(".cubin"))
    return seconds, seconds


def _gass(checkout, ptx, arch):
    """Seconds for the whole command, and for a call of `gass.compile` in another process."""
    # An installed package has its bytecode, whatever this shell says about writing it.
    variables = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(ptx.parent)}
    environment = os.environ | variables | {"PYTHONPATH": str(checkout.resolve())}
    run = partial(_run, sys.executable, cwd=checkout, env=environment)
    seconds, _ = run("-m", "gass", "compile", ptx, "--arch", arch, "-o", ptx.with_suffix(".cubin"))
    _, said = run("-c", _COMPILE, ptx, arch)
    return seconds, float(said)


def rows(samples):
    """From each compiler's pairs of times, round by round. gass's come first."""
    ours = list(zip(*next(iter(samples.values()))))
    for name, pairs in samples.items():
        columns = list(zip(*pairs))
        speeds = (median(t / o for t, o in zip(its, own)) for its, own in zip(columns, ours))
        yield [name, *(f"{median(its):.2f}" for its in columns), *(f"{s:.2f}x" for s in speeds)]


def _revision(checkout):
    command = ["git", "-C", checkout, "rev-parse", "--short=7", "HEAD"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or checkout.name


@click.command(help=__doc__)
@click.option("--beside", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--ptx", "given", type=click.File(), help="Time this PTX instead.")
@click.option("--arch", default="sm_90", show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@click.option("--record", is_flag=True, help="Keep the table, and rewrite its page.")
def main(beside, given, arch, rounds, record):
    compilers = {"gass": partial(_gass, _THIS_CHECKOUT), f"ptxas {ptxas_version()} -O3": _ptxas}
    if beside:
        compilers[f"gass at {_revision(beside)}"] = partial(_gass, beside)
    text = for_ptxas(given.read() if given else nvcc_ptx(_SOURCE.read_text(), arch, _MIXED_WHEELS))
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder, "cub.ptx")
        ptx.write_text(text)
        _warm_up, *timed = (
            [run(ptx, arch) for run in compilers.values()] for _ in range(rounds + 1)
        )
    found = list(rows(dict(zip(compilers, zip(*timed)))))
    size = f"{text.count('.entry ')} kernels in {len(text.splitlines()):,} lines of PTX"
    caption = f"{size}, for {arch}. Processor time, as medians of {rounds} rounds."
    print(f"{caption}\n\n{table(_HEADS, found)}")
    if record:
        pages.publish("cub", caption, _HEADS, {row[0]: [row] for row in found})


if __name__ == "__main__":
    main()
