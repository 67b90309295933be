"""The tile IR: typed values, operations with at most one body, and the program that holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, Final

TEXT_VERSION: Final = 1
BYTES: Final = {"f16": 2, "bf16": 2, "f32": 4, "i32": 4, "i1": 1}
HALVES: Final = ("f16", "bf16")
FLOATS: Final = (*HALVES, "f32")


@dataclass(frozen=True)
class InQueue:
    """A tile in shared memory: one part of a slot of a queue."""

    queue: str
    part: int


@dataclass(frozen=True)
class InWarps:
    """A tile in registers, cut into `down` by `across` pieces, one for each warp."""

    down: int
    across: int


@dataclass(frozen=True)
class Type:
    """A scalar, or a tile of rows and columns. Lowering gives each tile a place."""

    element: str
    shape: tuple[int, ...] = ()
    place: InQueue | InWarps | None = None

    @property
    def size(self) -> int:
        return prod(self.shape) * BYTES[self.element]

    def __str__(self) -> str:
        text = self.element + (f"<{'x'.join(map(str, self.shape))}>" if self.shape else "")
        if isinstance(self.place, InQueue):
            return f"{text}@{self.place.queue}.{self.place.part}"
        if isinstance(self.place, InWarps):
            return f"{text}@{self.place.down}x{self.place.across}"
        return text


INDEX: Final = Type("i32")
TRUTH: Final = Type("i1")


@dataclass(eq=False)
class Value:
    type: Type

    @property
    def shared(self) -> bool:
        return isinstance(self.type.place, InQueue)

    @property
    def in_registers(self) -> bool:
        return bool(self.type.shape) and not self.shared


@dataclass(eq=False)
class Block:
    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every operation inside, each before those of its own body."""
        for op in self.ops:
            yield from op.walk()

    def blocks(self) -> list[Block]:
        return [self, *(op.body for op in self.walk() if op.body)]

    def values(self) -> Iterator[Value]:
        for block in self.blocks():
            yield from block.params
            for op in block.ops:
                yield from op.results

    def makers(self) -> dict[Value, Op]:
        return {value: op for op in self.walk() for value in op.results}

    def substitute(self, new: dict[Value, Value]) -> None:
        for block in self.blocks():
            block.yields = [new.get(value, value) for value in block.yields]
            for op in block.ops:
                op.operands = [new.get(value, value) for value in op.operands]

    def rewrite(self, change: Callable[[Op], Iterable[Op]]) -> None:
        """Replace each operation inside by what `change` gives for it."""
        for block in self.blocks():
            block.ops = [new for op in block.ops for new in change(op)]

    def clone(self, new: dict[Value, Value]) -> Block:
        params = [Value(param.type) for param in self.params]
        new.update(zip(self.params, params, strict=True))
        ops = [op.clone(new) for op in self.ops]
        return Block(params, ops, [new.get(value, value) for value in self.yields])


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    body: Block | None = None

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def inside(self) -> Block:
        assert self.body is not None
        return self.body

    def walk(self) -> Iterator[Op]:
        yield self
        if self.body:
            yield from self.body.walk()

    def inputs(self) -> list[Value]:
        """What it reads, counting what its body reads from outside."""
        if not self.body:
            return self.operands
        own = set(self.body.values())
        read = [value for op in self.body.ops for value in op.inputs()] + self.body.yields
        return list(dict.fromkeys(self.operands + [value for value in read if value not in own]))

    def clone(self, new: dict[Value, Value]) -> Op:
        """A copy that reads `new` values. Its own results are added to them."""
        operands = [new.get(value, value) for value in self.operands]
        body = self.body.clone(new) if self.body else None
        results = [Value(value.type) for value in self.results]
        new.update(zip(self.results, results, strict=True))
        return Op(self.name, operands, results, dict(self.attrs), body)


@dataclass(frozen=True)
class Tensor:
    """A row-major array in global memory, and a parameter of the kernel."""

    name: str
    element: str
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return self.shape[-1] * BYTES[self.element]


@dataclass(frozen=True)
class Part:
    """How one tile lies in a queue's slot."""

    element: str
    shape: tuple[int, ...]
    """As it is stored: a transposed tile's rows and columns are swapped here."""
    transposed: bool = False
    swizzle: int = 0
    """The width in bytes of the panels whose 16-byte chunks are permuted, or 0 for plain rows."""
    by_thread: int = 0
    """If not 0, the bytes of a dump of registers, which only the same layout can read back."""

    @property
    def size(self) -> int:
        return self.by_thread or prod(self.shape) * BYTES[self.element]


@dataclass
class Queue:
    """A ring of `depth` slots in shared memory: filled, taken and freed in the same order."""

    parts: list[Part]
    depth: int = 1


@dataclass(eq=False)
class Program:
    """One kernel. Print it for its text form."""

    name: str
    tensors: dict[str, Tensor] = field(default_factory=dict)
    body: Block = field(default_factory=Block)
    queues: dict[str, Queue] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)

    def clone(self) -> Program:
        queues = {name: replace(q, parts=list(q.parts)) for name, q in self.queues.items()}
        return Program(self.name, dict(self.tensors), self.body.clone({}), queues, dict(self.attrs))

    def add_queue(self, parts: list[Part], depth: int = 1) -> str:
        name = next(f"q{n}" for n in range(len(self.queues) + 1) if f"q{n}" not in self.queues)
        self.queues[name] = Queue(parts, depth)
        return name

    def part(self, value: Value) -> Part:
        place = value.type.place
        assert isinstance(place, InQueue)
        return self.queues[place.queue].parts[place.part]

    def slot(self, queue: str) -> list[Value]:
        """New values for the tiles in one slot of a queue."""
        return [
            Value(Type(p.element, p.shape[:: -1 if p.transposed else 1], InQueue(queue, n)))
            for n, p in enumerate(self.queues[queue].parts)
        ]

    def written(self) -> set[str]:
        return {op.attrs["tensor"] for op in self.body.walk() if op.name == "store"}

    def __str__(self) -> str:
        """One operation on each line."""
        tensors = (f"{t.name}: {Type(t.element, t.shape)}" for t in self.tensors.values())
        head = f"program {self.name}({', '.join(tensors)}){_format_attrs(self.attrs)} {{"
        lines = [f"tile {TEXT_VERSION}", head]
        for name, queue in self.queues.items():
            lines.append(f"  queue {name} depth {queue.depth}")
            for part in queue.parts:
                layout = {key: getattr(part, key) for key in ("transposed", "swizzle", "by_thread")}
                attrs = _format_attrs({key: value for key, value in layout.items() if value})
                lines.append(f"    part {Type(part.element, part.shape)}{attrs}")
        return "\n".join([*lines, *_format_block(self.body, {}, "  "), "}", ""])


def _format_attrs(attrs: Mapping[str, Any]) -> str:
    pairs = (f"{k}={str(v).lower() if isinstance(v, bool) else v}" for k, v in attrs.items())
    return f" [{', '.join(pairs)}]" if attrs else ""


def _format_block(block: Block, names: dict[Value, str], indent: str) -> Iterator[str]:
    def declare(values: list[Value]) -> str:
        return ", ".join(f"{names.setdefault(v, f'%{len(names)}')}: {v.type}" for v in values)

    def mention(values: list[Value]) -> str:
        return ",".join(f" {names[value]}" for value in values)

    for op in block.ops:
        results = f"{declare(op.results)} = " if op.results else ""
        line = f"{indent}{results}{op.name}{mention(op.operands)}{_format_attrs(op.attrs)}"
        if op.body is None:
            yield line
            continue
        yield line + (f" ({declare(op.body.params)}) {{" if op.body.params else " {")
        yield from _format_block(op.body, names, indent + "  ")
        yield indent + "}"
    if block.yields:
        yield f"{indent}yield{mention(block.yields)}"
