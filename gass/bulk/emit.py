"""The last sweep: move loads up, set scoreboards and stalls, and encode.

Chunks are independent, so each may have a thread to itself: a chunk's first instruction waits for
every scoreboard, and its last one outlasts every latency.

Loads keep their order among themselves, as do the other instructions, so hoisting is a merge of two
queues. A wait covers all that share a scoreboard, so loads take turns with four of them, a few in a
row: a wait for the oldest load then leaves the newer ones in flight.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np

from gass.bulk.forms import (
    FIXED,
    GLOBAL_LOAD,
    GLOBAL_STORE,
    LOCAL_LOAD,
    LOCAL_STORE,
    NO_BOARD,
    REGISTERS,
    SLOTS,
    VARIABLE,
    Machine,
)
from gass.bulk.jit import Array, Record, new_record, step, sweep
from gass.isa.instruction import MAX_STALL, SCOREBOARDS
from gass.isa.timing import SCOREBOARD_DELAY

NO_CONSTANT: Final = -1

_MAX_HOIST_INSTRUCTIONS: Final = 256
_SLOT_BUCKETS: Final = 1024
_LOAD_BOARDS: Final = SCOREBOARDS - 2
_RESULT_BOARD: Final = SCOREBOARDS - 2  # for the results of everything else
_STORE_BOARD: Final = SCOREBOARDS - 1
_ALL_BOARDS: Final = (1 << SCOREBOARDS) - 1
_LOADS_IN_A_ROW: Final = 4

_ORDER: Final = np.dtype(
    [
        # The first position that is after the last such access.
        ("written", "i4", REGISTERS),
        ("touched", "i4", REGISTERS),
        ("spilled", "i4", _SLOT_BUCKETS),
    ]
)
_CONTROL: Final = np.dtype(
    [
        ("written_at", "i8", REGISTERS),
        ("read_at", "i8", REGISTERS),
        ("port", "u1", REGISTERS),  # through which it was last written
        # The scoreboards behind which a write, or a read, of the register is pending.
        ("writing", "i1", REGISTERS),
        ("reading", "i1", REGISTERS),
    ],
    align=True,
)


def emit(chunk: Array, sources: Array, machine: Machine, words: Array, constants: Array) -> None:
    """Fill `words`, and note in `constants` which constant each of them holds."""
    ordered = np.empty_like(chunk)
    _hoist(new_record(_ORDER), chunk, machine.forms, np.empty(len(chunk), np.int32), ordered)
    _encode(new_record(_CONTROL), ordered, sources, machine.forms, machine.rules, words, constants)


@step
def _register(instruction: Record, accesses: Array, at: int) -> Any:
    """Unsigned, which spares Numba's test for a negative index."""
    return np.uint16(instruction.regs[np.uint8(accesses[at, 0])] + accesses[at, 1])


@sweep
def _hoist(s: Record, chunk: Array, forms: Array, goals: Array, ordered: Array) -> None:
    """An early instruction's goal is the position of the one that it will stand before."""
    goal = stored = 0
    for index in range(len(chunk)):
        instruction = chunk[index]
        form = forms[instruction.form]
        bucket = instruction.number >> 2 & _SLOT_BUCKETS - 1
        after = index + 1
        if form.early:
            goal = max(goal, index - _MAX_HOIST_INSTRUCTIONS)
            for at in range(form.read_count):
                goal = max(goal, s.written[_register(instruction, form.reads, at)])
            for at in range(form.write_count):
                goal = max(goal, s.touched[_register(instruction, form.writes, at)])
            if form.role == GLOBAL_LOAD:
                goal = max(goal, stored)  # any two pointers may be the same
            elif form.role == LOCAL_LOAD:
                goal = max(goal, s.spilled[bucket])
            goals[index] = goal
            continue  # later early ones stay behind it anyway, and the others do not move
        if form.role == GLOBAL_STORE:
            stored = after
        elif form.role == LOCAL_STORE:
            s.spilled[bucket] = after
        for at in range(form.read_count):
            s.touched[_register(instruction, form.reads, at)] = after
        for at in range(form.write_count):
            reg = _register(instruction, form.writes, at)
            s.written[reg] = s.touched[reg] = after
        goals[index] = -1

    count = early = 0
    for index in range(len(chunk)):
        while early < len(chunk) and goals[early] <= index:
            if goals[early] >= 0:
                ordered[count] = chunk[early]
                count += 1
            early += 1
        if goals[index] < 0:
            ordered[count] = chunk[index]
            count += 1


@sweep
def _encode(
    s: Record,
    chunk: Array,
    sources: Array,
    forms: Array,
    rules: Record,
    words: Array,
    constants: Array,
) -> None:
    issued = MAX_STALL  # when the previous instruction was; all before the chunk is long past
    least_stall = raised = loads = 0
    for index in range(len(chunk)):
        instruction = chunk[index]
        form = forms[instruction.form]
        wait = _waits(s, instruction, form) if index else _ALL_BOARDS
        if wait & raised:
            least_stall = max(least_stall, SCOREBOARD_DELAY)
        now = _earliest(s, instruction, form, rules, issued + least_stall)
        if index:
            words[index - 1, 1] ^= rules.stall_bits[now - issued]
        issued, least_stall = now, form.min_stall

        write = read = NO_BOARD
        if form.role == VARIABLE:
            write = _RESULT_BOARD
        elif form.role == GLOBAL_LOAD or form.role == LOCAL_LOAD:
            write = loads // _LOADS_IN_A_ROW % _LOAD_BOARDS
            loads += 1
        elif form.role != FIXED:
            read = _STORE_BOARD
        raised = (1 << write | 1 << read) & _ALL_BOARDS
        _record(s, instruction, form, now, wait, raised)

        number, constants[index] = instruction.number, NO_CONSTANT
        if form.names_constant:
            number, constants[index] = sources[number, 0], number
        low = form.word[0] + (np.uint64(number) & form.number_mask) * form.number_multiplier
        high = form.word[1]
        for slot in range(SLOTS):
            low += instruction.regs[slot] * form.multipliers[slot, 0]
            high += instruction.regs[slot] * form.multipliers[slot, 1]
        control = rules.wait_bits[wait] ^ rules.write_bits[write] ^ rules.read_bits[read]
        words[index, 0], words[index, 1] = low, high | control
    if len(chunk):
        words[len(chunk) - 1, 1] ^= rules.stall_bits[MAX_STALL]


@step
def _waits(s: Record, instruction: Record, form: Record) -> int:
    """The scoreboards that must clear before the instruction issues."""
    wait = 0
    for at in range(form.write_count):
        reg = _register(instruction, form.writes, at)
        wait |= s.writing[reg] | s.reading[reg]
    if form.follows_stores:
        wait &= ~(1 << _STORE_BOARD)
    for at in range(form.read_count):
        wait |= s.writing[_register(instruction, form.reads, at)]
    return wait


@step
def _earliest(s: Record, instruction: Record, form: Record, rules: Record, now: int) -> int:
    """The first cycle, from `now` on, that is far enough from all earlier accesses."""
    for at in range(form.read_count):
        reg, port = _register(instruction, form.reads, at), form.reads[at, 2]
        now = max(now, s.written_at[reg] + rules.read_after_write[s.port[reg], port])
    for at in range(form.write_count):
        reg, port = _register(instruction, form.writes, at), form.writes[at, 2]
        now = max(now, s.written_at[reg] + rules.write_after_write[s.port[reg], port])
        now = max(now, s.read_at[reg] + rules.write_after_read[port])
    return now


@step
def _record(s: Record, instruction: Record, form: Record, now: int, wait: int, raised: int) -> None:
    if wait:
        for reg in range(REGISTERS):
            s.writing[reg] &= ~wait
            s.reading[reg] &= ~wait
    for at in range(form.read_count):
        reg = _register(instruction, form.reads, at)
        s.read_at[reg] = now
        s.reading[reg] |= raised
    for at in range(form.write_count):
        reg = _register(instruction, form.writes, at)
        s.written_at[reg], s.port[reg] = now, form.writes[at, 2]
        s.writing[reg], s.reading[reg] = raised, 0
