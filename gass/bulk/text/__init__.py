"""Straight-line PTX or LLVM IR to a graph's arrays, without either language's real parser.

A huge kernel has millions of lines but few *shapes*: what is left of a line without its names and
numbers. So `lexer` reduces each line to a shape and operands, `ptx` or `llvm` gives a recipe for
each shape, in Python, and `translate` follows the recipes. Whatever is not understood, mistakes
included, raises `OutsideSubsetError` and is left to the ordinary front ends.
"""

from __future__ import annotations

from gass.bulk.module import BulkModule
from gass.bulk.text import llvm, ptx
from gass.bulk.text.lexer import lex
from gass.bulk.text.recipes import OutsideSubsetError, recipe_table
from gass.bulk.text.translate import translate
from gass.frontend.encoding import is_ptx
from gass.isa.target import Target

__all__ = ["OutsideSubsetError", "compile_text"]


def compile_text(text: bytes, target: Target, max_registers: int | None = None) -> BulkModule:
    outline = ptx.outline(text, target) if is_ptx(text) else llvm.outline(text)
    lines = lex(text, outline)
    codes, sources = translate(text, outline, lines, recipe_table(lines.shapes, outline))
    del lines
    return BulkModule(outline.name, outline.params, codes, sources, target, max_registers)
