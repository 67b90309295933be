"""What PTX's collectives give, written from the manual.

Each gets the operands of the threads that met, by lane or by thread, and gives each a value and a
predicate. Threads that have exited are absent.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Final

from tools.fuzz.ptx.meanings import meaning

Group = dict[int, tuple[int, ...]]
Results = Iterable[tuple[int | None, int]]


def _mask(lanes: Iterable[int]) -> int:
    return sum(1 << lane for lane in lanes)


def _shuffle(words: list[str], group: Group) -> Iterator[tuple[int | None, int]]:
    for lane, (own, step, limits) in group.items():
        step, segment = step % 32, limits >> 8 & 31
        bound = lane & segment | limits & 31 & ~segment
        source = {
            "up": lane - step,
            "down": lane + step,
            "bfly": lane ^ step,
            "idx": lane & segment | step & ~segment,
        }[words[0]]
        if not (source >= bound if words[0] == "up" else source <= bound):
            yield own, 0
        else:
            yield (group[source][0] if source in group else None), 1


def _vote(words: list[str], group: Group) -> Results:
    """Also a barrier's reduction."""
    ayes = [member for member, operands in group.items() if operands[0]]
    everyone, anyone = len(ayes) == len(group), bool(ayes)
    results = {"all": everyone, "and": everyone, "any": anyone, "or": anyone}
    results |= {"uni": everyone or not anyone, "ballot": _mask(ayes), "popc": len(ayes)}
    return [(results[words[0]], 0)] * len(group)


def _match(words: list[str], group: Group) -> Results:
    alike = {key: _mask(lane for lane in group if group[lane] == key) for key in {*group.values()}}
    wanted = words[0] == "any" or len(alike) == 1
    return [(alike[key] * wanted, wanted) for key in group.values()]


def _reduce(words: list[str], group: Group) -> Results:
    total = reduce(meaning(".".join(words)).compute, (value for (value,) in group.values()))
    return [(total, 0)] * len(group)


def _barrier(words: list[str], group: Group) -> Results:
    return _vote(words[1:], group) if words[:1] == ["red"] else [(None, 0)] * len(group)


COLLECTIVES: Final = {
    "shfl": _shuffle,
    "vote": _vote,
    "match": _match,
    "redux": _reduce,
    "bar": _barrier,
    "barrier": _barrier,
}


def results(opcode: str, group: Group) -> Results:
    op, *words = (word for word in opcode.split(".") if word not in ("sync", "cta", "aligned"))
    return COLLECTIVES[op](words, group)
