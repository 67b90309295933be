"""Give each warpgroup multiplication its descriptors in uniform registers.

Moving a word there is slow, and a group's descriptors differ only by constants. So the last steps
of their arithmetic are repeated on the uniform datapath, just ahead of the multiplication, and
only the few values that those start from are moved. The whole warp is together there, as writing
a uniform register demands, and nothing stays in one for long. Where the multiplication
follows a wait for an mbarrier, those few values are made ready before the wait.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import UNDEF, Block, Function
from gass.isa import wgmma
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, UPT, URZ, Imm, Operand, Reg, with_regs
from gass.passes.analysis.blocking import awaits_mbarrier
from gass.passes.analysis.uniformity import Uniformity
from gass.passes.analysis.uses import count_uses
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code

_REPEATABLE: Final = frozenset({"IADD3", "IMAD", "LOP3", "SHF", "LEA", "SGXT", "MOV"})
_UNIFORM_FILE: Final = {"R": "UR", "P": "UP"}
_ZEROS: Final = {RZ: URZ, PT: UPT}
_DEEPEST: Final = 8
_REMEMBERED: Final = 6
"""How many values later multiplications may share. The uniform registers cannot be spilled."""


def place_descriptors(function: Function, context: Context) -> None:
    blocks = [b for b in function.blocks if wgmma.any_wgmma(b.instrs)]
    if blocks:
        placer = _Placer(function, context)
        for block in blocks:
            placer.rewrite(block)
        remove_dead_code(function)


def _is_uniform_register(operand: Operand) -> bool:
    return type(operand) is Reg and operand.kind == "UR" and operand.virtual


class _Placer:
    def __init__(self, function: Function, context: Context) -> None:
        self.function = function
        self.codec = codec_for(context.target)
        self.definitions = function.definitions()
        self.uniformity = Uniformity(function)
        self.uses = count_uses(function)
        self.predecessors = function.predecessors()
        self.local: set[Instr] = set()
        self.known: dict[Reg, Reg] = {}
        """The uniform twins that are at hand, the most recently used last."""
        self.latest: dict[tuple[int, Operand], Reg] = {}
        """The last multiplication's descriptors, by each word's position and value."""
        self.code: list[Instr] = []

    def rewrite(self, block: Block) -> None:
        self.local, self.known, self.latest = set(block.instrs), {}, {}
        instrs, block.instrs, early = block.instrs, [], self._before_wait(block)
        for instr in instrs:
            if instr.op in wgmma.PRODUCTS and instr.written():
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
                self.known = {} if wgmma.closes_group(instr) else dict(recent[-_REMEMBERED:])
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
        """A word that is the same as for the last multiplication stays where it is."""
        regs = [self._emit("copy", UNDEF) for _ in range(unread)]
        keys = {at: self._constant(word) or word for at, word in enumerate(words.regs)}
        for at, key in list(keys.items())[unread:]:
            if (at, key) in self.latest:
                regs.append(self.latest[at, key])
            else:
                regs.append(
                    self._twin(key, _DEEPEST) if type(key) is Reg else self._emit("UMOV", key)
                )
        self.latest = dict(list(zip(keys.items(), regs))[unread:])
        return with_regs(words, regs)

    def _constant(self, word: Reg) -> Imm | None:
        if word is RZ:
            return Imm(0)
        instr = self.definitions[word]
        plain = instr.op == "MOV" and instr.guard is None
        return instr.srcs[0] if plain and type(instr.srcs[0]) is Imm else None

    def _emit(self, op: str, source: Operand) -> Reg:
        result = self.function.new_reg("UR")
        self.code.append(Instr(op, (), [PT, result] if op == "R2UR" else [result], [source]))
        return result

    def _twin(self, value: Reg, depth: int) -> Reg:
        if value.fixed or value.kind not in _UNIFORM_FILE:
            return _ZEROS.get(value, value)
        if value not in self.known:
            instr = self.definitions[value]
            if instr.op == "MOV" and instr.guard is None and _is_uniform_register(instr.srcs[0]):
                self.known[value] = instr.srcs[0].regs[0]
            elif self._can_repeat(instr, depth):
                self._repeat(instr, depth)
            else:
                self.known[value] = self._emit("R2UR", value)
        self.known[value] = self.known.pop(value)
        return self.known[value]

    def _can_repeat(self, instr: Instr, depth: int) -> bool:
        """Outside this block, only a step that adds no value to move is worth repeating."""
        sources = instr.read()
        if not depth or instr.op not in _REPEATABLE or instr.guard is not None:
            return False
        if instr not in self.local and (len(sources) > 1 or instr.op not in ("IADD3", "MOV")):
            return False
        if not all(reg.virtual and self.uniformity.is_uniform(reg) for reg in sources):
            return False
        carries = [self.definitions[reg] for reg in sources if reg.kind == "P"]
        if not all(self._can_repeat(carry, depth - 1) for carry in carries):
            return False
        return self.codec.accepts(self._renamed(instr, self._new_names(sources + instr.written())))

    def _repeat(self, instr: Instr, depth: int) -> None:
        names = {reg: self._twin(reg, depth - 1) for reg in instr.read()}
        results = self._new_names(instr.written())
        self.code.append(self._renamed(instr, names | results))
        self.known |= results

    def _new_names(self, regs: list[Reg]) -> dict[Reg, Reg]:
        return {reg: self.function.new_reg(_UNIFORM_FILE.get(reg.kind, reg.kind)) for reg in regs}

    @staticmethod
    def _renamed(instr: Instr, names: dict[Reg, Reg]) -> Instr:
        twin = instr.copy()
        twin.op = f"U{instr.op}"
        twin.rename_uses(names | _ZEROS)
        twin.rename_defs(names | _ZEROS)
        return twin
