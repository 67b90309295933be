"""Real tools on a GPU: with gass and no fallback, they give the results that they give without.

Each run is a process of its own, with empty caches. If GASS_DUMP is set, a failed test leaves the
inputs that gass was given there.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from gass.integrations.cuda_root import make_cuda_root

pytestmark = pytest.mark.gpu

RUNNER = Path(__file__).parent / "programs" / "run.py"
ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 150
GASS_NOTE = b"\0gass\0"
HALF, SINGLE = 2e-3, 2e-5  # of the largest result; sums may fuse and associate differently


def need(*packages):
    for package in packages:
        if not find_spec(package):
            pytest.skip(f"needs {package}")


def run(program, folder, integrations=(), **variables):
    folder.mkdir()
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "GASS_LOG": str(folder / "log"),
        "GASS_DUMP": str(folder / "dump"),
        "GASS_FALLBACK_PTXAS": "",
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "4",
        "NUMBA_CACHE_DIR": str(folder / "numba"),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_FLAGS": "--xla_gpu_autotune_level=0",
    }
    command = [sys.executable, RUNNER, program, folder / "results.npz", *integrations]
    with open(folder / "output", "w") as output:  # a pipe would be held open by stray workers
        process = subprocess.Popen(
            command,
            env=environment | variables,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = process.wait(TIMEOUT)
    except subprocess.TimeoutExpired:
        status = "a timeout"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    said = (folder / "output").read_text(errors="replace")
    assert status == 0, f"the run '{folder.name}' ended with {status}:\n{said[-4000:]}"
    return dict(np.load(folder / "results.npz"))


@pytest.fixture
def compare(tmp_path, request):
    """Run a program with and without gass, and give the names of the kernels that gass compiled."""
    ours, theirs = tmp_path / "gass", tmp_path / "stock"

    def checked(program, tolerance, *integrations, **variables):
        with ThreadPoolExecutor() as pool:
            stock = pool.submit(run, program, theirs)
            got, expected = run(program, ours, integrations, **variables), stock.result()
        assert got.keys() == expected.keys()
        for name, want in expected.items():
            assert np.isfinite(want).all() and want.any(), name
            slack = tolerance * float(np.abs(want).max()) if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got[name], want, rtol=0, atol=slack, err_msg=name)
        assert not (theirs / "log").exists()
        assert all(GASS_NOTE in cubin.read_bytes() for cubin in ours.rglob("*.cubin"))
        lines = (ours / "log").read_text().splitlines()
        compiled = [re.match(r"gass \S+ compiled (\S+) for ", line) for line in lines]
        assert all(compiled), lines
        return [match[1] for match in compiled]

    def keeping_evidence(*args, **variables):
        try:
            return checked(*args, **variables)
        except Exception:
            for error in ours.glob("dump/*.error"):
                print(error.read_text())
            if (kept := os.environ.get("GASS_DUMP")) and (ours / "dump").exists():
                name = re.sub(r"\W+", "_", request.node.name)
                shutil.copytree(ours / "dump", Path(kept, name), dirs_exist_ok=True)
            raise

    return keeping_evidence


@pytest.fixture
def cuda_root(tmp_path):
    make_cuda_root(tmp_path / "root")
    return tmp_path / "root"


@pytest.mark.parametrize("kernel", ["matmul", "attention", "descriptors"])
def test_triton_from_llvm_ir(compare, kernel):
    need("torch", "triton")
    assert compare(f"triton_{kernel}", HALF, "triton") == [kernel]


@pytest.mark.parametrize("kernel", ["matmul", "attention"])
def test_triton_through_gass_ptxas(compare, cuda_root, kernel):
    need("torch", "triton")
    program = str(cuda_root / "bin" / "ptxas")
    assert compare(f"triton_{kernel}", HALF, TRITON_PTXAS_PATH=program) == [kernel]


def test_a_compiled_transformer_block_forward_and_backward(compare, tmp_path):
    need("torch", "triton")
    names = compare("torch_block", SINGLE, "triton")
    assert any("layer_norm" in name for name in names)
    assert any("backward" in name for name in names)
    cached = {cubin.stem[:100] for cubin in (tmp_path / "gass").rglob("*.cubin")}
    assert cached == {name[:100] for name in names}  # Triton shortens its files' names


def test_numba(compare):
    need("numba_cuda")
    first, second = compare("numba_rows", SINGLE, "numba")
    assert "row_statistics" in first and "checked" in second


def test_jax(compare, cuda_root):
    need("jax", "jax_plugins")
    assert compare("jax_layer", SINGLE, CUDA_ROOT=str(cuda_root))
