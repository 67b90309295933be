"""Programs as PTX text.

Each child of a program's body is a routine, whose first line is `.entry NAME` or `.func NAME`. In
any node, "; " separates lines, and "%a" to "%h" alone on a line stand for its children.
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence
from typing import Final

from tools.fuzz.inputs import SCALARS, section_of
from tools.fuzz.program import BLOCK_THREADS, REGION, ROW, THREADS, Node, Program
from tools.fuzz.ptx.instructions import PREFIXES
from tools.fuzz.ptx.meanings import BITS
from tools.fuzz.types import I32, I64

_BYTES: Final = ", ".join(map(str, random.Random(0).randbytes(REGION)))
_HEADER: Final = f""".version 8.0
.target {{arch}}
.address_size 64
.const .align 16 .b8 constants[{REGION}] = {{{{{_BYTES}}}}};
.shared .align 16 .b8 regions[{BLOCK_THREADS * REGION}];
.shared .align 4 .b8 slots[{BLOCK_THREADS * 4}];"""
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


def _filled(space: str, base: str) -> str:
    words = "{%t0, %t1, %t2, %t3}", "{%t3, %t2, %t1, %t0}"
    stores = (f"st.{space}.v4.b32 [{base}+{at}], {words[at > 16]}" for at in range(0, REGION, 16))
    return "; ".join([f"ld.global.v4.b32 {words[0]}, [%mine+{section_of(I32)}]", *stores])


# The names that statements may take for granted, with their types. Each may use those before it.
_GIVEN: Final = {
    "%table": ("b64", "ld.param.u64 %table, [table]"),
    "%out": ("b64", "ld.param.u64 %out, [out]"),
    "%m": ("b32", "ld.param.b32 %m, [p]"),
    "%n": ("b32", "ld.param.b32 %n, [q]"),
    "%yes": ("pred", "mov.pred %yes, 1"),
    "%self": ("b32", "mov.u32 %self, %tid.x"),
    "%lane": ("b32", "mov.u32 %lane, %laneid"),
    "%warp": ("b32", "shr.u32 %warp, %self, 5"),
    "%block": ("b32", "mov.u32 %block, %ctaid.x"),
    "%thread": ("b32", "mov.u32 %thread, %ntid.x; mad.lo.s32 %thread, %block, %thread, %self"),
    "%mine": ("b64", "mad.wide.u32 %mine, %thread, 16, %table"),
    "%cursor": ("b64", f"add.s64 %cursor, %mine, {section_of(I64)}"),
    "%own": ("b64", f"mad.wide.u32 %own, %thread, {ROW}, %out"),
    "%common": ("b64", f"add.s64 %common, %out, {THREADS * ROW}"),
    "%const": ("b64", "mov.u64 %const, constants"),
    "%slots": ("b64", "mov.u64 %slots, slots"),
    "%shared": (
        "b64",
        f"mov.u64 %shared, regions; mad.wide.u32 %shared, %self, {REGION}, %shared; "
        + _filled("shared", "%shared"),
    ),
    "%local": (
        "b64",
        f".local .align 16 .b8 frame[{REGION}]; mov.u64 %local, frame; "
        + _filled("local", "%local"),
    ),
    "%any": (
        "b64",
        "cvta.shared.u64 %td0, %shared; cvta.global.u64 %td1, %own; and.b32 %t0, %lane, 2; "
        "setp.eq.u32 %tp0, %t0, 0; selp.b64 %any, %td0, %td1, %tp0",
    ),
}
_KINDS: Final = {u + prefix: kind for kind, prefix in PREFIXES.items() for u in ("", "u")}
_KINDS.update(c="b32", l="b32")
_SCRATCH: Final = ".reg .b16 %ts<5>; .reg .b32 %t<5>; .reg .b64 %td<5>; .reg .pred %tp<2>"
_REGISTER: Final = re.compile(r"%[a-z]+\d*")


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
    named = dict.fromkeys(_REGISTER.findall(" ".join(body)))
    for name, (_, code) in reversed(_GIVEN.items()):
        if name in named:
            named |= dict.fromkeys(_REGISTER.findall(code))
    yield _SCRATCH
    for name in named:
        if name[-1].isdigit() and (kind := _KINDS.get(name[1:].rstrip("0123456789"))):
            type_ = kind if kind == "pred" else f"b{BITS[kind]}"
            yield f".reg .{type_} {name}; mov.{type_} {name}, 0"
    for name, (type_, code) in _GIVEN.items():
        if name in named:
            yield f".reg .{type_} {name}; {code}"
