"""Turn memory orderings into fences, and the atomics that the hardware lacks into `cas` loops.

Global memory has the integer atomics at 32 and 64 bits, and float addition. Shared memory has the
integer ones at 32 bits, and only exchanges at 64. Some targets add vectors of floats in global
memory, and 128-bit exchanges. A generic address may be in either space, so where the two differ
the code asks which it is. Local memory belongs to one thread and needs no atomics.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from gass.errors import CompileError
from gass.ir.builder import Builder
from gass.ir.function import Block, Function
from gass.ir.generic import OPERATIONS, bit_width, is_integer, type_of
from gass.ir.modifiers import choice
from gass.isa.attributes import ALIGN, MUST_COMPLETE
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.isa.target import Target
from gass.passes.context import Context
from gass.passes.generic.legalise.rewrite import Results, named, rewrite_chosen

_SCOPES: Final = ("cta", "gpu", "sys")
# The fence before the access, and the one after it.
_FENCES: Final = {
    "acquire": ("", "acquire"),
    "release": ("release", ""),
    "acq_rel": ("release", "acquire"),
    "seq_cst": ("seq_cst", "acquire"),
}
_ORDERINGS: Final = frozenset(_FENCES)
_OPS: Final = frozenset({"load", "store", "atomic", "cas", "fence", "to_generic"})
_WEAKER: Final = {"acq_rel": ("acquire", "release", "acq_rel"), "seq_cst": tuple(_FENCES)}
_EXCHANGES: Final = frozenset({"xchg", "cas"})
_INTEGER_ATOMICS: Final = _EXCHANGES | {"add", "and", "or", "xor", "smin", "smax", "umin", "umax"}
_VECTOR_ATOMICS: Final = {
    "f32": ("fadd",),
    **dict.fromkeys(("f16x2", "bf16x2"), ("fadd", "fmin", "fmax")),
}

# The new value, from the old one and the operands, where no generic operation has the same name.
_UPDATES: Final[dict[str, Callable[..., Operand]]] = {
    "xchg": lambda b, old, x: x,
    "cas": lambda b, old, expected, x: b.select(b.icmp("eq", old, expected), x, old),
    "nand": lambda b, old, x: b.not_(b.and_(old, x)),
    "inc": lambda b, old, x: b.select(b.icmp("uge", old, x), 0, b.add(old, 1)),
    "dec": lambda b, old, x: b.select(b.icmp("uge", b.sub(old, 1), x), x, b.sub(old, 1)),
    "usub_cond": lambda b, old, x: b.select(b.icmp("uge", old, x), b.sub(old, x), old),
    "usub_sat": lambda b, old, x: b.sub(old, b.emit("umin", old, x)),
}


def lower_atomics(function: Function, context: Context) -> None:
    found = [instr for block in function.blocks for instr in block.instrs if instr.op in _OPS]
    exposes_stack = any(i.op == "to_generic" and "local" in i.mods for i in found)

    def rule(b: Builder, instr: Instr) -> Results:
        ordering = choice(instr.mods, _FENCES)
        before, after = _FENCES[ordering] if ordering else ("", "")
        scope = choice(instr.mods, _SCOPES, "gpu")
        if before:
            b.effect(f"fence.{before}.{scope}")
        results: Results
        if instr.op in ("load", "store"):
            mods = ("relaxed" if mod == ordering else mod for mod in instr.mods)
            types = map(type_of, instr.defs)
            results = b.emit_many(named(instr.op, *mods), types, *instr.srcs, notes=instr.notes)
        else:
            if after:
                instr.mark(MUST_COMPLETE)
            results = _lower_vector(b, instr, scope, context.target, exposes_stack)
        if after and instr.op != "store":
            if instr.mods[0] == "shared" and scope != "cta":
                # A wider `acquire` waits only for global and generic accesses. Those that become
                # `cas` loops in shared memory have had to wait for their values already.
                b.effect("fence.acquire.cta")
            b.effect(f"fence.{after}.{scope}")
        return results

    atomic = [
        instr
        for instr in found
        if instr.op in ("atomic", "cas", "fence") or not _ORDERINGS.isdisjoint(instr.mods)
    ]
    rewrite_chosen(function, (instr for instr in atomic if instr.op != "fence"), rule)
    for block in function.blocks if atomic else ():
        _merge_fences(block)


def _merge_fences(block: Block) -> None:
    """Of two fences with no access between them, keep one, if it does all that the other does."""
    needless: set[int] = set()
    last: Instr | None = None
    for instr in block.instrs:
        if instr.op != "fence":
            last = last if last and _is_pure(instr) else None
        elif last and _covers(last, instr):
            needless.add(id(instr))
        else:
            if last and _covers(instr, last):
                needless.add(id(last))
            last = instr
    if needless:
        block.instrs = [instr for instr in block.instrs if id(instr) not in needless]


def _is_pure(instr: Instr) -> bool:
    return instr.op in OPERATIONS and OPERATIONS[instr.op].effect == "pure"


def _covers(fence: Instr, other: Instr) -> bool:
    reach, other_reach = (_SCOPES.index(choice(f.mods, _SCOPES, "gpu")) for f in (fence, other))
    weaker = _WEAKER.get(choice(fence.mods, _FENCES, ""), ())
    return fence.mods == other.mods or (reach >= other_reach and bool(choice(other.mods, weaker)))


def _lower_vector(
    b: Builder, instr: Instr, scope: str, target: Target, exposes_stack: bool
) -> list[Operand]:
    """One instruction if the target has it, and otherwise one for each element."""
    if len(instr.defs) == 1:
        return [_Atomic(b, instr, scope, target).lower(exposes_stack)]
    (space, operation, *_), (address, *values) = instr.mods, instr.srcs
    type_ = type_of(values[0])
    size = bit_width(type_) // 8
    whole = size * len(values) in (8, 16) and operation in _VECTOR_ATOMICS.get(type_, ())
    if whole and space == "global" and target.wide_atomics:
        name = named("atomic", space, operation, "relaxed", scope)
        return [*b.emit_many(name, map(type_of, values), *instr.srcs, notes=instr.notes)]
    results = []
    for index, (result, value) in enumerate(zip(instr.defs, values)):
        sources, notes = [b.add(address, index * size), value], ALIGN.add(instr.notes, size)
        element = Instr(instr.op, instr.mods, [result], sources, notes=notes)
        results.append(_Atomic(b, element, scope, target).lower(exposes_stack))
    return results


class _Atomic:
    """One relaxed read-modify-write, `cas` included."""

    def __init__(self, b: Builder, instr: Instr, scope: str, target: Target) -> None:
        self.b, self.instr, self.scope, self.target = b, instr, scope, target
        self.operation = "cas" if instr.op == "cas" else instr.mods[1]
        self.operands = instr.srcs[1:]
        self.bits = bit_width(type_of(instr.defs[0]))
        if self.operation in _EXCHANGES:
            self.operands = [b.bitcast(x, f"i{self.bits}") for x in self.operands]
        elif self.operation == "sub":
            self.operation, self.operands = "add", [b.neg(self.operands[0])]
        elif self.operation == "fsub":
            self.operation, self.operands = "fadd", [b.fneg(self.operands[0])]
        self.type = type_of(self.operands[0])

    def lower(self, may_be_local: bool) -> Operand:
        space, address = self.instr.mods[0], self.instr.srcs[0]
        if space == "generic" and may_be_local:
            old = self._either("local", address, lambda: self._in_space(space, address))
        else:
            old = self._in_space(space, address)
        return self.b.bitcast(old, type_of(self.instr.defs[0]))

    def _either(self, space: str, address: Operand, otherwise: Callable[[], Operand]) -> Operand:
        """Do it in `space` if that is where this generic address points."""
        b = self.b
        return b.if_else(
            b.emit(f"in_space.{space}", address),
            lambda: [self._in_space(space, b.emit(f"from_generic.{space}", address, to="i32"))],
            lambda: [otherwise()],
        )[0]

    def _in_space(self, space: str, address: Operand) -> Operand:
        b, notes = self.b, self.instr.notes
        if space == "local":
            old = b.emit("load.local", address, to=self.type, notes=notes)
            b.effect("store.local", address, self._updated(old), notes=notes)
            return old
        widths = (8, 16, 32, 64, 128) if self.target.wide_atomics else (8, 16, 32, 64)
        if self.bits not in widths or space in ("constant", "param"):
            raise CompileError(f"unsupported atomic on {self.type} in {space} memory")
        if self._is_native(space):
            op = ("cas", space) if self.operation == "cas" else ("atomic", space, self.operation)
            name = named(*op, "relaxed", self.scope)
            if self.bits < 128:
                return b.emit(name, address, *self.operands, notes=notes)
            halves = [half for x in self.operands for half in b.unpack(x, "i64")]
            return b.pack("i128", *b.emit_many(name, ["i64"] * 2, address, *halves, notes=notes))
        if self.bits == 128:
            raise CompileError(f"'{self.operation}' is not supported as a 128-bit atomic")
        if space == "generic" and self._is_native("global"):
            return self._either("shared", address, lambda: self._in_space("global", address))
        if self.bits < 32:
            return b.bitcast(self._on_part_of_word(space, address), self.type)
        return b.bitcast(self._retry(space, address, self.bits, self._updated_bits), self.type)

    def _is_native(self, space: str) -> bool:
        if self.type == "i32":
            return self.operation in _INTEGER_ATOMICS or self.operation in ("inc", "dec")
        if self.type == "i64":
            return self.operation in (_INTEGER_ATOMICS if space == "global" else _EXCHANGES)
        if self.type == "i128":
            return self.operation in _EXCHANGES
        if space != "global" or self.operation != "fadd" or is_integer(self.type):
            return False
        if self.type == "bf16x2":
            return "atomic" in self.target.bf16_operations
        return self.bits >= 32

    def _updated(self, old: Operand) -> Operand:
        if self.operation in _UPDATES:
            return _UPDATES[self.operation](self.b, old, *self.operands)
        if self.operation not in OPERATIONS:
            raise CompileError(f"'{self.operation}' is not an atomic operation")
        return self.b.emit(self.operation, old, *self.operands)

    def _updated_bits(self, old: Operand) -> Operand:
        return self.b.bitcast(self._updated(self.b.bitcast(old, self.type)), type_of(old))

    def _on_part_of_word(self, space: str, address: Operand) -> Operand:
        """Update one or two bytes by a loop on the aligned word that holds them."""
        b = self.b
        shift = b.shl(b.and_(b.resize(address, "i32"), 3), 3)

        def part(word: Operand) -> Operand:
            return b.resize(b.lshr(word, shift), f"i{self.bits}")

        def update(word: Operand) -> Operand:
            old = part(word)
            change = b.xor(old, self._updated_bits(old))
            return b.xor(word, b.shl(b.resize(change, "i32"), shift))

        return part(self._retry(space, b.and_(address, -4), 32, update))

    def _retry(
        self, space: str, address: Operand, bits: int, update: Callable[[Operand], Operand]
    ) -> Operand:
        """Swap in `update(old)` until nobody else got there first. Some lane always succeeds."""
        b, mods = self.b, f"{space}.relaxed.{self.scope}"
        notes = ALIGN.add(self.instr.notes, bits // 8)

        def attempt(expected: Operand) -> list[Operand]:
            found = b.emit(f"cas.{mods}", address, expected, update(expected), notes=notes)
            return [b.icmp("ne", found, expected), found]

        return b.loop([b.emit(f"load.{mods}", address, to=f"i{bits}", notes=notes)], attempt)[0]
