"""The ways in which the benchmarks build a case."""

import re
import subprocess
import tempfile

import gass
from gass.compare import baseline
from gass.compare.figures import as_build
from gass.cubin.reader import read_cubin
from gass.pipeline import ALTERNATIVES

MAIN = ("ptxas", "gass")


def lesser_variants(case):
    """The builds that are measured against gass's own."""
    return (*ALTERNATIVES, *["-O1"] * ("core" in case.tags))


def meaning(case, arch):
    """What makes gass give a case the meaning that the baseline gives it."""
    return {"fmad": case.fmad, "relaxed_atomics": baseline.relaxes_atomics(arch)}


def build(case, arch, variant):
    source, target = case.ir(arch).read_bytes(), case.target(arch)
    if variant == "ptxas":
        return baseline.build(source, target, case.fmad)
    opt = 1 if variant == "-O1" else 2
    pipeline = gass.Pipeline(opt)
    if variant in ALTERNATIVES:
        pipeline.replace(ALTERNATIVES[variant].role, variant)
    return as_build(gass.compile(source, target, opt, pipeline, **meaning(case, arch)))


def require_legal(cubins):
    """Have nvdisasm decode code before a GPU does: all at once, since it is slow to start."""
    images = [read_cubin(cubin) for cubin in cubins]
    with tempfile.NamedTemporaryFile() as file:
        file.write(b"".join(k.code for image in images for k in image.kernels.values()))
        file.flush()
        arch = images[0].target.name.replace("sm_", "SM")
        command = [baseline.tool("nvdisasm"), "-b", arch, "-ndf", file.name]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or re.search(r"INVALID|\?\?\?", done.stdout):
        raise ValueError(f"nvdisasm rejects the code: {done.stderr[:200]}")
