"""PTX's warp-wide matrix instructions: `mma`, `wmma`, and the moves that feed them.

`mma` exposes the layout that the tensor cores use (see `gass.ir.fragments`). `wmma` hides it, and
has larger shapes: each of those is cut into several `mma`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Final, NamedTuple

from gass.errors import CompileError
from gass.frontend import expansions
from gass.frontend.emitter import Emitter, i32
from gass.frontend.ptx.lowering import quad_pairs
from gass.frontend.ptx.lowering.memory import space_of
from gass.frontend.ptx.use import Argument, Use, lowers
from gass.ir.fragments import TILE_ROWS, Corner, Fragment
from gass.isa.operands import Operand

Words = list[Operand]
ANY_NUMBER: Final = (1, 1024)
"""Intrinsics spell out the members of a vector as operands of their own."""


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"


class _Family(NamedTuple):
    """Types of factor that multiply in the same way."""

    accumulators: tuple[str, ...]
    mma: dict[str, int]
    """The shapes, largest first, and the generation that brought each."""
    wmma: tuple[str, ...] = ()


_SQUARE_OR_OBLONG: Final = ("m16n16k16", "m32n8k16", "m8n32k16")
_FAMILIES: Final = {
    "f16": _Family(("f16", "f32"), {"m16n8k16": 80, "m16n8k8": 75}, _SQUARE_OR_OBLONG),
    "bf16": _Family(("f32",), {"m16n8k16": 80, "m16n8k8": 80}, _SQUARE_OR_OBLONG),
    "tf32": _Family(("f32",), {"m16n8k8": 80, "m16n8k4": 80}, ("m16n16k8",)),
    "f64": _Family(
        ("f64",), {"m16n8k16": 90, "m16n8k8": 90, "m16n8k4": 90, "m8n8k4": 80}, ("m8n8k4",)
    ),
    **dict.fromkeys(("e4m3", "e5m2"), _Family(("f16", "f32"), {"m16n8k32": 89, "m16n8k16": 89})),
    **dict.fromkeys(
        ("s8", "u8"),
        _Family(("s32",), {"m16n8k32": 80, "m16n8k16": 80, "m8n8k16": 75}, _SQUARE_OR_OBLONG),
    ),
    **dict.fromkeys(
        ("s4", "u4"),
        _Family(("s32",), {"m16n8k64": 80, "m16n8k32": 80, "m8n8k32": 75}, ("m8n8k32",)),
    ),
    "b1": _Family(("s32",), {"m16n8k256": 80, "m16n8k128": 80, "m8n8k128": 75}, ("m8n8k128",)),
}
WMMA_SHAPES: Final = sorted({shape for family in _FAMILIES.values() for shape in family.wmma})
BITS: Final = {
    **{"f64": 64, "f32": 32, "s32": 32, "tf32": 32, "f16": 16, "bf16": 16},
    **{"e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "b1": 1},
}
_F16_FACTOR_WORDS: Final = 8
"""A `wmma` factor of f16 has this many registers whatever its shape: a smaller one repeats."""
_SHAPE: Final = re.compile(r"m(\d+)n(\d+)k(\d+)")
_LAYOUTS: Final = ("row", "col")
TOGETHER: Final = "sync aligned"
"""What PTX writes on the instructions that a whole warp must reach at once."""


# Reading an instruction


def _parse_shape(text: str) -> Shape:
    return Shape(*map(int, re.findall(r"\d+", text)))


def shape_of(use: Use) -> Shape:
    match = _SHAPE.search(use.name)
    use.require(match and use.flag(match[0]))
    return _parse_shape(match[0] if match else "")


def element_types(use: Use) -> list[str]:
    names = [name for name in use.name.split(".") if name in BITS]
    use.require(set(use.all_types()) <= set(names))
    for name in names:
        use.flag(name)
    return names


def flattened(use: Use) -> list[Argument]:
    return [x for arg in use.arguments for x in (arg if isinstance(arg, list) else [arg])]


def _take(use: Use, pending: list[Argument], words: int, type_: str = "") -> Words:
    """Remove a fragment's registers from the front of `pending`."""
    count = words // 2 if type_ == "f64" else words
    _require_operands(use, len(pending) >= count)
    values = [use.value(pending.pop(0), "f64" if type_ == "f64" else "i32") for _ in range(count)]
    return [word for value in values for word in use.e.unpack(value, "i32")]


def _require_operands(use: Use, condition: bool) -> None:
    if not condition:
        raise CompileError(f"wrong number of operands for '{use.name}'")


def _given(use: Use, words: Words, type_: str) -> Words:
    return use.e.regroup(words, ["f64"]) if type_ == "f64" else words


# Multiplying


@dataclass(frozen=True, slots=True)
class _Mma:
    shape: Shape
    total: str
    """The type in which it accumulates."""
    a: str
    b: str
    options: tuple[str, ...]

    def fragments(self) -> tuple[Fragment, Fragment, Fragment]:
        (m, n, k), bits = self.shape, BITS[self.a]
        total = Fragment.accumulator(m, n, BITS[self.total])
        return Fragment.factor(m, k, bits), Fragment.factor(n, k, bits), total

    def emit(self, e: Emitter, a: Words, b: Words, c: Words) -> Words:
        if (steps := _emulation(e, self, a, b)) is None:
            name = ".".join(("mma", str(self.shape), self.total, self.a, self.b, *self.options))
            return e.emit(name, ["i32"] * len(c), [*a, *b, *c])
        # A sum saturates once, at its end. The products alone are too small to overflow.
        total: Words = [i32(0)] * len(c) if "sat" in self.options else c
        for step, left, right in steps:
            total = step.emit(e, left, right, total)
        if "sat" in self.options:
            return [expansions.saturating(e, "sadd", x, y) for x, y in zip(total, c)]
        return total


def _emulation(e: Emitter, p: _Mma, a: Words, b: Words) -> list[tuple[_Mma, Words, Words]] | None:
    """The `mma`s that add up to `p`, where the tensor cores have lost it or never had it.

    The order of a sum is free, so each takes half of the elements of every register.
    """
    lost = not e.target.has_narrow_mma
    if lost and "xor" in p.options:
        both = replace(p, options=("and",))
        return [(both, a, [*map(e.invert, b)]), (both, [*map(e.invert, a)], b)]
    if lost and BITS[p.a] == 4:
        wider, split = replace(p, a=f"{p.a[0]}8", b=f"{p.b[0]}8"), _nibbles_as_bytes
    elif p.a[0] == "e" and (lost or p.shape.k == 16):
        wider, split = replace(p, a="f16", b="f16"), _bytes_as_halves
    else:
        return None
    wider = replace(wider, shape=p.shape._replace(k=p.shape.k // 2))
    left, right = (zip(*(split(e, x, t) for x in words)) for words, t in ((a, p.a), (b, p.b)))
    return [(wider, list(x), list(y)) for x, y in zip(left, right)]


def _nibbles_as_bytes(e: Emitter, word: Operand, type_: str) -> Words:
    halves = [e.op("and", e.shift("lshr", word, by), 0x0F0F0F0F) for by in (0, 4)]
    if type_ == "u4":
        return halves
    return [e.op("or", x, e.op("mul", e.op("and", x, 0x08080808), 30)) for x in halves]


def _bytes_as_halves(e: Emitter, word: Operand, type_: str) -> Words:
    name = f"cvt.rn.f16x2.{type_}x2"
    return [e.bits(Use(e, name, [pair]).apply()[0]) for pair in e.unpack(word, "i16")]


def _converted(e: Emitter, words: Words, source: str, to: str) -> Words:
    """An accumulator of f16 as one of f32, or the other way."""
    if source == to:
        return words
    values = [e.make("fcvt", to, value) for value in e.regroup(words, [source])]
    return e.regroup(values, ["i32"])


def _read_mma(use: Use) -> tuple[_Mma, str, str]:
    """The `mma`, and the types of its result and its addend."""
    shape, types = shape_of(use), element_types(use)
    if len(types) == 2:
        types[1:1] = "f16", "f16"
    use.require(len(types) == 4)
    d, a, b, c = types
    use.require(a in _FAMILIES and _FAMILIES[a] is _FAMILIES.get(b))
    use.require({c, d} <= set(_FAMILIES[a].accumulators))
    if a == "b1":
        option = use.choice(("xor", "and"))
        use.require(use.flag("popc"))
        use.require_generation(80 if option == "and" else 75)
    elif a == "f64":
        option = use.choice(("rn", "rz", "rm", "rp"), "")
    else:
        option = "sat" if d == "s32" and use.flag("satfinite") else ""
    return _Mma(shape, d if c == d else "f32", a, b, (option,)), d, c


@lowers("mma", sources=ANY_NUMBER, pure=False, implied=TOGETHER)
def _multiply(use: Use) -> Words:
    use.require(".sp" not in use.name)
    layouts = use.choice(_LAYOUTS), use.choice(_LAYOUTS)
    p, result, addend = _read_mma(use)
    if (str(p.shape), p.a) == ("m8n8k4", "f16"):
        return _multiply_by_quad_pairs(use, layouts, result, addend)
    shapes = _FAMILIES[p.a].mma
    use.require(str(p.shape) in shapes and layouts == _LAYOUTS)
    use.require_generation(shapes[str(p.shape)])
    pending = flattened(use)
    a, b = (_take(use, pending, fragment.words, p.a) for fragment in p.fragments()[:2])
    c = _take_addend(use, pending, p, addend)
    return _given(use, _converted(use.e, p.emit(use.e, a, b, c), p.total, result), result)


def _multiply_by_quad_pairs(use: Use, layouts: Sequence[str], result: str, addend: str) -> Words:
    use.require(BITS[result] >= BITS[addend])
    e, pending = use.e, flattened(use)
    factors = [(_take(use, pending, 2), have == along) for have, along in zip(layouts, _LAYOUTS)]
    sums = _take(use, pending, BITS[addend] // 4)
    _require_operands(use, not pending)
    sums = _converted(
        e, sums if result == addend else quad_pairs.as_singles(e, sums), addend, "f32"
    )
    sums = quad_pairs.multiply(e, factors, e.regroup(sums, ["f32"]), result == "f32")
    return _converted(e, sums, "f32", result)


def _take_addend(use: Use, pending: list[Argument], p: _Mma, type_: str) -> Words:
    words = _take(use, pending, replace(p, total=type_).fragments()[2].words, type_)
    _require_operands(use, not pending)
    return _converted(use.e, words, type_, p.total)


# wmma


def _is_turned(shape: Shape) -> bool:
    """A flat result is computed as its transpose, B'A', which suits the tensor cores' shapes."""
    return shape.n > 2 * shape.m


def _register_count(fragment: Fragment, type_: str, role: str) -> int:
    return _F16_FACTOR_WORDS if type_ == "f16" and role in "ab" else fragment.words


def _tiles(fragment: Fragment, words: Sequence[Operand], band: int = 16) -> dict[Corner, Words]:
    size = fragment.tile_words
    corners = fragment.corners(band)
    return {at: list(words[n * size : (n + 1) * size]) for n, at in enumerate(corners)}


def _part(tiles: dict[Corner, Words], fragment: Fragment, top: int, left: int) -> Words:
    return [word for row, column in fragment.corners() for word in tiles[top + row, left + column]]


def _native_shape(use: Use, p: _Mma) -> Shape:
    """The largest `mma` that the target has for a part of `p`."""
    shapes = {_parse_shape(text): since for text, since in _FAMILIES[p.a].mma.items()}
    fitting = {s: since for s, since in shapes.items() if all(x <= y for x, y in zip(s, p.shape))}
    use.require_generation(min(fitting.values()))
    return next(shape for shape, since in fitting.items() if since <= use.e.target.sm)


@lowers("wmma.mma", sources=ANY_NUMBER, pure=False, implied=TOGETHER)
def _multiply_fragments(use: Use) -> Words:
    for _ in "ab":  # loading has dealt with the layouts
        use.choice(_LAYOUTS)
    p, result, addend = _read_mma(use)
    use.require(str(p.shape) in _FAMILIES[p.a].wmma)
    pending = flattened(use)
    a, b = (_take(use, pending, _register_count(f, p.a, "a"), p.a) for f in p.fragments()[:2])
    c = _take_addend(use, pending, p, addend)
    if _is_turned(p.shape):
        p, a, b = replace(p, shape=Shape(p.shape.n, p.shape.m, p.shape.k), a=p.b, b=p.a), b, a
    whole, step = p.fragments(), replace(p, shape=_native_shape(use, p))
    parts = step.fragments()
    left, right, total = _tiles(whole[0], a), _tiles(whole[1], b, TILE_ROWS), _tiles(whole[2], c)
    starts = (range(0, end, by) for end, by in zip(p.shape[::-1], step.shape[::-1]))
    for k, n, m in product(*starts):
        operands = _part(left, parts[0], m, k), _part(right, parts[1], n, k)
        words = step.emit(use.e, *operands, _part(total, parts[2], m, n))
        total |= {(m + r, n + c): tile for (r, c), tile in _tiles(parts[2], words).items()}
    return _given(use, _converted(use.e, _part(total, whole[2], 0, 0), p.total, result), result)


def _fragment_access(use: Use, role: str) -> tuple[str, Fragment, str, Operand, int]:
    """The generic modifiers, the fragment, its type, its address, and its stride when dense."""
    shape, types = shape_of(use), element_types(use)
    use.require(len(types) == 1)
    type_, turned = types[0], _is_turned(shape)
    crosswise = use.choice(_LAYOUTS) == ("row" if role == "b" else "col")
    if role in "ab":
        use.require(type_ in _FAMILIES and str(shape) in _FAMILIES[type_].wmma)
        use.require(BITS[type_] >= 8 or not crosswise)
        use.require_generation(min(_FAMILIES[type_].mma.values()))
        fragment = Fragment.factor(shape[role == "b"], shape.k, BITS[type_])
    else:
        use.require(
            any(type_ in f.accumulators and str(shape) in f.wmma for f in _FAMILIES.values())
        )
        rows, columns = (shape.n, shape.m) if turned else (shape.m, shape.n)
        fragment, crosswise = Fragment.accumulator(rows, columns, BITS[type_]), crosswise ^ turned
    address, space = use.address(0, space_of(use))
    use.require(space in ("generic", "global", "shared"))
    by_rows = role == ("a" if turned else "b")
    mods = f"{space}.{fragment.mod}.{'rows' * by_rows}.{'trans' * crosswise}"
    return mods, fragment, type_, address, fragment.rows if crosswise else fragment.columns


@lowers("wmma.load", sources=(1, 2), pure=False, implied=TOGETHER)
def _load_fragment(use: Use) -> Words:
    role = use.choice(("a", "b", "c"))
    mods, fragment, type_, address, dense = _fragment_access(use, role)
    stride = use.source(1, "i32") if len(use.arguments) == 2 else i32(dense)
    words = use.e.emit(f"load_fragment.{mods}", ["i32"] * fragment.words, [address, stride])
    return _given(use, words * (_register_count(fragment, type_, role) // len(words)), type_)


@lowers("wmma.store", sources=ANY_NUMBER, writes=False, implied=TOGETHER)
def _store_fragment(use: Use) -> None:
    mods, fragment, type_, address, dense = _fragment_access(use, use.choice(("d",)))
    pending = flattened(use)[1:]
    words = _take(use, pending, fragment.words, type_)
    _require_operands(use, len(pending) <= 1)
    stride = use.value(pending[0], "i32") if pending else i32(dense)
    use.e.effect(f"store_fragment.{mods}", address, stride, *words)


# ldmatrix, stmatrix and movmatrix, on matrices of 8 by 8 halves


def _require_halves(use: Use) -> None:
    use.require(use.flag("m8n8") and use.all_types() == ("b16",))


def _matrix_access(use: Use) -> tuple[str, Operand, int]:
    """The generic modifiers, the address, and the number of matrices."""
    _require_halves(use)
    address, space = use.address(0, space_of(use))
    use.require(space in ("generic", "shared"))
    count = int(use.choice(("x1", "x2", "x4"))[1])
    return use.flag("trans"), use.e.cast_address(address, space, "shared"), count


@lowers("ldmatrix", sources=1, pure=False, implied=TOGETHER)
def _ldmatrix(use: Use) -> Words:
    mods, address, count = _matrix_access(use)
    return use.e.emit(f"ldmatrix.{mods}", ["i32"] * count, [address])


@lowers("stmatrix", sources=(2, 5), writes=False, implied=TOGETHER)
def _stmatrix(use: Use) -> None:
    use.require_generation(90)
    mods, address, count = _matrix_access(use)
    pending = flattened(use)[1:]
    _require_operands(use, len(pending) == count)
    use.e.effect(f"stmatrix.{mods}", address, *_take(use, pending, count))


@lowers("movmatrix", sources=1, pure=False, implied=TOGETHER)
def _movmatrix(use: Use) -> Operand:
    _require_halves(use)
    use.require(use.flag("trans"))
    return use.e.op("movmatrix", use.source(0, "i32"))
