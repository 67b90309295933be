"""Lower globals and the stack frame: place each variable, and replace symbols by addresses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from gass.errors import CompileError
from gass.integers import round_up
from gass.ir.builder import Builder
from gass.ir.function import Function, Module, Symbol, Variable, param_bytes
from gass.isa.attributes import ALIGN, BANK, NO_NOTES, Notes
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand
from gass.isa.target import ADDRESS_BANK
from gass.limits import require_within
from gass.passes.context import Context
from gass.passes.dead_code import remove_dead_code

_ADDRESS_BYTES: Final = 8
_STACK_ALIGN_BYTES: Final = 16
_DYNAMIC_SHARED_ALIGN_BYTES: Final = 16
_ADDRESS_NOTES: Final = ALIGN.add(BANK.add(NO_NOTES, ADDRESS_BANK), _ADDRESS_BYTES)
_WORD_NOTES: Final = ALIGN.add(NO_NOTES, 4)
_TENSOR_MAP_USERS: Final = ("copy_tensor", "tensor_map")
"""These cannot read a copy on the stack, and their targets give parameters a generic address."""


def constant_offsets(module: Module) -> dict[str, int]:
    """Where the module's `__constant__` variables lie in their bank."""
    offsets, size = _pack(v for v in module.variables.values() if v.space == "constant")
    require_within(size, module.target.max_constant_bytes, "bytes of constant memory")
    return offsets


def address_slots(module: Module) -> list[str]:
    """The global variables and the driver's functions, in their order in the address bank.

    Readers put last those that only the host uses, so only they go without if the bank is full.
    """
    names = [name for name, v in module.variables.items() if v.space in ("global", "driver")]
    return names[: module.target.max_constant_bytes // _ADDRESS_BYTES]


def place_variables(function: Function, context: Context) -> None:
    module, target = context.module, context.target
    require_within(param_bytes(function.params), target.max_param_bytes, "bytes of parameters")
    _copy_exposed_parameters(function)
    uses = [(i, s) for i in function.instrs() for s in i.srcs if type(s) is Symbol]
    used = {symbol.name: None for _, symbol in uses}
    stack = [variable for variable in function.stack if variable.name in used]
    outside = [module.variables[name] for name in used if name in module.variables]
    prologue: list[Instr] = []

    def compute(
        op: str, mods: tuple[str, ...], type_: str, *srcs: Operand, notes: Notes = NO_NOTES
    ) -> Operand:
        prologue.append(Instr(op, mods, [function.new_reg(type_)], srcs, notes=notes))
        return prologue[-1].defs[0]

    addresses: dict[str, Operand] = {}
    shared = _place_shared(function, context, [v for v in outside if v.space == "shared"])
    if any(variable.space == "constant" for variable in outside):
        shared |= constant_offsets(module)
    addresses |= {name: Imm(offset, "i32") for name, offset in shared.items()}

    for slot, name in enumerate(address_slots(module)):
        if name in used:
            at = Imm(slot * _ADDRESS_BYTES, "i32")
            addresses[name] = compute("load", ("constant",), "i64", at, notes=_ADDRESS_NOTES)
    if left := [variable.name for variable in outside if variable.name not in addresses]:
        raise CompileError(f"the module has too many variables: no room for '{left[0]}'")

    if stack:
        # The stack pointer is only 16-aligned: a stricter object is rounded up at run time.
        offsets, size = _pack(stack)
        align = max(_STACK_ALIGN_BYTES, *(variable.align for variable in stack))
        size = max(size, 1)  # with no frame, nothing would set the stack pointer
        function.frame_bytes = round_up(size + align - _STACK_ALIGN_BYTES, _STACK_ALIGN_BYTES)
        require_within(function.frame_bytes, target.max_local_bytes, "bytes of local memory")
        base = compute("sreg", ("stack",), "i32")
        if align > _STACK_ALIGN_BYTES:
            base = compute("add", (), "i32", base, Imm(align - 1, "i32"))
            base = compute("and", (), "i32", base, Imm(-align & 0xFFFFFFFF, "i32"))
        for name, offset in offsets.items():
            addresses[name] = compute("add", (), "i32", base, Imm(offset, "i32"))
    function.stack = []

    for instr, _ in uses:
        instr.srcs = [addresses[s.name] if type(s) is Symbol else s for s in instr.srcs]
    function.blocks[0].instrs[:0] = prologue
    function.invalidate()


def _copy_exposed_parameters(function: Function) -> None:
    """A kernel that needs a generic address for its parameters gets a copy on its stack."""

    def converts(instr: Instr) -> bool:
        return instr.mods == ("param",) and instr.op in ("to_generic", "from_generic")

    if not any(map(converts, function.instrs())):
        return
    if any(instr.op in _TENSOR_MAP_USERS for instr in function.instrs()):
        return
    remove_dead_code(function)
    if not any(map(converts, function.instrs())):
        return
    size = round_up(param_bytes(function.params), 4)
    function.stack.append(Variable("stack.parameters", "local", size, _STACK_ALIGN_BYTES))
    copy = Symbol(function.stack[-1].name, "i32")
    for block in function.blocks:
        original, block.instrs = block.instrs, []
        b = Builder(function, block)
        for offset in range(0, size, 4) if block is function.blocks[0] else ():
            word = b.emit("load.param", Imm(offset, "i32"), to="i32", notes=_WORD_NOTES)
            b.effect("store.local", b.add(copy, offset), word, notes=_WORD_NOTES)
        for instr in original:
            if instr.op == "in_space" and instr.mods[0] in ("param", "local", "global"):
                _ask_as_of_parameters(b, instr, copy, size)
            elif not converts(instr):
                b.append(instr)
            elif instr.op == "to_generic":
                b.append(Instr(instr.op, ("local",), instr.defs, [b.add(copy, instr.srcs[0])]))
            else:
                local = b.emit("from_generic.local", instr.srcs[0], to="i32")
                b.append(Instr("sub", (), instr.defs, [local, copy]))


def _ask_as_of_parameters(b: Builder, query: Instr, copy: Symbol, size: int) -> None:
    """The copy counts as the parameters do: in their space and in global memory, but not local."""
    (space,), (address,) = query.mods, query.srcs
    local = b.emit("in_space.local", address, to="i1")
    offset = b.sub(b.emit("from_generic.local", address, to="i32"), copy)
    in_copy = b.emit("and", local, b.icmp("ult", offset, size), to="i1")
    if space == "param":
        b.append(Instr("copy", (), query.defs, [in_copy]))
    elif space == "local":
        b.append(Instr("xor", (), query.defs, [local, in_copy]))
    else:
        b.append(
            Instr("or", (), query.defs, [b.emit("in_space.global", address, to="i1"), in_copy])
        )


def _place_shared(
    function: Function, context: Context, variables: list[Variable]
) -> dict[str, int]:
    """Static variables come first. All dynamic ones start where those end."""
    start = context.target.shared_start
    offsets, size = _pack(variable for variable in variables if not variable.dynamic)
    require_within(size, context.target.max_static_shared, "bytes of static shared memory")
    if dynamic := [variable for variable in variables if variable.dynamic]:
        size = round_up(size, max(_DYNAMIC_SHARED_ALIGN_BYTES, *(v.align for v in dynamic)))
        offsets |= {variable.name: size for variable in dynamic}
    function.shared_bytes = size
    return {name: start + offset for name, offset in offsets.items()}


def _pack(variables: Iterable[Variable]) -> tuple[dict[str, int], int]:
    """Offsets and the total size. The strictest alignment goes first, which wastes least."""
    offsets, size = {}, 0
    for variable in sorted(variables, key=lambda variable: -variable.align):
        offsets[variable.name] = round_up(size, variable.align)
        size = offsets[variable.name] + variable.size
    return offsets, size
