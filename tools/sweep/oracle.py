"""What the PTX manual says that a form gives. It shares no code with gass.

The common instructions are the fuzzer's, in `tools.fuzz.ptx.meanings`. The rest are here, and in
`video` and `bounds`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Final, NamedTuple

from tools.fuzz.ptx.floats import FORMATS
from tools.fuzz.ptx.meanings import BITS, meaning, update, wrapped
from tools.sweep import bounds, video
from tools.sweep.forms import MARK, Form
from tools.sweep.types import BYTE_FLOATS, differ_in_nans_alone, lanes_of, register_bits

Result = int | Callable[[int], bool] | None
"""The bits, a test for the bits that will do, or None if any will."""

_PADDING_NAN: Final = 0x7FF7
_TERM: Final = re.compile(r"\[.*?\]|[^\s,|{}]+")


class _Statement(NamedTuple):
    name: str
    targets: list[str]
    sources: list[str]


class _UnknownError(Exception):
    pass


def allows(right: int | Callable[[int], bool], type_: str, bits: int) -> bool:
    if callable(right):
        return right(bits)
    return differ_in_nans_alone("b64" if type_[0] in "us" else type_, *_cut(type_, right, bits))


def _cut(type_: str, *values: int) -> list[int]:
    return [value % (1 << register_bits(type_)) for value in values]


@cache
def _statements(program: str) -> list[_Statement]:
    statements = []
    for text in program.split("; "):
        name, _, rest = text.partition(" ")
        first = re.match(r"\{.*?\}|[^,]*", rest)
        split = first.end() if first and not rest.startswith("[") else 0
        sources = [term for term in _TERM.findall(rest[split:]) if term[0] != "["]
        statements.append(_Statement(name, _TERM.findall(rest[:split]), sources))
    return statements


def outputs(form: Form, inputs: Sequence[int]) -> list[Result] | None:
    """What one thread writes, or None if the oracle does not know."""
    thread, given, written = _Thread(), iter(inputs), []
    registers: dict[str, Result] = {}

    def read(term: str) -> int:
        if MARK.search(term):
            return next(given) ^ (term[0] == "!")
        if isinstance(value := registers.get(term), int):
            return value
        if not term.lstrip("-").isdigit():  # an address, or a special register
            raise _UnknownError
        return int(term)

    try:
        for statement in _statements(form.program):
            results = thread.run(statement, [*map(read, statement.sources)])
            for target, result in zip(statement.targets, results):
                registers[target] = result
                written += [result] * (target[0] == "=")
    except _UnknownError:
        return None
    return written


class _Thread:
    """The state besides registers: the carry flag, 16 bytes of memory, and an mbarrier."""

    def __init__(self) -> None:
        self.carry = self.memory = 0
        self.expected = self.pending = self.in_transit = self.phase = 0

    def run(self, statement: _Statement, values: list[int]) -> Sequence[Result]:
        op, *words = statement.name.split(".")
        type_ = words[-1] if words else ""
        if op in ("ld", "st", "atom", "red"):
            return self._access(op, words, values, len(statement.targets))
        if op == "mbarrier":
            return [self._mbarrier(words[0], words, values)]
        if "cc" in words or op in ("addc", "subc", "madc"):
            return [self._carrying(op, words, values)]
        if op in video.OPCODES:
            return [video.result(statement.name, statement.targets + statement.sources, values)]
        if "approx" in words or "full" in words:
            return [bounds.test(op, "ftz" in words, "full" in words, type_, values)]
        if op == "mov":
            return _regrouped(values, lanes_of(type_)[2], len(statement.targets))
        if op == "createpolicy":
            return [0]
        if op == "lop3" and len(words) > 1:
            result = _common("lop3.b32", values)
            return [result, _common(f"{words[0]}.pred", [result % (1 << 32) != 0, values[-1]])]
        if op in ("set", "setp"):
            return _compare(op, words, values)
        return [_compute(op, words, values)]

    def _carrying(self, op: str, words: list[str], values: list[int]) -> int:
        """As nvcc relies on, the flag that a subtraction reads and leaves is "no borrow"."""
        bits = BITS[words[-1]]
        if op.startswith("mad"):
            values = [_common(f"mul.{words[0]}.{words[-1]}", values[:2]), values[2]]
        a, b = (value % (1 << bits) for value in values)
        subtracts = op.startswith("sub")
        total = a + (~b % (1 << bits) if subtracts else b) + (self.carry if op[3:] else subtracts)
        self.carry = total >> bits if "cc" in words else self.carry
        return total

    def _mbarrier(self, action: str, words: list[str], values: list[int]) -> int:
        """The opaque state that an arrival gives is, here, the count that was pending."""
        if action.endswith("wait"):
            return self.phase % 2 != values[0]
        if action == "pending_count":
            return values[0]
        if action == "init":
            self.expected = self.pending = values[0]
        before, count = self.pending, 0
        if "expect_tx" in words or "complete_tx" in words:
            self.in_transit += values.pop() * (-1 if action == "complete_tx" else 1)
        if action.startswith("arrive"):
            count = values[0] if values else 1
        self.pending -= count
        self.expected -= count * (action == "arrive_drop")
        if self.pending == self.in_transit == 0:
            self.pending, self.phase = self.expected, self.phase + 1
        return before

    def _access(self, op: str, words: list[str], values: list[int], count: int) -> list[int]:
        type_, values = words[-1], values[: len(values) - ("L2::cache_hint" in words)]
        bits, count = math.prod(lanes_of(type_)[1:]), count or len(values)
        old = [self.memory >> at * bits & (1 << bits) - 1 for at in range(count)]
        if op == "ld":
            return [wrapped(x, type_) if type_[0] == "s" else x for x in old]
        if "cas" in words:
            values = [values[1] if old[0] == values[0] else old[0]]
        elif op != "st" and "exch" not in words:
            name = next(word for word in words if word in _UPDATES)
            flushes = type_ == "f32" and ("global" in words or count > 1)
            compute = update(f"{name}.ftz" if flushes else name, type_)
            values = [compute(*_typed(pair, [type_] * 2)) for pair in zip(old, values)]
        for at, (was, value) in enumerate(zip(old, values)):
            self.memory += value % (1 << bits) - was << at * bits
        return old


_UPDATES: Final = ("and", "or", "xor", "add", "inc", "dec", "min", "max")


def _regrouped(values: list[int], bits: int, count: int) -> list[int]:
    whole = sum(value << at * bits // len(values) for at, value in enumerate(values))
    return [whole >> at * bits // count & (1 << bits // count) - 1 for at in range(count)]


def _typed(values: Sequence[int], types: Sequence[str]) -> list[int]:
    return [wrapped(value, type_) for value, type_ in zip(values, types)]


def _common(name: str, values: Sequence[int]) -> int:
    try:
        found = meaning(name)
    except (KeyError, IndexError, AttributeError):
        raise _UnknownError from None
    return int(found.compute(*_typed(values, found.sources)))


def _by_lane(compute: Callable[[list[int]], int], values: list[int], bits: int = 16) -> int:
    mask = (1 << bits) - 1
    return sum(
        compute([x >> at & mask for x in values]) % (1 << 16) << to
        for at, to in ((0, 0), (bits, 16))
    )


def _compare(op: str, words: list[str], values: list[int]) -> list[int]:
    join = next((word for word in words if word in ("and", "or", "xor")), "")
    type_, paired = words[-1].removesuffix("x2"), words[-1].endswith("x2")
    name = f"setp.{words[0]}{'.ftz' * ('ftz' in words)}.{type_}"
    tests = [_common(name, [x >> at for x in values[:2]]) for at in (0, 16)[: 1 + paired]]
    tests += [1 - tests[0]] * (not paired)
    tests = [_common(f"{join}.pred", [test, values[2]]) if join else test for test in tests]
    if op == "setp":
        return tests
    lane = words[-2].removesuffix("x2")
    true = FORMATS[lane].encode(1.0) if lane in FORMATS else 0xFFFF if paired else -1
    return [tests[0] * true | (tests[1] * true << 16 if paired else 0)]


def _compute(op: str, words: list[str], values: list[int]) -> Result:
    type_ = words[-1]
    if op == "cvt":
        return _convert(words, values)
    if type_.endswith("x2"):
        scalar = [*words[:-1], type_[:-2]]
        return _by_lane(lambda lanes: _scalar(op, scalar, lanes), values)
    if type_ == "f64":
        words = [word for word in words if word != "ftz"]
    if op in ("div", "rem") and type_[0] != "f" and values[1] == 0:
        return None
    if op in ("bfe", "bfi") and max(values[-2:]) > 255:  # "restricted to the 8-bit value range"
        return None
    return _scalar(op, words, values)


def _scalar(op: str, words: list[str], values: list[int]) -> int:
    name, type_ = ".".join((op, *words)), words[-1]
    if op == "fns":
        return _nth_set_bit(values[0], values[1], wrapped(values[2], "s32"))
    if "oob" in words and _PADDING_NAN in (value % 0x8000 for value in values[:2]):
        return 0
    if "xorsign" in words:
        sign = FORMATS[type_].sign
        return _common(name, [x & ~sign for x in values]) | (values[0] ^ values[1]) & sign
    result = _common(name, values)
    return max(result, 0) if "relu" in words else result


def _nth_set_bit(mask: int, base: int, offset: int) -> int:
    places = range(base, -1, -1) if offset < 0 else range(base, 32 if offset else base + 1)
    found = [place for place in places if mask >> place & 1][max(abs(offset), 1) - 1 :]
    return found[0] if found else -1


def _convert(words: list[str], values: list[int]) -> Result:
    if "pack" in words:
        least = -(1 << (bits := int(words[2][1:])) - 1) * (words[2][0] == "s")
        a, b = (min(max(wrapped(x, "s32"), least), least + (1 << bits) - 1) for x in values[:2])
        return (sum(values[2:]) << bits | a % (1 << bits)) << bits | b % (1 << bits)
    *mods, to, source = words
    (to, count, to_bits), (source, packed, bits) = lanes_of(to), lanes_of(source)
    if packed > 1:
        values = [values[0] >> bits, values[0] % (1 << bits)]
    convert = _to_tensor_float if words[-2] == "tf32" else _convert_lane
    lanes = [convert(mods, to, source, value) for value in values[::-1]]
    return sum(lane << at * to_bits for at, lane in enumerate(lanes[:count]))


def _convert_lane(mods: list[str], to: str, source: str, raw: int) -> int:
    if to in BYTE_FLOATS or source in BYTE_FLOATS:
        x = (BYTE_FLOATS.get(source) or FORMATS[source]).decode(raw)
        return (BYTE_FLOATS.get(to) or FORMATS[to]).encode(0.0 if "relu" in mods and x <= 0 else x)
    result = _common(".".join(("cvt", *mods, to, source)), [raw])
    return _finite(result, to, 1) if "satfinite" in mods else result


def _finite(raw: int, type_: str, step: int) -> int:
    return raw - step * (raw & ~FORMATS[type_].sign == FORMATS[type_].infinity)


def _to_tensor_float(mods: list[str], to: str, source: str, raw: int) -> int:
    """Ten bits of the fraction stay. Rounding up carries into the exponent as it should."""
    if math.isnan(FORMATS["f32"].decode(raw)):
        return FORMATS["f32"].nan
    kept, rest = divmod(0 if "relu" in mods and raw >> 31 else raw, 1 << 13)
    kept += {"rz": False, "rna": rest >= 1 << 12, "rn": rest + kept % 2 > 1 << 12}[mods[0]]
    return _finite(kept << 13, "f32", 1 << 13) if "satfinite" in mods else kept << 13
