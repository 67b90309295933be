"""The functions that the driver supplies: `vprintf` and `__assertfail`.

Arguments come in registers from R4, a result goes in R4, and R20:R21 is the address to return to.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Final

import numpy as np

from gass.sim.binding import join_words
from gass.sim.faults import Fault, unmodelled
from gass.sim.floats import Array
from gass.sim.lanes import Lanes
from gass.sim.machine import Machine

_FIRST_ARGUMENT: Final = 4
_RETURN_ADDRESS: Final = 20
_CLOBBERED: Final = [0, *range(3, 16)]
_CONVERSION: Final = re.compile(
    r"%(?P<flags>[-+ #0]*)(?P<width>\*|\d*)(?:\.(?P<precision>\*|\d*))?"
    r"(?P<length>hh|h|ll|l|z|j|t)?(?P<kind>[diuoxXcpsfFeEgGaA%])"
)
_INTEGER_BITS: Final = {"hh": 8, "h": 16, None: 32}


class _Caller:
    """One thread's view of its arguments and of memory."""

    def __init__(self, machine: Machine, thread: int) -> None:
        self.machine, self.thread = machine, thread
        self._lanes = Lanes(np.array([thread]))

    def argument(self, word: int, words: int = 2) -> int:
        registers = self.machine.files["R"][_FIRST_ARGUMENT + word :, self.thread]
        return int.from_bytes(registers[:words].tobytes(), "little")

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


_FUNCTIONS: Final[dict[str, Callable[[_Caller], int]]] = {
    "vprintf": _vprintf,
    "__assertfail": _assertfail,
}


def call_external(machine: Machine, name: str, lanes: Lanes) -> Array:
    """Run the function in each thread, and return the addresses to go back to."""
    if name not in _FUNCTIONS:
        raise unmodelled(f"the driver's function {name}")
    registers = machine.files["R"]
    if len(registers) < _RETURN_ADDRESS + 2:
        raise Fault(f"the kernel has too few registers to call {name}")
    for thread in lanes.ids.tolist():
        result = _FUNCTIONS[name](_Caller(machine, thread))
        registers[_CLOBBERED, thread] = 0xDEAD_BEEF
        registers[_FIRST_ARGUMENT, thread] = result
    return join_words(*registers[_RETURN_ADDRESS : _RETURN_ADDRESS + 2, lanes.index])
