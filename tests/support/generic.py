"""Run generic IR on one thread, and check that it is legal.

The interpreter takes every liberty that the hardware may: approximations err as far as they are
allowed to, and bits that are undefined are random.
"""

import math
import random

from gass.ir.builder import Builder
from gass.ir.evaluate import evaluate
from gass.ir.floats import FORMATS, PAIRS
from gass.ir.function import UNDEF, Function, Module, incoming
from gass.ir.generic import OPERATIONS, bit_width, is_integer, signed, type_of
from gass.ir.validate import validate
from gass.isa.instruction import Instr
from gass.isa.operands import Imm
from gass.isa.target import target_named
from gass.passes.context import Context
from gass.passes.generic.legalise import legalise
from tests.support.values import same

SHARED_WINDOW = 1 << 40
_NARROW = {"u8": 1, "s8": 1, "u16": 2, "s16": 2}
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
    """Every address space is `memory`. `trace` lists the memory operations that ran."""

    def __init__(self, function, memory=b"", seed=0):
        self.function = function
        self.memory = bytearray(memory)
        self.rng = random.Random(seed)
        self.trace = []
        self.steps = 0

    def __call__(self, *inputs):
        self.inputs, self.outputs, values = inputs, {}, {}

        def value(x):
            return x.value if type(x) is Imm else 0xDEADBEEF if x is UNDEF else values[x]

        previous, block = None, self.function.blocks[0]
        while True:
            phis = block.phis()
            values.update([(phi.defs[0], value(incoming(phi)[previous])) for phi in phis])
            for instr in block.instrs[len(phis) : -1]:
                values.update(zip(instr.defs, self._run(instr, [value(x) for x in instr.srcs])))
                self.steps += 1
            last = block.terminator
            if last.op == "exit":
                return list(self.outputs.values())
            previous = block
            block = last.srcs[0] if last.op == "jump" else last.srcs[2 - value(last.srcs[0])]

    def _run(self, instr, sources):
        if special := getattr(self, f"_{instr.op}", None):
            return special(instr, *sources) or []
        results = evaluate(instr, sources)
        return results or [self.rng.getrandbits(bit_width(type_of(instr.defs[0])))]

    def _sreg(self, instr):
        return [self.inputs[int(instr.mods[1])] >> 32 * int(instr.mods[2]) & 0xFFFFFFFF]

    def _sleep(self, instr, word):
        index = instr.mods[1]
        self.outputs[index] = self.outputs.get(index, 0) | word << 32 * int(instr.mods[2])

    def _bitcast(self, instr, x):
        have, want = (bit_width(type_of(side[0])) for side in (instr.srcs, instr.defs))
        return [(x | self.rng.getrandbits(32) << have) % (1 << want)]

    def _mufu(self, instr, x):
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
        return [f.flushed(raw) >> 32 * is_wide]

    def _in_space(self, instr, address):
        return [int(address >= SHARED_WINDOW)]

    def _from_generic(self, instr, address):
        return [address % SHARED_WINDOW]

    def _fence(self, instr):
        self.trace.append(instr.name)

    def _span(self, instr, address, size):
        self.trace.append(instr.name)
        address %= SHARED_WINDOW
        assert address % size == 0 and address + size <= len(self.memory), instr
        return slice(address, address + size)

    def _load(self, instr, address):
        size = _access_size(instr)
        raw = int.from_bytes(self.memory[self._span(instr, address, size)], "little")
        if {"s8", "s16"} & set(instr.mods):
            raw = signed(raw, 8 * size)
        bits = bit_width(type_of(instr.defs[0]))
        return [(raw >> bits * at) % (1 << bits) for at in range(len(instr.defs))]

    def _store(self, instr, address, *data):
        size, bits = _access_size(instr), bit_width(type_of(instr.srcs[1]))
        raw = sum(value << bits * at for at, value in enumerate(data)) % (1 << 8 * size)
        self.memory[self._span(instr, address, size)] = raw.to_bytes(size, "little")

    def _update(self, instr, address, change):
        size = bit_width(type_of(instr.defs[0])) // 8
        span = self._span(instr, address, size)
        old = int.from_bytes(self.memory[span], "little")
        self.memory[span] = change(old).to_bytes(size, "little")
        return [old]

    def _cas(self, instr, address, expected, new):
        return self._update(instr, address, lambda old: new if old == expected else old)

    def _atomic(self, instr, address, x):
        type_ = type_of(instr.defs[0])
        return self._update(instr, address, lambda old: updated(instr.mods[1], type_, old, x))


def updated(operation, type_, old, x):
    """What an atomic operation leaves in memory."""
    special = {
        "xchg": x,
        "nand": ~(old & x) % (1 << bit_width(type_)),
        "inc": 0 if old >= x else old + 1,
        "dec": x if old == 0 or old > x else old - 1,
        "usub_cond": old - x if old >= x else old,
        "usub_sat": max(old - x, 0),
    }
    if operation in special:
        return special[operation]
    return meaning(operation, [type_, type_], type_, [old, x])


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
    for row in rows:
        row = [constants.get(index, value) for index, value in enumerate(row)]
        (got,), expected = run(*row), meaning(name, types, to, row)
        assert expected is None or same(to, got, expected), (
            f"{name} {types} of {[hex(x) for x in row]} gave {got:#x}, not {expected:#x}"
        )
