"""Rules for special registers, barriers and the operations that a warp does together.

Each collective comes after a WARPSYNC. The reconvergence pass removes those that aren't needed.
"""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.ir.generic import type_of
from gass.isa.attributes import ALIGNED, VOLATILE
from gass.isa.instruction import Instr
from gass.isa.operands import PT, STACK_POINTER, Imm, Name, Operand
from gass.isa.target import WARP_SIZE
from gass.passes.generic.rewriter import value_of
from gass.passes.select.integers import add, logic, minus, shift
from gass.passes.select.selector import MASK, ZERO, Selector, Words, rule, spelled, word, word_count

_SPECIAL_REGISTERS: Final = {
    **{
        f"{name}.{axis}": f"SR_{name}.{axis}".upper() for name in ("tid", "ctaid") for axis in "xyz"
    },
    **{f"lanemask_{test}": f"SR_{test.upper()}MASK" for test in ("eq", "lt", "le", "gt", "ge")},
    "laneid": "SR_LANEID",
    "smid": "SR_VIRTUALSMID",
}
_VOTES: Final = {"all": "ALL", "any": "ANY", "uni": "EQ", "ballot": "ANY"}
_REDUCTIONS: Final = {
    **{name: f"REDUX.{name.upper()}" for name in ("or", "xor")},
    "and": "REDUX",
    "add": "REDUX.SUM",
    "umin": "REDUX.MIN",
    "umax": "REDUX.MAX",
    "smin": "REDUX.MIN.S32",
    "smax": "REDUX.MAX.S32",
}


@rule("sreg")
def _special_register(s: Selector, instr: Instr) -> Operand | Words:
    name, target = ".".join(instr.mods[:2]).replace("lanemask.", "lanemask_"), s.target
    if name in _SPECIAL_REGISTERS:
        return s.emit("S2R", Name(_SPECIAL_REGISTERS[name]))
    in_bank = {
        **{f"ntid.{axis}": target.block_dim_at + 4 * at for at, axis in enumerate("xyz")},
        **{f"nctaid.{axis}": target.grid_dim_at + 4 * at for at, axis in enumerate("xyz")},
        "dynamic_smem_size": target.dynamic_shared_size_at,
        "nsmid": target.multiprocessors_at,
        "gridid": target.grid_id_at,
        "current_graph_exec": target.graph_at,
        **{f"envreg{number}": target.environment_at + 4 * number for number in range(32)},
    }
    if target.reserved_shared_at:
        in_bank["reserved_smem_offset_1"] = target.reserved_shared_at[1]
    known = {"stack": STACK_POINTER, "warpsize": word(WARP_SIZE), "nwarpid": word(target.max_warps)}
    if name in in_bank:
        return s.driver_words(in_bank[name], word_count(instr.defs[0]))
    if name == "total_smem_size":
        size = s.emit("S2R", Name("SR_SMEMSZ"))
        reserved = target.reserved_shared_at
        return add(s, size, minus(s.driver_words(reserved[0])[0])) if reserved else size
    if name == "aggr_smem_size" and target.block_shared_at:
        bound = s.driver_words(target.block_shared_at)
        return s.emit("VIMNMX.U32", s.emit("S2R", Name("SR_SMEMSZ")), *bound, PT)
    if name == "warpid":
        return logic(
            s, "and", shift(s, "lshr", s.emit("S2R", Name("SR_VIRTID")), word(8)), word(127)
        )
    if name not in known:
        raise CompileError(f"the special register %{name} is not supported")
    return known[name]


@rule("clock")
def _clock(s: Selector, instr: Instr) -> Words:
    words = word_count(instr.defs[0])
    counter = Name("SR_GLOBALTIMERLO" if "global" in instr.mods else "SR_CLOCKLO")
    s.notes = VOLATILE.add(s.notes)
    return s.emit_for("R" * words, "CS2R" if words == 2 else "CS2R.32", counter)


@rule("sleep")
def _sleep(s: Selector, instr: Instr) -> None:
    s.emit_for("", "NANOSLEEP", *s.sources(instr))


@rule("griddepcontrol_wait")
def _griddepcontrol_wait(s: Selector, instr: Instr) -> None:
    """A target without the instruction never starts a grid before those ahead of it end."""
    if s.codec.has("ACQBULK"):
        s.emit_for("", "ACQBULK")


@rule("griddepcontrol_launch")
def _griddepcontrol_launch(s: Selector, instr: Instr) -> None:
    """Without the instruction, the grids behind this one start when it ends."""
    if s.codec.has("PREEXIT"):
        s.notes = VOLATILE.add(s.notes)
        s.emit_for("", "PREEXIT")


@rule("event")
def _event(s: Selector, instr: Instr) -> None:
    s.notes = VOLATILE.add(s.notes)
    s.emit_for("", "PMTRIG", Imm(value_of(instr.srcs[0]) or 0))


def gather(s: Selector, mask: Operand) -> None:
    """Wait for the lanes in `mask`."""
    s.emit_for("", "WARPSYNC", Imm(mask.value) if type(mask) is Imm else s.register(mask))


@rule("warpsync")
def _warp_sync(s: Selector, instr: Instr) -> None:
    gather(s, s.one(instr.srcs[0]))
    s.emit_for("", "NOP")  # keeps memory accesses on their side, even if the WARPSYNC goes


def _barrier_operands(s: Selector, instr: Instr) -> list[Operand]:
    gather(s, word(MASK))
    number, count = s.sources(instr)[:2]
    if type(number) is not Imm and type(count) is not Imm:  # then one register holds both
        both = s.register(logic(s, "or", shift(s, "shl", count, word(16)), number))
        return [both, both]
    parts = [number] if count == ZERO else [number, count]
    return [Imm(part.value) if type(part) is Imm else s.register(part) for part in parts]


def _emit_barrier(s: Selector, instr: Instr, names: list[str], *vote: Operand) -> None:
    s.emit_first("", names, *_barrier_operands(s, instr), *vote)
    if "aligned" in instr.mods:
        s.out[-1].mark(ALIGNED)


@rule("barrier")
def _barrier(s: Selector, instr: Instr) -> None:
    names = ["BAR.ARV"] if "arrive" in instr.mods else ["BAR.SYNC.DEFER_BLOCKING", "BAR.SYNC"]
    _emit_barrier(s, instr, names)


@rule("barrier_reduce")
def _barrier_reduce(s: Selector, instr: Instr) -> Words:
    name = f"BAR.RED.{instr.mods[0].upper()}"
    _emit_barrier(s, instr, [f"{name}.DEFER_BLOCKING", name], s.one(instr.srcs[2]))
    return s.emit_for("0 P" if type_of(instr.defs[0]) == "i1" else "R _", "B2R.RESULT")


@rule("shfl")
def _shuffle(s: Selector, instr: Instr) -> Words:
    value, lane, clamp, mask = s.sources(instr)
    value = s.register(value)
    gather(s, mask)
    results = "P R" if s.uses[instr.defs[1].regs[0]] else "_ R"
    return s.emit_for(results, f"SHFL.{instr.mods[0].upper()}", value, lane, clamp)[::-1]


@rule("vote")
def _vote(s: Selector, instr: Instr) -> Words:
    predicate, mask = s.sources(instr)
    gather(s, mask)
    results = "R _" if instr.mods[0] == "ballot" else "0 P"
    return s.emit_for(results, f"VOTE.{_VOTES[instr.mods[0]]}", predicate)


@rule("activemask")
def _active_mask(s: Selector, instr: Instr) -> Words:
    return s.emit_for("R _", "VOTE.ANY", PT)


@rule("match")
def _match(s: Selector, instr: Instr) -> Words:
    words = s.words(instr.srcs[0])
    value, kind = s.tuple_of(words), instr.mods[0].upper()
    gather(s, s.one(instr.srcs[1]))
    name = spelled("MATCH", kind, len(words) == 2 and "U64")
    return s.emit_for("_ R" if kind == "ALL" else "R", name, value)


@rule("redux")
def _reduce(s: Selector, instr: Instr) -> Operand:
    value, mask = s.sources(instr)
    value = s.register(value)
    gather(s, mask)
    return s.emit("MOV", *s.emit_first("UR", [_REDUCTIONS[instr.mods[0]]], value))
