"""TMA instructions, which a warp issues once, from uniform registers, whichever lanes ask.

They are the bulk and tensor copies, and the setting up of an mbarrier. A program may issue one in
any lane, with operands of that lane's own. So at first their tuples hold ordinary registers, and
their guard is an ordinary predicate, until `passes.machine.tma_operands`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import RZ, URZ, Imm, Operand, Reg, ref

_PIPELINING_ROWS: Final = frozenset(
    name for name, row in OPCODES.items() if row.is_mbarrier or row.is_setmaxnreg or row.is_tma
)


def build(name: str, words: Sequence[Reg]) -> Instr:
    """The instruction of this dotted name, on these words:

    UTMALDG     tensor map (2), shared address, mbarrier, coordinates
    UTMASTG     tensor map (2), shared address, coordinates
    UBLKCP.S.G  global address (2), shared address, mbarrier, size in 16 bytes
    UBLKCP.G.S  global address (2), shared address, size in 16 bytes
    UTMACCTL    tensor map (2)
    SYNCS.EXCH  the new state (2), mbarrier
    """

    def address(regs: Sequence[Reg]) -> list[Operand]:
        return [RZ, ref(regs), Imm(0)] if regs else []

    (op, *mods), pair, rest = name.split("."), words[:2], words[2:]
    if op == "SYNCS":
        return Instr(op, tuple(mods), [ref([URZ] * 2)], [*address(rest), ref(pair)])
    if op != "UBLKCP":
        return Instr(op, tuple(mods), (), [*address(rest), *address(pair)])
    ends = address(rest[:-1]), address(pair)
    to, origin = ends if mods[:1] == ["S"] else ends[::-1]
    return Instr(op, tuple(mods), (), [*to, *origin, *rest[-1:]])


def initialises_mbarrier(instr: Instr) -> bool:
    return instr.opcode.is_mbarrier and "EXCH" in instr.mods


def is_tma(instr: Instr) -> bool:
    return instr.opcode.is_tma or initialises_mbarrier(instr)


def is_idempotent(instr: Instr) -> bool:
    """Whether issuing it twice with the same operands is no different from issuing it once."""
    return instr.op == "UTMACCTL" or initialises_mbarrier(instr)


def is_pipelined(instrs: Iterable[Instr]) -> bool:
    """Whether warps hand work to one another, or to the copy engine, through mbarriers."""
    return not _PIPELINING_ROWS.isdisjoint([instr.op for instr in instrs])
