"""Other ways to write an instruction that compute the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Final

from gass.isa.instruction import Instr
from gass.isa.logic import INPUTS, apply_table
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Operand, negated
from gass.isa.queries import number, set_source, source

_MIRRORED: Final = {
    a + unordered: b + unordered
    for pair in (("LT", "GT"), ("LE", "GE"))
    for a, b in (pair, pair[::-1])
    for unordered in ("", "U")
}
_OPPOSITES: Final = {"EQ": "NE", "NE": "EQ", "LT": "GE", "GE": "LT", "GT": "LE", "LE": "GT"}
_INVERSES: Final = {
    "integer": _OPPOSITES,
    "float": {
        **{"NUM": "NAN", "NAN": "NUM"},
        **{a: f"{b}U" for a, b in _OPPOSITES.items()},
        **{f"{a}U": b for a, b in _OPPOSITES.items()},
    },
}


def commuted(instr: Instr) -> Iterator[Instr]:
    """`instr` itself, then its equals with another source in second place."""
    yield instr
    opcode = instr.opcode
    for other in opcode.commutes:
        twin = instr.copy()
        twin.srcs[1], twin.srcs[other] = twin.srcs[other], twin.srcs[1]
        if opcode.compares:
            twin.mods = tuple(_MIRRORED.get(mod, mod) for mod in instr.mods)
        elif opcode.is_select:
            set_source(twin, "predicate", negated(source(instr, "predicate")))
        elif opcode.is_lut:
            inputs = list(INPUTS)
            inputs[1], inputs[other] = inputs[other], inputs[1]
            set_source(twin, "table", Imm(apply_table(number(instr, "table"), *inputs)))
        yield twin


def inverse_relation(compare: Instr) -> str | None:
    """The modifier that holds exactly when the comparison's own, its first, does not."""
    return _INVERSES.get(compare.opcode.compares, {}).get(compare.mods[0])


def on_multiplier(instr: Instr) -> Instr | None:
    """An equal of an integer instruction that runs on the multiplier's pipe, if targets have it."""
    rule = _MULTIPLIER_RULES.get(instr.op)
    return rule(instr) if rule else None


def _like(instr: Instr, name: str, *sources: Operand) -> Instr:
    op, *mods = name.split(".")
    return Instr(op, tuple(mods), instr.defs[:1], sources, instr.guard, instr.keep, instr.notes)


def _sum(instr: Instr) -> Instr | None:
    terms = [term for term in instr.srcs[:3] if term is not RZ]
    terms.sort(key=lambda term: term.neg or not term.regs or term.regs[0].kind != "R")
    if len(terms) != 2 or instr.defs[1:] != [PT, PT]:
        return None
    x, y = terms
    if "X" in instr.mods:
        one_carry = source(instr, "carry2") == NOT_PT
        return _like(instr, "IMAD.X", x, Imm(1), y, source(instr, "carry")) if one_carry else None
    if y.regs and y.regs[0].kind == "R":
        return _like(instr, "IMAD", x, Imm(1), y)
    return _like(instr, "VIADD", x, y)


def _scaled_sum(instr: Instr) -> Instr | None:
    if instr.mods or instr.defs[1] is not PT:
        return None
    scaled, addend, amount = instr.srcs
    assert isinstance(amount, Imm)
    return _like(instr, "IMAD", scaled, Imm(1 << amount.value), addend)


def _left_shift(instr: Instr) -> Instr | None:
    amount = source(instr, "amount")
    if instr.mods != ("L", "U32") or not isinstance(amount, Imm) or amount.value >= 32:
        return None
    return _like(instr, "IMAD.U32", source(instr, "low"), Imm(1 << amount.value), RZ)


def _move(instr: Instr) -> Instr:
    return _like(instr, "IMAD.U32", RZ, RZ, source(instr, "a"))


_MULTIPLIER_RULES: Final[dict[str, Callable[[Instr], Instr | None]]] = {
    "IADD3": _sum,
    "LEA": _scaled_sum,
    "SHF": _left_shift,
    "MOV": _move,
}
