"""Bugs planted on purpose, to show that the fuzzer would notice them.

Each replaces one of gass's functions, for a while, by a subtly wrong one that is given the right
one as its first argument.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Final
from unittest.mock import patch

from gass.ir.generic import type_of
from gass.passes.generic.rewriter import is_movable, value_of
from gass.passes.select.select import RULES
from tools.fuzz.campaign import Failure, batches, check_seeds


@dataclass(frozen=True)
class Plant:
    target: str | tuple[str, str]
    """A function or a property, by default under `gass.passes`; or a selection rule's key."""
    wrong: Callable[..., Any]
    language: str = "llvm"
    """That of the kernels which are most likely to show it."""
    also: tuple[Plant, ...] = ()
    """What else must go for the bug to get through."""

    @contextmanager
    def planted(self) -> Iterator[None]:
        def wrong(*arguments: Any) -> Any:
            return self.wrong(right, *arguments)

        with ExitStack() as stack:
            for other in self.also:
                stack.enter_context(other.planted())
            if isinstance(self.target, str):
                name = "gass.passes." * (not self.target.startswith("gass.")) + self.target
                right = pkgutil.resolve_name(name)
                stack.enter_context(patch(name, wrong if callable(right) else property(wrong)))
            else:
                right = RULES[self.target]
                stack.enter_context(patch.dict(RULES, {self.target: wrong}))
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


def _no_waits_after_the_entry(right: Any, blocks: Any, *rest: Any) -> Any:
    entry = set(blocks[0].nodes)
    return {node: mask * (node in entry) for node, mask in right(blocks, *rest).items()}


def _self_edge_as_latch(right: Any, loop: Any) -> Any:
    return loop.header if loop.header in loop.latches else loop.latches[0]


def _no_exit_with_several_latches(right: Any, loop: Any) -> Any:
    return None if len(loop.latches) > 1 else right(loop)


def _latches_left_apart(right: Any, function: Any, latches: Any, header: Any) -> Any:
    """Only before the unroller, so that no other pass stumbles first."""
    return [] if function.state == "generic" else right(function, latches, header)


def _atomics_unseen(right: Any, uniformity: Any, cycle: Any) -> Any:
    """A use after a loop counts only if more than an atomic comes of it."""

    def counts(user: Any) -> bool:
        if user.op == "phi":
            later = uniformity._users.get(user.defs[0], ())
            return any(instr.op == "phi" or counts(instr) for instr in later)
        return user.opcode.access not in ("atomic", "reduction")

    return [(reg, user) for reg, user in right(uniformity, cycle) if counts(user)]


def _meetings_only_in_separate_arms(right: Any, meetings: Any, *sides: int) -> Any:
    return (group for group in right(meetings, *sides) if not meetings._are_nested(group))


def _saturation_lost(right: Any, builder: Any, instr: Any) -> Any:
    if instr.op == "fcvt" and "f64" in (type_of(instr.srcs[0]), type_of(instr.defs[0])):
        instr.mods = tuple(mod for mod in instr.mods if mod != "sat")
    return right(builder, instr)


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
        "machine.predication.Arm.keep", lambda right, arm, value, other: value in arm.definitions
    ),
    "uniformity-split-warps": Plant("analysis.uniformity.Uniformity.converged", lambda *_: True),
    "uniformity-phis": Plant("analysis.uniformity.Uniformity._mark_phis", _nothing),
    "reconvergence-barriers": Plant("convergence.reconverge._Placer.place", _nothing),
    "scheduling-overlap": Plant("analysis.dependences._extent", _one_byte_each),
    "allocation-moves": Plant("regalloc.moves.Mover.sequence", _last_move_lost),
    "scoreboards-across-blocks": Plant(
        "hazards.scoreboards._wait_masks", _no_waits_after_the_entry
    ),
    "stalls-across-blocks": Plant("hazards.stalls._settle_edges", _nothing),
    # Those below were once real.
    "unrolling-second-back-edge": Plant(
        "loop_form._single_latch",
        _latches_left_apart,
        "ptx",
        also=(
            Plant("analysis.loops.Loop.latch", _self_edge_as_latch),
            Plant("analysis.loops.Loop.latch_exit", _no_exit_with_several_latches),
            Plant("gass.manager.runner.validate_loops", _nothing),
        ),
    ),
    "unrolling-reads-ahead": Plant(
        "generic.unroll.can_speculate", lambda _, instr: is_movable(instr), "ptx"
    ),
    "uniformity-after-loops": Plant(
        "analysis.uniformity.Uniformity._uses_after", _atomics_unseen, "ptx"
    ),
    "meetings-across-loops": Plant(
        "analysis.meetings.Meetings._pair_up", _meetings_only_in_separate_arms, "ptx"
    ),
    "legalisation-saturation": Plant(
        "generic.legalise.saturation._expand", _saturation_lost, "ptx"
    ),
}


def hunt(plant: Plant, first: int, count: int, language: str | None = None) -> Iterator[Failure]:
    """The failures among these seeds that the plant is to blame for."""
    check = partial(check_seeds, language=language or plant.language)
    for seeds in batches(first, count):
        with plant.planted():
            failures = check(seeds).failures
        yield from (f for f in failures if not check(range(f.seed, f.seed + 1)).failures)
