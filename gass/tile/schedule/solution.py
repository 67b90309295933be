"""A schedule with what is known of its worth, and the errors for when there is none."""

from __future__ import annotations

from dataclasses import dataclass

from gass.errors import CompileError
from gass.tile.schedule.problem import Schedule


@dataclass(frozen=True)
class Solution:
    schedule: Schedule
    optimal: bool
    """Whether it is proven that the model allows no shorter interval."""
    resource_bound: int
    """The cycles for which an iteration holds the busiest unit."""
    recurrence_bound: int
    """The cycles per iteration of the slowest cycle of dependences."""
    method: str


class DoesNotFit(CompileError):
    """A loop needs more than the machine has. `constraint` says of what."""

    def __init__(self, constraint: str, detail: str) -> None:
        super().__init__(constraint, detail)
        self.constraint, self.detail = constraint, detail

    def __str__(self) -> str:
        return f"the loop does not fit in {self.constraint}: {self.detail}"


class SolverMissing(CompileError):
    """A schedule is not cached, and OR-Tools is not installed."""
