"""What may be true of the IR between two passes, beyond its state.

A pass names the properties that it requires, establishes and invalidates. See
`gass.manager.contracts` for how a pipeline is checked against them.
"""

from __future__ import annotations

from enum import Enum


class Property(Enum):
    """Each has a meaning, for messages, and says whether a pass can establish it a second time."""

    VARIABLES_PLACED = "every variable has its address, and no symbol remains", False
    OPERATIONS_LEGAL = "only the operations and types that selection takes remain", False
    CONSTANTS_FOLDED = "what legalisation left is folded, and spelled as selection expects", True
    CANONICAL_LOOPS = "each loop has a preheader, one latch, its own exits and closed SSA", True
    OPERANDS_LEGAL = "each operand stands where the target can encode it", False
    SETMAXNREG_DELIMITED = "each release of registers starts a block", False
    LANES_SERIALISED = "what serves one lane at a time is in a waterfall loop, or elected", False
    UNIFORM_REGISTERS = "shared values are in uniform registers, written by whole warps", False
    DESCRIPTORS_PLACED = "each wgmma's descriptors are in uniform registers, made just ahead", False
    RECONVERGED = "where lanes meet and what they share is settled, so blocks are frozen", False
    BLOCKS_LAID_OUT = "the blocks are in the order of their addresses", True
    WGMMA_LIVENESS_EXTENDED = "each wgmma's registers are live until its wait", False
    TMA_OPERANDS_PLACED = "each TMA instruction's operands are uniform, made just ahead", False
    WGMMA_FENCED = "each wgmma has its fence, and nothing touches its registers in flight", False
    TMA_LOWERED = "a fence comes before the setting up of each mbarrier", False
    INSTRUCTIONS_ISOLATED = "what nothing may overlap has its own control code", False
    LDGSTS_SPACED = "no asynchronous copy can overtake an earlier access to shared memory", False
    TRAMPOLINES_BUILT = "lanes that wait at different collectives go to one instruction", False
    REDUCTIONS_LOWERED = "every reduction writes a uniform register", False
    BRANCHES_LOWERED = "blocks end in machine branches, or fall through to the next", False
    CALLS_LOWERED = "calls to the driver follow its calling convention", False
    CONTROL_ASSIGNED = "each instruction has its control code, and there is no hazard", True
    RETURNS_LINKED = "return addresses are measured, so no instruction may come or go", True

    @property
    def meaning(self) -> str:
        return str(self.value[0])

    @property
    def restorable(self) -> bool:
        return bool(self.value[1])

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")
