"""Prove that an allocation is right, knowing nothing of how it was made.

The physical code is executed symbolically. Each register and spill slot holds the set of names that
its content is known to have: SSA values and constants. An original instruction must find each
source's name in the register that it reads, and gives its results their names. Anything else must
be a move, load, store or swap that this module understands from its machine meaning. On an edge,
whatever holds a phi's source takes the phi's name too; at a join only the names common to all paths
survive, until nothing changes.

Constraints are proved alongside. Fixed registers, alignment and early clobbers are plain from the
operands. A clobbered register loses its names. So does a uniform register that part of a warp may
write, at every place where the lanes may switch paths.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Final, NoReturn

from gass.errors import InternalError
from gass.ir.function import UNDEF, Block, Function
from gass.isa import setmaxnreg
from gass.isa.codec import codec_for
from gass.isa.constraints import Constraints, may_switch_paths
from gass.isa.instruction import Instr
from gass.isa.operands import (
    RZ,
    STACK_POINTER,
    Const,
    Imm,
    Name,
    Operand,
    Reg,
    physical,
)
from gass.isa.target import DRIVER_BANK, RESERVED_REGISTERS, Target
from gass.passes.regalloc.snapshot import Operands, Snapshot

Names = frozenset[Hashable]
Place = Reg | int
"""A register, or the offset of a word in the frame."""

_NOTHING: Final[Names] = frozenset()
_COPIES: Final = ("copy", "MOV", "UMOV", "R2UR", "LDC", "ULDC")
_UNIFORM_FILES: Final = ("UR", "UP")
_FILES_FOR: Final = {"R": ("R",), "P": ("P",), "B": ("B",), "UR": ("UR", "R"), "UP": ("UP", "P")}
"""A spilled uniform value may be read where it is."""
_UNCONSTRAINED: Final = Constraints()
_XOR: Final = Imm(0x3C)
_THIRD_INPUT: Final = Imm(0xAA)


@dataclass(frozen=True, slots=True)
class _Mixed:
    """The exclusive-or of two contents, in the middle of a swap."""

    one: Names
    other: Names


@dataclass(slots=True)
class _State:
    holds: dict[Place, Names]
    undefined: Names = frozenset((UNDEF,))
    """Names that any content will do for."""

    def copy(self) -> _State:
        return _State(dict(self.holds), self.undefined)

    def meet(self, other: _State) -> _State:
        if self.undefined == other.undefined:
            theirs = other.holds
            common = dict(self.holds.items() & theirs.items())
            for at in self.holds.keys() - common.keys():
                if names := self.holds[at] & theirs.get(at, _NOTHING):
                    common[at] = names
            return _State(common, self.undefined)
        undefined = self.undefined & other.undefined
        holds = {}
        for at in self.holds | other.holds:
            mine = self.holds.get(at, _NOTHING) | self.undefined
            if names := (mine & (other.holds.get(at, _NOTHING) | other.undefined)) - undefined:
                holds[at] = names
        return _State(holds, undefined)


def check_allocation(
    function: Function,
    before: Snapshot,
    target: Target,
    limit: int,
    constraints: Mapping[Instr, Constraints],
) -> None:
    """Raise an `InternalError` unless `function` computes what `before` did, within `limit`."""
    _Checker(function, before, target, limit, constraints).run()


def check_block_limits(function: Function, limits: dict[Block, int]) -> None:
    """The same, unless each block keeps within its count. Moves before a release needn't."""
    for block in function.blocks:
        for instr in reversed(block.instrs):
            if setmaxnreg.is_release(instr):
                break
            regs = (reg for reg in (*instr.read(), *instr.written()) if reg.kind == "R")
            if any(reg.index + RESERVED_REGISTERS >= limits[block] for reg in regs):
                _fail(instr, f"the warp has only {limits[block]} registers")


def _fail(instr: Instr, problem: str) -> NoReturn:
    raise InternalError(f"bad register allocation: {problem} at {instr}")


def _check_constraints(instr: Instr, constraints: Constraints) -> None:
    sources = zip(instr.srcs, constraints.fixed_sources)
    results = ((d, reg) for d, reg in zip(instr.defs, constraints.fixed_results) if d is not RZ)
    for operand, reg in (*sources, *results):
        if operand is not reg:
            _fail(instr, f"{operand} is not the fixed register {reg}")
    written = instr.written()
    for at in (*constraints.early_clobber, *constraints.in_place):
        regs = instr.srcs[at].regs
        is_exact = at in constraints.in_place and any(d.regs[0] is regs[0] for d in instr.defs)
        if not (is_exact or set(regs).isdisjoint(written)):
            _fail(instr, "a result overlaps a source that it must not")


def _constant(operand: Operand) -> Hashable | None:
    """The name of an operand that is the same everywhere. True and false are 1 and 0."""
    if isinstance(operand, Imm):
        return operand.value & 0xFFFFFFFF
    if isinstance(operand, Const):
        return operand
    if operand.regs and operand.regs[0].fixed:
        return int(operand.regs[0].kind.endswith("P") and not operand.neg)
    return None


def _copied_operands(instr: Instr, operands: Operands | Instr) -> list[Operand] | None:
    """If the instruction only copies, the source of each register that it writes."""
    if instr.op not in _COPIES or instr.mods not in ((), ("64",)):
        return None
    source, *index = operands.srcs
    if index not in ([], [RZ]):
        return None
    if isinstance(source, Const):
        words = range(len(operands.defs[-1].regs))
        return [Const(source.bank, source.offset + 4 * word) for word in words]
    return [source]


class _Checker:
    def __init__(
        self,
        function: Function,
        before: Snapshot,
        target: Target,
        limit: int,
        constraints: Mapping[Instr, Constraints],
    ) -> None:
        self.constraints = constraints
        self.codec = codec_for(target)
        self.function = function
        self.before = before
        self.target = target
        self.sizes = {**target.file_sizes, "R": limit - RESERVED_REGISTERS}
        self.sources: dict[Operand, Operand] = {}
        """A copy, or a phi of one source, makes no new value: only another word for one."""
        self.computing: dict[Instr, Operands] = {}
        for instr, old in before.operands.items():
            may_copy = instr.op in _COPIES and old.guard is None
            copied = _copied_operands(instr, old) if may_copy else None
            if copied is not None and instr.op != "R2UR":
                self.sources |= zip(old.defs[-1].regs, copied)
            elif instr.op != "phi":
                self.computing[instr] = old
            elif len(old.srcs) == 2:
                self.sources[old.defs[0]] = old.srcs[1]
        self.legal: set[tuple[Reg, ...]] = set()
        self.names: dict[Operand, Hashable] = {}
        self.brought: dict[Instr, dict[Operand, Operand]] = {}
        """Each phi's old source, by predecessor."""
        self.steps: dict[Instr, tuple[list[tuple[Reg, Hashable]], dict[Place, Names]]] = {}
        """For each original instruction, the names that it needs and those that it gives."""
        self.held: dict[Instr, list[Hashable]] = {}
        """The names that must still be in some register."""

    def run(self) -> None:
        blocks = self.function.blocks
        for block in blocks:
            self._check_shape(block)
        if unsafe := dict.fromkeys(self._written_by_part_of_warp(), _NOTHING):
            for instr, (_, gives) in self.steps.items():
                if may_switch_paths(instr):
                    gives.update(unsafe.items())
        states = {blocks[0]: _State({})}
        stale = {blocks[0]}
        while stale:
            # Staying with the earliest block lets a loop settle before the code after it is read.
            for block in blocks:
                while block in stale:
                    stale.remove(block)
                    for target, state in self._execute(block, states[block].copy()):
                        met = states[target].meet(state) if target in states else state
                        if met != states.get(target):
                            states[target] = met
                            stale.add(target)

    def _written_by_part_of_warp(self) -> Iterator[Reg]:
        """The uniform registers. A new move counts, unless the original code shows a whole warp."""

        def is_partial(instr: Instr) -> bool:
            return instr in self.constraints and self.constraints[instr].partial_warp

        def shows_whole_warp(instrs: Iterable[Instr]) -> bool:
            results = (d for i in instrs if not is_partial(i) for d in self.before.operands[i].defs)
            return any(r.kind in _UNIFORM_FILES and r.virtual for d in results for r in d.regs)

        for instr in filter(is_partial, self.constraints):
            constraints = self.constraints[instr]
            regs = [*instr.written(), *(() if constraints.ends_kernel else constraints.clobbers)]
            yield from (reg for reg in regs if reg.kind in _UNIFORM_FILES)
        for block, original in self.before.blocks.items():
            moves = (instr for instr in block.instrs if instr not in self.before.operands)
            if regs := [r for move in moves for r in move.written() if r.kind in _UNIFORM_FILES]:
                ends = self.before.operands[original[-1]].srcs
                ahead = (i for end in ends if type(end) is Block for i in self.before.blocks[end])
                if not shows_whole_warp([*original, *(i for i in ahead if i.op == "phi")]):
                    yield from regs

    def _name(self, operand: Operand, file: str) -> Hashable:
        name = self.names.get(operand)
        if name is None:
            root = operand
            while root in self.sources:
                root = self.sources[root]
            constant = _constant(root)
            name = self.names[operand] = root if constant is None else constant
        return int(name != 0) if type(name) is int and file in ("P", "UP") else name

    def _check_shape(self, block: Block) -> None:
        """Check what does not depend on the path: the order of instructions, and their operands."""
        expected = [i for i in self.before.blocks.get(block, ()) if i in self.computing]
        if expected != [instr for instr in block.instrs if instr in self.computing]:
            _fail(block.terminator, f"block {block.name} has lost or reordered instructions")
        for instr in block.instrs:
            if old := self.computing.get(instr):
                self._pair_operands(instr, old)
            else:
                for operand in (*instr.defs, *instr.srcs):
                    if operand.regs and not operand.regs[0].fixed:
                        self._check_registers(instr, operand.regs)

    def _check_registers(self, instr: Instr, regs: tuple[Reg, ...]) -> None:
        first = regs[0]
        if len(regs) > 1 and first.index % self.codec.alignment(instr, regs):
            _fail(instr, "registers are not aligned")
        if regs in self.legal:
            return
        if first.index + len(regs) > self.sizes.get(first.kind, 0):
            _fail(instr, f"{regs[-1]} is not available")
        run = tuple(physical(first.kind, first.index + at) for at in range(len(regs)))
        if regs != run:
            _fail(instr, "registers are not physical and consecutive")
        self.legal.add(regs)

    def _pair_operands(self, instr: Instr, old: Operands) -> None:
        constraints = self.constraints.get(instr, _UNCONSTRAINED)
        is_fixed = bool(constraints.fixed_sources)
        reads = [] if is_fixed else self._pairs(instr, instr.srcs, old.srcs)
        if old.guard is not None or instr.guard is not None:
            reads += self._pairs(instr, [instr.guard or UNDEF], [old.guard or UNDEF])
        writes = self._pairs(instr, instr.defs, old.defs)
        needs: list[tuple[Reg, Hashable]] = [
            (reg, self._name(value, reg.kind) if value in self.sources or value.fixed else value)
            for reg, value in reads
            if reg.kind != "B"
        ]
        if old.keep and not old.defs:
            self.held[instr] = [self._name(kept, "R") for kept in old.keep]
        elif old.keep:
            tied = zip((reg for reg, value in writes if not value.fixed), old.keep)
            needs += [(reg, self._name(kept, reg.kind)) for reg, kept in tied]
        gives: dict[Place, Names] = {reg: frozenset((value,)) for reg, value in writes}
        if len(gives) < len(writes):
            _fail(instr, "two results share a register")
        if constraints is not _UNCONSTRAINED:
            _check_constraints(instr, constraints)
            fixed = zip(constraints.fixed_sources, old.srcs)
            needs += [(reg, self._name(source, reg.kind)) for reg, source in fixed]
            if not constraints.ends_kernel:
                gives = {**dict.fromkeys(constraints.clobbers, _NOTHING), **gives}
        self.steps[instr] = needs, gives

    def _pairs(self, instr: Instr, new: list[Operand], old: list[Operand]) -> list[tuple[Reg, Reg]]:
        """Each register in these operands, with the value that stood in its place."""
        if len(new) != len(old):
            _fail(instr, "the number of operands has changed")
        pairs: list[tuple[Reg, Reg]] = []
        legal = self.legal
        for now, then in zip(new, old):
            regs, values = now.regs, then.regs
            if regs in legal and type(now) is Reg and type(then) is Reg and now.kind == then.kind:
                pairs.append((now, then))  # the common case, which needs none of the tests below
                continue
            if not regs or regs[0].fixed:
                if now is not then and type(then) is not Block:
                    _fail(instr, f"{then} has become {now}")
                continue
            if len(regs) != len(values) or regs[0].kind not in _FILES_FOR[values[0].kind]:
                _fail(instr, f"{then} has become {now}")
            if now.neg != then.neg or now.abs != then.abs or now.select != then.select:
                _fail(instr, f"the modifiers of {then} have changed")
            if len(regs) > 1 or regs not in self.legal:
                self._check_registers(instr, regs)
            pairs += zip(regs, values)
        return pairs

    def _execute(self, block: Block, state: _State) -> list[tuple[Block, _State]]:
        """The states in which the block's successors start."""
        last = block.terminator
        holds, undefined = state.holds, state.undefined
        for at, instr in enumerate(block.instrs):
            if step := self.steps.get(instr):
                for reg, name in step[0]:
                    if name not in holds.get(reg, _NOTHING) and name not in undefined:
                        _fail(instr, f"{reg} does not hold {name}")
                if instr in self.held:
                    self._check_held(instr, state)
                holds.update(step[1])
            elif instr.guard is not None:
                return self._execute_by_edge(block, state, block.instrs[at:-1])
            elif instr is not last:
                self._move(instr, holds)
        edges = self._edges(block)
        return [self._follow(block, at, state.copy() if len(edges) > 1 else state) for at in edges]

    def _check_held(self, instr: Instr, state: _State) -> None:
        in_registers = (names for at, names in state.holds.items() if type(at) is Reg)
        if lost := set(self.held[instr]).difference(state.undefined, *in_registers):
            _fail(instr, f"no register holds {min(map(str, lost))}")

    def _execute_by_edge(
        self, block: Block, state: _State, moves: list[Instr]
    ) -> list[tuple[Block, _State]]:
        """Moves under the branch's own predicate happen on one of its edges only."""
        branch = block.terminator
        if branch.op != "branch":
            _fail(moves[0], "a new instruction has a guard")
        predicate, results = branch.srcs[0], []
        for edge in self._edges(block):
            path = state.copy()
            for move in moves:
                guard = move.guard or predicate
                if guard.regs != predicate.regs or predicate.regs[0] in move.written():
                    _fail(move, "a guard is not the branch's predicate")
                if move.guard is None or (guard.neg == predicate.neg) == (edge == 1):
                    self._move(move, path.holds)
            for reg, name in self.steps[branch][0]:
                if name not in path.holds.get(reg, _NOTHING) | path.undefined:
                    _fail(branch, f"{reg} does not hold {name}")
            path.holds.update(self.steps[branch][1])
            results.append(self._follow(block, edge, path))
        return results

    def _edges(self, block: Block) -> list[int]:
        return [at for at, source in enumerate(block.terminator.srcs) if type(source) is Block]

    def _follow(self, block: Block, edge: int, state: _State) -> tuple[Block, _State]:
        """Run through any new block on an edge, then name the phis of the original target."""
        target = block.terminator.srcs[edge]
        assert isinstance(target, Block)
        if target not in self.before.blocks:
            for move in target.instrs[:-1]:
                if move.guard is not None:
                    _fail(move, "a new instruction has a guard")
                self._move(move, state.holds)
            (target,) = target.successors()
        if target is not self.computing[block.terminator].srcs[edge]:
            _fail(block.terminator, "an edge leads somewhere else")
        renamed: dict[Hashable, list[Reg]] = {}
        for phi in self.before.blocks[target]:
            old = self.before.operands[phi]
            if phi.op != "phi" or len(old.srcs) == 2:
                break
            if phi not in self.brought:
                self.brought[phi] = dict(zip(old.srcs[::2], old.srcs[1::2]))
            result, source = old.defs[0].regs[0], self.brought[phi][block]
            renamed.setdefault(self._name(source, result.kind), []).append(result)
        if renamed:
            _rename(state, renamed)
        return target, state

    def _move(self, instr: Instr, holds: dict[Place, Names]) -> None:
        def content(operand: Operand) -> Names:
            constant = _constant(operand)
            if constant is not None:
                return frozenset((constant,))
            plain = type(operand) is Reg
            return holds.get(operand.regs[0], _NOTHING) if plain else _NOTHING

        def truth(names: Names) -> Names:
            return frozenset(n for n in names if n in (0, 1) or "P" in getattr(n, "kind", ""))

        op, srcs = instr.op, instr.srcs
        places: list[Place] = [*instr.written()]
        if (copied := _copied_operands(instr, instr)) is not None:
            contents = [content(source) for source in copied]
        elif op == "IMAD" and srcs[:2] == [RZ, RZ]:
            contents = [content(srcs[2])]
        elif instr.name == "VOTEU.ANY" and instr.defs[0].regs[0].fixed:
            contents = [content(srcs[0])]
        elif op == "CS2R" and srcs == [Name("SRZ")]:
            contents = [content(RZ)] * 2
        elif op == "LDL":
            contents = [holds.get(at, _NOTHING) for at in self._slots(instr, len(places), holds)]
        elif op == "STL":
            contents = [content(reg) for reg in srcs[3].regs]
            places = [*self._slots(instr, len(contents), holds)]
        elif op.endswith("LOP3") and srcs[3] == _XOR:
            for operand in srcs[:2]:  # Even an unknown content must be recognised when it returns.
                holds[operand.regs[0]] = content(operand.regs[0]) or frozenset((object(),))
            contents = [_exclusive_or(content(srcs[0]), content(srcs[1]))]
        elif op.endswith("PLOP3") and srcs[3] in (Imm(0), Imm(0xFF), _THIRD_INPUT):
            contents = [content(srcs[2] if srcs[3] == _THIRD_INPUT else Imm(srcs[3] != Imm(0)))]
        elif op == "SEL" and srcs[:2] == [RZ, Imm(1)] and (srcs[2].neg or srcs[2].regs[0].fixed):
            contents = [content(srcs[2].regs[0]) if srcs[2].neg else content(RZ)]
        elif instr.name == "ISETP.NE.U32.AND" and [*map(_constant, srcs[1:])] == [0, 1]:
            contents = [truth(content(srcs[0]))]
        elif op == "IADD3" and srcs[1:] == [Imm(-self.function.frame_bytes & 0xFFFFFFFF), RZ]:
            initial = Const(DRIVER_BANK, self.target.stack_pointer_at) in content(srcs[0])
            contents = [frozenset((STACK_POINTER,)) if initial else _NOTHING]
        else:
            _fail(instr, "a new instruction is not a move")
        holds.update(zip(places, contents, strict=True))

    def _slots(self, instr: Instr, words: int, holds: dict[Place, Names]) -> range:
        base, index, offset = instr.srcs[:3]
        assert isinstance(offset, Imm)
        start, end = offset.value, offset.value + 4 * words
        if STACK_POINTER not in holds.get(base.regs[0], _NOTHING) or _constant(index) != 0:
            _fail(instr, "a spill slot is not addressed from the stack pointer")
        if (
            start < self.before.frame_bytes
            or end > self.function.frame_bytes
            or start % (4 * words)
        ):
            _fail(instr, "a spill slot is misaligned or out of place")
        if instr.mods != ((str(32 * words),) if words > 1 else ()):
            _fail(instr, "the size of an access is not that of its data")
        return range(start, end, 4)


def _exclusive_or(one: Names, other: Names) -> Names:
    for mixture, known in ((one, other), (other, one)):
        for name in mixture:
            if isinstance(name, _Mixed) and known in (name.one, name.other):
                return name.other if known == name.one else name.one
    return frozenset((_Mixed(one, other),))


def _rename(state: _State, renamed: dict[Hashable, list[Reg]]) -> None:
    """Give the phis' names, all at once, to whatever holds their sources."""
    results = frozenset(result for group in renamed.values() for result in group)
    affected = results | renamed.keys()

    def updated(names: Names) -> Names:
        return (names - results).union(*(renamed[name] for name in names if name in renamed))

    for at, names in state.holds.items():
        if not names.isdisjoint(affected):
            state.holds[at] = updated(names)
    state.undefined = updated(state.undefined)
