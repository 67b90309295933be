"""The passes, in order, and the `Pipeline` through which a plug-in changes that list."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Final

from gass.errors import PipelineError
from gass.ir.edit import simplify_cfg
from gass.manager.llvm import optimise_llvm, translate_llvm
from gass.manager.loading import load_plugin
from gass.manager.passes import STATES, Pass, adopt, name_of
from gass.manager.program import Program
from gass.passes.baselines import drain_scoreboards, schedule_critical_path, speculate
from gass.passes.convergence.reconverge import reconverge
from gass.passes.convergence.waterfall import serialise_lanes
from gass.passes.dead_code import remove_dead_code
from gass.passes.generic.addresses import fold_addresses
from gass.passes.generic.forward_loads import forward_loads
from gass.passes.generic.legalise import legalise
from gass.passes.generic.simplify import simplify
from gass.passes.generic.sink_stores import sink_stores
from gass.passes.generic.unroll import unroll_loops
from gass.passes.generic.variables import place_variables
from gass.passes.generic.vectorise import vectorise
from gass.passes.hazards.assign import assign_control
from gass.passes.hazards.ldgsts import fix_ldgsts_hazard
from gass.passes.lower.branches import lower_branches
from gass.passes.lower.calls import link_returns, lower_calls
from gass.passes.lower.tma import lower_tma
from gass.passes.machine.aggregate import aggregate_atomics
from gass.passes.machine.balance import balance_pipes
from gass.passes.machine.combine import combine_logic, combine_predicates
from gass.passes.machine.guard_selects import guard_selects
from gass.passes.machine.hoist import hoist_invariants
from gass.passes.machine.if_convert import if_convert
from gass.passes.machine.layout import lay_out_blocks
from gass.passes.machine.pack_predicates import pack_predicates
from gass.passes.machine.prefetch import prefetch_loads
from gass.passes.machine.rematerialise import rematerialise
from gass.passes.machine.setmaxnreg import delimit_register_counts
from gass.passes.machine.sink import sink_values
from gass.passes.machine.uniform import use_uniform_registers
from gass.passes.machine.value_numbering import number_values
from gass.passes.perturb import perturb
from gass.passes.regalloc.allocate import allocate_registers
from gass.passes.schedule.schedule import Strategy, schedule
from gass.passes.select.operands import fit_operands
from gass.passes.select.select import select_instructions
from gass.passes.wgmma.descriptors import place_descriptors
from gass.passes.wgmma.fences import insert_wgmma_fences
from gass.passes.wgmma.liveness import extend_wgmma_liveness

# Each pass, and the lowest optimisation level at which it runs. Level 0 is needed for correct code.
_PASSES: Final = (
    (0, Pass("optimise-llvm", "llvm", optimise_llvm)),
    (0, Pass("translate-llvm", "llvm", translate_llvm, becomes="generic")),
    (0, Pass("place-variables", "generic", place_variables)),
    (1, Pass("simplify", "generic", simplify)),
    (0, Pass("legalise", "generic", legalise)),
    (0, Pass("simplify-legal", "generic", simplify)),
    (2, Pass("sink-stores", "generic", sink_stores, canonical_loops=True)),
    (2, Pass("unroll-loops", "generic", unroll_loops, canonical_loops=True)),
    (1, Pass("fold-addresses", "generic", fold_addresses)),
    (1, Pass("forward-loads", "generic", forward_loads)),
    (1, Pass("vectorise", "generic", vectorise)),
    (0, Pass("select", "generic", select_instructions, becomes="machine")),
    (1, Pass("combine-logic", "machine", combine_logic)),
    (0, Pass("fit-operands", "machine", fit_operands)),
    (1, Pass("aggregate-atomics", "machine", aggregate_atomics, canonical_loops=True)),
    (1, Pass("hoist-invariants", "machine", hoist_invariants, canonical_loops=True)),
    (1, Pass("if-convert", "machine", if_convert)),
    (2, Pass("prefetch-loads", "machine", prefetch_loads, canonical_loops=True)),
    (1, Pass("number-values", "machine", number_values)),
    (1, Pass("combine-predicates", "machine", combine_predicates)),
    (0, Pass("remove-dead-code", "machine", remove_dead_code)),
    (2, Pass("sink-values", "machine", sink_values, canonical_loops=True)),
    (2, Pass("guard-selects", "machine", guard_selects)),
    (2, Pass("pack-predicates", "machine", pack_predicates, canonical_loops=True)),
    (2, Pass("rematerialise", "machine", rematerialise, canonical_loops=True)),
    (2, Pass("simplify-cfg", "machine", lambda function, _: simplify_cfg(function))),
    (0, Pass("delimit-register-counts", "machine", delimit_register_counts)),
    (0, Pass("serialise-lanes", "machine", serialise_lanes)),
    (2, Pass("use-uniform-registers", "machine", use_uniform_registers)),
    (0, Pass("place-descriptors", "machine", place_descriptors)),
    (2, Pass("balance-pipes", "machine", balance_pipes)),
    (0, Pass("reconverge", "machine", reconverge)),
    (0, Pass("lay-out-blocks", "machine", lay_out_blocks)),
    (0, Pass("extend-wgmma-liveness", "machine", extend_wgmma_liveness)),
    (1, Pass("schedule", "machine", schedule)),
    (0, Pass("allocate-registers", "machine", allocate_registers, becomes="physical")),
    (1, Pass("lay-out-moves", "physical", lay_out_blocks)),
    (0, Pass("insert-wgmma-fences", "physical", insert_wgmma_fences)),
    (0, Pass("lower-tma", "physical", lower_tma)),
    (0, Pass("fix-ldgsts-hazard", "physical", fix_ldgsts_hazard)),
    (0, Pass("lower-branches", "physical", lower_branches)),
    (0, Pass("lower-calls", "physical", lower_calls)),
    (0, Pass("assign-control", "physical", assign_control)),
    (0, Pass("link-returns", "physical", link_returns)),
    (3, Pass("perturb", "physical", perturb)),
)
ALTERNATIVES: Final = {
    step.name: step
    for step in (
        Pass("speculate", "machine", speculate, replaces="if-convert"),
        Pass("schedule-critical-path", "machine", schedule_critical_path, replaces="schedule"),
        Pass("drain-scoreboards", "physical", drain_scoreboards, replaces="assign-control"),
    )
}
"""Generic algorithms, which run only where they are asked for by name."""
OPT_LEVELS: Final = (0, 1, 2, 3)
_REQUIRED: Final = frozenset(step.name for level, step in _PASSES if level == 0)


class Pipeline:
    """The passes of one optimisation level, to be listed or changed by name.

    A pass that does not run, at this level or since it was removed, keeps its place. So a plug-in
    can say `before="schedule"` at any level.
    """

    def __init__(self, opt: int = 2) -> None:
        if opt not in OPT_LEVELS:
            raise PipelineError(f"the optimisation level must be 0, 1, 2 or 3, not {opt!r}")
        self._places = [step for _, step in _PASSES]
        self._idle = {step.name for level, step in _PASSES if level > opt}

    def __iter__(self) -> Iterator[Pass]:
        return iter([step for step in self._places if step.name not in self._idle])

    def __repr__(self) -> str:
        return f"<Pipeline: {', '.join(self.names())}>"

    def names(self) -> list[str]:
        return [step.name for step in self]

    def insert(
        self,
        new: object,
        *,
        before: str | None = None,
        after: str | None = None,
        name: str | None = None,
    ) -> None:
        """Put a pass before or after another. With a `name` of its own, one can go in twice."""
        if (before is None) == (after is None):
            raise PipelineError("say where the pass goes, with either before= or after=")
        step, side = self._adopt(new, name), "before" if after is None else "after"
        at = self._find(before if after is None else after)
        neighbour = self._places[at]
        state = neighbour.state if after is None else neighbour.leaves
        self._check_place(step, state, f"{side} '{neighbour.name}'")
        self._put(step, at + (after is not None), 0)

    def replace(self, name: str, new: object) -> None:
        """Let a pass do another's work. It must leave the IR in the state that the other would."""
        at = self._find(name)
        old = self._places[at]
        step = _alternative(new, old) if isinstance(new, str) else self._adopt(new, None)
        if old.run is translate_llvm:
            raise PipelineError(f"'{old.name}' cannot be replaced: give gass.compile MIR instead")
        self._check_place(step, old.state, f"at '{old.name}'")
        self._put(replace(step, becomes=old.becomes, replaces=old.role), at, 1)

    def remove(self, name: str) -> Pass:
        """Take a pass out, and give it back, for `insert` to put elsewhere."""
        step = self._places[self._find(name)]
        if step.role in _REQUIRED:
            raise PipelineError(f"correct code needs '{name}': it can be replaced, but not removed")
        self._idle.add(step.name)
        return step

    def schedule_with(self, strategy: Strategy) -> None:
        """Keep the pass `schedule`, but let `strategy` order each region."""
        if not callable(strategy):
            raise PipelineError(f"a strategy is a function of a region, which {strategy!r} is not")
        run = partial(schedule, strategy=strategy)
        blamed = f"the scheduling strategy '{name_of(strategy)}'"
        self._put(Pass("schedule", "machine", run, plugin=blamed), self._find("schedule"), 1)

    def load(self, plugin: str | os.PathLike[str]) -> None:
        """Call `register(self)` of a Python file, or of the installed plug-in of this name."""
        load_plugin(plugin, self)

    def _find(self, name: object) -> int:
        """A pass's place. A replacement also answers to the name of what it replaced."""
        names = [step.name for step in self._places]
        for known in (names, [step.role for step in self._places]):
            if name in known:
                return known.index(name)
        raise unknown_pass(str(name), names, "in the pipeline")

    def _adopt(self, new: object, name: str | None) -> Pass:
        step = adopt(new, name)
        if isinstance(new, Pass) and (new.becomes or new.run is optimise_llvm):
            raise PipelineError(f"'{new.name}' runs once, in its own place")
        return step

    def _check_place(self, step: Pass, state: str, where: str) -> None:
        if step.state != state:
            fitting = [other.name for other in self if other.state == step.state]
            raise PipelineError(
                f"the pass '{step.name}' works on {step.state} IR, but {where} the IR is {state}; "
                f"it is {step.state} from '{fitting[0]}' to '{fitting[-1]}'"
            )

    def _put(self, step: Pass, at: int, replacing: int) -> None:
        before, after = self._places[:at], self._places[at + replacing :]
        if step.name not in self._idle and any(step.name == s.name for s in before + after):
            raise PipelineError(f"there is already a pass '{step.name}': give another name")
        places = [*before, step, *after]
        self._places = [other for other in places if other is step or other.name != step.name]
        self._idle.discard(step.name)


def _alternative(name: str, old: Pass) -> Pass:
    fitting = [step.name for step in ALTERNATIVES.values() if step.role == old.role]
    if name not in fitting:
        raise unknown_pass(name, fitting, f"that can replace '{old.name}'")
    return ALTERNATIVES[name]


def unknown_pass(name: str, known: Sequence[str], where: str) -> PipelineError:
    from difflib import get_close_matches

    close = get_close_matches(name, known, 1)
    hint = f"did you mean '{close[0]}'? " if close else ""
    return PipelineError(f"no pass '{name}' {where}; {hint}`gass opt --list` shows the passes")


def passes_named(pipeline: Pipeline, names: Sequence[str]) -> list[Pass]:
    return [ALTERNATIVES.get(name) or pipeline._places[pipeline._find(name)] for name in names]


def passes_to_come(pipeline: Pipeline, program: Program, only: Sequence[str] = ()) -> list[Pass]:
    """What is left to run: all after the furthest pass so far, and any required one before it.

    With `only`, these take the place of the optional passes.
    """
    done, places = set(program.module.history.passes), pipeline._places
    furthest = max((at for at, step in enumerate(places) if step.role in done), default=-1)
    behind = {step.name for step in places[: furthest + 1] if step.role not in _REQUIRED}
    return [
        step
        for step in (_among_required(pipeline, only) if only else pipeline)
        if STATES.index(step.state) >= STATES.index(program.state)
        and step.name not in behind
        and step.role not in done
    ]


def _among_required(pipeline: Pipeline, names: Sequence[str]) -> list[Pass]:
    """The named passes in their order, each after the required ones that normally precede it."""
    steps: list[Pass] = []
    pending = [step for step in pipeline if step.role in _REQUIRED]
    for step in passes_named(pipeline, names):
        while pending and pipeline._find(pending[0].name) <= pipeline._find(step.role):
            required = pending.pop(0)
            steps.append(step if step.role == required.role else required)
        if steps[-1:] != [step] or step.role not in _REQUIRED:
            steps.append(step)
    return steps + pending
