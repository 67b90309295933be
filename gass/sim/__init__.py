"""The simulator: it runs a cubin's bytes on the CPU, with real divergence and barriers."""

from gass.sim.simulator import simulate

__all__ = ["simulate"]
