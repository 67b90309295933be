"""The right answers for PTX: each thread runs alone, from one collective to the next.

Threads meet as the manual says: at any instructions with the same qualifiers and the same mask or
barrier, once all who have not exited are there. Kernels have no races, so any order will do.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any, Final

from tools.fuzz.inputs import Bytes, inputs_for
from tools.fuzz.program import IllFormedError, Program
from tools.fuzz.ptx import collectives
from tools.fuzz.ptx.translate import POLL, Function, Translator, Variable, identifier, read

_BUFFER_BITS: Final = 20
"""An address is a buffer's number, and then so many bits of offset."""
_MOST_BRANCHES: Final = 20_000
_UNDEFINED: Final = (NameError, TypeError, LookupError, ZeroDivisionError, RuntimeError)
"""What comes of a missing label, an absent lane's value, a stray address, and so on."""

Question = tuple[str, object, int, tuple[int, ...]]
Run = Generator[Question, Any, None]


class _Exit(Exception):
    pass


class _Thread:
    def __init__(self, memory: list[bytearray], special: tuple[int, ...]) -> None:
        self.memory, self.special = memory, special
        self.fuel = iter(range(_MOST_BRANCHES))

    def allocate(self, size: int) -> int:
        self.memory.append(bytearray(size))
        return len(self.memory) - 1 << _BUFFER_BITS

    def call(self, function: Callable[..., Run], *parameters: int) -> Run:
        frames = len(self.memory)
        yield from function(self, *parameters)
        del self.memory[frames:]

    def aligned(self, address: int, size: int) -> int:
        number, offset = divmod(address % (1 << 32), 1 << _BUFFER_BITS)
        if offset % size or offset + size > len(self.memory[number]):
            raise IndexError(f"{size} bytes at {address:#x}")
        return address % (1 << 32)

    def load(self, address: int, size: int, signed: bool) -> int:
        number, at = divmod(address, 1 << _BUFFER_BITS)
        return int.from_bytes(self.memory[number][at : at + size], "little", signed=signed)

    def store(self, address: int, size: int, value: int) -> None:
        number, at = divmod(address, 1 << _BUFFER_BITS)
        self.memory[number][at : at + size] = (value % 256**size).to_bytes(size, "little")


def expected(programs: Sequence[Program], text: str) -> list[Bytes]:
    """What each program's kernel in this module leaves in its output buffer."""
    variables, functions = read(text)
    try:
        names = _load(variables, functions)
        return [_launch(p, names[identifier(p.name)], list(variables.values())) for p in programs]
    except _UNDEFINED as error:
        raise IllFormedError(repr(error)) from error


def _load(variables: dict[str, Variable], functions: dict[str, Function]) -> dict[str, Any]:
    names: dict[str, Any] = {"Exit": _Exit}
    names |= {identifier(name): at << _BUFFER_BITS for at, name in enumerate(variables, 3)}
    for translator in [Translator(*entry) for entry in functions.items()]:
        exec(translator.source(), names)
        names |= translator.needs
    return names


def _launch(program: Program, kernel: Callable[..., Run], variables: list[Variable]) -> Bytes:
    inputs, blocks = inputs_for(program.seed), program.threads // program.block
    table, out = ((number << _BUFFER_BITS).to_bytes(8, "little") for number in (1, 2))
    memory = [bytearray(data) for data in (b"", inputs.table, inputs.out)]
    memory += [bytearray(variable.contents) for variable in variables]
    arguments = [table, out, out, *inputs.by_value]
    parameters = [len(memory) + at << _BUFFER_BITS for at in range(len(arguments))]
    memory += map(bytearray, arguments)
    for block in range(blocks):
        specials = ((tid, program.block, block, blocks, tid % 32) for tid in range(program.block))
        _run_block([kernel(_Thread(memory.copy(), each), *parameters) for each in specials])
    result = inputs.out.copy()
    result.data[:] = memory[2]
    return result


def _run_block(threads: list[Run]) -> None:
    answers: dict[int, Any] = dict.fromkeys(range(len(threads)))
    waiting: dict[int, Question] = {}
    while answers:
        for tid, answer in answers.items():
            try:
                waiting[tid] = threads[tid].send(answer)
            except (StopIteration, _Exit):
                waiting.pop(tid, None)
        answers = _answers(waiting)
    if waiting:
        raise IllFormedError("its threads wait for each other")


def _answers(waiting: dict[int, Question]) -> dict[int, Any]:
    """`waiting` has every thread that has not exited."""
    meetings: dict[tuple[str, int, int | None], list[int]] = {}
    for tid, (opcode, _, which, _) in waiting.items():
        whole_block = opcode.startswith("bar") and "warp" not in opcode
        meetings.setdefault((opcode, which, None if whole_block else tid // 32), []).append(tid)
    answers = {tid: None for tid, question in waiting.items() if question[0] == POLL}
    for (opcode, mask, warp), present in meetings.items():
        due = [t for t in waiting if warp is None or (t // 32 == warp and mask >> t % 32 & 1)]
        if present != due or opcode == POLL:
            continue
        aligned = warp is None and (opcode.startswith("bar.") or "aligned" in opcode)
        if aligned and len({waiting[tid][1] for tid in present}) > 1:
            raise IllFormedError(f"its threads are at more than one {opcode}")
        group = {tid - 32 * (warp or 0): waiting[tid][3] for tid in present}
        answers.update(zip(present, collectives.results(opcode, group)))
    return answers
