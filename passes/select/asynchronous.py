"""Rules for the hardware's mbarriers, bulk and tensor copies, and changes of register count."""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.ir.generic import type_of
from gass.isa import tma
from gass.isa.attributes import WATERFALL
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, Imm, Operand
from gass.passes.generic.rewriter import value_of
from gass.passes.select.integers import add, minus, shift
from gass.passes.select.memory import address_operands
from gass.passes.select.selector import MASK, Selector, Words, rule, spelled, word
from gass.passes.select.threads import gather

# SYNCS.ARRIVE counts arrivals (A) and bytes in transit (T): none, one, or as its register says.
_ARRIVALS: Final = {"count": "ART0", "expect": "", "bytes": "RED.A0TR", "done": "RED.A0TX"}
_COUNTER_RANGE: Final = 1 << 20
_MAX_TEST_DEPTH: Final = 8


def _at_most_one_lane(
    s: Selector, test: Operand, holds: bool, depth: int = _MAX_TEST_DEPTH
) -> bool:
    """Whether `test` has the value `holds` in no more than one lane of a warp."""
    instr = s.made_by(test, "elect", "and", "or", "xor", "icmp", "select", "zext", "trunc")
    if instr is None or not depth:
        return value_of(test) is not None and bool(value_of(test)) != holds
    if instr.op == "elect":
        return holds and test is instr.defs[1]

    def rare(value: Operand, wanted: bool) -> bool:
        return _at_most_one_lane(s, value, wanted, depth - 1)

    first, *rest = instr.srcs
    known, is_bit = value_of(rest[0]) if rest else None, type_of(test) == "i1"
    if instr.op == "icmp":
        if known is None or instr.mods[0] not in ("eq", "ne"):
            return False
        equal = (instr.mods[0] == "eq") == holds
        if equal and _tells_lanes_apart(s, first):
            return True
        return rare(first, not equal) if known == 0 else equal and rare(first, True)
    if instr.op == "select":  # one side never gives that value, and the other is seldom chosen
        never = [value_of(x) is not None and bool(value_of(x)) != holds for x in rest]
        return any(never[side] and (rare(first, bool(side)) or rare(rest[1 - side], holds))
                   for side in (0, 1))  # fmt: skip
    if instr.op == "xor":
        return is_bit and known == 1 and rare(first, not holds)
    if instr.op in ("zext", "trunc"):
        return (holds or instr.op == "zext") and rare(first, holds)
    return holds == (instr.op == "and") and any(rare(source, holds) for source in instr.srcs)


def _tells_lanes_apart(s: Selector, value: Operand) -> bool:
    """Whether no two lanes of a warp have the same `value`."""
    masked = s.made_by(value, "and")
    if masked and (value_of(masked.srcs[1]) or 0) & 31 == 31:
        value = masked.srcs[0]
    read, shape = s.made_by(value, "sreg"), s.function.required_threads
    if read is None:
        return False
    whole_rows = shape is not None and (shape[0] % 32 == 0 or shape[1:] == (1, 1))
    return read.mods == ("laneid",) or (read.mods == ("tid", "x") and whole_rows)


def _is_alone(s: Selector) -> bool:
    """Whether the only way to this block leads through a branch that at most one lane takes."""
    tree, block = s.loops.dominators, s.block
    while block is not tree.order[0]:
        before = tree.parent[block]
        last = before.terminator
        entries = [p for p in tree.predecessors[block] if not tree.dominates(block, p)]
        only_way = last.op == "branch" and entries == [before]
        if only_way and _at_most_one_lane(s, last.srcs[0], block is last.srcs[1]):
            return True
        block = before
    return False


def _emit_tma(s: Selector, name: str, *words: Operand) -> None:
    instr = tma.build(name, [s.register(each) for each in words])
    is_same_in_all_lanes = all(reg.fixed for each in words for reg in each.regs)
    once = (tma.is_idempotent(instr) and is_same_in_all_lanes) or _is_alone(s)
    instr.notes = s.notes if once else WATERFALL.add(s.notes)
    s.out.append(instr)


def _all_words(s: Selector, values: list[Operand]) -> list[Operand]:
    return [part for value in values for part in s.words(value)]


@rule("elect")
def _elect(s: Selector, instr: Instr) -> Words:
    gather(s, word(MASK))
    (chosen,) = s.emit_for("P U0", "ELECT", PT)
    if not s.uses[instr.defs[0].regs[0]]:
        return [RZ, chosen]
    return [s.emit("FLO.U32", *s.emit_for("R _", "VOTE.ANY", chosen)), chosen]


@rule("mbarrier_init")
def _initialise(s: Selector, instr: Instr) -> None:
    """Both counters count up to zero, so they start from minus the arrivals."""
    barrier, count = s.sources(instr)
    if type(count) is Imm:
        state: Words = [word(_COUNTER_RANGE - count.value << by) for by in (1, 11)]
    else:
        start = add(s, word(_COUNTER_RANGE), minus(count))
        state = [shift(s, "shl", start, word(by)) for by in (1, 11)]
    _emit_tma(s, "SYNCS.EXCH.64", *state, barrier)


@rule("mbarrier_inval")
def _invalidate(s: Selector, instr: Instr) -> None:
    s.emit_for("", "SYNCS.CCTL.IV", *address_operands(s, instr.srcs[0]))


@rule("mbarrier_arrive")
def _arrive(s: Selector, instr: Instr) -> Words:
    kind, amount = _ARRIVALS[instr.mods[0]], s.one(instr.srcs[1])
    if instr.mods[0] == "count" and amount == word(1):
        kind, amount = "A1T0", RZ
    name = spelled("SYNCS.ARRIVE.TRANS64", "drop" in instr.mods and "OPTOUT", kind)
    operands = *address_operands(s, instr.srcs[0]), s.register(amount)
    exact = "exact" in instr.mods
    if not s.uses[instr.defs[0].regs[0]]:
        s.emit_for("00", name, *operands)
        return [RZ, RZ]
    if exact and not _is_alone(s):
        s.notes = WATERFALL.add(s.notes)
    return s.emit_for("RR", name, *operands)


@rule("mbarrier_test")
def _test(s: Selector, instr: Instr) -> Words:
    name = spelled("SYNCS.PHASECHK.TRANS64", "try" in instr.mods and "TRYWAIT")
    operands = *address_operands(s, instr.srcs[0]), s.register(s.one(instr.srcs[1]))
    return s.emit_for("P", name, *operands)


def _require_visible(s: Selector, tensor_map: Operand) -> None:
    if (cast := s.made_by(tensor_map, "to_generic")) and cast.mods[0] in ("local", "shared"):
        raise CompileError(
            f"a tensor map cannot be in {cast.mods[0]} memory: "
            'pass it as a `byval` parameter that is "nvvm.grid_constant"'
        )


@rule("copy_tensor")
def _copy_tensor(s: Selector, instr: Instr) -> None:
    _require_visible(s, instr.srcs[0])
    loads = instr.mods[0] == "load"
    name = f"{'UTMALDG' if loads else 'UTMASTG'}.{len(instr.srcs) - 2 - loads}D"
    _emit_tma(s, name, *_all_words(s, instr.srcs))


@rule("copy_bulk")
def _copy_bulk(s: Selector, instr: Instr) -> None:
    *addresses, size = _all_words(s, instr.srcs)
    units = word(size.value >> 4) if type(size) is Imm else shift(s, "lshr", size, word(4))
    _emit_tma(s, "UBLKCP.S.G" if instr.mods[0] == "load" else "UBLKCP.G.S", *addresses, units)


@rule("tensor_map")
def _cache_tensor_map(s: Selector, instr: Instr) -> None:
    _require_visible(s, instr.srcs[0])
    _emit_tma(
        s, "UTMACCTL.IV" if "refetch" in instr.mods else "UTMACCTL.PF", *s.words(instr.srcs[0])
    )


@rule("bulk_commit_group")
def _bulk_commit_group(s: Selector, instr: Instr) -> None:
    s.emit_for("", "UTMACMDFLUSH")


@rule("setmaxnreg_dec")
def _setmaxnreg_dec(s: Selector, instr: Instr) -> None:
    gather(s, word(MASK))
    s.emit_for("", "USETMAXREG.DEALLOC.CTAPOOL", Imm(value_of(instr.srcs[0]) or 0))


@rule("setmaxnreg_inc")
def _setmaxnreg_inc(s: Selector, instr: Instr) -> Operand:
    gather(s, word(MASK))
    count = Imm(value_of(instr.srcs[0]) or 0)
    (granted,) = s.emit_for("UP", "USETMAXREG.TRY_ALLOC.CTAPOOL", count)
    return s.emit("PLOP3.LUT", PT, PT, granted, Imm(0x80), Imm(0))
