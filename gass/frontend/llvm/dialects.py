"""Rewrites a front end's own text so that our LLVM parses it as it was meant.

The text is masked, and no line of it moves.
"""

from __future__ import annotations

import math
import re
from typing import Final

from gass.errors import SourceError
from gass.float_bits import float_bits, float_value
from gass.frontend.llvm.masking import NAME, Mask

TRIPLE: Final = "nvptx64-nvidia-cuda"
_DEFAULT_LAYOUT: Final = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"

_TARGET = re.compile(r'target(?<![-\w.$%@!]target)\s+(triple|datalayout)\s*=\s*("\d+")')


def retargeted(codes: list[str], mask: Mask) -> tuple[str, list[str]]:
    """A plain line that gives the triple and the data layout, and each text without its own.

    LLVM works out alignments and offsets as it parses, so the layout must come first.
    """
    layout = ""
    for index, code in enumerate(codes):
        for what, quoted in _TARGET.findall(code):
            value = mask.unquote(quoted)
            if what == "datalayout":
                layout = layout or value.replace("-A5", "")  # NVPTX lowers only generic allocas
            elif value and not value.startswith("nvptx64"):
                raise SourceError(f"the target triple is '{value}'; gass needs {TRIPLE}", index)
    header = f'target datalayout = "{layout or _DEFAULT_LAYOUT}" target triple = "{TRIPLE}"\n'
    return header, [_TARGET.sub(lambda line: "\n" * line[0].count("\n"), code) for code in codes]


_OLD_ATOMIC: Final = "llvm.nvvm.atomic.load."
_HIDDEN_ATOMIC: Final = "gass.nvvm.atomic.load."
_OLD_ATOMICS: Final = {"add": "fadd", "inc": "uinc_wrap", "dec": "udec_wrap"}
_DECLARED = re.compile(rf"declare\s[^@]*@({NAME})")
_GLOBAL = re.compile(f"@({NAME})")
_HIDDEN_DECLARATION = re.compile(
    rf"^declare .*?(?P<type>float|double|i32) (?P<name>@{re.escape(_HIDDEN_ATOMIC)}"
    r"(?P<operation>add|inc|dec)[\w.]*)\((?P<pointer>ptr(?: addrspace\(\d+\))?).*",
    re.MULTILINE,
)


def hide_old_atomics(code: str, mask: Mask) -> str:
    """libNVVM's atomic intrinsics are relaxed, but LLVM would upgrade them to `seq_cst`."""
    old = {n for n in map(mask.unquote, _DECLARED.findall(code)) if n.startswith(_OLD_ATOMIC)}

    def hidden(match: re.Match[str]) -> str:
        if (name := mask.unquote(match[1])) not in old:
            return match[0]
        return "@" + mask.quote(name.replace(_OLD_ATOMIC, _HIDDEN_ATOMIC))

    return _GLOBAL.sub(hidden, code) if old else code


def define_old_atomics(text: str) -> str:
    """Give the hidden intrinsics their meaning. `text` is LLVM's, where no string spans lines."""

    def defined(match: re.Match[str]) -> str:
        type_, name, operation, pointer = match.groups()
        operands = f"{pointer} %address, {type_} %value"
        update = f'atomicrmw {_OLD_ATOMICS[operation]} {operands} syncscope("device") monotonic'
        body = f"  %old = {update}\n  ret {type_} %old\n"
        return f"define internal {type_} {name}({operands}) alwaysinline {{\n{body}}}"

    return _HIDDEN_DECLARATION.sub(defined, text) if _HIDDEN_ATOMIC in text else text


_FLOAT_KINDS: Final = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
_NEWER = re.compile(
    r"""  [%@!$\#][-\w.$]+
        | \b(?P<type>half|bfloat|float|double)\b
        | \bdenormal_fpenv\((?P<denormals>[^)]*)\)
        | (?<![\w.])(?P<literal>
              f0x[0-9A-Fa-f]+ | [-+](?:inf|qnan) | [-+]s?nan\(0x[0-9A-Fa-f]+\)
            | [-+]?0x[0-9A-Fa-f]+\.[0-9A-Fa-f]*[pP][-+]?\d+ | [-+]?\d+\.\d*(?:[eE][-+]?\d+)?
          )(?![\w.:])""",
    re.VERBOSE,
)


def in_older_spelling(code: str, mask: Mask) -> str:
    """Respell what LLVM 23 and later print, as XLA's LLVM does. A float has the last type named."""
    kind = "f64"

    def respell(match: re.Match[str]) -> str:
        nonlocal kind
        if match["type"]:
            kind = _FLOAT_KINDS[match["type"]]
        elif match["literal"]:
            return _hexadecimal(_literal_bits(match["literal"], kind), kind)
        elif match["denormals"]:
            mode = match["denormals"].rpartition("float:")[2].strip().replace("|", ",")
            mode = mode.replace("preservesign", "preserve-sign").replace("ivezero", "ive-zero")
            return mask.hide(f'"denormal-fp-math-f32"="{mode}"')
        return match[0]

    return _NEWER.sub(respell, code)


def _literal_bits(literal: str, kind: str) -> int:
    if literal.startswith("f0x"):
        return int(literal[3:], 16)
    if "nan" not in literal:
        return float_bits(float.fromhex(literal) if "x" in literal else float(literal), kind)
    infinity = float_bits(-math.inf if literal[0] == "-" else math.inf, kind)
    quiet = 0 if "snan" in literal else (infinity & -infinity) >> 1
    payload = int(literal.partition("(")[2].rstrip(")") or "0", 16)
    return infinity | quiet | payload


def _hexadecimal(bits: int, kind: str) -> str:
    if kind in ("f16", "bf16"):
        return f"0x{'H' if kind == 'f16' else 'R'}{bits:04X}"
    if kind == "f32":  # written as the double of the same value
        if bits >> 23 & 0xFF == 0xFF:
            bits = bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
        else:
            bits = float_bits(float_value(bits & 0xFFFFFFFF, kind), "f64")
    return f"0x{bits:016X}"
