"""What the modulo scheduler is asked, and what it answers. Neither mentions the tile IR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

WORK: Final = {
    "copy": "bytes that go from global to shared memory in the background",
    "relay": "bytes that go from global to shared memory through registers",
    "load": "bytes from global memory to registers",
    "store": "bytes from registers to global memory",
    "shared": "bytes between registers and shared memory",
    "matmul": "multiply-adds on the tensor cores",
    "fma": "elements that are added or multiplied",
    "alu": "elements that are compared, selected or converted",
    "special": "elements of exp2, reciprocal and the like",
    "shuffle": "rows whose parts are gathered across lanes",
}


@dataclass(frozen=True)
class Node:
    """One operation of a loop's body. Every amount is for the whole tile, over all its warps."""

    name: str
    work: tuple[tuple[str, int], ...]
    """Amounts of the kinds in `WORK`. The first kind says what sort of operation this is."""
    register_bytes: int = 0
    """The size of its result, if that is in registers."""
    shared_bytes: int = 0
    """The size of one buffer for its result, if that is in shared memory."""


@dataclass(frozen=True)
class Edge:
    """`target` uses what `source` made `distance` iterations earlier."""

    source: int
    target: int
    distance: int = 0
    accumulates: bool = False
    """Whether the target is a matmul that adds to this value in place."""


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    """In the program's order, so an edge of distance 0 runs forwards."""
    edges: tuple[Edge, ...]
    warps: int
    """How many warps share each tile in registers."""
    reserved_register_bytes: int = 0
    """Held by tiles that were made before the loop."""
    reserved_shared_bytes: int = 0


@dataclass(frozen=True)
class Schedule:
    """Iteration `i` starts node `n` at cycle `starts[n] + i * interval`, in group `groups[n]`."""

    interval: int
    starts: tuple[int, ...]
    ends: tuple[int, ...]
    """When each node's result is complete, and its operands are no longer needed."""
    groups: tuple[int, ...]
    """Numbered from 0. One that only copies has four warps; any other has `Graph.warps`."""
    phase: int
    """How far each four warps of a group run behind the four before them."""
    depths: tuple[int, ...]
    """The buffers that each node's result needs in shared memory, or 0. A result in registers
    needs that many for each other group that uses it."""
    registers: tuple[int, ...]
    """For each thread of each group."""
