"""Modules, functions and blocks.

A function passes through three states:

generic   SSA. Typed values and the lower-case operations of `gass.ir.generic`.
machine   SSA. Every value is one 32-bit register or one predicate, and a wide operand is a tuple of
          values. Operations are the target's own, and the pseudo-operations below.
physical  Real registers. A guarded write leaves its register alone when the guard is false.

Pseudo-operations:

    %v = phi block, value, block, value, ...    at the top of a block, one pair a predecessor
    %v = copy source                            any register file to any other; or an immediate
    jump block
    branch predicate, if_true, if_false         two different blocks. With `.uniform`, active lanes
                                                all agree; with `.likely` or `.unlikely`, the
                                                predicate is nearly always true, or false
    exit
    fallthrough block                           no code: what is left of a terminator once BRA and
                                                EXIT have replaced it, naming the next block

Every block ends with a terminator, and no branch leads to the entry block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import ClassVar, Final, Literal, NamedTuple, cast

from gass.ir.analysis_cache import AnalysisCache, Result
from gass.isa.instruction import Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import Interned, Label, Operand, Reg, intern
from gass.isa.target import Target

State = Literal["generic", "machine", "physical"]
Space = Literal["global", "shared", "constant", "local", "driver"]

TERMINATORS: Final = frozenset({"jump", "branch", "switch", "exit", "trap", "fallthrough"})
_EDGE_OPS: Final = TERMINATORS | {name for name, row in OPCODES.items() if row.is_branch}


class Symbol(Interned):
    """In generic IR, a variable's address in its own space: i64 if global or driver, else i32."""

    __slots__ = ("kind", "name")
    __match_args__: ClassVar = ("name", "kind")
    name: str
    kind: str

    def __new__(cls, name: str, kind: str) -> Symbol:
        return cast(Symbol, intern(super().__new__(cls), (name, kind)))


class Undefined(Interned):
    """A value that nobody cares about: in a phi, in `keep`, or as the source of a copy."""

    __slots__ = ()

    def __new__(cls) -> Undefined:
        return cast(Undefined, intern(super().__new__(cls), ()))


UNDEF: Final = Undefined()


class Block(Label):
    """Phis, then ordinary instructions, then a terminator. A block is its own label."""

    __slots__ = ("instrs",)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.instrs: list[Instr] = []

    @property
    def terminator(self) -> Instr:
        return self.instrs[-1]

    def phis(self) -> list[Instr]:
        count = 0
        while count < len(self.instrs) and self.instrs[count].op == "phi":
            count += 1
        return self.instrs[:count]

    def successors(self) -> list[Block]:
        targets = []
        for instr in self.instrs[-2:]:
            if instr.op in _EDGE_OPS:
                for source in instr.srcs:
                    if type(source) is Block:
                        targets.append(source)
        if len(targets) < 2 or (len(targets) == 2 and targets[0] is not targets[1]):
            return targets
        return list(dict.fromkeys(targets))

    def retarget(self, old: Block, new: Block) -> None:
        """Send this block's edge to `old` to `new`. Phis are the caller's business."""
        last = self.terminator
        last.srcs = [new if src is old else src for src in last.srcs]
        if last.op == "branch" and last.srcs[1] is last.srcs[2]:
            self.instrs[-1] = Instr("jump", srcs=[new])

    def rename_predecessor(self, old: Block, new: Block) -> None:
        """Tell this block's phis that what came from `old` now comes from `new`."""
        for phi in self.phis():
            phi.srcs = [new if src is old else src for src in phi.srcs]


def incoming(phi: Instr) -> dict[Block, Operand]:
    """A phi's value from each predecessor."""
    return dict(zip(phi.srcs[::2], phi.srcs[1::2]))  # type: ignore[arg-type]


def phi_sources(values: dict[Block, Operand]) -> list[Operand]:
    """The inverse of `incoming`."""
    return [operand for pair in values.items() for operand in pair]


class AddressByte(NamedTuple):
    """One byte of an address, in a variable's initial contents."""

    offset: int
    pointee: str
    addend: int
    byte: int
    """Which one, from 0 for the lowest."""
    generic: bool
    """If not, the pointee is a constant, and the address is its offset in its bank."""

    def of(self, address: int) -> int:
        return address + self.addend >> 8 * self.byte & 0xFF


@dataclass(slots=True)
class Variable:
    """Memory with a name: one of a module's variables, or one of a function's stack objects.

    A function that the driver supplies counts as a variable in the space "driver".
    """

    name: str
    space: Space
    size: int
    align: int
    data: bytes | None = None
    """The initial contents; None if they are zeros or undefined."""
    pointers: list[tuple[int, str, int]] = field(default_factory=list)
    """Generic addresses inside `data`: (offset, the variable pointed to, addend)."""
    dynamic: bool = False
    """Shared memory whose size the launch gives."""
    managed: bool = False
    """Global memory that the host can address too: CUDA's `__managed__`."""
    address_bytes: list[AddressByte] = field(default_factory=list)
    """The addresses inside `data` that are not whole generic ones."""

    def pointees(self) -> list[str]:
        return [name for _, name, _ in self.pointers] + [p.pointee for p in self.address_bytes]


@dataclass(frozen=True, slots=True)
class Parameter:
    """A kernel parameter. `offset` counts from the first parameter."""

    offset: int
    size: int


def param_bytes(params: Iterable[Parameter]) -> int:
    return max((param.offset + param.size for param in params), default=0)


@dataclass(slots=True, eq=False)
class Function:
    """A kernel. `blocks[0]` is the entry, and the order of `blocks` is the order of the code."""

    name: str
    state: State = "generic"
    blocks: list[Block] = field(default_factory=list)
    params: list[Parameter] = field(default_factory=list)
    stack: list[Variable] = field(default_factory=list)

    # Launch bounds, as the source gave them.
    max_threads: tuple[int, int, int] | None = None
    required_threads: tuple[int, int, int] | None = None
    min_blocks: int | None = None
    max_registers: int | None = None

    # Resources, filled in as passes decide them.
    shared_bytes: int = 0
    """Static shared memory, not counting the target's `shared_start`."""
    frame_bytes: int = 0
    """Local memory above the stack pointer: stack objects, then spills."""
    spill_bytes: int = 0
    register_goal: int | None = None
    """The register count that the schedule was made for: using fewer gains no occupancy."""

    reg_count: int = 0
    block_count: int = 0
    analyses: AnalysisCache = field(default_factory=AnalysisCache, init=False, repr=False)

    def analysis(self, kind: Callable[[Function], Result]) -> Result:
        """An analysis such as `Loops` or `Liveness`, from the cache if it is there."""
        return self.analyses.get(self, kind)

    def invalidate(self) -> None:
        """Say that instructions have changed, so that no analysis of the old ones is served."""
        self.analyses.invalidate()

    def new_reg(self, kind: str) -> Reg:
        self.reg_count += 1
        return Reg(kind, self.reg_count - 1, virtual=True)

    def new_block(self) -> Block:
        """An empty block, which the caller puts into `blocks`."""
        self.block_count += 1
        return Block(f"L{self.block_count - 1}")

    def instrs(self) -> Iterator[Instr]:
        return chain.from_iterable(map(attrgetter("instrs"), self.blocks))

    def predecessors(self) -> dict[Block, list[Block]]:
        preds: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for successor in block.successors():
                preds[successor].append(block)
        return preds

    def definitions(self) -> dict[Reg, Instr]:
        """In SSA, the instruction that defines each value."""
        return {r: i for i in self.instrs() for d in i.defs for r in d.regs if r.virtual}


@dataclass(slots=True)
class History:
    """The options of a compile, and the passes that have run: enough to take it up again."""

    opt: int = 2
    max_registers: int | None = None
    fmad: bool = False
    stack_bytes: int | None = None
    passes: list[str] = field(default_factory=list)
    inline_fmad: bool = True
    """Whether multiplies and adds may fuse in LLVM's inline PTX, as they may in any PTX."""
    relaxed_atomics: bool = False


@dataclass(slots=True, eq=False)
class Module:
    target: Target
    functions: list[Function] = field(default_factory=list)
    variables: dict[str, Variable] = field(default_factory=dict)
    history: History = field(default_factory=History)
    text_version: int | None = None
    """The version of the MIR text that it was parsed from, if it was."""
