"""Programs as PTX text.

Each child of a program's body is a routine, whose first line is `.entry NAME` or `.func NAME`.
Nodes are spelled by `Node.lines`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Final

from tools.fuzz.inputs import CONSTANTS, SCALARS, section_of
from tools.fuzz.program import BLOCK_THREADS, REGION, ROW, THREADS, Node, Program, needed
from tools.fuzz.ptx.instructions import PREFIXES
from tools.fuzz.ptx.meanings import BITS
from tools.fuzz.types import I32, I64

_BYTES: Final = ", ".join(map(str, CONSTANTS))
_HEADER: Final = f""".version 8.0
.target {{arch}}
.address_size 64
.const .align 16 .b8 constants[{REGION}] = {{{{{_BYTES}}}}};
.shared .align 16 .b8 regions[{BLOCK_THREADS * REGION}];
.shared .align 8 .b8 slots[{BLOCK_THREADS * 4}];"""
_KERNEL_PARAMETERS: Final = ", ".join(
    [
        *(f".param .u64 {name}" for name in ("table", "out", "alias")),
        *(f".param .b{type_.bits} {name}" for name, type_ in SCALARS.items()),
        f".param .align 4 .b8 record[{REGION}]",
    ]
)
_FUNCTION_PARAMETERS: Final = ", ".join(
    [".param .u64 table", ".param .u64 out", *(f".param .b32 {name}" for name in "pqx")]
)


def _filled(space: str) -> str:
    words = "{%t0, %t1, %t2, %t3}", "{%t3, %t2, %t1, %t0}"
    stores = (f"st.{space}.v4.b32 [%{space}+{at}], {words[at > 16]}" for at in range(0, REGION, 16))
    return "; ".join([f"ld.global.v4.b32 {words[0]}, [%mine+{section_of(I32)}]", *stores])


# The names that statements may take for granted. Each may use those before it.
_NUMBERS: Final = {
    "%m": "ld.param.b32 %m, [p]",
    "%n": "ld.param.b32 %n, [q]",
    "%self": "mov.u32 %self, %tid.x",
    "%lane": "mov.u32 %lane, %laneid",
    "%warp": "shr.u32 %warp, %self, 5",
    "%block": "mov.u32 %block, %ctaid.x",
    "%thread": "mov.u32 %thread, %ntid.x; mad.lo.s32 %thread, %block, %thread, %self",
}
_POINTERS: Final = {
    "%table": "ld.param.u64 %table, [table]",
    "%out": "ld.param.u64 %out, [out]",
    "%mine": "mad.wide.u32 %mine, %thread, 16, %table",
    "%cursor": f"add.s64 %cursor, %mine, {section_of(I64)}",
    "%own": f"mad.wide.u32 %own, %thread, {ROW}, %out",
    "%common": f"add.s64 %common, %out, {THREADS * ROW}",
    "%const": "mov.u64 %const, constants",
    "%slots": "mov.u64 %slots, slots",
    "%shared": f"mov.u64 %shared, regions; mad.wide.u32 %shared, %self, {REGION}, %shared; "
    + _filled("shared"),
    "%local": f".local .align 16 .b8 frame[{REGION}]; mov.u64 %local, frame; {_filled('local')}",
    "%any": "cvta.shared.u64 %td0, %shared; cvta.global.u64 %td1, %own; and.b32 %t0, %lane, 2; "
    "setp.eq.u32 %tp0, %t0, 0; selp.b64 %any, %td0, %td1, %tp0",
}
_GIVEN: Final = {**_NUMBERS, **_POINTERS, "%yes": "mov.pred %yes, 1"}
_KINDS: Final = {u + prefix: kind for kind, prefix in PREFIXES.items() for u in ("", "u")}
_KINDS.update(c="b32", l="b32")
_SCRATCH: Final = ".reg .b16 %ts<5>; .reg .b32 %t<5>; .reg .b64 %td<5>; .reg .pred %tp<2>"
_VARIABLE: Final = re.compile(r"(%([a-z]+)\d+)")


def module(programs: Sequence[Program], arch: str) -> str:
    routines = (_routine(node, p) for p in programs for node in p.body.children if node.code)
    return "\n".join([_HEADER.format(arch=arch), *routines]) + "\n"


def _routine(node: Node, program: Program) -> str:
    head, *body = node.lines()
    directive, name = head.split()
    if directive == ".func":
        head = f".func (.param .b32 y) {name}({_FUNCTION_PARAMETERS})"
    else:
        head = f".visible .entry {name}({_KERNEL_PARAMETERS})"
        head += f"\n.maxnreg {program.max_registers}" * bool(program.max_registers)
        head += f"\n.reqntid {program.block}" * program.restrict
    code = [*"; ".join(_prologue(body)).split("; "), *body]
    text = (line if line[-1] in ":{" or line == "}" else f"    {line};" for line in code)
    return "\n".join([head, "{", *text, "}"])


def _prologue(body: list[str]) -> Iterator[str]:
    """Each variable starts as zero, so that any statement can be taken out."""
    text = " ".join(body)
    yield _SCRATCH
    for name, prefix in dict(_VARIABLE.findall(text)).items():
        if kind := _KINDS.get(prefix):
            type_ = kind if kind == "pred" else f"b{BITS[kind]}"
            yield f".reg .{type_} {name}; mov.{type_} {name}, 0"
    for name in needed(_GIVEN, text):
        type_ = "pred" if name == "%yes" else "b32" if name in _NUMBERS else "b64"
        yield f".reg .{type_} {name}; {_GIVEN[name]}"
