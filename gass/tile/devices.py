"""Choose where a tile kernel is to run, and so which target to compile it for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Final

from gass.errors import LaunchError
from gass.isa.target import TARGETS, Target, target_named
from gass.runtime.gpu import Gpu, NoGpuError, find_gpu, local_target
from gass.runtime.launch import DEVICES

_SIMULATED: Final = "sm_86"
_MULTIPROCESSORS: Final = {75: 40, 80: 108, 86: 84, 89: 128, 90: 132}
"""Of the T4, A100, A40, RTX 4090 and H100, which stand in where there is no GPU to ask."""


@dataclass(frozen=True)
class Device:
    target: Target
    multiprocessors: int
    gpu: Gpu | None = None


def typical_device(target: Target) -> Device:
    return Device(target, _MULTIPROCESSORS[target.sm])


def choose_device(arch: str | None, device: str = "auto", holder: int | None = None) -> Device:
    """`holder` is the GPU that has the arrays. With no `arch`, the target is the GPU's best."""
    if not isinstance(device, str) or device not in DEVICES:
        raise LaunchError(f"unknown device {device!r}; choose from {', '.join(DEVICES)}")
    return _choose(None if arch is None else str(arch), device, holder)


@cache
def _choose(arch: str | None, device: str, holder: int | None) -> Device:
    wanted = None if arch is None else target_named(arch)
    if holder is not None:
        if device == "sim":
            raise LaunchError("the arrays are on a GPU, out of the simulator's reach")
        return _on(Gpu(holder), wanted)
    if device != "sim":
        try:
            return _on(find_gpu(wanted or local_target() or TARGETS[_SIMULATED]), wanted)
        except NoGpuError:
            if device == "gpu":
                raise
    return typical_device(wanted or TARGETS[_SIMULATED])


def _on(gpu: Gpu, wanted: Target | None) -> Device:
    usable = [target for target in ([wanted] if wanted else TARGETS.values()) if gpu.runs(target)]
    if not usable:
        code = f"{wanted.name} code" if wanted else "gass's code"
        raise NoGpuError(f"{code} does not run on {gpu.name} (sm_{gpu.sm})")
    best = max(usable, key=lambda target: (target.sm, target.has_wgmma))
    return Device(best, gpu.multiprocessors, gpu)
