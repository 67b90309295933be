"""How many low bits of each integer in generic IR are known to be zero."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gass.ir.flow_graph import FlowGraph
from gass.ir.function import Function
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg

_MOST_ZERO_BITS: Final = 4
"""No access is wider than 16 bytes. The small range also lets loops settle in a few rounds."""

_RULES: Final[dict[str, Callable[[list[int]], int]]] = {
    **dict.fromkeys(("add", "sub", "or", "xor", "zext", "sext", "trunc", "phi"), min),
    **dict.fromkeys(("smin", "smax", "umin", "umax"), min),
    "and": max,
    "mul": sum,
    "select": lambda zeros: min(zeros[1:]),
}


class Alignment:
    """Assumes the best of each loop's variables, then lowers that until it holds."""

    def __init__(self, function: Function) -> None:
        blocks = function.analysis(FlowGraph).order
        instrs = [i for b in blocks for i in b.instrs if i.op in _RULES or i.op in ("shl", "sreg")]
        self._zeros: dict[Operand, int] = {instr.defs[0]: _MOST_ZERO_BITS for instr in instrs}
        self._lower(instrs)
        # Only a phi can have read a value before it was lowered.
        phis = [instr for instr in instrs if instr.op == "phi"]
        while self._lower(phis):
            self._lower(instrs)

    def _lower(self, instrs: list[Instr]) -> bool:
        """Tells whether anything has changed."""
        changed = False
        for instr in instrs:
            if (zeros := self._derive(instr)) < self._zeros[instr.defs[0]]:
                self._zeros[instr.defs[0]] = zeros
                changed = True
        return changed

    def bytes(self, address: Operand) -> int:
        """A power of two, up to 16, that divides the value."""
        return 1 << self._known(address)

    def _known(self, value: Operand) -> int:
        if type(value) is Imm:
            bits = value.value | 1 << _MOST_ZERO_BITS
            return (bits & -bits).bit_length() - 1
        if type(value) is Reg:
            return self._zeros.get(value, 0)
        return _MOST_ZERO_BITS  # undefined, or a block

    def _derive(self, instr: Instr) -> int:
        if instr.op == "sreg":
            return _MOST_ZERO_BITS if instr.mods == ("stack",) else 0
        if instr.op == "shl":
            x, amount = instr.srcs
            return self._known(x) + (amount.value if type(amount) is Imm else 0)
        return _RULES[instr.op]([self._known(source) for source in instr.srcs])
