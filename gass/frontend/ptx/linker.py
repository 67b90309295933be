"""Links PTX files as nvlink does, and makes the module's variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Final, cast

from gass.errors import CompileError, SourceError
from gass.frontend.ptx.syntax import InitialAddress, Routine, Storage, Unit
from gass.ir.function import AddressByte, Module, Space, Variable
from gass.isa.abi import DRIVER_FUNCTIONS

Definition = Routine | Storage

_STRENGTHS: Final = {".common": 1, ".weak": 2, ".visible": 3}
_POINTER_BYTES: Final = 8


class Symbols:
    """Which definition each name stands for."""

    def __init__(self, units: Sequence[Unit]) -> None:
        self.units = units
        rivals: dict[str, list[tuple[str, Definition]]] = defaultdict(list)
        for unit in units:
            for name, defined in unit.definitions.items():
                is_kernel = isinstance(defined, Routine) and defined.is_kernel
                if linkage := unit.linkages.get(name) or ".visible" * is_kernel:
                    rivals[name].append((linkage, defined))
        self.exports = {name: _strongest(name, found) for name, found in rivals.items()}

    def find(self, name: str, source: int) -> Definition | None:
        """What a name at the top level means in one of the files."""
        unit = self.units[source]
        if name in unit.definitions and not unit.linkages.get(name):
            return unit.definitions[name]
        return self.exports.get(name)

    def function(self, name: str, source: int) -> Routine | None:
        return found if isinstance(found := self.find(name, source), Routine) else None

    def definitions(self) -> Iterator[Definition]:
        """All at the top level, but for those that lost to another file's."""
        for source, unit in enumerate(self.units):
            yield from (d for name, d in unit.definitions.items() if self.find(name, source) is d)


def _strongest(name: str, rivals: list[tuple[str, Definition]]) -> Definition:
    """The first of the strongest; or of common variables, the largest."""

    def size(defined: Definition) -> int:
        return defined.size if isinstance(defined, Storage) else 0

    def rank(rival: tuple[str, Definition]) -> tuple[int, int]:
        return _STRENGTHS.get(rival[0], 0), size(rival[1]) if rival[0] == ".common" else 0

    _, winner = max(rivals, key=rank)
    for linkage, other in rivals:
        if other is winner:
            continue
        if linkage == ".visible":
            raise _error(other, f"'{name}' is defined twice")
        fits = size(other) <= size(winner) if linkage == ".common" else size(other) == size(winner)
        if not fits or _sort(other) != _sort(winner):
            raise _error(other, f"'{name}' differs from its definition in another file")
        if isinstance(winner, Storage) and isinstance(other, Storage):
            winner.align = max(winner.align, other.align)
    return winner


def _sort(defined: Definition) -> str | bool:
    return defined.space if isinstance(defined, Storage) else defined.is_kernel


def _error(defined: Definition, message: str) -> SourceError:
    if isinstance(defined, Routine):
        return defined.tokens.error(message, defined.token)
    return SourceError(message, defined.source)


class Variables:
    """A variable enters the module when a kernel first names it, or else at the end."""

    def __init__(
        self, module: Module, symbols: Symbols, function_address: Callable[[str, int], int]
    ) -> None:
        self._module, self._symbols, self._function_address = module, symbols, function_address
        self._made: dict[Storage, Variable] = {}
        self._pending: list[tuple[Storage, Variable]] = []
        self._for_host = False
        # The host looks a variable up by its name, so the files' own have first claim to theirs.
        self._owners = {d.name: d for d in reversed([*symbols.definitions()])} | symbols.exports

    def named_by_code(self, storage: Storage) -> Variable:
        variable = self._declare(storage)
        while self._pending:
            self._fill(*self._pending.pop())
        return variable

    def keep_for_host(self) -> None:
        """Add those that no kernel names: the host may still read or write them."""
        self._for_host = True
        for defined in self._symbols.definitions():
            if isinstance(defined, Storage) and defined.space in ("global", "constant"):
                self.named_by_code(defined)

    def _declare(self, storage: Storage) -> Variable:
        storage = self._definition(storage)
        if storage in self._made:
            return self._made[storage]
        name = storage.name
        taken = name in self._module.variables or name in DRIVER_FUNCTIONS
        if self._owners.get(name, None if taken else storage) is not storage:
            name += f".{len(self._made)}"  # one of a file's or a function's own
        variable = Variable(name, cast(Space, storage.space), storage.size, storage.align)
        variable.data = None if storage.data is None else bytes(storage.data)
        variable.managed = storage.managed
        variable.dynamic = storage.space == "shared" and storage.linkage == ".extern"
        variable.dynamic &= not storage.size
        self._made[storage] = self._module.variables[name] = variable
        self._pending.append((storage, variable))
        return variable

    def _definition(self, storage: Storage) -> Storage:
        found = self._symbols.find(storage.name, storage.source) if storage.linkage else storage
        if found is not None:
            if not isinstance(found, Storage) or found.space != storage.space:
                raise CompileError(f"'{storage.name}' is declared as one thing, defined as another")
            return found
        # ptxas takes such a declaration for the definition. For code, that would hide a lost file.
        if storage.space != "shared" and not self._for_host:
            raise CompileError(f"the variable '{storage.name}' is declared but never defined")
        if not storage.size:
            return storage
        first = self._owners.setdefault(storage.name, storage)
        return first if isinstance(first, Storage) and first.linkage == ".extern" else storage

    def _fill(self, storage: Storage, variable: Variable) -> None:
        """Put in the addresses among its initial values."""
        if not storage.addresses:
            return
        data, pieces = bytearray(variable.data or b""), []
        for address in storage.addresses:
            if isinstance(address.pointee, Storage):
                pieces += _pieces(address, self._declare(address.pointee))
                continue
            value = self._function_address(address.pointee, storage.source) + address.addend
            for at, byte in enumerate(address.bytes, address.offset):
                data[at] = value >> 8 * byte & 0xFF
        variable.data = bytes(data)
        _add_addresses(variable, pieces)


def _pieces(address: InitialAddress, pointee: Variable) -> list[AddressByte]:
    generic = address.generic or pointee.space == "global"
    return [
        AddressByte(at, pointee.name, address.addend, byte, generic)
        for at, byte in enumerate(address.bytes, address.offset)
    ]


def _add_addresses(variable: Variable, pieces: list[AddressByte]) -> None:
    """Eight bytes of a generic address, in order, are a pointer."""
    at = 0
    while at < len(pieces):
        offset, pointee, addend, _, _ = pieces[at]
        whole = [AddressByte(offset + n, pointee, addend, n, True) for n in range(_POINTER_BYTES)]
        if pieces[at : at + _POINTER_BYTES] == whole:
            variable.pointers.append((offset, pointee, addend))
            at += _POINTER_BYTES
        else:
            variable.address_bytes.append(pieces[at])
            at += 1
