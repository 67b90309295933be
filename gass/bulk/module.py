"""From a graph's arrays to a cubin, and the compiled kernel whose weights can still change."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from gass.bulk.allocate import LEAST_REGISTERS, Allocation, allocate
from gass.bulk.container import cubin_with_room
from gass.bulk.emit import NO_CONSTANT, emit
from gass.bulk.forms import UNFOLDED, Machine, machine_for
from gass.bulk.jit import Array
from gass.bulk.liveness import find_liveness
from gass.bulk.operations import CODES, CONSTANT_F32
from gass.cubin.build import describe_code, trailer
from gass.cubin.image import Kernel
from gass.errors import CompileError
from gass.ir.function import Parameter
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, MAX_STALL, SCOREBOARDS, Control, Instr
from gass.isa.operands import PT, RZ, STACK_POINTER, Const, Imm, Name, physical, ref
from gass.isa.target import DRIVER_BANK, MAX_REGISTERS, Target

_MAX_INSTRUCTIONS: Final = (1 << 32) // INSTRUCTION_BYTES  # a cubin's code offsets have 32 bits
_DESCRIPTOR: Final = ref([physical("UR", 4), physical("UR", 5)])  # as `operations` spells it
_SETTLE: Final = Control(MAX_STALL, yields=True, wait=(1 << SCOREBOARDS) - 1)


class BulkModule:
    """One compiled graph. Give it, or its `cubin`, to `gass.launch`."""

    def __init__(
        self,
        name: str,
        params: Sequence[Parameter],
        codes: Array,
        sources: Array,
        target: Target,
        max_registers: int | None,
    ) -> None:
        machine = machine_for(target)
        limit = _register_limit(max_registers)
        liveness = find_liveness(codes, sources, machine)
        reads_block_z = bool(liveness.chosen[codes == CODES["ctaid.z"]].any())
        allocation = allocate(codes, sources, liveness, machine, target, limit)
        del liveness  # its memory is free before the cubin needs any

        prologue = _prologue(target, allocation.frame_bytes)
        start = len(prologue)
        end = start + sum(map(len, allocation.chunks))
        if end >= _MAX_INSTRUCTIONS:
            raise CompileError(f"{end} instructions are more than a cubin can hold")
        epilogue = [Instr("EXIT", srcs=[PT], control=Control(MAX_STALL, True)), *trailer(end + 1)]

        kernel = Kernel(name, b"", allocation.registers, list(params))
        kernel.stack_bytes, kernel.exits = allocation.frame_bytes, [end * INSTRUCTION_BYTES]
        if reads_block_z:  # some targets want to be told
            describe_code(kernel, [Instr("S2R", srcs=[Name("SR_CTAID.Z")])], target)
        cubin, code = cubin_with_room(target, kernel, (end + len(epilogue)) * INSTRUCTION_BYTES)
        _encode_into(code, 0, prologue, target)
        _encode_into(code, end, epilogue, target)
        words = code.view(np.uint64).reshape(-1, 2)[start:end]

        self.arch = target.name
        self.name = name
        self.cubin = cubin.data
        self.registers = allocation.registers
        self.spill_bytes = allocation.frame_bytes
        self.instructions = end + 1
        self._codes = codes
        self._constants = _emit_all(allocation, sources, machine, words)
        self._immediates = _immediates(words, machine)

    def set_weights(self, constants: ArrayLike, values: ArrayLike) -> None:
        """Give new values to f32 constants of the graph, wherever the code holds them."""
        indices, numbers = np.asarray(constants), np.asarray(values)
        if indices.size and indices.dtype.kind not in "iu":
            raise CompileError(f"constants go by their indices, not by {indices.dtype} numbers")
        if numbers.dtype.kind not in "fiu":
            raise CompileError(f"weights must be real numbers, not {numbers.dtype}")
        try:
            bits = np.broadcast_to(numbers.astype(np.float32), indices.shape).view(np.uint32)
        except ValueError:
            raise CompileError(f"{numbers.shape} values for {indices.shape} constants") from None
        indices, count = indices.ravel().astype(np.int64), len(self._codes)
        wrong = (indices < 0) | (indices >= count)
        if not wrong.any():
            wrong = self._codes[indices] != CONSTANT_F32
        if wrong.any():
            raise CompileError(f"operation {indices[wrong.argmax()]} is not an f32 constant")

        # One more entry than operations, for NO_CONSTANT to index.
        changed, table = np.zeros(count - NO_CONSTANT, bool), np.empty(count, np.uint32)
        changed[indices], table[indices] = True, bits.ravel()
        places = np.flatnonzero(changed[self._constants])
        self._immediates[places] = table[self._constants[places]]


def _register_limit(max_registers: int | None) -> int:
    if max_registers is None:
        return MAX_REGISTERS
    if not isinstance(max_registers, int | np.integer) or max_registers < LEAST_REGISTERS:
        raise CompileError(f"max_registers must be {LEAST_REGISTERS} or more: {max_registers!r}")
    return min(int(max_registers), MAX_REGISTERS)


def _prologue(target: Target, frame_bytes: int) -> list[Instr]:
    instrs = []
    if frame_bytes:
        top, size = Const(DRIVER_BANK, target.stack_pointer_at), Imm(-frame_bytes & 0xFFFFFFFF)
        instrs += [
            Instr("LDC", (), [STACK_POINTER], [top, RZ], control=Control(MAX_STALL, True, write=0)),
            Instr("IADD3", (), [STACK_POINTER, PT, PT], [STACK_POINTER, size, RZ], control=_SETTLE),
        ]
    if target.descriptor_at is not None:
        descriptor = Const(DRIVER_BANK, target.descriptor_at)
        instrs.append(Instr("ULDC", ("64",), [_DESCRIPTOR], [descriptor], control=_SETTLE))
    return instrs


def _encode_into(code: Array, position: int, instrs: list[Instr], target: Target) -> None:
    codec = codec_for(target)
    for index, instr in enumerate(instrs, position):
        at = index * INSTRUCTION_BYTES
        word = codec.encode(instr, at).to_bytes(INSTRUCTION_BYTES, "little")
        code[at : at + INSTRUCTION_BYTES] = memoryview(word)


def _emit_all(allocation: Allocation, sources: Array, machine: Machine, words: Array) -> Array:
    """Encode the chunks on all cores. Returns the constant that each instruction holds."""
    constants = np.empty(len(words), np.int32)

    def work(chunk: Array, start: int) -> None:
        part = slice(start, start + len(chunk))
        emit(chunk, sources, machine, words[part], constants[part])

    starts = accumulate(map(len, allocation.chunks), initial=0)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(work, allocation.chunks, starts))
    return constants


def _immediates(words: Array, machine: Machine) -> Array:
    """A view of the 32 bits of each word that hold its immediate, if it has one."""
    multiplier = int(machine.forms[machine.choices[CONSTANT_F32, UNFOLDED]]["number_multiplier"])
    return words.view(np.uint32)[:, multiplier.bit_length() // 32]
