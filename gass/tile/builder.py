"""Write a tile program in Python. Operations are checked as they are added."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from gass.errors import CompileError
from gass.tile.check import (
    check_name,
    check_op,
    check_program,
    check_tensor,
    check_type,
    common_shape,
    need,
)
from gass.tile.ir import FLOATS, INDEX, Block, Op, Program, Tensor, Type, Value
from gass.tile.pointwise import POINTWISE

Operand: TypeAlias = "Tile | float"


def _binary(name: str, swapped: bool = False) -> Callable[[Tile, Operand], Tile]:
    def method(self: Tile, other: Operand) -> Tile:
        return self._builder._pointwise(name, *((other, self) if swapped else (self, other)))

    return method


def _unary(name: str) -> Callable[[Tile], Tile]:
    def method(self: Tile) -> Tile:
        return self._builder._pointwise(name, self)

    return method


class Tile:
    """A tile or a scalar of the program being built. Operators and methods add to the program.

    Scalars, Python numbers and axes of size 1 stretch to fit the other operand. `//` and `%`
    round towards zero.
    """

    __array_ufunc__ = None  # so that `numpy.float32(2) * tile` comes to `__rmul__`

    def __init__(self, builder: Builder, value: Value) -> None:
        self._builder, self._value = builder, value
        self._block = builder._open[-1]

    @property
    def element(self) -> str:
        return self._value.type.element

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.type.shape

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __floordiv__, __mod__ = _binary("quotient"), _binary("remainder")
    __and__, __or__, __invert__ = _binary("and"), _binary("or"), _unary("not")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swapped=True)
    __le__, __ge__ = _binary("le"), _binary("le", swapped=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __neg__, __abs__ = _unary("neg"), _unary("abs")
    exp2, log2, tanh, erf = _unary("exp2"), _unary("log2"), _unary("tanh"), _unary("erf")
    sqrt, rsqrt = _unary("sqrt"), _unary("rsqrt")

    def maximum(self, other: Operand, *, skip_nan: bool = False) -> Tile:
        return self._builder._pointwise(self._extreme("maximum", skip_nan), self, other)

    def minimum(self, other: Operand, *, skip_nan: bool = False) -> Tile:
        return self._builder._pointwise(self._extreme("minimum", skip_nan), self, other)

    def row_max(self, *, skip_nan: bool = False) -> Tile:
        return self._reduced(self._extreme("row_max", skip_nan))

    def row_min(self, *, skip_nan: bool = False) -> Tile:
        return self._reduced(self._extreme("row_min", skip_nan))

    def row_sum(self) -> Tile:
        return self._reduced("row_sum")

    def _extreme(self, name: str, skip_nan: bool) -> str:
        return f"{name}_nan" if self.element in FLOATS and not skip_nan else name

    def _reduced(self, name: str) -> Tile:
        return self._builder._add(name, [self], Type(self.element, (*self.shape[:1], 1)))

    def exp(self) -> Tile:
        return (self * math.log2(math.e)).exp2()

    def log(self) -> Tile:
        return self.log2() * math.log(2)

    def sigmoid(self) -> Tile:
        return 1 / ((self * -math.log2(math.e)).exp2() + 1)

    def relu(self) -> Tile:
        return self.maximum(0)

    def leaky_relu(self, slope: float = 0.01) -> Tile:
        return (self < 0).select(self * slope, self)

    def gelu(self) -> Tile:
        """The exact one, with erf."""
        return self * ((self * math.sqrt(0.5)).erf() * 0.5 + 0.5)

    def select(self, if_true: Operand, if_false: Operand) -> Tile:
        """This tile, of i1, chooses for each element."""
        choices = self._builder._alike([if_true, if_false])
        shape = common_shape([tile._value.type for tile in (self, *choices)])
        return self._builder._add("select", [self, *choices], Type(choices[0].element, shape))

    def cast(self, element: str) -> Tile:
        if element == self.element:
            return self
        return self._builder._add("cast", [self], Type(element, self.shape))

    def broadcast(self, shape: Sequence[int]) -> Tile:
        return self._builder._add("broadcast", [self], Type(self.element, tuple(shape)))

    def __matmul__(self, other: Tile) -> Tile:
        return self._builder.matmul(self, other)

    def __bool__(self) -> bool:
        raise CompileError("a tile has no value until it runs: use `condition.select(a, b)`")

    def __repr__(self) -> str:
        return f"<Tile {self._value.type}>"


class Builder:
    """Builds one program: declare its tensors, add operations, then call `finish`."""

    def __init__(self, name: str) -> None:
        check_name(name)
        self._program = Program(name)
        self._open = [self._program.body]

    def tensor(self, name: str, element: str, shape: Sequence[int]) -> str:
        """Declare the kernel's next parameter, a row-major array, and return its name."""
        tensor = Tensor(name, element, tuple(shape))
        check_tensor(tensor)
        need(name not in self._program.tensors, f"two tensors are named '{name}'")
        self._program.tensors[name] = tensor
        return name

    def constant(self, value: float, element: str = "f32", shape: Sequence[int] = ()) -> Tile:
        need(isinstance(value, numbers.Real), f"expected a tile or a number, not {value!r}")
        whole = element not in FLOATS and isinstance(value, numbers.Integral)
        number = int(value) if whole else float(value)
        return self._add("const", [], Type(element, tuple(shape)), value=number)

    def iota(self, shape: Sequence[int]) -> Tile:
        """0, 1, 2 and so on, down a column `(n, 1)` or along a row `(1, n)`."""
        return self._add("iota", [], Type("i32", tuple(shape)))

    def load(
        self, tensor: str, at: Sequence[Operand], shape: Sequence[int], transposed: bool = False
    ) -> Tile:
        """The `shape` of the last two axes that starts `at` there, with zeros past the edges."""
        need(tensor in self._program.tensors, f"load: no tensor is named {tensor!r}")
        element = self._program.tensors[tensor].element
        kind = Type(element, tuple(shape)[:: -1 if transposed else 1])
        flags = {"transposed": True} if transposed else {}
        return self._add("load", self._indices(at), kind, tensor=tensor, **flags)

    def store(self, tensor: str, at: Sequence[Operand], tile: Tile) -> None:
        """Elements past the tensor's edges are dropped. Where stores overlap, either may win."""
        operands = self._values([tile, *self._indices(at)])
        self._append(Op("store", operands, [], {"tensor": tensor}))

    def matmul(self, a: Tile, b: Tile, total: Tile | None = None) -> Tile:
        """`total + a @ b`, summed in the element of `total`, which is f32 zeros by default."""
        self._values([a, b])
        if total is None:
            need(a.shape and b.shape, "matmul: it takes tiles, not scalars")
            total = self.constant(0, "f32", (a.shape[0], b.shape[1]))
        return self._add("matmul", [a, b, total], self._values([total])[0].type)

    @contextmanager
    def parallel(self, stop: int, step: int = 1) -> Iterator[Tile]:
        """A loop from 0 whose iterations are independent. Each runs in a block of the grid."""
        bounds, body = self._values(self._indices([0, stop])), Block([Value(INDEX)])
        with self._inside(body):
            yield Tile(self, body.params[0])
        self._append(Op("loop", bounds, [], {"step": step, "parallel": True}, body))

    def loop(
        self,
        start: Operand,
        stop: Operand,
        step: int,
        carried: Sequence[Tile],
        body: Callable[..., Sequence[Tile] | Tile | None],
    ) -> list[Tile]:
        """`body(index, *carried)` gives the next `carried`. The last ones are returned."""
        operands = self._values([*self._indices([start, stop]), *carried])
        block = Block([Value(value.type) for value in operands[1:]])
        with self._inside(block):
            given = body(*(Tile(self, param) for param in block.params))
            block.yields = self._values([given] if isinstance(given, Tile) else given or [])
        results = [Value(value.type) for value in operands[2:]]
        self._append(Op("loop", operands, results, {"step": step}, block))
        return [Tile(self, value) for value in results]

    def finish(self) -> Program:
        need(len(self._open) == 1, "a loop is still open")
        check_program(self._program)
        return self._program.clone()

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        self._open.append(block)
        try:
            yield
        finally:
            self._open.pop()

    def _indices(self, at: Sequence[Operand]) -> list[Tile]:
        return [index if isinstance(index, Tile) else self.constant(index, "i32") for index in at]

    def _alike(self, operands: Sequence[Operand]) -> list[Tile]:
        element = next((each.element for each in operands if isinstance(each, Tile)), "f32")
        return [x if isinstance(x, Tile) else self.constant(x, element) for x in operands]

    def _pointwise(self, name: str, *operands: Operand) -> Tile:
        tiles = self._alike(operands)
        element = "i1" if POINTWISE[name].compares else tiles[0].element
        return self._add(name, tiles, Type(element, common_shape([t._value.type for t in tiles])))

    def _values(self, tiles: Sequence[Tile]) -> list[Value]:
        for tile in tiles:
            need(isinstance(tile, Tile), f"expected a tile, not {type(tile).__name__}")
            need(tile._block in self._open, f"{tile} was made in another loop or program")
        return [tile._value for tile in tiles]

    def _add(self, name: str, operands: Sequence[Tile], kind: Type, **attrs: Any) -> Tile:
        check_type(kind)
        op = Op(name, self._values(operands), [Value(kind)], attrs)
        self._append(op)
        return Tile(self, op.result)

    def _append(self, op: Op) -> None:
        try:
            check_op(op, self._program)
        except CompileError as error:
            raise CompileError(f"in '{self._program.name}', {op.name}: {error}") from None
        self._open[-1].ops.append(op)
