"""The first pass over a file: act on its directives, and collect each kernel's labels and lines.

Instructions are parsed afterwards, in `statements`, when every name is known.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Final

from gass.asm.cursor import INTEGER, LineCursor
from gass.asm.source import Line
from gass.asm.spelling import PREDEFINED, SYMBOL, VERSION
from gass.cubin.container import INLINE_BYTES, MANAGED_CODES, Format
from gass.cubin.image import ADDRESS_BYTES, Image, Kernel
from gass.errors import CompileError
from gass.ir.function import AddressByte, Block, Function, Parameter, Space, Variable
from gass.isa.operands import FILE_SIZES, Const, Operand, Reg, physical
from gass.isa.target import DRIVER_BANK, MAX_BLOCK_THREADS, MAX_REGISTERS, TARGETS, Target
from gass.limits import ALIGNMENT, DATA_BYTES, VARIABLE_BYTES

NAME: Final = r"[A-Za-z_]\w*"
_LABEL: Final = rf"{SYMBOL.pattern}(?=\s*:)"
_RESERVED: Final = re.compile(
    r"(U?[RP]|B|SB)\d+|U?(RZ|PT|PR)|SRZ|SR_\w+|gsb0|c|g?desc|INF|[QS]NAN", re.ASCII
)
_INTEGER_BYTES: Final = {"u8": 1, "u16": 2, "u32": 4, "u64": 8}
_FLOAT_FORMATS: Final = {"f16": "<e", "f32": "<f", "f64": "<d"}


@dataclass(frozen=True, slots=True)
class Named:
    """What a name stands for: an operand for each of its 32-bit words."""

    words: tuple[Operand, ...]


@dataclass(eq=False)
class KernelText:
    """A kernel as it was written. Its blocks are empty until `statements` fills them."""

    line: Line
    kernel: Kernel
    function: Function
    names: dict[str, Named] = field(default_factory=dict)
    param_names: list[str] = field(default_factory=list)
    labels: dict[str, Block] = field(default_factory=dict)
    body: list[tuple[Line, int | Block]] = field(default_factory=list)
    """In order: the start of each block, and each instruction by where it starts in its line."""
    scheduled: list[Block] = field(default_factory=list)
    """The blocks that were marked with `.schedule`."""
    subroutines: list[tuple[Line, str, Block, int | None]] = field(default_factory=list)
    """Each with its name, its entry, and the offset at which it must stay, if any."""
    literals: bytearray = field(default_factory=bytearray)
    table_entries: list[tuple[Line, int, str, int]] = field(default_factory=list)
    """The labels in `literals`: where each is written, its name, and its offset in the bank."""
    registers_line: Line | None = None

    def label(self, name: str, line: Line, at: int) -> Block:
        if name not in self.labels:
            raise line.error(f"there is no label '{name}'", at)
        return self.labels[name]


def words_at(bank: int, offset: int, size: int) -> Named:
    return Named(tuple(Const(bank, offset + at) for at in range(0, max(size, 1), 4)))


class Directives:
    def __init__(self, arch: str | None, constants: dict[str, int]) -> None:
        self.kernels: list[KernelText] = []
        self._arch = arch
        self._constants = constants
        self._symbols: set[str] = set()
        self._uses: list[tuple[Line, int, str]] = []
        self._text: KernelText | None = None
        self._region: Line | None = None
        # What the data directives add to: a variable's contents, or else a kernel's literals.
        self._variable: Variable | None = None
        self._data: bytearray | None = None
        self._contents: dict[str, bytearray] = {}

        self._in_module: dict[str, Callable[[LineCursor], None]] = {
            "kernel": self._kernel,
            "global": partial(self._declare_variable, "global"),
            "constant": partial(self._declare_variable, "constant"),
            "address": self._address,
            "extern": self._extern,
            "pointer": self._pointer,
            "zero": self._zeros,
            **{name: partial(self._integers, size) for name, size in _INTEGER_BYTES.items()},
            **{name: partial(self._floats, form) for name, form in _FLOAT_FORMATS.items()},
        }
        self._in_kernel: dict[str, Callable[[KernelText, LineCursor], None]] = {
            "param": self._param,
            "reg": partial(self._registers, "R"),
            "pred": partial(self._registers, "P"),
            "ureg": partial(self._registers, "UR"),
            "upred": partial(self._registers, "UP"),
            "attribute": _attribute,
            "literals": self._literals,
            "subroutine": self._subroutine,
            "schedule": self._schedule,
            "endschedule": self._end_schedule,
            "registers": _register_count,
            "min_blocks": _min_blocks,
            "max_threads": partial(_threads, "max_threads"),
            "required_threads": partial(_threads, "required_threads"),
            "max_registers": partial(_count, "max_registers", MAX_REGISTERS),
            "barriers": partial(_count, "barriers", 16),
        }

    def read(self, lines: Iterable[Line], file: str) -> Image:
        rest = iter(lines)
        version = LineCursor(next(rest, Line(file, 1, "")))
        _version(version)
        target = self._target(LineCursor(next(rest, Line(file, version.line.number + 1, ""))))
        self.image = Image(target)
        self._constants |= {name: getattr(target, fact) for name, fact in PREDEFINED.items()}
        self._in_kernel["shared"] = partial(_count, "shared_bytes", target.max_shared_per_block)
        self._in_kernel["stack"] = partial(_count, "stack_bytes", target.max_local_bytes)
        for line in rest:
            self._line(LineCursor(line))
        self._leave_kernel()
        if not self.kernels and not self.image.variables:
            raise CompileError(f"{file}: there is no .kernel")
        for line, at, name in self._uses:
            if name not in self.image.variables:
                raise line.error(f"there is no variable '{name}'", at)
        for name, data in self._contents.items():
            variable = self.image.variables[name]
            variable.data = bytes(data) if data else None
        return self.image

    def _target(self, cursor: LineCursor) -> Target:
        cursor.expect(r"\.target\b", "a target, such as `.target sm_86`")
        known = f"(?:{'|'.join(TARGETS)})\\b"
        names = cursor.several(lambda: cursor.expect(known, f"one of {', '.join(TARGETS)}"))
        cursor.finish()
        if self._arch is not None and self._arch not in names:
            raise cursor.line.error(f"this code is for {', '.join(names)}, not {self._arch}")
        return TARGETS[self._arch or names[0]]

    def _line(self, cursor: LineCursor) -> None:
        while name := cursor.take(_LABEL):
            text = self._require_kernel(cursor)
            self._check_new(text, name, cursor)
            text.labels[name] = self._start_block(text, cursor)
            cursor.take(":")
        if cursor.finished():
            return
        if not (name := cursor.take(r"\.\w+")[1:]):
            cursor.take("")
            self._require_kernel(cursor).body.append((cursor.line, cursor.at))
            self._data = None
            return
        if name in self._in_module:
            self._in_module[name](cursor)
        elif name in self._in_kernel:
            self._in_kernel[name](self._require_kernel(cursor), cursor)
        elif name in ("sass", "target"):
            raise cursor.error(f".{name} belongs at the top of the main file only")
        else:
            raise cursor.error(f"unknown directive .{name}")
        cursor.finish()

    # The module

    def _new_symbol(self, cursor: LineCursor) -> str:
        name = cursor.symbol()
        if name in self._symbols:
            raise cursor.error(f"'{name}' is defined twice")
        self._symbols.add(name)
        return name

    def _declare_variable(self, space: Space, cursor: LineCursor) -> None:
        self._leave_kernel()
        name, image = self._new_symbol(cursor), self.image
        room = image.target.max_constant_bytes
        if space == "global":
            options = cursor.options(size=(0, VARIABLE_BYTES), align=(1, ALIGNMENT), managed=(0, 1))
        else:
            options = cursor.options(size=(0, room), align=(1, ALIGNMENT), offset=(0, room))
        size, align = _size_and_alignment(options, cursor)
        if space == "constant":
            taken = [(at, image.variables[n].size) for n, at in image.constant_offsets.items()]
            image.constant_offsets[name] = _place(options, taken, 0, room, cursor)
        self._variable = image.variables[name] = Variable(name, space, size, align)
        self._variable.managed = bool(options.get("managed"))
        self._data = self._contents[name] = bytearray()

    def _used_variable(self, cursor: LineCursor) -> str:
        name = cursor.symbol()
        self._uses.append((cursor.line, cursor.last, name))
        return name

    def _address(self, cursor: LineCursor) -> None:
        self.image.addresses.append(self._used_variable(cursor))

    def _extern(self, cursor: LineCursor) -> None:
        self.image.addresses.append(self._new_symbol(cursor))

    # Data

    def _add(self, cursor: LineCursor, data: bytes) -> int:
        """Returns the offset at which the data went."""
        if self._data is None:
            raise cursor.line.error("data must follow .global, .constant or .literals")
        room = self._variable.size if self._variable else self.image.target.max_constant_bytes
        if len(self._data) + len(data) > min(room, DATA_BYTES):
            raise cursor.error(f"the data does not fit in {min(room, DATA_BYTES)} bytes")
        self._data += data
        return len(self._data) - len(data)

    def _zeros(self, cursor: LineCursor) -> None:
        self._add(cursor, bytes(cursor.integer(0, DATA_BYTES)))

    def _integers(self, size: int, cursor: LineCursor) -> None:
        def one() -> None:
            if size == 4 and self._text and (label := cursor.take(SYMBOL.pattern)):
                offset = self._add(cursor, bytes(size))
                self._text.table_entries.append((cursor.line, cursor.last, label, offset))
                return
            limit = 1 << 8 * size
            value = cursor.integer(-limit // 2, limit - 1)
            self._add(cursor, (value % limit).to_bytes(size, "little"))

        cursor.several(one)

    def _floats(self, form: str, cursor: LineCursor) -> None:
        def one() -> None:
            text = cursor.expect(r"[^\s,]+", "a number")
            try:
                data = struct.pack(form, float(text))
            except (ValueError, OverflowError):
                raise cursor.error(f"{text} is not a value of this type") from None
            self._add(cursor, data)

        cursor.several(one)

    def _pointer(self, cursor: LineCursor) -> None:
        if self._variable is None:
            raise cursor.error("a pointer must follow .global or .constant")
        pointee = self._used_variable(cursor)
        options = cursor.options(offset=(-(1 << 63), (1 << 63) - 1), byte=(0, ADDRESS_BYTES - 1))
        at = self._add(cursor, bytes(1 if "byte" in options else ADDRESS_BYTES))
        pointer = at, pointee, options.get("offset", 0)
        if "byte" in options:
            self._variable.address_bytes.append(AddressByte(*pointer, options["byte"], True))
        else:
            self._variable.pointers.append(pointer)

    # Kernels

    def _kernel(self, cursor: LineCursor) -> None:
        self._leave_kernel()
        name = self._new_symbol(cursor)
        self._text = KernelText(cursor.line, Kernel(name, b"", 0), Function(name, "physical"))
        self.kernels.append(self._text)
        self._start_block(self._text, cursor)

    def _leave_kernel(self) -> None:
        if self._region is not None:
            raise self._region.error("this .schedule has no .endschedule")
        if text := self._text:
            start = self.image.target.params_start(text.kernel.param_bytes)
            for name, param in zip(text.param_names, text.kernel.params):
                text.names[name] = words_at(DRIVER_BANK, start + param.offset, param.size)
        self._text = self._variable = self._data = None

    def _require_kernel(self, cursor: LineCursor) -> KernelText:
        if self._text is None:
            raise cursor.error("this must follow a .kernel")
        return self._text

    def _check_new(self, text: KernelText, name: str, cursor: LineCursor) -> None:
        if _RESERVED.fullmatch(name):
            raise cursor.error(f"'{name}' already has a meaning in SASS")
        if name in text.names or name in text.labels:
            raise cursor.error(f"'{name}' is defined twice")

    def _new_name(self, text: KernelText, cursor: LineCursor) -> str:
        if cursor.take(INTEGER):
            raise cursor.error("expected a name that is not a constant's")
        name = cursor.expect(NAME, "a name")
        self._check_new(text, name, cursor)
        return name

    def _start_block(self, text: KernelText, cursor: LineCursor) -> Block:
        if self._region is not None:
            raise cursor.error("a .schedule region is straight-line code, with no way into it")
        block = text.function.new_block()
        text.body.append((cursor.line, block))
        return block

    def _param(self, text: KernelText, cursor: LineCursor) -> None:
        name, target = self._new_name(text, cursor), self.image.target
        room = target.max_param_bytes
        options = cursor.options(size=(1, room), align=(1, room), offset=(0, room))
        taken = [(param.offset, param.size) for param in text.kernel.params]
        offset, size = _place(options, taken, target.params_at, room, cursor), options["size"]
        text.kernel.params.append(Parameter(offset, size))
        text.param_names.append(name)
        text.names[name] = Named(())  # where the parameters start depends on how large they all are

    def _registers(self, file: str, text: KernelText, cursor: LineCursor) -> None:
        def one() -> None:
            name, count = self._new_name(text, cursor), 1
            if cursor.take(r"\["):
                count = cursor.integer(1, 1 << 12)
                cursor.expect(r"\]", "']'")
            regs: list[Reg]
            if cursor.take("="):
                cursor.expect(rf"{file}(?=[0-9])", f"a register such as {file}0")
                first = cursor.integer(0, FILE_SIZES[file] - count)
                regs = [physical(file, first + index) for index in range(count)]
            else:
                regs = [text.function.new_reg(file) for _ in range(count)]
            text.names[name] = Named(tuple(regs))

        cursor.several(one)

    def _literals(self, text: KernelText, cursor: LineCursor) -> None:
        self._data = text.literals

    def _subroutine(self, text: KernelText, cursor: LineCursor) -> None:
        name = self._new_symbol(cursor)
        offset = cursor.options(offset=(0, 1 << 32)).get("offset")
        text.subroutines.append((cursor.line, name, self._start_block(text, cursor), offset))

    def _schedule(self, text: KernelText, cursor: LineCursor) -> None:
        text.scheduled.append(self._start_block(text, cursor))
        self._region = cursor.line

    def _end_schedule(self, text: KernelText, cursor: LineCursor) -> None:
        if self._region is None:
            raise cursor.error("this .endschedule has no .schedule")
        self._region = None
        self._start_block(text, cursor)


def _version(cursor: LineCursor) -> None:
    cursor.expect(r"\.sass\b", f"the format's version first: `.sass {VERSION}`")
    if (version := cursor.integer(0, 1 << 32)) != VERSION:
        raise cursor.error(f"this is version {version} of the format; gass reads version {VERSION}")
    cursor.finish()


def _size_and_alignment(options: dict[str, int], cursor: LineCursor) -> tuple[int, int]:
    """The default alignment is that of the widest scalar that divides the size."""
    if "size" not in options:
        raise cursor.line.error("expected size=", len(cursor.line.text))
    size = options["size"]
    return size, options.get("align", min(size & -size or 1, 8))


def _place(
    options: dict[str, int], taken: list[tuple[int, int]], base: int, room: int, cursor: LineCursor
) -> int:
    """The given offset, or one after all that is `taken`. It is `base` + offset that aligns."""
    size, align = _size_and_alignment(options, cursor)
    end = max((start + length for start, length in taken), default=0)
    offset = options.get("offset", end + -(base + end) % align)
    for start, length in taken:
        if max(start, offset) < min(start + length, offset + size):
            raise cursor.line.error(f"this overlaps what is at offset {start:#x}")
    if offset + size > room:
        raise cursor.line.error(f"this ends at byte {offset + size}, and there is room for {room}")
    return offset


def _count(attribute: str, most: int, text: KernelText, cursor: LineCursor) -> None:
    setattr(text.kernel, attribute, cursor.integer(0, most))


def _register_count(text: KernelText, cursor: LineCursor) -> None:
    text.kernel.registers, text.registers_line = cursor.integer(0, MAX_REGISTERS), cursor.line


def _min_blocks(text: KernelText, cursor: LineCursor) -> None:
    text.function.min_blocks = cursor.integer(1, 32)


def _threads(attribute: str, text: KernelText, cursor: LineCursor) -> None:
    sizes = cursor.several(lambda: cursor.integer(1, MAX_BLOCK_THREADS))
    if len(sizes) > 3:
        raise cursor.error("a block has at most three dimensions")
    setattr(text.kernel, attribute, (*sizes, 1, 1)[:3])


def _attribute(text: KernelText, cursor: LineCursor) -> None:
    code, format, payload = cursor.integer(0, 0xFF), int(Format.SIZED), b""
    if code in MANAGED_CODES:
        raise cursor.error("gass writes this attribute itself")
    for key in cursor.keys(["format", "data"]):
        if key == "format":
            format = cursor.integer(min(Format), max(Format))
        else:
            payload = bytes.fromhex(cursor.expect(r"(?:[0-9a-fA-F]{2}){1,65532}\b", "hex bytes"))
    if len(payload) != INLINE_BYTES.get(format, len(payload) & ~3):
        raise cursor.error(f"format {format} cannot hold {len(payload)} bytes")
    text.kernel.attributes.append((format, code, payload))
