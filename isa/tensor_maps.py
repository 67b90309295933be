"""What a tensor map says: how the copy engine cuts an array in global memory into boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from gass.errors import LaunchError

MAP_BYTES: Final = 128
MAP_ALIGNMENT: Final = 64
CHUNK: Final = 16
"""The copy engine moves memory in aligned pieces of this many bytes."""
MOST_AXES: Final = 5
_LONGEST_BOX_SIDE: Final = 256
_SWIZZLES: Final = (0, 32, 64, 128)


@dataclass(frozen=True, slots=True)
class Tiling:
    """Axes are in NumPy's order, with the contiguous one last. Instructions list them backwards."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes. The last is the size of an element."""
    box: tuple[int, ...]
    swizzle: int
    """The bytes over which shared memory's chunks are permuted, or 0."""

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise LaunchError(f"a tensor map {problem}")

    @property
    def itemsize(self) -> int:
        return self.strides[-1]

    def _problem(self) -> str | None:
        shape, box = self.shape, self.box
        if not 1 <= len(shape) <= MOST_AXES or not all(1 <= size <= 1 << 32 for size in shape):
            return f"needs 1 to {MOST_AXES} axes of 1 to 2**32 elements, not the shape {shape}"
        if len(box) != len(shape) or not all(1 <= size <= _LONGEST_BOX_SIDE for size in box):
            return f"needs a box of {len(shape)} sizes from 1 to {_LONGEST_BOX_SIDE}, not {box}"
        if len(self.strides) != len(shape) or self.itemsize not in (1, 2, 4, 8):
            return "needs a stride for each axis, and elements of 1, 2, 4 or 8 bytes"
        if any(stride % CHUNK or not 0 <= stride < 1 << 40 for stride in self.strides[:-1]):
            return f"needs strides that are multiples of {CHUNK} bytes, not {self.strides[:-1]}"
        if self.swizzle not in _SWIZZLES:
            return f"swizzles over 0, 32, 64 or 128 bytes, not {self.swizzle!r}"
        row = box[-1] * self.itemsize
        if row % CHUNK:
            return f"needs a box whose rows are a multiple of {CHUNK} bytes, not {row}"
        if 0 < self.swizzle < row:
            return f"that swizzles over {self.swizzle} bytes cannot have rows of {row} in its box"
        return None
