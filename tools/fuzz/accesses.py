"""Random memory accesses. Each thread writes only its own regions, so there are no races.

An address is a base, an index that picks a slot in the first half of a region, and a constant
offset of less than half a region. A burst of accesses shares the first two, so its members are
neighbours or overlap. Two bursts may or may not overlap.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from tools.fuzz.expressions import Expressions
from tools.fuzz.program import REGION, Node
from tools.fuzz.types import I32

REACH: Final = REGION // 2
READ_ONLY: Final = ["%table", "%constants", "%arg.struct"]

# From %b to a slot in `range(n)`, plus k. Some sums wrap, so k must not be moved across the
# extension after them, and some bases lie far outside their object until the rest is added.
_INDEX: Final = "getelementptr inbounds {slot}, ptr %a, "
_SHAPES: Final = [
    _INDEX + "i32 {k}",
    "%1 = and i32 %b, {last}; %2 = add nuw nsw i32 %1, {k}; " + _INDEX + "i32 %2",
    "%1 = and i32 %b, {last}; %2 = opaque i32 %1; %3 = add nuw i32 %2, {k}; "
    "%4 = zext i32 %3 to i64; " + _INDEX + "i64 %4",
    "%1 = or i32 %b, -{n}; %2 = opaque i32 %1; %3 = add nsw i32 %2, {beyond}; " + _INDEX + "i32 %3",
    "%1 = or i32 %b, -{n}; %2 = opaque i32 %1; %3 = add i32 %2, {beyond}; "
    "%4 = zext i32 %3 to i64; " + _INDEX + "i64 %4",
    "%1 = or i32 %b, -{n}; %2 = opaque i32 %1; %3 = add nsw i32 %2, {beyond}; "
    "%4 = zext nneg i32 %3 to i64; " + _INDEX + "i64 %4",
    "%1 = and i32 %b, {last}; %2 = add i32 %1, 2147483647; %3 = opaque i32 %2; "
    "%4 = add i32 %3, {k}; %5 = sub i32 %4, 2147483647; " + _INDEX + "i32 %5",
    "%1 = and i32 %b, {last}; %2 = add i32 %1, 2147483646; %3 = opaque i32 %2; "
    "%4 = add nuw i32 %3, {k}; %5 = zext i32 %4 to i64; %6 = opaque i64 %5; "
    "%7 = sub i64 %6, 2147483646; " + _INDEX + "i64 %7",
    "%1 = add i32 %b, {k}; %2 = and i32 %1, {last}; " + _INDEX + "i32 %2",
    "%1 = and i32 %b, {last}; %2 = opaque i32 %1; %3 = sub nsw i32 {top}, %2; " + _INDEX + "i32 %3",
    "%1 = and i32 %b, {n}; %2 = opaque i32 %1; %3 = or disjoint i32 %2, {k}; " + _INDEX + "i32 %3",
    "%1 = and i32 %b, {last}; %2 = opaque i32 %1; %3 = or i32 %2, {k}; " + _INDEX + "i32 %3",
    "%1 = and i32 %b, {last}; %2 = and i32 %1, %lane; %3 = xor i32 %1, %2; %4 = opaque i32 %3; "
    "%5 = add nsw i32 %4, {k}; %6 = getelementptr {slot}, ptr %a, i32 %5; "
    "getelementptr {slot}, ptr %6, i32 %2",
    "%1 = and i32 %b, {last}; %2 = add i32 %1, {far}; %3 = opaque i32 %2; "
    "%4 = getelementptr {slot}, ptr %a, i32 %3; %5 = sub i32 {k}, {far}; "
    "getelementptr {slot}, ptr %4, i32 %5",
]
_FAR: Final = [4, -4, 300, -300, 1 << 15, -(1 << 19), 1 << 21, -(1 << 23), (1 << 23) - 1]


@dataclass
class Place:
    """What the accesses of one burst have in common."""

    base: Node
    index: Node
    shape: str
    slot: int
    far: int
    writable: bool

    def at(self, offset: int) -> tuple[Node, int]:
        """A pointer `offset` bytes on, and its alignment."""
        n, (k, rest) = REACH // self.slot, divmod(offset, self.slot)
        numbers = {"n": n, "k": k, "last": n - 1, "beyond": n + k, "top": n - 1 + k}
        code = self.shape.format(slot=f"[{self.slot} x i8]", far=self.far, **numbers)
        pointer = Node(code, [self.base, self.index])
        if rest:
            pointer = Node(f"getelementptr inbounds i8, ptr %a, i32 {rest}", [pointer])
        return pointer, (rest | self.slot) & -(rest | self.slot)


def choose_place(e: Expressions, spaces: list[str], least_slot: int = 1) -> Place:
    """In one of `spaces`, perhaps by a generic address that hides which."""
    names = [e.pick.choice(spaces)]
    base = Node(f"={names[0]}")
    if names[0] != "%arg.struct" and e.chance(0.25):
        names.append(e.pick.choice([name for name in spaces if name != "%arg.struct"]))
        base = Node(f"select i1 %a, ptr {names[0]}, ptr {names[1]}", [e.condition()])
        base = Node("opaque ptr %a", [base]) if e.chance(0.4) else base
    return Place(
        base,
        e.leaf(I32, uniform=e.chance(0.2)),
        e.pick.choice([_SHAPES[0], *_SHAPES]),
        max(least_slot, e.pick.choice([1, 2, 4, 4, 8, 16, 16, 16])),
        e.pick.choice(_FAR),
        not set(names) & set(READ_ONLY),
    )
