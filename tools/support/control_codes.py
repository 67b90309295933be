"""Small kernels with explicit control codes, for testing what sets them and what checks them.

A line is a label, `name:`, or an instruction with an optional code before it, such as
`[wait0 w1 r2 s4 y] LDS R0, [R1]`: wait for 0, raise 1 on writing and 2 on reading, stall 4, yield.
"""

import re

from gass.cubin.image import Image, Kernel
from gass.ir.function import Block, Function
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES, Control, Instr
from gass.isa.operands import PT
from gass.isa.target import target_named


def _control(text, reuse):
    fields = re.findall(r"([a-z]+)(\d*)", text)
    one = {name: int(value or 1) for name, value in fields}
    wait = sum(1 << int(value) for name, value in fields if name == "wait")
    return Control(one.get("s", 1), "y" in one, one.get("w"), one.get("r"), wait, reuse)


def function_of(text, arch="sm_90"):
    """Physical IR. Instructions without a bracket have no control code."""
    codec = codec_for(target_named(arch))
    labels = {name: Block(name) for name in ("entry", *re.findall(r"(\w+):", text))}
    blocks = [labels["entry"]]
    for line in filter(None, map(str.strip, text.splitlines())):
        code = blocks[-1].instrs
        if line.endswith(":"):
            blocks.append(labels[line[:-1]])
            if not (code and code[-1].op in ("BRA", "EXIT") and _is_certain(code[-1])):
                code.append(Instr("fallthrough", srcs=[blocks[-1]]))
            continue
        control, rest = re.fullmatch(r"(?:\[(.*?)\])?\s*(.*)", line).groups()
        instr = codec.parse(rest, labels.get)
        if control is not None:
            instr.control = _control(control, instr.control.reuse if instr.control else 0)
        code.append(instr)
    return Function("k", "physical", blocks)


def _is_certain(instr):
    return instr.guard is None and instr.srcs[0] is PT


def code_of(function, target):
    instrs = []
    for block in function.blocks:
        block.address = len(instrs) * INSTRUCTION_BYTES
        instrs += [instr for instr in block.instrs if instr.op != "fallthrough"]
    words = (codec_for(target).encode(x, i * INSTRUCTION_BYTES) for i, x in enumerate(instrs))
    return b"".join(word.to_bytes(INSTRUCTION_BYTES, "little") for word in words)


def image_of(function, arch="sm_90", registers=255):
    target = target_named(arch)
    return Image(target, {"k": Kernel("k", code_of(function, target), registers)})
