"""The rows for the tensor cores, whose operands depend on the shape and the types.

Their inputs are small whole numbers, so that no sum depends on the order of its terms.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import product
from typing import Final

_BITS: Final = {"f64": 64, "f32": 32, "s32": 32, "tf32": 32, "f16": 16, "bf16": 16, "b1": 1}
_BITS.update(e4m3=8, e5m2=8, s8=8, u8=8, s4=4, u4=4)
# The factors that go together, their accumulators, and the modifiers before and after the types.
_FAMILIES: Final = [
    ("f16", "f16 f32", "", ""),
    ("bf16", "f32", "", ""),
    ("tf32", "f32", "", ""),
    ("f64", "f64", "", "<round?>"),
    ("e4m3 e5m2", "f16 f32", "", ""),
    ("s8 u8", "s32", "<satfinite?>", ""),
    ("s4 u4", "s32", "<satfinite?>", ""),
    ("b1", "s32", "", "<xor|and>.popc"),
]
_MMA_SHAPES: Final = [f"m{m}n8k{1 << k}" for m in (8, 16) for k in range(2, 9)]
_WMMA_SHAPES: Final = ["m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8"]
_WMMA_SHAPES += ["m8n8k4", "m8n8k32", "m8n8k128"]


def _sizes(shape: str) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", shape)]


def _words(type_: str, elements: int, lanes: int = 32) -> int:
    return elements * _BITS[type_] // lanes // max(_BITS[type_], 32)


def _held(sign: str, type_: str, count: int) -> str:
    """Registers full of this type. Of floats, `%1` asks for the small whole numbers."""
    packed = {"f16": "f16x2", "bf16": "bf16x2", "e4m3": "e4m3x4", "e5m2": "e5m2x4", "tf32": "f32"}
    name = "b32" if type_[0] in "su" or type_ == "b1" else packed.get(type_, type_) + "%1"
    return f"{sign}{name}*{count}"


def _types() -> Iterator[tuple[str, str, str, str, str, str]]:
    for factors, totals, before, after in _FAMILIES:
        for a, b, c, d in product(*[factors.split()] * 2, *[totals.split()] * 2):
            yield d, a, b, c, before, after


def _mma() -> Iterator[str]:
    for shape, (d, a, b, c, before, after) in product(_MMA_SHAPES, _types()):
        (m, n, k), lanes = _sizes(shape), 8 if (shape, a) == ("m8n8k4", "f16") else 32
        parts = zip("=???", (d, a, b, c), (m * n, m * k, n * k, m * n))
        held = [_held(sign, type_, _words(type_, size, lanes)) for sign, type_, size in parts]
        if k * _BITS[a] <= (1024 if a == "f64" else 256) and "*0" not in "".join(held):
            name = f"mma.sync.aligned.{shape}<row|col><row|col>{before}.{d}.{a}.{b}.{c}{after}"
            yield f"{name} {', '.join(held)}"


def _wmma() -> Iterator[str]:
    """A fragment's layout is the compiler's own, so each product goes from memory to memory."""
    for shape, (d, a, b, c, saturates, after) in product(_WMMA_SHAPES, _types()):
        m, n, k = _sizes(shape)
        counts = [8 if a == "f16" else _words(a, size * k) for size in (m, n)]
        counts += [_words(type_, m * n) for type_ in (c, d)]
        if a != b or a[0] == "e" or not all(0 < count <= 8 for count in counts):
            continue
        if (a == "f64") != (shape == "m8n8k4"):
            continue
        file = "d" if a == "f64" else "r"
        ra, rb, rc, rd = (
            f"{{{', '.join(f'{file}{8 * at + i}' for i in range(count))}}}"
            for at, count in enumerate(counts)
        )
        types = f"{d}.{c}" if a == "f16" else f"{d}.{a}.{b}.{c}"
        operation, rounding = (after, "") if a == "b1" else ("", after)
        for left, right in product(("row", "col"), repeat=2):
            how = f"sync.aligned.{shape}"
            yield (
                f"{_fill(a)}; wmma.load.a.{how}.{left}<~shared?>.{a} {ra}, [tile]; "
                f"{_fill(b)}; wmma.load.b.{how}.{right}<~shared?>.{b} {rb}, [tile]; "
                f"{_fill(c)}; wmma.load.c.{how}.{left}<~shared?>.{c} {rc}, [tile]; "
                f"wmma.mma{operation}.sync.aligned.{left}.{right}.{shape}{rounding}.{types}"
                f"{saturates} {rd}, {ra}, {rb}, {rc}; bar.warp.sync -1; "
                f"wmma.store.d.{how}.{right}<~shared?>.{d} [tile], {rd}; {_drain(d)}"
            )


def _rows_of_tile(type_: str, sign: str) -> Iterator[tuple[str, str, str]]:
    count = 2 if type_ == "f64" else 4
    for offset in (0, 16):
        yield f"shared.v{count}.b{128 // count}", f"[row+{offset}]", _held(sign, type_, count)


def _fill(type_: str) -> str:
    stores = (f"st.{how} {at}, {data}" for how, at, data in _rows_of_tile(type_, "?"))
    return "; ".join(["bar.warp.sync -1", *stores, "bar.warp.sync -1"])


def _drain(type_: str) -> str:
    loads = (f"ld.{how} {data}, {at}" for how, at, data in _rows_of_tile(type_, "="))
    return "; ".join(["bar.warp.sync -1", *loads])


def _wgmma() -> Iterator[str]:
    for (d, a, b, c, saturates, after), n in product(_types(), (8, 24, 64)):
        if c != d or not (count := _words(d, 64 * n, 128)):
            continue
        name = f"wgmma.mma_async.sync.aligned.m64n{n}k{256 // _BITS[a]}{saturates}.{d}.{a}.{b}"
        flags = ["", ", 1, -1", ", -1, 1", ", 1, 1, 1", ", -1, -1, 0, 1", ", 1, 1, 1, 0"]
        for left, last in product(("?b64", "?b32*4"), flags):
            yield (
                f"wgmma.fence.sync.aligned; {name}{after} =b32*{count}, {left}, ?b64, ?pred{last}; "
                "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0"
            )


_TILES: Final = "sync.aligned.m8n8<v:x1|x2|x4><trans?><shared|shared::cta?>.b16"
WARP_ROWS: Final = "\n".join(
    [
        f"{_fill('s32')}; ldmatrix.{_TILES} =b32*v, [row]",
        f"{_fill('s32')}; stmatrix.{_TILES} [row], ?b32*v; {_drain('s32')}",
        "movmatrix.sync.aligned.m8n8.trans.b16 =b32, ?b32",
        *_mma(),
        *_wmma(),
    ]
)
WARPGROUP_ROWS: Final = "\n".join(_wgmma())
