"""The layout of a block's shared memory: queues, then the output's buffers, then mbarriers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from gass.integers import round_up
from gass.isa.target import Target
from gass.tile.ir import Program, Queue

ALIGNMENT: Final = 1024
"""A swizzle repeats after eight rows of 128 bytes, and goes by the address."""
STAGE_BYTES: Final = 2048
"""One of a warp's output buffers: 16 rows of 64 halves."""
MBARRIER_BYTES: Final = 8


def part_offsets(queue: Queue) -> list[int]:
    """Where each part starts in a slot, and lastly the slot's size."""
    offsets = [0]
    for part in queue.parts:
        offsets.append(offsets[-1] + round_up(part.size, ALIGNMENT))
    return offsets


def slot_bytes(queue: Queue) -> int:
    return part_offsets(queue)[-1]


def stages_per_warp(program: Program) -> int:
    """A second buffer lets a warp go on while the TMA reads the first."""
    return 2 if program.attrs["warp_groups"] else 1


def staging_bytes(program: Program) -> int:
    return int(program.attrs["warps"]) * stages_per_warp(program) * STAGE_BYTES


@dataclass(frozen=True)
class SharedLayout:
    slots: dict[str, int]
    staging: int
    barriers: dict[str, int]
    """For each queue, the mbarriers that say its slots are full, then those that say empty."""
    size: int


def lay_out_shared(program: Program) -> SharedLayout:
    slots, barriers, end = {}, {}, 0
    for name, queue in program.queues.items():
        slots[name] = end
        end += queue.depth * slot_bytes(queue)
    staging = end
    if any(op.name == "store" and "by" in op.attrs for op in program.body.walk()):
        end += staging_bytes(program)
    if program.attrs["warp_groups"]:
        for name, queue in program.queues.items():
            barriers[name] = end
            end += 2 * queue.depth * MBARRIER_BYTES
    return SharedLayout(slots, staging, barriers, end)


def spare_shared(program: Program, target: Target) -> int:
    return target.max_shared_per_block - lay_out_shared(program).size
