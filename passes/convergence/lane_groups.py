"""Keep groups of lanes apart in a collective whose mask may differ from lane to lane.

The hardware's votes and matches span all active lanes, and several groups may be active at once.
So each becomes a ballot or a match, cut down to the lane's own mask. A reduction can't be cut down
afterwards: WARPSYNC.EXCLUSIVE lets one group through at a time, and a barrier rejoins them.
"""

from __future__ import annotations

from typing import Final

from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, Reg, negated, physical
from gass.isa.queries import result, source
from gass.isa.target import Target
from gass.passes.analysis.blocking import warp_syncs
from gass.passes.analysis.uniformity import Uniformity

_AND: Final = Imm(0xC0)
_NOT_BOTH: Final = Imm(0x3F)


def group_barrier(target: Target) -> Reg:
    """The last convergence barrier, which is kept for rejoining the groups of an exclusive sync."""
    return physical("B", target.file_sizes["B"] - 1)


def mask_results(function: Function, uniformity: Uniformity) -> None:
    """Rewrite each vote and match whose mask may not be the full warp, and those that it may meet.

    The new syncs take the place of the old in `uniformity`.
    """
    cross_site = uniformity.cross_site
    masked = {sync.collective.name for sync in cross_site if not sync.full}
    for block, syncs in uniformity.syncs.items():
        rewritten: dict[Instr, list[Instr]] = {}
        cross_site_code: set[Instr] = set()
        for sync in syncs:
            instr = sync.collective
            opcode = instr.opcode
            spans_all_lanes = opcode.is_match or (opcode.is_vote and not opcode.is_uniform)
            follows = sync in cross_site and instr.name in masked
            if spans_all_lanes and (follows or not sync.full):
                group = _MaskedCollective(function, sync.mask)
                (group.vote if opcode.is_vote else group.match)(instr)
                rewritten[sync.instr], rewritten[instr] = [], group.code
                cross_site_code.update(group.code if sync in cross_site else ())
            elif sync in cross_site:
                cross_site_code.add(instr)
        if rewritten:
            block.instrs = [new for old in block.instrs for new in rewritten.get(old, (old,))]
            for sync in syncs:
                cross_site.pop(sync, None)
            syncs[:] = warp_syncs(block)
            cross_site.update((sync, None) for sync in syncs if sync.collective in cross_site_code)


class _MaskedCollective:
    def __init__(self, function: Function, mask: Operand) -> None:
        self.new_reg = function.new_reg
        self.mask = mask
        self.code: list[Instr] = []

    def vote(self, instr: Instr) -> None:
        ballot, verdict = result(instr), result(instr, "predicate")
        test = source(instr, "predicate")
        if "ANY" in instr.mods:
            self._ballot(test, verdict, ballot)
            return
        some_agree: Operand = self.new_reg("P")
        if "EQ" in instr.mods or ballot is not RZ:
            self._ballot(test, some_agree, ballot)
        some_object = self.new_reg("P")
        self._ballot(negated(test), some_object, RZ)
        sources = [some_agree if "EQ" in instr.mods else PT, some_object, PT, _NOT_BOTH, Imm(0)]
        self.code.append(Instr("PLOP3", ("LUT",), [verdict, PT], sources))

    def match(self, instr: Instr) -> None:
        peers = result(instr) if "ANY" in instr.mods else self.new_reg("R")
        everywhere = self.new_reg("R")
        self._cut(Instr("MATCH", ("ANY", *instr.mods[1:]), [everywhere], instr.srcs), PT, peers)
        if "ALL" in instr.mods:
            verdict, value = instr.defs
            verdict = self.new_reg("P") if verdict is PT else verdict
            members = self.new_reg("R")
            self._ballot(PT, PT, members)
            self.code += [
                Instr("ISETP", ("EQ", "U32", "AND"), [verdict, PT], [peers, members, PT]),
                Instr("SEL", defs=[value], srcs=[members, RZ, verdict]),
            ]

    def _ballot(self, test: Operand, nonzero: Operand, value: Operand) -> None:
        self._cut(Instr("VOTE", ("ANY",), [self.new_reg("R"), PT], [test]), nonzero, value)

    def _cut(self, collective: Instr, nonzero: Operand, value: Operand) -> None:
        sources = [result(collective), self.mask, RZ, _AND, NOT_PT]
        self.code += [
            Instr("WARPSYNC", srcs=[self.mask]),
            collective,
            Instr("LOP3", ("LUT",), [nonzero, value], sources),
        ]


def separate_groups(
    function: Function, sites: dict[Block, list[tuple[Instr, Instr]]], barrier: Reg
) -> None:
    """Give each exclusive sync and its collective a block, which the groups run one by one."""
    blocks: list[Block] = []
    for block in function.blocks:
        blocks.append(block)
        for sync, collective in sites.get(block, ()):
            before = blocks[-1]
            apart, meeting, after = (function.new_block() for _ in range(3))
            end = before.instrs.index(collective)
            after.instrs = before.instrs[end + 1 :]
            for successor in after.successors():
                successor.rename_predecessor(before, after)
            before.instrs[end:] = [
                Instr("BSSY", defs=[barrier], srcs=[meeting]),
                Instr("jump", srcs=[apart]),
            ]
            before.instrs.remove(sync)
            sync.mods = ("EXCLUSIVE",)
            apart.instrs = [sync, collective, Instr("jump", srcs=[meeting])]
            meeting.instrs = [Instr("BSYNC", srcs=[barrier]), Instr("jump", srcs=[after])]
            blocks += [apart, meeting, after]
    function.blocks = blocks
