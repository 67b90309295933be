"""The typing rules of the operations that a user may write. The builder and parser share them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from math import prod
from typing import Final

from gass.errors import CompileError
from gass.tile.ir import BYTES, FLOATS, HALVES, INDEX, TRUTH, Block, Op, Program, Tensor, Type
from gass.tile.pointwise import POINTWISE, REDUCTIONS

LOWERED: Final = {
    "buffer": "a tile in the block's private memory",
    "get": "read a buffer",
    "set": "write a buffer",
    "any": "whether any element is true, of those that this warp holds",
    "gather": "add up the shares of a row sum, which its lanes have kept apart",
    "fill": "run the body on a queue's next empty slot, then hand the slot over",
    "copy": "from a tensor to a tile of that slot",
    "put": "from registers to a tile of that slot",
    "take": "the tiles in a queue's oldest full slot",
    "read": "from such a tile to registers",
    "free": "give back the oldest slot that was taken",
    "role": "what one group of warps does, beside the other roles",
    "block_index": "which block of the grid this is",
    "wait_empty": "until the slot that comes next for `fill` is free",
    "wait_full": "until the slot that comes next for `take` is full",
    "wait_copies": "until at most `pending` fills are still copying",
    "wait_matmuls": "until at most `pending` matmuls are still running",
    "sync": "until all the block's warps are here",
    "wait_turn": "until the warps ahead of these have passed the turn on",
    "pass_turn": "let the next warps use the tensor cores, once any operand is complete",
}
"""The operations that only lowering makes."""

_MAX_RANK: Final = 5
_INT32: Final = range(-(2**31), 2**31)


def need(condition: object, message: str) -> None:
    if not condition:
        raise CompileError(message)


def check_name(name: object) -> None:
    need(
        isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name),
        f"{name!r} is not a name: use letters, digits and underscores",
    )


def check_tensor(tensor: Tensor) -> None:
    check_name(tensor.name)
    what = f"tensor '{tensor.name}'"
    need(tensor.element in (*FLOATS, "i32"), f"{what} cannot hold {tensor.element!r}")
    need(2 <= len(tensor.shape) <= _MAX_RANK, f"{what} needs from 2 to {_MAX_RANK} axes")
    need(_are_sizes(tensor.shape), f"{what} cannot have the shape {tensor.shape}")
    need(prod(tensor.shape) < 2**40, f"{what} is too large")


def check_type(kind: Type) -> None:
    need(kind.element in BYTES, f"unknown element {kind.element!r}; choose from {', '.join(BYTES)}")
    need(len(kind.shape) in (0, 2), f"a tile has rows and columns, not the shape {kind.shape}")
    need(_are_sizes(kind.shape), f"a tile cannot have the shape {kind.shape}")


def _are_sizes(shape: Sequence[object]) -> bool:
    return all(type(size) is int and 0 < size < 2**30 for size in shape)


def common_shape(types: Sequence[Type]) -> tuple[int, ...]:
    """Scalars, and axes of size 1, stretch to fit the others."""
    shapes = [kind.shape for kind in types if kind.shape]
    shape = tuple(map(max, zip(*shapes)))
    fits = all(size in (1, wanted) for own in shapes for size, wanted in zip(own, shape))
    need(fits, f"the shapes of {' and '.join(map(str, types))} do not match")
    return shape


def check_op(op: Op, program: Program) -> None:
    """Raise a `CompileError` unless its results have the types that its operands give it."""
    rule = _RULES.get(op.name)
    need(rule, "there is no such operation")
    assert rule
    need(bool(op.body) == (op.name in ("loop", "if")), "only `loop` and `if` have a body")
    unknown = op.attrs.keys() - _ATTRIBUTES.get(op.name, ())
    need(not unknown, f"it has no attribute {min(unknown, default='')!r}")
    for value in op.results:
        check_type(value.type)
    given = [value.type for value in op.results]
    wanted = rule(op, [value.type for value in op.operands], program)
    need(given == wanted, f"it gives {_listed(wanted)}, not {_listed(given)}")


def check_program(program: Program) -> None:
    """What no single operation shows."""
    for op in program.body.walk():
        need(op.name not in LOWERED, f"`{op.name}` is made by lowering: compile the plain program")
    read = {op.attrs["tensor"] for op in program.body.walk() if op.name == "load"}
    both = read & program.written()
    need(not both, f"tensor '{min(both, default='')}' is both loaded and stored")
    need(program.written(), "the program stores nothing")


def _listed(types: Sequence[Type]) -> str:
    return ", ".join(map(str, types)) or "nothing"


def _arity(types: list[Type], count: int) -> None:
    need(len(types) == count, f"it takes {count} operands, not {len(types)}")


def _declared(op: Op) -> Type:
    need(len(op.results) == 1, "it has one result")
    return Type(op.result.type.element, op.result.type.shape)


def _const(op: Op, types: list[Type], _: Program) -> list[Type]:
    _arity(types, 0)
    kind, value = _declared(op), op.attrs.get("value")
    if kind.element in FLOATS:
        need(type(value) in (int, float), f"{value!r} is not a number")
    else:
        fits = type(value) is int and value in (_INT32 if kind.element == "i32" else (0, 1))
        need(fits, f"{value!r} is not an {kind.element}")
    return [kind]


def _iota(op: Op, types: list[Type], _: Program) -> list[Type]:
    _arity(types, 0)
    shape = _declared(op).shape
    need(1 in shape, "it counts along one row or one column")
    return [Type("i32", shape)]


def _broadcast(op: Op, types: list[Type], _: Program) -> list[Type]:
    _arity(types, 1)
    return [Type(types[0].element, common_shape([*types, _declared(op)]))]


def _cast(op: Op, types: list[Type], _: Program) -> list[Type]:
    _arity(types, 1)
    need(_declared(op).element != "i1", "compare with zero to get an i1")
    return [Type(_declared(op).element, types[0].shape)]


def _one_element(types: list[Type]) -> str:
    same = len({kind.element for kind in types}) == 1
    need(same, f"the elements of {' and '.join(map(str, types))} differ; cast one")
    return types[0].element


def _pointwise(op: Op, types: list[Type], _: Program) -> list[Type]:
    row = POINTWISE[op.name]
    _arity(types, row.arity)
    element = _one_element(types)
    need(element in row.elements, f"it takes {', '.join(row.elements)}, not {element}")
    return [Type("i1" if row.compares else element, common_shape(types))]


def _select(op: Op, types: list[Type], _: Program) -> list[Type]:
    _arity(types, 3)
    need(types[0].element == "i1", f"the condition is {types[0]}, not i1")
    return [Type(_one_element(types[1:]), common_shape(types))]


def _reduction(op: Op, types: list[Type], _: Program) -> list[Type]:
    _arity(types, 1)
    need(types[0].shape and types[0].element in ("f32", "i32"), "it takes a tile of f32 or i32")
    return [Type(types[0].element, (types[0].shape[0], 1))]


def _matmul(op: Op, types: list[Type], _: Program) -> list[Type]:
    _arity(types, 3)
    a, b, total = types
    need(all(kind.shape for kind in types), "it takes tiles, not scalars")
    need(a.shape[1] == b.shape[0], f"the columns of {a} are not the rows of {b}")
    need(_one_element([a, b]) in HALVES, f"it multiplies f16 or bf16, not {a.element}")
    need(total.shape == (a.shape[0], b.shape[1]), f"{a} times {b} cannot be added to {total}")
    sums = total.element == "f32" or total.element == a.element == "f16"
    need(sums, f"products of {a.element} cannot be summed in {total.element}")
    return [total]


def _accessed(op: Op, indices: list[Type], program: Program) -> Tensor:
    name = op.attrs.get("tensor")
    need(name in program.tensors, f"no tensor is named {name!r}")
    tensor = program.tensors[str(name)]
    rank = len(tensor.shape)
    need(indices == [INDEX] * rank, f"'{name}' takes {rank} i32 scalars as its indices")
    return tensor


def _load(op: Op, types: list[Type], program: Program) -> list[Type]:
    need(_declared(op).shape, "it gives a tile, not a scalar")
    return [Type(_accessed(op, types, program).element, _declared(op).shape)]


def _store(op: Op, types: list[Type], program: Program) -> list[Type]:
    need(types and types[0].shape, "its first operand is a tile")
    tensor = _accessed(op, types[1:], program)
    need(types[0].element == tensor.element, f"'{tensor.name}' holds {tensor.element}; cast first")
    return []


def _carries(body: Block, params: list[Type], carried: list[Type]) -> list[Type]:
    need([param.type for param in body.params] == params, f"its body takes {_listed(params)}")
    yielded = [value.type for value in body.yields]
    need(yielded == carried, f"its body must give {_listed(carried)}, not {_listed(yielded)}")
    return carried


def _loop(op: Op, types: list[Type], _: Program) -> list[Type]:
    need(types[:2] == [INDEX, INDEX], "its start and stop are i32 scalars")
    step = op.attrs.get("step")
    need(_are_sizes([step]), f"its step must be a positive integer, not {step!r}")
    need(not (op.attrs.get("parallel") and types[2:]), "a parallel loop carries no values")
    return _carries(op.inside, [INDEX, *types[2:]], types[2:])


def _if(op: Op, types: list[Type], _: Program) -> list[Type]:
    need(types[:1] == [TRUTH], "its condition is an i1 scalar")
    pure = all(inner.name in _PURE_IN_IF for inner in op.inside.walk())
    need(pure, "its body holds only pointwise operations")
    return _carries(op.inside, [], types[1:])


_PURE_IN_IF: Final = {*POINTWISE, "const", "iota", "broadcast", "cast", "select", "if"}

_RULES: Final[dict[str, Callable[[Op, list[Type], Program], list[Type]]]] = {
    **dict.fromkeys(POINTWISE, _pointwise),
    **dict.fromkeys(REDUCTIONS, _reduction),
    "const": _const,
    "iota": _iota,
    "broadcast": _broadcast,
    "cast": _cast,
    "select": _select,
    "matmul": _matmul,
    "load": _load,
    "store": _store,
    "loop": _loop,
    "if": _if,
}

_ATTRIBUTES: Final = {
    "const": ("value",),
    "load": ("tensor", "transposed"),
    "store": ("tensor",),
    "loop": ("step", "parallel"),
}
