"""From SASS text to a cubin, doing whatever the author left out.

    preprocess, directives, statements    text to blocks of instructions
    virtual, ssa                          only if there are virtual registers
    schedule, allocate, assign control    the compiler's own passes, each where it is wanted
    encode, verify

A disassembled kernel leaves nothing out, so it goes straight to the encoder, byte for byte.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Final

from gass.asm.directives import Directives, KernelText
from gass.asm.preprocess import preprocess
from gass.asm.regions import schedule_physical, schedule_virtual
from gass.asm.source import AssemblyError, read_lines, split_lines
from gass.asm.statements import Statement, Statements
from gass.asm.virtual import has_virtual_registers, to_machine_ssa
from gass.cubin.build import describe_code, lay_out, padding, register_count, trailer
from gass.cubin.container import pack_words
from gass.cubin.image import Image
from gass.cubin.writer import write_cubin
from gass.errors import CompileError
from gass.ir.function import Block, Function, Module
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import PT, Imm, Label
from gass.isa.queries import set_source
from gass.isa.queries import source as source_of
from gass.isa.target import Target, target_named
from gass.passes.context import Context
from gass.passes.hazards.assign import assign_control
from gass.passes.lower.branches import lower_branches
from gass.passes.regalloc.allocate import allocate_registers
from gass.verify import Hazard
from gass.verify import verify as find_hazards

_HAZARDS_SHOWN: Final = 10


@dataclass(frozen=True)
class Assembly:
    """What `assemble` made. `gass.launch` takes it as it is."""

    cubin: bytes
    warnings: tuple[str, ...]


def assemble(source: Path | str, arch: str | None = None, verify: bool = True) -> Assembly:
    """Assemble a file, or text. Nothing in it is ever run as code.

    `arch` picks one of the targets that the `.target` line lists; the default is its first. With
    `verify`, a hazard in the result is an error.
    """
    if arch is not None:
        target_named(arch)
    if isinstance(source, str):
        file, folder, lines = "<text>", Path(), split_lines(source, "<text>")
    elif isinstance(source, Path):
        file, folder, lines = str(source), source.parent, read_lines(source)
    else:
        raise CompileError(f"expected assembly as text or a Path, not a {type(source).__name__}")
    constants: dict[str, int] = {}
    directives = Directives(arch, constants)
    image = directives.read(preprocess(lines, folder, constants), file)

    warnings: list[str] = []
    origins = {}
    for text in directives.kernels:
        statements = Statements(text, image)
        with _blaming(text):
            _complete(statements, image.target, warnings.append)
            origins[text.kernel.name] = _encode(statements, image.target)
        image.kernels[text.kernel.name] = text.kernel
    if verify:
        _refuse_hazards(image, origins, file)
    try:
        return Assembly(write_cubin(image), tuple(warnings))
    except CompileError as error:
        raise CompileError(f"{file}: {error}") from None


@contextmanager
def _blaming(text: KernelText) -> Iterator[None]:
    """The compiler's passes know nothing of lines, so their errors go to the `.kernel`."""
    try:
        yield
    except AssemblyError:
        raise
    except CompileError as error:
        raise text.line.error(str(error)) from None


def _complete(statements: Statements, target: Target, warn: Callable[[str], None]) -> None:
    """Bring the kernel to physical registers, with a control code on every instruction."""
    text = statements.text
    function, kernel = text.function, text.kernel
    function.max_threads, function.required_threads = kernel.max_threads, kernel.required_threads
    function.shared_bytes, function.frame_bytes = kernel.shared_bytes, kernel.stack_bytes
    function.max_registers = min(
        filter(None, (kernel.max_registers, kernel.registers)), default=None
    )
    context = Context(Module(target, [function]))
    _check_ending(statements)
    _check_regions(statements)
    _split_after_branches(function)

    raw = [statement for statement in statements.all if statement.instr.opcode.is_raw]
    if raw:
        place = raw[0].line.place(raw[0].at)
        warn(f"{place}: {kernel.name} has {len(raw)} raw words, so it is not verified")
    virtual = has_virtual_registers(function)
    if not (virtual or text.scheduled or any(_is_automatic(s.instr) for s in statements.all)):
        return
    _check_movable(statements)
    if virtual:
        to_machine_ssa(statements, warn)
        schedule_virtual(function, text.scheduled, context)
        allocate_registers(function, context)
        lower_branches(function, context)
        kernel.stack_bytes = function.frame_bytes
        if function.spill_bytes:
            warn(f"{text.line.place()}: {kernel.name} spills {function.spill_bytes} bytes")
    else:
        _add_edges(statements)
        schedule_physical(function, text.scheduled, context)
    assign_control(function, context)
    for instr in function.instrs():
        if statement := statements.of(instr):
            _restore(instr, statement)


def _is_automatic(instr: Instr) -> bool:
    return instr.control is None and not instr.opcode.is_raw


def _ends_block(instr: Instr) -> bool:
    opcode = instr.opcode
    return opcode.is_branch or opcode.is_exit or opcode.is_return


def _is_unconditional_end(instr: Instr) -> bool:
    if instr.guard is not None or "DIV" in instr.mods or "CONV" in instr.mods:
        return False
    opcode = instr.opcode
    return (
        opcode.is_trap
        or opcode.is_raw
        or (_ends_block(instr) and source_of(instr, "predicate") is PT)
    )


def _check_ending(statements: Statements) -> None:
    real = [statement for statement in statements.all if not statement.instr.opcode.is_nop]
    if not real or not _is_unconditional_end(real[-1].instr):
        culprit = real[-1] if real else statements.text.line
        raise culprit.error("the kernel runs off its end: finish it with EXIT")
    for line, item in reversed(statements.text.body):
        if not isinstance(item, Block):
            break
        raise line.error("no instruction follows this")


def _check_regions(statements: Statements) -> None:
    for block in statements.text.scheduled:
        for instr in block.instrs:
            if _ends_block(instr) or instr.opcode.is_call:
                raise statements.error(instr, "a .schedule region cannot hold a branch or an exit")
            statement = statements.of(instr)
            if instr.control is not None or (statement and statement.reuse):
                raise statements.error(instr, "a .schedule region cannot hold control codes")


def _check_movable(statements: Statements) -> None:
    """Passes add instructions, and must understand those that are there."""
    for statement in statements.all:
        instr = statement.instr
        if instr.opcode.is_raw:
            raise statement.error("beside a raw word, every instruction needs its control code")
        by_number = instr.opcode.is_indirect and isinstance(source_of(instr, "target"), Imm)
        if by_number or any(type(src) is Label for src in instr.srcs):
            raise statement.error("use a label here: setting control codes may move instructions")


def _split_after_branches(function: Function) -> None:
    blocks = []
    for block in function.blocks:
        instrs, block.instrs = block.instrs, []
        blocks.append(block)
        for instr in instrs:
            if blocks[-1].instrs and _ends_block(blocks[-1].terminator):
                blocks.append(function.new_block())
            blocks[-1].instrs.append(instr)
    function.blocks = blocks


def _add_edges(statements: Statements) -> None:
    """Show the passes the edges that no operand names. `_restore` takes a BRX's away again."""
    blocks = statements.text.function.blocks
    for block, following in pairwise(blocks):
        if not block.instrs or not _is_unconditional_end(block.terminator):
            block.instrs.append(Instr("fallthrough", srcs=[following]))
    for statement in statements.all:
        statement.instr.srcs += statement.targets


def _restore(instr: Instr, statement: Statement) -> None:
    if statement.targets:
        del instr.srcs[-len(statement.targets) :]
    if statement.reuse and instr.control is not None:
        instr.control = replace(instr.control, reuse=instr.control.reuse | statement.reuse)


def _encode(statements: Statements, target: Target) -> list[Statement | None]:
    """Fill in the kernel. Returns the statement behind each of its instructions."""
    text, codec = statements.text, codec_for(target)
    kernel, instrs = text.kernel, lay_out(text.function)
    instrs += padding(len(instrs)) if _has_trailer(instrs) else trailer(len(instrs))
    origins = [statements.of(instr) for instr in instrs]
    code = bytearray()
    for instr, statement in zip(instrs, origins):
        if statement and statement.offset_of:
            set_source(instr, "a", Imm(statement.offset_of.address))
        if statement and statement.targets:
            kernel.branch_targets[len(code)] = [block.address for block in statement.targets]
        try:
            code += codec.encode(instr, len(code)).to_bytes(INSTRUCTION_BYTES, "little")
        except CompileError as error:
            raise statements.error(instr, str(error)) from None
    kernel.code = bytes(code)
    _check_register_count(text, instrs)
    describe_code(kernel, instrs, target)

    for line, at, name, offset in text.table_entries:
        text.literals[offset : offset + 4] = pack_words(text.label(name, line, at).address)
    kernel.constants = bytes(text.literals)
    for line, name, block, fixed in text.subroutines:
        if fixed not in (None, block.address):
            raise line.error(f"this has moved to {block.address:#x}: update any pointers to it")
        if block.address in kernel.subroutines or not block.address:
            raise line.error("another function starts here")
        kernel.subroutines[block.address] = name
    return origins


def _has_trailer(instrs: list[Instr]) -> bool:
    """Whether the code ends with a branch to itself and padding, as a listing does."""
    at = max(index for index, instr in enumerate(instrs) if not instr.opcode.is_nop)
    last = instrs[at]
    is_direct = last.opcode.is_branch and not last.opcode.is_indirect
    label = source_of(last, "target") if is_direct else None
    return isinstance(label, Label) and label.address == at * INSTRUCTION_BYTES


def _check_register_count(text: KernelText, instrs: list[Instr]) -> None:
    needed, kernel = register_count(instrs), text.kernel
    if any(instr.opcode.is_setmaxnreg for instr in instrs):
        return  # the count is only what each warp starts with
    if text.registers_line and needed > kernel.registers:
        raise text.registers_line.error(f"the code needs {needed}: raise this line, or remove it")
    if not text.registers_line and any(instr.opcode.is_raw for instr in instrs):
        raise text.line.error("a kernel with raw words needs a .registers line")
    if kernel.max_registers and needed > kernel.max_registers:
        raise text.line.error(f"the code needs {needed} registers, more than its .max_registers")


def _refuse_hazards(image: Image, origins: dict[str, list[Statement | None]], file: str) -> None:
    def describe(hazard: Hazard) -> str:
        def place(address: int) -> str:
            statement = origins[hazard.kernel][address // INSTRUCTION_BYTES]
            return statement.line.place(statement.at) if statement else file

        text = f"{place(hazard.consumer.address)}: {hazard}"
        if hazard.producer is None:
            return text
        return f"{text}\n    the producer is at {place(hazard.producer.address)}"

    # A raw word may raise, await or order anything, so nothing can be proved about its kernel.
    known = {
        name: kernel
        for name, kernel in image.kernels.items()
        if not any(statement and statement.instr.opcode.is_raw for statement in origins[name])
    }
    if hazards := find_hazards(replace(image, kernels=known)):
        shown = [describe(hazard) for hazard in hazards[:_HAZARDS_SHOWN]]
        if len(hazards) > len(shown):
            shown.append(f"and {len(hazards) - len(shown)} more hazards")
        raise AssemblyError("\n".join([*shown, "to assemble it as it is, give --no-verify"]))
