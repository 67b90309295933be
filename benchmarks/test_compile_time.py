"""Each case's compile time in a warm process, and its peak memory in a fresh one."""

import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import pytest

from benchmarks.reporting import report, reported
from benchmarks.variants import MAIN, build, meaning
from tools import corpus

_ARCH = "sm_90"
_ROUNDS = 3
_ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module", autouse=True)
def _load_both_compilers():
    for side in MAIN:
        build(corpus.case("libm_f64"), _ARCH, side)


def _milliseconds(action, *args):
    started = perf_counter()
    action(*args)
    return 1000 * (perf_counter() - started)


def _python(*args):
    command = [sys.executable, "-m", *map(str, args)]
    return subprocess.run(command, cwd=_ROOT, check=True, capture_output=True, text=True).stdout


@reported("compile time")
@pytest.mark.parametrize("name", [case.name for case in corpus.cases(arch=_ARCH)])
def test_compile_time(benchmark, name, record):
    case = corpus.case(name)
    rounds = [[_milliseconds(build, case, _ARCH, side) for side in MAIN] for _ in range(_ROUNDS)]
    samples = dict(zip(MAIN, zip(*rounds)))
    flags = [f"--{name.replace('_', '-')}" for name, on in meaning(case, _ARCH).items() if on]
    job = case.ir(_ARCH), case.target(_ARCH), *flags
    found = {
        "milliseconds": {side: median(its) for side, its in samples.items()},
        "peak_kib": {side: int(_python("benchmarks.peak_memory", side, *job)) for side in MAIN},
    }
    record("compile_time", arch=_ARCH).add(name, found)
    report(benchmark, samples["gass"], **found)


@reported("the whole command")
@pytest.mark.parametrize("name", ["saxpy"])
def test_whole_command(benchmark, name, record, tmp_path, monkeypatch):
    # An installed package has its bytecode, whatever this shell says about writing it.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path / "bytecode"))
    source, output = corpus.case(name).ir(_ARCH), tmp_path / "out.cubin"
    command = "gass", "compile", source, "--arch", _ARCH, "-o", output
    _python(*command)
    samples = [_milliseconds(_python, *command) for _ in range(7)]
    record("command_time", arch=_ARCH).add(name, {"milliseconds": median(samples)})
    report(benchmark, samples)
