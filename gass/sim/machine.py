"""The state of one batch of blocks: as many as are simulated side by side.

A register is a row with one entry for each thread of the batch. Uniform registers have the same
shape, so that reading one is no different; writing one fills the whole warp's entries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TextIO

import numpy as np

from gass.cubin.image import Kernel
from gass.integers import ceil_div, round_up
from gass.ir.claims import Claims
from gass.isa.target import RESERVED_REGISTERS, WARP_SIZE, Target
from gass.sim.floats import Array
from gass.sim.memory import Memory, junk
from gass.sim.warp import Block, Warp

Dim3 = tuple[int, int, int]

# What a warp may be parked on, besides the place of an mbarrier.
REGISTER_POOL: Final = -1
WARPGROUP: Final = -2


@dataclass(frozen=True)
class LaunchState:
    target: Target
    kernel: Kernel
    grid: Dim3
    block: Dim3
    perturb: int | None
    output: TextIO
    claims: Claims = field(default_factory=dict)
    files: Mapping[str, int] = field(default_factory=dict)
    """The sizes of the register files, for IR whose virtual registers follow the real ones."""
    junk: Callable[[int], Array] = junk
    """Gives so many bytes for the memory and the registers that a launch leaves undefined."""

    @property
    def block_warps(self) -> int:
        return ceil_div(math.prod(self.block), WARP_SIZE)

    @property
    def registers(self) -> int:
        """What each warp starts with: they are handed out by the eight."""
        return round_up(self.kernel.registers, self.target.register_granule)


class Copy(NamedTuple):
    """Words on their way to shared memory: one row for each thread."""

    warps: Array
    groups: Array
    places: Array
    words: Array


class PendingWgmma(NamedTuple):
    """The accumulators of a wgmma, until they are waited for."""

    group: int
    words: Array


class Machine:
    def __init__(self, launch: LaunchState, memory: Memory, externals: dict[int, str], blocks: int):
        self.launch = launch
        self.memory = memory
        self.externals = externals
        """The driver's functions, by address."""
        self.heap_blocks: dict[int, int] = {}
        """The size of each block that `malloc` has given, in order of address."""
        self.block_lanes = launch.block_warps * WARP_SIZE
        self.size = blocks * self.block_lanes
        counts = dict(launch.target.file_sizes)
        if not launch.kernel.uses_setmaxnreg:
            counts["R"] = max(launch.kernel.registers - RESERVED_REGISTERS, 0)
        counts |= launch.files
        self.files: dict[str, Array] = {
            file: np.empty((counts[file], self.size), bool if "P" in file else np.uint32)
            for file in ("R", "P", "UR", "UP")
        }
        self.first_block = 0
        self.clock = 0
        """Instructions run so far."""
        self.woken: list[Warp] = []
        self.copies: list[Copy] = []
        self.committed = np.zeros(self.size // WARP_SIZE, np.int64)
        """How many groups of asynchronous copies each warp has closed."""
        self.copy_scoreboards = 0
        """A mask of the scoreboards that count those groups."""
        self.wgmmas: dict[tuple[int, int], PendingWgmma] = {}
        """By warp and first register."""
        self.wgmma_groups = np.zeros_like(self.committed)
        self.register_counts = np.zeros_like(self.committed)
        self.parked: dict[int, int] = {}
        """What each warp that has asked in vain waits for. It need not run until that changes."""
        self.unparked: list[int] = []
        self.interrupted = False
        """Whether the running cohort is to stop, since warps have been parked or unparked."""
        self.has_signalled = False
        """Whether it is also to rest, so that others may take it at its word straight away."""

    def park(self, warp: int, cause: int) -> None:
        self.parked[warp], self.interrupted = cause, True

    def wake(self, cause: int | None = None) -> None:
        """Unpark the warps that wait for `cause`, or all."""
        for warp in [warp for warp, awaited in self.parked.items() if cause in (awaited, None)]:
            del self.parked[warp]
            self.unparked.append(warp)
            self.interrupted = True

    def start(self, first_block: int, blocks: int) -> list[Warp]:
        """Begin a batch, with junk in whatever a launch leaves undefined."""
        self.first_block = first_block
        self.copies, self.wgmmas = [], {}
        self.register_counts[:] = self.launch.registers
        self.wgmma_groups[:] = 0
        self.memory.scramble(self.launch.junk)
        for file, rows in self.files.items():
            repeat = WARP_SIZE if file.startswith("U") else 1
            words = self.launch.junk(4 * rows.size // repeat).view(np.uint32).repeat(repeat)
            rows[:] = (words & 1 if "P" in file else words).reshape(rows.shape)

        threads, warps = math.prod(self.launch.block), list[Warp]()
        for _ in range(blocks):
            block = Block(self.woken, self.launch.block_warps)
            for start in range(0, threads, WARP_SIZE):
                warps.append(Warp(len(warps), block, (1 << min(threads - start, WARP_SIZE)) - 1))
        return warps

    def thread_index(self, ids: Array) -> tuple[Array, Array, Array]:
        return _coordinates(ids % self.block_lanes, self.launch.block)

    def block_index(self, ids: Array) -> tuple[Array, Array, Array]:
        return _coordinates(self.first_block + ids // self.block_lanes, self.launch.grid)

    def describe(self, lane: int) -> str:
        ids = np.array([lane])
        block, thread = (
            tuple(int(axis[0]) for axis in index)
            for index in (self.block_index(ids), self.thread_index(ids))
        )
        return f"block {block}, thread {thread}"

    def complete_copies(self, warps: Array, left_pending: int) -> None:
        """Finish these warps' groups of asynchronous copies, all but the latest `left_pending`."""
        due = np.zeros_like(self.committed)
        due[warps] = self.committed[warps] - left_pending
        if self.memory.background:
            self.memory.background.stop_reading("copies", due)
        pending = []
        for copy in self.copies:
            lands = copy.groups < due[copy.warps]
            self.memory.write(copy.places[lands], 4, copy.words[lands])
            if not lands.all():
                pending.append(Copy(*(column[~lands] for column in copy)))
        self.copies = pending

    def warpgroups(self, warps: Array) -> Array:
        """For each of these, a row of the four warps that multiply together."""
        size = self.launch.block_warps
        within = np.minimum((warps % size & -4)[:, None] + np.arange(4), size - 1)
        return np.asarray((warps - warps % size)[:, None] + within)

    def complete_wgmmas(self, warps: Array, left_pending: int) -> None:
        """The same for groups of wgmmas."""
        if self.memory.background:  # the four warps read shared memory as one
            over = np.zeros_like(self.wgmma_groups)
            over[self.warpgroups(warps)] = self.wgmma_groups[warps, None] - left_pending
            self.memory.background.stop_reading("wgmmas", over)
        self.deliver_wgmmas(warps, left_pending)

    def deliver_wgmmas(self, warps: Array, left_pending: int) -> None:
        """Put the results of those groups into their registers."""
        due = dict(zip(warps.tolist(), self.wgmma_groups[warps] - left_pending))
        for (warp, first), (group, words) in list(self.wgmmas.items()):
            if group < due.get(warp, 0):
                threads = slice(warp * WARP_SIZE, (warp + 1) * WARP_SIZE)
                self.files["R"][first : first + len(words), threads] = words
                del self.wgmmas[warp, first]


def _coordinates(linear: Array, shape: Dim3) -> tuple[Array, Array, Array]:
    return linear % shape[0], linear // shape[0] % shape[1], linear // (shape[0] * shape[1])
