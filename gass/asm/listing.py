"""An image as SASS text, from which the assembler makes the same code again.

The text is meant to be edited, so every code offset that can be recognised becomes a label: those
in branches, in jump tables, and in the moves that give a call its return address.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final

from gass.asm.spelling import VERSION, spell_control, spell_symbol
from gass.cubin.container import pack_words, unpack_words
from gass.cubin.image import ADDRESS_BYTES, Image, Kernel
from gass.ir.function import Variable
from gass.isa.codec import Codec, codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import Imm, Label
from gass.isa.queries import is_indirect_call, loads_number

_INDENT: Final = "    "
_CONTROL_COLUMN: Final = 60
_WORDS_A_ROW: Final = 8
_CALL_SETUP_INSTRUCTIONS: Final = 64
"""How many instructions before a call its return address may be loaded."""


def disassemble(
    image: Image,
    lines: Mapping[str, Sequence[int | str | None]] | None = None,
    warn: Callable[[str], None] | None = None,
) -> str:
    """`lines` gives, for a kernel's name, the source line of each instruction, where it is known.

    `warn` hears of the instructions that gass does not know, which are listed as raw words.
    """
    text = [f".sass {VERSION}", f".target {image.target.name}"]
    for name, variable in image.variables.items():
        text += ["", *_variable(variable, image.constant_offsets.get(name))]
    if image.addresses:
        text.append("")
    for slot, name in enumerate(image.addresses):
        directive = ".address" if name in image.variables else ".extern"
        text.append(f"{directive} {spell_symbol(name)}  // c[0x4][{slot * ADDRESS_BYTES:#x}]")
    for name, kernel in image.kernels.items():
        code = _Code(kernel, codec_for(image.target))
        text += ["", *_header(kernel), *code.literals(), ""]
        text += code.text((lines or {}).get(name, ()))
        raw = [at for at, instr in code.instrs.items() if instr.opcode.is_raw]
        if raw and warn:
            warn(f"{name}: {len(raw)} unknown instructions kept as raw words, from {raw[0]:#x}")
    return "\n".join(text) + "\n"


def _variable(variable: Variable, offset: int | None) -> Iterator[str]:
    name, place = spell_symbol(variable.name), "" if offset is None else f" offset={offset:#x}"
    place += " managed=1" * variable.managed
    yield f".{variable.space} {name} size={variable.size} align={variable.align}{place}"
    held = [(*pointer, ADDRESS_BYTES, "") for pointer in variable.pointers]
    held += [(at, to, addend, 1, f" byte={n}") for at, to, addend, n, _ in variable.address_bytes]
    data, done = (variable.data or b"").ljust(variable.size * bool(held), b"\0"), 0
    for at, pointee, addend, size, part in sorted(held):
        yield from _data(data[done:at])
        yield f"{_INDENT}.pointer {spell_symbol(pointee)}{f' offset={addend}' * bool(addend)}{part}"
        done = at + size
    yield from _data(data[done:])


def _data(data: bytes, labels: Mapping[int, str] | None = None) -> Iterator[str]:
    """`labels` names the words, by their index, that are code offsets."""
    whole = len(data) - len(data) % 4
    names = labels or {}
    words = [names.get(i) or f"{word:#010x}" for i, word in enumerate(unpack_words(data[:whole]))]
    for start in range(0, len(words), _WORDS_A_ROW):
        yield f"{_INDENT}.u32 {', '.join(words[start : start + _WORDS_A_ROW])}"
    if whole < len(data):
        yield f"{_INDENT}.u8 {', '.join(f'{byte:#04x}' for byte in data[whole:])}"


def _header(kernel: Kernel) -> Iterator[str]:
    yield f".kernel {spell_symbol(kernel.name)}"
    for index, param in enumerate(kernel.params):
        yield f".param arg{index} size={param.size} offset={param.offset:#x}"
    settings = {
        "registers": kernel.registers,
        "shared": kernel.shared_bytes,
        "stack": kernel.stack_bytes,
        "barriers": kernel.barriers,
        "max_registers": kernel.max_registers,
        "max_threads": ", ".join(map(str, kernel.max_threads or ())),
        "required_threads": ", ".join(map(str, kernel.required_threads or ())),
    }
    yield from (f".{name} {value}" for name, value in settings.items() if value)
    for format, code, payload in kernel.attributes:
        yield f".attribute {code:#04x} format={format}" + f" data={payload.hex()}" * bool(payload)


class _Code:
    """A kernel's instructions, by offset, with names for the places that are referred to."""

    def __init__(self, kernel: Kernel, codec: Codec) -> None:
        self.kernel, self.codec = kernel, codec
        decoded = codec.decode_all(kernel.code)
        self.instrs = {i * INSTRUCTION_BYTES: instr for i, instr in enumerate(decoded)}
        self.loaded_offsets = _loaded_offsets(self.instrs)
        labels = [src for instr in decoded for src in instr.srcs[-1:] if isinstance(src, Label)]
        places = {label.address for label in labels} | set(self.loaded_offsets.values())
        places.update(*kernel.branch_targets.values())
        inside = sorted(places & self.instrs.keys())
        self.names = {at: f".L_x_{number}" for number, at in enumerate(inside)}
        for label in labels:
            label.name = self.names.get(label.address, label.name)

    def literals(self) -> Iterator[str]:
        bank = self.kernel.constants
        labels: dict[int, str] = {}
        for targets in self.kernel.branch_targets.values():
            table = pack_words(*targets)
            for at in range(0, len(bank), 4):
                if bank.startswith(table, at):
                    labels |= {at // 4 + i: self.names[to] for i, to in enumerate(targets)}
        if bank:
            yield ".literals"
            yield from _data(bank, labels)

    def text(self, lines: Sequence[int | str | None]) -> Iterator[str]:
        # A function's address may sit anywhere in data, where no one can recognise it.
        pinned = any(is_indirect_call(instr) for instr in self.instrs.values())
        shown = None
        for index, (at, instr) in enumerate(self.instrs.items()):
            if at in self.kernel.subroutines:
                name = spell_symbol(self.kernel.subroutines[at])
                yield f"\n.subroutine {name}" + f" offset={at:#x}" * pinned
            if at in self.names:
                yield f"{self.names[at]}:"
            if index < len(lines) and lines[index] and lines[index] != shown:
                shown = lines[index]
                yield f"{_INDENT}// line {' '.join(str(shown).split())}"
            yield self._line(at, instr)

    def _line(self, at: int, instr: Instr) -> str:
        notes = []
        if not instr.opcode.is_raw and instr.control is not None:
            notes.append(spell_control(instr.control))
        if at in self.loaded_offsets:
            notes.append(f"offset_of={self.names[self.loaded_offsets[at]]}")
        if targets := self.kernel.branch_targets.get(at):
            notes.append(f"targets={','.join(self.names[target] for target in targets)}")
        spelled = f"{self.codec.format(instr, complete=True)} ;"
        return f"{_INDENT}/*{at:04x}*/  {spelled:<{_CONTROL_COLUMN}} {' '.join(notes)}".rstrip()


def _loaded_offsets(instrs: dict[int, Instr]) -> dict[int, int]:
    """The moves that load a call's return address, each with the offset that it loads.

    Before sm_90, an absolute call also loads the offset of its LEPC, to subtract it.
    """
    loads = {}
    for call, instr in instrs.items():
        if not instr.opcode.is_call or call + INSTRUCTION_BYTES not in instrs:
            continue
        before = range(call - INSTRUCTION_BYTES, -1, -INSTRUCTION_BYTES)[:_CALL_SETUP_INSTRUCTIONS]
        wanted = [call + INSTRUCTION_BYTES]
        if "ABS" in instr.mods:
            wanted += [at for at in before if instrs[at].opcode.reads_pc][:1]
        for offset in wanted:
            moves = (at for at in before if loads_number(instrs[at]))
            if (at := next((m for m in moves if Imm(offset) in instrs[m].srcs), None)) is not None:
                loads[at] = offset
    return loads
