"""Rewrites a front end's own text so that our LLVM parses it as it was meant. No line moves."""

from __future__ import annotations

import math
import re
import struct
from typing import Final

from gass.errors import SourceError
from gass.frontend.floats import float_bits, float_value

TRIPLE: Final = "nvptx64-nvidia-cuda"
_DEFAULT_LAYOUT: Final = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64"

_TARGET = re.compile(r'^[ \t]*target\s+(triple|datalayout)\s*=\s*"([^"\n]*)"', re.MULTILINE)


def retargeted(texts: list[str]) -> tuple[str, list[str]]:
    """A line that gives the triple and the data layout, and each text without its own.

    LLVM works out alignments and offsets as it parses, so the layout must come first.
    """
    layout = ""
    for index, text in enumerate(texts):
        for what, value in _TARGET.findall(text):
            if what == "datalayout":
                layout = layout or value
            elif value and not value.startswith("nvptx64"):
                raise SourceError(f"the target triple is '{value}'; gass needs {TRIPLE}", index)
    header = f'target datalayout = "{layout or _DEFAULT_LAYOUT}" target triple = "{TRIPLE}"\n'
    return header, [_TARGET.sub("", text) for text in texts]


_FLOAT_KINDS: Final = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
_NEWER = re.compile(
    r"""  "[^"]*" | ;.* | [%@!$\#][-\w.$]+
        | \b(?P<type>half|bfloat|float|double)\b
        | \bdenormal_fpenv\((?P<denormals>[^)]*)\)
        | (?<![\w.])(?P<literal>
              f0x[0-9A-Fa-f]+ | [-+](?:inf|qnan) | [-+]s?nan\(0x[0-9A-Fa-f]+\)
            | [-+]?0x[0-9A-Fa-f]+\.[0-9A-Fa-f]*[pP][-+]?\d+ | [-+]?\d+\.\d*(?:[eE][-+]?\d+)?
          )(?![\w.:])""",
    re.VERBOSE,
)


def in_older_spelling(text: str) -> str:
    """Respell what LLVM 23 and later print, as XLA's LLVM does. A float has the last type named."""
    kind = "f64"

    def respell(match: re.Match[str]) -> str:
        nonlocal kind
        if match["type"]:
            kind = _FLOAT_KINDS[match["type"]]
        elif match["literal"]:
            return _hexadecimal(_literal_bits(match["literal"], kind), kind)
        elif match["denormals"]:
            flushes = "preservesign" in match["denormals"]
            return '"denormal-fp-math-f32"="preserve-sign"' if flushes else ""
        return match[0]

    return _NEWER.sub(respell, text)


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
            bits = int.from_bytes(struct.pack(">d", float_value(bits & 0xFFFFFFFF, kind)))
    return f"0x{bits:016X}"
