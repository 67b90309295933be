"""What LLVM's instructions and intrinsics mean, written from its language reference.

An `Operation` has the text of one, and its result from the raw bits of its operands: None where
LLVM leaves the result open.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from gass.ir.floats import FORMATS
from gass.ir.generic import bit_width, signed
from tests.support.sweep import Check, join, lanes, literal, llvm, split


@dataclass
class Operation:
    template: str
    """With {0}, {1} and {2} for the operands, and {t} for a name that it may define."""
    types: list
    to: str
    compute: Callable

    def check(self, constants=None):
        """The operation on %a, %b and %c, but for the operands in `constants`."""
        fixed = constants or {}
        texts = [
            literal(type_, fixed[at]) if at in fixed else f"%{'abc'[at]}"
            for at, type_ in enumerate(self.types)
        ]
        places = range(len(self.types))

        def oracle(*row):
            return self.compute(*[fixed[at] if at in fixed else row[at] for at in places])

        return Check(self.template.format(*texts, t="%t"), self.to, oracle)


def _lanewise(template, types, to, function):
    if "*" not in to:
        return Operation(template, types, to, function)

    def compute(*vectors):
        results = [function(*lane) for lane in zip(*map(split, types, vectors))]
        return None if None in results else join(to, results)

    return Operation(template, types, to, compute)


def _like(type_, lane):
    """A scalar or vector of the same shape."""
    return f"{lanes(type_)[0]}*{lane}" if "*" in type_ else lane


def instruction(name, type_, function, to=None):
    count = 1 if name == "fneg" else 2
    template = f"{name} {llvm(type_)} " + ", ".join(f"{{{at}}}" for at in range(count))
    return _lanewise(template, [type_] * count, to or type_, function)


def intrinsic(name, types, to, function, hint=""):
    operands = ", ".join(f"{llvm(type_)} {{{at}}}" for at, type_ in enumerate(types))
    return _lanewise(f"call {llvm(to)} @llvm.{name}({operands}{hint})", types, to, function)


def cast(name, type_, to, function):
    return _lanewise(f"{name} {llvm(type_)} {{0}} to {llvm(to)}", [type_], to, function)


_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _readers(bits):
    """For each signedness: how to read raw bits, and the least and greatest numbers."""
    top = 1 << (bits - 1)
    return {"u": (int, 0, 2 * top - 1), "s": (lambda x: signed(x, bits), -top, top - 1)}


@cache
def integer_operations(type_):
    n = bit_width(lanes(type_)[1])
    flag, two, bytes_ = _like(type_, "i1"), [type_] * 2, f"{n // 8}*i8"
    found = [
        instruction(name, type_, getattr(operator, f"__{name}__"))
        for name in ("add", "sub", "mul", "and", "or", "xor")
    ]
    found += [
        instruction("shl", type_, lambda x, k: x << k if k < n else None),
        instruction("lshr", type_, lambda x, k: x >> k if k < n else None),
        instruction("ashr", type_, lambda x, k: signed(x, n) >> k if k < n else None),
        instruction("icmp eq", type_, operator.eq, flag),
        instruction("icmp ne", type_, operator.ne, flag),
        intrinsic("fshl", [type_] * 3, type_, lambda x, y, k: (x << n | y) << k % n >> n),
        intrinsic("fshr", [type_] * 3, type_, lambda x, y, k: (x << n | y) >> k % n),
        intrinsic("abs", [type_], type_, lambda x: abs(signed(x, n)), ", i1 0"),
        intrinsic("ctpop", [type_], type_, lambda x: f"{x:b}".count("1")),
        intrinsic("ctlz", [type_], type_, lambda x: f"{x:0{n}b}1".index("1"), ", i1 0"),
        intrinsic("cttz", [type_], type_, lambda x: f"1{x:0{n}b}"[::-1].index("1"), ", i1 0"),
        intrinsic("bitreverse", [type_], type_, lambda x: int(f"{x:0{n}b}"[::-1], 2)),
    ]
    if n % 16 == 0:
        found.append(
            intrinsic("bswap", [type_], type_, lambda x: join(bytes_, split(bytes_, x)[::-1]))
        )
    for sign, (read, least, most) in _readers(n).items():

        def on_numbers(function, after=lambda x: x, read=read):
            return lambda x, y: after(function(read(x), read(y)))

        def clamp(x, least=least, most=most):
            return max(least, min(most, x))

        found += [
            instruction(f"icmp {sign}{name}", type_, on_numbers(_RELATIONS[name]), flag)
            for name in ("lt", "le", "gt", "ge")
        ]
        found += [intrinsic(sign + f.__name__, two, type_, on_numbers(f)) for f in (min, max)]
        for f in (operator.add, operator.sub):
            found.append(intrinsic(f"{sign}{f.__name__}.sat", two, type_, on_numbers(f, clamp)))
        for f in (operator.add, operator.sub, operator.mul):
            pair = f"{{{{{llvm(type_)}, {llvm(flag)}}}}}"
            operands = f"{llvm(type_)} {{0}}, {llvm(type_)} {{1}}"
            call = f"{{t}} = call {pair} @llvm.{sign}{f.__name__}.with.overflow({operands})"
            overflows = on_numbers(f, lambda x, clamp=clamp: clamp(x) != x)
            found.append(_lanewise(f"{call}; extractvalue {pair} {{t}}, 1", two, flag, overflows))
    return found


@cache
def divisions(type_):
    """These are undefined behaviour, not just open, where they give None."""
    found = []
    for sign, (read, _, most) in _readers(bit_width(lanes(type_)[1])).items():

        def quotient(x, y, read=read, most=most):
            q = y and abs(read(x)) // abs(read(y)) * (-1 if read(x) * read(y) < 0 else 1)
            return q if y and q <= most else None

        def remainder(x, y, quotient=quotient):
            return None if (q := quotient(x, y)) is None else x - q * y

        found.append(instruction(f"{sign}div", type_, quotient))
        found.append(instruction(f"{sign}rem", type_, remainder))
    return found


def nearest(f, number):
    """The bits of the float nearest to an int, a Fraction or a float."""
    if isinstance(number, float):
        return f.encode(number)
    scale = 2 * f.precision + number.denominator.bit_length()
    whole, rest = divmod(abs(number.numerator) << scale, number.denominator)
    return f.round(number < 0, 2 * whole + bool(rest), -scale - 1)


def _divide(x, y):
    return x / y if y else x * math.copysign(math.inf, y)


def _fma(x, y, z):
    if not (math.isfinite(x) and math.isfinite(y)):
        return x * y + z
    if not math.isfinite(z):
        return z
    return (Fraction(x) * Fraction(y) + Fraction(z)) or x * y + z


def _whole(function):
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _extreme(choose, nan_wins):
    def compute(x, y):
        numbers = [v for v in (x, y) if v == v]
        if len(numbers) <= nan_wins:
            return math.nan
        return choose(numbers, key=lambda v: (v, math.copysign(1, v)))

    return compute


def _half_away(x):
    return math.floor(abs(Fraction(x)) + Fraction(1, 2))


def _fmod(x, y):
    return math.fmod(x, y) if y and math.isfinite(x) else math.nan


# Python's floats are f64, so for the narrower types these round twice. With over twice the digits,
# that does no harm.
_FLOAT_INSTRUCTIONS = {
    **{"fadd": operator.add, "fsub": operator.sub, "fmul": operator.mul, "fdiv": _divide},
    "fneg": operator.neg,
}
_FLOAT_INTRINSICS = {
    "sqrt": (1, lambda x: math.sqrt(x) if x >= 0 else math.nan),
    "fabs": (1, abs),
    "fma": (3, _fma),
    **{f.__name__: (1, _whole(f)) for f in (math.floor, math.ceil, math.trunc)},
    "roundeven": (1, _whole(round)),
    "round": (1, _whole(_half_away)),
    **{"minimumnum": (2, _extreme(min, False)), "maximumnum": (2, _extreme(max, False))},
    **{"minimum": (2, _extreme(min, True)), "maximum": (2, _extreme(max, True))},
}


@cache
def _decoder(lane):
    return cache(FORMATS[lane].decode)


@cache
def float_operations(type_):
    lane = lanes(type_)[1]
    f, decode, flag = FORMATS[lane], _decoder(lane), _like(type_, "i1")

    def rounded(function):
        return lambda *raw: nearest(f, function(*map(decode, raw)))

    def comparison(relation, unordered):
        return lambda x, y: (
            unordered if f.is_nan(x) or f.is_nan(y) else relation(decode(x), decode(y))
        )

    def copysign(x, y):
        return None if f.is_nan(y) else f.encode(math.copysign(decode(x), decode(y)))

    found = [instruction(name, type_, rounded(g)) for name, g in _FLOAT_INSTRUCTIONS.items()]
    found += [
        intrinsic(name, [type_] * count, type_, rounded(function))
        for name, (count, function) in _FLOAT_INTRINSICS.items()
    ]
    found.append(intrinsic("copysign", [type_] * 2, type_, copysign))
    conditions = {"ord": lambda x, y: True, "uno": lambda x, y: False}
    conditions |= {order + name: g for name, g in _RELATIONS.items() for order in "ou"}
    return found + [
        instruction(f"fcmp {name}", type_, comparison(relation, name[0] == "u"), flag)
        for name, relation in conditions.items()
    ]


def float_remainder(type_):
    f = FORMATS[type_]
    return instruction("frem", type_, lambda x, y: f.encode(_fmod(f.decode(x), f.decode(y))))


@cache
def conversions(type_, to):
    (_, old), (_, new) = lanes(type_), lanes(to)
    have, want = bit_width(old), bit_width(new)
    if old in FORMATS and new in FORMATS:
        name, decode = "fpext" if want > have else "fptrunc", _decoder(old)
        return [cast(name, type_, to, lambda x: FORMATS[new].encode(decode(x)))] * (have != want)
    if new in FORMATS:
        return [
            cast(f"{sign}itofp", type_, to, lambda x, read=read: nearest(FORMATS[new], read(x)))
            for sign, (read, _, _) in _readers(have).items()
        ]
    if old not in FORMATS:
        if want <= have:
            return [cast("trunc", type_, to, int)] * (have != want)
        return [cast("zext", type_, to, int), cast("sext", type_, to, lambda x: signed(x, have))]
    found, decode = [], _decoder(old)
    for sign, (_, least, most) in _readers(want).items():

        def saturated(x, least=least, most=most):
            return 0 if math.isnan(decode(x)) else int(max(least, min(most, decode(x))))

        def exact(x, least=least, most=most):
            return int(decode(x)) if least - 1 < decode(x) < most + 1 else None

        found.append(cast(f"fpto{sign}i", type_, to, exact))
        found.append(intrinsic(f"fpto{sign}i.sat", [type_], to, saturated))
    return found
