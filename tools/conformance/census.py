"""The instruction forms that the compiler emits, for the corpus, for Hopper and for the fuzzer.

A form is an opcode, its modifiers, and each operand's kind, width and modifiers. RZ and its kin
count as kinds of their own, and the values of immediates do not.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Final

import gass
from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Instr
from gass.isa.operands import Name, Operand
from tools.conformance.harness import TARGET

_FAMILY: Final = f"sm_{TARGET.sm}"


def _shape(operand: Operand) -> str:
    if isinstance(operand, Name):
        return operand.name
    text = type(operand).__name__.lower()
    if regs := operand.regs:
        text = repr(regs[0]) if regs[0].fixed else regs[0].kind
        text += f"*{len(regs)}" * (len(regs) > 1)
    text = f"|{text}|" if operand.abs else text
    return "-" * operand.neg + text + f".{operand.select}" * bool(operand.select)


def form_of(instr: Instr) -> str:
    return f"{instr.name} {', '.join(map(_shape, instr.defs + instr.srcs))}".strip()


def _rare() -> str:
    """Kernels for forms that few others have: each source of an extreme of a sum, in each kind."""
    kinds = "%x", "%u", "77"
    shapes = itertools.product(("smin", "smax", "umin", "umax"), ("add", "sub"), kinds, kinds)
    return "\n".join(
        f"""define ptx_kernel void @k{number}(ptr %p, i32 %u) {{
        %tid = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        %at = getelementptr i32, ptr %p, i32 %tid
        %x = load i32, ptr %at
        %sum = {op} i32 %tid, {term}
        %result = call i32 @llvm.{extreme}(i32 %sum, i32 {limit})
        store i32 %result, ptr %at
        ret void }}"""
        for number, (extreme, op, term, limit) in enumerate(shapes)
    )


def _uniform_choices() -> str:
    """Only kernels with an mbarrier compare and select on the uniform datapath."""
    shapes = itertools.product(
        ("eq", "ne", "slt", "sge", "ult", "ugt"), ("%v", "5", "0"), ("%w", "0")
    )
    return "\n".join(
        f"""define ptx_kernel void @k{number}(ptr addrspace(3) %gate, i32 %u, i32 %v, i32 %w) {{
        %test = icmp {relation} i32 %u, {bound}
        %count = select i1 %test, i32 {chosen}, i32 {"%v" if number % 4 < 2 else 7}
        call void @llvm.nvvm.mbarrier.init.shared(ptr addrspace(3) %gate, i32 %count)
        ret void }}"""
        for number, (relation, bound, chosen) in enumerate(shapes)
    )


def compiled(fuzzed: int, corpus: bool = True) -> Iterator[bytes]:
    from tools.corpus import cases
    from tools.fuzz import spell
    from tools.fuzz.campaign import Settings, batches
    from tools.support import hopper  # a machine that only runs the suite needs none of these

    for case in cases(arch=_FAMILY) if corpus else ():
        yield gass.compile(case.ir(_FAMILY), case.target(_FAMILY), fmad=case.fmad).cubin
    for text in (hopper.matmul()[0], hopper.attention()[0], hopper.round_trip(2, 512)):
        yield gass.compile(text, TARGET.name).cubin
    for text in (_rare(), _uniform_choices()):
        yield gass.compile(text, TARGET.name).cubin
    for seeds in batches(0, fuzzed):
        settings = Settings.of(seeds[0], TARGET.name)
        yield settings.compile(spell.module([settings.program(seed) for seed in seeds])).cubin


def examples(cubins: Iterable[bytes]) -> list[Instr]:
    """The first instruction of each form, less its guard, in the order of the forms' names."""
    found: dict[str, Instr] = {}
    for image in map(read_cubin, cubins):
        codec = codec_for(image.target)
        for kernel in image.kernels.values():
            code, starts = kernel.code, range(0, len(kernel.code), INSTRUCTION_BYTES)
            for word in dict.fromkeys(code[at : at + INSTRUCTION_BYTES] for at in starts):
                instr = codec.decode(int.from_bytes(word, "little"))
                found.setdefault(form_of(instr), instr)
    return [Instr(i.op, i.mods, i.defs, i.srcs) for _, i in sorted(found.items())]
