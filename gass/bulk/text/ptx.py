"""The PTX that the bulk path reads: one kernel, one statement a line, no labels and no guards."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from gass.bulk.operations import F32, I32, INDICES, POINTER, PREDICATE
from gass.bulk.text.recipes import (
    ADVANCE,
    COMPUTE,
    COPY,
    I64,
    LOAD,
    MULTIPLY,
    SHIFT,
    STORE,
    WIDEN,
    Outline,
    OutsideSubsetError,
    Recipe,
    comparisons,
    lay_out,
)
from gass.isa.target import Target

_MARGIN_BYTES: Final = 1 << 17
"""How much of each end of the file is searched for what surrounds the body."""
_TYPE: Final = r"\.([bsu](?:32|64)|f32|pred)"
_REGISTERS: Final = re.compile(rf"\.reg\s+{_TYPE}\s+(%[A-Za-z_]+)<([1-9]\d{{0,8}})>\s*;")
_PARAMETER: Final = re.compile(
    r"\s*\.param\s+\.([bsu](?:32|64)|f32)\s+(?:\.ptr\s+(?:\.global\s+)?\.align\s+\d+\s+)?"
    r"([A-Za-z_][\w$]*)\s*"
)
_HEAD: Final = re.compile(
    r"\s*\.version\s+\d+\.\d+\s+\.target\s+sm_(?P<sm>\d+)\s+\.address_size\s+64\s+"
    r"(?:\.visible\s+)?\.entry\s+(?P<name>[A-Za-z_][\w$]*)\s*\((?P<params>[^)]*)\)\s*\{"
    rf"(?P<registers>(?:\s*{_REGISTERS.pattern})*)",
    re.ASCII,
)
_TAIL: Final = re.compile(r"\n[ \t]*ret;\s*\}\s*\Z")
_LETTERS: Final = {"f32": "f", "s32": "i", "u32": "i", "b32": "b", "pred": "p"}
_MASKS: Final = {"f32": F32, "s32": I32, "u32": I32, "b32": F32 | I32, "pred": PREDICATE}
_WIDE: Final = ("u64", "s64", "b64")

# Opcodes, the types of their operands, and the operation. `*` is either sign.
_COMPUTED: Final = [
    *((f"{op}.f32 {op}.rn.f32", "fff", f"{op}.f32") for op in ("add", "sub", "mul")),
    ("fma.rn.f32 mad.rn.f32", "ffff", "fma.f32"),
    *((f"{op}.f32", "fff", f"{op}.f32") for op in ("min", "max")),
    *((f"{op}.f32", "ff", f"{op}.f32") for op in ("neg", "abs")),
    *((f"{f}.approx.ftz.f32", "ff", f"{f}.f32") for f in ("ex2", "lg2", "rcp", "sqrt", "rsqrt")),
    ("tanh.approx.f32", "ff", "tanh.f32"),
    ("add.*32", "iii", "add.i32"),
    ("sub.*32", "iii", "sub.i32"),
    ("mul.lo.*32", "iii", "mul.i32"),
    ("mad.lo.*32", "iiii", "mad.i32"),
    ("neg.s32", "ii", "neg.i32"),
    ("abs.s32", "ii", "abs.s32"),
    *((f"{op}.*32", "iii", f"{op}.*32") for op in ("min", "max", "shr")),
    ("shr.b32", "bbi", "shr.u32"),
    ("shl.b32", "bbi", "shl.i32"),
    *((f"{op}.b32", "bbb", f"{op}.i32") for op in ("and", "or", "xor")),
    *((f"{op}.pred", "ppp", f"{op}.pred") for op in ("and", "or", "xor")),
    ("not.b32", "bb", "not.i32"),
    ("not.pred", "pp", "not.pred"),
    ("cvt.rn.f32.*32", "fi", "cvt.f32.*32"),
    ("cvt.rzi.*32.f32", "if", "cvt.*32.f32"),
    ("setp.eq.b32", "pbb", "eq.i32"),
    ("setp.ne.b32", "pbb", "ne.i32"),
]


def _statements() -> Iterator[tuple[str, Recipe]]:
    """Each opcode whose operands are all plain."""
    for sign in "su":
        for opcodes, types, operation in _COMPUTED:
            for opcode in opcodes.replace("*", sign).split():
                yield opcode, Recipe(types, COMPUTE, operation.replace("*", sign))
        yield f"mul.wide.{sign}32", Recipe("lin", WIDEN, f"index.{sign}32")
        yield f"cvt.{sign}64.{sign}32", Recipe("li", WIDEN, f"index.{sign}32")
        yield f"mul.lo.{sign}64", Recipe("lln", MULTIPLY)
        yield f"add.{sign}64", Recipe("aal", ADVANCE, number=1)
    yield "shl.b64", Recipe("lln", SHIFT)
    for opcode in ("cvta.to.global.u64", *(f"mov.{kind}" for kind in _WIDE)):
        yield opcode, Recipe("aa", COPY)
    for kind, letter in _LETTERS.items():
        yield f"mov.{kind}", Recipe(letter * 2, COPY)
        if kind != "pred":
            yield f"selp.{kind}", Recipe(letter * 3 + "p", COMPUTE, "select.i32", (3, 1, 2))
    for kind in ("f32", "s32", "u32"):
        for test, (operation, order) in comparisons(kind).items():
            yield f"setp.{test}.{kind}", Recipe("p" + _LETTERS[kind] * 2, COMPUTE, operation, order)


def _recipes() -> dict[str, Recipe]:
    table = {f"{op} {','.join('_' * len(recipe.types))};": recipe for op, recipe in _statements()}
    for kind in ("u32", "s32", "b32"):
        for index in INDICES:
            table[f"mov.{kind} _,%{index.name};"] = Recipe("i", COMPUTE, index.name)
    for kind in ("f32", "u32", "s32", "b32"):
        value = _LETTERS[kind]
        for address, types in ("[_]", "a"), ("[_+_]", "an"):
            for load in ("ld.global", "ld.global.nc"):
                table[f"{load}.{kind} _,{address};"] = Recipe(value + types, LOAD, "load.i32")
            order = (len(types), *range(len(types)))
            table[f"st.global.{kind} {address},_;"] = Recipe(
                types + value, STORE, "store.i32", order
            )
    return table


def _canonical(shape: str) -> str:
    return re.sub(r" (?=[,;+\]])|(?<=[,+\[]) ", "", shape)


def _without_comments(text: bytes) -> str:
    """Blanks keep every offset as it was."""
    return re.sub(r"//.*", lambda comment: " " * len(comment[0]), text.decode("latin-1"))


def outline(text: bytes, target: Target) -> Outline:
    head = _HEAD.match(_without_comments(text[:_MARGIN_BYTES]))
    tail_at = max(0, len(text) - _MARGIN_BYTES)
    tail = _TAIL.search(_without_comments(text[tail_at:]))
    if head is None or tail is None or int(head["sm"]) > target.sm:
        raise OutsideSubsetError("the file is not one plain kernel that ends in `ret`")
    listed = head["params"].split(",") if head["params"].strip() else []
    declared = [match.groups() for each in listed if (match := _PARAMETER.fullmatch(each))]
    registers = [
        (prefix.encode(), int(count), _MASKS.get(kind, POINTER | I64))
        for kind, prefix, count in _REGISTERS.findall(head["registers"])
    ]
    if len({name for _, name in declared}) < len(listed):
        raise OutsideSubsetError("a parameter is not a number of 32 or 64 bits")
    if len({prefix for prefix, _, _ in registers}) < len(registers):
        raise OutsideSubsetError("registers are declared twice")

    params, recipes = lay_out(int(kind[1:]) // 8 for kind, _ in declared), _recipes()
    for (_, name), param in zip(declared, params):
        wide = param.size == 8
        for kind in _WIDE if wide else ("f32", "s32", "u32", "b32"):
            types, operation = ("a", "pointer") if wide else (_LETTERS[kind], "i32")
            recipe = Recipe(types, COMPUTE, f"parameter.{operation}", number=param.offset)
            recipes[f"ld.param.{kind} _,[{name}];"] = recipe
    start, end = head.end(), tail_at + tail.start()
    return Outline(False, head["name"], params, start, end, recipes, _canonical, [], registers)
