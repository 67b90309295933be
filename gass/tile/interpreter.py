"""What a tile program means, in NumPy. It runs lowered programs too, so each pass can be checked.

Every operation rounds its exact result to its element. A matmul rounds once, after its whole sum.
Roles run as coroutines, which stop where a queue is empty or full.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from copy import copy
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from gass.errors import InternalError, LaunchError
from gass.tile.ir import Block, Op, Program, Tensor, Value
from gass.tile.pointwise import POINTWISE, REDUCTIONS

Array = NDArray[Any]
_Steps = Generator[None, None, list[Any]]

DTYPES: Final[dict[str, Any]] = {
    "f16": np.float16,
    "bf16": np.uint16,
    "f32": np.float32,
    "i32": np.int32,
}
"""NumPy has no bfloat16 of its own, so its bits are kept in uint16."""


def interpret(program: Program, *arrays: Array) -> None:
    """Run a program on one NumPy array for each tensor. Its stores update them in place."""
    tensors = list(program.tensors.values())
    if len(arrays) != len(tensors):
        raise LaunchError(f"'{program.name}' takes {len(tensors)} arrays, not {len(arrays)}")
    memory = {tensor.name: _checked(tensor, array) for tensor, array in zip(tensors, arrays)}
    with np.errstate(all="ignore"):
        for block_index in range(program.attrs.get("grid", 1)):
            for _ in _Block(program, memory, block_index).run(program.body, []):
                raise InternalError(f"'{program.name}' waits on a queue that nothing serves")


def _checked(tensor: Tensor, array: Array) -> Array:
    if isinstance(array, np.ndarray) and array.dtype.name == "bfloat16":
        array = array.view(np.uint16)
    wanted = (np.dtype(DTYPES[tensor.element]), tensor.shape)
    if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != wanted:
        raise LaunchError(f"'{tensor.name}' must be a NumPy array of {wanted[0]}, {wanted[1]}")
    return array


def encode(values: Any, element: str) -> Array:
    """Round numbers to the array that holds such elements in memory."""
    if element != "bf16":
        return np.asarray(values).astype(DTYPES[element])
    single = np.asarray(values, np.float32)
    bits = single.view(np.uint32).astype(np.uint64)
    nearest = (bits + 0x7FFF + (bits >> np.uint64(16) & np.uint64(1))) >> np.uint64(16)
    return np.asarray(np.where(np.isnan(single), 0x7FFF, nearest), np.uint16)


def decode(array: Array, element: str) -> Array:
    if element == "bf16":
        array = np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return np.asarray(array, np.int64 if element == "i32" else np.float64)


def _rounded(values: Any, element: str) -> Array:
    values = np.asarray(values)
    if element == "i1":
        return np.asarray(values, bool)
    if element == "i32" and values.dtype.kind == "f":
        values = np.clip(np.nan_to_num(values), -(2**31), 2**31 - 1)
    return decode(encode(values, element), element)


def _overlap(array: Array, at: Sequence[Any], shape: Sequence[int]) -> tuple[Array, Any]:
    """The part of the array that a tile at this place covers, and where that is in the tile."""
    *leading, row, column = map(int, at)
    if not all(0 <= index < size for index, size in zip(leading, array.shape)):
        return np.zeros((0, 0), array.dtype), np.s_[:0, :0]
    outer, inner = [], []
    for start, count, size in zip((row, column), shape, array.shape[-2:]):
        low, high = min(max(start, 0), size), min(max(start + count, 0), size)
        outer.append(slice(low, high))
        inner.append(slice(low - start, high - start) if high > low else slice(0))
    return array[tuple(leading)][outer[0], outer[1]], tuple(inner)


class _Block:
    """One block of the grid. A tile in shared memory, or a buffer, is a list of one array."""

    def __init__(self, program: Program, memory: dict[str, Array], index: int) -> None:
        self._program, self._memory, self._index = program, memory, index
        self._values: dict[Value, Any] = {}
        self._role = program.body
        self._slots: dict[str, list[list[Any]]] = defaultdict(list)
        """Every slot that was ever filled."""
        self._counts: Counter[tuple[str, str, Block]] = Counter()
        """How often each role has done a take or a free, for each queue."""
        roles = [op.inside for op in program.body.ops if op.name == "role"] or [program.body]
        self._takers: dict[str, set[Block]] = defaultdict(set)
        for role in roles:
            for take in (op for op in role.walk() if op.name == "take"):
                self._takers[take.attrs["queue"]].add(role)

    def run(self, block: Block, arguments: list[Any]) -> _Steps:
        self._values.update(zip(block.params, arguments))
        for op in block.ops:
            operands = [self._values[value] for value in op.operands]
            if op.name == "role":
                continue
            if stepping := getattr(self, f"_steps_{op.name}", None):
                results = yield from stepping(op, *operands)
            else:
                results = [self._compute(op, operands)]
            self._values.update(zip(op.results, results))
        yield from self._side_by_side([op for op in block.ops if op.name == "role"])
        return [self._values[value] for value in block.yields]

    def _side_by_side(self, roles: list[Op]) -> Iterator[None]:
        running = []
        for role in roles:
            runner = copy(self)
            runner._role = role.inside
            running.append(runner.run(role.inside, []))
        while running:
            before = (self._counts.total(), len(running))
            running = [steps for steps in running if next(steps, True) is None]
            if (self._counts.total(), len(running)) == before:
                yield

    def _steps_loop(self, op: Op, start: Any, stop: Any, *carried: Any) -> _Steps:
        values = list(carried)
        for index in range(int(start), int(stop), op.attrs["step"]):
            values = yield from self.run(op.inside, [np.int64(index), *values])
        return values

    def _steps_if(self, op: Op, condition: Any, *otherwise: Any) -> _Steps:
        return (yield from self.run(op.inside, [])) if condition else list(otherwise)

    def _steps_fill(self, op: Op) -> _Steps:
        name = op.attrs["queue"]
        while len(self._slots[name]) - self._released(name) >= self._program.queues[name].depth:
            yield
        slot: list[Any] = [[] for _ in op.inside.params]
        yield from self.run(op.inside, slot)
        self._slots[name].append(slot)
        self._count(op)
        return []

    def _released(self, queue: str) -> int:
        return min((self._counts["free", queue, role] for role in self._takers[queue]), default=0)

    def _count(self, op: Op) -> int:
        key = (op.name, op.attrs["queue"], self._role)
        self._counts[key] += 1
        return self._counts[key] - 1

    def _steps_take(self, op: Op) -> _Steps:
        slots, number = self._slots[op.attrs["queue"]], self._count(op)
        while len(slots) <= number:
            yield
        self._counts["taken", op.attrs["queue"], self._role] += 1
        return slots[number]

    def _compute(self, op: Op, operands: list[Any]) -> Any:
        if effect := getattr(self, f"_do_{op.name}", None):
            return effect(op, *operands)
        if not op.results:  # a barrier: queues already keep the order that it is there for
            return None
        kind = op.result.type
        numbers = [_held(x) if value.shared else x for value, x in zip(op.operands, operands)]
        return np.broadcast_to(_rounded(self._exact(op, numbers), kind.element), kind.shape)

    def _exact(self, op: Op, operands: list[Any]) -> Any:
        if op.name in POINTWISE:
            return POINTWISE[op.name].meaning(*operands)
        if op.name in REDUCTIONS:
            fold: Any = POINTWISE[REDUCTIONS[op.name]].meaning
            return fold.reduce(operands[0], axis=1, keepdims=True)
        shape = op.result.type.shape
        match op.name:
            case "const":
                return op.attrs["value"]
            case "iota":
                return np.arange(max(shape)).reshape(shape)
            case "block_index":
                return self._index
            case "any":
                return operands[0].any()
            case "select":
                return np.where(*operands)
            case "matmul":
                return operands[0] @ operands[1] + operands[2]
            case "cast" | "broadcast" | "read" | "gather":
                return operands[0]
        raise LaunchError(f"in '{self._program.name}': `{op.name}` is not an operation")

    def _fetch(self, op: Op, at: Sequence[Any], shape: Sequence[int], transposed: bool) -> Array:
        tensor = self._program.tensors[op.attrs["tensor"]]
        tile = np.zeros(shape[::-1] if transposed else shape, DTYPES[tensor.element])
        covered, where = _overlap(self._memory[tensor.name], at, tile.shape)
        tile[where] = covered
        return decode(tile.T if transposed else tile, tensor.element)

    def _do_load(self, op: Op, *at: Any) -> Array:
        return self._fetch(op, at, op.result.type.shape, op.attrs.get("transposed", False))

    def _do_copy(self, op: Op, cell: list[Array], *at: Any) -> None:
        tile = op.operands[0]
        cell.append(self._fetch(op, at, tile.type.shape, self._program.part(tile).transposed))

    def _do_store(self, op: Op, tile: Array, *at: Any) -> None:
        covered, where = _overlap(self._memory[op.attrs["tensor"]], at, tile.shape)
        covered[...] = encode(tile[where], op.operands[0].type.element)

    def _do_free(self, op: Op) -> None:
        name, number = op.attrs["queue"], self._count(op)
        for cell in self._slots[name][number] if self._released(name) > number else ():
            cell.clear()

    def _do_buffer(self, _: Op) -> list[Array]:
        return []

    def _do_get(self, _: Op, cell: list[Array]) -> Array:
        return _held(cell)

    def _do_set(self, _: Op, cell: list[Array], tile: Array) -> None:
        cell[:] = [tile]

    _do_put = _do_set


def _held(cell: list[Array]) -> Array:
    if not cell:
        raise InternalError("a tile is read before it is written, or after its slot is freed")
    return cell[0]
