"""The functions that the driver supplies: `vprintf`, `__assertfail`, `malloc` and `free`.

Each leaves junk in all that `gass.isa.abi` lets it overwrite.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Final

import numpy as np

from gass.integers import round_up
from gass.isa.target import WARP_SIZE
from gass.sim.binding import join_words
from gass.sim.faults import Fault, unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import Machine

HEAP_BYTES: Final = 8 << 20
"""What `malloc` has to give, as on a GPU by default."""

_HEAP_ALIGNMENT: Final = 16
_JUNK: Final = 0xDEAD_BEEF
_CONVERSION: Final = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d*)(?:\.(?P<precision>\*|\d*))?"
    r"(?P<length>hh|h|ll|l|z|j|t)?(?P<kind>[diuoxXcpsfFeEgGaA%])"
)
_INTEGER_BITS: Final = {"hh": 8, "h": 16, None: 32}


class _Caller:
    """One thread's view of its arguments and of memory."""

    def __init__(self, machine: Machine, thread: int, words: Array) -> None:
        self.machine, self.thread, self._words = machine, thread, words
        self._lanes = Lanes(np.array([thread]))

    def argument(self, word: int, words: int = 2) -> int:
        return int.from_bytes(self._words[word : word + words].tobytes(), "little")

    def read(self, address: int, size: int) -> int:
        memory, addresses = self.machine.memory, np.array([address], np.uint64)
        return int(memory.read(memory.locate("generic", self._lanes, addresses, size), size)[0])

    def string(self, address: int) -> str:
        text = bytearray()
        while byte := self.read(address + len(text), 1):
            text.append(byte)
        return text.decode(errors="replace")


class _Formatter:
    """Replaces one conversion after another, from a buffer of naturally aligned arguments."""

    def __init__(self, caller: _Caller, arguments: int) -> None:
        self._caller, self._next = caller, arguments
        self.count = 0

    def _take(self, size: int) -> int:
        address = self._next + -self._next % size
        self._next, self.count = address + size, self.count + 1
        return self._caller.read(address, size)

    def _integer(self, bits: int, signed: bool) -> int:
        value = self._take(max(bits // 8, 4)) & (1 << bits) - 1
        return value - (value >> bits - 1 << bits) if signed else value

    def __call__(self, match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        width = str(self._integer(32, True)) if width == "*" else width
        precision = str(self._integer(32, True)) if precision == "*" else precision
        if precision is not None and not precision.startswith("-"):
            spec = f"%{flags}{width}.{precision}"
        else:
            spec = f"%{flags}{width}"
        if kind in "diuoxX":
            return (spec + kind) % self._integer(_INTEGER_BITS.get(length, 64), kind in "di")
        if kind == "c":
            return (spec + kind) % self._integer(8, False)
        value = self._take(8)
        if kind == "s":
            return (spec + kind) % (self._caller.string(value) if value else "(null)")
        if kind == "p":
            return (spec + "s") % (hex(value) if value else "(nil)")
        (number,) = struct.unpack("<d", value.to_bytes(8, "little"))
        if kind in "aA":
            text = re.sub(r"\.?0*p", "p", number.hex())
            return f"%{flags}{width}s" % (text.upper() if kind == "A" else text)
        return (spec + kind) % float(number)


def _vprintf(caller: _Caller) -> int:
    formatter = _Formatter(caller, caller.argument(2))
    caller.machine.launch.output.write(
        _CONVERSION.sub(formatter, caller.string(caller.argument(0)))
    )
    return formatter.count


def _assertfail(caller: _Caller) -> int:
    text, file, function = (caller.string(caller.argument(word)) for word in (0, 2, 6))
    line = caller.argument(4, words=1)
    raise Fault(f"{file}:{line}: {function}: assertion `{text}` failed", caller.thread)


def _malloc(caller: _Caller) -> int:
    """After the last block if there is room, and otherwise in the first gap that will do."""
    start, blocks = caller.machine.memory.heap, caller.machine.heap_blocks
    size = round_up(max(caller.argument(0), 1), _HEAP_ALIGNMENT)
    address = sum(next(reversed(blocks.items()), (start, 0)))
    if address + size > start + HEAP_BYTES:
        address = start
        for taken in blocks:
            address = address if address + size <= taken else taken + blocks[taken]
    if address + size > start + HEAP_BYTES:
        return 0
    in_order = address >= next(reversed(blocks), start)
    blocks[address] = size
    if not in_order:
        caller.machine.heap_blocks = dict(sorted(blocks.items()))
    return address


def _free(caller: _Caller) -> int:
    address = caller.argument(0)
    if address and caller.machine.heap_blocks.pop(address, None) is None:
        raise Fault(f"free of {address:#x}, which malloc did not give", caller.thread)
    return 0


_FUNCTIONS: Final[dict[str, Callable[[_Caller], int]]] = {
    "vprintf": _vprintf,
    "__assertfail": _assertfail,
    "malloc": _malloc,
    "free": _free,
}


def call_driver(machine: Machine, name: str, thread: int, arguments: Array) -> int:
    """The result of one thread's call, whose arguments are these words."""
    if name not in _FUNCTIONS:
        raise unmodelled(f"the driver's function {name}")
    return _FUNCTIONS[name](_Caller(machine, thread, arguments))


def call_external(machine: Machine, name: str, lanes: Lanes) -> Array:
    """Run the function in each thread, and return the addresses to go back to."""
    registers, abi = machine.files["R"], machine.launch.target.abi
    if len(registers) < abi.return_address + 2:
        raise Fault(f"the kernel has too few registers to call {name}")
    back = join_words(*registers[abi.return_address :][:2, lanes.ids])
    for thread in lanes.ids.tolist():
        arguments = registers[abi.first_argument :, thread]
        high, low = divmod(call_driver(machine, name, thread, arguments), 1 << 32)
        warp = slice(thread - thread % WARP_SIZE, thread - thread % WARP_SIZE + WARP_SIZE)
        machine.files["UR"][: abi.scratch_uniform_registers, warp] = _JUNK
        machine.files["P"][:, thread] ^= True
        registers[list(abi.scratch_registers), thread] = _JUNK
        registers[abi.first_argument :][:2, thread] = low, high
    return back
