"""The toolchain that gass is measured against: LLVM -O3, its NVPTX back end, and ptxas -O3."""

from __future__ import annotations

import re
import shutil
import sysconfig
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Final

from gass.errors import GassError
from gass.frontend.encoding import decode, is_ptx
from gass.frontend.llvm import libdevice
from gass.frontend.llvm.masking import Mask
from gass.frontend.llvm.maths import with_approximate_roots
from gass.frontend.llvm.prepare import linked_text
from gass.frontend.llvm.server import EXACT_LIBDEVICE
from gass.manager.processes import run_tool

_WHEELS: Final = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
_PACKAGES: Final = {"ptxas": "nvcc"}
_TRIPLE: Final = "nvptx64-nvidia-cuda"
_SPILLS: Final = re.compile(r"Function properties for (\S+)\n.*?(\d+) bytes spill stores")
_DEFAULT_ATOMIC: Final = re.compile(r"(= atomicrmw (?:(?! syncscope\().)*) seq_cst")


@dataclass(frozen=True)
class Build:
    cubin: bytes
    spill_bytes: dict[str, int]
    """By kernel."""


@cache
def tool(name: str) -> str:
    """The path of one of NVIDIA's programs: from its Python package, or else from PATH."""
    if found := shutil.which(name, path=_WHEELS) or shutil.which(name):
        return found
    package = f"nvidia-cuda-{_PACKAGES.get(name, name)}"
    raise GassError(f"{name} was not found: put it on PATH, or run `pip install {package}`")


def ptxas_version() -> str:
    said = run_tool([tool("ptxas"), "--version"], capture_output=True, text=True).stdout
    return found[1] if (found := re.search(r"V(\d[\d.]*)", said)) else "unknown"


def build(
    source: bytes, arch: str, fmad: bool | None = None, relaxed_atomics: bool = False
) -> Build:
    """Compile LLVM IR or PTX. The options mean what they do to `gass.compile`."""
    if is_ptx(source):
        return ptxas(decode(source), arch, "-O3", f"--fmad={str(fmad is not False).lower()}")
    is_text = b"\0" not in source
    ir = decode(source) if is_text else linked_text([source])
    if relaxed_atomics and not relaxes_atomics(arch):
        mask = Mask()
        relaxed = mask.hide(r'\1 syncscope("device") monotonic')
        ir = mask.restore(_DEFAULT_ATOMIC.sub(relaxed, mask.hide(linked_text([source]))))
    return ptxas(emit_ptx(ir, arch, bool(fmad)), arch, "-O3")


@cache
def relaxes_atomics(arch: str) -> bool:
    """Whether LLVM's back end ignores `seq_cst` on an `atomicrmw`, as LLVM 22's does."""
    probe = "define void @f(ptr %p) { atomicrmw add ptr %p, i32 1 seq_cst ret void }"
    return not re.search(r"^\s*(?:fence|membar)\.", emit_ptx(probe, arch), re.MULTILINE)


def has_default_atomics(printed: str) -> bool:
    """Whether `relaxed_atomics` bears on a module, as LLVM prints it."""
    return bool(_DEFAULT_ATOMIC.search(Mask().hide(printed)))


def ptxas(ptx: str, arch: str, *flags: str) -> Build:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(ptx)
        command = [tool("ptxas"), f"-arch={arch}", "-v", *flags, "in.ptx", "-o", "out.cubin"]
        done = run_tool(command, capture_output=True, text=True, cwd=folder)
        if done.returncode:
            raise GassError(f"ptxas failed: {'; '.join(done.stderr.splitlines()[:3])}")
        spills = {name: int(size) for name, size in _SPILLS.findall(done.stderr)}
        return Build(Path(folder, "out.cubin").read_bytes(), spills)


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in EXACT_LIBDEVICE:
        llvm.set_option("", option)
    return llvm


def emit_ptx(ir: str, arch: str, fmad: bool = False) -> str:
    """LLVM runs in this process, and may abort it on input that NVPTX cannot compile."""
    llvm, mask = _llvm(), Mask()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(arch, "+ptx87", opt=3)
    ir = f'target datalayout = "{machine.target_data}" ' + ir  # a later one overrides it
    if fmad:
        ir = mask.restore(re.sub(r"= f(add|sub|mul) ", r"= f\1 contract ", mask.hide(ir)))
    module = llvm.parse_assembly(ir)
    if "__nv_sqrtf" in ir:
        code = with_approximate_roots(mask.hide(str(module)), mask)
        module = llvm.parse_assembly(mask.restore(code))
    if any(f.name.startswith("__nv_") and f.is_declaration for f in module.functions):
        if (path := libdevice.find()) is None:
            raise GassError(f"the baseline needs NVIDIA's libdevice: {libdevice.ADVICE}")
        library = llvm.parse_bitcode(Path(path).read_bytes())
        library.triple, library.data_layout = module.triple, module.data_layout
        module.link_in(library)
    for function in module.functions:
        if function.name.startswith("__nv_") and not function.is_declaration:
            function.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    return str(machine.emit_assembly(module)).replace(", debug", "")  # ptxas won't optimise "debug"
