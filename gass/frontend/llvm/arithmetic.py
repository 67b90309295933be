"""LLVM's instructions that compute: arithmetic, casts, and access to vectors and aggregates."""

from __future__ import annotations

from typing import Final

from gass.frontend import approximate
from gass.frontend.emitter import FALSE, TRUE, constant
from gass.frontend.llvm.scope import INSTRUCTIONS, Parts, Scope, rule
from gass.frontend.llvm.syntax import Statement, Value
from gass.frontend.llvm.variables import UNDEFINED, literal_index
from gass.frontend.undefined import undefined
from gass.ir.generic import type_of
from gass.isa.operands import Imm, Operand

_KEPT_FLAGS: Final = frozenset({"nsw", "nuw", "disjoint", "nneg"})


def _flags(statement: Statement) -> str:
    return ".".join(sorted(_KEPT_FLAGS.intersection(statement.flags))) if statement.flags else ""


def allows(statement: Statement, flag: str) -> bool:
    """Whether a statement has this fast-math flag."""
    return flag in statement.flags or "fast" in statement.flags


@rule(INSTRUCTIONS, "add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "and", "or", "xor")
def _integer(scope: Scope, statement: Statement) -> Parts:
    name, kind = f"{statement.opcode}.{_flags(statement)}", statement.type.kind
    return scope.lanewise(statement, lambda a, b: scope.make(name, kind, a, b))


@rule(INSTRUCTIONS, "shl", "lshr", "ashr")
def _shift(scope: Scope, statement: Statement) -> Parts:
    name = f"{statement.opcode}.{_flags(statement)}"
    return scope.lanewise(statement, lambda value, amount: scope.shift(name, value, amount))


@rule(INSTRUCTIONS, "fadd", "fsub", "fmul")
def _float(scope: Scope, statement: Statement) -> Parts:
    contract = "contract" if scope.options.fmad or allows(statement, "contract") else ""
    name = f"{statement.opcode}.{scope.ftz(statement.type.kind, True)}.{contract}"
    return scope.lanewise(statement, lambda a, b: scope.op(name, a, b), packed=True)


@rule(INSTRUCTIONS, "fneg")
def _negate(scope: Scope, statement: Statement) -> Parts:
    return scope.lanewise(statement, lambda value: scope.op("fneg", value), packed=True)


@rule(INSTRUCTIONS, "fdiv", "frem")
def _divide(scope: Scope, statement: Statement) -> Parts:
    opcode, kind = statement.opcode, statement.type.kind
    ftz = scope.ftz(kind)
    if opcode == "fdiv" and kind == "f32" and allows(statement, "afn"):
        return scope.lanewise(statement, lambda a, b: approximate.divide(scope, a, b, bool(ftz)))
    return scope.lanewise(statement, lambda a, b: scope.op(f"{opcode}.{ftz}", a, b))


@rule(INSTRUCTIONS, "icmp", "fcmp")
def _compare(scope: Scope, statement: Statement) -> Parts:
    relation = statement.flags[-1]
    if relation in ("true", "false"):
        return [TRUE if relation == "true" else FALSE] * statement.type.count
    name = f"{statement.opcode}.{relation}.{scope.ftz(statement.operands[0].type.kind)}"
    return scope.lanewise(statement, lambda a, b: scope.make(name, "i1", a, b))


@rule(INSTRUCTIONS, "select")
def _select(scope: Scope, statement: Statement) -> Parts:
    condition, yes, no = statement.operands
    if condition.type.form == "vector":
        return scope.lanewise(statement, scope.select)
    chosen = scope.scalar(condition)
    return [scope.select(chosen, a, b) for a, b in zip(scope.parts(yes), scope.parts(no))]


@rule(INSTRUCTIONS, "freeze")
def _freeze(scope: Scope, statement: Statement) -> Parts:
    parts = scope.parts(statement.operands[0])
    return [Imm(part.value, part.kind) if isinstance(part, Imm) else part for part in parts]


# Casts


@rule(INSTRUCTIONS, "trunc", "zext", "sext", "ptrtoint", "ptrtoaddr", "inttoptr")
def _resize(scope: Scope, statement: Statement) -> Parts:
    kind, sign, flags = statement.type.kind, statement.opcode == "sext", _flags(statement)
    return scope.lanewise(statement, lambda value: scope.resize(value, kind, sign, flags))


@rule(INSTRUCTIONS, "fptrunc", "fpext", "fptosi", "fptoui", "sitofp", "uitofp")
def _convert(scope: Scope, statement: Statement) -> Parts:
    name, kind = statement.opcode, statement.type.kind
    if name in ("fptrunc", "fpext"):
        source = statement.operands[0].type.kind
        name = f"fcvt.{scope.ftz('f32') if {kind, source} == {'f32', 'f64'} else ''}"
    return scope.lanewise(statement, lambda value: scope.make(name, kind, value))


@rule(INSTRUCTIONS, "bitcast")
def _bitcast(scope: Scope, statement: Statement) -> Parts:
    return scope.regroup(scope.parts(statement.operands[0]), statement.type.parts)


@rule(INSTRUCTIONS, "addrspacecast")
def _cast_address(scope: Scope, statement: Statement) -> Parts:
    source, space = statement.operands[0].type.space, statement.type.space
    return scope.lanewise(statement, lambda address: scope.cast_address(address, source, space))


# Vectors and aggregates


def _lane(scope: Scope, vector: Value, index: int) -> Operand:
    parts, type_ = scope.parts(vector), vector.type
    if not 0 <= index < type_.count:
        return undefined(type_.kind)
    return scope.unpack(parts[index // 2], type_.kind)[index % 2] if type_.paired else parts[index]


def _is_lane(scope: Scope, index: Operand, lane: int) -> Operand:
    number = constant(lane, type_of(index))
    if number.value != lane:
        return FALSE
    if isinstance(index, Imm):
        return TRUE if index == number else FALSE
    return scope.compare("eq", index, number)


@rule(INSTRUCTIONS, "extractelement")
def _extract_element(scope: Scope, statement: Statement) -> Parts:
    vector, index = statement.operands[0], scope.scalar(statement.operands[1])
    if isinstance(index, Imm):
        return [_lane(scope, vector, index.value)]
    result, *others = scope.lanes(vector)
    for lane, value in enumerate(others, 1):
        result = scope.select(_is_lane(scope, index, lane), value, result)
    return [result]


@rule(INSTRUCTIONS, "insertelement")
def _insert_element(scope: Scope, statement: Statement) -> Parts:
    vector, type_ = statement.operands[0], statement.type
    new, index = map(scope.scalar, statement.operands[1:])
    if not isinstance(index, Imm):
        old = enumerate(scope.lanes(vector))
        lanes = [scope.select(_is_lane(scope, index, lane), new, value) for lane, value in old]
        return scope.from_lanes(lanes, type_)
    parts, at = scope.parts(vector).copy(), index.value
    if at < type_.count and type_.paired:
        pair = scope.unpack(parts[at // 2], type_.kind)
        pair[at % 2] = new
        parts[at // 2] = scope.pack(pair, type_.parts[0])
    elif at < type_.count:
        parts[at] = new
    return parts


@rule(INSTRUCTIONS, "shufflevector")
def _shuffle(scope: Scope, statement: Statement) -> Parts:
    first, second, mask = statement.operands
    choices = mask.form if isinstance(mask.form, list) else [mask] * mask.type.count
    lanes = scope.lanes(first) + scope.lanes(second)
    unused = undefined(first.type.kind)
    picked = [unused if c.form in UNDEFINED else lanes[literal_index(c) or 0] for c in choices]
    return scope.from_lanes(picked, statement.type)


def _member_parts(statement: Statement) -> slice:
    type_, start = statement.operands[0].type, 0
    for index in statement.indices:
        start += type_.first_part(index)
        type_ = type_.member(index)[0]
    return slice(start, start + len(type_.parts))


@rule(INSTRUCTIONS, "extractvalue")
def _extract_value(scope: Scope, statement: Statement) -> Parts:
    return scope.parts(statement.operands[0])[_member_parts(statement)]


@rule(INSTRUCTIONS, "insertvalue")
def _insert_value(scope: Scope, statement: Statement) -> Parts:
    parts = scope.parts(statement.operands[0]).copy()
    parts[_member_parts(statement)] = scope.parts(statement.operands[1])
    return parts
