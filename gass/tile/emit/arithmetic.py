"""Pointwise operations and row reductions, element by element. Halves are computed in f32."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Final

from gass.tile.emit.code import Code, Reg
from gass.tile.emit.role import Role
from gass.tile.interpreter import decode, encode
from gass.tile.ir import FLOATS, HALVES, Op, Type, Value
from gass.tile.pointwise import REDUCTIONS
from gass.tile.registers import column_offsets, is_packed, registers_of, row_offsets

Grid = list[list[Reg]]
_REDUCTION_CHAINS: Final = 4
"""A row is folded in several chains, so that no step waits for the one before it."""


def widen(word: Reg, element: str) -> list[Reg]:
    """The two halves in a word, as floats."""
    if element == "bf16":
        return [bits.convert("bitcast", "float") for bits in (word << 16, word & -0x10000)]
    pair = word.convert("bitcast", "<2 x half>")
    halves = (word.code.add("half", f"extractelement {pair}, i32 {n}") for n in (0, 1))
    return [half.convert("fpext", "float") for half in halves]


def narrow(role: Role, low: Reg, high: Reg, element: str) -> Reg:
    if role.function.target.has_pair_conversion:
        text = f"cvt.rn.{element}x2.f32 $0, $1, $2;"
        return role.code.asm(text, high, low, gives=["i32"], pure=True)[0]
    a, b = (x.convert("fptrunc", "half").convert("bitcast", "i16") for x in (low, high))
    return a.convert("zext", "i32") | b.convert("zext", "i32") << 16


def elements(role: Role, value: Value, kind: Type) -> Grid:
    """A value's elements, stretched to the shape of `kind`."""
    registers = role.values[value]
    if is_packed(value.type):
        registers = [each for word in registers for each in widen(word, value.type.element)]
    width = len(column_offsets(value.type))
    grid = [registers[at : at + width] for at in range(0, len(registers), width)]
    wanted = range(len(column_offsets(kind)))
    return [[grid[r % len(grid)][c % width] for c in wanted] for r in range(len(row_offsets(kind)))]


def define(role: Role, value: Value, registers: list[Reg]) -> None:
    """Round the elements to the value's type, and make them its registers."""
    element = value.type.element
    if is_packed(value.type):
        width = len(column_offsets(value.type))
        starts = sorted(range(0, len(registers), 2), key=lambda at: at % width)
        words = {at: narrow(role, registers[at], registers[at + 1], element) for at in starts}
        registers = [words[at] for at in sorted(words)]
    elif element in HALVES:
        registers = [widen(narrow(role, each, each, element), element)[0] for each in registers]
    role.values[value] = registers


def constant(role: Role, op: Op) -> None:
    code, kind, number = role.code, op.result.type, op.attrs["value"]
    if kind.element not in FLOATS:
        register = Reg(code, kind.element, str(number))
    elif is_packed(kind):
        register = code.lift(int(encode([number] * 2, kind.element).view("i4")[0]))
    else:
        register = code.real(float(decode(encode(number, kind.element), kind.element)))
    role.values[op.result] = [register] * registers_of(kind)
    if number == 0:
        role.zeros.add(op.result)


def iota(role: Role, op: Op) -> None:
    kind = op.result.type
    row, column = role.corner(kind)
    first = row + column
    offsets = [r + c for r in row_offsets(kind) for c in column_offsets(kind)]
    role.values[op.result] = registers = [first + offset for offset in offsets]
    role.positions.update(zip(registers, ((first, offset) for offset in offsets)))


def _compare_positions(role: Role, name: str, a: Reg, b: Reg) -> Reg:
    """Where nothing can wrap around, compare with the constant: it needs no register."""
    if a in role.positions:
        a, b = role.code.lift(role.positions[a][1]), b - role.positions[a][0]
    elif b in role.positions:
        a, b = a - role.positions[b][0], role.code.lift(role.positions[b][1])
    return _INTEGER[name](a, b)


def elementwise(role: Role, op: Op) -> None:
    kind = op.result.type
    if op.name == "broadcast" and op.operands[0].type == kind:
        role.values[op.result] = role.values[op.operands[0]]
        role.zeros |= {op.result} if op.operands[0] in role.zeros else set()
        return
    grids = [elements(role, value, kind) for value in op.operands]
    compute = partial(_compare_positions, role, op.name) if "bounded" in op.attrs else _meaning(op)
    # Column by column: the order in which a matmul's registers lie, and the next one needs them.
    columns = [
        [compute(*(g[r][c] for g in grids)) for r in range(len(grids[0]))]
        for c in range(len(grids[0][0]))
    ]
    define(role, op.result, [each for row in zip(*columns) for each in row])


def reduction(role: Role, op: Op) -> None:
    (tile,), results = op.operands, []
    fold = (_FLOAT if tile.type.element == "f32" else _INTEGER)[REDUCTIONS.get(op.name, "add")]
    across = op.name == "gather" or (tile.type.shape[1] > 1 and "shares" not in op.attrs)
    for row in elements(role, tile, tile.type):
        total = reduce(
            fold,
            (
                reduce(fold, row[n::_REDUCTION_CHAINS])
                for n in range(min(_REDUCTION_CHAINS, len(row)))
            ),
        )
        for distance in (1, 2) if across else ():
            text = f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;"
            total = fold(total, *role.code.asm(text, total, gives=[total.type]))
        results.append(total)
    role.values[op.result] = results


def any_true(role: Role, op: Op) -> None:
    own = reduce(operator.or_, role.values[op.operands[0]])
    role.values[op.result] = role.code.asm("vote.sync.any.pred $0, $1, -1;", own, gives=["i1"])


def _meaning(op: Op) -> Callable[..., Reg]:
    source, target = op.operands[0].type.element, op.result.type.element
    if op.name == "select":
        return Reg.select
    if op.name == "broadcast" or (op.name == "cast" and source in FLOATS and target in FLOATS):
        return lambda x: x
    if op.name != "cast":
        return (_FLOAT if source in FLOATS else _INTEGER)[op.name]
    if source in FLOATS:
        return lambda x: x.code.call("i32", "llvm.fptosi.sat.i32.f32", x)
    if target in FLOATS:
        return lambda x: x.convert("uitofp" if source == "i1" else "sitofp", "float")
    return lambda x: x if source == target else x.convert("zext", "i32")


def _instruction(name: str, gives: str = "") -> Callable[[Reg, Reg], Reg]:
    return lambda a, b: a.code.add(gives or a.type, f"{name} {a}, {b.text}")


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda *args: args[0].code.call(args[0].type, f"llvm.{name}", *args)


_add, _sub, _mul = (_instruction(f"{name} contract") for name in ("fadd", "fsub", "fmul"))
_less = _instruction("fcmp olt", "i1")
_exp2, _reciprocal = _intrinsic("nvvm.ex2.approx.ftz.f"), _intrinsic("nvvm.rcp.approx.ftz.f")
_abs, _with_sign = _intrinsic("fabs.f32"), _intrinsic("copysign.f32")


def _polynomial(code: Code, x: Reg, *coefficients: float) -> Reg:
    """From the constant term up."""
    terms = [code.real(each) for each in reversed(coefficients)]
    return reduce(lambda total, term: _add(_mul(total, x), term), terms)


def _tanh(x: Reg) -> Reg:
    code = x.code
    growth = _add(_exp2(_mul(x, code.real(2 * math.log2(math.e)))), code.real(1))
    far = _polynomial(code, _reciprocal(growth), 1, -2)
    near = _mul(x, _polynomial(code, _mul(x, x), 1, -1 / 3, 2 / 15))  # where `far` cancels
    return _less(_abs(x), code.real(0.1)).select(near, far)


def _erf(x: Reg) -> Reg:
    """Formula 7.1.26 of Abramowitz and Stegun, and the series near 0."""
    code, size, square = x.code, _abs(x), _mul(x, x)
    t = _reciprocal(_polynomial(code, size, 1, 0.3275911))
    tail = _polynomial(code, t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
    bell = _exp2(_mul(square, code.real(-math.log2(math.e))))
    far = _with_sign(_sub(code.real(1), _mul(_mul(tail, t), bell)), x)
    series = (2 / math.sqrt(math.pi) * term for term in (1, -1 / 3, 1 / 10))
    return _less(size, code.real(0.1)).select(_mul(x, _polynomial(code, square, *series)), far)


def _float_quotient(a: Reg, b: Reg) -> Reg:
    """The reciprocal of the largest floats is subnormal, and so 0. They are made smaller first."""
    one = a.code.real(1)
    if a.text == one.text:
        return _reciprocal(b)
    shrink = _less(a.code.real(2.0**126), _abs(b)).select(a.code.real(0.25), one)
    return _mul(_mul(a, shrink), _reciprocal(_mul(b, shrink)))


def _divide(name: str, by_zero: Callable[[Reg], Reg | int]) -> Callable[[Reg, Reg], Reg]:
    """LLVM's own leaves division by 0, and of the least integer by -1, undefined."""

    def compute(a: Reg, b: Reg) -> Reg:
        plain = _instruction(name)(a, (b + 1).compare("ult", 2).select(1, b))
        signed = b.compare("eq", -1).select(plain * -1, plain)
        return b.compare("eq", 0).select(by_zero(a), signed)

    return compute


_FLOAT: Final[dict[str, Callable[..., Reg]]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _float_quotient,
    "maximum": _intrinsic("maxnum.f32"),
    "minimum": _intrinsic("minnum.f32"),
    "maximum_nan": _intrinsic("maximum.f32"),
    "minimum_nan": _intrinsic("minimum.f32"),
    "neg": lambda x: x.code.add("float", f"fneg {x}"),
    "abs": _abs,
    "exp2": _exp2,
    "log2": _intrinsic("nvvm.lg2.approx.ftz.f"),
    "sqrt": _intrinsic("nvvm.sqrt.approx.ftz.f"),
    "rsqrt": _intrinsic("nvvm.rsqrt.approx.ftz.f"),
    "tanh": _tanh,
    "erf": _erf,
    "lt": _less,
    "le": _instruction("fcmp ole", "i1"),
    "eq": _instruction("fcmp oeq", "i1"),
    "ne": _instruction("fcmp une", "i1"),
}

_INTEGER: Final[dict[str, Callable[..., Reg]]] = {
    **{name: _instruction(name) for name in ("add", "sub", "mul", "and", "or")},
    "quotient": _divide("sdiv", lambda a: 0),
    "remainder": _divide("srem", lambda a: a),
    "maximum": _intrinsic("smax.i32"),
    "minimum": _intrinsic("smin.i32"),
    "neg": lambda x: x * -1,
    "abs": lambda x: x.compare("slt", 0).select(x * -1, x),
    "not": lambda x: x ^ (1 if x.type == "i1" else -1),
    "lt": _instruction("icmp slt", "i1"),
    "le": _instruction("icmp sle", "i1"),
    "eq": _instruction("icmp eq", "i1"),
    "ne": _instruction("icmp ne", "i1"),
}
