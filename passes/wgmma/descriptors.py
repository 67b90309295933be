"""Give each wgmma its descriptors in uniform registers.

Moving a word there is slow, and a group's descriptors differ only by constants. So the last steps
of their arithmetic are rematerialised on the uniform datapath, just ahead of the wgmma, and only
the few values that those start from are moved. The whole warp is together there, as writing a
uniform register demands, and nothing stays in one for long. Where the wgmma follows a wait for an
mbarrier, those few values are made ready before the wait.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import UNDEF, Block, Function
from gass.isa import wgmma
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, UPT, URZ, Imm, Operand, Reg, with_regs
from gass.passes.analysis.blocking import awaits_mbarrier
from gass.passes.analysis.remat import copy_sources, is_rematerialisable
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.analysis.uses import DefUse
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code

_UNIFORM_FILE: Final = {"R": "UR", "P": "UP"}
_ZEROS: Final = {RZ: URZ, PT: UPT}
_MAX_CHAIN_LENGTH: Final = 8
_SHARED_VALUES: Final = 6
"""How many values later wgmmas may share. Each takes a uniform register."""


def place_descriptors(function: Function, context: Context) -> None:
    blocks = [b for b in function.blocks if wgmma.any_wgmma(b.instrs)]
    if blocks:
        placer = _Placer(function, context)
        for block in blocks:
            placer.rewrite(block)
        remove_dead_code(function)


class _Placer:
    def __init__(self, function: Function, context: Context) -> None:
        self.function = function
        self.codec = codec_for(context.target)
        chains = function.analysis(DefUse)
        self.definitions, self.uses = chains.definitions, chains.counts
        self.uniformity = function.analysis(Uniformity)
        self.predecessors = function.predecessors()
        self.local: set[Instr] = set()
        self.known: dict[Reg, Reg] = {}
        """The uniform twins that are at hand, the most recently used last."""
        self.latest: dict[tuple[int, Operand], Reg] = {}
        """The last wgmma's descriptors, by each word's position and value."""
        self.code: list[Instr] = []

    def rewrite(self, block: Block) -> None:
        self.local, self.known, self.latest = set(block.instrs), {}, {}
        instrs, block.instrs, early = block.instrs, [], self._before_wait(block)
        for instr in instrs:
            if instr.opcode.is_wgmma and instr.written():
                self.code = []
                at = wgmma.descriptor_position(instr)
                instr.srcs[at] = self._descriptors(instr.srcs[at], unread=2 * at)
                if early:
                    early.instrs[-1:-1] = self._take_bases(instr.srcs[at], *early.successors())
                    early = None
                block.instrs += self.code
                recent = [
                    (v, twin)
                    for v, twin in self.known.items()
                    if v.kind == "R" and self.uses[v] > 1
                ]
                self.known = {} if wgmma.closes_group(instr) else dict(recent[-_SHARED_VALUES:])
            block.instrs.append(instr)

    def _before_wait(self, block: Block) -> Block | None:
        """If only a loop that polls an mbarrier leads here, the block that enters that loop."""
        loop, *others = self.predecessors[block] or [block]
        if others or not awaits_mbarrier(loop):
            return None
        before, *others = (p for p in self.predecessors[loop] if p is not loop)
        together = all(map(self.uniformity.converged, (before, loop, block)))
        return before if together and not others and before.terminator.op == "jump" else None

    def _take_bases(self, descriptors: Operand, wait: Block) -> list[Instr]:
        """Take from `code` the steps short of the descriptors that need nothing of the block."""
        later = (reg for instr in (*self.local, *wait.instrs) for reg in instr.written())
        staying = {*descriptors.regs, *later}
        taken = []
        for instr in self.code:
            results = instr.written()
            if all(r.kind == "UR" for r in results) and staying.isdisjoint(instr.read() + results):
                taken.append(instr)
            else:
                staying.update(results)
        self.code = [instr for instr in self.code if instr not in taken]
        return taken

    def _descriptors(self, words: Operand, unread: int) -> Operand:
        """A word that is the same as for the last wgmma stays where it is."""
        regs = [self._moved(UNDEF) for _ in range(unread)]
        keys = {at: self._constant(word) or word for at, word in enumerate(words.regs)}
        for at, key in list(keys.items())[unread:]:
            if (at, key) in self.latest:
                regs.append(self.latest[at, key])
            else:
                regs.append(
                    self._twin(key, _MAX_CHAIN_LENGTH) if type(key) is Reg else self._moved(key)
                )
        self.latest = dict(list(zip(keys.items(), regs))[unread:])
        return with_regs(words, regs)

    def _constant(self, word: Reg) -> Imm | None:
        if word is RZ:
            return Imm(0)
        source = self._moved_from(word)
        return source if type(source) is Imm else None

    def _moved_from(self, value: Reg) -> Operand | None:
        instr = self.definitions[value]
        is_move = instr.opcode.is_move and value.kind == "R"
        return copy_sources(instr).get(value) if is_move else None

    def _moved(self, source: Operand) -> Reg:
        result = self.function.new_reg("UR")
        if source is UNDEF:
            self.code.append(Instr("copy", (), [result], [source]))
        elif source.regs:
            self.code.append(Instr("R2UR", (), [PT, result], [source]))
        else:
            self.code.append(Instr("UMOV", (), [result], [source]))
        return result

    def _twin(self, value: Reg, depth: int) -> Reg:
        if value.fixed or value.kind not in _UNIFORM_FILE:
            return _ZEROS.get(value, value)
        if value not in self.known:
            instr = self.definitions[value]
            source = self._moved_from(value)
            if type(source) is Reg and source.kind == "UR" and source.virtual:
                self.known[value] = source
            elif self._can_rematerialise(instr, depth):
                self._rematerialise(instr, depth)
            else:
                self.known[value] = self._moved(value)
        self.known[value] = self.known.pop(value)
        return self.known[value]

    def _can_rematerialise(self, instr: Instr, depth: int) -> bool:
        """Outside this block, only a step that adds no value to move is worth repeating."""
        sources, opcode = instr.read(), instr.opcode
        if not (depth and opcode.is_address_arithmetic and is_rematerialisable(instr)):
            return False
        if instr not in self.local and (len(sources) > 1 or not (opcode.is_add or opcode.is_move)):
            return False
        if not all(reg.virtual and self.uniformity.is_uniform(reg) for reg in sources):
            return False
        carries = [self.definitions[reg] for reg in sources if reg.kind == "P"]
        if not all(self._can_rematerialise(carry, depth - 1) for carry in carries):
            return False
        return self.codec.accepts(self._renamed(instr, self._new_names(sources + instr.written())))

    def _rematerialise(self, instr: Instr, depth: int) -> None:
        names = {reg: self._twin(reg, depth - 1) for reg in instr.read()}
        results = self._new_names(instr.written())
        self.code.append(self._renamed(instr, names | results))
        self.known |= results

    def _new_names(self, regs: list[Reg]) -> dict[Reg, Reg]:
        return {reg: self.function.new_reg(_UNIFORM_FILE.get(reg.kind, reg.kind)) for reg in regs}

    @staticmethod
    def _renamed(instr: Instr, names: dict[Reg, Reg]) -> Instr:
        twin = instr.copy()
        twin.op = instr.opcode.uniform_twin
        twin.rename_uses(names | _ZEROS)
        twin.rename_defs(names | _ZEROS)
        return twin
