"""Where a kernel keeps its local variables, and the parameters of its calls.

A `.param` of a call is held as 32-bit registers, and a call copies those of its arguments to those
of the callee's parameters. Only one whose address is taken lives in local memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd

from gass.errors import CompileError
from gass.frontend.emitter import Emitter, i32, width_of
from gass.frontend.ptx.registers import Registers
from gass.frontend.ptx.syntax import Register, Storage, Term
from gass.frontend.ptx.use import Address, fitted
from gass.integers import ceil_div, round_up
from gass.ir.function import Symbol, Variable
from gass.ir.generic import bit_width
from gass.isa.operands import Operand


def word_count(holder: Term) -> int:
    """Of a parameter, a register or a vector of registers."""
    bits = 8 * holder.size if isinstance(holder, Storage) else _bits(_lanes(holder))
    return ceil_div(bits, 32)


def padded(words: Sequence[Operand], holder: Term) -> list[Operand]:
    """With words dropped, or zeros added, to fit."""
    count = word_count(holder)
    return [*words[:count], *[i32(0)] * (count - len(words))]


def _lanes(holder: Term) -> list[Register]:
    members = holder if isinstance(holder, list) else [holder]
    if len(lanes := [each for each in members if isinstance(each, Register)]) < len(members):
        raise CompileError("a call passes only registers, parameters and numbers")
    return lanes


def _bits(lanes: list[Register]) -> int:
    return sum(bit_width(lane.kind) for lane in lanes)


class Frame:
    def __init__(self, emitter: Emitter, registers: Registers) -> None:
        self._e, self._registers = emitter, registers
        self.addresses: dict[Storage, Address] = {}
        """Of the kernel's parameters, and of all that is in local memory."""
        self._words: dict[Storage, list[Register]] = {}

    def address(self, storage: Storage) -> Address:
        if storage not in self.addresses:
            stack, size = self._e.function.stack, 4 * word_count(storage)
            stack.append(Variable(f"stack.{len(stack)}", "local", size, max(storage.align, 4)))
            self.addresses[storage] = Address(Symbol(stack[-1].name, "i32"), 0, "local")
        return self.addresses[storage]

    def in_registers(self, term: Term) -> bool:
        is_parameter = isinstance(term, Storage) and term.space == "param" and not term.exposed
        return is_parameter and term not in self.addresses

    def _held(self, parameter: Storage) -> list[Register]:
        if parameter not in self._words:
            self._words[parameter] = [Register("i32") for _ in range(word_count(parameter))]
        return self._words[parameter]

    # Whole parameters, as words

    def words(self, value: Operand) -> list[Operand]:
        return self._e.unpack(fitted(self._e, value, f"i{round_up(width_of(value), 32)}"), "i32")

    def read(self, holder: Term) -> list[Operand]:
        e, read = self._e, self._registers.read
        if not isinstance(holder, Storage):
            lanes = _lanes(holder)
            return self.words(e.pack([*map(read, lanes)], f"i{_bits(lanes)}"))
        if self.in_registers(holder):
            return [e.bits(read(word)) for word in self._held(holder)]
        return [e.emit("load.local", ["i32"], [at], {"align": 4})[0] for at in self._places(holder)]

    def write(self, holder: Term, words: Sequence[Operand]) -> None:
        e, words = self._e, padded(words, holder)
        if not isinstance(holder, Storage):
            lanes = _lanes(holder)
            whole = fitted(e, e.pack(words, f"i{32 * len(words)}"), f"i{_bits(lanes)}")
            for lane, value in zip(lanes, e.unpack(whole, lanes[0].kind)):
                self._registers.write(lane, value)
        elif self.in_registers(holder):
            self._registers.current.values.update(zip(self._held(holder), words))
        else:
            for at, word in zip(self._places(holder), words):
                e.emit("store.local", (), [at, word], {"align": 4})

    def _places(self, parameter: Storage) -> list[Operand]:
        if parameter.space != "param" or (address := self.address(parameter)).space != "local":
            raise CompileError(f"'{parameter.name}' cannot be passed in a call")
        return [self._e.offset(address.base, 4 * n) for n in range(word_count(parameter))]

    # Parts of a parameter that is in registers. What lies beyond its end is junk, as for ptxas.

    def extract(self, parameter: Storage, at: int, kind: str) -> Operand:
        size, held = ceil_div(bit_width(kind), 8), self._held(parameter)
        step, pieces = gcd(at, size, 4), []
        for index, byte in (divmod(start, 4) for start in range(at, at + size, step)):
            word = self._registers.read(held[index]) if index < len(held) else i32(0)
            pieces.append(
                self._e.unpack(word, kind if step == size else f"i{8 * step}")[byte // step]
            )
        return self._e.pack(pieces, kind)

    def insert(self, parameter: Storage, at: int, value: Operand) -> dict[Register, Operand]:
        """The words that change."""
        e, held = self._e, self._held(parameter)
        changed: dict[Register, Operand] = {}
        step = gcd(at, width_of(value) // 8, 4)
        kind = f"i{8 * step}"
        for number, piece in enumerate(e.unpack(value, kind)):
            index, byte = divmod(at + number * step, 4)
            if index < len(held):
                word = held[index]
                old = piece if step == 4 else changed.get(word) or self._registers.read(word)
                pieces = e.unpack(old, kind)
                pieces[byte // step] = piece
                changed[word] = e.pack(pieces, "i32")
        return changed
