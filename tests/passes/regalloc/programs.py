"""Random machine programs, and a concrete run that compares one with its allocated form.

A generated instruction has the note `real`. It means nothing: its results are random. The SSA run
records what each one read and wrote; the physical run must read the same.
"""

import random

from gass.ir.edit import remove_unreachable, replace_uses
from gass.ir.function import UNDEF, Function, Module, Variable, incoming
from gass.ir.text import parse_module
from gass.ir.validate import validate
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import PT, RZ, STACK_POINTER, URZ, Const, Imm, Name, Reg, negated, ref
from gass.isa.target import RESERVED_REGISTERS, TARGETS
from gass.passes.context import Context
from gass.passes.regalloc.allocate import allocate_registers

REAL = {"real": 1}
WORD = 0xFFFFFFFF


def context_for(arch="sm_90", cap=None):
    return Context(Module(TARGETS[arch]), max_registers=cap)


def parsed(body, attributes=""):
    """A function from the text of its blocks. Every instruction but a copy becomes `real`."""
    header = f'gass-mir 2\ntarget sm_90\nfunction "test" machine {attributes}\n'
    (function,) = parse_module(header + body).functions
    for instr in function.instrs():
        if instr.op.isupper() and instr.op not in ("MOV", "LDC"):
            instr.notes = REAL
    return function


def allocated(function, arch="sm_90", cap=None):
    """Allocate, and compare runs before and after. The result lists the new instructions."""
    context = context_for(arch, cap)
    validate(function)
    traces = [record(function, seed) for seed in range(2)]
    allocate_registers(function, context)
    validate(function)
    for trace in traces:
        replay(function, trace)
    added = [i for i in function.instrs() if i.op.isupper() and "real" not in i.notes]
    assert all(codec_for(context.target).accepts(instr) for instr in added)
    return added


def register_count(function):
    written = (reg for instr in function.instrs() for reg in instr.written())
    return max(reg.index for reg in written if reg.kind == "R") + 1 + RESERVED_REGISTERS


def real(op, defs, srcs, guard=None, keep=()):
    return Instr(op, (), defs, srcs, guard, keep, REAL)


class Generator:
    """Writes code over mutable variables, with a phi for each at every block, then prunes."""

    def __init__(self, seed, registers, predicates, blocks, length):
        self.rng = rng = random.Random(seed)
        self.function = function = Function("random", "machine")
        counts = {"R": registers, "P": predicates, "UR": 6, "UP": 2}
        function.blocks = [function.new_block() for _ in range(blocks)]
        if rng.random() < 0.3:
            function.stack, function.frame_bytes = [Variable("object", "local", 20, 4)], 20
        self.constant = rng.choice([(), ("UR", "UP")])  # files that only the entry block writes
        phis, ends = {}, {}
        for at, block in enumerate(function.blocks):
            self.code, self.entry = block.instrs, at == 0
            self.vars = {f: [function.new_reg(f) for _ in range(n)] for f, n in counts.items()}
            for file, values in self.vars.items():
                for index, value in enumerate(values):
                    self.code.append(Instr("phi", (), [value]) if at else real("S2R", [value], []))
                    phis[self.code[-1]] = file, index
            for _ in range(rng.randint(0, length)):
                rng.choice(self.KINDS)(self)
            self.terminate(at)
            ends[block] = self.vars
        for block, predecessors in function.predecessors().items():
            for phi in block.phis():
                file, index = phis[phi]
                for p in predecessors:
                    phi.srcs += [p, self.maybe_constant(ends[p][file][index], 0.02)]
        remove_unreachable(function)
        self.prune()

    def terminate(self, at):
        rng, blocks = self.rng, self.function.blocks
        if at == len(blocks) - 1:
            self.code += [real("STS", [], [v]) for v in self.vars["R"] if rng.random() < 0.8]
            self.code.append(Instr("exit"))
        elif (other := rng.choice(blocks[1:])) is not blocks[at + 1] and rng.random() < 0.8:
            targets = rng.sample([other, blocks[at + 1]], 2)
            self.code.append(Instr("branch", srcs=[self.guard(), *targets]))
        else:
            self.code.append(Instr("jump", srcs=[blocks[at + 1]]))

    def prune(self):
        function, same = self.function, {None: None}
        while same:
            same = {}
            for block in function.blocks:
                for phi in block.phis():
                    value, *others = set(phi.srcs[1::2]) - {phi.defs[0]}
                    if not others and type(value) is Reg and value not in same:
                        same[phi.defs[0]] = value
                        block.instrs.remove(phi)
            replace_uses(function, same)
        for _ in range(3):
            used = {reg for instr in function.instrs() for reg in instr.read()}
            for block in function.blocks:
                block.instrs = [i for i in block.instrs if i.op != "phi" or i.defs[0] in used]

    def maybe_constant(self, value, chance):
        if self.rng.random() >= chance or value.kind in self.constant:
            return value
        if value.kind in ("P", "UP"):
            return Imm(self.rng.randrange(2))
        return self.rng.choice([UNDEF, Imm(0), Imm(self.rng.getrandbits(32))])

    def use(self, file="R"):
        return self.rng.choice(self.vars[file])

    def guard(self):
        return self.rng.choice([lambda p: p, negated])(self.use("P"))

    def indices(self, file, width):
        count = len(self.vars[file])
        if self.rng.random() < 0.7:
            start = self.rng.randrange(count // width) * width
            return list(range(start, start + width))
        return self.rng.sample(range(count), width)

    def wide(self, width, file="R"):
        regs = [self.vars[file][at] for at in self.indices(file, width)]
        if self.rng.random() < 0.15:
            zero = RZ if file == "R" else URZ
            regs[self.rng.randrange(width)] = self.rng.choice([zero, regs[0]])
        return ref(regs)

    def emit(self, op, results, srcs):
        """`results` gives the file and width of each."""
        defs, keep = [], []
        guard = self.guard() if self.rng.random() < 0.25 and op != "HMMA" else None
        for file, width in results:
            indices = self.indices(file, width)
            keep += [self.maybe_constant(self.vars[file][at], 0.1) for at in indices]
            defs.append(ref(self.function.new_reg(file) for _ in indices))
            for at, reg in zip(indices, defs[-1].regs):
                if width == 1 or self.rng.random() < 0.9:
                    self.vars[file][at] = reg
        self.code.append(real(op, defs, srcs, guard, keep if guard else ()))

    def arithmetic(self):
        self.emit("FFMA", [("R", 1)], [self.use(), negated(self.use()), self.use()])

    def carry(self):
        self.emit("IADD3", [("R", 1), ("P", 1)], [self.use(), self.use("UR"), self.guard()])

    def compare(self):
        self.emit("ISETP", [("P", 1)], [self.use(), self.use(), self.use("UP")])

    def load(self):
        width = self.rng.choice([1, 2, 3, 4])
        self.emit("LDG", [("R", width)], [self.wide(2), self.wide(2, "UR")])

    def store(self):
        base = STACK_POINTER if self.function.stack else RZ
        self.emit("STG", [], [self.wide(2), base, self.wide(self.rng.choice([2, 4]))])

    def matrix(self):
        self.emit("HMMA", [("R", 4)], [self.wide(4), self.wide(2), self.wide(4)])

    def uniform(self):
        if self.entry or not self.constant:
            file, width = self.rng.choice([("UR", 1), ("UR", 2), ("UP", 1)])
            self.emit("UIADD3", [(file, width)], [self.wide(2, "UR"), self.use("UP")])

    def copy(self):
        rng = self.rng
        op, file, srcs = rng.choice(
            [
                ("copy", "R", [self.maybe_constant(self.use(), 0.3)]),
                ("copy", "R", [self.use("UR")]),
                ("copy", "P", [self.maybe_constant(self.use("P"), 0.3)]),
                ("copy", "P", [self.guard()]),
                ("MOV", "R", [Imm(rng.getrandbits(32))]),
                ("LDC", "R", [Const(0, 0x210 + 4 * rng.randrange(8)), RZ]),
            ]
        )
        value = self.function.new_reg(file)
        self.vars[file][rng.randrange(len(self.vars[file]))] = value
        self.code.append(Instr(op, (), [value], srcs))

    KINDS = (arithmetic, arithmetic, carry, compare, load, store, matrix, uniform, copy, copy)


def random_function(seed, registers=12, predicates=3, blocks=6, length=12):
    return Generator(seed, registers, predicates, blocks, length).function


class Machine:
    """None stands for an undefined value."""

    def __init__(self):
        self.values = {}

    def get(self, operand):
        if isinstance(operand, Imm):
            return [operand.value]
        if isinstance(operand, Const):
            return [0x1000 + operand.offset, 0x1004 + operand.offset]
        if isinstance(operand, Name):
            return [0, 0]
        words = [
            int(r.kind[-1] == "P") if r.fixed else self.values.get(r) for r in operand.regs
        ] or [None]
        is_not = operand.neg and operand.regs[0].kind[-1] == "P" and words[0] is not None
        return [1 - words[0]] if is_not else words

    def one(self, operand):
        return self.get(operand)[0]

    def inputs(self, instr):
        return [word for source in instr.srcs for word in self.get(source)]

    def move(self, instr):
        op, srcs = instr.op, instr.srcs
        if op in ("LDL", "STL"):
            start = self.one(srcs[0]) + srcs[2].value
            if op == "STL":
                self.values |= {start + 4 * at: w for at, w in enumerate(self.get(srcs[3]))}
            words = [self.values.get(start + 4 * at) for at in range(4)]
        elif op in ("copy", "MOV", "UMOV", "R2UR", "VOTEU", "LDC", "ULDC", "CS2R", "IMAD"):
            words = self.get(srcs[2] if op == "IMAD" else srcs[0])
        else:
            a, b, c = (self.one(source) or 0 for source in srcs[:3])
            words = [self.compute(instr, a, b, c)]
        self.values.update(zip(instr.written(), words))

    def compute(self, instr, a, b, c):
        if instr.op.endswith("PLOP3"):
            return instr.srcs[3].value >> (4 * a + 2 * b + c) & 1
        if instr.op.endswith("LOP3"):
            assert instr.srcs[3] == Imm(0x3C)
            return a ^ b
        return {"SEL": a if c else b, "ISETP": int(a != b), "IADD3": (a + b) & WORD}[instr.op]


def record(function, seed, steps=400):
    """Run the SSA form. The result lists each real instruction run, with its inputs and outputs."""
    rng, machine, trace = random.Random(seed), Machine(), []
    previous, block = None, function.blocks[0]
    for _ in range(steps // 10):
        phis = block.phis()
        machine.values |= {p.defs[0]: machine.one(incoming(p)[previous]) for p in phis}
        for instr in block.instrs[len(phis) : -1]:
            if "real" not in instr.notes:
                machine.move(instr)
                continue
            written = instr.written()
            if instr.guard is not None and not machine.one(instr.guard):
                machine.values |= zip(written, [machine.one(kept) for kept in instr.keep])
                continue
            outputs = [rng.getrandbits(1 if reg.kind[-1] == "P" else 32) for reg in written]
            trace.append((instr, machine.inputs(instr), outputs))
            machine.values |= zip(written, outputs)
        previous, block = block, _next_block(machine, block)
        if block is None or len(trace) > steps:
            break
    return trace


def _next_block(machine, block):
    last = block.terminator
    if last.op == "branch":
        return last.srcs[1 if machine.one(last.srcs[0]) else 2]
    return last.srcs[0] if last.op == "jump" else None


def replay(function, trace):
    machine, block, trace = Machine(), function.blocks[0], trace[::-1]
    while trace:
        for instr in block.instrs[:-1]:
            if not machine.one(instr.guard or PT):
                continue
            if "real" not in instr.notes:
                machine.move(instr)
            elif trace:
                expected, inputs, outputs = trace.pop()
                assert instr is expected
                for got, wanted in zip(machine.inputs(instr), inputs, strict=True):
                    assert wanted is None or got == wanted, instr
                machine.values |= zip(instr.written(), outputs)
        block = _next_block(machine, block)
