"""What PTX's register-to-register instructions give, written from the manual."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Final

from tools.fuzz.ptx.floats import FORMATS, Arithmetic, Exact

BITS: Final = {kind + str(n): n for kind in "bus" for n in (8, 16, 32, 64)}
BITS.update({name: f.bits for name, f in FORMATS.items()}, pred=1, f16x2=32, bf16x2=32)


@dataclass(frozen=True)
class Meaning:
    result: str
    sources: list[str]
    """Types. An operand of a signed type comes as a number, and any other as its bits."""
    compute: Callable[..., Any]
    """The result is cut to the width of its register."""


def wrapped(value: int, type_: str) -> int:
    least, most = limits(type_)
    return (value - least) % (most - least + 1) + least


def limits(type_: str) -> tuple[int, int]:
    least = -(1 << BITS[type_] - 1) if type_[0] == "s" else 0
    return least, least + (1 << BITS[type_]) - 1


def _clamped(value: float, type_: str) -> int:
    least, most = limits(type_)
    return int(max(least, min(most, value)))


@cache
def meaning(opcode: str) -> Meaning:
    op, *words = opcode.split(".")
    types = [word for word in words if word in BITS]
    mods = frozenset(words) - set(types)
    if op in _FAMILIES:
        return _FAMILIES[op](op, mods, *types)
    return (_float if "f" in types[0] else _integer)(op, mods, types[0])


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def _integer(op: str, mods: frozenset[str], t: str) -> Meaning:
    n = BITS[t]
    ones = (1 << n) - 1

    def amount(k: int) -> int:
        return min(k, 32) if "clamp" in mods else k % 32

    def extract(a: int, start: int, length: int) -> int:
        start, length = start % 256, length % 256
        return extend(a >> start, length)

    def extend(a: int, length: int) -> int:
        a %= 1 << length
        return a - (1 << length) if t[0] == "s" and length and a >> length - 1 else a

    def insert(a: int, b: int, start: int, length: int) -> int:
        field = (1 << length % 256) - 1 << start % 256
        return b & ~field | a << start % 256 & field

    def find(a: int) -> int:
        place = (~a if a < 0 else a).bit_length() - 1
        return n - 1 - place if "shiftamt" in mods and place >= 0 else place

    def funnel(a: int, b: int, k: int) -> int:
        return (b << 32 | a) >> (32 - amount(k) if "l" in mods else amount(k))

    def product(a: int, b: int) -> int:
        if op.endswith("24"):
            return wrapped(extend(a, 24) * extend(b, 24) >> 16 * ("hi" in mods), t)
        return a * b >> n * ("hi" in mods)

    def permute(a: int, b: int, c: int) -> int:
        selector = next((_PERMUTATIONS[mod][c % 4] for mod in mods), c)
        result = 0
        for at in range(4):
            nibble = selector >> 4 * at
            byte = (b << 32 | a) >> 8 * (nibble % 8) & 255
            result |= (255 * (byte >> 7) if nibble & 8 else byte) << 8 * at
        return result

    def look_up(a: int, b: int, c: int, table: int) -> int:
        rows = (row for row in range(8) if table >> row & 1)
        return sum((a if k & 4 else ~a) & (b if k & 2 else ~b) & (c if k & 1 else ~c) for k in rows)

    # The types of the result and of the operands: "t" is the instruction's, and "w" is "t" unless
    # it is `.wide`.
    signature, compute = {
        **{name: ("t t t", getattr(operator, f"__{name}__")) for name in _OPERATORS},
        **dict.fromkeys(("mul", "mul24"), ("w t t", product)),
        **{name: ("w t t w", lambda a, b, c: product(a, b) + c) for name in ("mad", "mad24")},
        "sad": ("t t t t", lambda a, b, c: abs(a - b) + c),
        "div": ("t t t", _quotient),
        "rem": ("t t t", lambda a, b: a - b * _quotient(a, b)),
        "min": ("t t t", min),
        "max": ("t t t", max),
        "abs": ("t t", abs),
        "neg": ("t t", operator.neg),
        "not": ("t t", operator.invert),
        "cnot": ("t t", operator.not_),
        "shl": ("t t u32", lambda a, k: a << min(k, n)),
        "shr": ("t t u32", lambda a, k: a >> min(k, n)),
        "shf": ("t t t u32", funnel),
        "popc": ("u32 t", int.bit_count),
        "clz": ("u32 t", lambda a: n - a.bit_length()),
        "bfind": ("u32 t", find),
        "brev": ("t t", lambda a: int(f"{a:0{n}b}"[::-1], 2)),
        "bfe": ("t t u32 u32", extract),
        "bfi": ("t t t u32 u32", insert),
        "szext": ("t t u32", lambda a, k: extend(a, amount(k))),
        "bmsk": ("t u32 u32", lambda start, k: insert(ones, 0, amount(start), amount(k))),
        "prmt": ("t t t t", permute),
        "lop3": ("t t t t u8", look_up),
    }[op]
    names = {"t": t, "w": f"{t[0]}{2 * n}" if "wide" in mods else t}
    result, *sources = (names.get(name, name) for name in signature.split())
    if "sat" in mods:
        return Meaning(result, sources, lambda *operands: _clamped(compute(*operands), t))
    return Meaning(result, sources, compute)


_OPERATORS: Final = ("add", "sub", "and", "or", "xor")
_PERMUTATIONS: Final = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _dot(op: str, mods: frozenset[str], left: str, right: str) -> Meaning:
    count = int(op[2])
    width, first = 32 // count, 16 * ("hi" in mods)

    def compute(a: int, b: int, total: int) -> int:
        for at in range(count):
            x = wrapped(a >> width * at, f"{left[0]}{width}")
            total += x * wrapped(b >> first + 8 * at, f"{right[0]}8")
        return total

    return Meaning("b32", ["b32"] * 3, compute)


def _reader(type_: str, ftz: bool) -> Callable[[int], Any]:
    return (lambda raw: FORMATS[type_].decode(raw, ftz)) if type_ in FORMATS else int


def _writer(type_: str, mods: frozenset[str], ftz: bool) -> Callable[[Exact], int]:
    f, mode = FORMATS[type_], min(mods & {"rn", "rz", "rm", "rp"}, default="rn")
    one = f.encode(1.0)

    def write(exact: Exact) -> int:
        raw = f.encode(exact, mode, ftz)
        if "sat" in mods:
            return 0 if raw > f.infinity else min(raw, one)  # NaNs and negative numbers are greater
        return 0 if "relu" in mods and raw & f.sign else raw

    return write


def _float(op: str, mods: frozenset[str], t: str) -> Meaning:
    lane, exact = t.removesuffix("x2"), getattr(Arithmetic(mods), op)
    read, write = _reader(lane, "ftz" in mods), _writer(lane, mods, "ftz" in mods)

    @lru_cache(maxsize=256)
    def scalar(*operands: int) -> int:
        return write(exact(*map(read, operands)))

    def pair(*operands: int) -> int:
        return sum(scalar(*(x >> at & 0xFFFF for x in operands)) << at for at in (0, 16))

    return Meaning(t, [t] * (exact.__code__.co_argcount - 1), scalar if lane == t else pair)


_WHOLE: Final = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}


def _convert(op: str, mods: frozenset[str], to: str, source: str) -> Meaning:
    if to.endswith("x2"):
        half = _convert(op, mods, to[:-2], source).compute
        return Meaning(to, [source] * 2, lambda high, low: half(high) << 16 | half(low))
    read = _reader(source, "ftz" in mods and source == "f32")
    whole = next((_WHOLE[mod] for mod in mods & _WHOLE.keys()), None)
    write = _writer(to, mods, "ftz" in mods and to == "f32") if to in FORMATS else None

    def compute(raw: int) -> int:
        x = read(raw)
        if whole and math.isfinite(x):
            x = math.copysign(whole(x), x)
        if write:
            return write(x)
        if math.isnan(x):
            return wrapped(1 << BITS[to] - 1, to) if 64 in (BITS[to], BITS[source]) else 0
        return _clamped(x, to) if whole or "sat" in mods else wrapped(x, to)

    return Meaning(to, [source], compute)


_RELATIONS: Final = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RELATIONS.update(lo=operator.lt, ls=operator.le, hi=operator.gt, hs=operator.ge)
_RELATIONS.update({f"{name}u": relation for name, relation in _RELATIONS.items()})
_RELATIONS.update(num=lambda a, b: True, nan=lambda a, b: False)


def _compare(op: str, mods: frozenset[str], *types: str) -> Meaning:
    (name,), t = mods & _RELATIONS.keys(), types[-1]
    read, relation = _reader(t, "ftz" in mods), _RELATIONS[name]
    result = "pred" if op == "setp" else types[0]
    true = FORMATS[result].encode(1.0) if result in FORMATS else -1

    def test(a: int, b: int) -> bool:
        x, y = read(a), read(b)
        return name.endswith(("u", "nan")) if math.isnan(x) or math.isnan(y) else relation(x, y)

    holds = test if t in FORMATS else relation
    if joint := mods & {"and", "or", "xor"}:
        join = getattr(operator, f"__{min(joint)}__")
        return Meaning(result, [t, t, "pred"], lambda a, b, c: true * join(holds(a, b), c))
    return Meaning(result, [t, t], holds if op == "setp" else lambda a, b: true * holds(a, b))


def _classify(op: str, mods: frozenset[str], t: str) -> Meaning:
    f, (name,) = FORMATS[t], mods
    holds = {
        "finite": lambda size: size < f.infinity,
        "infinite": lambda size: size == f.infinity,
        "number": lambda size: size <= f.infinity,
        "notanumber": lambda size: size > f.infinity,
        "normal": lambda size: size == 0 or f.least_normal <= size < f.infinity,
        "subnormal": lambda size: 0 < size < f.least_normal,
    }[name]
    return Meaning("pred", [t], lambda raw: holds(raw & ~f.sign))


def _select_by_sign(op: str, mods: frozenset[str], t: str, by: str) -> Meaning:
    read = _reader(by, "ftz" in mods)
    return Meaning(t, [t, t, by], lambda a, b, c: a if read(c) >= 0 else b)


_FAMILIES: Final[dict[str, Callable[..., Meaning]]] = {
    "mov": lambda op, mods, t: Meaning(t, [t], int),
    "selp": lambda op, mods, t: Meaning(t, [t, t, "pred"], lambda a, b, c: a if c else b),
    "slct": _select_by_sign,
    "cvt": _convert,
    "set": _compare,
    "setp": _compare,
    "testp": _classify,
    "dp2a": _dot,
    "dp4a": _dot,
}


def update(op: str, t: str) -> Callable[..., int]:
    """What `atom` and `red` store, given the old value and their operands."""
    special = {
        "exch": lambda old, new: new,
        "cas": lambda old, wanted, new: new if old == wanted else old,
        "inc": lambda old, most: 0 if old >= most else old + 1,
        "dec": lambda old, most: most if old == 0 or old > most else old - 1,
    }
    return special.get(op) or meaning(f"{op}.{t}").compute
