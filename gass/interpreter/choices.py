"""What one run makes of everything that a program's meaning leaves open."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

import numpy as np

from gass.sim.floats import Array
from gass.sim.memory import junk

_EXTREME_BYTES: Final = {1: 0x00, 2: 0xFF}
"""By seed. Between them, they change every bit of an undefined value."""


@dataclass(frozen=True)
class Choices:
    seed: int = 0
    """With 0, choose as the simulator does. Any other varies the order of warps, paths and lanes,
    the lanes that are active together, clocks, the places of variables, undefined values and the
    payloads of NaNs."""
    fuses: bool = True
    """If not, every multiply-add rounds its product, so that contraction changes nothing."""

    @property
    def reverses(self) -> bool:
        """Whether paths and lanes go in the opposite order."""
        return self.seed % 2 == 1

    @property
    def rejoins(self) -> bool:
        """Whether lanes that follow PTX come together where they need not. Apart, they are slow."""
        return self.seed % 8 < 5

    def junk(self, size: int) -> Array:
        if self.seed in _EXTREME_BYTES:
            return np.full(size, _EXTREME_BYTES[self.seed], np.uint8)
        return self.random().integers(0, 256, size, np.uint8) if self.seed else junk(size)

    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)
