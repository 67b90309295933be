"""Search for a faster arrangement of a kernel. docs/guide/tuning.md is the manual."""

from gass.runtime.launch import Launch
from gass.tune.tuner import tune

__all__ = ["Launch", "tune"]
