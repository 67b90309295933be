"""The machines that loops are scheduled for: one multiprocessor each, described as data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from gass.isa.target import MAX_BLOCK_THREADS, MAX_REGISTERS, TARGETS, WARP_SIZE, Target


@dataclass(frozen=True)
class Usage:
    """A row of the reservation table: what one kind of work asks of the machine."""

    rates: tuple[tuple[str, float], ...]
    """The units that it holds from its start, and the amount that each does in a cycle."""
    latency: int = 0
    """From when the units are done until the result is complete."""
    issue_rate: float | None = None
    """If the work goes on in the background, the amount that its group issues in a cycle."""
    variable: bool = False
    """Whether `latency` is only typical. Such work is kept apart from the rest, and queues for
    its units, so it adds to their load without reserving them at any one time."""


@dataclass(frozen=True)
class Machine:
    name: str
    usages: Mapping[str, Usage]
    shared_bytes: int
    register_file: int
    register_granule: int
    max_groups: int = 1
    max_depth: int = 4
    """Spare shared memory is spent on a copy's buffers until it has this many."""
    max_stages: int = 8
    """An iteration starts all of its nodes within this many intervals."""
    wait: int = 16
    """What it costs a group to wait for something that is already complete."""
    signal: int = 32
    """How long news of a full or an empty buffer takes to reach another group."""
    pass_rate: float = 128
    """Bytes per cycle between registers and shared memory."""
    tensor_bytes: int = 0
    """The memory that holds the results of matmuls, if registers do not."""
    tensor_rate: float = 512
    """Bytes per cycle from that memory to registers."""
    grain: int = 4
    """The fewest cycles that are told apart."""
    max_warps: int = MAX_BLOCK_THREADS // WARP_SIZE
    lone_registers: int = MAX_REGISTERS
    """The most for each thread of a block with one group."""
    group_registers: int = 240
    """The most for each thread where there are several groups."""
    scalar_registers: int = 32
    """What each thread keeps for addresses and counters."""
    producer_registers: int = 24
    """The same for a group that only copies."""
    barrier_bytes: int = 0
    """The shared memory that is kept for barriers."""


def _storage_of(target: Target) -> dict[str, Any]:
    return {
        "shared_bytes": target.max_shared_per_block,
        "register_file": target.schedulers * target.registers_per_scheduler,
        "register_granule": target.register_granule,
    }


_ARITHMETIC: Final = {
    "fma": Usage((("fma", 128),), latency=4),
    "alu": Usage((("alu", 64),), latency=4),
    "special": Usage((("special", 16),), latency=16),
    # A row is spread over four lanes, so it takes two dependent shuffles of 8 rows each.
    "shuffle": Usage((("shared", 4),), latency=48),
}
_MEMORY: Final = {
    "relay": Usage((("global", 64), ("shared", 128)), latency=600),
    "load": Usage((("global", 64),), latency=600, issue_rate=128),
    "store": Usage((("global", 64),)),
    "shared": Usage((("shared", 128),), latency=24),
}

TURING: Final = Machine(
    name="Turing",
    usages={
        **_ARITHMETIC,
        **_MEMORY,
        "fma": Usage((("fma", 64),), latency=4),
        "matmul": Usage((("tensor", 512),), latency=16),
    },
    **_storage_of(TARGETS["sm_75"]),
)
AMPERE: Final = Machine(
    name="Ampere",
    usages={
        **_ARITHMETIC,
        **_MEMORY,
        "copy": Usage((("global", 64),), latency=600, issue_rate=512, variable=True),
        "matmul": Usage((("tensor", 1024),), latency=24),
    },
    **_storage_of(TARGETS["sm_80"]),
)
HOPPER: Final = Machine(
    name="Hopper",
    usages={
        **_ARITHMETIC,
        **_MEMORY,
        "copy": Usage((("global", 64),), latency=700, issue_rate=1024, variable=True),
        "matmul": Usage((("tensor", 2048),), latency=64, issue_rate=32768),
    },
    **_storage_of(TARGETS["sm_90a"]),
    max_groups=3,
    max_depth=6,
    barrier_bytes=1024,
)
BLACKWELL: Final = replace(
    HOPPER,
    name="Blackwell",
    usages={
        **HOPPER.usages,
        "copy": Usage((("global", 128),), latency=700, issue_rate=1024, variable=True),
        "matmul": Usage((("tensor", 4096),), latency=64, issue_rate=65536),
    },
    max_groups=4,
    tensor_bytes=256 << 10,
)


def machine_for(target: Target) -> Machine:
    """Plain sm_90 is modelled as Ampere, since only sm_90a has wgmma and setmaxnreg."""
    machine = HOPPER if target.has_wgmma else AMPERE if target.has_cp_async else TURING
    return replace(machine, **_storage_of(target))
