"""Check that no instruction can take a stale value from the reuse cache.

The cache has an entry for each operand slot and register bank. A flagged read fills its entry, and
the next read of that slot and bank takes the value if it names the same register, or displaces it.
Writes go to the register file alone. A forward dataflow keeps what each entry may hold, and
whether the register has been written since.
"""

from __future__ import annotations

from collections.abc import Iterator

from gass.isa.operands import Reg
from gass.verify.hazard import Hazard
from gass.verify.program import DecodedKernel

_Slot = tuple[str, int]
"""A collector, and one of its operand slots."""
_Entry = tuple[_Slot, Reg, int]
"""A slot, the register that it keeps, and the instruction that wrote it since, or -1."""
_FRESH = -1


def check_reuse(program: DecodedKernel) -> Iterator[Hazard]:
    stale: dict[tuple[int, int], Reg] = {}

    def transfer(block: range, entering: frozenset[_Entry]) -> frozenset[_Entry]:
        cache = list(entering)
        for index in block:
            flags = program.controls[index].reuse
            if not (cache or flags):
                continue
            for bit, reg in _collected(program, index):
                slot = program.units[index].collector, bit
                cache = _read(cache, slot, reg, index, stale) if cache else cache
                if flags & bit:
                    cache.append((slot, reg, _FRESH))
            for written, _ in program.writes[index]:
                cache = [(s, reg, index if reg is written else by) for s, reg, by in cache]
        return frozenset(cache)

    program.flow(frozenset[_Entry](), transfer, frozenset.union)
    for (writer, reader), reg in sorted(stale.items()):
        detail = f"{reg} may come from the reuse cache, which the write did not reach"
        yield program.hazard("stale reuse", detail, writer, reader)


def _collected(program: DecodedKernel, index: int) -> list[tuple[int, Reg]]:
    """The registers that an instruction reads by way of the cache, with their slots."""
    unit = program.units[index]
    if unit.variable and not (unit.reuses or program.controls[index].reuse):
        return []
    instr = program.instrs[index]
    slots = zip(program.codec.slots(instr), instr.srcs)
    return [(s, r) for s, src in slots if s for r in src.regs if r.kind == "R" and not r.fixed]


def _read(
    cache: list[_Entry], slot: _Slot, reg: Reg, index: int, stale: dict[tuple[int, int], Reg]
) -> list[_Entry]:
    """The cache after a read of `reg` through `slot`."""
    kept = []
    for entry in cache:
        held_slot, held, writer = entry
        if held_slot != slot or (held.index ^ reg.index) & 1:
            kept.append(entry)
        # Collectors may or may not share a cache, so assume the worse of the two on each count.
        if held is reg and held_slot[1] == slot[1] and writer != _FRESH:
            stale[writer, index] = reg
    return kept
