"""A straight-line kernel as two arrays: each operation's code, and the indices of its sources."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar, Final

import numpy as np
from numpy.typing import ArrayLike

from gass.bulk.jit import Array, sweep
from gass.bulk.module import BulkModule
from gass.bulk.operations import (
    CODES,
    CONSTANT_F32,
    CONSTANT_I32,
    MAX_SOURCES,
    OFFSET,
    OPERATIONS,
    PUBLIC,
    SIGNATURES,
    TYPE_NAMES,
)
from gass.errors import CompileError
from gass.ir.function import Parameter
from gass.isa.target import MAX_ACCESS_OFFSET, target_named

_MAX_OPERATIONS: Final = np.iinfo(np.int32).max
_PARAMETER_BYTES: Final = {"f32": 4, "i32": 4, "pointer": 8}
_PUBLIC_CODES: Final = range(min(PUBLIC.values()), max(PUBLIC.values()) + 1)


class Graph:
    """Operations run in the order in which they are added. A value is its operation's index."""

    codes: ClassVar[Mapping[str, int]] = MappingProxyType(PUBLIC)
    """Each operation's number, for a batch that mixes several. Releases may change the numbers."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_$][\w$]*", name, re.ASCII):
            raise CompileError(f"{name!r} cannot be a kernel's name")
        self._name = name
        self._params: list[Parameter] = []
        self._count = 0
        self._codes = np.empty(0, np.uint8)
        self._sources = np.empty((0, MAX_SOURCES), np.int32)

    def __len__(self) -> int:
        return self._count

    def parameter(self, kind: str) -> int:
        """Add the kernel's next parameter: an "f32", an "i32" or a "pointer" to global memory."""
        if kind not in _PARAMETER_BYTES:
            raise CompileError(f"a parameter is {', '.join(_PARAMETER_BYTES)}, not {kind!r}")
        size = _PARAMETER_BYTES[kind]
        end = self._params[-1].offset + self._params[-1].size if self._params else 0
        self._params.append(Parameter(end + -end % size, size))
        codes, sources = self._reserve(1)
        codes[0], sources[0, 0] = CODES[f"parameter.{kind}"], self._params[-1].offset
        return int(self._commit(()))

    def constant(self, values: ArrayLike) -> Array:
        """Add one constant for each element: f32 for floats, and i32 for integers."""
        numbers = np.asarray(values)
        if numbers.dtype.kind == "f":
            code, bits = CONSTANT_F32, numbers.astype(np.float32, copy=False).view(np.int32)
        elif numbers.dtype.kind in "iu":
            if numbers.size and not -(1 << 31) <= int(numbers.min()) <= numbers.max() < 1 << 32:
                at = int(np.argmax((numbers < -(1 << 31)) | (numbers >= 1 << 32)))
                raise CompileError(f"operation {len(self) + at}: {numbers.flat[at]} is not an i32")
            code, bits = CONSTANT_I32, numbers.astype(np.int32, copy=False)
        else:
            raise CompileError(f"constants must be floats or integers, not {numbers.dtype}")
        codes, sources = self._reserve(numbers.size)
        codes[:], sources[:, 0] = code, bits.ravel()
        return self._commit(numbers.shape)

    def add(self, operation: str | ArrayLike, *sources: ArrayLike) -> Array:
        """Add one operation for each element of the arguments, which are broadcast together.

        `operation` is a name, or an array of `codes`, each of which ignores the sources that it has
        no use for. A source may be an earlier element of the same batch. After an error, the graph
        is as it was.
        """
        columns = [self._codes_of(operation, len(sources)), *map(_indices, sources)]
        try:
            shape = np.broadcast_shapes(*(column.shape for column in columns))
        except ValueError:
            shapes = ", ".join(str(column.shape) for column in columns)
            raise CompileError(f"the shapes {shapes} cannot be broadcast together") from None
        codes, table = self._reserve(int(np.prod(shape)))
        table[:, len(sources) :] = -1
        for place, column in zip((codes, *table.T), columns):
            place[:] = np.broadcast_to(column, shape).reshape(-1)
        end = self._count + len(codes)
        index, at = _first_fault(self._codes, self._sources, SIGNATURES, self._count, end)
        if index < end:
            given = columns[1 + at] if at < len(sources) else None
            value = None if given is None else np.broadcast_to(given, shape).flat[index - len(self)]
            raise CompileError(self._explain(index, at, value))
        return self._commit(shape)

    def compile(self, arch: str = "sm_86", *, max_registers: int | None = None) -> BulkModule:
        """Compile what the stores need. The graph can still grow, and be compiled again."""
        codes, sources = self._codes[: self._count], self._sources[: self._count]
        target = target_named(arch)
        return BulkModule(self._name, self._params, codes, sources, target, max_registers)

    def _codes_of(self, operation: str | ArrayLike, given: int) -> Array:
        if isinstance(operation, str):
            if operation not in PUBLIC:
                raise CompileError(f"operation {len(self)}: '{operation}' is unknown")
            wanted = len(OPERATIONS[PUBLIC[operation]].sources)
            if given != wanted:
                raise CompileError(f"{operation} takes {wanted} sources, not {given}")
            return np.asarray(PUBLIC[operation])
        codes = np.asarray(operation)
        if codes.size and codes.dtype.kind not in "iu":
            raise CompileError(f"operations go by one name or by codes, not by {codes.dtype}")
        if given > MAX_SOURCES:
            raise CompileError(f"no operation takes {given} sources")
        unknown = (codes < _PUBLIC_CODES.start) | (codes >= _PUBLIC_CODES.stop)
        if unknown.any():
            at = int(unknown.argmax())
            raise CompileError(f"operation {len(self) + at}: the code {codes.flat[at]} is unknown")
        return codes

    def _reserve(self, count: int) -> tuple[Array, Array]:
        """The rows for `count` more operations, which `_commit` makes a part of the graph."""
        start, end = self._count, self._count + count
        if end > _MAX_OPERATIONS:
            raise CompileError(f"a graph holds at most {_MAX_OPERATIONS} operations")
        if end > len(self._codes):
            room = max(end, 2 * start)
            codes, sources = np.empty(room, np.uint8), np.empty((room, MAX_SOURCES), np.int32)
            codes[:start], sources[:start] = self._codes[:start], self._sources[:start]
            self._codes, self._sources = codes, sources
        return self._codes[start:end], self._sources[start:end]

    def _commit(self, shape: tuple[int, ...]) -> Array:
        start = self._count
        self._count += int(np.prod(shape))
        return np.arange(start, self._count, dtype=np.int32).reshape(shape)

    def _explain(self, index: int, at: int, value: int | None) -> str:
        operation = OPERATIONS[self._codes[index]]
        wanted = operation.sources[at]
        if value is None:
            fault = "is missing"
        elif not 0 <= value < index:
            fault = "is not an earlier operation"
        elif wanted == OFFSET:
            fault = (
                f"must be an i32 constant, a multiple of 4 from {-MAX_ACCESS_OFFSET} "
                f"to {MAX_ACCESS_OFFSET - 4}; index.s32 reaches further"
            )
        else:
            found = OPERATIONS[self._codes[value]].result
            fault = f"is {TYPE_NAMES[found]}, not {TYPE_NAMES[wanted]}"
        return f"operation {index} ({operation.name}): source {at} {fault}"


def _indices(source: ArrayLike) -> Array:
    """A source's indices. Any that 32 bits cannot hold stay out of range."""
    indices = np.asarray(source)
    if not indices.size or indices.dtype == np.int32:
        return indices
    if indices.dtype.kind not in "iu":
        raise CompileError(f"a source is an index, not a {indices.dtype}: use Graph.constant")
    return np.asarray(np.clip(indices.astype(np.int64, copy=False), -1, _MAX_OPERATIONS))


@sweep
def _first_fault(
    codes: Array, sources: Array, signatures: Array, start: int, end: int
) -> tuple[int, int]:
    """The first operation with a wrong source, and that source's position; or else `end`."""
    for index in range(start, end):
        signature = signatures[codes[index]]
        for at in range(signature.count):
            value, wanted = sources[index, at], signature.sources[at]
            if not 0 <= value < index:
                return index, at
            if wanted == OFFSET:
                offset = sources[value, 0]
                fits = -MAX_ACCESS_OFFSET <= offset < MAX_ACCESS_OFFSET and offset & 3 == 0
                if codes[value] != CONSTANT_I32 or not fits:
                    return index, at
            elif signatures[codes[value]].result != wanted:
                return index, at
    return end, 0
