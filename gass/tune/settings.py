"""Other ways to compile a kernel: the search's first candidates, where the input is IR or PTX."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from gass.compiler import compile
from gass.cubin.reader import read_cubin
from gass.cubin.writer import write_cubin
from gass.errors import CompileError
from gass.pipeline import Pipeline

_REGISTER_STEPS: Final = (168, 128, 96, 80, 64, 48, 40, 32)
"""The counts at which a multiprocessor holds more warps."""
_STEPS_TRIED: Final = 2


@dataclass(frozen=True)
class Setting:
    name: str
    without: tuple[str, ...] = ()
    scheduler: str | None = None
    effort: int = 2
    max_registers: int | None = None
    same_loops: bool = True
    """The model counts trips round loops, so it can compare only builds whose loops correspond."""


_SETTINGS: Final = (
    Setting("no unrolling", ("unroll-loops",), same_loops=False),
    Setting("the fewest registers that fit", effort=1),
    Setting("critical-path scheduling", scheduler="schedule-critical-path"),
    Setting("no prefetching", ("prefetch-loads",), same_loops=False),
    Setting("no pipe balancing", ("balance-pipes",)),
    Setting("no uniform registers", ("use-uniform-registers",)),
)


def settings_for(registers: int) -> Iterator[Setting]:
    """For a kernel that has so many registers by default."""
    for cap in [step for step in _REGISTER_STEPS if step < registers][:_STEPS_TRIED]:
        yield Setting(f"at most {cap} registers", max_registers=cap)
    yield from _SETTINGS


@dataclass(frozen=True)
class Source:
    """What `gass.compile` needs."""

    text: object
    arch: str
    max_registers: int | None = None
    fmad: bool | None = None
    relaxed_atomics: bool = False

    def build(self, setting: Setting) -> bytes:
        pipeline = Pipeline()
        for name in setting.without:
            pipeline.remove(name)
        if setting.scheduler:
            pipeline.replace("schedule", setting.scheduler)
        cap = setting.max_registers or self.max_registers
        options = self.text, self.arch, setting.effort, pipeline
        return compile(
            *options, max_registers=cap, fmad=self.fmad, relaxed_atomics=self.relaxed_atomics
        ).cubin

    def rebuild(self, cubin: bytes, kernel: str, setting: Setting) -> bytes | None:
        """`cubin` with one kernel compiled anew, if this setting can compile it."""
        try:
            new = read_cubin(self.build(setting))
        except CompileError:
            return None
        old = read_cubin(cubin)
        if (new.addresses, new.constant_offsets) != (old.addresses, old.constant_offsets):
            return None
        if new.kernels[kernel] == old.kernels[kernel]:
            return cubin
        return write_cubin(replace(old, kernels=old.kernels | {kernel: new.kernels[kernel]}))
