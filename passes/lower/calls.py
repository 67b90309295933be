"""Spell out each call to the driver, whose operands the allocator has put in their registers.

What is left of the calling convention is the return address, and the stack pointer of a kernel
that has no frame.
"""

from __future__ import annotations

from gass.errors import CompileError
from gass.ir.function import Block, Function
from gass.isa.attributes import RETURN_OFFSET
from gass.isa.codec import codec_for
from gass.isa.constraints import call_constraints
from gass.isa.instruction import INSTRUCTION_BYTES, MAX_STALL, Control, Instr
from gass.isa.moves import load_stack_pointer
from gass.isa.operands import NOT_PT, PT, RZ, Imm, Reg, physical, ref
from gass.isa.queries import set_source
from gass.isa.target import Target
from gass.passes.context import Context


def lower_calls(function: Function, context: Context) -> None:
    if not any(instr.opcode.is_call for instr in function.instrs()):
        return
    target = context.target
    blocks: list[Block] = []
    for block in function.blocks:
        blocks.append(block)
        instrs, block.instrs = block.instrs, []
        for instr in instrs:
            if not instr.opcode.is_call:
                blocks[-1].instrs.append(instr)
                continue
            _require_convention(instr, target)
            resume = function.new_block()
            code = [] if function.frame_bytes else [load_stack_pointer(target)]
            code += _jump(resume, target)
            for new in code:
                new.notes = {**instr.notes, **new.notes}
            blocks[-1].instrs += [*code, Instr("fallthrough", srcs=[resume])]
            blocks.append(resume)
    function.blocks = blocks


def _require_convention(call: Instr, target: Target) -> None:
    convention = call_constraints(call, target)
    results = zip(call.defs, convention.fixed_results)
    if call.srcs != [*convention.fixed_sources] or any(to not in (r, RZ) for to, r in results):
        raise CompileError("the operands of a CALL are not where the calling convention has them")


def _pair(first: int) -> tuple[Reg, Reg]:
    return physical("R", first), physical("R", first + 1)


def _jump(resume: Block, target: Target) -> list[Instr]:
    """Load the address of `resume`, and call."""
    low, high = return_address = _pair(target.abi.return_address)
    code = [Instr("LEPC", (), [ref(return_address)], [resume])]
    if not codec_for(target).accepts(code[0]):
        # Here LEPC gives its own address. `link_returns` fills in the distance from there.
        carry = physical("P", 0)
        code = [
            Instr("LEPC", (), [ref(return_address)]),
            _pause(),
            Instr("IADD3", (), [low, carry, PT], [low, Imm(0), RZ], notes=RETURN_OFFSET.add({})),
            Instr("IADD3", ("X",), [high, PT, PT], [high, RZ, RZ, carry, NOT_PT]),
        ]
    callee = ref(_pair(target.abi.callee_address))
    return [*code, _pause(), Instr("CALL", ("ABS", "NOINC"), srcs=[PT, callee])]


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
