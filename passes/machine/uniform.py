"""Scalarisation: move values that all lanes share onto the uniform datapath.

A uniform register holds one value for the whole warp. That frees an ordinary register in every
thread, and the arithmetic runs beside the vector pipes. An ordinary instruction can take one
uniform source, so a value moves only if all its users then still have a form.

The pass starts with every instruction that could move, and withdraws those that fail until the
rest agree. Uniform instructions run only where the warp is whole: if it were split, one side would
overwrite the other's registers.

A kernel that pipelines its work through mbarriers is short of registers, not of issue slots, and
needs its counters as descriptors. There a user with no form gets a copy instead, and the result of
a broadcast moves too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import count, islice
from typing import Final

from gass.integers import ceil_div
from gass.ir.function import Block, Function
from gass.isa import tma, wgmma
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.moves import is_ordinary_move
from gass.isa.operands import PT, RZ, UPT, URZ, Const, Operand, Reg, with_regs
from gass.isa.queries import set_source, source
from gass.isa.rewrites import commuted
from gass.passes.analysis.driver_calls import has_returning_calls
from gass.passes.analysis.liveness import Liveness
from gass.passes.analysis.loops import Loops
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code

_UNIFORM_FILE: Final = {"R": "UR", "P": "UP"}
_UNIFORM_PREDICATE_BUDGET: Final = 4
_SINGLE_STEP_ROUNDS: Final = 16
"""One withdrawal may cure other overflows too, so at first they are taken one at a time."""


def use_uniform_registers(function: Function, context: Context) -> None:
    if has_returning_calls(function):
        return
    eager = tma.is_pipelined(function.instrs())
    if eager:
        _move_broadcasts(function)
    scalariser = _Scalariser(function, context, eager)
    scalariser.settle()
    scalariser.limit_pressure()
    scalariser.apply()
    if eager:
        remove_dead_code(function)


def _move_broadcasts(function: Function) -> None:
    uniformity, moved_any = function.analysis(Uniformity), False
    for block in filter(uniformity.converged, function.blocks):
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            block.instrs.append(instr)
            results = instr.written() if instr.opcode.is_shuffle and instr.guard is None else []
            for value in (r for r in results if r.kind == "R" and uniformity.is_uniform(r)):
                raw, moved = function.new_reg("R"), function.new_reg("UR")
                instr.rename_defs({value: raw})
                block.instrs.append(Instr("R2UR", (), [PT, moved], [raw]))
                block.instrs.append(Instr("MOV", (), [value], [moved]))
                moved_any = True
    if moved_any:
        function.invalidate()


class _Scalariser:
    def __init__(self, function: Function, context: Context, eager: bool) -> None:
        self.function = function
        self.eager = eager
        self.codec = codec_for(context.target)
        self.chains = function.analysis(DefUse)
        self.definitions, self.users = self.chains.definitions, self.chains.users
        self.loops = function.analysis(Loops)
        self.room = {"UR": context.target.uniform_budget, "UP": _UNIFORM_PREDICATE_BUDGET}
        self.moving: dict[Instr, None] = {}
        self.names: dict[Reg, Reg] = {}
        """The uniform value that stands for each result of a moving instruction."""
        uniformity = function.analysis(Uniformity)
        whole = {block for block in function.blocks if uniformity.converged(block)}
        descriptors = _descriptor_words(function) if eager else set()
        for block in filter(whole.__contains__, function.blocks):
            predecessors = self.loops.dominators.predecessors[block]
            smooth = all(p in whole and not uniformity.diverges(p) for p in predecessors)
            for instr in block.instrs:
                if (
                    (smooth or instr.op != "phi")
                    and _has_twin(instr, uniformity)
                    and (eager or not (instr.opcode.compares or instr.opcode.is_select))
                    and descriptors.isdisjoint(instr.written())
                ):
                    self.moving[instr] = None
                    for reg in instr.written():
                        self.names[reg] = function.new_reg(_UNIFORM_FILE[reg.kind])

    def settle(self) -> None:
        pending = list(self.moving)
        pending += {user: None for reg in self.names for user in self.users.get(reg, ())}
        while pending:
            instr = pending.pop()
            if instr in self.moving:
                if self._twin(instr) is None:
                    pending += self._withdraw(instr)
            elif not self._takes_copies(instr) and self._with_uniform_sources(instr) is None:
                # Of several uniform sources, the one that is used least gives way.
                sources = [reg for reg in instr.read() if reg in self.names]
                rarest = min(sources, key=lambda reg: len(self.users[reg]))
                pending += self._withdraw(self.definitions[rarest])

    def _takes_copies(self, user: Instr) -> bool:
        return self.eager and user.op != "phi" and all(r.kind != "P" for r in self._moved(user))

    def _moved(self, user: Instr) -> list[Reg]:
        return [reg for reg in dict.fromkeys(user.read()) if reg in self.names]

    def _withdraw(self, instr: Instr) -> list[Instr]:
        """Leave `instr` where it is. Gives the instructions that must be looked at again."""
        del self.moving[instr]
        for reg in instr.written():
            del self.names[reg]
        return [instr, *(user for reg in instr.written() for user in self.users.get(reg, ()))]

    def limit_pressure(self) -> None:
        """Withdraw values, those that serve loops least first, until the rest fit."""
        for round_ in count():
            batches = islice(self._surplus(), 1 if round_ < _SINGLE_STEP_ROUNDS else None)
            if not (surplus := [reg for batch in batches for reg in batch]):
                break
            for reg in surplus:
                if self.definitions[reg] in self.moving:
                    self._withdraw(self.definitions[reg])
            self.settle()

    def _surplus(self) -> Iterator[list[Reg]]:
        """For each point where a uniform file overflows, a quarter of the moving values there."""
        files = {reg: reg.kind for reg in self.definitions if reg.kind in self.room}
        files |= {reg: name.kind for reg, name in self.names.items()}
        if all(size <= self.room[file] for file, size in Counter(files.values()).items()):
            return
        liveness = self.function.analysis(Liveness)
        for block in self.function.blocks:
            yield from self._surplus_in(block, liveness, files)

    def _surplus_in(
        self, block: Block, liveness: Liveness, files: dict[Reg, str]
    ) -> Iterator[list[Reg]]:
        live: dict[str, dict[Reg, None]] = {file: {} for file in self.room}
        arriving = list(liveness.live_out[block])
        for instr in reversed(block.instrs):
            for reg in arriving:
                if reg in files:
                    live[files[reg]][reg] = None
            for file, regs in live.items():
                if len(regs) > self.room[file] and (
                    candidates := [r for r in regs if r in self.names]
                ):
                    candidates.sort(key=self._deepest_use)
                    yield (batch := candidates[: ceil_div(len(candidates), 4)])
                    for reg in batch:
                        del regs[reg], files[reg]
            if instr.op == "phi":
                break
            for reg in instr.written():
                if reg in files:
                    live[files[reg]].pop(reg, None)
            arriving = instr.read()

    def _deepest_use(self, value: Reg) -> int:
        return max(self.loops.depth(self.chains.blocks[user]) for user in self.users[value])

    def apply(self) -> None:
        for block in self.function.blocks:
            instrs, block.instrs = block.instrs, []
            for instr in instrs:
                rewrite = self._twin if instr in self.moving else self._with_uniform_sources
                if rewritten := rewrite(instr):
                    block.instrs.append(rewritten)
                else:
                    block.instrs += self._with_copies(instr)
                if self.eager and instr in self.moving and _is_constant(instr):
                    block.instrs.append(instr)

    def _with_copies(self, user: Instr) -> list[Instr]:
        """A constant needs none: it is still made in an ordinary register too."""
        values = [reg for reg in self._moved(user) if not _is_constant(self.definitions[reg])]
        for kept in (*values, None):
            copies = {value: self.function.new_reg("R") for value in values if value is not kept}
            trial = user.copy()
            trial.rename_uses(copies)
            if rewritten := (self._with_uniform_sources(trial) if kept else trial):
                break
        assert rewritten
        return [*(Instr("MOV", (), [to], [self.names[v]]) for v, to in copies.items()), rewritten]

    def _twin(self, instr: Instr) -> Instr | None:
        """`instr` on the uniform datapath, if all its sources are there."""
        if any(reg not in self.names and reg.kind not in self.room for reg in instr.read()):
            return None
        twin, opcode = instr.copy(), instr.opcode
        twin.defs = [self._uniform(operand) for operand in instr.defs]
        twin.srcs = [self._uniform(operand) for operand in instr.srcs]
        if instr.op == "phi":
            return twin
        if self._gathers(instr) or (opcode.is_constant_load and instr.read()):
            return None
        twin.op = opcode.uniform_twin
        if opcode.is_constant_load or (opcode.is_move and type(source(instr, "a")) is Const):
            twin = Instr("ULDC", twin.mods, twin.defs, twin.srcs[:1], notes=twin.notes)
        return twin if self.codec.accepts(twin) else None

    def _gathers(self, instr: Instr) -> bool:
        """Whether it reads a pair of moving values that were made apart, and need copies."""
        pairs = (src.regs for src in instr.srcs if not self.names.keys().isdisjoint(src.regs))
        makers = ({self.definitions.get(reg) for reg in pair} for pair in pairs)
        return any(
            len(each) > 1 and not all(i and is_ordinary_move(i) for i in each) for each in makers
        )

    def _uniform(self, operand: Operand) -> Operand:
        if not operand.regs:
            return operand
        zeros = {RZ: URZ, PT: UPT}
        return with_regs(operand, [zeros.get(r) or self.names.get(r, r) for r in operand.regs])

    def _with_uniform_sources(self, instr: Instr) -> Instr | None:
        """An ordinary instruction that reads the moved values, if there is a form for that."""
        if not any(reg in self.names for reg in instr.read()):
            return instr
        as_is = [reg for operand in (instr.guard, *instr.keep) if operand for reg in operand.regs]
        if self.eager and any(reg.kind == "P" for reg in self._moved(instr)):
            return None
        if (
            not instr.opcode.is_machine
            or (self._gathers(instr) and not tma.is_tma(instr))
            or not self.names.keys().isdisjoint(as_is)
        ):
            return None
        renamed = instr.copy()
        renamed.rename_uses(self.names)
        if tma.is_tma(instr):
            return renamed
        opcode = instr.opcode
        is_shared = opcode.is_mbarrier or (opcode.is_plain_access and opcode.space == "shared")
        if is_shared and (base := source(renamed, "base")).regs[0].kind == "UR":
            set_source(renamed, "uniform", base)
            set_source(renamed, "base", RZ)
        return next((v for v in commuted(renamed) if self.codec.accepts(v)), None)


def _is_constant(instr: Instr) -> bool:
    opcode = instr.opcode
    copies = opcode.is_move or opcode.is_constant_load
    return copies and not opcode.is_uniform and not instr.read()


def _descriptor_words(function: Function) -> set[Reg]:
    """These, and the steps in their block that serve nothing else, are `place_descriptors`'s."""
    uses, words = function.analysis(DefUse).counts, set[Reg]()
    for block in function.blocks:
        served: Counter[Reg] = Counter()
        for instr in reversed(block.instrs[len(block.phis()) :]):
            results = instr.written()
            if instr.opcode.is_wgmma:
                words.update(regs := instr.srcs[wgmma.descriptor_position(instr)].regs)
                served.update(regs)
            elif results and all(served[reg] >= uses[reg] > 0 for reg in results):
                words.update(results)
                served.update(instr.read())
    return words


def _has_twin(instr: Instr, uniformity: Uniformity) -> bool:
    if not (instr.opcode.uniform_twin or instr.op == "phi") or instr.guard is not None:
        return False
    written = instr.written()
    return all(reg.kind in _UNIFORM_FILE and uniformity.is_uniform(reg) for reg in written)
