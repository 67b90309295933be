"""stage-shared and swizzle: bring the operands of matmuls through queues in shared memory.

A load that a matmul reads, or a whole tile of halves that a loop loads, is copied to a queue. So is
an operand that is computed, unless it is the left one and comes from another matmul: an
accumulator's registers are already where a left operand's must be.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Final

from gass.tile.check import need
from gass.tile.ir import BYTES, HALVES, Block, Op, Part, Program, Value
from gass.tile.lower.context import Context
from gass.tile.lower.rewriting import Writer, is_parallel, parallel_nest, remove_dead, users
from gass.tile.pointwise import ELEMENTWISE

CHUNK: Final = 16
"""The bytes of one row of an 8 by 8 matrix, and of the widest copy."""
WARP_GROUP_ROWS: Final = 64
_SWIZZLES: Final = (128, 64, 32)


def stage_shared(program: Program, context: Context) -> None:
    remove_dead(program.body)
    _sink_into_grid(program)
    for value in program.body.values():
        fits = all(size == 1 or size % 16 == 0 for size in value.type.shape)
        need(fits, f"each side of a tile must be 1 or a multiple of 16, unlike {value.type}")
    matmuls = [op for op in program.body.walk() if op.name == "matmul"]
    for value in (operand for op in matmuls for operand in op.operands):
        need(1 not in value.type.shape, f"a matmul needs sides of 16 or more, unlike {value.type}")
    # Warp groups multiply 64 rows at a time. Smaller tiles use the warps' own instructions.
    program.attrs["warp_groups"] = context.target.has_wgmma and all(
        op.result.type.shape[0] % WARP_GROUP_ROWS == 0 for op in matmuls
    )
    _Stager(program).stage(program.body, in_loop=False)
    remove_dead(program.body)


def _sink_into_grid(program: Program) -> None:
    """Move tiles that are made outside the grid's loops inside them: each block needs its own."""
    block = program.body
    for loop in parallel_nest(block):
        bounds = set(loop.operands)
        staying = []
        for op in reversed(block.ops):
            if op is loop or not bounds.isdisjoint(op.results):
                staying.append(op)
                bounds.update(op.operands)
        loop.inside.ops[:0] = [op for op in block.ops if op not in staying]
        block.ops, block = staying[::-1], loop.inside


class _Stager:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._users, self._makers = users(program.body), program.body.makers()
        self._panel = CHUNK if program.attrs["warp_groups"] else 0  # the least that wgmma reads

    def stage(self, block: Block, in_loop: bool) -> None:
        for op in block.ops:
            if op.name == "loop":
                self.stage(op.inside, in_loop or not is_parallel(op))
        together: dict[object, list[Op]] = defaultdict(list)
        computed = []
        for value in [*block.params, *(result for op in block.ops for result in op.results)]:
            maker, sides = self._makers.get(value), self._sides(value)
            whole = value.type.element in HALVES and 1 not in value.type.shape
            if maker and maker.name == "load" and (sides or (in_loop and whole)):
                together[tuple(self._users[value]) if sides else maker].append(maker)
            elif 1 in sides or (sides and not self._follows_matmul(value)):
                computed.append(value)
        for loads in together.values():
            self._stage_loads(block, loads)
        for value in computed:
            self._stage_computed(block, value)

    def _sides(self, value: Value) -> set[int]:
        matmuls = [op for op in self._users[value] if op.name == "matmul"]
        return {side for op in matmuls for side in (0, 1) if op.operands[side] is value}

    def _follows_matmul(self, value: Value) -> bool:
        pending, seen = [value], {value}
        while pending:
            op = self._makers.get(pending.pop())
            if op is None or op.name in ("matmul", "loop"):
                return True
            if op.name in ELEMENTWISE or op.name == "if":
                tiles = {each for each in op.operands if each.type.shape} - seen
                pending += tiles
                seen |= tiles
        return False

    def _part(self, value: Value, transposed: bool) -> Part:
        shape = value.type.shape[:: -1 if transposed else 1]
        return Part(value.type.element, shape, transposed, self._panel)

    def _stage_loads(self, block: Block, loads: list[Op]) -> None:
        parts = [self._part(op.result, op.attrs.get("transposed", False)) for op in loads]
        queue = self._program.add_queue(parts)
        body, taken = Block(self._program.slot(queue)), self._program.slot(queue)
        reads = []
        for load, target, tile in zip(loads, body.params, taken):
            Writer(body.ops).do("copy", target, *load.operands, tensor=load.attrs["tensor"])
            self._redirect(load.result, tile)
            reads.append(Op("read", [tile], load.results))
        position = max(map(block.ops.index, loads)) + 1
        self._insert(block, position, queue, body, taken, reads)
        block.ops = [op for op in block.ops if op not in loads]

    def _stage_computed(self, block: Block, value: Value) -> None:
        queue = self._program.add_queue([self._part(value, transposed=False)])
        body, taken = Block(self._program.slot(queue)), self._program.slot(queue)
        Writer(body.ops).do("put", body.params[0], value)
        self._redirect(value, taken[0])
        position = block.ops.index(self._makers[value]) + 1 if value in self._makers else 0
        self._insert(block, position, queue, body, taken, [])

    def _redirect(self, value: Value, tile: Value) -> None:
        for op in self._users[value]:
            if op.name == "matmul":
                op.operands[:2] = [tile if each is value else each for each in op.operands[:2]]

    def _insert(
        self, block: Block, at: int, queue: str, body: Block, taken: list[Value], reads: list[Op]
    ) -> None:
        fill = Op("fill", [], [], {"queue": queue}, body)
        block.ops[at:at] = [fill, Op("take", [], taken, {"queue": queue}), *reads]
        last = max(n for n, op in enumerate(block.ops) if not set(taken).isdisjoint(op.inputs()))
        block.ops.insert(last + 1, Op("free", [], [], {"queue": queue}))


def swizzle(program: Program, _: Context) -> None:
    """Permute each row's chunks, so that the eight rows of a matrix lie in different banks."""
    for queue in program.queues.values():
        queue.parts = [
            replace(part, swizzle=swizzle_for(part.shape[1] * BYTES[part.element]))
            for part in queue.parts
        ]


def swizzle_for(row_bytes: int) -> int:
    return next(width for width in _SWIZZLES if row_bytes % width == 0)
