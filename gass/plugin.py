"""All that a plug-in may rely on: the IR's classes, and the analyses. See docs/guide/plugins.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gass.errors import PipelineError
from gass.ir.edit import replace_uses
from gass.ir.function import UNDEF, Block, Function
from gass.ir.text.printer import print_function, print_instr
from gass.isa.codec import codec_for
from gass.isa.instruction import Control, Instr
from gass.isa.operands import PT, RZ, UPT, URZ, Const, Imm, Name, Operand, Reg, physical, ref
from gass.isa.timing import timing_for
from gass.manager.passes import works_on
from gass.passes.analysis.dependences import DependenceGraph
from gass.passes.analysis.dominators import Dominators
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loop, Loops
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.context import Context
from gass.passes.schedule.region import Region

if TYPE_CHECKING:
    import networkx

__all__ = [
    "PT",
    "RZ",
    "UNDEF",
    "UPT",
    "URZ",
    "Block",
    "Const",
    "Context",
    "Control",
    "Dominators",
    "Function",
    "Imm",
    "Instr",
    "Liveness",
    "Loop",
    "Loops",
    "Name",
    "Operand",
    "Reg",
    "Region",
    "Uniformity",
    "dependence_graph",
    "encodable",
    "physical",
    "print_function",
    "print_instr",
    "ref",
    "replace_uses",
    "works_on",
]


def dependence_graph(block: Block, context: Context) -> networkx.DiGraph[int]:
    """The dependences within a block of machine IR. A node is an index into `block.instrs`."""
    function = next((f for f in context.module.functions if block in f.blocks), None)
    if function is not None and function.state != "machine":
        raise PipelineError(f"a dependence graph is of machine IR, not {function.state} IR")
    return DependenceGraph(block.instrs, timing_for(context.target)).to_networkx()


def encodable(instr: Instr, context: Context) -> bool:
    """Whether the target has a form of this machine instruction that takes these operands."""
    return codec_for(context.target).accepts(instr)
