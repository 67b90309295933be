"""PTX's comparisons and selections."""

from __future__ import annotations

from typing import Final

from gass.frontend.emitter import constant
from gass.frontend.ptx.use import KINDS, Use, lowers
from gass.ir.generic import bit_width, is_integer
from gass.isa.operands import Operand

_ORDERS: Final = ("lt", "le", "gt", "ge")
_UNSIGNED: Final = dict(zip(("lo", "ls", "hi", "hs"), ("ult", "ule", "ugt", "uge")))
_RELATIONS: Final = {
    **{s: {"eq": "eq", "ne": "ne", **{o: s + o for o in _ORDERS}, **_UNSIGNED} for s in "su"},
    "f": {
        **{name: f"o{name}" for name in ("eq", "ne", *_ORDERS)},
        **{f"{name}u": f"u{name}" for name in ("eq", "ne", *_ORDERS)},
        **{"num": "ord", "nan": "uno"},
    },
}


def _tests(use: Use, with_opposite: bool = False) -> list[Operand]:
    """The outcome for each lane, combined with the predicate operand if there is one."""
    e, kind = use.e, use.kind
    relations = _RELATIONS[use.sign if is_integer(kind) else "f"]
    relation = f"{relations[use.choice(relations)]}.{use.flag('ftz')}"
    left, right = (e.unpack(x, kind.removesuffix("x2")) for x in use.sources(2))
    tests = [e.compare(relation, a, b) for a, b in zip(left, right)]
    if with_opposite and len(tests) == 1:
        tests.append(e.invert(tests[0]))
    if combine := use.choice(("and", "or", "xor"), ""):
        return [e.op(combine, test, use.source(2, "i1")) for test in tests]
    return tests


@lowers("setp", sources=(2, 3))
def _set_predicate(use: Use) -> list[Operand]:
    return _tests(use, with_opposite=use.results == 2)


@lowers("set", sources=(2, 3))
def _set(use: Use) -> Operand:
    kind, tests = KINDS[use.type(-2)], _tests(use)
    lane = f"i{bit_width(kind) // len(tests)}" if is_integer(kind) else kind.removesuffix("x2")
    true = constant(-1 if is_integer(kind) else 1.0, lane)
    return use.e.pack([use.e.select(test, true, 0) for test in tests], kind)


@lowers("selp", sources=3)
def _select(use: Use) -> Operand:
    return use.e.select(use.source(2, "i1"), *use.sources(2))


@lowers("slct", sources=3)
def _select_by_sign(use: Use) -> Operand:
    kind = KINDS[use.type(-2)]
    relation = "sge" if is_integer(use.kind) else f"oge.{use.flag('ftz')}"
    chosen = use.e.compare(relation, use.source(2), 0)
    return use.e.select(chosen, use.source(0, kind), use.source(1, kind))
