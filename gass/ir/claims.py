"""What the compiler believes about each instruction, for the simulator to assert.

When checking is on, passes write their beliefs into attributes, which follow an instruction to its
final address. A cubin has no room for them and must not change, so they stay in this process, filed
under the kernel's code. Code that was not compiled here, such as ptxas's, has no claims.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from gass.isa.attributes import ALIGN, CONVERGED, UNIFORM_DEFS, UNIFORM_GUARD, UNIFORM_SRCS
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import PT

_KEPT_KERNELS: Final = 1024


class Claim(NamedTuple):
    converged: bool = False
    """All lanes of a warp run it together, apart from those that have exited or are `leaving`."""
    uniform_guard: bool = False
    uniform_defs: int = 0
    """A mask of the results that are equal in all the lanes of a warp that run it together."""
    uniform_srcs: int = 0
    align: int = 1
    leaving: bool = False
    """Lanes that stand here will do nothing but exit or trap."""


Claims = Mapping[int, Claim]
"""By address."""
_Key = tuple[bytes, tuple[int, int, int] | None]
"""A kernel's code, and the shape that it requires of a block, on which uniformity depends."""

_published: dict[_Key, Claims] = {}


def checking() -> bool:
    """Whether the compiler is to check its own work, as it does in tests and under the fuzzers."""
    return bool(os.environ.get("GASS_VALIDATE"))


def publish(code: bytes, threads: tuple[int, int, int] | None, instrs: Sequence[Instr]) -> None:
    """Keep the claims on `instrs`, of which `code` is the encoding, if checking is on."""
    if not checking():
        return
    _published.pop((code, threads), None)
    _published[code, threads] = _claims(instrs)
    if len(_published) > _KEPT_KERNELS:
        del _published[next(iter(_published))]


def claims_on(code: bytes, threads: tuple[int, int, int] | None) -> Claims:
    return _published.get((code, threads), {})


def _claims(instrs: Sequence[Instr]) -> Claims:
    claims = {}
    exits = traps = False
    """Whether the following instruction leads straight to an exit, or to a trap."""
    for index, instr in reversed(list(enumerate(instrs))):
        opcode = instr.opcode
        if (opcode.is_exit or opcode.is_trap) and instr.guard is None:
            exits, traps = opcode.is_exit, opcode.is_trap
        else:
            exits, traps = exits and opcode.is_nop, traps and not opcode.is_branch
        takes_first_lane = opcode.moves_to_uniform and instr.defs[0] is PT
        claims[index * INSTRUCTION_BYTES] = Claim(
            instr.has(CONVERGED),
            instr.has(UNIFORM_GUARD),
            instr.get(UNIFORM_DEFS) or 0,
            instr.get(UNIFORM_SRCS) or int(takes_first_lane),
            instr.get(ALIGN) or 1,
            exits or traps,
        )
    return claims
