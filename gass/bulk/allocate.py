"""The forward sweep: give each value a register, and spill the one whose next use is furthest.

In straight-line code that rule (Belady's) reloads least. A value is stored at most once, and a leaf
never is: it is made again. Free registers wait in a queue, which eviction keeps from running short.
So a register has long been idle when a load takes it, and `emit` can move the load up that far.

Pointers have aligned pairs of their own. Predicates are spilled through a scratch register.
"""

from __future__ import annotations

from typing import Final, NamedTuple

import numpy as np

from gass.bulk.forms import FIRST_PREDICATE, FIXED, REGISTERS, SLOTS, UNFOLDED, Machine
from gass.bulk.jit import Array, Record, new_record, step, sweep
from gass.bulk.liveness import NEVER, Liveness
from gass.bulk.operations import (
    CODES,
    CONSTANT_I32,
    FIRST_COMPUTED,
    OPERATIONS,
    PAIRS,
    PREDICATES,
    SIGNATURES,
    WORDS,
)
from gass.errors import CompileError
from gass.integers import round_up
from gass.isa.operands import FILE_SIZES, STACK_POINTER
from gass.isa.target import MAX_BLOCK_THREADS, MAX_REGISTERS, RESERVED_REGISTERS, WARP_SIZE, Target

INSTRUCTION: Final = np.dtype([("form", "u1"), ("regs", "u1", SLOTS), ("number", "i4")])
"""An allocated instruction. `number` is an offset, or the index of a constant."""
CHUNK: Final = 1 << 16
"""The most instructions that `emit` takes as one piece of work."""
LEAST_REGISTERS: Final = 24

_SCRATCH: Final = 0
_STACK: Final = STACK_POINTER.index
_FIRST_FREE: Final = 2
_IDLE_WORDS: Final = 16
_SPARE_WORDS: Final = 8  # for leaves, which the peaks leave out
_SPARE_PAIRS: Final = 4
_LONGEST_EXPANSION: Final = 64  # more instructions than one operation and its spills can need
_QUEUE_SLOTS: Final = 256
_NONE: Final = -1

_SPILL_WORD, _SPILL_PAIR = CODES["spill.word"], CODES["spill.pair"]
_RELOAD_WORD, _RELOAD_PAIR = CODES["reload.word"], CODES["reload.pair"]
_FROM_PREDICATE, _TO_PREDICATE = CODES["from.pred"], CODES["to.pred"]

_STATE: Final = np.dtype(
    [
        ("index", "i8"),  # the next operation
        ("count", "i8"),  # the instructions in this chunk
        ("frame", "i8"),
        ("frame_limit", "i8"),
        ("highest", "i8"),
        ("forms", "u1", len(OPERATIONS)),  # each operation's form with no immediate
        ("operands", "i8", SLOTS),
        # For each register:
        ("value", "i4", REGISTERS),
        ("due", "i4", REGISTERS),  # the value's next use, or NEVER if the register is free
        ("slot", "i4", REGISTERS),  # where the stack has a copy of the value
        ("remade", "i1", REGISTERS),  # whether the value is a leaf
        # For each file:
        ("first", "i8", 3),
        ("end", "i8", 3),
        ("idle", "i8", 3),  # how many registers to keep free
        ("queue", "i2", (3, _QUEUE_SLOTS)),
        ("head", "i8", 3),
        ("tail", "i8", 3),
        ("hole_count", "i8", 3),  # spill slots that can be used again
    ],
    align=True,
)


class Allocation(NamedTuple):
    chunks: list[Array]
    registers: int
    frame_bytes: int


def allocate(
    codes: Array, sources: Array, liveness: Liveness, machine: Machine, target: Target, limit: int
) -> Allocation:
    """`limit` is the register count to stay within. This uses up `liveness`."""
    limit = min(limit, _roomy_limit(liveness.peaks, target))
    state = _initial_state(liveness.peaks, limit - RESERVED_REGISTERS)
    state["forms"] = machine.choices[:, UNFOLDED]
    state["frame_limit"] = target.max_local_bytes
    holes = np.empty((3, target.max_local_bytes // 4 + _LONGEST_EXPANSION), np.int32)
    chunks = []
    while state["index"] < len(codes):
        chunk = np.empty(CHUNK, INSTRUCTION)
        _sweep(state, chunk, holes, codes, sources, SIGNATURES, machine.forms, *liveness[:3])
        if state["frame"] > target.max_local_bytes:
            raise CompileError(
                f"operation {state['index'] - 1}: the values that are live here need more than "
                f"the {target.max_local_bytes} bytes of local memory that a thread may have"
            )
        chunks.append(chunk[: state["count"]])
    registers = int(state["highest"]) + 1 + RESERVED_REGISTERS
    return Allocation(chunks, registers, round_up(int(state["frame"]), 16))


def _roomy_limit(peaks: Array, target: Target) -> int:
    """Idle registers are not worth a limit on the size of a block that the values do not force."""
    pairs, words = int(peaks[PAIRS]) + _SPARE_PAIRS, int(peaks[WORDS]) + _SPARE_WORDS
    needed = _FIRST_FREE + 2 * pairs + words + RESERVED_REGISTERS
    most_warps = MAX_BLOCK_THREADS // WARP_SIZE
    steps = (target.registers_for(warps) for warps in (most_warps, most_warps // 2))
    return next((count for count in steps if needed <= count), MAX_REGISTERS)


def _initial_state(peaks: Array, usable: int) -> Record:
    """Share out the registers. Each file gets no more than it can use, for occupancy's sake."""
    words_wanted = int(peaks[WORDS]) + _IDLE_WORDS + _SPARE_WORDS
    room = usable - _FIRST_FREE
    left = room - int(peaks[WORDS]) - _SPARE_WORDS
    pairs = min(int(peaks[PAIRS]) + _SPARE_PAIRS, max(3, room // 16, left // 2))
    first_word = _FIRST_FREE + 2 * pairs
    files = {
        WORDS: range(first_word, min(usable, first_word + words_wanted)),
        PAIRS: range(_FIRST_FREE, first_word, 2),
        PREDICATES: range(FIRST_PREDICATE, FIRST_PREDICATE + FILE_SIZES["P"]),
    }
    state = new_record(_STATE)
    for file, registers in files.items():
        state["first"][file], state["end"][file] = registers.start, registers.stop
        state["queue"][file, : len(registers)] = registers
        state["tail"][file] = len(registers)
    idle, spare = min(_IDLE_WORDS, len(files[WORDS]) // 4), len(files[WORDS]) - int(peaks[WORDS])
    state["idle"][WORDS] = min(idle, spare // 2) if spare > 0 else idle  # idling forces no spill
    state["highest"] = _STACK
    return state


@sweep
def _sweep(
    s: Record,
    out: Array,
    holes: Array,
    codes: Array,
    sources: Array,
    signatures: Array,
    forms: Array,
    chosen: Array,
    places: Array,
    next_use: Array,
) -> None:
    """Fill one chunk.

    `places` starts as each value's first use. Once the value is defined, it is its register, or
    else the complement of its spill slot.
    """
    s.count = 0
    while s.index < len(codes) and s.count + _LONGEST_EXPANSION < len(out):
        index = s.index
        s.index += 1
        if not chosen[index]:
            continue
        if codes[index] < FIRST_COMPUTED:
            places[index] = _NONE  # a leaf is made where it is needed
            continue
        signature, form = signatures[codes[index]], forms[chosen[index]]

        number = 0
        for at in range(signature.count):
            value = sources[index, at]
            if at == form.folded:
                number = value
                continue
            if places[value] < 0:
                code = codes[value]
                file = signatures[code].file
                reg = _take(s, out, holes, places, file)
                if code < FIRST_COMPUTED:
                    leaf = value if code <= CONSTANT_I32 else sources[value, 0]
                    _append(s, out, s.forms[code], reg, 0, 0, 0, leaf)
                    _hold(s, places, reg, value, index, _NONE, True)
                else:
                    _reload(s, out, file, reg, ~places[value])
                    _hold(s, places, reg, value, index, ~places[value], False)
            s.operands[1 + at] = places[value]

        # Arithmetic overwrites a source that dies, and leaves the idle registers to the loads.
        result = _NONE
        for at in range(signature.count):
            if at != form.folded:
                reg = s.operands[1 + at]
                s.due[reg] = next_use[index, at]
                if s.due[reg] == NEVER:
                    file = signatures[codes[sources[index, at]]].file
                    _drop_slot(s, holes, file, reg)
                    in_place = form.role == FIXED and not form.early and file == signature.file
                    if in_place and result == _NONE:
                        result = reg
                    else:
                        _release(s, file, reg)
        if signature.result:
            if result == _NONE:
                result = _take(s, out, holes, places, signature.file)
            _hold(s, places, result, index, places[index], _NONE, False)
        _append(s, out, chosen[index], result, s.operands[1], s.operands[2], s.operands[3], number)
        if s.frame > s.frame_limit:
            return


@step
def _append(s: Record, out: Array, form: int, d: int, a: int, b: int, c: int, number: int) -> None:
    """Only a register's low byte is kept: the form knows which are predicates."""
    instruction = out[s.count]
    instruction.form, instruction.number = form, number
    regs = instruction.regs
    regs[0], regs[1], regs[2], regs[3] = d, a, b, c
    s.count += 1


@step
def _hold(
    s: Record, places: Array, reg: int, value: int, due: int, slot: int, remade: bool
) -> None:
    s.value[reg], s.due[reg], s.slot[reg], s.remade[reg] = value, due, slot, remade
    places[value] = reg


@step
def _release(s: Record, file: int, reg: int) -> None:
    s.due[reg] = NEVER
    s.queue[file, s.tail[file] & _QUEUE_SLOTS - 1] = reg
    s.tail[file] += 1


@step
def _take(s: Record, out: Array, holes: Array, places: Array, file: int) -> int:
    """The register that has been free for longest."""
    if s.tail[file] - s.head[file] <= s.idle[file]:
        _evict(s, out, holes, places, file)
    reg: int = s.queue[file, s.head[file] & _QUEUE_SLOTS - 1]
    s.head[file] += 1
    if file != PREDICATES:
        s.highest = max(s.highest, reg + (file == PAIRS))
    return reg


@step
def _evict(s: Record, out: Array, holes: Array, places: Array, file: int) -> None:
    due = s.due[s.first[file] : s.end[file]]
    furthest = 0
    for at in range(len(due)):  # one maximum, of use and register together, which vectorises
        furthest = max(furthest, due[at] << 8 | at)
    reg = s.first[file] + (furthest & 0xFF)
    slot = s.slot[reg]
    if s.remade[reg]:
        slot = 0
    elif slot == _NONE:
        slot = _new_slot(s, holes, file)
        stored = reg
        if file == PREDICATES:
            _append(s, out, s.forms[_FROM_PREDICATE], _SCRATCH, reg, 0, 0, 0)
            stored = _SCRATCH
        form = s.forms[_SPILL_PAIR if file == PAIRS else _SPILL_WORD]
        _append(s, out, form, 0, _STACK, stored, 0, slot)
    places[s.value[reg]] = ~slot
    _release(s, file, reg)


@step
def _reload(s: Record, out: Array, file: int, reg: int, slot: int) -> None:
    form = s.forms[_RELOAD_PAIR if file == PAIRS else _RELOAD_WORD]
    _append(s, out, form, _SCRATCH if file == PREDICATES else reg, _STACK, 0, 0, slot)
    if file == PREDICATES:
        _append(s, out, s.forms[_TO_PREDICATE], reg, _SCRATCH, 0, 0, 0)


@step
def _new_slot(s: Record, holes: Array, file: int) -> int:
    if s.hole_count[file]:
        s.hole_count[file] -= 1
        return int(holes[file, s.hole_count[file]])
    size = 8 if file == PAIRS else 4
    slot: int = s.frame + (-s.frame & size - 1)
    s.frame = slot + size
    return slot


@step
def _drop_slot(s: Record, holes: Array, file: int, reg: int) -> None:
    if s.slot[reg] != _NONE:
        holes[file, s.hole_count[file]] = s.slot[reg]
        s.hole_count[file] += 1
