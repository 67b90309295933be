"""Turn generic IR into the legal subset that selection takes, as `gass.ir.generic` defines it.

Each step removes one family of operations or types. It may emit anything that a later step
removes, so the steps run from the most abstract to the most concrete. They emit plain sequences
and leave folding and sharing to the simplifier.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Function
from gass.passes.context import Context
from gass.passes.generic.legalise.atomics import lower_atomics
from gass.passes.generic.legalise.bits import expand_bit_operations
from gass.passes.generic.legalise.conversions import expand_conversions
from gass.passes.generic.legalise.floats import expand_floats
from gass.passes.generic.legalise.fragments import expand_fragments
from gass.passes.generic.legalise.halves import widen_halves
from gass.passes.generic.legalise.integer_division import expand_integer_division
from gass.passes.generic.legalise.memory import split_accesses
from gass.passes.generic.legalise.narrow import promote_narrow_integers
from gass.passes.generic.legalise.packing import expand_packing
from gass.passes.generic.legalise.saturation import expand_saturation
from gass.passes.generic.legalise.switches import lower_switches
from gass.passes.generic.legalise.wide import split_wide_integers

_STEPS: Final = (
    lower_switches,
    expand_fragments,
    lower_atomics,
    split_accesses,
    widen_halves,
    expand_saturation,
    expand_conversions,
    expand_floats,
    expand_integer_division,
    expand_bit_operations,
    expand_packing,
    promote_narrow_integers,
    split_wide_integers,
)


def legalise(function: Function, context: Context) -> None:
    for step in _STEPS:
        step(function, context)
