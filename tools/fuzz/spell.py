"""Programs as LLVM text: kernels for gass, or for the CPU, functions that run one thread."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from tools.fuzz.bfloats import without_bfloats
from tools.fuzz.inputs import CONSTANTS, SCALARS, section_of
from tools.fuzz.program import BLOCK_THREADS, REGION, ROW, THREADS, Node, Program
from tools.fuzz.types import FLOAT, I32

_CHILD: Final = re.compile(r"%([a-h])(?![\w.])")
_OWN_NAME: Final = re.compile(r"(?<=%)(?=\d|\.)|^(?=\.\w+:$)")
_OPAQUE: Final = re.compile(r"opaque (\w+) (\S+)")
_REGISTERS: Final = {"i16": "b16 h", "i32": "b32 r", "i64": "b64 l", "ptr": "b64 l"}
_REGISTERS.update(float="f32 f", double="f64 d", half="b16 h", bfloat="b16 h")

_STRUCT: Final = f"[{REGION} x i8]"
SCALAR_PARAMETERS: Final = ", ".join(f"{type_} %arg.{name}" for name, type_ in SCALARS.items())
_BYTES: Final = "".join(f"\\{byte:02X}" for byte in CONSTANTS)
_COMMON: Final = """!0 = distinct !{!0, !1}
!1 = !{!"llvm.loop.unroll.runtime.disable"}"""
# Functions that cannot be inlined. A module has those that it names.
_FUNCTIONS: Final = {
    "@descend": """i32 @descend(i32 %x, i32 %depth) {
        %done = icmp eq i32 %depth, 0
        br i1 %done, label %bottom, label %deeper
        bottom: ret i32 %x
        deeper: %less = sub i32 %depth, 1
        %tripled = mul i32 %x, 3
        %inner = call i32 @descend(i32 %tripled, i32 %less)
        %result = call i32 @llvm.fshl(i32 %inner, i32 %x, i32 %depth)
        ret i32 %result }""",
    "@mix": "i64 @mix(i64 %x, i64 %y) { %z = xor i64 %x, %y  ret i64 %z }",
    "@scale": "i64 @scale(i64 %x, i64 %y) { %z = mul i64 %x, %y  ret i64 %z }",
}

_GPU_HEADER: Final = f"""target triple = "nvptx64-nvidia-cuda"
@constants = addrspace(4) global {_STRUCT} c"{_BYTES}", align 16
@regions = internal addrspace(3) global [{BLOCK_THREADS} x {_STRUCT}] undef, align 16
@slots = internal addrspace(3) global [{BLOCK_THREADS} x i32] undef, align 16
@tile = internal addrspace(3) global [{THREADS} x i32] undef, align 128
@gates = internal addrspace(3) global [{BLOCK_THREADS} x i64] undef, align 8
declare void @__assertfail(ptr, ptr, i32, ptr, i64)
{_COMMON}"""
_CPU_HEADER: Final = f"""@constants = internal constant {_STRUCT} c"{_BYTES}", align 16
declare i32 @ask(i32, i32, i32, i32, i32)
declare i32 @permute(i32, i32, i32)
declare float @odd(double, double)
declare float @odd_sum(double, double)
declare double @widen.half(half)
declare double @widen.float(float)
declare double @widen.double(double)
{_COMMON}"""


def _special(name: str) -> str:
    return f"call i32 @llvm.nvvm.read.ptx.sreg.{name}()"


def _filled(region: str, start: int) -> str:
    return (
        f"\n{region}.0 = getelementptr [16 x i8], ptr %table, i32 %thread"
        f"\n{region}.1 = getelementptr i8, ptr {region}.0, i32 {start}"
        f"\ncall void @llvm.memcpy(ptr align 16 {region}, ptr align 16 {region}.1,"
        f" i64 {REGION}, i1 false)"
    )


# What templates may name, on the GPU and on the CPU. Each may use those before it.
_REGION: Final = f"alloca {_STRUCT}, align 16"
_GIVEN: Final[dict[str, tuple[str, str | None]]] = {
    "%tid": (_special("tid.x"), "add i32 %cpu.tid, 0"),
    "%ctaid": (_special("ctaid.x"), "add i32 %cpu.ctaid, 0"),
    "%ntid": (_special("ntid.x"), "add i32 %cpu.ntid, 0"),
    "%nctaid": (_special("nctaid.x"), f"udiv i32 {THREADS}, %cpu.ntid"),
    "%lane": (_special("laneid"), "and i32 %cpu.tid, 31"),
    "%lanes.bit": ("shl i32 1, %lane", None),
    "%lanes.below": (_special("lanemask.lt"), "sub i32 %lanes.bit, 1"),
    "%first": (f"mul nuw nsw i32 %ctaid, {BLOCK_THREADS}", None),
    "%thread": ("add nuw nsw i32 %first, %tid", None),
    "%own": (f"getelementptr inbounds [{ROW} x i8], ptr %out, i32 %thread", None),
    "%own.alias": (f"getelementptr inbounds [{ROW} x i8], ptr %alias, i32 %thread", None),
    "%common": (f"getelementptr inbounds [{ROW} x i8], ptr %out, i32 {THREADS}", None),
    "%constants": ("addrspacecast ptr addrspace(4) @constants to ptr", "freeze ptr @constants"),
    "%regions": ("addrspacecast ptr addrspace(3) @regions to ptr", None),
    "%shared": (
        f"getelementptr {_STRUCT}, ptr %regions, i32 %tid" + _filled("%shared", section_of(I32)),
        _REGION + _filled("%shared", section_of(I32)),
    ),
    "%local": (_REGION + _filled("%local", section_of(FLOAT)), None),
}
_CPU_PLACE: Final = "i32 %cpu.tid, i32 %cpu.ctaid, i32 %cpu.ntid"
_NAME: Final = re.compile(r"%[a-z][\w.]+")


def module(programs: Sequence[Program], on_cpu: bool = False) -> str:
    header = _CPU_HEADER if on_cpu else _GPU_HEADER
    text = "\n".join(_function(program, on_cpu) for program in programs)
    called = [f"define internal {code}" for name, code in _FUNCTIONS.items() if name in text]
    return "\n".join([header, *called, without_bfloats(text) if on_cpu else text, ""])


def _function(program: Program, on_cpu: bool) -> str:
    writer = _Writer(on_cpu)
    writer.write(program.body)
    body = "\n".join(writer.lines)
    named, prologue = set(_NAME.findall(body)), []
    for name, (gpu, cpu) in reversed(_GIVEN.items()):
        if name in named:
            prologue.append(f"{name} = {cpu if on_cpu and cpu else gpu}")
            named.update(_NAME.findall(prologue[-1]))
    for name, type_ in program.variables.items():
        if name in named:
            prologue.append(f"{name} = alloca {type_}\nstore {type_} zeroinitializer, ptr {name}")

    pointer = "ptr noalias" if program.restrict and not on_cpu else "ptr"
    common = f"{pointer} %table, {pointer} %out, ptr %alias, {SCALAR_PARAMETERS}"
    if on_cpu:
        head = f"void @{program.name}({common}, ptr %arg.struct, {_CPU_PLACE})"
    else:
        head = (
            f"ptx_kernel void @{program.name}({common}, ptr byval({_STRUCT}) align 16 %arg.struct)"
        )
        head += f' "nvvm.maxnreg"="{program.max_registers}"' * bool(program.max_registers)
        head += f' "nvvm.reqntid"="{program.block}"' * (program.block != BLOCK_THREADS)
    return "\n".join([f"define {head} {{", *reversed(prologue), body, "ret void", "}"])


def _opaque_copy(match: re.Match[str], on_cpu: bool) -> str:
    type_, value = match.groups()
    if on_cpu:
        return f"bitcast {type_} {value} to {type_}"
    size, letter = _REGISTERS[type_].split()
    return f'call {type_} asm "mov.{size} $0, $1;", "={letter},{letter}"({type_} {value})'


@lru_cache(maxsize=1 << 14)
def _prepared(code: str, on_cpu: bool) -> list[tuple[str, str]]:
    """Each line as a format string, with the letters of the children that it names."""
    lines = []
    for line in code.split("; "):
        line = _OPAQUE.sub(lambda match: _opaque_copy(match, on_cpu), line)
        line = _OWN_NAME.sub("{own}", line.replace("{", "{{").replace("}", "}}"))
        lines.append((_CHILD.sub(r"{\1}", line), "".join(_CHILD.findall(line))))
    return lines


class _Writer:
    def __init__(self, on_cpu: bool) -> None:
        self.on_cpu = on_cpu
        self.lines: list[str] = []
        self.count = 0

    def write(self, node: Node, wanted: bool = False) -> str:
        """Append the node's lines, and if it is `wanted`, give its value."""
        if not node.code:
            for child in node.children:
                self.write(child)
            return ""
        self.count += 1
        names = {"own": f"n{self.count}_"}
        code = node.on_cpu if self.on_cpu and node.on_cpu is not None else node.code
        for line, letters in _prepared(code, self.on_cpu):
            is_statement = len(line) == 3 and bool(letters)
            for letter in letters:
                if letter not in names:
                    child = node.children[ord(letter) - ord("a")]
                    names[letter] = self.write(child, not is_statement)
            if not is_statement:
                self.lines.append(line.format_map(names))
        if not wanted:
            return ""
        if self.lines[-1][0] == "=":
            return self.lines.pop()[1:]
        self.lines[-1] = f"%{names['own']} = {self.lines[-1]}"
        return f"%{names['own']}"
