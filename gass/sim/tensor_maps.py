"""Tensor maps. Their 128 bytes are opaque to a kernel, so the simulator lays them out its way."""

from __future__ import annotations

import struct
from typing import Final, NamedTuple

from gass.isa.tensor_maps import MAP_BYTES, MOST_AXES, Tiling
from gass.sim.faults import Fault
from gass.sim.floats import Array

_MARK: Final = b"tensor"
_LAYOUT: Final = struct.Struct(f"<6sBBQ{2 * MOST_AXES}Q{MOST_AXES}H")


class MappedArray(NamedTuple):
    """An argument that the kernel gets as a tensor map."""

    array: Array
    tiling: Tiling


def pack_map(address: int, tiling: Tiling) -> bytes:
    unused = (0,) * (MOST_AXES - len(tiling.shape))
    axes = (n for sizes in (tiling.shape, tiling.strides, tiling.box) for n in (*sizes, *unused))
    packed = _LAYOUT.pack(_MARK, len(tiling.shape), tiling.swizzle, address, *axes)
    return packed.ljust(MAP_BYTES, b"\0")


def unpack_map(data: bytes) -> tuple[int, Tiling]:
    mark, rank, swizzle, address, *axes = _LAYOUT.unpack_from(data)
    if mark != _MARK:
        raise Fault("that is no tensor map: pass a gass.TensorMap")
    shape, strides, box = (tuple(axes[at : at + rank]) for at in range(0, len(axes), MOST_AXES))
    return address, Tiling(shape, strides, box, swizzle)
