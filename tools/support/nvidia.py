"""NVIDIA's tools, as oracles and as the baseline: LLVM -O3, its NVPTX back end, ptxas -O3."""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from gass.cache import digest
from gass.compare import baseline as toolchain
from gass.compare.baseline import emit_ptx as baseline_ptx
from gass.compare.baseline import tool
from gass.cubin.reader import read_cubin
from gass.errors import GassError
from gass.storage import write_atomically

_CACHE = Path(__file__).resolve().parents[2] / "build" / "baseline"
_version = cache(toolchain.ptxas_version)


def run_tool(name, data, *flags):
    """The output of a tool that is given `data` as a file."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(data)
        file.flush()
        done = subprocess.run([tool(name), *flags, file.name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def decoding_error(cubins):
    """nvdisasm's complaint about the code, if it has one. Such code must never reach a GPU."""
    images = list(map(read_cubin, cubins))
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(kernel.code for image in images for kernel in image.kernels.values()))
        file.flush()
        arch = max(image.target.name for image in images).replace("sm_", "SM")
        command = [tool("nvdisasm"), "--no-dataflow", "-b", arch, file.name]
        done = subprocess.run(command, capture_output=True, text=True)
    odd = re.search(r"INVALID|\?\?\?", done.stdout)
    if done.returncode == 0 and not odd:
        return None
    said = done.stdout[max(0, odd.start() - 60) : odd.end() + 60] if odd else done.stderr[:300]
    return said.strip() or "nvdisasm failed"


def ptxas(ptx, arch, *flags):
    return toolchain.ptxas(ptx, arch, *flags).cubin


def nvcc_ptx(source, arch, *flags):
    """The PTX for CUDA text. It suits `arch`, but uses nothing newer than sm_89."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(source)
        # For compute_90 nvcc has ptxas check the text, which fails if its wheel is the older.
        virtual = min(arch, "sm_89").replace("sm", "compute")
        command = [tool("nvcc"), "-ptx", f"-arch={virtual}", *flags, "k.cu"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        if done.returncode:
            raise GassError(f"nvcc: {' '.join(done.stderr.split())[:300]}")
        return Path(folder, "k.ptx").read_text()


def for_ptxas(ptx):
    """With a version that the baseline's ptxas reads: nvcc's other wheels may be newer."""
    return re.sub(r"\.version 9\.\d+", ".version 9.0", ptx)


def baseline(ir, arch, fmad=False):
    """The baseline toolchain's cubin for this LLVM text."""
    return _kept(f"{arch} {fmad} {ir}", lambda: ptxas(baseline_ptx(ir, arch, fmad), arch, "-O3"))


def baseline_from_ptx(ptx, arch):
    return _kept(f"{arch} {ptx}", lambda: ptxas(ptx, arch, "-O3"))


def _kept(question, build):
    """A cubin, which stays under build/ for the next run."""
    key = digest(f"{_version()} {question}".encode())[:24]
    kept = _CACHE / f"{key}.cubin"
    if not kept.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        write_atomically(kept, build())
    return kept.read_bytes()


def baseline_of(case, arch):
    return baseline(case.ir(arch).read_text(), case.target(arch), case.fmad)
