"""gass's own passes, in order, each with its level and its contract."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from gass.ir.edit import simplify_cfg
from gass.ir.function import Function, Module
from gass.ir.properties import Property
from gass.manager.contracts import Properties
from gass.manager.llvm import optimise_llvm, translate_llvm
from gass.manager.passes import CONTROL_FLOW, STATES, Pass, State
from gass.passes.baselines import drain_scoreboards, schedule_critical_path, speculate
from gass.passes.context import Context
from gass.passes.convergence.reconverge import reconverge
from gass.passes.convergence.reductions import lower_reductions
from gass.passes.convergence.trampolines import build_trampolines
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
from gass.passes.lower.isolate import isolate_instructions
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
from gass.passes.machine.tma_operands import place_tma_operands
from gass.passes.machine.uniform import use_uniform_registers
from gass.passes.machine.value_numbering import number_values
from gass.passes.perturb import perturb
from gass.passes.regalloc.allocate import allocate_registers
from gass.passes.schedule.schedule import schedule
from gass.passes.select.operands import fit_operands
from gass.passes.select.select import select_instructions
from gass.passes.wgmma.descriptors import place_descriptors
from gass.passes.wgmma.fences import insert_wgmma_fences
from gass.passes.wgmma.liveness import extend_wgmma_liveness


def _simplify_cfg(function: Function, context: Context) -> None:
    simplify_cfg(function)


PASSES: Final = (
    Pass(
        "optimise-llvm",
        "llvm",
        optimise_llvm,
        level=0,
        job="Inline every call, link in libdevice, and run LLVM's optimiser",
    ),
    Pass(
        "translate-llvm",
        "llvm",
        translate_llvm,
        level=0,
        job="Turn LLVM IR into generic IR",
        becomes="generic",
    ),
    Pass(
        "place-variables",
        "generic",
        place_variables,
        level=0,
        job="Lower globals and the frame: give each variable its address",
        establishes=(Property.VARIABLES_PLACED,),
        whole_module=True,
    ),
    Pass(
        "simplify",
        "generic",
        simplify,
        level=1,
        job="Fold constants and identities, and simplify control flow",
        establishes=(Property.CONSTANTS_FOLDED,),
    ),
    Pass(
        "legalise",
        "generic",
        legalise,
        level=0,
        job="Expand the operations and types that selection does not take",
        requires=(Property.VARIABLES_PLACED,),
        establishes=(Property.OPERATIONS_LEGAL,),
        invalidates=(Property.CONSTANTS_FOLDED,),
    ),
    Pass(
        "simplify-legal",
        "generic",
        simplify,
        level=0,
        job="Simplify what legalisation has emitted",
        establishes=(Property.CONSTANTS_FOLDED,),
    ),
    Pass(
        "sink-stores",
        "generic",
        sink_stores,
        level=2,
        job="Store once after a loop, instead of on every trip",
        requires=(Property.OPERATIONS_LEGAL, Property.CANONICAL_LOOPS),
        keeps_analyses=True,
    ),
    Pass(
        "unroll-loops",
        "generic",
        unroll_loops,
        level=2,
        job="Unroll small loops that load from global memory",
        requires=(Property.OPERATIONS_LEGAL, Property.CANONICAL_LOOPS),
        keeps_analyses=True,
    ),
    Pass(
        "fold-addresses",
        "generic",
        fold_addresses,
        level=1,
        job="Reassociate addresses so that constants fold into the access",
        requires=(Property.OPERATIONS_LEGAL,),
    ),
    Pass(
        "forward-loads",
        "generic",
        forward_loads,
        level=1,
        job="Reuse a value that was just loaded or stored",
        requires=(Property.OPERATIONS_LEGAL,),
        keeps_analyses=True,
    ),
    Pass(
        "vectorise",
        "generic",
        vectorise,
        level=1,
        job="Merge neighbouring accesses to shared and local memory",
        requires=(Property.OPERATIONS_LEGAL,),
        keeps_analyses=True,
    ),
    Pass(
        "select",
        "generic",
        select_instructions,
        level=0,
        job="Select machine instructions",
        becomes="machine",
        requires=(Property.OPERATIONS_LEGAL, Property.CONSTANTS_FOLDED),
    ),
    Pass(
        "combine-logic",
        "machine",
        combine_logic,
        level=1,
        job="Merge chains of logic into three-input instructions",
        invalidates=(Property.OPERANDS_LEGAL,),
        keeps_analyses=True,
    ),
    Pass(
        "fit-operands",
        "machine",
        fit_operands,
        level=0,
        job="Legalise operands: commute or load those that no form takes",
        establishes=(Property.OPERANDS_LEGAL,),
    ),
    Pass(
        "aggregate-atomics",
        "machine",
        aggregate_atomics,
        level=1,
        job="Let one lane do an atomic operation that all aim at one address",
        requires=(Property.CANONICAL_LOOPS,),
        invalidates=CONTROL_FLOW,
        keeps_analyses=True,
    ),
    Pass(
        "hoist-invariants",
        "machine",
        hoist_invariants,
        level=1,
        job="Loop-invariant code motion (LICM), as far as registers allow",
        requires=(Property.CANONICAL_LOOPS,),
        invalidates=CONTROL_FLOW,
        keeps_analyses=True,
    ),
    Pass(
        "if-convert",
        "machine",
        if_convert,
        level=1,
        job="Replace short branches by predication",
        invalidates=CONTROL_FLOW,
    ),
    Pass(
        "prefetch-loads",
        "machine",
        prefetch_loads,
        level=2,
        job="Start a loop's first loads during the trip before",
        requires=(Property.CANONICAL_LOOPS,),
        invalidates=CONTROL_FLOW,
        keeps_analyses=True,
    ),
    Pass(
        "number-values",
        "machine",
        number_values,
        level=1,
        job="Global value numbering (GVN)",
        invalidates=(Property.DESCRIPTORS_PLACED, Property.UNIFORM_REGISTERS),
    ),
    Pass(
        "combine-predicates",
        "machine",
        combine_predicates,
        level=1,
        job="Merge the predicate logic that if-conversion leaves",
        invalidates=(Property.RECONVERGED, Property.UNIFORM_REGISTERS),
        keeps_analyses=True,
    ),
    Pass(
        "remove-dead-code",
        "machine",
        remove_dead_code,
        level=0,
        job="Remove instructions whose results nobody needs",
    ),
    Pass(
        "sink-values",
        "machine",
        sink_values,
        level=2,
        job="Move arithmetic out of a loop, or to its end",
        requires=(Property.CANONICAL_LOOPS,),
        invalidates=CONTROL_FLOW,
        keeps_analyses=True,
    ),
    Pass(
        "guard-selects",
        "machine",
        guard_selects,
        level=2,
        job="Turn a select into a guard on the instruction that feeds it",
        invalidates=(Property.RECONVERGED,),
        keeps_analyses=True,
    ),
    Pass(
        "pack-predicates",
        "machine",
        pack_predicates,
        level=2,
        job="Keep a loop's many invariant predicates as bits of one register",
        requires=(Property.CANONICAL_LOOPS,),
        invalidates=CONTROL_FLOW,
        keeps_analyses=True,
    ),
    Pass(
        "rematerialise",
        "machine",
        rematerialise,
        level=2,
        job="Compute values again after a loop, instead of carrying them through",
        requires=(Property.CANONICAL_LOOPS,),
        invalidates=CONTROL_FLOW,
    ),
    Pass(
        "simplify-cfg",
        "machine",
        _simplify_cfg,
        level=2,
        job="Remove the empty blocks and exit phis that canonical loops leave",
        invalidates=CONTROL_FLOW,
    ),
    Pass(
        "delimit-register-counts",
        "machine",
        delimit_register_counts,
        level=0,
        job="Check `setmaxnreg`, and give each block one register limit",
        establishes=(Property.SETMAXNREG_DELIMITED,),
    ),
    Pass(
        "serialise-lanes",
        "machine",
        serialise_lanes,
        level=0,
        job="Put a waterfall loop around what serves one lane at a time",
        establishes=(Property.LANES_SERIALISED,),
    ),
    Pass(
        "use-uniform-registers",
        "machine",
        use_uniform_registers,
        level=2,
        job="Move values that all lanes share onto the uniform datapath",
        requires=(Property.OPERANDS_LEGAL, Property.LANES_SERIALISED),
        establishes=(Property.UNIFORM_REGISTERS,),
        invalidates=(Property.DESCRIPTORS_PLACED, Property.RECONVERGED),
    ),
    Pass(
        "place-descriptors",
        "machine",
        place_descriptors,
        level=0,
        job="Give each wgmma its descriptors in uniform registers",
        requires=(Property.OPERANDS_LEGAL,),
        establishes=(Property.DESCRIPTORS_PLACED,),
    ),
    Pass(
        "balance-pipes",
        "machine",
        balance_pipes,
        level=2,
        job="Share integer work between the ALU and the multiplier",
    ),
    Pass(
        "reconverge",
        "machine",
        reconverge,
        level=0,
        job="Place convergence barriers and warp syncs",
        requires=(
            Property.OPERANDS_LEGAL,
            Property.SETMAXNREG_DELIMITED,
            Property.LANES_SERIALISED,
            Property.DESCRIPTORS_PLACED,
        ),
        establishes=(Property.RECONVERGED,),
        invalidates=(Property.BLOCKS_LAID_OUT,),
    ),
    Pass(
        "lay-out-blocks",
        "machine",
        lay_out_blocks,
        level=0,
        job="Block placement: order blocks so that common paths fall through",
        establishes=(Property.BLOCKS_LAID_OUT,),
    ),
    Pass(
        "extend-wgmma-liveness",
        "machine",
        extend_wgmma_liveness,
        level=0,
        job="Keep each wgmma's registers live until its wait",
        requires=(Property.RECONVERGED,),
        establishes=(Property.WGMMA_LIVENESS_EXTENDED,),
    ),
    Pass(
        "schedule",
        "machine",
        schedule,
        level=1,
        job="Choose the register budget, and order each region for it",
        invalidates=(Property.TMA_OPERANDS_PLACED,),
    ),
    Pass(
        "place-tma-operands",
        "machine",
        place_tma_operands,
        level=0,
        job="Give each TMA instruction its operands in uniform registers",
        requires=(Property.RECONVERGED,),
        establishes=(Property.TMA_OPERANDS_PLACED,),
        keeps_analyses=True,
    ),
    Pass(
        "allocate-registers",
        "machine",
        allocate_registers,
        level=0,
        job="Spill, coalesce and assign registers, and check the result",
        becomes="physical",
        requires=(
            Property.OPERANDS_LEGAL,
            Property.RECONVERGED,
            Property.BLOCKS_LAID_OUT,
            Property.WGMMA_LIVENESS_EXTENDED,
            Property.TMA_OPERANDS_PLACED,
        ),
    ),
    Pass(
        "lay-out-moves",
        "physical",
        lay_out_blocks,
        level=1,
        job="Place blocks again, now that edges have their moves",
        establishes=(Property.BLOCKS_LAID_OUT,),
        invalidates=(Property.BRANCHES_LOWERED,),
    ),
    Pass(
        "insert-wgmma-fences",
        "physical",
        insert_wgmma_fences,
        level=0,
        job="Add the fences and waits that each wgmma's registers need",
        establishes=(Property.WGMMA_FENCED,),
    ),
    Pass(
        "lower-tma",
        "physical",
        lower_tma,
        level=0,
        job="Fence the setting up of each mbarrier",
        establishes=(Property.TMA_LOWERED,),
    ),
    Pass(
        "isolate-instructions",
        "physical",
        isolate_instructions,
        level=0,
        job="Let nothing overlap a release of registers, or an mbarrier's invalidation",
        establishes=(Property.INSTRUCTIONS_ISOLATED,),
    ),
    Pass(
        "fix-ldgsts-hazard",
        "physical",
        fix_ldgsts_hazard,
        level=0,
        job="Keep asynchronous copies behind earlier accesses to shared memory",
        establishes=(Property.LDGSTS_SPACED,),
    ),
    Pass(
        "build-trampolines",
        "physical",
        build_trampolines,
        level=0,
        job="Let lanes that wait at different collectives meet at one instruction",
        establishes=(Property.TRAMPOLINES_BUILT,),
    ),
    Pass(
        "lower-reductions",
        "physical",
        lower_reductions,
        level=0,
        job="Pass the result of a divergent reduction through a uniform register",
        requires=(Property.TRAMPOLINES_BUILT,),
        establishes=(Property.REDUCTIONS_LOWERED,),
    ),
    Pass(
        "lower-branches",
        "physical",
        lower_branches,
        level=0,
        job="Turn terminators into machine branches",
        requires=(Property.WGMMA_FENCED, Property.REDUCTIONS_LOWERED),
        establishes=(Property.BRANCHES_LOWERED,),
    ),
    Pass(
        "lower-calls",
        "physical",
        lower_calls,
        level=0,
        job="Give each call to the driver its return address",
        requires=(Property.BRANCHES_LOWERED, Property.TMA_LOWERED),
        establishes=(Property.CALLS_LOWERED,),
    ),
    Pass(
        "assign-control",
        "physical",
        assign_control,
        level=0,
        job="Set scoreboards, stalls, yields and reuse flags",
        requires=(Property.CALLS_LOWERED, Property.LDGSTS_SPACED, Property.INSTRUCTIONS_ISOLATED),
        establishes=(Property.CONTROL_ASSIGNED,),
        invalidates=(Property.RETURNS_LINKED,),
    ),
    Pass(
        "link-returns",
        "physical",
        link_returns,
        level=0,
        job="Fix up return addresses",
        requires=(Property.CONTROL_ASSIGNED,),
        establishes=(Property.RETURNS_LINKED,),
    ),
    Pass(
        "perturb",
        "physical",
        perturb,
        level=3,
        job="Refine the finished schedule by simulated annealing",
        requires=(Property.CONTROL_ASSIGNED, Property.RETURNS_LINKED),
    ),
)
_BY_NAME: Final = {step.name: step for step in PASSES}

ALTERNATIVES: Final = {
    name: replace(_BY_NAME[role], name=name, run=run, level=None, job=job, replaces=role)
    for name, role, run, job in (
        ("speculate", "if-convert", speculate, "Run both arms if they have no effects, and select"),
        ("schedule-critical-path", "schedule", schedule_critical_path, "Schedule by latency alone"),
        (
            "drain-scoreboards",
            "assign-control",
            drain_scoreboards,
            "Wait for every scoreboard at the end of each block",
        ),
    )
}
"""Generic algorithms, which run only where they are asked for by name."""

REQUIRED: Final = {step.name: step for step in PASSES if step.level == 0}
"""The passes that correct code needs."""

ENCODABLE: Final = (Property.OPERANDS_LEGAL, Property.CONTROL_ASSIGNED, Property.RETURNS_LINKED)
"""What must hold at the end of a pipeline."""


def properties_of(module: Module, state: State) -> Properties:
    """What a module's history has established. IR that is in a state is past the earlier ones."""
    earlier = STATES[: STATES.index(state)]
    implied = [step for step in REQUIRED.values() if step.state in earlier]
    listed = [_BY_NAME[name] for name in module.history.passes if name in _BY_NAME]
    replayed = Properties().after(*implied, *(step for step in listed if step.state == state))
    held = dict(replayed.established_by)
    held.pop(Property.CANONICAL_LOOPS, None)  # the text may have been edited since
    return replace(replayed, established_by=held)


def passes_establishing(wanted: Property) -> list[Pass]:
    """The required pass that establishes `wanted`, after those that it in turn depends on."""
    needed, found = {wanted}, []
    for step in reversed(REQUIRED.values()):
        if needed.intersection(step.establishes):
            needed.update(step.requires)
            found.append(step)
    return found[::-1]
