"""hoist-accumulators: a buffer that a loop reads and writes becomes a value that it carries."""

from __future__ import annotations

from gass.tile.ir import Block, Op, Program, Value
from gass.tile.lower.context import Context


def hoist_accumulators(program: Program, _: Context) -> None:
    replaced: dict[Value, Value] = {}
    _promote(program.body, {}, replaced)
    for old, new in replaced.items():  # in order, so that chains are already shortened
        replaced[old] = replaced.get(new, new)
    program.body.substitute(replaced)


def _promote(block: Block, contents: dict[Value, Value], replaced: dict[Value, Value]) -> None:
    """Drop the block's buffer operations, following what each buffer holds in `contents`."""
    for op in block.ops:
        if op.name == "set":
            contents[op.operands[0]] = op.operands[1]
        elif op.name == "get":
            replaced[op.result] = contents[op.operands[0]]
        elif op.name == "loop":
            _carry(op, contents, replaced)
    block.ops = [op for op in block.ops if op.name not in ("buffer", "get", "set")]


def _carry(loop: Op, contents: dict[Value, Value], replaced: dict[Value, Value]) -> None:
    written = {op.operands[0] for op in loop.walk() if op.name == "set"}
    buffers = [buffer for buffer in contents if buffer in written]
    params = {buffer: Value(buffer.type) for buffer in buffers}
    inside = contents | params
    _promote(loop.inside, inside, replaced)
    for buffer in buffers:
        loop.operands.append(contents[buffer])
        loop.inside.params.append(params[buffer])
        loop.inside.yields.append(inside[buffer])
        contents[buffer] = Value(buffer.type)
        loop.results.append(contents[buffer])
