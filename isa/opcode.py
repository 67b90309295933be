"""A row of the opcode table: what a pass may ask about an operation, whatever its operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from gass.isa.effects import PURE, Effects

Space = Literal["", "global", "shared", "local", "generic", "constant"]
Access = Literal["", "load", "store", "atomic", "reduction", "matrix", "asynchronous"]
"""An atomic returns the old value, and a reduction does not. A warp shares a matrix access."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Opcode:
    """Every row states its effects, its unit and its operands. A flag that it omits is false."""

    name: str
    effects: Effects
    """Before modifiers and attributes refine them: ask `effects.effects` about an instruction."""
    unit: str
    """A name in `units.UNITS`."""
    signature: str
    """The operands' roles, as "results = sources". Those after "..." count from the end.

    An instruction may lack the last few, as an access on sm_75 lacks its descriptor.
    """
    _: KW_ONLY

    is_machine: bool = True
    """False for pseudo-operations, generic operations and `raw`, which have no forms."""
    is_pseudo: bool = False
    is_raw: bool = False
    """It holds a word that gass cannot decode, and so may do anything."""

    # Arithmetic. An opcode of the uniform datapath has its twin's flags, and `is_uniform`.
    commutes: tuple[int, ...] = ()
    """The sources that may change places with `b`. See `rewrites.commuted`."""
    is_uniform: bool = False
    uniform_twin: str = ""
    """The opcode to use instead when all operands are uniform, if that pays."""
    is_move: bool = False
    is_add: bool = False
    """An integer sum of three terms."""
    is_select: bool = False
    """It picks one of two words, bit for bit, by a predicate."""
    is_lut: bool = False
    """Any function of three inputs, given by a truth table."""
    is_predicate_lut: bool = False
    compares: Literal["", "integer", "float", "pairs"] = ""
    """What it compares to set predicates. See `rewrites.inverse_relation`."""
    is_address_arithmetic: bool = False
    """One of the cheap integer operations that addresses are made of."""
    is_float: bool = False
    """Bulk arithmetic in single or half precision, the work that can overlap a wgmma."""
    is_multiply_add: bool = False
    """It adds a product to `c`, and comes in chains whose order the scheduler may choose."""
    is_transcendental: bool = False
    is_mma: bool = False
    reads_special: bool = False
    moves_to_uniform: bool = False
    """It copies one lane's register to a uniform register."""
    moves_predicates: Literal["", "pack", "unpack"] = ""
    """It moves the predicates under its mask, which no operand names, to or from a register."""

    # Memory.
    space: Space = ""
    access: Access = ""
    is_constant_load: bool = False
    is_async_copy: bool = False
    is_memory_barrier: bool = False
    is_mbarrier: bool = False
    is_tma: bool = False

    # Control transfer.
    is_terminator: bool = False
    """A pseudo-operation that ends a block, until branches are lowered."""
    is_branch: bool = False
    is_indirect: bool = False
    is_call: bool = False
    is_return: bool = False
    is_exit: bool = False
    is_trap: bool = False
    is_nop: bool = False
    reads_pc: bool = False
    may_be_guarded: bool = True

    # Convergence and collectives.
    starts_convergence: bool = False
    awaits_convergence: bool = False
    leaves_convergence: bool = False
    is_warp_sync: bool = False
    is_sleep: bool = False
    yields: bool = False
    """Lanes of the warp that are on another path may run before the next instruction."""
    is_shuffle: bool = False
    is_vote: bool = False
    is_match: bool = False
    is_warp_reduction: bool = False
    is_elect: bool = False
    is_barrier: bool = False
    """It synchronises the warps of a block."""
    meets_across_sites: bool = False
    """PTX lets its lanes come to different instructions of the same kind."""
    has_uniform_result: bool = False
    """All lanes get one result, whatever its sources."""
    is_wgmma: bool = False
    is_wgmma_sync: bool = False
    """A fence before wgmma instructions, or a wait for them."""
    is_setmaxnreg: bool = False

    # Timing.
    variants: Mapping[str, str] = field(default_factory=dict)
    """Other units, by the modifiers that lead there. The first entry that matches counts.

    A key lists alternatives, each a modifier or several joined by dots.
    """
    min_stalls: Mapping[int, int] = field(default_factory=dict)
    """The stall that ptxas gives it when nothing asks for more, from each generation on."""
    ordered_after: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What it must wait for, though they share no register. See `ordering`."""
    drains_pipeline: bool = False
    """It takes the stall count 0, which empties the pipeline."""
    drains_scoreboards: bool = False
    """The code beyond it knows nothing of our scoreboards, or the registers change hands."""
    has_early_predicate: bool = False
    """Its predicate, which tells the address space, is known once it has read its sources."""
    group_counter: tuple[Literal["read", "write"], int] | None = None
    """It closes a group of asynchronous copies, which is counted on this scoreboard."""
    awaits_count: bool = False
    """It waits until a scoreboard has counted down to a number."""
    harmless_to_ldgsts: bool = False
    """Its effects name shared memory only to keep it in order, so an LDGSTS may follow closely."""

    # Derived from the above.
    source_at: Mapping[str, int] = field(init=False)
    """Each role's index in `Instr.srcs`."""
    result_at: Mapping[str, int] = field(init=False)
    is_plain_access: bool = field(init=False)
    """A lane's own load or store, of the bytes that its address and its size say."""
    is_movable: bool = field(init=False)
    """In finished code, it works anywhere that respects its registers, queues and memory."""
    is_transfer: bool = field(init=False)
    """A machine instruction after which control may go on elsewhere, or nowhere."""

    def __post_init__(self) -> None:
        results, _, sources = self.signature.rpartition("=")
        leaves = self.is_call or self.is_return or self.is_exit or self.is_trap
        plain = self.access in ("load", "store")
        across_lanes = self.is_shuffle or self.is_vote or self.effects.whole_warp
        derived = {
            "source_at": _positions(sources),
            "result_at": _positions(results),
            "is_plain_access": plain,
            "is_movable": self.effects is PURE or plain or self.is_async_copy or across_lanes,
            "is_transfer": self.is_branch or leaves,
        }
        for name, value in derived.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"<opcode {self.name}>"


def _positions(roles: str) -> dict[str, int]:
    first, _, last = (part.split() for part in roles.partition("..."))
    return dict(zip(first, range(len(first)))) | dict(zip(last, range(-len(last), 0)))
