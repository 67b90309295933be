"""Rules for loads, stores, atomics, fences and address spaces."""

from __future__ import annotations

from typing import Final

from gass.ir.generic import bit_width, signed, type_of
from gass.ir.modifiers import choice
from gass.isa.attributes import BANK, MUST_COMPLETE, VOLATILE
from gass.isa.instruction import Instr
from gass.isa.logic import A, B
from gass.isa.operands import NOT_PT, PT, RZ, URZ, Const, Imm, Name, Operand, ref
from gass.isa.target import DATA_BANK, DRIVER_BANK, MAX_ACCESS_OFFSET
from gass.passes.generic.rewriter import value_of
from gass.passes.select.integers import add, minus
from gass.passes.select.selector import ZERO, Selector, Words, rule, spelled, word, word_count
from gass.passes.select.wide import add_wide, compare_wide, subtract_wide

_SUFFIXES: Final = {"global": "G.E", "generic": ".E", "shared": "S", "local": "L"}
_FAR_SPACES: Final = ("global", "generic")
_NARROW: Final = ("u8", "s8", "u16", "s16")
_ORDERED: Final = ("volatile", "relaxed")
_SIZES: Final = {1: "", 2: "64", 4: "128"}
_SCOPES: Final = {"cta": "SM", "gpu": "GPU", "sys": "SYS"}
_MAX_BANK_OFFSET: Final = 1 << 15

_ATOMICS: Final = {
    **{name: name.upper() for name in ("add", "and", "or", "xor", "inc", "dec")},
    **{sign + name: name.upper() for sign in "su" for name in ("min", "max")},
    "xchg": "EXCH",
    **{f"f{name}": name.upper() for name in ("add", "min", "max")},
}
# By the type, and the number of values.
_FLOAT_ATOMICS: Final = {
    "f32": {1: "F32.FTZ.RN", 2: "F32x2.FTZ.RN", 4: "F32x4.FTZ.RN"},
    "f64": {1: "F64.RN"},
    "f16x2": {count: f"F16x{2 * count}.RN" for count in (1, 2, 4)},
    "bf16x2": {count: f"BF16x{2 * count}.RN" for count in (1, 2, 4)},
}


def _split(s: Selector, address: Operand, limit: int) -> tuple[Words, int]:
    """An address as a base and the constant offset that the instruction can add."""
    bits = bit_width(type_of(address))
    inner = s.made_by(address, "add")
    if inner and (raw := value_of(inner.srcs[1])) and -limit <= signed(raw, bits) < limit:
        return s.words(inner.srcs[0]), signed(raw, bits)
    words = s.words(address)
    if bits == 32 and type(words[0]) is Imm and words[0].value < limit:
        return [ZERO], words[0].value
    return words, 0


def address_operands(
    s: Selector, address: Operand, reach: int = MAX_ACCESS_OFFSET
) -> list[Operand]:
    base, offset = _split(s, address, reach)
    return [s.tuple_of(base), URZ, Imm(offset)]


def descriptor(s: Selector) -> list[Operand]:
    """The operand that global accesses end with, on targets that have one."""
    if s.target.descriptor_at is None:
        return []
    if not s.prologue:
        pair = ref([s.function.new_reg("UR"), s.function.new_reg("UR")])
        s.prologue.append(Instr("ULDC", ("64",), [pair], s.driver_words(s.target.descriptor_at)))
    return s.prologue[0].defs


def _size(instr: Instr, words: int) -> str:
    return choice(instr.mods, _NARROW, _SIZES[words]).upper()


def _coherence(instr: Instr) -> str:
    scope, mmio = _SCOPES.get(choice(instr.mods, _SCOPES)), "mmio" in instr.mods
    if instr.mods[0] not in _FAR_SPACES:  # no cache stands between the threads that can see it
        return ""
    if "volatile" in instr.mods and instr.op in ("load", "store"):
        return "MMIO.SYS" if mmio else "STRONG.SYS"
    if scope or instr.op in ("atomic", "cas"):
        return f"STRONG.{scope or 'GPU'}"
    return "CONSTANT" if "invariant" in instr.mods and instr.mods[0] == "global" else ""


def _access(s: Selector, instr: Instr, results: str, name: str, *data: Operand) -> Words:
    """Emit a memory instruction, with the attributes that tell the scheduler what it may pass."""
    operands = [*address_operands(s, instr.srcs[0]), *data]
    name = spelled(name, _coherence(instr))
    ordered = choice(instr.mods, _ORDERED) or instr.op in ("atomic", "cas")
    s.notes = VOLATILE.add(instr.notes) if ordered else instr.notes
    if instr.mods[0] not in _FAR_SPACES:
        return s.emit_first(results, [name], *operands)
    described = [*operands, *descriptor(s)]
    if s.offers(results, name, *described):
        return s.emit_for(results, name, *described)
    turing = spelled(name, "SYS"), name.replace(".SM", ".CTA")
    return s.emit_first(results, [name, *turing], *operands)


@rule("load")
def _load(s: Selector, instr: Instr) -> Words:
    space, words = instr.mods[0], sum(map(word_count, instr.defs))
    if space in ("param", "constant"):
        return _load_constant(s, instr, words)
    return _access(s, instr, "R" * words, spelled(f"LD{_SUFFIXES[space]}", _size(instr, words)))


def _load_constant(s: Selector, instr: Instr, words: int) -> Words:
    if instr.mods[0] == "param":
        bank, start = DRIVER_BANK, s.target.params_start(s.size_of("param"))
    else:
        bank, start = DATA_BANK if (stated := instr.get(BANK)) is None else stated, 0
    (index,), offset = _split(s, instr.srcs[0], _MAX_BANK_OFFSET - start)
    if offset < 0:  # the index alone would lie past the data
        index, offset = s.one(instr.srcs[0]), 0
    if index == ZERO and not instr.has(BANK) and not _is_readable(s, instr, offset):
        # It may stand where it never runs, and only a load with an index is sure to stay there.
        index, offset = s.emit("MOV", Imm(offset)), 0
    if index == ZERO and _size(instr, 1) == "":
        return [Const(bank, start + offset + 4 * at) for at in range(words)]
    name = spelled("LDC", _size(instr, words))
    return s.emit_for("R" * words, name, Const(bank, start + offset), s.register(index))


def _is_readable(s: Selector, load: Instr, offset: int) -> bool:
    narrow = choice(load.mods, _NARROW)
    size = int(narrow[1:]) // 8 if narrow else 4 * sum(map(word_count, load.defs))
    return offset % min(size, 4) == 0 and offset < s.size_of(load.mods[0]) - max(size - 4, 0)


@rule("store")
def _store(s: Selector, instr: Instr) -> None:
    words = [operand for value in instr.srcs[1:] for operand in s.words(value)]
    name = spelled(f"ST{_SUFFIXES[instr.mods[0]]}", _size(instr, len(words)))
    _access(s, instr, "", name, s.tuple_of(words))


def _atomic_results(instr: Instr) -> str:
    old = "R" * sum(map(word_count, instr.defs))
    return f"_ {old}" if instr.mods[0] in _FAR_SPACES else old


@rule("atomic")
def _atomic(s: Selector, instr: Instr) -> Words:
    space, kind = instr.mods[0], choice(instr.mods, _ATOMICS)
    value, words = instr.srcs[1], [word for each in instr.srcs[1:] for word in s.words(each)]
    if type_of(value) in _FLOAT_ATOMICS:
        type_ = _FLOAT_ATOMICS[type_of(value)][len(instr.defs)]
    else:
        type_ = f"S{32 * len(words)}" if kind in ("smin", "smax") else _SIZES[len(words)]
    operation = spelled(_ATOMICS[kind], type_)
    unused = not instr.has(MUST_COMPLETE) and not any(s.uses[old] for old in instr.written())
    counts = unused and (space, operation, value_of(value)) == ("shared", "ADD", 1)
    if counts and s.offers("0", count := "ATOMS.POPC.INC.32", RZ, URZ, Imm(0)):
        return _access(s, instr, "0", count)  # one update for all the lanes at an address
    data = s.tuple_of(words)
    if unused and space == "global" and kind != "xchg":
        reduce = "REDG" if s.codec.has("REDG") else "RED"
        return _access(s, instr, "", spelled(reduce, "E", operation), data)
    name = spelled(f"ATOM{_SUFFIXES[space]}", operation)
    return _access(s, instr, _atomic_results(instr), name, data)


@rule("cas")
def _compare_and_swap(s: Selector, instr: Instr) -> Words:
    words = [word for each in instr.srcs[1:] for word in s.words(each)]
    expected, replacement = words[: len(words) // 2], words[len(words) // 2 :]
    name = spelled(f"ATOM{_SUFFIXES[instr.mods[0]]}", "CAS", _SIZES[len(expected)])
    # Not every target can compare with RZ.
    expected = [s.emit("MOV", RZ) if part in (ZERO, RZ) else part for part in expected]
    data = s.tuple_of(expected), s.tuple_of(replacement)
    return _access(s, instr, _atomic_results(instr), name, *data)


@rule("fence")
def _fence(s: Selector, instr: Instr) -> None:
    scope = choice(instr.mods, _SCOPES)
    order = choice(instr.mods, ("acquire", "release", "acq_rel", "seq_cst"))
    names = []
    if scope == "cta" or order != "acquire":
        names.append(spelled("MEMBAR", "SC" if order == "seq_cst" else "ALL", scope.upper()))
        names += [op for op in ("ERRBAR", "CGAERRBAR") if scope != "cta" and s.codec.has(op)]
    if scope != "cta" and order != "release":
        names.append("CCTL.IVALL")  # later loads must not hit stale lines in this cache
    for name in names:
        s.emit_for("", name)


def _window(s: Selector, space: str) -> Words:
    """The generic address at which a space begins."""
    target = s.target
    offsets = {
        "shared": target.shared_window_at,
        "local": target.local_window_at,
        "constant": target.constant_window_at,
        "param": target.param_window_at,
    }
    if (offset := offsets[space]) is None:
        return [ZERO, s.emit("S2R", Name("SR_SWINHI"))]
    return s.driver_words(offset, 2)


@rule("to_generic")
def _to_generic(s: Selector, instr: Instr) -> Words:
    space, address = instr.mods[0], s.words(instr.srcs[0])
    return address if space == "global" else add_wide(s, [address[0], ZERO], _window(s, space))


@rule("from_generic")
def _from_generic(s: Selector, instr: Instr) -> Words:
    space, address = instr.mods[0], s.words(instr.srcs[0])
    return address if space == "global" else [add(s, address[0], minus(_window(s, space)[0]))]


@rule("in_space")
def _in_space(s: Selector, instr: Instr) -> Operand:
    """The hardware counts constants and parameters as global. PTX excepts the constants."""
    space, address = instr.mods[0], s.words(instr.srcs[0])
    if space in ("constant", "param"):
        return _in_window(s, address, space)
    (inside,) = s.emit_for("P 0", f"QSPC.E.{space[0].upper()}", s.tuple_of(address), URZ, Imm(0))
    if space == "global" and (constant := _in_window(s, address, "constant")) is not NOT_PT:
        return s.emit("PLOP3.LUT", inside, constant, PT, Imm(A & ~B), Imm(0))
    return inside


def _in_window(s: Selector, address: Words, space: str) -> Operand:
    """A window ends with its contents: ordinary global memory may come straight after."""
    size = s.size_of(space)
    if not size or (space == "param" and s.target.param_window_at is None):
        return NOT_PT
    offset = subtract_wide(s, address, _window(s, space))
    return compare_wide(s, "ult", offset, [word(size), ZERO])
