"""Run small functions of generic IR, and check that they are legal.

A run takes every liberty that the hardware may: approximations err as far as they are
allowed to, and bits that are undefined are random.
"""

import math
import random
from dataclasses import replace

import numpy as np

from gass.interpreter import Choices, describe_kernel, values
from gass.interpreter.flatten import flatten
from gass.interpreter.memory import updated as updated
from gass.interpreter.scheduler import IrScheduler
from gass.interpreter.symbols import Layout
from gass.ir.builder import Builder
from gass.ir.evaluate import evaluate
from gass.ir.floats import FORMATS, PAIRS
from gass.ir.function import TERMINATORS, Function, Module
from gass.ir.generic import OPERATIONS, bit_width, is_integer, type_of
from gass.ir.validate import validate
from gass.isa.instruction import Instr
from gass.isa.operands import Imm
from gass.isa.target import target_named
from gass.passes.context import Context
from gass.passes.generic.legalise import legalise
from gass.sim.machine import LaunchState, Machine
from gass.sim.memory import Memory
from tools.support.values import same

SHARED_WINDOW = 1 << 40
_NARROW = {"u8": 1, "s8": 1, "u16": 2, "s16": 2}
_TARGET = target_named("sm_86")
_CHOICES = Choices(seed=3)
_RENAMED = {"sreg": "input", "sleep": "output", "mufu": "estimate"}
_WORDS = {"i32", "i64", "f32", "f64", "f16x2", "bf16x2"}


def kernel(types, body):
    """A function that gives `body(b, *inputs)`. Words come in as `sreg` and go out as `sleep`."""
    function = Function("test")
    b = Builder(function)
    inputs = []
    for index, type_ in enumerate(types):
        count = -(-bit_width(type_) // 32)
        words = [b.emit(f"sreg.in.{index}.{word}", to="i32") for word in range(count)]
        raw = words[0] if count == 1 else b.pack(f"i{32 * count}", *words)
        inputs.append(b.bitcast(b.resize(raw, f"i{bit_width(type_)}"), type_))
    for index, result in enumerate(body(b, *inputs)):
        bits = bit_width(type_of(result))
        whole = b.resize(b.bitcast(result, f"i{bits}"), f"i{-(-bits // 32) * 32}")
        for word, value in enumerate([whole] if bits <= 32 else b.unpack(whole)):
            b.effect(f"sleep.out.{index}.{word}", value)
    b.exit()
    validate(function)
    return function


def legalised(function, arch="sm_86"):
    legalise(function, Context(Module(target_named(arch), [function])))
    validate(function)
    for instr in function.instrs():
        assert _is_legal(instr), instr
    return function


def _is_legal(instr):
    op, types = instr.op, [getattr(x, "kind", "i32") for x in (*instr.defs, *instr.srcs)]
    if op in OPERATIONS and not OPERATIONS[op].legal:
        return False
    if any(is_integer(t) and t not in ("i1", "i32", "i64") for t in types):
        return False
    if op in ("load", "store"):
        data = [type_of(x) for x in instr.defs or instr.srcs[1:]]
        widest = 8 if instr.mods[0] in ("constant", "param") else 16
        size = _access_size(instr)
        return set(data) <= _WORDS and size in (1, 2, 4, 8, widest) and instr.notes["align"] >= size
    if op in ("pack", "unpack"):
        whole, *parts = types if op == "pack" else types[::-1]
        return parts == [PAIRS.get(whole, "i32")] * 2 and (whole in PAIRS or bit_width(whole) == 64)
    if op in ("fshl", "fshr", "abs", "popc", "clz", "brev"):
        return types[0] == "i32"
    if op == "addc":
        return True
    if op in ("fmin", "fmax"):
        return types[0] != "f64"
    if "i1" in types[len(instr.defs) :] or (types[:1] == ["i1"] and op[1:] != "cmp"):
        return op in (
            "and",
            "or",
            "xor",
            "select",
            "zext",
            "sext",
            "copy",
            "phi",
            "branch",
            "in_space",
        )
    return True


def _access_size(instr):
    size = -(-sum(bit_width(type_of(x)) for x in instr.defs or instr.srcs[1:]) // 8)
    return next((_NARROW[mod] for mod in instr.mods if mod in _NARROW), size)


class Interpreter:
    """Runs a `kernel` in gass's interpreter. Every address space is `memory`.

    A call runs one thread, and shows each instruction to `observe` first.
    """

    def __init__(self, function, memory=b""):
        self.function = function
        self.memory = bytearray(memory)
        self.trace = []
        """The memory operations that ran."""
        self.steps = 0
        self._single = None

    def __call__(self, *inputs):
        self._single = self._single or _Scheduler(self, threads=1, observed=True)
        return self._single.results([inputs])[0]

    def each(self, rows):
        """The outputs for each row of inputs, from as many threads."""
        return _Scheduler(self, len(rows), observed=False).results(rows)

    def observe(self, instr, sources):
        self.steps += 1
        if instr.op in ("load", "store", "atomic", "cas", "fence"):
            self.trace.append(instr.name)


class _FlatMemory(Memory):
    def __init__(self, data):
        super().__init__(_TARGET)
        self.windows = {"shared": SHARED_WINDOW, "local": 2 * SHARED_WINDOW}
        self.bytes = np.frombuffer(data, np.uint8)

    def scramble(self, junk):
        pass

    def locate(self, space, lanes, addresses, size, writes=False):
        places = (addresses % SHARED_WINDOW).astype(int)
        assert not (places % size).any() and places.max() + size <= len(self.bytes)
        return places


class _Scheduler(IrScheduler):
    """Adds the operations `input`, `output`, `estimate` and `probe`."""

    def __init__(self, owner, threads, observed):
        self.owner, self.rng = owner, random.Random(0)
        function, self.probed = owner.function, []
        originals = [block.instrs for block in function.blocks]
        for block in function.blocks:
            block.instrs = [new for instr in block.instrs for new in self._adapted(instr, observed)]
        code = flatten(function, _TARGET, (), Layout({}, 0, 0), _CHOICES)
        for block, instrs in zip(function.blocks, originals):
            block.instrs = instrs
        launch = LaunchState(
            _TARGET, describe_kernel(function), (1, 1, 1), (threads, 1, 1), None, None
        )
        launch = replace(launch, files=code.files, junk=_CHOICES.junk)
        super().__init__(Machine(launch, _FlatMemory(owner.memory), {}, 1), code, _CHOICES, None)

    def _adapted(self, instr, observed):
        if observed and instr.op not in ("phi", *TERMINATORS):
            yield Instr("probe", (), (), instr.srcs, notes={"of": len(self.probed)})
            self.probed.append(instr)
        op = _RENAMED.get(instr.op, instr.op)
        yield Instr(op, instr.mods, instr.defs, instr.srcs, notes=instr.notes)

    def results(self, rows):
        self.rows, self.outputs = rows, [{} for _ in rows]
        with np.errstate(all="ignore"):
            self.run(self._machine.start(0, 1))
        return [list(outputs.values()) for outputs in self.outputs]

    def _action(self, b, instr):
        if instr.op not in (*_RENAMED.values(), "probe"):
            return super()._action(b, instr)
        reads, step = [values.reader(b, x) for x in instr.srcs], getattr(self, f"_{instr.op}")
        writes = [values.writer(b, result) for result in instr.defs]

        def run(lanes):
            rows = zip(lanes.ids.tolist(), *(read(lanes).tolist() for read in reads))
            results = [step(instr, *row) for row in rows]
            for write in writes:
                write(lanes, np.array(results, object))

        return run

    def _probe(self, instr, thread, *sources):
        self.owner.observe(self.probed[instr.notes["of"]], sources)

    def _input(self, instr, thread):
        return self.rows[thread][int(instr.mods[1])] >> 32 * int(instr.mods[2])

    def _output(self, instr, thread, word):
        outputs, index = self.outputs[thread], instr.mods[1]
        outputs[index] = outputs.get(index, 0) | word << 32 * int(instr.mods[2])

    def _estimate(self, instr, thread, x):
        is_wide = instr.mods[0].endswith("64h")
        f = FORMATS["f64" if is_wide else "f32"]
        x = f.decode(f.flushed(x << 32 * is_wide))
        if x and instr.mods[0].startswith("rsq"):
            x = math.sqrt(x) if x > 0 else math.nan
        exact = 1 / x if x else math.copysign(math.inf, x)
        error = self.rng.choice([-1, 1, 0, self.rng.uniform(-1, 1)])
        if is_wide:
            raw = f.encode(exact * (1 + error * 2.0**-20))
        elif instr.mods[0] == "rsq":
            raw = f.encode(exact * (1 + error * 2.0**-22.9))
        else:
            raw = f.encode(exact)
            raw += round(error) * (f.least_normal <= f.magnitude(raw) < f.infinity)
        return f.flushed(raw) >> 32 * is_wide


def meaning(name, types, to, row):
    """The result of one generic operation, or None if it has no definite one."""
    op, *mods = name.split(".")
    instr = Instr(op, tuple(mods), [Imm(0, to)], [Imm(*pair) for pair in zip(row, types)])
    return (evaluate(instr, row) or [None])[0]


def assert_keeps_meaning(name, types, rows, to=None, arch="sm_86", constants=None):
    """Legalise one operation, with the sources in `constants` fixed, and run it on each row."""
    to, constants = to or types[0], constants or {}

    def body(b, *inputs):
        sources = [
            Imm(constants[i], types[i]) if i in constants else x for i, x in enumerate(inputs)
        ]
        return [b.emit(name, *sources, to=to)]

    run = Interpreter(legalised(kernel(types, body), arch))
    rows = [[constants.get(index, value) for index, value in enumerate(row)] for row in rows]
    for row, (got,) in zip(rows, run.each(rows)):
        expected = meaning(name, types, to, row)
        assert expected is None or same(to, got, expected), (
            f"{name} {types} of {[hex(x) for x in row]} gave {got:#x}, not {expected:#x}"
        )
