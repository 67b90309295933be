"""From a loop's body to the scheduler's graph.

A node is a fill, a matmul, or another operation with the chain of those that only it uses.
Arithmetic on the index is no node: it is repeated wherever it is needed. Nor are `take` and
`free`, which follow from when a slot's readers run.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from math import prod
from typing import Final

from gass.tile.ir import BYTES, HALVES, InWarps, Op, Program, Value
from gass.tile.lower.rewriting import Writer
from gass.tile.lower.shared_layout import slot_bytes
from gass.tile.pointwise import POINTWISE, REDUCTIONS
from gass.tile.schedule.problem import Edge, Graph, Node

_LANES_PER_ROW: Final = 4
_LANES_PER_COLUMN: Final = 8
_WARP_BYTES: Final = 128


@dataclass
class LoopBody:
    """A loop's operations, sorted by what the pipeline does with them."""

    loop: Op
    nodes: list[list[Op]] = field(default_factory=list)
    repeatable: dict[Value, Op] = field(default_factory=dict)
    takes: dict[str, Op] = field(default_factory=dict)
    fills: dict[str, int] = field(default_factory=dict)
    owners: dict[Value, int] = field(default_factory=dict)
    """The node that makes each value. A taken tile counts as made by its fill."""

    @property
    def carried(self) -> dict[Value, Value]:
        """What each parameter is in the next iteration."""
        return dict(zip(self.loop.inside.params[1:], self.loop.inside.yields))

    def inputs(self, node: int) -> list[Value]:
        read = dict.fromkeys(value for op in self.nodes[node] for value in op.inputs())
        return [value for value in read if self.owners.get(value) != node]

    def buffer_nodes(self) -> list[int]:
        """Those that use private memory. They must keep their order, and stay in one role."""
        return [n for n, ops in enumerate(self.nodes) if ops[-1].name in ("get", "set")]

    def readers(self, values: list[Value]) -> list[int]:
        return [n for n in range(len(self.nodes)) if not set(values).isdisjoint(self.inputs(n))]


def split_body(loop: Op) -> LoopBody:
    body, block = LoopBody(loop), loop.inside
    varying = set(block.params[1:])
    for op in block.ops:
        scalar = op.results and not op.result.type.shape and varying.isdisjoint(op.inputs())
        if scalar or op.name in ("const", "iota"):
            body.repeatable.update(dict.fromkeys(op.results, op))
        else:
            varying.update(op.results)
    _own_yields(loop, varying - set(block.params))

    body.takes = {op.attrs["queue"]: op for op in block.ops if op.name == "take"}
    skipped = {*body.repeatable.values(), *body.takes.values()}
    ops = [op for op in block.ops if op not in skipped and op.name != "free"]
    heads = _heads(ops, block.yields)
    body.nodes = [[op for op in ops if heads[op] is head] for head in ops if heads[head] is head]
    for number, node in enumerate(body.nodes):
        body.owners.update((value, number) for op in node for value in op.results)
        if node[-1].name == "fill":
            queue = node[-1].attrs["queue"]
            body.fills[queue] = number
            body.owners.update(dict.fromkeys(body.takes[queue].results, number))
    return body


def _own_yields(loop: Op, computed: set[Value]) -> None:
    """Have a node of its own make each carried value, so that none skips an iteration."""
    block = loop.inside
    for number, value in enumerate(block.yields):
        if value not in computed or value in block.yields[:number]:
            block.yields[number] = Writer(block.ops).make("broadcast", value.type, value)


def _heads(ops: list[Op], yields: list[Value]) -> dict[Op, Op]:
    heads: dict[Op, Op] = {}
    readers: dict[Value, set[Op]] = defaultdict(set)
    for op in reversed(ops):
        later = {head for value in op.results for head in readers[value]}
        alone = op.name in ("matmul", "load", "get") or not set(op.results).isdisjoint(yields)
        joins = len(later) == 1 and not alone and next(iter(later)).name != "matmul"
        heads[op] = later.pop() if joins else op
        for value in op.inputs():
            readers[value].add(heads[op])
    return heads


def register_bytes(value: Value) -> int:
    """Over all the warps. Rows and columns are held by several lanes each."""
    kind = value.type
    if not isinstance(kind.place, InWarps):
        return 0
    rows, columns = kind.shape
    if columns == 1:
        return max(rows * _LANES_PER_ROW * 4, _WARP_BYTES * kind.place.down) * kind.place.across
    if rows == 1:
        return columns * _LANES_PER_COLUMN * kind.place.down * BYTES[kind.element]
    return kind.size


def _held(value: Value) -> int:
    """How many elements the lanes compute on."""
    return register_bytes(value) // 4 if 1 in value.type.shape else prod(value.type.shape)


def build_graph(program: Program, body: LoopBody, reserved_shared: int) -> Graph:
    carried, edges, nodes = body.carried, [], []
    escaping = {v for n in range(len(body.nodes)) for v in body.inputs(n)} | {*carried.values()}
    for number, ops in enumerate(body.nodes):
        head = ops[-1]
        for value in body.inputs(number):
            if (source := body.owners.get(carried.get(value, value))) is not None:
                in_place = head.name == "matmul" and value is head.operands[2]
                edges.append(Edge(source, number, int(value in carried), in_place))
        registers = sum(register_bytes(v) for op in ops for v in op.results if v in escaping)
        shared = slot_bytes(program.queues[head.attrs["queue"]]) if head.name == "fill" else 0
        nodes.append(Node(_name(program, ops), _work(program, ops), registers, shared))
    for before, after in pairwise(body.buffer_nodes()):
        edges += [Edge(before, after), Edge(after, before, 1)]
    outside = [value for value in body.loop.inputs() if value not in body.loop.operands]
    return Graph(
        tuple(nodes),
        tuple(dict.fromkeys(edges)),
        program.attrs["warps"],
        sum(map(register_bytes, outside)),
        reserved_shared,
    )


def _name(program: Program, ops: list[Op]) -> str:
    head = ops[-1]
    if head.name == "fill":
        tensors = [op.attrs["tensor"] for op in head.inside.ops if op.name == "copy"]
        return "copy " + ",".join(tensors) if tensors else "put"
    if head.name == "if":
        return f"{head.inside.ops[-1].name} if needed"
    amounts = {op: sum(_work_of(program, op).values()) for op in ops}
    heaviest = [op for op in ops if 2 * amounts[op] >= max(amounts.values())]
    shape = (heaviest[-1].results or heaviest[-1].operands)[0].type.shape
    names = list(dict.fromkeys(op.name for op in heaviest))[-2:]
    return f"{','.join(names)} {'x'.join(map(str, shape))}".strip()


def _work(program: Program, ops: list[Op]) -> tuple[tuple[str, int], ...]:
    work: Counter[str] = Counter()
    added = {value for op in ops if op.name in ("add", "sub") for value in op.operands}
    for op in reversed(ops):
        if op.name != "mul" or op.result not in added:  # else the two are one instruction
            work.update(_work_of(program, op))
    if ops[-1].name in ("fill", "store"):
        return tuple(work.items())
    return tuple(work.most_common()) or (("alu", 1),)


def _work_of(program: Program, op: Op) -> dict[str, int]:
    if op.name in POINTWISE:
        return {kind: count * _held(op.result) for kind, count in POINTWISE[op.name].work}
    if op.name in REDUCTIONS:
        kind, _ = POINTWISE[REDUCTIONS[op.name]].work[0]
        shuffles = {} if "shares" in op.attrs else {"shuffle": op.result.type.shape[0]}
        return {kind: _held(op.operands[0]), **shuffles}
    match op.name:
        case "fill":
            size = sum(part.size for part in program.queues[op.attrs["queue"]].parts)
            if op.inside.ops[0].name == "put":
                return {"shared": size}
            return {"copy" if "by" in op.attrs else "relay": size}
        case "matmul":
            return {"matmul": prod(op.result.type.shape) * op.operands[0].type.shape[1]}
        case "read":
            return {"shared": op.result.type.size}
        case "load":
            return {"load": op.result.type.size}
        case "store":
            return {"store": op.operands[0].type.size}
        case "cast" if op.result.type.element in HALVES:  # two at a time
            return {"alu": max(1, _held(op.result) // 2)}
        case "cast" | "select":
            return {"alu": _held(op.result)}
    return {}  # a broadcast only renames, and what is guarded is seldom run
