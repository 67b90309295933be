"""Machine functions for tests of control flow, written as MIR with three shorthands.

The entry block starts with `%tid`, `%n`, the divergent predicates `%d`, `%e` and the uniform `%u`.
`work N` is N stores; `shuffle %x` is a synced shuffle; `poll %p` sets %p from a volatile load.
"""

import random
import re

from gass.ir.edit import remove_unreachable
from gass.ir.text import parse_module, print_instr
from gass.ir.validate import validate
from gass.passes.context import Context

_ENTRY = """
entry:
  %tid:R = S2R $SR_TID.X
  %n:R = LDC c[0][0x210], RZ
  %d:P, PT = ISETP.LT.AND %tid, %n, PT
  %e:P, PT = ISETP.GT.AND %tid, 7, PT
  %u:P, PT = ISETP.GT.AND %n, 7, PT
"""
_SHORTHANDS = {
    r"work (\d+)": lambda m: "STS %tid, URZ, 0, %n\n" * int(m[1]),
    r"shuffle (%\w+)": r"WARPSYNC 0xffffffff\nPT, \1:R = SHFL.BFLY %tid, 1, 31",
    r"poll (%\w+)": r"\1v:R = LDS %n, URZ, 0 {volatile=1}\n\1:P, PT = ISETP.EQ.AND \1v, RZ, PT",
}


class Flow:
    def __init__(self, text, arch="sm_90", state="machine", attributes=""):
        for pattern, replacement in _SHORTHANDS.items():
            text = re.sub(pattern, replacement, text)
        text = (_ENTRY if state == "machine" else "entry:\n") + text.replace(";", "\n")
        text = re.sub(r"(?m)^\s*(\w+): ", r"\1:\n", text)
        header = f'gass-mir 2\ntarget {arch}\nfunction "f" {state} {attributes}\n'
        module = parse_module(header + text)
        (self.function,) = module.functions
        self.context = Context(module)
        validate(self.function)
        names = re.findall(r"%(\w+):", text)
        self.values = dict(zip(names, self.function.definitions(), strict=True))

    def run(self, *passes):
        for step in passes:
            step(self.function, self.context)
            validate(self.function)
        return self

    def __getitem__(self, name):
        """The block with this name."""
        return next(block for block in self.function.blocks if block.name == name)

    def order(self):
        return " ".join(block.name for block in self.function.blocks)

    def all(self, op):
        return [instr for instr in self.function.instrs() if instr.op == op]

    def blocks_with(self, op):
        return [b for b in self.function.blocks if any(instr.op == op for instr in b.instrs)]

    def text(self, name):
        return [print_instr(instr) for instr in self[name].instrs]


def random_graph(seed, count=12):
    """Any graph at all, but with mostly short edges, so that loops nest more than they tangle."""
    pick = random.Random(seed)
    lines = ["jump b0"]
    for at in range(count):
        first, second = at + pick.choice([1, 1, 1, 2]), at + pick.choice([-3, -1, 0, 0, 2, 3, 4, 7])
        first, second = (min(max(target, 0), count) for target in (first, second))
        branch = f"branch {pick.choice(['%d', '!%e', '%u'])}, b{second}, b{first}"
        last = pick.choice([branch] * 8 * (first != second) + [f"jump b{first}"] * 3 + ["exit"])
        lines.append(f"b{at}: work {pick.choice([0, 1, 30])}; {last}")
    flow = Flow(";".join([*lines, f"b{count}: work 1; exit"]))
    remove_unreachable(flow.function)
    return flow
