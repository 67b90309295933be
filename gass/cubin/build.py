"""From physical IR to an image: encode each function, and work out what the driver must be told."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final

from gass.cubin.container import Code, Format
from gass.cubin.image import Image, Kernel
from gass.ir.function import Function, Module, Variable
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Control, Instr
from gass.isa.operands import PT, Const, Imm, Label, Name
from gass.isa.queries import source
from gass.isa.setmaxnreg import any_setmaxnreg
from gass.isa.target import DRIVER_BANK, RESERVED_REGISTERS, Target

_FETCH_LINE: Final = 8
"""Instructions. The front end fetches ahead, so a whole line of padding follows the code."""
_BARRIERS: Final = 16
_IDLE: Final = Control(stall=0, yields=True)
_NOP: Final = Instr("NOP", control=_IDLE)
_BLOCK_Z: Final = Name("SR_CTAID.Z")


def build_image(
    module: Module, constant_offsets: Mapping[str, int], addresses: Sequence[str]
) -> Image:
    """The image of a module in physical IR, given the layout of constant banks 3 and 4."""
    kernels = {f.name: build_kernel(f, module.target) for f in module.functions}
    variables = placed_variables(module, constant_offsets)
    return Image(module.target, kernels, variables, dict(constant_offsets), list(addresses))


def placed_variables(module: Module, constant_offsets: Mapping[str, int]) -> dict[str, Variable]:
    """The variables that a cubin holds. Only generic addresses are left for the loader."""
    placed = {}
    for name, variable in module.variables.items():
        if known := [piece for piece in variable.address_bytes if not piece.generic]:
            data = bytearray((variable.data or b"").ljust(variable.size, b"\0"))
            for piece in known:
                data[piece.offset] = piece.of(constant_offsets[piece.pointee])
            left = [piece for piece in variable.address_bytes if piece.generic]
            variable = replace(variable, data=bytes(data), address_bytes=left)
        if variable.space == "global" or name in constant_offsets:
            placed[name] = variable
    return placed


def build_kernel(function: Function, target: Target) -> Kernel:
    instrs = lay_out(function)
    instrs += trailer(len(instrs))
    codec = codec_for(target)
    words = [codec.encode(instr, at * INSTRUCTION_BYTES) for at, instr in enumerate(instrs)]
    kernel = Kernel(
        function.name,
        b"".join(word.to_bytes(INSTRUCTION_BYTES, "little") for word in words),
        registers=0,
        params=list(function.params),
        shared_bytes=function.shared_bytes,
        stack_bytes=function.frame_bytes,
        max_threads=function.max_threads,
        required_threads=function.required_threads,
        max_registers=function.max_registers,
    )
    describe_code(kernel, instrs, target)
    return kernel


def lay_out(function: Function) -> list[Instr]:
    """The instructions that take space, in order. Gives each block its address."""
    instrs: list[Instr] = []
    for block in function.blocks:
        block.address = len(instrs) * INSTRUCTION_BYTES
        instrs += [instr for instr in block.instrs if instr.op != "fallthrough"]
    return instrs


def trailer(count: int) -> list[Instr]:
    """What follows `count` instructions: a branch to itself, never reached, and padding."""
    itself = Label("end", count * INSTRUCTION_BYTES)
    branch = Instr("BRA", srcs=[PT, itself], control=_IDLE)
    return [branch, *padding(count + 1), *[_NOP] * _FETCH_LINE]


def padding(count: int) -> list[Instr]:
    """The NOPs that bring `count` instructions to the end of a line."""
    return [_NOP] * (-count % _FETCH_LINE)


def describe_code(kernel: Kernel, instrs: Sequence[Instr], target: Target) -> None:
    """Record what can be read off the code. A register count that is given stays as it is."""
    at_launch = kernel.max_registers if kernel.max_registers and any_setmaxnreg(instrs) else 0
    kernel.registers = kernel.registers or at_launch or register_count(instrs)
    if target.reserved_shared_at:
        reserved = Const(DRIVER_BANK, target.reserved_shared_at[1])
        if any(reserved in instr.srcs for instr in instrs):
            _set_flag(kernel, Code.RESERVED_SMEM_USED)
    for index, instr in enumerate(instrs):
        opcode = instr.opcode
        if opcode.is_exit:
            kernel.exits.append(index * INSTRUCTION_BYTES)
        elif opcode.is_call and "ABS" in instr.mods:
            kernel.syscalls.append(index * INSTRUCTION_BYTES)
            kernel.registers = max(kernel.registers, target.abi.least_registers)
        elif opcode.is_barrier:
            number = source(instr, "barrier")
            needed = number.value + 1 if isinstance(number, Imm) else _BARRIERS
            kernel.barriers = max(kernel.barriers, needed)
        elif opcode.reads_special and _BLOCK_Z in instr.srcs and target.sm < 90:
            _set_flag(kernel, Code.CTAIDZ_USED)
        elif opcode.is_setmaxnreg:
            _set_flag(kernel, Code.REG_RECONFIG)


def register_count(instrs: Iterable[Instr]) -> int:
    """The count that covers every register that `instrs` name."""
    used = {reg for i in instrs for operand in (*i.defs, *i.srcs) for reg in operand.regs}
    highest = max((reg.index for reg in used if reg.kind == "R" and not reg.fixed), default=1)
    return highest + 1 + RESERVED_REGISTERS


def _set_flag(kernel: Kernel, code: Code) -> None:
    if (Format.FLAG, code, b"") not in kernel.attributes:
        kernel.attributes.append((Format.FLAG, code, b""))
