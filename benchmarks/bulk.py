"""How fast does the bulk path compile, beside `ptxas -O0` on the same graph?

    python -m benchmarks.bulk [--largest 100000000]

Times are CPU times, summed over threads, so they give no credit for using several cores and suffer
little from a busy machine. Each of gass's is the best of three, with Numba's cache warm, except the
cold run and sizes above ten million. The exit status is 1 if a goal is missed.
"""

from __future__ import annotations

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

import click

import gass
from benchmarks.networks import Network
from gass.compare.baseline import tool

OPERATIONS: Final = 400_000
NARROW: Final = 100
WIDE: Final = 6_250
"""Layers of this width keep more than 10,000 values live."""
MOST_BYTES: Final = 64
MOST_SLOWDOWN: Final = 2
"""How much dearer an operation may be in the largest graph than in the smallest."""


def _seconds(work: Callable[[], object], rounds: int = 3) -> float:
    def spent() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def once() -> float:
        before = spent()
        work()
        return spent() - before

    return min(once() for _ in range(rounds))


def _command(*words: object, **variables: str) -> Callable[[], object]:
    return lambda: subprocess.run(list(map(str, words)), check=True, env=os.environ | variables)


def _status(field: str) -> int:
    """A size in bytes, from Linux's account of this process."""
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _at_size(operations: int, arch: str) -> tuple[float, float]:
    """Nanoseconds and bytes for each operation, beyond the graph. Needs a process of its own."""
    Network(1, NARROW).graph().compile(arch)
    network = Network(operations, NARROW)
    graph = network.graph()
    Path("/proc/self/clear_refs").write_text("5")  # forget this process's peak so far
    before = _status("VmRSS")
    seconds = _seconds(lambda: graph.compile(arch), 1)
    grown = _status("VmHWM") - before
    if operations <= 10_000_000:
        seconds = min(seconds, _seconds(lambda: graph.compile(arch), 2))
    return 1e9 * seconds / network.operations, grown / network.operations


def _compare_rates(arch: str, folder: Path) -> bool:
    narrow, wide = Network(OPERATIONS, NARROW), Network(OPERATIONS, WIDE)
    ptx, llvm, cubin = folder / "network.ptx", folder / "network.ll", folder / "network.cubin"
    ptx.write_text(narrow.ptx())
    llvm.write_text(narrow.llvm())

    def whole(source: Path, **variables: str) -> Callable[[], object]:
        options = ("-O0", "--arch", arch, "-o", cubin)
        return _command(sys.executable, "-m", "gass", "compile", source, *options, **variables)

    baseline = _seconds(_command(tool("ptxas"), "-O0", f"-arch={arch}", ptx, "-o", cubin), 1)
    rows = [
        ("ptxas -O0", baseline, 0),
        ("arrays: build and compile", _seconds(lambda: narrow.graph().compile(arch)), 500),
        ("the same, 10,000 values live", _seconds(lambda: wide.graph().compile(arch)), 200),
        ("PTX, in process", _seconds(lambda: gass.compile(ptx, arch, 0)), 100),
        ("LLVM IR, in process", _seconds(lambda: gass.compile(llvm, arch, 0)), 100),
        ("PTX, whole command", _seconds(whole(ptx)), 15),
        ("LLVM IR, whole command", _seconds(whole(llvm)), 15),
        ("PTX, cold first command", _seconds(whole(ptx, NUMBA_CACHE_DIR=str(folder)), 1), 0),
    ]
    print(f"{OPERATIONS:,} operations for {arch}      seconds  operations/s  x ptxas   goal")
    for name, seconds, goal in rows:
        rate, ratio = OPERATIONS / seconds, baseline / seconds
        print(f"{name:32} {seconds:8.3f} {rate:13,.0f} {ratio:8.1f} {goal or '':>6}", flush=True)
    return all(baseline / seconds >= goal for _, seconds, goal in rows)


def _check_scaling(arch: str, largest: int) -> bool:
    print("\n  operations   ns each   bytes each")
    costs, operations = [], 100_000
    while operations <= largest:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            costs.append(pool.apply(_at_size, (operations, arch)))
        print(f"{operations:12,} {costs[-1][0]:9.1f} {costs[-1][1]:12.1f}", flush=True)
        operations *= 10
    is_linear = costs[-1][0] <= MOST_SLOWDOWN * costs[0][0]
    return is_linear and all(size <= MOST_BYTES for _, size in costs)


@click.command(help=__doc__)
@click.option("--arch", default="sm_90", show_default=True)
@click.option("--largest", type=click.IntRange(100_000), default=10_000_000, show_default=True)
def main(arch: str, largest: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        is_fast = _compare_rates(arch, Path(folder))
    sys.exit(not (_check_scaling(arch, largest) and is_fast))


if __name__ == "__main__":
    main()
