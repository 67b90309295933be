"""tile-blocks: cut a program on whole matrices into one tile for each block.

Each store asks for a window of its tile. A pointwise operation asks the same of its operands, and a
load reads just that window. A matmul becomes a loop over its depth, with the running sum in a
buffer. A program that has its own loops or row reductions is already cut, and stays as it is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from gass.tile.check import need
from gass.tile.ir import INDEX, Block, Op, Program, Type, Value
from gass.tile.lower.context import Context
from gass.tile.lower.ranges import find_ranges
from gass.tile.lower.rewriting import Writer, remove_dead
from gass.tile.pointwise import REDUCTIONS


@dataclass(frozen=True)
class _Span:
    start: Value
    size: int


def tile_blocks(program: Program, context: Context) -> None:
    remove_dead(program.body)
    if any(op.body or op.name in REDUCTIONS for op in program.body.ops):
        return
    rows, columns, depth = context.options.tile
    stores = [op for op in program.body.ops if op.name == "store"]
    shape = stores[0].operands[0].type.shape
    need(
        all(op.operands[0].type.shape == shape for op in stores),
        "a program without loops must store tiles of one shape",
    )
    outer, inner = Block([Value(INDEX)]), Block([Value(INDEX)])
    spans = (_Span(outer.params[0], rows), _Span(inner.params[0], columns))
    cutter = _Cutter(program, depth, Writer(inner.ops))
    for store in stores:
        cutter.store(store, spans)
    Writer(outer.ops).loop(0, shape[1], inner, step=columns, parallel=True)
    scalars = [op for op in program.body.ops if op.results and not op.result.type.shape]
    program.body.ops = scalars
    Writer(scalars).loop(0, shape[0], outer, step=rows, parallel=True)
    remove_dead(program.body)


class _Cutter:
    def __init__(self, program: Program, depth: int, writer: Writer) -> None:
        self._program, self._depth, self._writer = program, depth, writer
        self._makers, self._ranges = program.body.makers(), find_ranges(program)
        self._windows: dict[tuple[Value, tuple[_Span, ...]], Value] = {}

    def store(self, op: Op, spans: tuple[_Span, ...]) -> None:
        tile, *at = op.operands
        for axis, span in enumerate(spans):
            size = tile.type.shape[axis]
            need(
                size % span.size == 0 or self._reaches_edge(op, axis, size),
                f"the store to '{op.attrs['tensor']}' must end at its edge, or at a block's",
            )
        window = self._window(tile, spans)
        whole = replace(window.type, shape=(spans[0].size, spans[1].size))
        if window.type != whole:
            window = self._writer.make("broadcast", whole, window)
        self._writer.do("store", window, *self._moved(at, spans), **op.attrs)

    def _reaches_edge(self, access: Op, axis: int, size: int) -> bool:
        start = self._ranges[access.operands[axis - 2]].low
        return start + size >= self._program.tensors[access.attrs["tensor"]].shape[axis - 2]

    def _moved(self, at: list[Value], spans: tuple[_Span | None, ...]) -> list[Value]:
        moved = list(at)
        for axis, span in zip((-2, -1), spans):
            if span and self._ranges[at[axis]].constant == 0:
                moved[axis] = span.start
            elif span:
                moved[axis] = self._writer.pointwise("add", at[axis], span.start)
        return moved

    def _window(self, value: Value, spans: tuple[_Span, ...]) -> Value:
        if not value.type.shape:
            return value
        if (value, spans) not in self._windows:
            self._windows[value, spans] = self._cut(self._makers[value], spans)
        return self._windows[value, spans]

    def _cut(self, op: Op, spans: tuple[_Span, ...]) -> Value:
        writer, kind = self._writer, op.result.type
        # An axis of size 1 is the same in every window.
        moving = tuple(span if size > 1 else None for span, size in zip(spans, kind.shape))
        kind = replace(kind, shape=tuple(span.size if span else 1 for span in moving))
        if op.name == "matmul":
            return self._matmul(op, spans)
        if op.name == "load":
            at = self._moved(op.operands, moving[:: -1 if op.attrs.get("transposed") else 1])
            return writer.make("load", kind, *at, **op.attrs)
        if op.name == "iota":
            start = next((span.start for span in moving if span), 0)
            return writer.pointwise("add", writer.make("iota", kind), start)
        windows = [self._window(operand, spans) for operand in op.operands]
        if op.name != "const" and (shapes := [w.type.shape for w in windows if w.type.shape]):
            kind = replace(kind, shape=tuple(map(max, zip(kind.shape, *shapes))))
        return writer.make(op.name, kind, *windows, **op.attrs)

    def _matmul(self, op: Op, spans: tuple[_Span, ...]) -> Value:
        (a, b, total), outside, known = op.operands, self._writer, dict(self._windows)
        kind = Type(total.type.element, (spans[0].size, spans[1].size))
        buffer = outside.make("buffer", kind)
        outside.do("set", buffer, outside.make("broadcast", kind, self._window(total, spans)))

        body = Block([Value(INDEX)])
        self._writer = inside = Writer(body.ops)
        step = _Span(body.params[0], self._depth)
        operands = self._factor(a, (spans[0], step), 1), self._factor(b, (step, spans[1]), 0)
        added = inside.make("matmul", kind, *operands, inside.make("get", kind, buffer))
        inside.do("set", buffer, added)
        self._writer, self._windows = outside, known

        outside.loop(0, a.type.shape[1], body, step=self._depth)
        return outside.make("get", kind, buffer)

    def _factor(self, value: Value, spans: tuple[_Span, ...], summed: int) -> Value:
        """A window of a matmul's operand, with zeros past its depth along the axis `summed`."""
        writer, maker, depth = self._writer, self._makers[value], value.type.shape[summed]
        kind = Type(value.type.element, (spans[0].size, spans[1].size))
        order = -1 if maker.attrs.get("transposed") else 1
        ragged = depth % self._depth != 0
        if maker.name == "load" and (
            not ragged or self._reaches_edge(maker, (0, 1)[::order][summed], depth)
        ):
            at = self._moved(maker.operands, spans[::order])
            return writer.make("load", kind, *at, **maker.attrs)
        window = self._window(value, spans)
        if window.type != kind:
            window = writer.make("broadcast", kind, window)
        if not ragged:
            return window
        steps = writer.make("iota", Type("i32", (1, self._depth) if summed else (self._depth, 1)))
        inside = writer.pointwise("lt", steps, writer.pointwise("sub", depth, spans[summed].start))
        zero = writer.make("const", Type(kind.element), value=0.0)
        return writer.make("select", kind, inside, window, zero)
