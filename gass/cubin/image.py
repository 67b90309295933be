"""What a cubin holds, as plain data: enough to load it, simulate it, or write it again."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Final

from gass.cubin.container import Code
from gass.ir.function import Parameter, Variable, param_bytes
from gass.isa.target import Target

KERNEL_BANK: Final = 2
"""The constant bank that each kernel has to itself."""
ADDRESS_BYTES: Final = 8
"""The size of a slot in the address bank."""


@dataclass(slots=True)
class Kernel:
    """One entry point. Code offsets count bytes from the start of `code`."""

    name: str
    code: bytes
    registers: int
    """The count that the driver is told: the highest register used, plus three."""
    params: list[Parameter] = field(default_factory=list)
    shared_bytes: int = 0
    """Static shared memory, after the target's `shared_start`. Dynamic shared memory follows."""
    stack_bytes: int = 0
    """Local memory for each thread."""
    barriers: int = 0
    """The highest barrier number used, plus one."""

    max_threads: tuple[int, int, int] | None = None
    required_threads: tuple[int, int, int] | None = None
    max_registers: int | None = None

    constants: bytes = b""
    """Constant bank 2: literals, and jump tables, whose entries are 32-bit code offsets."""
    exits: list[int] = field(default_factory=list)
    """The offset of each EXIT."""
    syscalls: list[int] = field(default_factory=list)
    """The offset of each call to a function of the driver's."""
    branch_targets: dict[int, list[int]] = field(default_factory=dict)
    """For the offset of each BRX, the offsets that it may jump to."""
    subroutines: dict[int, str] = field(default_factory=dict)
    """The functions inside `code` that the kernel calls, by the offset of their entry."""
    attributes: list[tuple[int, int, bytes]] = field(default_factory=list)
    """Other notes to the driver, passed through unread: (format, code, payload)."""

    @property
    def param_bytes(self) -> int:
        return param_bytes(self.params)

    @property
    def uses_setmaxnreg(self) -> bool:
        """Whether warps may change their register count, so that `registers` is only the first."""
        return any(code == Code.REG_RECONFIG for _, code, _ in self.attributes)


@dataclass(slots=True)
class Image:
    """A module: kernels, and the memory that they share."""

    target: Target
    kernels: dict[str, Kernel] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    """The variables in the "global" and "constant" spaces. The loader fills in their `pointers`."""
    constant_offsets: dict[str, int] = field(default_factory=dict)
    """Where each "constant" variable lies in bank 3."""
    addresses: list[str] = field(default_factory=list)
    """Bank 4: `c[4][8 * i]` is the address of `addresses[i]`.

    That is a variable, or else a function of the driver's, such as `vprintf`.
    """

    def externals(self) -> list[str]:
        """The driver's functions that the module calls."""
        return [name for name in dict.fromkeys(self.addresses) if name not in self.variables]

    def constant_bank(self) -> bytes:
        """Bank 3, before the loader fills in any pointers."""
        placed = [(at, self.variables[name]) for name, at in self.constant_offsets.items()]
        bank = bytearray(max((at + variable.size for at, variable in placed), default=0))
        for at, variable in placed:
            data = variable.data or b""
            bank[at : at + len(data)] = data
        return bytes(bank)
