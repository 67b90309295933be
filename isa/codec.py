"""Instructions to 128-bit words and text, and back, all driven by the table in `forms`.

To encode, the operation, its modifiers and the shapes of its operands pick a layout, and each field
adds its bits. To decode, the opcode and modifier bits pick a layout, which must account for every
bit of the word. A word that no layout accounts for, or whose registers are misaligned or overlap
where they must not, becomes a `raw` instruction that holds it. So `encode(decode(word))` is always
`word`. Both choices are remembered, which makes them quick.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from operator import attrgetter
from typing import Final

from gass.errors import CompileError
from gass.isa.fields import (
    Choice,
    Field,
    Misfit,
    Mods,
    Overlap,
    Register,
    Value,
    natural_alignment,
    ones,
)
from gass.isa.form import Form, read_mods, spell
from gass.isa.forms import FORMS
from gass.isa.instruction import INSTRUCTION_BYTES, Control, Instr
from gass.isa.layout import CONTROL_MASK, RAW, Layout, Memo, decode_control, encode_control
from gass.isa.operands import Const, Imm, Label, Name, Operand, Ref, Reg
from gass.isa.printer import format_instr
from gass.isa.target import Target

__all__ = ["RAW", "Codec", "codec_for"]

_OPCODE: Final = ones(0, 12)
_OPERATION: Final = ones(0, 9)
_GUARD: Final = ones(12, 4)
_ALWAYS: Final = 7 << 12
_NO_CONTROL: Final = Control()
_kind: Final = attrgetter("kind")


def _shape(operand: Operand) -> Hashable:
    """All that `Field.admits` may ask of an operand."""
    if type(operand) is Reg:
        return operand if operand.fixed else operand.kind
    if type(operand) is Ref:
        return (
            operand.regs[0].fixed,
            operand.neg,
            operand.abs,
            operand.select,
            *map(_kind, operand.regs),
        )
    if type(operand) is Const:
        return operand.neg, operand.abs, operand.select
    return operand if type(operand) is Name else type(operand).__name__


class Codec:
    """The instruction set of one target. Get it from `codec_for`."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.forms = [form for form in FORMS if form.exists_on(target)]
        self._by_op: dict[str, list[Form]] = {}
        self._by_operation: dict[int, list[Form]] = {}
        for form in self.forms:
            self._by_op.setdefault(form.op, []).append(form)
            self._by_operation.setdefault(form.opcode & _OPERATION, []).append(form)
        self.protecting_ops = frozenset(
            form.op
            for form in self.forms
            if any(type(src) is Register and src.overlap != "any" for src in form.srcs)
        )
        """No other operation has `protected_sources`."""
        self._choices = Memo[Form, list[Choice]](lambda form: form.choices(target))
        self._variants = Memo[Form, list[tuple[int, list[Field]]]](lambda f: list(f.variants()))
        self._by_name = Memo(self._layouts_named)
        self._by_shape: dict[Hashable, list[Layout]] = {}
        self._alignments = Memo(self._alignment)
        self._widths = Memo(self._width)
        self._modifier_masks = Memo(self._modifier_mask)
        self._by_bits = Memo(self._layouts_with_bits)

    def has(self, op: str) -> bool:
        return op in self._by_op

    def layouts(self, op: str, mods: Mods) -> list[Layout]:
        """Every layout of `op.mods`."""
        return self._by_name[op, mods]

    def accepts(self, instr: Instr) -> bool:
        """Whether `instr` can be encoded, once it has registers and its labels have addresses."""
        return self._layout(instr) is not None

    def slots(self, instr: Instr) -> tuple[int, ...]:
        """Each source's bit in `Control.reuse`, or 0 if it has none."""
        layout = self._layout(instr)
        return layout.slots if layout else (0,) * len(instr.srcs)

    def alignment(self, instr: Instr, regs: Sequence[Reg]) -> int:
        """These registers, which are an operand of `instr`, start at a multiple of the result."""
        return self._alignments[instr.op, instr.mods, regs[0].kind, len(regs)]

    def source_width(self, instr: Instr, position: int) -> int:
        """How many registers this source of `instr` spans, or would if it were in registers."""
        return self._widths[instr.op, instr.mods, position]

    def protected_sources(self, instr: Instr, overlap: Overlap) -> list[tuple[Reg, ...]]:
        """The registers of each source that a result may overlap only in this way."""
        if instr.op not in self.protecting_ops or not (layout := self._layout(instr)):
            return []
        operands = instr.defs + instr.srcs
        chosen = (operands[at].regs for at, field in layout.protected if field.overlap == overlap)
        return [regs for regs in chosen if not regs[0].fixed]

    def encode(self, instr: Instr, address: int = 0) -> int:
        """The word for `instr` at `address`. With no control code, it gets `Control()`."""
        try:
            if instr.op == RAW:
                return _encode_raw(instr)
            layout = self._layout(instr) or self._refuse(instr)
            control = instr.control or _NO_CONTROL
            word = layout.fixed | encode_control(control)
            layout.check_control(control)
            word |= _ALWAYS if instr.guard is None else layout.guard_encoder[instr.guard]
            for encoder, operand in zip(layout.encoders, instr.defs + instr.srcs):
                word |= encoder[operand]
            if layout.protected:  # the encoders have checked the rest
                layout.check_registers(instr.defs + instr.srcs)
            if layout.distance:
                word |= layout.distance.reach(instr.srcs[-1], address)
        except Misfit as misfit:
            raise CompileError(f"cannot encode {instr.name}: {misfit}") from None
        return word

    def decode(self, word: int, address: int = 0) -> Instr:
        """The instruction at `address`. A label is named after its address, in hexadecimal."""
        if found := self.read(word, address):
            layout, instr = found
            try:
                if layout.tuples:
                    layout.check_registers(instr.defs + instr.srcs)
                return instr
            except Misfit:
                pass
        return Instr(RAW, srcs=[Imm(word)], control=decode_control(word))

    def read(self, word: int, address: int = 0) -> tuple[Layout, Instr] | None:
        """What a word spells, whether or not the machine allows its choice of registers."""
        control = decode_control(word)
        for layout in self._by_bits[word & self._modifier_masks[word & _OPCODE]]:
            if control is None or word & layout.fixed_mask != layout.fixed:
                continue
            try:
                layout.check_control(control)
                operands = [decoder[word & mask] for mask, decoder in layout.decoders]
            except Misfit:
                continue
            if layout.distance:
                place = layout.distance.place(word, address)
                operands.append(Label(hex(place), place))
            guard = None if word & _GUARD == _ALWAYS else layout.guard_decoder[word & _GUARD]
            defs, srcs = operands[: layout.def_count], operands[layout.def_count :]
            return layout, Instr(layout.form.op, layout.mods, defs, srcs, guard, control=control)
        return None

    def violation(self, raw: Instr) -> str | None:
        """The constraint on its operands that a word breaks, if that is why it is `raw`."""
        if found := self.read(_raw_word(raw)):
            layout, instr = found
            try:
                layout.check_registers(instr.defs + instr.srcs)
            except Misfit as misfit:
                return f"in {format_instr(instr, layout, False, None)}, {misfit}"
        return None

    def decode_all(self, code: bytes) -> list[Instr]:
        """The instructions of a code section. Those that name one address share its label."""
        if len(code) % INSTRUCTION_BYTES:
            raise CompileError(f"{len(code)} bytes of code are not a whole number of instructions")
        instrs = []
        labels: dict[int, Label] = {}
        for at in range(0, len(code), INSTRUCTION_BYTES):
            instr = self.decode(int.from_bytes(code[at : at + INSTRUCTION_BYTES], "little"), at)
            if instr.srcs and type(label := instr.srcs[-1]) is Label:
                instr.srcs[-1] = labels.setdefault(label.address, label)
            instrs.append(instr)
        return instrs

    def format(self, instr: Instr, complete: bool = False, address: int | None = None) -> str:
        """nvdisasm's text, or if `complete`, text from which `parse` restores all of `instr`.

        nvdisasm shows the label of BRX as a distance. So does this, given the `address`.
        """
        if instr.op == RAW:
            return f"{RAW} {_raw_word(instr):#034x}"
        try:
            layout = self._layout(instr) or self._refuse(instr)
        except Misfit as misfit:
            raise CompileError(f"cannot print {instr.name}: {misfit}") from None
        return format_instr(instr, layout, complete, address)

    def parse(self, text: str, resolve: Callable[[str], Operand | None] | None = None) -> Instr:
        """The instruction that `text` spells, or a `parser.ParseError` with a column.

        `resolve` gives the operand for a name that isn't the machine's, or None if it has none.
        The result has a control code only if the text has `.reuse`.
        """
        from gass.isa.parser import parse_instr  # a compile never needs it

        return parse_instr(text, self, resolve)

    def _layouts_named(self, name: tuple[str, Mods]) -> list[Layout]:
        op, mods = name
        return [
            Layout(form, mods, fixed | bits, srcs)
            for form in self._by_op.get(op, ())
            if (bits := spell(self._choices[form], mods)) is not None
            for fixed, srcs in self._variants[form]
        ]

    def _alignment(self, key: tuple[str, Mods, str, int]) -> int:
        op, mods, file, count = key
        fields = (field for layout in self.layouts(op, mods) for field in layout.fields)
        fitting = (f for f in fields if type(f) is Register and (f.file, f.count) == (file, count))
        return max((field.alignment for field in fitting), default=natural_alignment(count))

    def _width(self, key: tuple[str, Mods, int]) -> int:
        op, mods, position = key
        for layout in self.layouts(op, mods):
            for field in layout.fields[layout.def_count + position :][:1]:
                if isinstance(field, Value):
                    return field.count
        return 1

    def _shaped(self, instr: Instr) -> list[Layout]:
        """The layouts that admit the shapes of the instruction's operands."""
        guard = instr.guard
        shapes: list[Hashable] = [instr.op, instr.mods, len(instr.defs), guard and _shape(guard)]
        for operand in instr.defs + instr.srcs:
            if type(operand) is Reg:  # most are, so spare them the call
                shapes.append(operand if operand.fixed else operand.kind)
            else:
                shapes.append(_shape(operand))
        layouts = self._by_shape.get(key := tuple(shapes))
        if layouts is None:
            layouts = self._by_shape[key] = [
                layout
                for layout in self.layouts(instr.op, instr.mods)
                if layout.admits(instr.defs, instr.srcs)
                and (guard is None or layout.guard.admits(guard))
            ]
        return layouts

    def _layout(self, instr: Instr) -> Layout | None:
        for layout in self._shaped(instr):
            if layout.ranged or layout.tied:
                try:
                    layout.check_values(instr.srcs)
                except Misfit:
                    continue
            return layout
        return None

    def _refuse(self, instr: Instr) -> Layout:
        """Raise the most exact reason why `instr` has no layout."""
        if not self.has(instr.op):
            raise Misfit(f"{self.target.name} has no such operation")
        if not self.layouts(instr.op, instr.mods):
            raise Misfit(f"{self.target.name} has no form with these modifiers")
        for layout in self._shaped(instr):
            layout.check_values(instr.srcs)
        raise Misfit(f"no form on {self.target.name} takes the operands of {instr!r}")

    def _modifier_mask(self, opcode: int) -> int:
        """The bits that decide which layouts a word with this opcode may have."""
        mask = _OPCODE
        for form in self._by_operation.get(opcode & _OPERATION, ()):
            if any(fixed & _OPCODE == opcode for fixed, _ in self._variants[form]):
                for one in self._choices[form]:
                    mask |= one.mask
        return mask

    def _layouts_with_bits(self, bits: int) -> list[Layout]:
        layouts = []
        for form in self._by_operation.get(bits & _OPERATION, ()):
            mods = read_mods(self._choices[form], bits)
            if mods is not None:
                layouts += [
                    layout
                    for layout in self.layouts(form.op, mods)
                    if layout.form is form and layout.fixed & _OPCODE == bits & _OPCODE
                ]
        return layouts


def _raw_word(instr: Instr) -> int:
    word = instr.srcs[0] if len(instr.srcs) == 1 else None
    if not isinstance(word, Imm) or word.value >> 8 * INSTRUCTION_BYTES:
        raise CompileError("a raw instruction holds one 128-bit number")
    return word.value


def _encode_raw(instr: Instr) -> int:
    word = _raw_word(instr)
    return word if instr.control is None else word & ~CONTROL_MASK | encode_control(instr.control)


@cache
def codec_for(target: Target) -> Codec:
    return Codec(target)
