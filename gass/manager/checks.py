"""The checks on IR that gass did not make: a plug-in's work, or MIR text.

They go beyond `validate`, which trusts an instruction to be built from operands and knows nothing
of the target. Each raises an `InvalidIRError`, and the caller says who is to blame.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Final

from gass.cubin.build import build_kernel, lay_out, register_count
from gass.cubin.image import Image
from gass.errors import CompileError
from gass.ir.function import Block, Function, Symbol
from gass.ir.properties import Property
from gass.ir.validate import InvalidIRError, fail, validate
from gass.ir.validate_loops import validate_loops
from gass.isa.codec import Codec, codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Control, Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import Operand
from gass.isa.tma import is_tma
from gass.passes.analysis.budget import register_limit
from gass.passes.context import Context
from gass.verify import verify

_PREDICATES: Final = ("P", "UP")
_SPACES: Final = "global shared local constant param generic"
_LEADING_MODIFIERS: Final = {
    **dict.fromkeys(["load", "store", "cas", "to_generic", "from_generic", "in_space"], (_SPACES,)),
    "icmp": ("eq ne slt sle sgt sge ult ule ugt uge",),
    "fcmp": ("oeq one olt ole ogt oge ord ueq une ult ule ugt uge uno",),
    "shfl": ("idx up down bfly",),
    "vote": ("all any uni ballot",),
    "match": ("any all",),
    "barrier": ("sync arrive",),
    "barrier_reduce": ("popc and or",),
    "atomic": (_SPACES, ""),
    **dict.fromkeys(["sreg", "mufu", "redux", "fence"], ("",)),
}
"""The modifiers that a generic operation must start with: the choices for each, if they are few."""


def check_function(function: Function, context: Context, properties: Container[Property]) -> None:
    """How much must hold depends on the properties that passes have established."""
    _check_classes(function)
    validate(function)
    if Property.CANONICAL_LOOPS in properties:
        validate_loops(function)
    if function.state == "generic":
        _check_symbols(function, context, placed=Property.VARIABLES_PLACED in properties)
        _check_modifiers(function)
        return
    _check_opcodes(function, context)
    codec, legal = codec_for(context.target), Property.OPERANDS_LEGAL in properties
    lay_out(function)
    for block, instr in _instructions(function):
        if instr.opcode.is_pseudo:
            problem = _misshapen(instr)
        elif (awaited := _completed_by(instr)) and awaited not in properties:
            continue
        else:
            problem = _unencodable(instr, codec, legal, block.address, function.state)
        if not problem and Property.BRANCHES_LOWERED not in properties:
            problem = _unpaired(instr)
        if problem:
            fail(block, problem, instr)
    if function.state == "physical":
        _check_register_count(function, context)
        if Property.CONTROL_ASSIGNED in properties:
            _check_hazards(function, context)


def _completed_by(instr: Instr) -> Property | None:
    """The property without which this instruction has no encoding, though operands are legal."""
    opcode = instr.opcode
    if is_tma(instr):
        return Property.TMA_LOWERED
    if opcode.is_wgmma or opcode.is_wgmma_sync:
        return Property.WGMMA_FENCED
    if opcode.is_warp_sync:
        return Property.RECONVERGED
    if opcode.is_warp_reduction:
        return Property.REDUCTIONS_LOWERED
    return Property.CALLS_LOWERED if opcode.is_call else None


def _instructions(function: Function) -> Iterator[tuple[Block, Instr]]:
    return ((block, instr) for block in function.blocks for instr in block.instrs)


def _check_classes(function: Function) -> None:
    for block in function.blocks:
        if not isinstance(block, Block):
            raise InvalidIRError(f"{block!r} is not a Block")
        for instr in block.instrs:
            if not isinstance(instr, Instr):
                fail(block, f"{instr!r} is not an Instr")
            if not isinstance(instr.mods, tuple) or "." in instr.op:
                fail(
                    block, f"the modifiers of {instr.op} must be a tuple, apart from the operation"
                )
            if not isinstance(instr.control, Control | None):
                fail(block, f"the control code of {instr.name} is not a Control")
            guards = [] if instr.guard is None else [instr.guard]
            for operand in (*instr.defs, *instr.srcs, *instr.keep, *guards):
                if not isinstance(operand, Operand):
                    fail(block, f"{operand!r}, in {instr.name}, is not an operand")


def _check_opcodes(function: Function, context: Context) -> None:
    for block, instr in _instructions(function):
        if instr.op not in OPCODES:
            fail(block, f"{context.target.name} has no such operation", instr)


def _check_symbols(function: Function, context: Context, placed: bool) -> None:
    known = {*context.module.variables, *(variable.name for variable in function.stack)}
    for block, instr in _instructions(function):
        for source in instr.srcs:
            if type(source) is Symbol and source.name not in known:
                fail(block, f"there is no variable '{source.name}'", instr)
            if type(source) is Symbol and placed:
                fail(block, "no symbol may remain once variables are placed", instr)


def _check_modifiers(function: Function) -> None:
    for block, instr in _instructions(function):
        for at, choices in enumerate(_LEADING_MODIFIERS.get(instr.op, ())):
            if at >= len(instr.mods) or (choices and instr.mods[at] not in choices.split()):
                wanted = f"one of {', '.join(choices.split())}" if choices else "another modifier"
                fail(block, f"{instr.op} needs {wanted}", instr)


def _misshapen(pseudo: Instr) -> str | None:
    results = 1 if pseudo.op in ("phi", "copy") else 0
    if len(pseudo.defs) != results or (pseudo.op == "copy" and len(pseudo.srcs) != 1):
        return "wrong number of operands"
    if pseudo.op == "branch" and not any(reg.kind in _PREDICATES for reg in pseudo.srcs[0].regs):
        return "a branch needs a predicate"
    if pseudo.guard is not None and pseudo.op != "copy":
        return f"{pseudo.op} takes no guard"
    return None


def _unpaired(instr: Instr) -> str | None:
    meeting = instr.srcs[0] if instr.opcode.starts_convergence and instr.srcs else None
    if type(meeting) is Block and not any(i.opcode.awaits_convergence for i in meeting.instrs):
        return f"{meeting.name} has no BSYNC"
    return None


def _unencodable(instr: Instr, codec: Codec, legal: bool, address: int, state: str) -> str | None:
    """Until operands are legal, any source may stand anywhere, so only the name must be right."""
    if not legal and any(codec.layouts(instr.op, instr.mods)):
        return None
    if state == "machine" and codec.accepts(instr):
        return None
    try:
        codec.encode(instr, address)
    except CompileError as error:
        return str(error).partition(" of <")[0].replace("the operands", "these operands")
    return None


def _check_register_count(function: Function, context: Context) -> None:
    count, limit = register_count(function.instrs()), register_limit(function, context)
    if count > limit:
        raise InvalidIRError(f"the kernel needs {count} registers, over its limit of {limit}")


def _check_hazards(function: Function, context: Context) -> None:
    try:
        kernel = build_kernel(function, context.target)
    except CompileError as error:
        raise InvalidIRError(str(error)) from None
    if hazards := verify(Image(context.target, {function.name: kernel})):
        instrs, at = lay_out(function), hazards[0].consumer.address // INSTRUCTION_BYTES
        problem = str(hazards[0]).removeprefix(f"{function.name}: ")
        raise InvalidIRError(f"a hazard: {problem}", instrs[min(at, len(instrs) - 1)])
