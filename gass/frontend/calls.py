"""The calls that cannot be inlined: recursive ones, and those through pointers.

The whole program is in view, so these need no calling convention. Each such call in a kernel gets
its own copy of every function that it can lead to, in the kernel's own flow graph:

- A function pointer is a small number, and a call through one is a switch among the functions
  that have the right signature and whose address is taken.
- Arguments are phis at the callee's entry, and results are phis where the caller resumes.
- Among the arguments is the number of the call site, on which the return switches.
- A function keeps its variables, and the values that it needs after a call, in a frame on a stack
  in local memory. The kernel's own values stay where they are, since it is never re-entered.

The back end sees only ordinary, if tangled, control flow, and diverged lanes need nothing special.

A reader gives a function as a `Function` with three more pseudo-operations: `arguments` first in
the entry block, `Call`s, and the terminator `return`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Final

from gass.errors import CompileError
from gass.frontend.emitter import Emitter, aligned_to, i32
from gass.integers import round_up
from gass.ir.builder import Builder
from gass.ir.edit import remove_unreachable
from gass.ir.function import Block, Function, Module, Symbol, Variable
from gass.ir.generic import bit_width, type_of
from gass.isa.abi import DRIVER_FUNCTIONS, Signature
from gass.isa.attributes import OBJECT, Notes
from gass.isa.instruction import Instr
from gass.isa.operands import Imm, Operand, Reg

_DEFAULT_STACK_BYTES: Final = 2048
"""Each thread's room for recursion: twice CUDA's default."""

Callees = Mapping[int, Callable[[], Function]]
"""For each function's pointer, how to get a fresh translation of it."""

_POINTER_STEP: Final = 16  # C++ marks a pointer to a virtual member by its low bit
_WIDEST_SLOT: Final = 8
_LAUNCHES: Final = ("cudaLaunchDevice", "cudaGetParameterBuffer", "__cudaCDP")
_VTABLE_TRAPS: Final = ("__cxa_pure_virtual", "__cxa_deleted_virtual")


def function_pointer(index: int) -> int:
    """The address of a module's function, by its position."""
    return (index + 1) * _POINTER_STEP


def undefined_pointer(name: str) -> int:
    """The address of what the module does not define. Calling it traps."""
    if name not in _VTABLE_TRAPS:
        raise CompileError(f"'{name}' is not defined")
    return _POINTER_STEP // 2


class Call(Instr):
    """`results = pointer(arguments)`, which traps unless the pointer is one of `callees`."""

    __slots__ = ("callees",)
    callees: Callees


def emit_call(
    e: Emitter, pointer: Operand, callees: Callees, arguments: list[Operand], results: Sequence[str]
) -> list[Operand]:
    defs = [e.function.new_reg(kind) for kind in results]
    call = Call("invoke", (), defs, [pointer, *arguments], notes=e.notes)
    call.callees = callees
    e.block.instrs.append(call)
    return call.defs


def driver_signature(name: str) -> Signature:
    """Of a function that is called but has no definition."""
    if name.startswith(_LAUNCHES):
        raise CompileError("dynamic parallelism is not supported")
    if name not in DRIVER_FUNCTIONS:
        raise CompileError(f"the function '{name}' is called but never defined")
    return DRIVER_FUNCTIONS[name]


def call_driver(e: Emitter, module: Module, name: str, arguments: list[Operand]) -> list[Operand]:
    signature = driver_signature(name)
    if tuple(map(type_of, arguments)) != signature.parameters:
        raise CompileError(f"'{name}' takes ({', '.join(signature.parameters)})")
    module.variables.setdefault(name, Variable(name, "driver", 0, 1))
    operation = "call" if signature.returns else "call.noreturn"
    results = e.emit(operation, signature.results, [Symbol(name, "i64"), *arguments])
    if not signature.returns:
        e.leave("trap")
    return results


@dataclass(slots=True, eq=False)
class _Site:
    call: Call
    block: Block
    """The block that ends in the call."""
    resume: Block
    """Starts with a phi for each result, and last, one for the caller's top of stack."""


def _cut_at_calls(function: Function) -> list[_Site]:
    """End a block at each call. For now, the call stays in it, and it jumps to where it resumes."""
    sites, blocks = [], []
    for first in function.blocks:
        blocks.append(first)
        instrs, first.instrs = first.instrs, []
        for instr in instrs:
            blocks[-1].instrs.append(instr)
            if isinstance(instr, Call):
                resume = function.new_block()
                results = [*instr.defs, function.new_reg("i32")]
                resume.instrs = [Instr("phi", defs=[result]) for result in results]
                instr.defs = []
                blocks[-1].instrs.append(Instr("jump", srcs=[resume]))
                sites.append(_Site(instr, blocks[-1], resume))
                blocks.append(resume)
        for successor in blocks[-1].successors() if blocks[-1] is not first else ():
            successor.rename_predecessor(first, blocks[-1])
    function.blocks = blocks
    return sites


def _arrive(target: Block, source: Block, values: Sequence[Operand]) -> None:
    for phi, value in zip(target.instrs, values):
        phi.srcs += [source, value]


def _switch(block: Block, value: Operand, cases: dict[int, Block], default: Block) -> None:
    pairs = [x for key, target in cases.items() for x in (Imm(key, type_of(value)), target)]
    targets = Instr("switch", srcs=[value, default, *pairs])
    block.instrs.append(targets if cases else Instr("jump", srcs=[default]))


@dataclass(slots=True)
class _Frame:
    size: int = 0
    align: int = 4
    offsets: dict[object, int] = field(default_factory=dict)

    def place(self, key: object, size: int, align: int) -> None:
        self.offsets[key] = round_up(self.size, align)
        self.size, self.align = self.offsets[key] + size, max(self.align, align)


def _slot_bytes(value: Reg) -> int:
    return 1 << ((bit_width(value.kind) - 1) // 8).bit_length()


class _Routine:
    """One copy of a function. The stack grows upwards, and `base` is the start of the frame."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.base, self.caller = function.new_reg("i32"), function.new_reg("i32")
        self.callers: list[_Site] = []
        self.frame = _Frame()
        for variable in function.stack:
            self.frame.place(variable.name, variable.size, variable.align)
        self._open()
        self.exit = self._merge_returns()
        self.sites = _cut_at_calls(function)
        for site in self.sites:
            site.call.srcs.append(self.base)
        self._address_variables()
        self.live_in = _live_in(function)
        self.saved = {v: None for site in self.sites for v in self.live_in[site.resume]}
        for value in sorted(self.saved, key=_slot_bytes, reverse=True):
            if value is not self.base:
                self.frame.place(value, _slot_bytes(value), min(_slot_bytes(value), _WIDEST_SLOT))

    def _open(self) -> None:
        """Put a block with a phi for each argument before the entry."""
        body, self.entry = self.function.blocks[0], self.function.new_block()
        arguments = [*body.instrs.pop(0).defs, self.base, self.caller]
        self.entry.instrs = [Instr("phi", defs=[argument]) for argument in arguments]
        self.entry.instrs.append(Instr("jump", srcs=[body]))
        self.function.blocks.insert(0, self.entry)

    def _merge_returns(self) -> Block | None:
        returning = [block for block in self.function.blocks if block.terminator.op == "return"]
        if not returning:
            return None
        last = self.function.new_block()
        results = [self.function.new_reg(type_of(x)) for x in returning[0].terminator.srcs]
        last.instrs = [Instr("phi", defs=[result]) for result in results]
        for block in returning:
            _arrive(last, block, block.instrs.pop().srcs)
            block.instrs.append(Instr("jump", srcs=[last]))
        last.instrs.append(Instr("return", srcs=[*results, self.base, self.caller]))
        self.function.blocks.append(last)
        return last

    def _address_variables(self) -> None:
        offsets, addresses = self.frame.offsets, {}
        b, jump = Builder(self.function, self.entry), self.entry.instrs.pop()
        for variable in self.function.stack:
            addresses[variable.name] = b.add(self.base, offsets[variable.name])
        b.append(jump)
        for instr in self.function.instrs():
            instr.srcs = [addresses.get(s.name, s) if type(s) is Symbol else s for s in instr.srcs]
            if instr.get(OBJECT) in offsets:  # another frame will reuse the memory
                instr.discard(OBJECT)

    def save_across_calls(self) -> None:
        """Store the values that outlive a call before it, and load them again after.

        That defines a value many times, so each block gets its own name for it, by a phi.
        """
        function, resumed = self.function, {site.resume: site for site in self.sites}
        names = {
            block: {v: function.new_reg(v.kind) for v in live if v in self.saved}
            for block, live in self.live_in.items()
        }
        for site in self.sites:
            self._save(site)
        for block, predecessors in function.predecessors().items():
            for instr in block.instrs:
                if instr.op != "phi":
                    instr.rename_uses(names[block])
            for phi in block.phis():
                phi.srcs = _named_in(names, phi.srcs)
            if block in resumed:
                self._restore(block, names[block])
                continue
            for value, name in names[block].items():
                sources = [x for predecessor in predecessors for x in (predecessor, value)]
                block.instrs.insert(0, Instr("phi", (), [name], _named_in(names, sources)))

    def _save(self, site: _Site) -> None:
        b, ending = Builder(self.function, site.block), site.block.instrs[-2:]
        del site.block.instrs[-2:]
        for value in self.live_in[site.resume]:
            if value is not self.base:
                address, notes = self._slot(b, self.base, value)
                b.effect("store.local", address, value, notes=notes)
        site.call.srcs[-1] = b.add(self.base, self.frame.size)
        site.block.instrs += ending

    def _restore(self, block: Block, names: dict[Reg, Reg]) -> None:
        b, phis = Builder(self.function, block), block.phis()
        rest, block.instrs = block.instrs[len(phis) :], phis
        base = b.sub(phis[-1].defs[0], self.frame.size)
        for value, name in names.items():
            if value is self.base:
                b.append(Instr("copy", (), [name], [base]))
            else:
                address, notes = self._slot(b, base, value)
                b.append(Instr("load", ("local",), [name], [address], notes=notes))
        block.instrs += rest

    def _slot(self, b: Builder, base: Operand, value: Reg) -> tuple[Operand, Notes]:
        align = min(_slot_bytes(value), _WIDEST_SLOT)
        return b.add(base, self.frame.offsets[value]), aligned_to(align)

    def check_room(self, stack: Symbol, size: int, trap: Block) -> None:
        b, (body,) = Builder(self.function, self.entry), self.entry.instrs.pop().srcs
        assert isinstance(body, Block)
        top = b.add(b.sub(self.base, stack), self.frame.size)
        b.branch(b.icmp("ugt", top, size), trap, body, "unlikely")

    def return_to_callers(self) -> None:
        if self.exit:
            *results, caller = self.exit.instrs.pop().srcs
            for site in self.callers:
                _arrive(site.resume, self.exit, results)
            *others, last = (site.resume for site in self.callers)
            _switch(self.exit, caller, dict(enumerate(others)), last)


def _named_in(names: dict[Block, dict[Reg, Reg]], sources: Sequence[Operand]) -> list[Operand]:
    """A phi's sources, each by the name that it has in its predecessor."""
    renamed = list(sources)
    for at, (block, value) in enumerate(zip(sources[::2], sources[1::2])):
        if isinstance(block, Block) and isinstance(value, Reg):
            renamed[2 * at + 1] = names[block].get(value, value)
    return renamed


def _live_in(function: Function) -> dict[Block, dict[Reg, None]]:
    """The values that each block needs from before it, found by walking back from each use."""
    predecessors = function.predecessors()
    home = {reg: block for block in function.blocks for i in block.instrs for reg in i.written()}
    live: dict[Block, dict[Reg, None]] = {block: {} for block in function.blocks}
    for block in function.blocks:
        for instr in block.instrs:
            for at, value in enumerate(instr.srcs):
                pending = [instr.srcs[at - 1] if instr.op == "phi" else block]
                while isinstance(value, Reg) and pending:
                    place = pending.pop()
                    assert isinstance(place, Block)
                    if place is not home[value] and value not in live[place]:
                        live[place][value] = None
                        pending += predecessors[place]
    return live


def link_calls(kernel: Function, stack_bytes: int | None) -> None:
    """Turn the kernel's `Call`s into plain control flow."""
    if not any(isinstance(instr, Call) for instr in kernel.instrs()):
        return
    stack = Variable("stack.calls", "local", 0, 4)
    for site in _cut_at_calls(kernel):
        _link(kernel, site, stack, stack_bytes or _DEFAULT_STACK_BYTES)
    kernel.stack += [stack]
    remove_unreachable(kernel)
    _renumber(kernel)


def _link(kernel: Function, first: _Site, stack: Variable, stack_bytes: int) -> None:
    """Add to the kernel all that one of its calls can lead to, and make room on the stack."""
    routines: dict[int, _Routine] = {}
    sites = [first]
    for site in sites:  # translating makes this list grow
        for pointer, translate in site.call.callees.items():
            if pointer not in routines:
                routines[pointer] = _Routine(translate())
                sites += routines[pointer].sites
    align = max((routine.frame.align for routine in routines.values()), default=1)
    for routine in routines.values():
        routine.frame.size = round_up(routine.frame.size, align)
        routine.save_across_calls()

    bottom, trap = Symbol(stack.name, "i32"), kernel.new_block()
    trap.instrs.append(Instr("trap"))
    first.call.srcs.append(bottom)
    for site in sites:
        _dispatch(site, routines, trap)
    depth = _deepest_stack(routines)
    for routine in routines.values():
        routine.return_to_callers()
        if depth is None and routine.frame.size:
            routine.check_room(bottom, stack_bytes, trap)
    stack.size = max(stack.size, stack_bytes if depth is None else depth)
    stack.align = max(stack.align, align)
    at = kernel.blocks.index(first.resume)
    kernel.blocks[at:at] = [*(b for r in routines.values() for b in r.function.blocks), trap]


def _dispatch(site: _Site, routines: dict[int, _Routine], trap: Block) -> None:
    pointer, *arguments = site.call.srcs
    del site.block.instrs[-2:]
    entries = {}
    for number in site.call.callees:
        callee = routines[number]
        _arrive(callee.entry, site.block, [*arguments, i32(len(callee.callers))])
        callee.callers.append(site)
        entries[number] = callee.entry
    if isinstance(pointer, Imm):
        _switch(site.block, pointer, {}, entries.get(pointer.value, trap))
    else:
        _switch(site.block, pointer, entries, trap)


def _deepest_stack(routines: dict[int, _Routine]) -> int | None:
    """The most bytes that any chain of calls needs; None if there is recursion."""
    graph = {n: [m for site in r.sites for m in site.call.callees] for n, r in routines.items()}
    depths: dict[int, int] = {}
    try:
        for number in TopologicalSorter(graph).static_order():
            below = max((depths[callee] for callee in graph[number]), default=0)
            depths[number] = routines[number].frame.size + below
    except CycleError:
        return None
    return max(depths.values(), default=0)


def _renumber(kernel: Function) -> None:
    """Each translation counted its values and blocks from zero."""
    values = [reg for instr in kernel.instrs() for reg in instr.written()]
    for index, value in enumerate(values):
        value.index = index
    for index, block in enumerate(kernel.blocks):
        block.name = f"L{index}"
    kernel.reg_count, kernel.block_count = len(values), len(kernel.blocks)
