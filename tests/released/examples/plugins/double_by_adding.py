"""A peephole: turn x * 2 into x + x, which gives the same bits and needs no immediate."""

from gass import plugin

TWO = plugin.Imm(0x40000000)  # an immediate is raw bits: this is the float 2.0


@plugin.works_on("machine")
def double_by_adding(function, context):
    for block in function.blocks:
        for at, instr in enumerate(block.instrs):
            if instr.op == "FMUL" and instr.srcs[1] == TWO:
                add = instr.copy()  # keeps the result, the guard and the modifiers
                add.op, add.srcs = "FADD", [instr.srcs[0], instr.srcs[0]]
                if plugin.encodable(add, context):
                    block.instrs[at] = add


def register(pipeline):
    pipeline.insert(double_by_adding, before="reconverge")
