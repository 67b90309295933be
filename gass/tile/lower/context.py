"""What every lowering pass is given: the target, the user's choices, and the loop's schedule."""

from __future__ import annotations

from dataclasses import dataclass

from gass.isa.target import Target
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Graph
from gass.tile.schedule.solution import Solution


@dataclass(frozen=True)
class Options:
    """The choices that lowering leaves open. None of them changes what a program means."""

    tile: tuple[int, int, int] = (128, 128, 32)
    """Rows, columns and depth of a block's share of a program that has no loops."""
    warps: int = 0
    """How many share each tile. 0 chooses from the tiles' sizes."""
    schedule: str = "solver"
    """Or "greedy", or "sequential"."""
    specialise: bool = True
    """Whether warps may have different roles."""
    rank: int = 0
    """Which of the solver's best few schedules."""
    blocks: int = 0
    """At most so many blocks, which then take several tiles each. 0 is one for each tile."""
    band: int = 8
    """How many rows of tiles the grid takes together, so that they meet in the L2 cache."""
    disable: tuple[str, ...] = ()
    """The names of passes to leave out."""


@dataclass(frozen=True)
class Plan:
    """The scheduling problem of a program's main loop, and its answer."""

    graph: Graph
    machine: Machine
    solution: Solution
    lacked_solver: bool = False


@dataclass
class Context:
    target: Target
    options: Options
    plan: Plan | None = None

    def enabled(self, name: str) -> bool:
        return name not in self.options.disable
