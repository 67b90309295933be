"""Wraps forms in kernels.

A kernel has one buffer, with a row for each input and output and a 64-bit column for each thread.
An address in a form is a name, which each instruction takes in its own state space:

    cell, cell2     16 bytes of the thread's own. The compilers cannot tell that the two are equal.
                    A generic one is in shared memory for every other thread
    far, far2       the same, always in global memory;  near, barrier: always in shared memory
    table           bytes that never change, the same for a whole block
    tile, row       1024 shared bytes for each warp, and each lane's 32 of them
"""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from tools.sweep.forms import MARK, Form, Mark
from tools.sweep.inputs import BLOCK_THREADS, THREADS, columns
from tools.sweep.types import register_bits

Buffer = NDArray[np.uint64]

TABLE: Final = random.Random(0).randbytes(128)
_CELL_ROWS: Final = 2
_HEAD: Final = """.version 9.0
.target {arch}
.address_size 64
.global .align 16 .b8 global_table[128] = {{{table}}};
.const .align 16 .b8 const_table[128] = {{{table}}};
.shared .align 128 .b8 cells[{room}];
"""
_ENTRY: Final = (
    ".visible .entry {}(.param .u64 buffer, .param .u64 nothing, .param .align 16 .b8 bytes[128])"
    " {{ .reg .b32 r<32>; .reg .b64 d<32>; .reg .b128 q<3>;"
)

# How each of these 64-bit registers is computed. A kernel has only those that it needs.
_DEFINITIONS: Final = {
    "base": "ld.param.u64 @, [buffer]; cvta.to.global.u64 @, @",
    "zero": "ld.param.u64 @, [nothing]",
    "thread": "mov.u32 r0, %tid.x; cvt.u64.u32 @, r0",
    "block": "mov.u32 r0, %ctaid.x; cvt.u64.u32 @, r0",
    "index": f"mad.lo.u64 @, block, {BLOCK_THREADS}, thread",
    "column": "mad.lo.u64 @, index, 8, base",
    "cell_global": "mad.lo.u64 @, index, 16, base",
    "cell_shared": "mov.u64 @, cells; mad.lo.u64 @, thread, 16, @",
    "cell_local": ".local .align 16 .b8 own[16]; mov.u64 @, own",
    "far_generic": "cvta.global.u64 @, cell_global",
    "near_generic": "cvta.shared.u64 @, cell_shared",
    "cell_generic": (
        ".reg .pred odd; and.b64 @, thread, 1; setp.ne.u64 odd, @, 0; "
        "selp.u64 @, near_generic, far_generic, odd"
    ),
    "table_global": "mov.u64 @, global_table; mad.lo.u64 @, block, 16, @",
    "table_const": "mov.u64 @, const_table; mad.lo.u64 @, block, 16, @",
    "table_param": "mov.u64 @, bytes; mad.lo.u64 @, block, 16, @",
    "table_generic": "cvta.global.u64 @, table_global",
    "row_shared": "mov.u64 @, cells; mad.lo.u64 @, thread, 32, @",
    "tile_shared": "and.b64 @, thread, 31; mad.lo.s64 @, @, -32, row_shared",
    **{f"{name}_generic": f"cvta.shared.u64 @, {name}_shared" for name in ("row", "tile")},
}
_DEFINITIONS |= {
    f"{name}2_{space}": f"add.u64 @, {place}, zero"
    for place in _DEFINITIONS
    for name, _, space in [place.partition("_")]
    if name in ("cell", "far")
}
_SYNONYMS: Final = {
    **{"far_global": "cell_global", "far2_global": "cell2_global"},
    **{"barrier_shared": "cell_shared", "barrier_generic": "near_generic"},
    **{"near_shared": "cell_shared", "near_global": "cell_shared"},
    **{"far_shared": "cell_global", "table_shared": "table_global"},  # in a copy between the two
}
_PLACE: Final = re.compile(r"(?<=\[)(cell|far|near|barrier|table|tile|row)2?\b")
_SPACE: Final = re.compile(r"\.(global|shared|local|const|param)")


def _placed(statement: str) -> str:
    space = found[1] if (found := _SPACE.search(statement)) else "generic"
    return _PLACE.sub(lambda m: _SYNONYMS.get(name := f"{m[0]}_{space}", name), statement)


def _definitions(code: str, defined: dict[str, str]) -> dict[str, str]:
    for name in re.findall(r"(?<![.%])\b\w+", code):
        if name in _DEFINITIONS and name not in defined:
            _definitions(_DEFINITIONS[name], defined)
            defined[name] = f".reg .b64 {name}; {_DEFINITIONS[name].replace('@', name)};"
    return defined


def module(arch: str, kernels: Sequence[str]) -> str:
    head = _HEAD.format(arch=arch, table=", ".join(map(str, TABLE)), room=32 * BLOCK_THREADS)
    return head + "\n".join(kernels) + "\n"


def _kernel(name: str, lines: list[str]) -> str:
    prologue = " ".join(_definitions(" ".join(lines), {}).values())
    return "\n".join([f"{_ENTRY.format(name)} {prologue}", *lines, "ret; }"])


def _line(text: str, fetches: list[str], rows: Sequence[int]) -> str:
    """`fetches` has an instruction for each input, with places for its type and its name."""
    head, tail, count = [], [], iter(range(len(text)))
    fetch, row = iter(fetches), iter(rows)

    def name(mark: re.Match[str]) -> str:
        register, bits = f"v{next(count)}", register_bits(mark[2])
        held, type_ = ("r31", "b32") if bits == 1 else (register, f"b{bits}")
        head.append(f".reg .{'pred' if bits == 1 else type_} {register}")
        if mark[1] == "?":
            head.append(next(fetch).format(type_, held))
            head.extend([f"setp.ne.b32 {register}, r31, 0"] * (bits == 1))
        else:
            tail.extend([f"selp.b32 r31, 1, 0, {register}"] * (bits == 1))
            tail.append(f"st.global.{type_} [column+{8 * THREADS * next(row)}], {held}")
        return register

    code = [_placed(statement) for statement in MARK.sub(name, text).split("; ")]
    return f"{{ {'; '.join([*head, *code, *tail])}; }}"


def _bare_line(text: str) -> str:
    fetches = [f"ld.param.{{}} {{}}, [bytes+{8 * (n % 16)}]" for n in range(text.count("?"))]
    return _line(text, fetches, range(text.count("=")))


def bare_kernel(name: str, form: Form) -> str:
    """The form alone. Its inputs are parameters, so the first access in the code is its own."""
    return _kernel(name, [_bare_line(form.text)])


def census(arch: str, forms: Sequence[Form]) -> tuple[str, int]:
    """A module with a line for each form, and the number of the first such line."""
    text = module(arch, [_kernel("k", [_bare_line(form.program) for form in forms])])
    return text, text.count("\n") - len(forms)


class Batch:
    """The kernel `k`, which runs several forms, and its buffer.

    With `constants`, about half of the inputs are the same in all threads, and written as numbers.
    """

    def __init__(self, forms: Sequence[Form], seed: int, constants: bool) -> None:
        self.forms, self.constants = forms, constants
        self.inputs: list[list[list[int]]] = []
        self.outputs: list[range] = []
        """For each form, the rows that it writes."""
        self._rows: list[list[int] | None] = [None] * _CELL_ROWS
        self._shared: dict[tuple[tuple[Mark, ...], int], int] = {}
        self.kernel = _kernel("k", [self._add(form, seed) for form in forms])

    def _add(self, form: Form, seed: int) -> str:
        marks, rng = tuple(form.marks("?")), random.Random(f"{seed} {form.text}")
        inputs, fetches = list(columns(marks, seed)), []
        for at, column in enumerate(inputs):
            if self.constants and rng.random() < 0.6:
                inputs[at] = [rng.choice(column)] * THREADS
                fetches.append(f"mov.{{}} {{}}, {inputs[at][0]}")
                continue
            if (row := self._shared.setdefault((marks, at), len(self._rows))) == len(self._rows):
                self._rows.append(column)
            fetches.append(f"ld.global.nc.{{}} {{}}, [column+{8 * THREADS * row}]")
        rows = range(len(self._rows), len(self._rows) + len(form.marks("=")))
        self._rows += [None] * len(rows)
        self.inputs.append(inputs)
        self.outputs.append(rows)
        return _line(form.program, fetches, rows)

    def buffer(self) -> Buffer:
        buffer = np.zeros((len(self._rows), THREADS), np.uint64)
        for at, row in enumerate(self._rows):
            buffer[at] = row or 0
        return buffer
