"""Give a hand-written kernel's virtual registers to the compiler's own allocator.

The allocator wants machine SSA. So branches become the IR's terminators, registers become values,
and after allocation the compiler's own pass turns the terminators back into branches.
"""

from __future__ import annotations

from collections.abc import Callable

from gass.asm.ssa import construct_ssa
from gass.asm.statements import Statements
from gass.ir.edit import remove_unreachable
from gass.ir.function import Block, Function
from gass.isa.instruction import Instr
from gass.isa.operands import PT, STACK_POINTER, Operand, Reg
from gass.isa.queries import set_source, source


def has_virtual_registers(function: Function) -> bool:
    return any(reg.virtual for i in function.instrs() for reg in (*i.written(), *i.read()))


def to_machine_ssa(statements: Statements, warn: Callable[[str], None]) -> None:
    function = statements.text.function
    _check_supported(statements)
    names = _name_physical_registers(statements, warn)
    for name, named in statements.text.names.items():
        for index, word in enumerate(named.words):
            names[word] = f"{name}[{index}]" if len(named.words) > 1 else name
    _aim_at_bsync(statements)
    _add_terminators(statements)
    function.state = "machine"
    remove_unreachable(function)
    for instr in function.instrs():
        if instr.opcode.starts_convergence and source(instr, "target") not in function.blocks:
            raise statements.error(instr, "nothing reaches the BSYNC of this BSSY")
    construct_ssa(
        function,
        lambda instr, reg: statements.error(instr, f"{names[reg]} is read before it is written"),
    )


def _needs_physical(instr: Instr) -> bool:
    """Whether it names registers or places in the code that the allocator cannot see."""
    opcode = instr.opcode
    jumps = opcode.is_indirect or opcode.is_call or opcode.is_return
    return jumps or opcode.is_raw or opcode.reads_pc


def _is_branch_or_exit(instr: Instr) -> bool:
    return instr.opcode.is_branch or instr.opcode.is_exit


def _check_supported(statements: Statements) -> None:
    for line, *_ in statements.text.subroutines + statements.text.table_entries:
        raise line.error("this needs a kernel without virtual registers")
    for statement in statements.all:
        instr = statement.instr
        is_branch = _is_branch_or_exit(instr)
        if _needs_physical(instr) or statement.offset_of or (is_branch and instr.mods):
            raise statement.error(f"this {instr.name} needs a kernel without virtual registers")
        if instr.opcode.is_warp_sync and "COLLECTIVE" in instr.mods:
            raise statement.error(f"{instr.name} needs a kernel without virtual registers")
        if is_branch and instr.control is not None:
            raise statement.error("with virtual registers, gass sets a branch's control code")
        if is_branch and instr.guard is not None and source(instr, "predicate") is not PT:
            raise statement.error("with virtual registers, a branch has one predicate at most")


def _name_physical_registers(
    statements: Statements, warn: Callable[[str], None]
) -> dict[Operand, str]:
    """The allocator places everything, so a physical register becomes one more virtual one.

    The exception is the stack pointer, which the allocator sets up itself.
    """
    function = statements.text.function
    virtual: dict[Reg, Reg] = {}
    warned = False
    for statement in statements.all:
        instr = statement.instr
        if function.frame_bytes and STACK_POINTER in instr.written():
            raise statement.error("with virtual registers and a .stack, gass sets R1 itself")
        for reg in (*instr.written(), *instr.read()):
            if reg.virtual or reg in virtual or (reg is STACK_POINTER and function.frame_bytes):
                continue
            virtual[reg] = function.new_reg(reg.kind)
            if reg.kind == "R" and not warned:
                place = statement.line.place(statement.at)
                warn(f"{place}: this kernel has virtual registers, so gass may move {reg} too")
                warned = True
        instr.rename_uses(virtual)
        instr.rename_defs(virtual)
    return {new: repr(old) for old, new in virtual.items()}


def _aim_at_bsync(statements: Statements) -> None:
    """In SASS a BSSY names what follows its BSYNC. In the IR it names the BSYNC's block."""
    meetings: dict[Operand, Block] = {}
    previous = None
    for block in statements.text.function.blocks:
        if previous and previous.instrs[-1].opcode.awaits_convergence:
            meetings[block] = previous
        previous = block if block.instrs else previous
    for statement in statements.all:
        if statement.instr.opcode.starts_convergence:
            target = source(statement.instr, "target")
            if target not in meetings:
                raise statement.error("a BSSY names the label that follows its BSYNC")
            set_source(statement.instr, "target", meetings[target])


def _add_terminators(statements: Statements) -> None:
    function = statements.text.function
    leave = function.new_block()
    leave.instrs = [Instr("exit")]
    for block, following in zip(function.blocks, [*function.blocks[1:], leave]):
        if not block.instrs or not _is_branch_or_exit(block.terminator):
            block.instrs.append(Instr("jump", srcs=[following]))
            continue
        last = block.instrs.pop()
        predicate = last.guard or source(last, "predicate")
        target = source(last, "target") if last.opcode.is_branch else leave
        if predicate is not PT and target is not following:
            ending = Instr("branch", srcs=[predicate, target, following], notes=last.notes)
        else:
            ending = Instr("exit") if target is leave else Instr("jump", srcs=[target])
        block.instrs.append(ending)
    function.blocks.append(leave)
