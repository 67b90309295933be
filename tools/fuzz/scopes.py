"""What the PTX and CUDA generators share: themes, and what may be done where.

A kernel ends, since each way back spends a counter that only an outer way back resets. It has no
deadlock, since a collective stands either where all its threads are together, or in a `Meeting`.
"""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import ClassVar, Final

from tools.fuzz.program import REGION, ROW, Node, Program, sequence

EVERY_LANE: Final = "0xffffffff"
_LAUNCHES: Final = [(1, 32), (1, 32), (2, 32), (1, 64), (1, 64), (2, 20), (1, 40), (2, 48)]
_MOST_TRIPS: Final = 24
_USES: Final = {"contend": 5, "store": 1, "load": 1, "assign": 1, "jump": 1, "collective": 2}
_DEEPEST: Final = 3
_USUAL_TRIPS: Final = 4
_FUNCTION_STATEMENTS: Final = 3


class Level(IntEnum):
    """Who is sure to take the same path."""

    BLOCK = 0
    WARP = 1
    """Or those of its lanes that are in the scope's mask."""
    THREAD = 2


@dataclass
class Meeting:
    """Divergent code with one kind of collective, at which lanes meet wherever each of them is."""

    opcode: str
    counter: str | None
    """It counts a thread's arrivals, if the thread is to make them up to `most` afterwards."""
    most: int = 0
    vote: str | None = None
    """What every thread must say, if that is how they tell that some are still at work."""


@dataclass(frozen=True)
class Target:
    """Somewhere to jump to. A jump back must count, and stay below the limit."""

    label: str
    counter: str | None = None
    limit: str = ""


@dataclass(frozen=True)
class Scope:
    level: Level
    mask: str = EVERY_LANE
    meeting: Meeting | None = None
    targets: tuple[Target, ...] = ()
    counters: tuple[str, ...] = ()
    """Those of the loops around. They are as uniform as the level."""
    indices: tuple[str, ...] = ()
    """Variables that are known to be less than a region's words."""
    trips: int = 1
    """How often a thread can come here."""
    depth: int = 0

    def inside(self, level: Level) -> Scope:
        """A jump by only some threads would break up the constructs that it leaves."""
        targets = self.targets if level == self.level else ()
        return replace(self, level=level, targets=targets, depth=self.depth + 1)

    def among(self, mask: str) -> Scope:
        return replace(self.inside(Level.WARP), mask=mask, targets=())

    def reaching(self, *targets: Target) -> Scope:
        return replace(self, targets=self.targets + targets)


class Generator:
    """A statement of the kind `k` comes from the method `_k`, which gives None where none fits."""

    THEMES: ClassVar[dict[str, tuple[float, int, str]]]
    """For each: its weight, how many statements it has, and the weights of their kinds."""
    NESTING: ClassVar[frozenset[str]]

    def __init__(self, seed: int, sm: int) -> None:
        self.seed, self.sm, self.pick = seed, sm, random.Random(seed)
        self.theme = self.weighted({name: theme[0] for name, theme in self.THEMES.items()})
        _, self.budget, kinds = self.THEMES[self.theme]
        self.budget *= self.one_of(1, 1, 1, 2)
        self.kinds = weights(kinds)
        self.blocks, self.threads = self.pick.choice(_LAUNCHES)
        self.exits = self.chance(0.3)
        """Whether threads may leave early, and so have nothing to give to others."""
        self.together = not self.kinds.keys().isdisjoint({"collective", "meeting"})
        self.cap = self.one_of(None, None, None, None, 16, 20, 24, 32)
        self.variables: dict[str, str] = {}
        """Those of this routine, with their types."""
        self.written: list[str] = []
        self.routines: list[Node] = []
        self._focus: list[str] = []
        self._callable: list[str] = []
        self._numbers, self._slots = itertools.count(), itertools.cycle(range(REGION, ROW, 8))

    def chance(self, probability: float) -> bool:
        return self.pick.random() < probability

    def one_of(self, *choices):
        return self.pick.choice(choices)

    def weighted(self, choices: dict[str, float]) -> str:
        return self.pick.choices(list(choices), list(choices.values()))[0]

    def expand(self, pattern: str) -> str:
        """Choose among the alternatives in each pair of braces."""
        return re.sub(r"\{(.*?)\}", lambda found: self.pick.choice(found[1].split(",")), pattern)

    def choose(self, patterns: str) -> str:
        """One of these words. A word that ends in "@80" is for sm_80 and later."""
        entries = (pattern.partition("@") for pattern in patterns.split())
        fitting = [text for text, _, since in entries if int(since or 0) <= self.sm]
        return self.expand(self.pick.choice(fitting))

    def recent(self, type_: str) -> list[str]:
        """Variables that were just written, through which one construct feeds the next."""
        return [name for name in self._focus or self.written[-3:] if self.variables[name] == type_]

    def worth_reporting(self) -> list[str]:
        """Not all, since one use of a value can hide what is wrong with another."""
        names = dict.fromkeys(reversed(self.written))
        return [name for name in names if self.chance(0.7)] or self.written[:1]

    def next_slot(self) -> int:
        """Where in its row a thread puts a result."""
        return next(self._slots)

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def outermost(self) -> Scope:
        return Scope(Level.BLOCK if self.together else Level.THREAD)

    def nested(self, scope: Scope) -> Scope:
        return scope.inside(max(scope.level, self.pick.choice([Level.BLOCK, *Level])))

    def loop_body(self, scope: Scope, counter: str, trips: int) -> Scope:
        """Half of all loops nest nothing, like those that optimisers work hardest on."""
        depth = self.one_of(scope.depth, _DEEPEST)
        return replace(
            scope, counters=(*scope.counters, counter), trips=scope.trips * trips, depth=depth
        )

    def most_trips(self, scope: Scope) -> int:
        return max(2, min(self.one_of(3, 4, 6, 9, 13), _MOST_TRIPS // scope.trips))

    def has_whole_warps(self, scope: Scope) -> bool:
        return scope.mask == EVERY_LANE and self.threads % 32 == 0 and not self.exits

    def may_exchange(self, scope: Scope) -> bool:
        return not self.exits and scope.level < Level.THREAD and scope.mask == EVERY_LANE

    def may_meet(self, scope: Scope) -> bool:
        return scope.level < Level.THREAD and scope.trips <= _USUAL_TRIPS

    def meet(self, scope: Scope, meeting: Meeting) -> Node:
        inner = replace(scope.inside(Level.THREAD), meeting=meeting, trips=_USUAL_TRIPS)
        shape = getattr(self, self.one_of("_loop", "_loop", "_branch", "_tangle"))(inner)
        body = sequence(shape, self.block(inner, least=0, most=1))
        meeting.most //= _USUAL_TRIPS  # which was only to keep the loops short
        return body

    def callee(
        self, scope: Scope, parameters: dict[str, str], routine: Callable[[str, Scope], Node]
    ) -> str:
        """A function's name. One that is called from a single place may have collectives."""
        if self._callable and self.chance(0.6):
            return self.pick.choice(self._callable)
        outer = self.variables, self.written, self.budget
        self.variables, self.written, self.budget = parameters, [*parameters], _FUNCTION_STATEMENTS
        level = scope.level if scope.mask == EVERY_LANE else Level.THREAD
        name = self.fresh(f"k{self.seed}_f")
        self.routines.append(routine(name, Scope(level, trips=_USUAL_TRIPS, depth=1)))
        self._callable += [name] * (level == Level.THREAD)
        self.variables, self.written, self.budget = outer
        return name

    def statement(self, scope: Scope) -> Node:
        self.budget -= 1
        nests = scope.depth < _DEEPEST and self.budget > 0
        kinds = {k: w for k, w in self.kinds.items() if nests or k not in self.NESTING}
        while (node := getattr(self, f"_{self.weighted(kinds)}")(scope)) is None:
            pass
        return node

    def after_loop(self, scope: Scope, counter: str) -> Node:
        """Perhaps a use of a value that each thread took from its own last trip."""
        if self.chance(0.4):
            self.written.append(counter)
            return sequence()
        self._focus = [self.one_of(counter, counter, *self.written[-2:])]
        use = getattr(self, f"_{self.weighted(_USES)}")(scope)
        self._focus = []
        return use or sequence()

    def block(self, scope: Scope, least: int = 1, most: int = 3) -> Node:
        count = max(least, min(self.budget, self.pick.randint(least, most)))
        return sequence(*(self.statement(scope) for _ in range(count)))

    def whole_budget(self, scope: Scope) -> list[Node]:
        statements = []
        while self.budget > 0:
            statements.append(self.statement(scope))
        return statements

    def finished(self, body: Node) -> Program:
        threads = self.blocks * self.threads
        return Program(self.seed, body, {}, self.chance(0.5), self.cap, self.threads, threads)


def weights(text: str) -> dict[str, float]:
    return {kind: float(weight) for kind, weight in (entry.split(":") for entry in text.split())}
