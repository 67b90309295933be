"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

from gass.errors import GassError
from gass.ir.function import Function, State
from gass.passes.context import Context
from gass.passes.control.assign import assign_control
from gass.passes.control.branches import lower_branches
from gass.passes.control.warpgroup import settle_products
from gass.passes.dead_code import remove_dead_code
from gass.passes.generic.addresses import fold_addresses
from gass.passes.generic.forward_loads import forward_loads
from gass.passes.generic.legalise import legalise
from gass.passes.generic.simplify import simplify
from gass.passes.generic.unroll import unroll_loops
from gass.passes.generic.variables import place_variables
from gass.passes.generic.vectorise import vectorise
from gass.passes.machine.balance import balance_pipes
from gass.passes.machine.combine import combine_logic, combine_predicates
from gass.passes.machine.guard_selects import guard_selects
from gass.passes.machine.hoist import hoist_invariants
from gass.passes.machine.hold import hold_product_registers
from gass.passes.machine.if_convert import if_convert
from gass.passes.machine.layout import lay_out_blocks
from gass.passes.machine.reconverge import reconverge
from gass.passes.machine.uniform import use_uniform_registers
from gass.passes.machine.value_numbering import number_values
from gass.passes.regalloc.allocate import allocate_registers
from gass.passes.schedule.schedule import schedule
from gass.passes.select.operands import fit_operands
from gass.passes.select.select import select_instructions


@dataclass(frozen=True, slots=True)
class Pass:
    name: str
    state: State
    """The state of the IR that it works on."""
    run: Callable[[Function, Context], None]


# Each pass, and the lowest optimisation level at which it runs.
_PASSES: Final = (
    (0, Pass("place-variables", "generic", place_variables)),
    (1, Pass("simplify", "generic", simplify)),
    (0, Pass("legalise", "generic", legalise)),
    (0, Pass("simplify-legal", "generic", simplify)),
    (2, Pass("unroll-loops", "generic", unroll_loops)),
    (1, Pass("fold-addresses", "generic", fold_addresses)),
    (1, Pass("forward-loads", "generic", forward_loads)),
    (1, Pass("vectorise", "generic", vectorise)),
    (0, Pass("select", "generic", select_instructions)),
    (1, Pass("combine-logic", "machine", combine_logic)),
    (0, Pass("fit-operands", "machine", fit_operands)),
    (1, Pass("hoist-invariants", "machine", hoist_invariants)),
    (1, Pass("if-convert", "machine", if_convert)),
    (1, Pass("number-values", "machine", number_values)),
    (1, Pass("combine-predicates", "machine", combine_predicates)),
    (0, Pass("remove-dead-code", "machine", remove_dead_code)),
    (2, Pass("guard-selects", "machine", guard_selects)),
    (2, Pass("use-uniform-registers", "machine", use_uniform_registers)),
    (2, Pass("balance-pipes", "machine", balance_pipes)),
    (0, Pass("reconverge", "machine", reconverge)),
    (0, Pass("lay-out-blocks", "machine", lay_out_blocks)),
    (0, Pass("hold-product-registers", "machine", hold_product_registers)),
    (1, Pass("schedule", "machine", schedule)),
    (0, Pass("allocate-registers", "machine", allocate_registers)),
    (1, Pass("lay-out-moves", "physical", lay_out_blocks)),
    (0, Pass("settle-products", "physical", settle_products)),
    (0, Pass("lower-branches", "physical", lower_branches)),
    (0, Pass("assign-control", "physical", assign_control)),
)
OPT_LEVELS: Final = (0, 1, 2, 3)


class Pipeline:
    """The passes that take generic IR to machine code at an optimisation level."""

    def __init__(self, opt: int = 2) -> None:
        if opt not in OPT_LEVELS:
            raise GassError(f"the optimisation level must be 0, 1, 2 or 3, not {opt!r}")
        self._passes = [step for level, step in _PASSES if level <= opt]

    def __iter__(self) -> Iterator[Pass]:
        return iter(self._passes)
