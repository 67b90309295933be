"""Random expressions over a kernel's variables, which come into being as they are asked for."""

from __future__ import annotations

import random
from functools import cache
from itertools import accumulate
from typing import Final

from tools.fuzz.inputs import SCALARS, interesting, section_of
from tools.fuzz.operations import OPERATIONS, SHOWS_BITS, cleaned
from tools.fuzz.patterns import PATTERNS, RELATIVES, Tree
from tools.fuzz.program import REGION, ROW, THREADS, Node, literal
from tools.fuzz.types import I1, I32, INTEGERS, TYPES, Type

_SPECIAL: Final = ["%tid", "%thread", "%lane", "%lanes.below"]
_UNIFORM_SPECIAL: Final = ["%ctaid", "%ctaid", "%ntid", "%nctaid"]
_RELATIVES: Final = {name: group for group in RELATIVES for name in group}
_UNSPACED: Final = {name.replace(" ", ""): type_ for name, type_ in TYPES.items()}
_OPAQUE: Final = OPERATIONS["opaque"]


@cache
def _sources(name: str, to: Type) -> list[Type]:
    takes = OPERATIONS[name].takes
    return [to] if takes is None else [u for u in TYPES.values() if takes(to, u)]


@cache
def _menu(to: Type) -> tuple[list[str], list[float]]:
    names = [name for name, op in OPERATIONS.items() if op.gives(to) and _sources(name, to)]
    return names, list(accumulate(OPERATIONS[name].weight for name in names))


def in_memory(type_: Type) -> Type:
    """The type itself, or for an integer with spare bits in its last byte, one without."""
    return INTEGERS[8 * type_.room] if type_.bits % 8 else type_


class Expressions:
    """A *uniform* expression has one value in all the threads of a block."""

    def __init__(self, pick: random.Random, palette: list[Type]) -> None:
        self.pick = pick
        self.palette = palette
        """The types that this kernel favours."""
        self.variables: dict[str, Type] = {}
        self.setup: list[Node] = []
        """The statements that give variables their first values."""
        self.changed: dict[str, None] = {}
        self.counters: list[tuple[str, bool]] = []
        """The counters of the loops around here, and whether each is uniform."""
        self.results_end = REGION
        self._pools: dict[tuple[Type, bool], list[str]] = {}

    def chance(self, odds: float) -> bool:
        return self.pick.random() < odds

    # Variables

    def declare(self, type_: Type) -> str:
        name = f"%v.{len(self.variables)}"
        self.variables[name] = type_
        return name

    def read(self, name: str) -> Node:
        return Node(f"load {self.variables[name]}, ptr {name}", type=self.variables[name])

    def write(self, name: str, value: Node) -> Node:
        self.changed[name] = None
        return Node(f"store {value.type} %a, ptr {name}", [value])

    def fresh(self, type_: Type, uniform: bool = False) -> str:
        name = self.declare(type_)
        self._pools.setdefault((type_, uniform), []).append(name)
        self.setup.append(Node(f"store {type_} %a, ptr {name}", [self.input(type_, uniform)]))
        return name

    def variable(self, type_: Type, uniform: bool = False) -> str:
        pool = self._pools.get((type_, uniform), [])
        if self.chance(0.3 ** len(pool)):
            return self.fresh(type_, uniform)
        return self.pick.choice(pool)

    def input(self, type_: Type, uniform: bool = False) -> Node:
        parameters = [name for name, kind in SCALARS.items() if kind is type_]
        if uniform and parameters and self.chance(0.85):
            return Node(f"=%arg.{self.pick.choice(parameters)}", type=type_)
        stored, room = in_memory(type_), type_.room
        start = section_of(type_) + room * self.pick.randrange(THREADS)
        index = "%ctaid" if uniform else "%thread"
        load = Node(
            f"%1 = getelementptr inbounds [{room} x i8], ptr %table, i32 {index}; "
            f"%2 = getelementptr inbounds i8, ptr %1, i32 {start}; "
            f"load {stored}, ptr %2, align {room}",
            type=stored,
        )
        return load if stored is type_ else self.apply("trunc", type_, load)

    # Results

    def result_slot(self, size: int) -> Node:
        """Room for a result in the thread's row. When the row is full, it starts again."""
        start = self.results_end + -self.results_end % min(size, 16)
        start = start if start + size <= ROW else REGION
        self.results_end = start + size
        return Node(f"getelementptr inbounds i8, ptr %own, i32 {start}")

    def shown(self, value: Node) -> Node:
        """A statement that makes the value one of the kernel's results."""
        assert value.type
        if (stored := in_memory(value.type)) is not value.type:
            value = self.apply("zext", stored, value)
        code = f"store {stored} %b, ptr %a, align {stored.room}"
        return Node(code, [self.result_slot(stored.room), cleaned(value)])

    def mixed_in(self, value: Node, uniform: bool = False) -> Node:
        """A statement that changes a variable by the value, or now and then replaces it."""
        assert value.type
        name = self.variable(value.type, uniform)
        if value.type.is_integer and self.chance(0.8):
            value = self.apply(self.pick.choice(["add", "xor"]), value.type, self.read(name), value)
        return self.write(name, value)

    def used(self, value: Node) -> Node:
        return self.shown(value) if self.chance(0.5) else self.mixed_in(value)

    # Expressions

    def apply(self, name: str, to: Type, *operands: Node) -> Node:
        """An operation whose U, if it has one, is the type of its first operand."""
        return OPERATIONS[name].apply(to, operands[0].type or to, *operands)

    def constant(self, type_: Type) -> Node:
        return literal(type_, interesting(self.pick, type_))

    def leaf(self, type_: Type, uniform: bool = False) -> Node:
        if type_ is I32 and self.chance(0.3):
            counters = [name for name, same in self.counters if same or not uniform]
            if counters and self.chance(0.7):
                return self.read(self.pick.choice(counters))
            special = self.pick.choice(_UNIFORM_SPECIAL if uniform else _SPECIAL)
            return Node(f"={special}", type=I32)
        return self.read(self.variable(type_, uniform or self.chance(0.12)))

    def value(self, type_: Type, depth: int = 2, uniform: bool = False) -> Node:
        if depth <= 0:
            return self.leaf(type_, uniform)
        names, weights = _menu(type_)
        (name,) = self.pick.choices(names, cum_weights=weights)
        operation, sources = OPERATIONS[name], _sources(name, type_)
        favoured = [source for source in self.palette if source in sources]
        source = self.pick.choice(favoured if favoured and self.chance(0.8) else sources)
        kinds = operation.operand_types(type_, source)
        fixed = self.pick.randrange(len(kinds)) if len(kinds) > 1 and self.chance(0.4) else None
        operands = [
            self.constant(kind)
            if at == fixed and kind is not I1
            else self.value(kind, self.pick.randrange(kind is I1 and depth > 1, depth), uniform)
            for at, kind in enumerate(kinds)
        ]
        return self._built(name, type_, source, operands)

    def _built(self, name: str, to: Type, source: Type, operands: list[Node]) -> Node:
        if name.partition("/")[0] in SHOWS_BITS:
            operands = [cleaned(operand) for operand in operands]
        return OPERATIONS[name].apply(to, source, *operands)

    def condition(self, uniform: bool = False) -> Node:
        """More often near even odds than `value` would be."""
        if self.chance(0.3):
            return self.value(I1, 2, uniform)
        bit = literal(I32, self.pick.choice([1, 1, 2, 3, 4, 8, 32]))
        masked = self.apply("and", I32, self.value(I32, self.chance(0.3), uniform), bit)
        return self.apply(self.pick.choice(["eq", "ne"]), I1, masked, literal(I32, 0))

    def pattern(self, uniform: bool = False) -> Node:
        """One of `PATTERNS`, or a near miss of it."""
        types, tree = self.pick.choice(PATTERNS)
        whole = _UNSPACED[self.pick.choice(types)]
        named = {**_UNSPACED, "T": whole, "L": whole.lane}
        amount = self.pick.choice([1, 8, 16, 31, 32, *[self.pick.randrange(whole.bits)] * 4])
        slips, hiding = self.pick.choice([0, 0.1, 0.25]), self.pick.choice([0, 0.4, 1])
        leaves: dict[tuple[str, Type], Node] = {}

        def leaf(name: str, type_: Type) -> Node:
            if name in "xyz":
                if (name, type_) not in leaves or self.chance(slips):
                    leaves[name, type_] = self._distinct(type_, uniform, list(leaves.values()))
                return leaves[name, type_]
            if name == "k":
                return self.constant(type_)
            if type_.is_float:
                return Node(f"={type_.number(float(name))}", type=type_)
            number = int({"n": amount, "m": whole.bits - amount}.get(name, name))
            return literal(type_, number + self.chance(slips) * self.pick.choice([-1, 1]))

        def build(tree: Tree, to: Type) -> Node:
            if isinstance(tree, str):
                return leaf(tree, to)
            name, _, operand_type = str(tree[0]).partition(":")
            if (name in _RELATIVES and to is not I1) or (operand_type and name in _RELATIVES):
                name = self.pick.choice(_RELATIVES[name]) if self.chance(slips) else name
            source = named.get(operand_type, to)
            kinds = OPERATIONS[name].operand_types(to, source)
            operands = [inner(subtree, kind) for subtree, kind in zip(tree[1:], kinds)]
            if kinds == [to, to] and self.chance(slips):
                operands.reverse()
            return self._built(name, to, source, operands)

        def inner(tree: Tree, to: Type) -> Node:
            node = build(tree, to)
            if isinstance(tree, list) and self.chance(slips):
                name = self.declare(to)
                self.changed[name] = None
                node = Node(f"store {to} %a, ptr {name}; =%a", [node], to)
            hides = _OPAQUE.gives(to) and self.chance(hiding if isinstance(tree, list) else slips)
            return _OPAQUE.apply(to, to, node) if hides else node

        return build(tree, whole)

    def _distinct(self, type_: Type, uniform: bool, others: list[Node]) -> Node:
        node = self.leaf(type_, uniform)
        taken = any(node.code == other.code for other in others)
        return self.read(self.fresh(type_, uniform)) if taken else node
