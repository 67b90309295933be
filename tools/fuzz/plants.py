"""Bugs planted on purpose, to show that the fuzzer would notice them.

Each replaces one of gass's functions, for a while, by a subtly wrong one that is given the right
one as its first argument.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Final
from unittest.mock import patch

from gass.passes.generic.rewriter import value_of
from gass.passes.select.select import RULES
from tools.fuzz.campaign import Failure, batches, check_seeds


@dataclass(frozen=True)
class Plant:
    target: str | tuple[str, str]
    """A function under `gass.passes`, or a selection rule's key."""
    wrong: Callable[..., Any]
    language: str = "llvm"
    """That of the kernels which are most likely to show it."""

    @contextmanager
    def planted(self) -> Iterator[None]:
        def wrong(*arguments: Any) -> Any:
            return self.wrong(right, *arguments)

        if isinstance(self.target, str):
            right = pkgutil.resolve_name(f"gass.passes.{self.target}")
            with patch(f"gass.passes.{self.target}", wrong):
                yield
        else:
            right = RULES[self.target]
            with patch.dict(RULES, {self.target: wrong}):
                yield


def _difference_as_rotation(right: Any, s: Any, instr: Any) -> Any:
    """ptxas 13.0 has this one."""
    up, down = s.made_by(instr.srcs[0], "shl"), s.made_by(instr.srcs[1], "lshr")
    if up and down and sum(value_of(shift.srcs[1]) or 0 for shift in (up, down)) == 64:
        return RULES["add", "i64"](s, instr)
    return right(s, instr)


def _sums_never_wrap(right: Any, separator: Any, extension: Any, *parts: Any) -> Any:
    separator.made_by(extension.srcs[0], "add").mods = ("nsw", "nuw")
    return right(separator, extension, *parts)


def _last_move_lost(right: Any, mover: Any, copy: Any) -> Any:
    moves = right(mover, copy)
    return moves[:-1] if len(moves) > 2 else moves


def _one_byte_each(right: Any, access: Any) -> tuple[int, int]:
    start, _ = right(access)
    return start, start + 1


def _no_waits_after_the_entry(right: Any, runs: Any, *rest: Any) -> Any:
    entry = set(runs[0].steps)
    return {step: mask * (step in entry) for step, mask in right(runs, *rest).items()}


def _nothing(*arguments: Any) -> None:
    return None


PLANTS: Final = {
    "selection-rotation": Plant(("sub", "i64"), _difference_as_rotation),
    "selection-signedness": Plant(
        "select.wide._extensions", lambda right, s, value: right(s, value).replace("u", "su")
    ),
    "addresses-wrap": Plant("generic.addresses._Separator._separate_extension", _sums_never_wrap),
    "forwarding-aliases": Plant("generic.forward_loads._note_other", _nothing),
    "if-conversion-nested": Plant("machine.predication.Arm.both", lambda _, arm, inner: arm.test),
    "if-conversion-kept": Plant(
        "machine.predication.Arm.keep", lambda right, arm, value, other: value in arm.home
    ),
    "uniformity-split-warps": Plant("analysis.uniformity.Uniformity.converged", lambda *_: True),
    "uniformity-phis": Plant("analysis.uniformity.Uniformity._mark_phis", _nothing),
    "reconvergence-barriers": Plant("machine.reconverge._Placer.place", _nothing),
    "scheduling-overlap": Plant("analysis.dependences._extent", _one_byte_each),
    "allocation-moves": Plant("regalloc.moves.Mover.sequence", _last_move_lost),
    "scoreboards-across-blocks": Plant(
        "control.scoreboards._wait_masks", _no_waits_after_the_entry
    ),
    "stalls-across-blocks": Plant("control.stalls._settle_edges", _nothing),
}


def hunt(plant: Plant, first: int, count: int, language: str | None = None) -> Iterator[Failure]:
    """The failures among these seeds that the plant is to blame for."""
    check = partial(check_seeds, language=language or plant.language)
    for seeds in batches(first, count):
        with plant.planted():
            failures = check(seeds).failures
        yield from (f for f in failures if not check(range(f.seed, f.seed + 1)).failures)
