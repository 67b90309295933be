"""Which narrow integers will already be zero- or sign-extended once they are promoted.

A promoted value's upper bits are junk unless this analysis says otherwise. It is optimistic: every
value starts as extended both ways and loses what its definition cannot give, so that a value which
goes round a loop stays extended if each step keeps it so.

Loads and constants can have either extension for free. They take the one that most users want.
"""

from __future__ import annotations

from typing import Final

from gass.integers import round_up
from gass.ir.generic import bit_width, is_integer
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg

# Sets of extensions.
ANY: Final = 0
ZERO: Final = 1
SIGN: Final = 2
BOTH: Final = ZERO | SIGN

NEEDS: Final = {
    **dict.fromkeys(["zext", "lshr", "umin", "umax", "uitofp", "match"], ZERO),
    **dict.fromkeys(["sext", "ashr", "smin", "smax", "sitofp", "abs"], SIGN),
}
"""How an operation needs its narrow sources extended."""

_GIVES: Final = {
    **dict.fromkeys(["lshr", "umin", "umax", "abs", "fptoui"], ZERO),
    **dict.fromkeys(["ashr", "smin", "smax", "fptosi", "sext"], SIGN),
    "zext": BOTH,
}
_PASSES_ON: Final = frozenset({"phi", "copy", "select", "and", "or", "xor"})


def container(type_: str) -> str:
    """The type that holds this one: i32, or a multiple of 64 bits. Predicates and floats stay."""
    if not is_integer(type_) or type_ == "i1":
        return type_
    bits = bit_width(type_)
    return "i32" if bits <= 32 else f"i{round_up(bits, 64)}"


class Extensions:
    def __init__(self, instrs: list[Instr], narrow: dict[Reg, int]) -> None:
        """`instrs` are all that touch the `narrow` values."""
        self._known = dict.fromkeys(narrow, BOTH)
        self._users: dict[Operand, list[Instr]] = {reg: [] for reg in narrow}
        for instr in instrs:
            for source in instr.srcs:
                if source in self._users:
                    self._users[source].append(instr)
        work = instrs[::-1]
        while work:
            instr = work.pop()
            for reg in instr.written():
                if (
                    reg in narrow
                    and (kept := self._known[reg] & self._given(instr)) != self._known[reg]
                ):
                    self._known[reg] = kept
                    work += self._users[reg]

    def of(self, x: Operand, constants: int = ZERO) -> int:
        """The extensions that x has, if constants are extended as `constants` says."""
        if isinstance(x, Imm):
            return constants if x.value >> (bit_width(x.kind) - 1) else BOTH
        return self._known.get(x, BOTH) if isinstance(x, Reg) else ANY

    def preferred(self, x: Operand) -> int:
        """The extension that most of x's users need."""
        needs = [
            comparison_needs(user) if user.op == "icmp" else NEEDS.get(user.op, ANY)
            for user in self._users.get(x, ())
        ]
        return SIGN if needs.count(SIGN) > needs.count(ZERO) else ZERO

    def _given(self, instr: Instr) -> int:
        op, result = instr.op, instr.defs[0]
        if op == "load":
            return self.preferred(result)
        if op in _GIVES:
            return ANY if "any" in instr.mods else _GIVES[op]
        if op not in _PASSES_ON and not {"nuw", "nsw"} & set(instr.mods):
            return ANY
        sources = {"phi": instr.srcs[1::2], "select": instr.srcs[1:], "shl": instr.srcs[:1]}
        constants = self.preferred(result) if any(type(x) is Imm for x in instr.srcs) else ZERO
        each = [self.of(source, constants) for source in sources.get(op, instr.srcs)]
        common = BOTH
        for extensions in each:
            common &= extensions
        if op == "and":
            return BOTH if BOTH in each else common | (each[0] | each[1]) & ZERO
        if op in _PASSES_ON:
            return common
        # Without overflow in the narrow type, the wide operation gives the same number.
        return common & (ZERO * ("nuw" in instr.mods) | SIGN * ("nsw" in instr.mods))


def comparison_needs(instr: Instr) -> int:
    """Equality and unsigned order survive either extension, as long as both sides have the same."""
    return SIGN if instr.mods[0][0] == "s" else ANY
