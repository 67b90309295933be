"""The recorded cases: IR from real front ends, launches, and a GPU's results."""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from gass.runtime.launch import Launch

ROOT = Path(__file__).resolve().with_name("cases")


class Case:
    def __init__(self, name):
        self.name = name
        self.folder = ROOT / name
        self.spec = runpy.run_path(str(self.folder / "case.py"), {"Launch": Launch})
        self.kernel = self.spec["KERNEL"]
        self.tags = set(self.spec["TAGS"])
        self.fmad = not self.tags.isdisjoint({"triton", "numba"})  # as their own toolchains do

    def __repr__(self):
        return self.name

    def ir(self, arch):
        """The case's IR for `arch`, or None if it has none."""
        for stem in (arch, "kernel"):
            if (path := self.folder / f"{stem}.ll").exists():
                return path
        return None

    def target(self, arch):
        return "sm_90a" if arch == "sm_90" and "wgmma" in self.ir(arch).read_text() else arch

    def launch(self, size, arch, seed=0):
        """The `check` or `bench` launch, on fresh random inputs."""
        launch = self.spec[size](np.random.default_rng(seed))
        shared_bytes = self.spec.get("SHARED_BYTES", {}).get(arch, launch.shared_bytes)
        return replace(launch, shared_bytes=shared_bytes)

    def recorded(self, arch):
        """The recorded launch, and its arguments as the GPU left them."""
        launch = self.launch("check", arch)
        with np.load(self.folder / "golden.npz") as file:
            stored = dict(file)
        inputs = [stored[f"in{i}"] for i in range(len(launch.args))]
        args = [
            value.copy() if isinstance(arg, np.ndarray) else value[()]
            for arg, value in zip(launch.args, inputs)
        ]
        outputs = [stored.get(f"out{i}", value) for i, value in enumerate(inputs)]
        return replace(launch, args=args), outputs

    def assert_same(self, got, expected):
        """Buffers agree exactly, signed zeros included, unless the case gives a tolerance."""
        rtol, atol = self.spec.get("RTOL", 0), self.spec.get("ATOL", 0)
        for index, (have, want) in enumerate(zip(got, expected)):
            if not isinstance(have, np.ndarray):
                continue
            if index in self.spec.get("BFLOAT16", ()):
                have, want = ((x.astype("u4") << 16).view("f4") for x in (have, want))
            where = f"{self.name}, argument {index}"
            if have.dtype.kind == "f" and (rtol or atol):
                np.testing.assert_allclose(
                    have.astype(float), want.astype(float), rtol, atol, err_msg=where
                )
                continue
            np.testing.assert_array_equal(have, want, err_msg=where)
            if have.dtype.kind == "f":
                zero = want == 0
                assert (np.signbit(have[zero]) == np.signbit(want[zero])).all(), where


@cache
def case(name):
    return Case(name)


def cases(tag=None, arch=None):
    """Every case, or those with `tag` that have IR for `arch`."""
    found = [case(path.parent.name) for path in sorted(ROOT.glob("*/case.py"))]
    return [c for c in found if (not tag or tag in c.tags) and (not arch or c.ir(arch))]
