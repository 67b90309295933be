"""Generic instructions that have a machine instruction's meaning become that instruction.

These are the collectives, the matrix operations, the copies and barriers, and the common float
arithmetic. Each has one plain translation here, where selection looks for the best. The others stay
as they are, for `gass.interpreter.values` and `memory`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Final

from gass.interpreter.code import Value, spell
from gass.interpreter.lower_machine import MachineLowering
from gass.interpreter.symbols import PARAMETERS, Address
from gass.ir.floats import ROUNDING_MODES
from gass.ir.fragments import Fragment
from gass.ir.function import UNDEF, Function, Symbol
from gass.ir.generic import is_integer
from gass.isa import tma, wgmma
from gass.isa.attributes import WATERFALL
from gass.isa.instruction import Instr
from gass.isa.operands import (
    PT,
    RZ,
    STACK_POINTER,
    URZ,
    Const,
    Imm,
    Name,
    Operand,
    Reg,
    negated,
    ref,
)
from gass.isa.target import DRIVER_BANK, WARP_SIZE, Target
from gass.sim.lanes import FULL_MASK

_NO_EFFECT: Final = (
    "fence fence_async wgmma_fence sleep griddepcontrol_wait griddepcontrol_launch event "
    "tensor_map mbarrier_inval setmaxnreg_dec"
)
"""On a machine that is sequentially consistent, and has no caches."""
_ARITHMETIC: Final = {"fadd": "ADD", "fsub": "ADD", "fmul": "MUL", "fma": "FMA"}
_FLOAT_NAMES: Final = {
    "f32": {"ADD": "FADD", "MUL": "FMUL", "FMA": "FFMA"},
    "f64": {op: f"D{op}" for op in ("ADD", "MUL", "FMA")},
    **{type_: {op: f"H{op}2" for op in ("ADD", "MUL", "FMA")} for type_ in ("f16", "f16x2")},
    **{t: {op: f"H{op}2.BF16_V2" for op in ("ADD", "MUL", "FMA")} for t in ("bf16", "bf16x2")},
}
_VOTES: Final = {"all": "ALL", "any": "ANY", "uni": "EQ", "ballot": "ANY"}
_REDUCTIONS: Final = {
    **{"add": "SUM", "and": "", "or": "OR", "xor": "XOR"},
    **{"umin": "MIN", "umax": "MAX", "smin": "MIN.S32", "smax": "MAX.S32"},
}
_ARRIVALS: Final = {"count": "ART0", "expect": "", "bytes": "A0TR", "done": "A0TX"}
_SELECTORS: Final = {"nega": "negA", "negb": "negB", "transa": "tnspA", "transb": "tnspB"}
_FACTOR_BITS: Final = {"tf32": 32, "e4m3": 8, "e5m2": 8}

Rule = Callable[["GenericLowering", Instr], None]
_RULES: Final[dict[str, Rule]] = {}


class GenericLowering:
    def __init__(
        self, machine: MachineLowering, target: Target, symbols: Mapping[str, Address]
    ) -> None:
        self.machine, self.code, self.target, self.symbols = machine, machine.code, target, symbols
        self._constants: dict[Operand, Value] = {}
        self.numbers: dict[Operand, int] = {}
        """What each value that is an immediate holds."""

    def load_constants(self, function: Function) -> None:
        """So that every source is in registers."""
        for instr in function.instrs():
            for source in instr.srcs:
                if isinstance(source, Imm | Symbol) and source not in self._constants:
                    known = self.symbols[source.name] if isinstance(source, Symbol) else source
                    self._constants[source] = self.constant(known, source.kind)

    def constant(self, known: Address | int, kind: str = "i32") -> Value:
        value = self.code.new_value(kind)
        offsets = range(0, 4 * len(value.regs), 4)
        words: list[Operand]
        if isinstance(known, Const):
            words = [Const(known.bank, known.offset + at) for at in offsets]
        else:
            number = self.numbers[value] = known if isinstance(known, int) else known.value
            words = [Imm(number >> 8 * at & FULL_MASK) for at in offsets]
        self.code.move([*zip(value.regs, words)])
        return value

    def operand(self, operand: Operand) -> Operand:
        if type(operand) is Reg:
            return self.code.value(operand)
        return self._constants.get(operand, operand)

    def add(self, instr: Instr) -> None:
        """Lower an instruction, which is the caller's own copy."""
        instr.defs, instr.srcs = ([*map(self.operand, xs)] for xs in (instr.defs, instr.srcs))
        if instr.op in _RULES:
            _RULES[instr.op](self, instr)
        else:
            self.code.append(instr)
        for result in instr.defs if instr.op[0] == "f" or instr.op == "mufu" else ():
            if isinstance(result, Value) and not is_integer(result.kind):
                self.machine.vary_nans(result)

    def compute(self, name: str, kind: str, *sources: Operand | int) -> Value:
        """Emit a pure generic operation."""
        result = self.code.new_value(kind)
        operands = [self.constant(x) if isinstance(x, int) else x for x in sources]
        self.code.emit(name, [result], *operands)
        return result

    def emit(self, name: str, defs: Sequence[Operand] = (), *sources: Operand) -> None:
        self.machine.add(spell(name, defs, *sources))

    def gather(self, mask: Operand | None = None) -> None:
        self.emit("WARPSYNC", (), mask or Imm(FULL_MASK))

    def emit_tma(self, name: str, *values: Operand) -> None:
        """Each lane gives its own."""
        words = _words(values)
        regs = [self.code.scratch("R", ("word", at)) for at in range(len(words))]
        self.code.move([*zip(regs, words)])
        instr = tma.build(name, regs)
        instr.mark(WATERFALL)
        self.machine.add(instr)


def _rule(ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops.split(), rule))
        return rule

    return register


def _words(values: Sequence[Operand]) -> list[Reg]:
    return [reg for value in values for reg in value.regs]


def _tuple(values: Sequence[Operand]) -> Operand:
    return ref(_words(values))


def _address(base: Operand) -> list[Operand]:
    return [base, URZ, Imm(0)]


def _kind(value: Operand) -> str:
    assert isinstance(value, Value)
    return value.kind


@_rule(_NO_EFFECT)
def _nothing(g: GenericLowering, instr: Instr) -> None:
    pass


@_rule("copy")
def _copy(g: GenericLowering, instr: Instr) -> None:
    g.code.move([(instr.defs[0], instr.srcs[0])])


@_rule("bitcast")
def _bitcast(g: GenericLowering, instr: Instr) -> None:
    """A half that becomes an i32 gets an undefined high half."""
    if (_kind(instr.defs[0]), _kind(instr.srcs[0])) not in (("i32", "f16"), ("i32", "bf16")):
        return _copy(g, instr)
    high = g.code.new_value(_kind(instr.srcs[0]))
    g.code.move([(high, UNDEF)])
    g.code.emit("pack", instr.defs, instr.srcs[0], high)


@_rule("store atomic cas")
def _race(g: GenericLowering, instr: Instr) -> None:
    g.machine.unordered(instr)


@_rule("to_generic from_generic in_space")
def _cast(g: GenericLowering, instr: Instr) -> None:
    if instr.mods[0] == "param":
        bank = g.constant(g.symbols[PARAMETERS], "i64")
        instr.srcs.append(g.compute("add", "i64", bank, g.target.params_at))
    g.code.append(instr)


@_rule(" ".join(_ARITHMETIC))
def _arithmetic(g: GenericLowering, instr: Instr) -> None:
    """The simulator is far quicker than `evaluate`, which gets the rare forms."""
    kind, mods = _kind(instr.defs[0]), [mod for mod in instr.mods if mod != "contract"]
    if not set(mods) <= {*ROUNDING_MODES, *(("ftz", "sat") if kind == "f32" else ())}:
        return g.code.append(instr)
    if instr.op == "fsub":
        instr.srcs[1] = negated(instr.srcs[1])
    name = ".".join((_FLOAT_NAMES[kind][_ARITHMETIC[instr.op]], *mods))
    g.emit(name.upper(), instr.defs, *instr.srcs)


@_rule("mufu")
def _approximate(g: GenericLowering, instr: Instr) -> None:
    g.emit(instr.name.upper(), instr.defs, *instr.srcs)


@_rule("to_fp8")
def _narrow(g: GenericLowering, instr: Instr) -> None:
    name = f"F2FP.SATFINITE.{instr.mods[0].upper()}.F32.PACK_AB_MERGE_C"
    g.emit(name, instr.defs, *instr.srcs, RZ)


@_rule("from_fp8")
def _widen(g: GenericLowering, instr: Instr) -> None:
    g.emit(f"F2FP.F16.{instr.mods[0].upper()}.UNPACK_B", instr.defs, *instr.srcs)


@_rule("sreg")
def _special_register(g: GenericLowering, instr: Instr) -> None:
    name, (result,) = ".".join(instr.mods).replace("lanemask.", "lanemask_"), instr.defs
    if (known := _launch_constants(g.target).get(name)) is not None:
        g.code.move([(result, g.constant(known, _kind(result)))])
    elif name == "stack":
        g.code.move([(result, STACK_POINTER)])
    elif name == "warpid":
        g.emit("S2R", instr.defs, Name("SR_VIRTID"))
        g.code.emit("lshr", instr.defs, result, g.constant(8))
    else:
        name = re.sub(r"lanemask_(..)", r"\1mask", name)
        name = {"smid": "virtualsmid"}.get(name, "smemsz" if "smem_size" in name else name)
        g.emit("S2R", instr.defs, Name(f"SR_{name.upper()}"))


def _launch_constants(target: Target) -> dict[str, Address | int]:
    offsets = {
        **{f"ntid.{axis}": target.block_dim_at + 4 * at for at, axis in enumerate("xyz")},
        **{f"nctaid.{axis}": target.grid_dim_at + 4 * at for at, axis in enumerate("xyz")},
        **{f"envreg{number}": target.environment_at + 4 * number for number in range(32)},
        "dynamic_smem_size": target.dynamic_shared_size_at,
        "nsmid": target.multiprocessors_at,
        "gridid": target.grid_id_at,
    }
    if target.reserved_shared_at:
        offsets["reserved_smem_offset_1"] = target.reserved_shared_at[1]
    numbers = {"warpsize": WARP_SIZE, "nwarpid": target.max_warps, "current_graph_exec": 0}
    return {**numbers, **{name: Const(DRIVER_BANK, at) for name, at in offsets.items()}}


@_rule("clock")
def _clock(g: GenericLowering, instr: Instr) -> None:
    g.emit("CS2R", instr.defs, Name("SR_CLOCKLO"))


@_rule("trap")
def _trap(g: GenericLowering, instr: Instr) -> None:
    g.emit("BPT.TRAP")


@_rule("call")
def _call(g: GenericLowering, instr: Instr) -> None:
    words: list[Operand] = []
    for source in instr.srcs:
        words += [*[RZ] * (len(words) % len(source.regs)), *source.regs]  # pairs are aligned
    g.emit("CALL", _words(instr.defs), *words)


@_rule("setmaxnreg_inc")
def _setmaxnreg_inc(g: GenericLowering, instr: Instr) -> None:
    g.emit("USETMAXREG", instr.defs)


@_rule("barrier barrier_reduce")
def _barrier(g: GenericLowering, instr: Instr) -> None:
    number, count, *vote = instr.srcs
    both = g.compute("or", "i32", number, g.compute("shl", "i32", count, 16))
    name = {"sync": "SYNC", "arrive": "ARV"}.get(instr.mods[0], f"RED.{instr.mods[0].upper()}")
    g.gather()
    g.emit(f"BAR.{name}", (), both, both, *vote)
    if vote:
        g.emit("B2R.RESULT", _word_or_verdict(instr.defs[0]))


def _word_or_verdict(result: Operand) -> list[Operand]:
    return [RZ, result] if _kind(result) == "i1" else [result, PT]


@_rule("warpsync shfl vote match redux")
def _collective(g: GenericLowering, instr: Instr) -> None:
    *sources, mask = instr.srcs
    g.gather(mask)
    if instr.op == "warpsync":
        return g.emit("NOP")
    kind, results = instr.mods[0], instr.defs
    if instr.op == "shfl":
        g.emit(f"SHFL.{kind.upper()}", results[::-1], *sources)
    elif instr.op == "vote":
        g.emit(f"VOTE.{_VOTES[kind]}", _word_or_verdict(results[0]), *sources)
    elif instr.op == "match":
        name = f"MATCH.{kind.upper()}.{'U64' * (len(sources[0].regs) == 2)}"
        g.emit(name, [PT, *results] if kind == "all" else results, *sources)
    else:
        g.emit(f"REDUX.{_REDUCTIONS[kind]}", results, *sources)


@_rule("activemask")
def _active_mask(g: GenericLowering, instr: Instr) -> None:
    g.emit("VOTE.ANY", [*instr.defs, PT], PT)


@_rule("elect")
def _elect(g: GenericLowering, instr: Instr) -> None:
    g.gather()
    g.emit("ELECT", instr.defs[::-1], PT)


def _shape(instr: Instr) -> list[int]:
    return [int(size) for size in re.findall(r"\d+", instr.mods[0])]


def _mma_name(instr: Instr, stem: str, separator: str) -> str:
    """The name of an `mma` or a `wgmma`."""
    shape, (total, a, b), options = _shape(instr), instr.mods[1:4], instr.mods[4:]
    letter, types = {"s32": ("I", [a, b]), "f64": ("D", [])}.get(total, ("H", [total, a, b]))
    mods = [mod for mod in options if mod not in _SELECTORS]
    name = ".".join("POPC" if mod == "b1" else mod for mod in (*types, *mods)).upper()
    return f"{letter}{stem}.{separator.join(map(str, shape))}.{name}"


@_rule("mma")
def _mma(g: GenericLowering, instr: Instr) -> None:
    (rows, _, depth), factor, words = _shape(instr), instr.mods[2], _words(instr.srcs)
    bits = _FACTOR_BITS.get(factor) or int(re.sub(r"\D", "", factor))
    b_at, c_at = Fragment.factor(rows, depth, bits).words, -len(instr.defs)
    operands = map(ref, (words[:b_at], words[b_at:c_at], words[c_at:]))
    g.gather()
    g.emit(_mma_name(instr, "MMA", ""), [_tuple(instr.defs)], *operands)


@_rule("wgmma")
def _wgmma(g: GenericLowering, instr: Instr) -> None:
    count = len(instr.defs)
    accumulates, right, *left = instr.srcs[:-count]
    factor = [_tuple(left)] if len(left) > 1 else []
    selectors = ".".join(_SELECTORS[mod] for mod in instr.mods if mod in _SELECTORS)
    descriptors = ref([*((RZ, RZ) if factor else left[0].regs), *right.regs], select=selectors)
    results, addend = ref(g.code.new_reg("R") for _ in range(count)), _tuple(instr.srcs[-count:])
    g.gather()
    name = _mma_name(instr, "GMMA", "x")
    g.emit(name, [results], *factor, descriptors, addend, accumulates)
    g.code.move([(_tuple(instr.defs), results)])


@_rule("wgmma_commit wgmma_wait")
def _wgmma_group(g: GenericLowering, instr: Instr) -> None:
    g.gather()
    groups = [g.numbers[source] for source in instr.srcs]
    g.machine.add(wgmma.wait(*groups) if groups else wgmma.empty_wgmma())


@_rule("ldmatrix stmatrix")
def _move_tiles(g: GenericLowering, instr: Instr) -> None:
    address, *data = instr.srcs
    count = len(data or instr.defs)
    mods = f"16.{'MT88' if 'trans' in instr.mods else 'M88'}.{count if count > 1 else ''}"
    g.gather()
    if data:
        g.emit(f"STSM.{mods}", (), *_address(address), _tuple(data))
    else:
        g.emit(f"LDSM.{mods}", [_tuple(instr.defs)], *_address(address))


@_rule("movmatrix")
def _movmatrix(g: GenericLowering, instr: Instr) -> None:
    g.gather()
    g.emit("MOVM", instr.defs, *instr.srcs)


@_rule("load_fragment store_fragment")
def _move_fragment(g: GenericLowering, instr: Instr) -> None:
    g.code.emit("WARPSYNC.ALL")
    g.code.append(instr)


@_rule("copy_async")
def _copy_async(g: GenericLowering, instr: Instr) -> None:
    """The machine finds the number of zeros in the low bits of the global address."""
    to, origin, constant, amount = instr.srcs
    size = g.numbers[constant]
    zeros = g.compute("and", "i32", g.compute("sub", "i32", constant, amount), size - 1)
    origin = g.compute("add", "i64", origin, g.compute("zext", "i64", zeros))
    reads = g.compute("icmp.ne", "i1", amount, 0)
    name = f"LDGSTS.ZFILL.{8 * size if size > 4 else ''}"
    g.emit(name, (), *_address(to), *_address(origin), reads)


@_rule("async_commit_group bulk_commit_group")
def _commit(g: GenericLowering, instr: Instr) -> None:
    g.emit("LDGDEPBAR")


@_rule("async_wait_group")
def _async_wait_group(g: GenericLowering, instr: Instr) -> None:
    g.emit("DEPBAR.LE", (), Name("SB0"), Imm(g.numbers[instr.srcs[0]]))


@_rule("mbarrier_init")
def _initialise(g: GenericLowering, instr: Instr) -> None:
    """Two fields of 20 bits count up to zero: see `gass.sim.ops.mbarrier`."""
    barrier, count = instr.srcs
    start = g.compute("sub", "i32", 1 << 20, count)
    g.emit_tma("SYNCS.EXCH.64", *(g.compute("shl", "i32", start, by) for by in (1, 11)), barrier)


@_rule("mbarrier_arrive")
def _arrive(g: GenericLowering, instr: Instr) -> None:
    name = f"SYNCS.ARRIVE.{'OPTOUT' * ('drop' in instr.mods)}.{_ARRIVALS[instr.mods[0]]}"
    g.emit(name, instr.defs, *_address(instr.srcs[0]), instr.srcs[1])


@_rule("mbarrier_test")
def _test(g: GenericLowering, instr: Instr) -> None:
    g.emit("SYNCS.PHASECHK", instr.defs, *_address(instr.srcs[0]), instr.srcs[1])


@_rule("copy_bulk")
def _copy_bulk(g: GenericLowering, instr: Instr) -> None:
    *addresses, size = instr.srcs
    name = "UBLKCP.S.G" if instr.mods[0] == "load" else "UBLKCP.G.S"
    g.emit_tma(name, *addresses, g.compute("lshr", "i32", size, 4))


@_rule("copy_tensor")
def _copy_tensor(g: GenericLowering, instr: Instr) -> None:
    loads = instr.mods[0] == "load"
    g.emit_tma(f"{'UTMALDG' if loads else 'UTMASTG'}.{len(instr.srcs) - 2 - loads}D", *instr.srcs)
