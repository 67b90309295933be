"""NVIDIA's tools, as oracles and as the baseline: LLVM -O3, its NVPTX back end, ptxas -O3."""

import hashlib
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

_WHEELS = Path(sysconfig.get_path("purelib"), "nvidia", "cu13")
_CACHE = Path(__file__).resolve().parents[2] / "build" / "baseline"


@cache
def tool(name):
    """The path of ptxas, nvdisasm or cuobjdump: the `dev` extra's, or else one on PATH."""
    found = shutil.which(name, path=_WHEELS / "bin") or shutil.which(name)
    assert found, f"{name} is missing: install gass's `dev` extra"
    return found


def _libdevice():
    roots = _WHEELS, Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return next(path for root in roots for path in root.glob("nvvm/libdevice/libdevice.10.bc"))


def run_tool(name, data, *flags):
    """The output of a tool that is given `data` as a file."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(data)
        file.flush()
        done = subprocess.run([tool(name), *flags, file.name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ptxas(ptx, arch, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "in.ptx"), Path(folder, "out.cubin")
        source.write_text(ptx)
        command = [tool("ptxas"), f"-arch={arch}", *flags, source, "-o", cubin]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return cubin.read_bytes()


def baseline_ptx(ir, arch, fmad=False):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    triple = "nvptx64-nvidia-cuda"
    machine = llvm.Target.from_triple(triple).create_target_machine(arch, "+ptx87", opt=3)
    if "target datalayout" not in ir:
        ir = f'target datalayout = "{machine.target_data}"\n' + ir
    if fmad:
        ir = re.sub(r"= f(add|sub|mul) ", r"= f\1 contract ", ir)
    module = llvm.parse_assembly(ir)
    if re.search(r"^declare .*@\"?__nv_", ir, re.MULTILINE):
        libdevice = llvm.parse_bitcode(_libdevice().read_bytes())
        libdevice.triple, libdevice.data_layout = module.triple, module.data_layout
        module.link_in(libdevice)
    for function in module.functions:
        if function.name.startswith("__nv_") and not function.is_declaration:
            function.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_assembly(module).replace(", debug", "")  # ptxas won't optimise "debug"


def baseline(ir, arch, fmad=False):
    """The baseline toolchain's cubin for this LLVM text, kept under build/ for the next run."""
    key = hashlib.sha256(f"{tool('ptxas')} {arch} {fmad} {ir}".encode()).hexdigest()[:24]
    kept = _CACHE / f"{key}.cubin"
    if not kept.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        partial = kept.with_suffix(f".{os.getpid()}")
        partial.write_bytes(ptxas(baseline_ptx(ir, arch, fmad), arch, "-O3"))
        partial.replace(kept)
    return kept.read_bytes()


def baseline_of(case, arch):
    return baseline(case.ir(arch).read_text(), case.target(arch), case.fmad)
