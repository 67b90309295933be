"""Rules for the tensor cores, and for the moves and copies that feed them."""

from __future__ import annotations

import re
from typing import Final

from gass.errors import CompileError
from gass.ir.fragments import Fragment
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, URZ, Imm, Name, Operand, negated
from gass.passes.generic.rewriter import value_of
from gass.passes.select.integers import add, logic, minus
from gass.passes.select.memory import address_operands, descriptor
from gass.passes.select.selector import MASK, ZERO, Selector, Words, rule, spelled, word
from gass.passes.select.threads import gather
from gass.passes.select.wide import add_wide

# For each type of factor: the instruction's first letter, and the bits of an element.
FACTORS: Final = {
    **{"f16": ("H", 16), "bf16": ("H", 16), "tf32": ("H", 32), "f64": ("D", 64), "b1": ("B", 1)},
    **{"s8": ("I", 8), "u8": ("I", 8), "s4": ("I", 4), "u4": ("I", 4)},
    **{"e4m3": ("Q", 8), "e5m2": ("Q", 8)},
}
_OPTIONS: Final = {"sat": "SAT", "rn": "", "xor": "XOR.POPC", "and": "AND.POPC"} | {
    mode: mode.upper() for mode in ("rz", "rm", "rp")
}
_SIZES: Final = {4: "", 8: "64", 16: "128"}
_MAX_SHARED_OFFSET: Final = 1 << 19
_MAX_GLOBAL_OFFSET: Final = 1 << 11
"""A copy has two addresses to encode, and so less room for their offsets."""
_MAX_COPY_GROUPS: Final = 63
_MAX_SEARCH_DEPTH: Final = 4


def dimensions(instr: Instr) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", instr.mods[0])]


def type_mods(instr: Instr) -> str:
    """What follows the shape in the name of an MMA."""
    total, a, b = instr.mods[1:4]
    types = {"H": [total, a * (a != "f16")], "Q": [total, a, b], "I": [a, b]}
    named = types.get(FACTORS[a][0], [])
    options = (spelling for option, spelling in _OPTIONS.items() if option in instr.mods)
    return spelled(*named, *options).upper()


@rule("mma")
def _multiply(s: Selector, instr: Instr) -> Words:
    (m, n, k), (letter, bits) = dimensions(instr), FACTORS[instr.mods[2]]
    words = s.sources(instr)
    b_at, c_at = Fragment.factor(m, k, bits).words, len(words) - len(instr.defs)
    a, b, c = words[:b_at], words[b_at:c_at], words[c_at:]
    operands = [s.tuple_of(part) for part in (a, b, c)]
    gather(s, word(MASK))
    names = [spelled(f"{letter}MMA", f"{m}{x}{n}{x}{k}", type_mods(instr)) for x in ("", "x")]
    return s.emit_first("R" * len(c), names, *operands)


def _tile_mods(instr: Instr, count: int) -> str:
    return spelled("16", "MT88" if "trans" in instr.mods else "M88", count > 1 and str(count))


@rule("ldmatrix")
def _ldmatrix(s: Selector, instr: Instr) -> Words:
    address, count = address_operands(s, instr.srcs[0]), len(instr.defs)
    gather(s, word(MASK))
    return s.emit_first("R" * count, [f"LDSM.{_tile_mods(instr, count)}"], *address)


@rule("stmatrix")
def _stmatrix(s: Selector, instr: Instr) -> None:
    data = s.sources(instr)[1:]
    operands = [*address_operands(s, instr.srcs[0]), s.tuple_of(data)]
    gather(s, word(MASK))
    s.emit_first("", [f"STSM.{_tile_mods(instr, len(data))}"], *operands)


@rule("movmatrix")
def _movmatrix(s: Selector, instr: Instr) -> Operand:
    tile = s.tuple_of(s.sources(instr))
    gather(s, word(MASK))
    return s.emit("MOVM.16.MT88", tile)


@rule("copy_async")
def _copy(s: Selector, instr: Instr) -> None:
    """A false predicate stores zeros. With ZFILL, the low bits of the source address, which would
    otherwise be clear, say how many bytes at the end are zeros."""
    to, source, constant, amount = instr.srcs
    size = value_of(constant)
    if size not in _SIZES:
        raise CompileError("an asynchronous copy must be of 4, 8 or 16 bytes")
    partial = not _is_all_or_nothing(s, amount, size)
    if partial:
        missing = logic(s, "and", add(s, ZERO, minus(s.one(amount))), word(size - 1))
        origin = [s.tuple_of(add_wide(s, s.words(source), [missing, ZERO])), URZ, Imm(0)]
    else:
        origin = address_operands(s, source, _MAX_GLOBAL_OFFSET)
    prefetch = next((f"LTC{mod[8:]}B" for mod in instr.mods if mod.startswith("prefetch")), "")
    bypass = "cg" in instr.mods and "BYPASS"
    name = spelled("LDGSTS.E", bypass, prefetch, _SIZES[size], partial and "ZFILL")
    place = address_operands(s, to, _MAX_SHARED_OFFSET)
    s.emit_first("", [name], *place, *origin, _is_positive(s, amount), *descriptor(s))


def _is_all_or_nothing(s: Selector, amount: Operand, size: int, depth: int = 0) -> bool:
    if (known := value_of(amount)) is not None:
        return known % size == 0
    instr = s.made_by(amount, "select", "phi", "shl", "and")
    if instr is None or depth == _MAX_SEARCH_DEPTH:
        return False
    if instr.op == "shl":
        return (1 << min(value_of(instr.srcs[1]) or 0, 31)) % size == 0
    choices = instr.srcs[1 :: 2 if instr.op == "phi" else 1]
    return all(_is_all_or_nothing(s, choice, size, depth + 1) for choice in choices)


def _is_positive(s: Selector, amount: Operand) -> Operand:
    """A predicate for `amount != 0`, from the test that chose it if that is at hand."""
    test: Operand = PT
    if choice := s.absorbable(amount, "select", shared=True):
        condition, yes, no = choice.srcs
        if value_of(no) == 0:
            test, amount = s.one(condition), yes
        elif value_of(yes) == 0:
            test, amount = negated(s.one(condition)), no
    if (known := value_of(amount)) is not None:
        return test if known else negated(PT)
    return s.emit("ISETP.NE.U32.AND", s.one(amount), RZ, test)


@rule("async_commit_group")
def _async_commit_group(s: Selector, instr: Instr) -> None:
    s.emit_first("", ["LDGDEPBAR"])


@rule("async_wait_group")
def _async_wait_group(s: Selector, instr: Instr) -> None:
    groups = min(value_of(instr.srcs[0]) or 0, _MAX_COPY_GROUPS)
    s.emit_first("", ["DEPBAR.LE"], Name("SB0"), Imm(groups))
    if "stored" in instr.mods:  # later loads must not hit stale lines in this cache
        s.emit_for("", "CCTL.IVALL")


@rule("fence_async")
def _fence_async(s: Selector, instr: Instr) -> None:
    spaces = instr.mods[:1] or ("shared", "global")
    s.emit_for("", "MEMBAR.ALL.CTA" if spaces == ("shared",) else "MEMBAR.ALL.GPU")
    for space in spaces:
        s.emit_first("", [f"FENCE.VIEW.ASYNC.{space[0].upper()}"])
