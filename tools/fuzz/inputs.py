"""A kernel's arguments: a table of edge and random values, a buffer to write, and scalars."""

from __future__ import annotations

import random
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from tools.fuzz.program import REGION, ROW, THREADS
from tools.fuzz.types import BFLOAT, DOUBLE, FLOAT, HALF, I8, I16, I32, I64, I128, Type
from tools.support.values import any_value, edges

Bytes = NDArray[np.uint8]

SECTION: Final = 2 * THREADS * 16
"""The table has so many bytes of each kind of value."""
_GENERIC_NAMES: Final = {HALF: "f16", BFLOAT: "bf16", FLOAT: "f32", DOUBLE: "f64"}
_KINDS: Final = (I8, I16, I64, I128, *_GENERIC_NAMES, I32)
TABLE_BYTES: Final = SECTION * len(_KINDS)
SCALARS: Final = {
    "p": I32,
    "byte": I8,
    "wide": I64,
    "q": I32,
    "short": I16,
    "x": FLOAT,
    "y": DOUBLE,
}
"""The parameters that come after the buffers. The last of all is a struct of `REGION` bytes."""
CONSTANTS: Final = random.Random(0).randbytes(REGION)
"""What constant memory holds."""
_POOL: Final = 1024


def _kind(type_: Type) -> Type:
    lane = type_.lane
    return lane if lane in _KINDS else next(k for k in _KINDS if k.room == lane.room)


def section_of(type_: Type) -> int:
    """Where in the table the values that suit this type begin."""
    return SECTION * _KINDS.index(_kind(type_))


def interesting(pick: random.Random, type_: Type) -> int:
    """The bits of an edge value, a small one or a random one."""
    if type_.parts:
        raw = 0
        for part in reversed(type_.parts):
            raw = raw << part.bits | interesting(pick, part)
        return raw
    name, draw = _GENERIC_NAMES.get(type_, type_.name), pick.random()
    if draw < 0.2:
        return int(pick.choice(_edges(name)))
    if draw < 0.35 and type_.is_integer:
        return pick.randrange(type_.bits + 2) % (1 << type_.bits)
    if draw < 0.6 and type_.is_integer:
        return pick.getrandbits(type_.bits)
    return int(any_value(pick, name))


_edges = cache(edges)


@cache
def _pool(kind: Type) -> Bytes:
    pick = random.Random(kind.name)
    data = b"".join(interesting(pick, kind).to_bytes(kind.room, "little") for _ in range(_POOL))
    return np.frombuffer(data, np.uint8).reshape(_POOL, kind.room)


@dataclass(frozen=True)
class Inputs:
    table: Bytes
    out: Bytes
    """What the output buffer holds at first."""
    by_value: list[bytes]

    def arguments(self, out: Bytes) -> list[Any]:
        return [self.table, out, out, *self.by_value]


@lru_cache(maxsize=64)
def inputs_for(seed: int) -> Inputs:
    pick = random.Random(seed)

    def draw(kind: Type, count: int) -> Bytes:
        rows = np.frombuffer(pick.randbytes(2 * count), np.uint16) % _POOL
        return _pool(kind)[rows].ravel()

    table = np.concatenate([draw(kind, SECTION // kind.room) for kind in _KINDS])
    out = np.zeros((THREADS + 1, ROW), np.uint8)
    out[:, :REGION] = draw(I32, (THREADS + 1) * REGION // 4).reshape(-1, REGION)
    by_value = [*(draw(type_, 1) for type_ in SCALARS.values()), draw(I32, REGION // 4)]
    return Inputs(table, out.ravel(), [value.tobytes() for value in by_value])
