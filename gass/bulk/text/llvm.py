"""The LLVM IR that the bulk path reads: one kernel of one block, spelled as LLVM prints it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from gass.bulk.operations import INDICES
from gass.bulk.text.recipes import (
    ADVANCE,
    COMPUTE,
    COPY,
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
from gass.errors import CompileError
from gass.frontend.llvm.attributes import check_module
from gass.frontend.llvm.masking import Mask

_MARGIN_BYTES: Final = 1 << 17
"""The most text that may come before the body, or after it."""
_DEFINE: Final = re.compile(
    r"^define (?:dso_local )?(?P<kernel>ptx_kernel )?void @(?P<name>[A-Za-z_][\w$]*)"
    r"\((?P<params>.*)\)(?: (?:local_)?unnamed_addr)?(?: #\d+)? \{[ \r]*\n(?:\s*[\w.]+:[ \r]*\n)?",
    re.ASCII | re.MULTILINE,
)
_PARAMETER: Final = re.compile(
    r" ?(?P<type>float|i32|ptr)(?: addrspace\(1\))?"
    r"(?: (?:noalias|noundef|nocapture|nonnull|readonly|writeonly|readnone|align \d+"
    r"|captures\(none\)|dereferenceable\(\d+\)))* (?P<name>%[\w.]+)",
    re.ASCII,
)
_RETURN: Final = re.compile(rb"\n\s*ret void\s*\Z")
_HARMLESS: Final = re.compile(
    r"""\s*(?:;.*)? | source_filename\ =\ ".*" | target\ triple\ =\ "nvptx64-[\w-]*"
      | target\ datalayout\ =\ "e(?:-(?:p[3-7]:32:32|[ivf]\d+(?::\d+)+|n16:32:64))*"
      | declare\ [^@]*@llvm\.[^@]* | attributes\ \#\d+\ =\ \{(?!.*(?:denormal|nvvm)).*\}
      | ![\w.]+\ =\ (?!.*ftz",\ i32\ [^0])[^@]*""",
    re.VERBOSE,
)
"""A line outside the kernel that does not change what it means."""
_HINTS: Final = re.compile(
    r"(?<= )(?:tail|noundef|nuw|nsw|nusw|nneg|exact|disjoint|samesign|inbounds"
    r"|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc) "
    r"| addrspace\(1\)|(?<=\)) #\d+|, align (?:4|8|16|32|64|128|256)\b"
    r"|, !(?:tbaa|noalias|alias\.scope|invariant\.load|range|noundef) !\d+"
)
"""What only permits optimisation. A kernel's own pointers are to global memory, said or not."""
_ROUGH_TANH: Final = re.compile(r"( (?:afn|fast) .*@llvm\.)tanh")
_TYPES: Final = {"f": "float", "i": "i32", "p": "i1", "a": "ptr", "l": "i64"}
_PARAMETER_TYPES: Final = {"float": "f32", "i32": "i32", "ptr": "pointer"}

_BINARY: Final = {
    "f": {f"f{op}": f"{op}.f32" for op in ("add", "sub", "mul")},
    "i": {op: f"{op}.i32" for op in ("add", "sub", "mul", "and", "or", "xor", "shl")}
    | {"lshr": "shr.u32", "ashr": "shr.s32"},
    "p": {op: f"{op}.pred" for op in ("and", "or", "xor")},
}
_CASTS: Final = {
    "sitofp": Recipe("fi", COMPUTE, "cvt.f32.s32"),
    "uitofp": Recipe("fi", COMPUTE, "cvt.f32.u32"),
    "fptosi": Recipe("if", COMPUTE, "cvt.s32.f32"),
    "fptoui": Recipe("if", COMPUTE, "cvt.u32.f32"),
    "sext": Recipe("li", WIDEN, "index.s32"),
    "zext": Recipe("li", WIDEN, "index.u32"),
    "addrspacecast": Recipe("aa", COPY),
}
_INTRINSICS: Final = {
    **dict.fromkeys(("fma.f32", "fmuladd.f32", "nvvm.fma.rn.f"), ("ffff", "fma.f32")),
    **{
        f"{m}{rest}.f32": ("fff", f"{m}.f32") for m in ("min", "max") for rest in ("num", "imumnum")
    },
    **{f"{sign}{m}.i32": ("iii", f"{m}.{sign}32") for m in ("min", "max") for sign in "su"},
    **{f"fpto{sign}i.sat.i32.f32": ("if", f"cvt.{sign}32.f32") for sign in "su"},
    "fabs.f32": ("ff", "abs.f32"),
    "nvvm.ex2.approx.ftz.f32": ("ff", "ex2.f32"),
    **{
        f"nvvm.{f}.approx.ftz.f": ("ff", f"{f}.f32") for f in ("ex2", "lg2", "rcp", "sqrt", "rsqrt")
    },
    "rough.tanh.f32": ("ff", "tanh.f32"),
    **{f"nvvm.read.ptx.sreg.{index.name}": ("i", index.name) for index in INDICES},
}


def _float_test(test: str) -> str:
    """LLVM's name for PTX's."""
    special = {"num": "ord", "nan": "uno"}
    return special.get(test) or (f"u{test[:2]}" if test.endswith("u") else f"o{test}")


def _expressions() -> Iterator[tuple[str, Recipe]]:
    """What may follow `%name = `."""
    for letter, operations in _BINARY.items():
        for name, operation in operations.items():
            yield f"{name} {_TYPES[letter]} _, _", Recipe(letter * 3, COMPUTE, operation)
    for name, recipe in (*_CASTS.items(), *(("bitcast", Recipe(t, COPY)) for t in ("fi", "if"))):
        yield f"{name} {_TYPES[recipe.types[1]]} _ to {_TYPES[recipe.types[0]]}", recipe
    for name, (types, operation) in _INTRINSICS.items():
        arguments = ", ".join(f"{_TYPES[letter]} _" for letter in types[1:])
        yield (
            f"call {_TYPES[types[0]]} @llvm.{name}({arguments})",
            Recipe(types, COMPUTE, operation),
        )
    for test, (operation, order) in comparisons("f32").items():
        yield f"fcmp {_float_test(test)} float _, _", Recipe("pff", COMPUTE, operation, order)
    for sign in "su":
        for test, (operation, order) in comparisons(f"{sign}32").items():
            name = test if test in ("eq", "ne") else sign + test
            yield f"icmp {name} i32 _, _", Recipe("pii", COMPUTE, operation, order)
    for letter in "fi":
        kind = _TYPES[letter]
        selection = Recipe(f"{letter}p{letter * 2}", COMPUTE, "select.i32")
        yield f"select i1 _, {kind} _, {kind} _", selection
        yield f"load {kind}, ptr _", Recipe(f"{letter}a", LOAD, "load.i32")
    for element, size in {"i8": 1, "float": 4, "i32": 4, "[4 x i8]": 4}.items():
        for letter in "il":
            step = Recipe(f"aa{letter}", ADVANCE, number=size)
            yield f"getelementptr {element}, ptr _, {_TYPES[letter]} _", step
    for flag in ("true", "false"):
        yield f"call i32 @llvm.abs.i32(i32 _, i1 {flag})", Recipe("ii", COMPUTE, "abs.s32")
    yield "fneg float _", Recipe("ff", COMPUTE, "neg.f32")
    yield "xor i1 _, true", Recipe("pp", COMPUTE, "not.pred")
    yield "select i1 _, i1 _, i1 false", Recipe("ppp", COMPUTE, "and.pred")
    yield "select i1 _, i1 true, i1 _", Recipe("ppp", COMPUTE, "or.pred")
    yield "mul i64 _, _", Recipe("lln", MULTIPLY)
    yield "shl i64 _, _", Recipe("lln", SHIFT)


def _recipes() -> dict[str, Recipe]:
    table = {f"_ = {expression}": recipe for expression, recipe in _expressions()}
    for letter in "fi":
        table[f"store {_TYPES[letter]} _, ptr _"] = Recipe(f"{letter}a", STORE, "store.i32", (0, 1))
    return table


def _canonical(shape: str) -> str:
    if "@llvm.rough" in shape:  # the name is only this module's own
        return ""
    return _HINTS.sub("", _ROUGH_TANH.sub(r"\1rough.tanh", shape))


def outline(text: bytes) -> Outline:
    head = text[:_MARGIN_BYTES].decode("latin-1")
    define = _DEFINE.search(head)
    close = text.rfind(b"\n}", define.end() - 1) if define else -1
    ending = _RETURN.search(text, max(0, close - 256), close) if close >= 0 else None
    if define is None or ending is None or len(text) - close > _MARGIN_BYTES:
        raise OutsideSubsetError("the file is not the text of one plain kernel that ends in `ret`")

    around = (head[: define.start()] + text[close + 2 :].decode("latin-1")).splitlines()
    others = [line for line in around if not _HARMLESS.fullmatch(line.rstrip())]
    marks = [f'= !{{ptr @{define["name"]}, !"kernel", i32 1}}'] * (not define["kernel"])
    if [line.partition(" ")[2].rstrip() for line in others] != marks or (
        marks and not any(line.startswith("!nvvm.annotations = ") for line in around)
    ):
        culprit = f"`{others[0][:60]}`" if others else "a function that is not a kernel"
        raise OutsideSubsetError(f"the file holds {culprit}")
    mask = Mask()
    try:
        check_module(mask.hide("\n" + "\n".join(around)), mask)
    except (CompileError, ValueError) as error:  # the latter, if LLVM would print it otherwise
        raise OutsideSubsetError(f"the file needs LLVM to read it: {error}") from None

    arguments, at = [], define.start("params")
    for each in define["params"].split(",") if define["params"] else []:
        if (match := _PARAMETER.fullmatch(each)) is None:
            raise OutsideSubsetError(f"the kernel has the parameter `{each.strip()[:60]}`")
        arguments.append(
            (at + match.start("name"), at + len(each), _PARAMETER_TYPES[match["type"]])
        )
        at += len(each) + 1
    params = lay_out(8 if kind == "pointer" else 4 for _, _, kind in arguments)
    start = define.end() - 1
    end = max(start, ending.start())
    return Outline(True, define["name"], params, start, end, _recipes(), _canonical, arguments)
