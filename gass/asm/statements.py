"""The second pass over a kernel: parse each instruction, with the notes after its semicolon."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Final

from gass.asm.cursor import LineCursor
from gass.asm.directives import NAME, KernelText, Named, words_at
from gass.asm.expressions import evaluate
from gass.asm.source import AssemblyError, Line
from gass.asm.spelling import SYMBOL
from gass.cubin.image import ADDRESS_BYTES, Image
from gass.ir.function import Block
from gass.isa.attributes import STATEMENT, VOLATILE
from gass.isa.codec import codec_for
from gass.isa.cursor import ParseError
from gass.isa.instruction import MAX_STALL, SCOREBOARDS, Control, Instr
from gass.isa.operands import Const, Imm, Label, Name, Operand, ref
from gass.isa.queries import loads_number, source
from gass.isa.target import ADDRESS_BANK, DATA_BANK, DRIVER_BANK, Target

_INDEXED: Final = re.compile(rf"(?<![\w.$])(?!(?:c|g?desc)\[)({NAME})\[", re.ASCII)
_PART: Final = re.compile(r"(.+)\[(\d+)(?::(\d+))?\]")
_CHANGING: Final = re.compile(r"SR_(CLOCK|GLOBALTIMER|PM|VIRT)")
_CONTROL_KEYS: Final = ("stall", "wait", "read", "write")


@dataclass(eq=False)
class Statement:
    """An instruction as it was written."""

    line: Line
    at: int
    instr: Instr
    reuse: int = 0
    """Flags that the author gave while leaving the rest of the control code to gass."""
    offset_of: Block | None = None
    """The label whose offset replaces the instruction's immediate."""
    targets: list[Block] = field(default_factory=list)

    def error(self, message: str) -> AssemblyError:
        return self.line.error(message, self.at)


class Statements:
    """Fills a kernel's blocks, and can trace an instruction back to its line after any pass."""

    def __init__(self, text: KernelText, image: Image) -> None:
        self.text = text
        self.all: list[Statement] = []
        self._image = image
        self._codec = codec_for(image.target)
        self._built_in = _built_in_names(image.target)
        blocks = text.function.blocks
        for line, item in text.body:
            if isinstance(item, Block):
                blocks.append(item)
                continue
            statement = self._statement(line, item)
            statement.instr.set(STATEMENT, len(self.all))
            if _is_volatile(statement.instr):
                statement.instr.mark(VOLATILE)
            self.all.append(statement)
            blocks[-1].instrs.append(statement.instr)

    def of(self, instr: Instr) -> Statement | None:
        """None for an instruction that a pass added."""
        index = instr.get(STATEMENT)
        return None if index is None else self.all[index]

    def error(self, instr: Instr, message: str) -> AssemblyError:
        return (self.of(instr) or self.text.line).error(message)

    def _statement(self, line: Line, at: int) -> Statement:
        line = self._with_indices_evaluated(line)
        end = line.text.index(";") if ";" in line.text else len(line.text)
        try:
            instr = self._codec.parse(" " * at + line.text[at:end], self._resolve)
        except ParseError as error:
            raise line.error(error.reason, error.column - 1) from None
        for label in instr.srcs:
            if type(label) is Label and label.name != hex(label.address):
                self.text.label(label.name, line, line.text.find(label.name, at))
        if len(set(written := instr.written())) < len(written) and written[0].virtual:
            raise line.error("this writes one register twice", at)
        statement = Statement(line, at, instr, instr.control.reuse if instr.control else 0)
        instr.control = self._notes(statement, LineCursor(line, end + 1))
        if instr.control is not None:
            instr.control.reuse, statement.reuse = statement.reuse, 0
        elif instr.opcode.is_raw and isinstance(word := source(instr, "word"), Imm):
            instr.control = self._codec.decode(word.value).control
        return statement

    def _notes(self, statement: Statement, cursor: LineCursor) -> Control | None:
        def board() -> int:
            return cursor.integer(0, SCOREBOARDS - 1)

        def label() -> Block:
            return self.text.label(cursor.expect(SYMBOL.pattern, "a label"), line, cursor.last)

        control, given, line, instr = Control(), set(), statement.line, statement.instr
        for key in cursor.keys([*_CONTROL_KEYS, "offset_of", "targets"], ["yield"]):
            given.add(key)
            match key:
                case "stall":
                    control.stall = cursor.integer(0, MAX_STALL)
                case "yield":
                    control.yields = True
                case "wait":
                    control.wait = sum({1 << number for number in cursor.several(board)})
                case "read" | "write":
                    setattr(control, key, board())
                case "offset_of":
                    statement.offset_of = label()
                    if not loads_number(instr):
                        raise cursor.error("offset_of= belongs on a MOV of an immediate")
                case "targets":
                    statement.targets = cursor.several(label)
                    if not instr.opcode.is_indirect:
                        raise cursor.error("targets= belongs on a BRX")
        per_lane = instr.opcode.is_indirect and source(instr, "address").regs[0].kind == "R"
        if per_lane and not statement.targets:
            raise statement.error("a BRX needs targets=, the labels that it may jump to")
        if "stall" in given:
            return control
        if given & {*_CONTROL_KEYS, "yield"}:
            raise cursor.error("a control code is given whole or not at all: this lacks stall=")
        return None

    def _with_indices_evaluated(self, line: Line) -> Line:
        """`acc[8*1+2]` becomes `acc[10]`, and is checked against the size of `acc`."""

        def change(match: re.Match[str]) -> tuple[str, int] | None:
            if (named := self._lookup(match[1])) is None:
                raise line.error(f"unknown name '{match[1]}'", match.start())
            start, end = match.end(), line.closing(match.end() - 1)
            colon = line.text.find(":", start, end)
            first = evaluate(line, start, end if colon < 0 else colon, {})
            stop = first + 1 if colon < 0 else evaluate(line, colon + 1, end, {})
            part = f"{match[1]}[{first}]" if colon < 0 else f"{match[1]}[{first}:{stop}]"
            if not 0 <= first < stop <= len(named.words):
                size = len(named.words)
                raise line.error(f"{part} is not within {match[1]}[0:{size}]", match.start())
            return part, end + 1

        return line.rewritten(_INDEXED, change)

    def _resolve(self, name: str) -> Operand | None:
        if name in self.text.labels:
            return self.text.labels[name]
        part = _PART.fullmatch(name)
        if (named := self._lookup(part[1] if part else name)) is None:
            return None
        words = named.words
        if part:
            words = words[int(part[2]) : int(part[3] or int(part[2]) + 1)]
        # A constant is as wide as its place in the instruction.
        return words[0] if type(words[0]) is Const else ref(r for w in words for r in w.regs)

    def _lookup(self, name: str) -> Named | None:
        image = self._image
        if name in self.text.names:
            return self.text.names[name]
        if name in image.constant_offsets:
            return words_at(DATA_BANK, image.constant_offsets[name], image.variables[name].size)
        if name in image.variables and name not in image.addresses:
            image.addresses.append(name)
        if name in image.addresses:
            slot = image.addresses.index(name)
            return words_at(ADDRESS_BANK, slot * ADDRESS_BYTES, ADDRESS_BYTES)
        return self._built_in.get(name)


def _is_volatile(instr: Instr) -> bool:
    """Whether it reads something that changes by itself, and so must not move or be repeated."""
    names = (src.name for src in instr.srcs if isinstance(src, Name))
    return "STRONG" in instr.mods or "MMIO" in instr.mods or any(map(_CHANGING.match, names))


def _built_in_names(target: Target) -> dict[str, Named]:
    """What the driver puts in constant bank 0, at offsets that differ between targets."""
    places = {
        "BLOCK_DIM": (target.block_dim_at, 12),
        "GRID_DIM": (target.grid_dim_at, 12),
        "STACK_TOP": (target.stack_pointer_at, 4),
        "DYNAMIC_SHARED_SIZE": (target.dynamic_shared_size_at, 4),
        "DESCRIPTOR": (target.descriptor_at, 8),
    }
    return {
        n: words_at(DRIVER_BANK, at, size) for n, (at, size) in places.items() if at is not None
    }
