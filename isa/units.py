"""The execution units of each generation, and how quick they are. An opcode's row names its unit.

A unit is either fixed-latency, so that stall counts protect its results (see `latencies`), or
variable, so that scoreboards do. A variable unit also reads its sources at some unknown time after
it issues. Rates and typical latencies only steer the scheduler; the other fields are correctness.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Final

from gass.isa.operands import Reg

_COLLECTORS: Final = {
    **dict.fromkeys(("mma0", "mma1", "mma2", "step16", "step32", "dmma"), "tensor"),
    **dict.fromkeys(("half", "hset", "hwide"), "half"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Unit:
    name: str
    kind: str
    """Its row and column in the tables of distances."""
    pipe: str
    issue: int
    """Cycles for which one warp's instruction holds the pipe."""
    latency: int
    """Typical cycles to the result."""
    variable: bool = False
    queue: str = ""
    """Results in one queue arrive in the order of issue. Empty: in any order."""
    read_queue: str = ""
    """Sources in one queue are read in the order of issue."""
    drains: bool = False
    """Whether the warp goes on only once that queue is empty."""
    reuses: bool = False
    """Whether its sources pass through the reuse cache."""
    lanewise: bool = False
    """Whether each lane works alone, on its own registers."""

    @property
    def collector(self) -> str:
        """Units that differ in this are not known to share a reuse cache."""
        return _COLLECTORS.get(self.kind, "core")

    def reads_late(self, reg: Reg) -> bool:
        """Whether a variable unit reads this source after issue. The rest travel with it."""
        return reg.kind == "R" or (reg.kind == "UR" and self.pipe == "async")


def _fixed(name: str, kind: str, pipe: str, issue: int, latency: int) -> Unit:
    return Unit(name, kind, pipe, issue, latency, reuses=True, lanewise=pipe != "tensor")


def _variable(name: str, kind: str, pipe: str, issue: int, latency: int, queue: str = "") -> Unit:
    read_queue = "lsu" if pipe == "lsu" else queue
    lanewise = pipe not in ("tensor", "dmma", "special", "async") and name not in (
        "shuffle",
        "matrix",
    )
    return Unit(name, kind, pipe, issue, latency, True, queue, read_queue, lanewise=lanewise)


def _either(name: str, kind: str, pipe: str, issue: int, latency: int) -> Unit:
    """Fixed on some chips that run this code and variable on others, so it needs both guards."""
    return replace(_variable(name, kind, pipe, issue, latency, name), reuses=True)


def _named(*units: Unit) -> dict[str, Unit]:
    return {unit.name: unit for unit in units}


_STEPS: Final = {"mma.step.f16": "step16", "mma.step.f32": "step32"}
"""Volta's HMMA.884, which only sm_75 still has."""

_SM_80 = _named(
    Unit("free", "alu", "none", 0, 0),
    Unit("nop", "alu", "none", 1, 1),
    Unit("branch", "branch", "branch", 2, 10),
    # A plain BAR holds the warp until it has been through its queue. A deferred one does not.
    Unit("sync", "memory", "branch", 2, 20, variable=True, read_queue="lsu", drains=True),
    Unit("sync.deferred", "memory", "branch", 2, 20, variable=True, read_queue="lsu"),
    Unit("sync.result", "xu", "special", 8, 24, variable=True, read_queue="lsu"),
    Unit("membar", "memory", "branch", 2, 20, variable=True),
    Unit("vote", "vote", "alu", 2, 4),
    Unit("cs2r", "cs2r", "alu", 2, 6),
    Unit("uniform", "uniform", "uniform", 2, 6),
    Unit("umov", "umov", "uniform", 2, 2),
    Unit("uldc", "uldc", "uniform", 2, 2),
    Unit("voteu", "voteu", "uniform", 2, 2),
    Unit("wgmma", "wgmma", "tensor", 16, 128, queue="wgmma", read_queue="wgmma"),
    _fixed("alu", "alu", "alu", 2, 4),
    _fixed("fp32", "fma", "fma", 2, 4),
    _fixed("imad", "fma", "fma", 2, 4),
    _fixed("imad.wide", "wide", "fma", 4, 5),
    _fixed("half", "half", "half", 2, 5),
    _fixed("half.compare", "hset", "half", 2, 5),
    _fixed("half.wide", "hwide", "half", 2, 5),
    _fixed("half.mma", "fp64", "fp64", 2, 10),
    _fixed("mma.tiny", "mma0", "tensor", 4, 13),
    _fixed("mma.short", "mma1", "tensor", 4, 16),
    *(_fixed(name, kind, "tensor", 4, 13) for name, kind in _STEPS.items()),
    _fixed("mma", "mma2", "tensor", 8, 24),
    _either("fp64", "fp64", "fp64", 4, 14),
    _either("dmma", "dmma", "dmma", 16, 34),
    _variable("xu", "xu", "xu", 8, 18, "xu"),
    _variable("convert64", "xu", "xu", 16, 24, "convert64"),
    _variable("special", "xu", "special", 8, 24),
    _variable("s2ur", "xu", "special", 8, 24),
    _variable("redux", "xu", "special", 8, 24, "redux"),
    _variable("r2ur", "r2ur", "special", 4, 13),
    _variable("constant", "xu", "constant", 4, 28),
    _variable("shuffle", "memory", "lsu", 4, 24, "shared"),
    _variable("shared", "memory", "lsu", 4, 26, "shared"),
    _variable("shared.64", "memory", "lsu", 4, 28, "shared"),
    _variable("shared.128", "memory", "lsu", 8, 32, "shared"),
    _variable("matrix", "memory", "lsu", 8, 32, "shared"),
    _variable("shared.atomic", "memory", "lsu", 8, 60, "shared"),
    # It takes its turn on the pipe, but can finish while earlier loads have yet to read.
    Unit("mbarrier", "xu", "lsu", 8, 40, variable=True, read_queue="mbarrier"),
    Unit("arrives", "xu", "lsu", 8, 40, variable=True),
    _variable("space", "memory", "lsu", 4, 60, "shared"),
    _variable("local", "memory", "lsu", 4, 60),
    _variable("global", "memory", "lsu", 4, 300),
    _variable("atomic", "memory", "lsu", 8, 500),
    _variable("texture", "xu", "texture", 4, 300, "texture"),
    _variable("async", "memory", "async", 8, 100),
    Unit("bulk", "memory", "async", 8, 100, variable=True, read_queue="bulk"),
)

_SLOW_FP64 = _named(
    replace(_SM_80["fp64"], issue=32, latency=48),
    replace(_SM_80["convert64"], issue=32, latency=48),
)
_FULL_RATE_FP32 = replace(_SM_80["fp32"], pipe="fp32", issue=1)

_SM_75 = (
    _SM_80
    | _SLOW_FP64
    | _named(
        _either("mma", "mma2", "tensor", 16, 32),
        _either("mma.tiny", "mma0", "tensor", 4, 14),
        _either("mma.short", "mma1", "tensor", 8, 18),
        *(replace(_SM_80[name], variable=True, queue="step", read_queue="step") for name in _STEPS),
    )
)
_SM_86 = _SM_80 | _SLOW_FP64 | _named(_FULL_RATE_FP32, replace(_SM_80["half"], pipe="fma"))
_SM_90 = _SM_80 | _named(
    _FULL_RATE_FP32,
    replace(_SM_80["half"], pipe="fma"),
    replace(_SM_80["mma"], issue=6),
    _fixed("fp64", "fp64", "fp64", 2, 8),
    Unit("r2ur", "r2ur", "special", 4, 13),
    replace(_SM_80["s2ur"], queue="s2ur"),
    # Barriers have left the queue of loads and stores.
    replace(_SM_80["sync"], read_queue="", drains=False),
    replace(_SM_80["sync.deferred"], read_queue=""),
    replace(_SM_80["sync.result"], queue="b2r", read_queue=""),
)

UNITS: Final = {75: _SM_75, 80: _SM_80, 86: _SM_86, 89: _SM_86, 90: _SM_90}
