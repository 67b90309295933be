"""Spell out each call to the driver in NVIDIA's convention, now that registers are final.

The allocator knows nothing of the convention, so that a call costs the rest of the kernel nothing.
The call itself pushes the live registers that are in the callee's way, moves its arguments into
place, and afterwards puts everything back. A call that never returns saves nothing.
"""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.ir.function import Block, Function
from gass.isa.abi import NVIDIA_CONVENTION as abi
from gass.isa.attributes import RETURN_OFFSET
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, MAX_STALL, Control, Instr
from gass.isa.operands import (
    FILE_SIZES,
    NOT_PT,
    PT,
    RZ,
    STACK_POINTER,
    Const,
    Imm,
    Operand,
    Reg,
    physical,
    ref,
)
from gass.isa.queries import set_source
from gass.isa.target import DRIVER_BANK, Target
from gass.passes.analysis.driver_calls import has_returning_calls, is_returning_call
from gass.passes.analysis.liveness import Liveness
from gass.passes.context import Context
from gass.passes.regalloc.files import MEMORY, WORD_BYTES
from gass.passes.regalloc.moves import Mover, ParallelCopy

_STACK_ALIGNMENT: Final = 16


def _registers(first: int, count: int) -> list[Reg]:
    return [physical("R", first + offset) for offset in range(count)]


_CALLEE: Final = _registers(abi.first_argument - 2, 2)
_RETURN_ADDRESS: Final = _registers(abi.return_address, 2)
_TEMPORARY: Final = physical("R", 0)
_OVERWRITTEN: Final = {*_CALLEE, *(physical("R", index) for index in abi.scratch_registers)}


def lower_calls(function: Function, context: Context) -> None:
    if all(not instr.opcode.is_call for instr in function.instrs()):
        return
    _shift_uniform_registers(function)
    live_after = _live_after_calls(function)
    blocks: list[Block] = []
    pushed = 0
    for block in function.blocks:
        blocks.append(block)
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            if not instr.opcode.is_call:
                blocks[-1].instrs.append(instr)
                continue
            site, resume = _Site(instr, live_after[instr], context.target), function.new_block()
            code = site.before(has_stack=function.frame_bytes > 0) + _jump(resume, context.target)
            resume.instrs = site.after()
            for new in (*code, *resume.instrs):
                new.notes = {**instr.notes, **new.notes}
            blocks[-1].instrs += [*code, Instr("fallthrough", srcs=[resume])]
            blocks.append(resume)
            pushed = max(pushed, site.pushed)
    function.blocks = blocks
    function.frame_bytes += pushed


def _shift_uniform_registers(function: Function) -> None:
    """Move them all above the callee's. A kernel that a call can only end may do without.

    Those of commands are there already.
    """
    shift = abi.scratch_uniform_registers
    used = {r for i in function.instrs() for r in (*i.written(), *i.read()) if r.kind == "UR"}
    low = [reg for reg in used if reg.index < shift]
    names = {r: physical("UR", r.index + shift) for r in low if r.index + shift < FILE_SIZES["UR"]}
    if len(names) == len(low) and used.isdisjoint(names.values()):
        for instr in function.instrs():
            instr.rename_defs(names)
            instr.rename_uses(names)
    elif has_returning_calls(function):
        raise CompileError("too many uniform registers are in use for a call to the driver")


def _live_after_calls(function: Function) -> dict[Instr, set[Reg]]:
    found = {}
    for block, live_out in Liveness(function).live_out.items():
        live = set(live_out)
        for instr in reversed(block.instrs):
            live.difference_update(() if instr.guard else instr.written())
            if instr.opcode.is_call:
                found[instr] = set(live) if is_returning_call(instr) else set()
            live.update(instr.read())
    return found


class _Site:
    """The code around one call. What it saves lies just below the kernel's own frame."""

    def __init__(self, call: Instr, live: set[Reg], target: Target) -> None:
        self.call, self.target = call, target
        if any(reg.kind == "UP" for reg in live):
            raise CompileError("a uniform predicate cannot be kept across a call to the driver")
        ordered = sorted(live, key=lambda reg: reg.index)
        self.registers = [reg for reg in ordered if reg in _OVERWRITTEN]
        self.predicates = [reg for reg in ordered if reg.kind == "P"]
        saved = self.registers + self.predicates
        self.slots = {reg: physical(MEMORY, index) for index, reg in enumerate(saved)}
        self.pushed = -(-len(saved) * WORD_BYTES // _STACK_ALIGNMENT) * _STACK_ALIGNMENT
        self.move = Mover(target, -self.pushed, len(saved)).sequence

    def before(self, has_stack: bool) -> list[Instr]:
        code = self.move({self.slots[reg]: reg for reg in self.registers})
        places = _registers(_CALLEE[0].index, len(self.call.srcs))
        arguments: ParallelCopy = dict(zip(places, self.call.srcs))
        if not has_stack:
            arguments[STACK_POINTER] = Const(DRIVER_BANK, self.target.stack_pointer_at)
        code += self.move(arguments)
        for predicate in self.predicates:
            code += self._through_temporary(self.slots[predicate], predicate)
        return code + _move_stack_pointer(-self.pushed)

    def after(self) -> list[Instr]:
        code = _move_stack_pointer(self.pushed)
        for predicate in self.predicates:
            code += self._through_temporary(predicate, self.slots[predicate])
        results = zip(self.call.defs, _registers(abi.first_argument, len(self.call.defs)))
        code += self.move({to.regs[0]: source for to, source in results if to is not RZ})
        return code + self.move({reg: self.slots[reg] for reg in self.registers})

    def _through_temporary(self, to: Reg, source: Operand) -> list[Instr]:
        return self.move({_TEMPORARY: source}) + self.move({to: _TEMPORARY})


def _move_stack_pointer(by: int) -> list[Instr]:
    sources = [STACK_POINTER, Imm(by & 0xFFFFFFFF), RZ]
    return [Instr("IADD3", (), [STACK_POINTER, PT, PT], sources)] if by else []


def _jump(resume: Block, target: Target) -> list[Instr]:
    """Load the address of `resume`, and call."""
    code = [Instr("LEPC", (), [ref(_RETURN_ADDRESS)], [resume])]
    if not codec_for(target).accepts(code[0]):
        # Here LEPC gives its own address. `link_returns` fills in the distance from there.
        (low, high), carry = _RETURN_ADDRESS, physical("P", 0)
        code = [
            Instr("LEPC", (), [ref(_RETURN_ADDRESS)]),
            _pause(),
            Instr("IADD3", (), [low, carry, PT], [low, Imm(0), RZ], notes=RETURN_OFFSET.add({})),
            Instr("IADD3", ("X",), [high, PT, PT], [high, RZ, RZ, carry, NOT_PT]),
        ]
    return [*code, _pause(), Instr("CALL", ("ABS", "NOINC"), srcs=[PT, ref(_CALLEE)])]


def _pause() -> Instr:
    """LEPC's latency is unpublished, as is how soon the callee reads. So leave plenty of time."""
    return Instr("NOP", control=Control(stall=MAX_STALL, yields=True))


def link_returns(function: Function, context: Context) -> None:
    """Measure from each bare LEPC to the end of its call, once no more NOPs can come between."""
    for block in function.blocks:
        if addition := next((i for i in block.instrs if i.has(RETURN_OFFSET)), None):
            code = [instr for instr in block.instrs if not instr.opcode.is_pseudo]
            start = max(at for at, instr in enumerate(code) if instr.opcode.reads_pc)
            set_source(addition, "b", Imm((len(code) - start) * INSTRUCTION_BYTES))
