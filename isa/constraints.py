"""What an instruction demands of register allocation, in one vocabulary.

Three constraints are plain from an instruction's operands:

    tuple   A wide operand takes consecutive registers, aligned as `Codec.alignment` says.
    tie     Each value in `keep` shares the register of the result that it belongs to.
    hold    Without results, `keep` lists values that stay in their registers until here.

The others are its `Constraints`, which follow from its form, its opcode's row, its attributes and
the calling convention. The allocator meets them, and its checker proves them, without knowing any
instruction by name.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from gass.isa import wgmma
from gass.isa.abi import NORETURN
from gass.isa.attributes import PARTIAL_WARP, TRAMPOLINE
from gass.isa.codec import Codec, codec_for
from gass.isa.fields import Overlap
from gass.isa.instruction import Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import PT, Operand, Reg, physical
from gass.isa.queries import result
from gass.isa.target import Target


@dataclass(frozen=True, slots=True)
class Constraints:
    """Operands go by their position, so that these outlast the renaming of values."""

    fixed_sources: tuple[Reg, ...] = ()
    """The register in which each source must be. A constant is moved there too."""
    fixed_results: tuple[Reg, ...] = ()
    clobbers: tuple[Reg, ...] = ()
    """What it may overwrite besides its results."""
    ends_kernel: bool = False
    """Its clobbers can harm only a kernel that is failing anyway, so they are worth no spill."""
    partial_warp: bool = False
    """It may run while other lanes of the warp wait on another path.

    A uniform register belongs to the whole warp. So one that this writes or clobbers can hold no
    value at any place where lanes may wait: see `may_switch_paths`.
    """
    early_clobber: tuple[int, ...] = ()
    """The sources that no result may overlap."""
    in_place: tuple[int, ...] = ()
    """The sources that a result may overlap only exactly."""
    in_flight: tuple[int, ...] = ()
    """Among results and then sources, the operands that it goes on using in the background."""
    preferred_lowest: int = 0
    """The register from which those should start. Lower ones work too."""

    def in_flight_values(self, instr: Instr) -> list[Reg]:
        operands = instr.defs + instr.srcs
        return [reg for at in self.in_flight for reg in operands[at].regs if not reg.fixed]


PARTIAL_WARP_WRITE: Final = Constraints(partial_warp=True)
_CONSTRAINED_ROWS: Final = frozenset(
    name
    for name, row in OPCODES.items()
    if row.is_call or row.is_wgmma or row.is_warp_reduction or row.is_warp_sync
)


def constraints_of(instrs: Iterable[Instr], target: Target) -> dict[Instr, Constraints]:
    """For those of these instructions that have any, before their registers are allocated."""
    codec = codec_for(target)
    ops = _CONSTRAINED_ROWS | codec.protecting_ops
    found = {}
    for instr in instrs:
        if instr.op in ops:
            if constraints := _derive(instr, codec):
                found[instr] = constraints
        elif instr.has(PARTIAL_WARP):
            found[instr] = PARTIAL_WARP_WRITE
    return found


def _derive(instr: Instr, codec: Codec) -> Constraints | None:
    opcode, target = instr.opcode, codec.target
    if opcode.is_call:
        return call_constraints(instr, target)
    if opcode.is_wgmma:
        factor = (len(instr.defs),) if wgmma.register_factor(instr) else ()
        return Constraints(
            early_clobber=_protected(instr, codec, "none"),
            in_place=_protected(instr, codec, "exact"),
            in_flight=(0, *factor),
            preferred_lowest=wgmma.LOWEST_REGISTER,
        )
    if is_divergent_reduction(instr) or (opcode.is_warp_sync and instr.has(TRAMPOLINE)):
        return Constraints(clobbers=(scratch_uniform_register(target),), partial_warp=True)
    early, exact = _protected(instr, codec, "none"), _protected(instr, codec, "exact")
    return Constraints(early_clobber=early, in_place=exact) if early or exact else None


def _protected(instr: Instr, codec: Codec, overlap: Overlap) -> tuple[int, ...]:
    protected = codec.protected_sources(instr, overlap)
    return tuple(at for at, source in enumerate(instr.srcs) if source.regs in protected)


def call_constraints(call: Instr, target: Target) -> Constraints:
    """The sources of a call are the two words of the callee's address, and then its arguments."""
    abi, returns = target.abi, call.mods != NORETURN
    sources = _registers("R", range(abi.callee_address, abi.callee_address + len(call.srcs)))
    results = _registers("R", range(abi.first_argument, abi.first_argument + len(call.defs)))
    clobbers = _registers("UR", range(abi.scratch_uniform_registers))
    if returns:
        clobbers += _registers("R", sorted({abi.callee_address, *abi.scratch_registers}))
        clobbers += (*target.registers("P"), *target.registers("UP"))
    return Constraints(sources, results, clobbers, ends_kernel=not returns, partial_warp=True)


def _registers(file: str, indices: Iterable[int]) -> tuple[Reg, ...]:
    return tuple(physical(file, index) for index in indices)


def is_divergent_reduction(instr: Instr) -> bool:
    """A REDUX that only some lanes run names an ordinary register, until it is lowered."""
    return instr.opcode.is_warp_reduction and result(instr).regs[0].kind == "R"


def scratch_uniform_register(target: Target) -> Reg:
    """What the lowering of a divergent reduction, or of a trampoline's site, overwrites."""
    return physical("UR", target.file_sizes["UR"] - 1)


def may_switch_paths(instr: Instr) -> bool:
    """Whether lanes that are on another path may run between this instruction and the next."""
    opcode = instr.opcode
    return opcode.yields or opcode.is_terminator or opcode.is_transfer or opcode.is_barrier


def held_values(instr: Instr) -> list[Operand]:
    return [] if instr.defs else instr.keep


def hold(instr: Instr, values: Iterable[Reg]) -> None:
    """Keep these values in their registers until `instr`, which has no results and no guard."""
    if keep := [*instr.keep, *values]:
        instr.guard, instr.keep = PT, keep


def release(instr: Instr) -> None:
    """Undo `hold`."""
    instr.guard, instr.keep = None, []
