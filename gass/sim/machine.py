"""The state of one batch of blocks: as many as are simulated side by side.

A register is a row with one entry for each thread of the batch. Uniform registers have the same
shape, so that reading one is no different; writing one fills the whole warp's entries.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, TextIO

import numpy as np

from gass.cubin.image import Kernel
from gass.isa.operands import FILE_SIZES
from gass.isa.target import RESERVED_REGISTERS, WARP_SIZE, Target
from gass.sim.floats import Array
from gass.sim.memory import Memory, junk
from gass.sim.warp import Block, Warp

Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Launch:
    target: Target
    kernel: Kernel
    grid: Dim3
    block: Dim3
    perturb: int | None
    output: TextIO

    @property
    def block_warps(self) -> int:
        return -(-math.prod(self.block) // WARP_SIZE)


class Copy(NamedTuple):
    """Words on their way to shared memory: one row for each thread."""

    warps: Array
    groups: Array
    places: Array
    words: Array


class Product(NamedTuple):
    """The accumulators of a warpgroup multiplication, until they are waited for."""

    group: int
    words: Array


class Machine:
    def __init__(self, launch: Launch, memory: Memory, externals: dict[int, str], blocks: int):
        self.launch = launch
        self.memory = memory
        self.externals = externals
        """The driver's functions, by address."""
        self.heap_blocks: dict[int, int] = {}
        """The size of each block that `malloc` has given, in order of address."""
        self.block_lanes = launch.block_warps * WARP_SIZE
        self.size = blocks * self.block_lanes
        counts = {**FILE_SIZES, "R": max(launch.kernel.registers - RESERVED_REGISTERS, 0)}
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
        self.products: dict[tuple[int, int], Product] = {}
        """By warp and first register."""
        self.product_groups = np.zeros_like(self.committed)

    def start(self, first_block: int, blocks: int) -> list[Warp]:
        """Begin a batch, with junk in whatever a launch leaves undefined."""
        self.first_block = first_block
        self.copies, self.products = [], {}
        self.memory.scramble()
        for file, rows in self.files.items():
            repeat = WARP_SIZE if file.startswith("U") else 1
            words = junk(4 * rows.size // repeat).view(np.uint32).repeat(repeat)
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

    def land_copies(self, warps: Array, in_flight: int) -> None:
        """Finish these warps' groups of asynchronous copies, all but the latest `in_flight`."""
        due = np.zeros_like(self.committed)
        due[warps] = self.committed[warps] - in_flight
        pending = []
        for copy in self.copies:
            lands = copy.groups < due[copy.warps]
            self.memory.write(copy.places[lands], 4, copy.words[lands])
            if not lands.all():
                pending.append(Copy(*(column[~lands] for column in copy)))
        self.copies = pending

    def land_products(self, warps: Array, in_flight: int) -> None:
        """The same for groups of warpgroup multiplications."""
        due = dict(zip(warps.tolist(), self.product_groups[warps] - in_flight))
        for (warp, first), (group, words) in list(self.products.items()):
            if group < due.get(warp, 0):
                threads = slice(warp * WARP_SIZE, (warp + 1) * WARP_SIZE)
                self.files["R"][first : first + len(words), threads] = words
                del self.products[warp, first]


def _coordinates(linear: Array, shape: Dim3) -> tuple[Array, Array, Array]:
    return linear % shape[0], linear // shape[0] % shape[1], linear // (shape[0] * shape[1])
