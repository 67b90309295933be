"""LLVM's memory: addresses, loads and stores, atomics, and the block and masked intrinsics."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from gass.errors import CompileError
from gass.frontend.emitter import constant
from gass.frontend.llvm.layout import Type
from gass.frontend.llvm.scope import CALLS, INSTRUCTIONS, Parts, Scope, rule
from gass.frontend.llvm.syntax import Statement, Value
from gass.frontend.llvm.variables import element_offset, literal_index
from gass.integers import round_up
from gass.ir.function import Symbol, Variable
from gass.ir.generic import bit_width, is_integer, type_of
from gass.isa.attributes import ALIGN, Notes
from gass.isa.operands import Imm, Operand

_ORDERINGS: Final = {
    **dict.fromkeys(["unordered", "monotonic"], "relaxed"),
    **{name: name for name in ("acquire", "release", "acq_rel", "seq_cst")},
}
_SCOPES: Final = {
    **dict.fromkeys(['"singlethread"', '"block"'], "cta"),
    **dict.fromkeys(['"cluster"', '"device"'], "gpu"),
    "": "sys",
}
_ATOMICS: Final = {
    **{name: name for name in ("add", "and", "or", "xor", "xchg", "umin", "umax", "fadd")},
    **{"min": "smin", "max": "smax", "uinc_wrap": "inc", "udec_wrap": "dec"},
}
_WIDEST_ACCESS: Final = 16
_MOST_UNROLLED_ACCESSES: Final = 32


@rule(INSTRUCTIONS, "getelementptr")
def _element_pointer(scope: Scope, statement: Statement) -> Parts:
    base, *indices = statement.operands
    offset, scaled = element_offset(statement.subject, indices)
    kind, flags = statement.type.kind, statement.flags
    in_bounds = "inbounds" in flags
    # Where we hold a pointer in fewer bits than LLVM does, only `inbounds` keeps the sums small.
    pointer = base.type.members[0] if base.type.form == "vector" else base.type
    exact = in_bounds or pointer.size * 8 == bit_width(kind)
    nuw = "nuw" if exact and "nuw" in flags else ""
    nsw = "nsw" if exact and (in_bounds or "nusw" in flags) else ""

    def compute(address: Operand, *variables: Operand) -> Operand:
        for index, (_, stride) in zip(variables, scaled):
            term = scope.resize(index, kind, sign=True)
            if stride & (stride - 1):
                term = scope.op(f"mul.{nsw}.{nuw}", term, stride)
            else:
                term = scope.shift(f"shl.{nsw}.{nuw}", term, stride.bit_length() - 1)
            address = scope.op(f"add.{nuw}", address, term)
        return scope.offset(address, offset, nuw)

    operands = [base, *(index for index, _ in scaled)]
    return scope.lanewise(Statement("", flags, statement.type, operands), compute)


@rule(INSTRUCTIONS, "alloca")
def _alloca(scope: Scope, statement: Statement) -> Parts:
    count = literal_index(statement.operands[0]) if statement.operands else 1
    if count is None:
        raise CompileError("an alloca of variable size is not supported")
    stack = scope.function.stack
    name = scope.objects[statement.result] = f"stack.{len(stack)}"
    stack.append(Variable(name, "local", statement.subject.size * count, statement.align))
    return [scope.cast_address(Symbol(name, "i32"), "local", statement.type.space)]


# Loads and stores


def _pieces(type_: Type, offset: int = 0) -> Iterator[tuple[Type, int]]:
    """The scalars and vectors in a type, with their offsets."""
    if type_.form in ("scalar", "vector"):
        yield type_, offset
    else:
        type_.require_value_size()
        for index in range(type_.length):
            member, at = type_.member(index)
            yield from _pieces(member, offset + at)


def _stored_as(piece: Type) -> list[str]:
    """How a scalar or a vector lies in memory: in whole bytes, and pointers at LLVM's size."""
    if piece.space:
        return [f"i{(piece.members[0] if piece.members else piece).size * 8}"] * piece.count
    if (bits := bit_width(piece.kind)) % 8 or (piece.count > 1 and bits & (bits - 1)):
        return [f"i{round_up(bits * piece.count, 8)}"]
    return piece.parts


def _alignment(align: int, offset: int) -> int:
    return min(align, offset & -offset) if offset else align


def _notes_at(notes: Notes, offset: int) -> Notes:
    """An access's attributes, for its part that starts at `offset`."""
    return ALIGN.add(notes, _alignment(ALIGN.get(notes) or 1, offset)) if offset else notes


def load(scope: Scope, mods: str, address: Operand, type_: Type, notes: Notes) -> Parts:
    parts = []
    for piece, offset in _pieces(type_):
        kinds = _stored_as(piece)
        known = _notes_at(notes, offset)
        loaded = scope.emit(f"load.{mods}", kinds, [scope.offset(address, offset)], known)
        if piece.space:
            loaded = [scope.resize(each, piece.kind) for each in loaded]
        elif kinds != piece.parts:
            whole = scope.resize(loaded[0], f"i{bit_width(piece.kind) * piece.count}")
            loaded = scope.unpack(whole, piece.kind)
        parts += loaded
    return parts


def _store(
    scope: Scope,
    mods: str,
    address: Operand,
    type_: Type,
    parts: Parts,
    notes: Notes,
) -> None:
    remaining = iter(parts)
    for piece, offset in _pieces(type_):
        kinds, data = _stored_as(piece), [next(remaining) for _ in piece.parts]
        if kinds != piece.parts:
            if not piece.space:
                data = [scope.pack(data, f"i{bit_width(piece.kind) * piece.count}")]
            data = [scope.resize(each, kinds[0]) for each in data]
        known = _notes_at(notes, offset)
        scope.emit(f"store.{mods}", (), [scope.offset(address, offset), *data], known)


def _ordering(flags: list[str]) -> tuple[str, str]:
    """The ordering and the scope, if any. A `cmpxchg` has two orderings, and must honour both."""
    orders = {_ORDERINGS[flag] for flag in flags if flag in _ORDERINGS}
    if not orders:
        return "", ""
    if orders >= {"acquire", "release"}:
        orders.add("acq_rel")
    reach = next((flag for flag in flags if flag[0] == '"'), "")
    if reach not in _SCOPES:
        raise CompileError(f"syncscope({reach}) is not supported")
    return max(orders, key=list(_ORDERINGS.values()).index), _SCOPES[reach]


def _ordering_in(space: str, flags: list[str]) -> str:
    """As modifiers, less what no other thread could tell.

    Only its own block sees shared memory. A chain of synchronisation that leaves the block does
    so through global memory, and the fence there covers all that the chain has ordered so far.
    """
    order, reach = _ordering(flags)
    if space not in ("generic", "global", "shared"):
        return ""
    if not order:
        return "volatile" if "volatile" in flags else ""
    return f"{order}.{'cta' if space == 'shared' else reach}"


def _access_mods(pointer: Value, flags: list[str]) -> str:
    return f"{pointer.type.space}.{_ordering_in(pointer.type.space, flags)}"


@rule(INSTRUCTIONS, "load")
def _load(scope: Scope, statement: Statement) -> Parts:
    pointer = statement.operands[0]
    address, mods = scope.scalar(pointer), _access_mods(pointer, statement.flags)
    if mods == "global." and (
        "!invariant.load" in (statement.metadata or ()) or scope.is_read_only(pointer)
    ):
        mods += "invariant"
    return load(scope, mods, address, statement.type, scope.access_notes(pointer, statement.align))


@rule(INSTRUCTIONS, "store")
def _store_value(scope: Scope, statement: Statement) -> Parts:
    value, pointer = statement.operands
    mods, address = _access_mods(pointer, statement.flags), scope.scalar(pointer)
    notes = scope.access_notes(pointer, statement.align)
    _store(scope, mods, address, value.type, scope.parts(value), notes)
    return []


@rule(CALLS, "llvm.nvvm.ldg.global", "llvm.nvvm.ldu.global")
def _load_read_only(scope: Scope, call: Statement) -> Parts:
    pointer, align = call.operands
    notes = scope.access_notes(pointer, literal_index(align) or 1)
    return load(scope, "global.invariant", scope.scalar(pointer), call.type, notes)


@rule(CALLS, "llvm.nvvm.internal.addrspace.wrap")
def _parameter_address(scope: Scope, call: Statement) -> Parts:
    return [scope.by_value[str(call.operands[0].form)]]


# Atomics


@rule(INSTRUCTIONS, "atomicrmw")
def _atomic(scope: Scope, statement: Statement) -> Parts:
    pointer, value = statement.operands
    name = statement.flags[statement.flags[0] == "volatile"]
    address, parts = scope.scalar(pointer), scope.parts(value)
    if name == "sub":
        name, parts = "add", [scope.op("sub", constant(0, value.type.kind), parts[0])]
    if name not in _ATOMICS or len(parts) != 1:  # LLVM has made `cmpxchg` loops of all the rest
        raise CompileError(f"'atomicrmw {name}' is not supported on this type")
    ordering = _ordering_in(pointer.type.space, statement.flags)
    if ordering and _ordering(statement.flags) == ("seq_cst", "sys"):
        # This is also how clang spells CUDA's atomicAdd, and nothing tells the two apart.
        if scope.options.relaxed_atomics:
            ordering = "relaxed.gpu"
        else:
            scope.pays_for_fences = True
    mods = f"{pointer.type.space}.{_ATOMICS[name]}.{ordering}"
    notes = scope.access_notes(pointer, statement.align)
    data = scope.bits(parts[0]) if name == "xchg" else parts[0]
    old = scope.emit(f"atomic.{mods}", [type_of(data)], [address, data], notes)[0]
    return [scope.bitcast(old, type_of(parts[0]))]


@rule(INSTRUCTIONS, "cmpxchg")
def _compare_exchange(scope: Scope, statement: Statement) -> Parts:
    pointer = statement.operands[0]
    address, expected, new = map(scope.scalar, statement.operands)
    name = f"cas.{_access_mods(pointer, statement.flags)}"
    notes = scope.access_notes(pointer, statement.align)
    old = scope.emit(name, [type_of(new)], [address, expected, new], notes)[0]
    return [old, scope.compare("eq", old, expected)]


@rule(INSTRUCTIONS, "fence")
def _fence(scope: Scope, statement: Statement) -> Parts:
    order, reach = _ordering(statement.flags)
    scope.effect(f"fence.{'seq_cst' if order == 'seq_cst' else 'acq_rel'}.{reach}")
    return []


# memcpy, memmove and memset


def _chunk_types(size: int) -> list[str]:
    return ["i32"] * (size // 4) if size >= 4 else [f"i{size * 8}"]


class _Transfer:
    """Reads and writes the chunks of one block operation."""

    def __init__(self, scope: Scope, call: Statement) -> None:
        self.scope = scope
        self.target, self.source = call.operands[:2]
        self.to, self.origin = scope.scalar(self.target), scope.scalar(self.source)
        self.flags = ["volatile"] if literal_index(call.operands[3]) else []
        if not self.source.type.space:  # a byte to fill with
            self.origin = scope.op("mul", scope.resize(self.origin, "i32"), 0x01010101)

    def _at(self, base: Operand, offset: Operand) -> Operand:
        return self.scope.op("add", base, self.scope.resize(offset, type_of(base)))

    def read(self, offset: Operand, size: int) -> Parts:
        scope, kinds = self.scope, _chunk_types(size)
        if not self.source.type.space:
            return [scope.resize(self.origin, kind) for kind in kinds]
        name = f"load.{_access_mods(self.source, self.flags)}"
        notes = scope.access_notes(self.source, size)
        return scope.emit(name, kinds, [self._at(self.origin, offset)], notes)

    def write(self, offset: Operand, size: int, data: Parts) -> None:
        name = f"store.{_access_mods(self.target, self.flags)}"
        notes = self.scope.access_notes(self.target, size)
        self.scope.emit(name, (), [self._at(self.to, offset), *data], notes)

    def runs_backwards(self) -> Operand:
        """Whether a move must start from the far end, so as not to overwrite its source."""
        to = self.scope.cast_address(self.to, self.target.type.space, "generic")
        origin = self.scope.cast_address(self.origin, self.source.type.space, "generic")
        return self.scope.compare("ugt", to, origin)


@rule(CALLS, "llvm.memcpy", "llvm.memmove", "llvm.memset")
@rule(CALLS, "llvm.memcpy.inline", "llvm.memset.inline")
def _block_operation(scope: Scope, call: Statement) -> Parts:
    transfer, length = _Transfer(scope, call), scope.scalar(call.operands[2])
    step, overlaps = min(call.align, _WIDEST_ACCESS), "memmove" in call.callee
    if isinstance(length, Imm) and length.value <= step * _MOST_UNROLLED_ACCESSES:
        chunks, at = [], 0
        while at < length.value:
            size = min(step, 1 << (length.value - at).bit_length() - 1)
            chunks.append((Imm(at, length.kind), size))
            at += size
        # Reading several chunks first lets their loads overlap. A move must read them all first.
        batch = len(chunks) + 1 if overlaps else 8
        for start in range(0, len(chunks), batch):
            group = chunks[start : start + batch]
            for chunk, data in zip(group, [transfer.read(*chunk) for chunk in group]):
                transfer.write(*chunk, data)
        return []
    step = _alignment(step, length.value) if isinstance(length, Imm) else 1
    backwards = transfer.runs_backwards() if overlaps else None
    with scope.counted_loop(length, step) as offset:
        if backwards:
            mirrored = scope.op("sub", scope.offset(length, -step), offset)
            offset = scope.select(backwards, mirrored, offset)
        transfer.write(offset, step, transfer.read(offset, step))
    return []


# Masked accesses. LLVM has already made branches of those that PTX has no instruction for.


def _masked_lanes(
    scope: Scope, pointer: Value, mask: Value, lane: Type, align: int
) -> Iterator[tuple[Operand, Operand, Notes]]:
    if is_integer(lane.kind) and bit_width(lane.kind) % 8:
        raise CompileError(f"a masked access of {lane.kind} is not supported")
    base = scope.scalar(pointer)
    for index, enabled in enumerate(scope.parts(mask)):
        notes = scope.access_notes(pointer, _alignment(align, index * lane.size))
        yield enabled, scope.offset(base, index * lane.size), notes


@rule(CALLS, "llvm.masked.load")
def _masked_load(scope: Scope, call: Statement) -> Parts:
    pointer, mask, otherwise = call.operands
    lane, lanes = call.type.members[0], []
    accesses = _masked_lanes(scope, pointer, mask, lane, call.align)
    mods = pointer.type.space
    if mods == "global" and scope.is_read_only(pointer):
        mods += ".invariant"
    for (enabled, address, notes), value in zip(accesses, scope.lanes(otherwise)):
        if not isinstance(enabled, Imm):
            with scope.only_if(enabled) as merged:
                loaded = load(scope, mods, address, lane, notes)[0]
            value = merged(loaded, value)
        elif enabled.value:
            value = load(scope, mods, address, lane, notes)[0]
        lanes.append(value)
    return scope.from_lanes(lanes, call.type)


@rule(CALLS, "llvm.masked.store")
def _masked_store(scope: Scope, call: Statement) -> Parts:
    vector, pointer, mask = call.operands
    lane, space = vector.type.members[0], pointer.type.space
    accesses = _masked_lanes(scope, pointer, mask, lane, call.align)
    for (enabled, address, notes), value in zip(accesses, scope.lanes(vector)):
        if not isinstance(enabled, Imm):
            with scope.only_if(enabled):
                _store(scope, space, address, lane, [value], notes)
        elif enabled.value:
            _store(scope, space, address, lane, [value], notes)
    return []
