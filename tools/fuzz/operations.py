"""Every operation that random expressions use, guarded so that any operands are defined.

Besides a `Node`'s notation, T is the result's type and U the operands' where that differs. B is a
comparison of T. #3 is a constant of type T, as are #BITS, #LAST (BITS - 1) and #MIN.

The sign and payload of a NaN are not defined, so whatever shows a float's bits first replaces NaN.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Final

from tools.fuzz.program import Node
from tools.fuzz.types import BFLOAT, DOUBLE, FLOAT, FLOATS, I1, I16, I32, I64, TYPES, Type

Test = Callable[[Type], bool]


@dataclass(frozen=True, eq=False)
class Operation:
    gives: Test
    operands: str
    code: str
    on_cpu: str | None
    weight: float
    takes: Callable[[Type, Type], bool] | None
    """Whether T can come from U, if there is a U."""

    def operand_types(self, to: Type, source: Type) -> list[Type]:
        return [{"T": to, "U": source}.get(name) or TYPES[name] for name in self.operands.split()]

    def apply(self, to: Type, source: Type, *operands: Node) -> Node:
        on_cpu = self.on_cpu and specialised(self.on_cpu, to, source)
        return Node(specialised(self.code, to, source), list(operands), to, on_cpu)


OPERATIONS: Final[dict[str, Operation]] = {}
_PLACEHOLDER: Final = re.compile(r"\b[TUB]\b|#-?[\w.]+")


@cache
def specialised(code: str, to: Type, source: Type) -> str:
    bits = to.lane.bits
    types = {"T": to, "U": source, "B": f"<{to.lanes} x i1>" if to.is_vector else I1}
    numbers = {"BITS": bits, "LAST": bits - 1, "MIN": 1 << bits - 1}

    def fill(match: re.Match[str]) -> str:
        if (name := match[0]) in types:
            return str(types[name])
        return to.number(numbers[name[1:]] if name[1:] in numbers else float(name[1:]))

    return _PLACEHOLDER.sub(fill, code)


def _define(
    names: str,
    gives: Test,
    operands: str,
    code: str,
    weight: float = 1,
    on_cpu: str | None = None,
    takes: Callable[[Type, Type], bool] | None = None,
) -> None:
    """A family, with OP for the name up to any slash. Each member has this weight."""
    for name in names.split():
        op = name.partition("/")[0]
        spelled = code.replace("OP", op), on_cpu and on_cpu.replace("OP", op)
        assert name not in OPERATIONS, name
        OPERATIONS[name] = Operation(gives, operands, *spelled, weight, takes)


def _one_of(*types: Type) -> Test:
    return lambda t: t in types


def _anything(t: Type) -> bool:
    return True


def _integer(t: Type) -> bool:
    return t.is_integer


def _number(t: Type) -> bool:
    return t.is_integer and t is not I1


def _scalar_number(t: Type) -> bool:
    return _number(t) and not t.parts


def _float(t: Type) -> bool:
    return t.is_float


def _scalar_float(t: Type) -> bool:
    return t.is_float and not t.parts


_UNARY: Final = "call T @llvm.OP(T %a)"
_BINARY: Final = "call T @llvm.OP(T %a, T %b)"
_TERNARY: Final = "call T @llvm.OP(T %a, T %b, T %c)"
_CAST: Final = "OP U %a to T"
_BOOL, _WORD = _one_of(I1), _one_of(I32)

# Any type

_define("select", _anything, "i1 T T", "select i1 %a, T %b, T %c", 4)
_define("freeze", _anything, "T", "freeze T %a", 0.2)
_define("opaque", _one_of(I16, I32, I64, *FLOATS), "T", "opaque T %a")

# Integers

_define("add sub and or xor", _integer, "T T", "OP T %a, %b", 5)
_define("mul", _integer, "T T", "mul T %a, %b", 3)
_define("shl lshr ashr", _number, "T T", "%1 = urem T %b, #BITS; OP T %a, %1", 2)
_define(
    "shl/tested lshr/tested ashr/tested",
    _number,
    "T T",
    "%1 = icmp ult T %b, #BITS; %2 = OP T %a, %b; select B %1, T %2, T %a",
    0.5,
)
_define(
    "udiv urem",
    _number,
    "T T",
    "%1 = icmp eq T %b, #0; %2 = select B %1, T #1, T %b; OP T %a, %2",
    0.2,
)
_define(
    "sdiv srem",
    _number,
    "T T",
    "%1 = icmp eq T %b, #0; %2 = icmp eq T %b, #-1; %3 = icmp eq T %a, #MIN; %4 = and B %2, %3; "
    "%5 = or B %1, %4; %6 = select B %5, T #1, T %b; OP T %a, %6",
    0.2,
)
_define("smin smax umin umax", _integer, "T T", _BINARY, 0.7)
_define("sadd.sat uadd.sat ssub.sat usub.sat scmp ucmp", _number, "T T", _BINARY, 0.2)
_define(
    "sshl.sat ushl.sat",
    _scalar_number,
    "T T",
    "%1 = urem T %b, #BITS; call T @llvm.OP(T %a, T %1)",
    0.1,
)
_define("fshl fshr", _number, "T T T", _TERNARY, 0.6)
_define("ctpop bitreverse", _number, "T", _UNARY, 0.4)
_define("bswap", lambda t: t.is_integer and t.lane.bits % 16 == 0, "T", _UNARY, 0.4)
_define("abs ctlz cttz", _number, "T", "call T @llvm.OP(T %a, i1 false)", 0.4)
_define(
    "add/nsw sub/nsw",
    _number,
    "T T",
    "%1 = ashr T %a, #1; %2 = ashr T %b, #1; OP nsw T %1, %2",
    0.5,
)
_define("add/nuw", _number, "T T", "%1 = lshr T %a, #1; %2 = lshr T %b, #1; add nuw T %1, %2", 0.5)
_define(
    "or/disjoint",
    _number,
    "T T T",
    "%1 = and T %a, %c; %2 = xor T %c, #-1; %3 = and T %b, %2; or disjoint T %1, %3",
)
_define(
    "sadd uadd ssub usub smul umul",
    _BOOL,
    "U U",
    "%1 = call {U, i1} @llvm.OP.with.overflow(U %a, U %b); extractvalue {U, i1} %1, 1",
    0.2,
    takes=lambda t, u: _scalar_number(u),
)
_define(
    "eq ne ult ule ugt uge slt sle sgt sge",
    _BOOL,
    "U U",
    "icmp OP U %a, %b",
    3,
    takes=lambda t, u: u.is_integer and not u.parts,
)
_define(
    "slt/lanes ugt/lanes",
    lambda t: t.is_vector and t.is_integer,
    "T T T",
    "%1 = icmp OP T %a, %b; select B %1, T %c, T %a",
)


def _wider(t: Type, u: Type) -> bool:
    alike = t.is_integer == u.is_integer and t.is_float == u.is_float
    return alike and t.lanes == u.lanes and t.bits > u.bits


_define("zext sext", _integer, "U", _CAST, 3, takes=_wider)
_define("trunc", _integer, "U", _CAST, 3, takes=lambda t, u: _wider(u, t))

_define("call/recursive", _WORD, "T T", "%1 = and T %b, 3; call T @descend(T %a, T %1)", 0.5)
_define(
    "call/indirect",
    _one_of(I64),
    "i1 T T",
    "%1 = select i1 %a, ptr @mix, ptr @scale; %2 = opaque ptr %1; call T %2(T %b, T %c)",
    0.5,
)

# NVVM's integers, with their meaning spelled out for the CPU

for _sign, _extend, _name in (("s", "sext", ""), ("u", "zext", "u")):
    for _type, _suffix in ((I32, "i"), (I64, "ll")):
        _define(
            f"mulhi/{_sign}{_type.bits}",
            _one_of(_type),
            "T T",
            f"call T @llvm.nvvm.mulhi.{_name}{_suffix}(T %a, T %b)",
            0.4,
            f"%1 = {_extend} T %a to i128; %2 = {_extend} T %b to i128; %3 = mul i128 %1, %2; "
            f"%4 = lshr i128 %3, {_type.bits}; trunc i128 %4 to T",
        )
    _define(
        f"dot4/{_sign}",
        _WORD,
        "T T T",
        f"call T @llvm.nvvm.idp4a.{_sign}.s(T %a, T %b, T %c)",
        0.3,
        "%1 = bitcast T %a to <4 x i8>; %2 = bitcast T %b to <4 x i8>; "
        f"%3 = {_extend} <4 x i8> %1 to <4 x T>; %4 = sext <4 x i8> %2 to <4 x T>; "
        "%5 = mul <4 x T> %3, %4; %6 = call T @llvm.vector.reduce.add(<4 x T> %5); add T %6, %c",
    )
_define(
    "prmt",
    _WORD,
    "T T T",
    "call T @llvm.nvvm.prmt(T %a, T %b, T %c)",
    0.6,
    "call T @permute(T %a, T %b, T %c)",
)
for _op, _name, _past in (("shl", "shl.b", "0"), ("lshr", "shr.u", "0"), ("ashr", "shr.s", "%3")):
    for _type, _letter in ((I32, "r"), (I64, "l")):
        _define(  # PTX's shifts are defined for any amount
            f"{_op}/ptx{_type.bits}",
            _one_of(_type),
            "T i32",
            f'call T asm "{_name}{_type.bits} $0, $1, $2;", "={_letter},{_letter},r"(T %a, i32 %b)',
            0.3,
            "%1 = zext i32 %b to i128; %2 = trunc i128 %1 to T; %3 = ashr T %a, #LAST; "
            f"%4 = icmp ult T %2, #BITS; %5 = OP T %a, %2; select i1 %4, T %5, T {_past}",
        )

# Floats

_define("fadd fsub fmul", _float, "T T", "OP T %a, %b", 6)
_define("fdiv", _float, "T T", "fdiv T %a, %b", 0.6)
_define("frem", _scalar_float, "T T", "frem T %a, %b", 0.1)
_define("fneg", _float, "T", "fneg T %a", 3)
_define("fabs", _float, "T", _UNARY, 3)
_define("sqrt floor ceil rint round trunc/float", _float, "T", _UNARY, 0.3)
_define("fma", _one_of(FLOAT, DOUBLE), "T T T", _TERNARY, 5)
_define("fma/lanes", lambda t: t.is_vector and t.lane in (FLOAT, DOUBLE), "T T T", _TERNARY, 5)
_define("minimum maximum minimumnum maximumnum", _float, "T T", _BINARY, 0.7)
_define("clean", _float, "T", "%1 = fcmp uno T %a, %a; select B %1, T #42, T %a", 0)
_define(
    "copysign",
    _float,
    "T T",
    "%1 = fcmp uno T %b, %b; %2 = select B %1, T #1, T %b; call T @llvm.copysign(T %a, T %2)",
)
_define(
    "oeq one olt ole ogt oge ord ueq une ult/float ule/float ugt/float uge/float uno",
    _BOOL,
    "U U",
    "fcmp OP U %a, %b",
    1,
    takes=lambda t, u: _scalar_float(u),
)
_define(
    "olt/lanes uge/lanes",
    lambda t: t.is_vector and t.is_float,
    "T T T",
    "%1 = fcmp OP T %a, %b; select B %1, T %c, T %a",
)
for _classes in (3, 0x60, 0x90, 0x204, 0x1F8):
    _define(
        f"class/{_classes}",
        _BOOL,
        "U",
        f"call i1 @llvm.is.fpclass(U %a, i32 {_classes})",
        0.2,
        takes=lambda t, u: _scalar_float(u),
    )
_define("ldexp", _one_of(FLOAT, DOUBLE), "T i32", "call T @llvm.ldexp(T %a, i32 %b)", 0.2)
# Only one of the two may contract, so they must not fuse. LLVM would spread the permission.
for _at, _flags in enumerate((("contract", ""), ("", "contract"))):
    _define(
        f"unfused/{_at}",
        _scalar_float,
        "T T T",
        "%1 = fmul {} T %a, %b; %2 = opaque T %1; %3 = fadd {} T %2, %c; opaque T %3".format(
            *_flags
        ),
        0.5,
        "%1 = fmul T %a, %b; fadd T %1, %c",
    )
# These may fuse, so their factors are small whole numbers, whose product is exact either way.
_EXACT_PRODUCT: Final = (
    "%1 = ashr i32 %a, 28; %2 = ashr i32 %b, 28; %3 = sitofp i32 %1 to T; %4 = sitofp i32 %2 to T; "
    "%5 = fmul contract T %3, %4; %6 = fneg T %5; %0 = opaque T %c; "
)
for _at, _terms in enumerate(("%5, %0", "%0, %5", "%6, %0")):
    _code = _EXACT_PRODUCT + f"%7 = OP contract T {_terms}; opaque T %7"
    _define(f"fadd/fused{_at} fsub/fused{_at}", _scalar_float, "i32 i32 T", _code, 0.3)

# Conversions. To reach a 16-bit float the CPU goes by way of a float, rounded to odd, because
# rounding to nearest twice can differ from doing it once.


def _is_small(t: Type) -> bool:
    return _scalar_float(t) and t.bits == 16


def _float_to_integer(t: Type, u: Type) -> bool:
    return _scalar_float(u)


_NARROWED: Final = "fptrunc float %9 to T"
_define("fpext", _float, "U", _CAST, 2, takes=_wider)
_define(
    "fptrunc",
    _float,
    "U",
    _CAST,
    2,
    takes=lambda t, u: _wider(u, t) and u.lane.bits == 2 * t.lane.bits,
)
_define(
    "fptrunc/double",
    _is_small,
    "double",
    "fptrunc double %a to T",
    0.5,
    f"%9 = call float @odd(double %a, double 0.0); {_NARROWED}",
)
_define(
    "fma/small",
    _is_small,
    "T T T",
    _TERNARY,
    5,
    "%1 = fpext T %a to double; %2 = fpext T %b to double; %3 = fpext T %c to double; "
    f"%4 = fmul double %1, %2; %9 = call float @odd_sum(double %4, double %3); {_NARROWED}",
)
_define(
    "fma/pairs",
    lambda t: t.is_vector and _is_small(t.lane),
    "T T T",
    "%1 = fcmp olt T %b, #0; %2 = select B %1, T #-1, T #1; call T @llvm.fma(T %a, T %2, T %c)",
    3,
    "%1 = fcmp olt T %b, #0; %2 = fneg T %a; %3 = select B %1, T %2, T %a; fadd T %3, %c",
)
_define(
    "sitofp uitofp",
    lambda t: t.is_float and t.lane is not BFLOAT,
    "U",
    _CAST,
    1,
    takes=lambda t, u: u.is_integer and u.lanes == t.lanes and u.lane.bits <= 4 * t.lane.bits,
)
_define(
    "sitofp/brain uitofp/brain",
    _one_of(BFLOAT),
    "U",
    _CAST,
    1,
    f"%1 = OP U %a to double; %9 = call float @odd(double %1, double 0.0); {_NARROWED}",
    lambda t, u: _scalar_number(u) and u.bits <= 48,
)
_define(
    "fptosi.sat fptoui.sat",
    _scalar_number,
    "U",
    "call T @llvm.OP(U %a)",
    0.4,
    "%1 = call double @widen.U(U %a); call T @llvm.OP(double %1)",
    _float_to_integer,
)
_define(
    "fptosi fptoui",
    lambda t: _scalar_number(t) and t.bits >= 16,
    "U",
    "%1 = call U @llvm.fabs(U %a); %2 = fcmp olt U %1, 16384.0; %3 = OP U %1 to T; "
    "select i1 %2, T %3, T 7",
    0.4,
    takes=_float_to_integer,
)


def _same_size(t: Type, u: Type) -> bool:
    return t is not u and t.bits == u.bits and (u.is_integer or u.is_float)


_define("bitcast", lambda t: t.is_integer or t.is_float, "U", _CAST, 1.5, takes=_same_size)
SHOWS_BITS: Final = frozenset({"bitcast", "insertvalue"})
"""Operations whose float operands must be cleaned of NaN."""

# Vectors and aggregates


def _has_lanes(t: Type, u: Type) -> bool:
    return u.is_vector and u.lane is t


def _is_lane(t: Type, u: Type) -> bool:
    return t.lane is u


for _count in (2, 3, 4):
    _pick = f"%1 = urem i32 %b, {_count}; "

    def _counted(t: Type, count: int = _count) -> bool:
        return t.lanes == count

    _define(
        f"extract/{_count}",
        _anything,
        "U i32",
        _pick + "extractelement U %a, i32 %1",
        0.7,
        takes=lambda t, u, count=_count: _has_lanes(t, u) and u.lanes == count,  # type: ignore[misc]
    )
    _code = _pick + "insertelement T %a, U %c, i32 %1"
    _define(f"insert/{_count}", _counted, "T i32 U", _code, 5, takes=_is_lane)
    for _step in (1, 2, 3):
        _mask = ", ".join(f"i32 {(at + 1) * _step % (2 * _count)}" for at in range(_count))
        _code = f"shufflevector T %a, T %b, <{_count} x i32> <{_mask}>"
        _define(f"shuffle/{_count}.{_step}", _counted, "T T", _code, 2)
_define(
    "add/reduce xor/reduce smax/reduce umin/reduce",
    _scalar_number,
    "U",
    "call T @llvm.vector.reduce.OP(U %a)",
    0.1,
    takes=_has_lanes,
)
for _at in range(3):

    def _holds(whole: Type, member: Type, at: int = _at) -> bool:
        return bool(whole.parts) and not whole.is_vector and whole.parts[at] is member

    _code = f"insertvalue T %a, U %b, {_at}"
    _define(f"insertvalue/{_at}", _anything, "T U", _code, 3, takes=_holds)
    _define(
        f"extractvalue/{_at}",
        _anything,
        "U",
        f"extractvalue U %a, {_at}",
        0.2,
        takes=lambda t, u, holds=_holds: holds(u, t),  # type: ignore[misc]
    )


def cleaned(value: Node) -> Node:
    """The value, with a number for any NaN."""
    assert value.type
    if not value.type.is_float:
        return value
    return replace(OPERATIONS["clean"].apply(value.type, value.type, value), removable=False)
