"""Finished code, which is a flat list of instructions, as a function that the analyses can take."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from gass.ir.function import Block, Function
from gass.isa.instruction import Instr


def as_function(
    instrs: Sequence[Instr], spans: Iterable[range], successors: Callable[[int], Iterable[int]]
) -> tuple[Function, dict[Block, range]]:
    """A block for each span, which ends in a `switch` to the `successors` of its last index."""
    function = Function("", "physical")
    blocks = {function.new_block(): span for span in spans}
    starting = {span.start: block for block, span in blocks.items()}
    for block, span in blocks.items():
        targets = [starting[at] for at in successors(span[-1]) if at in starting]
        *body, last = instrs[span.start : span.stop]
        if any(type(source) is Block for source in last.srcs):  # another function's
            last = last.copy()
            last.srcs = [source for source in last.srcs if type(source) is not Block]
        block.instrs = [*body, last, Instr("switch", srcs=targets)]
    function.blocks = list(blocks)
    return function, blocks
