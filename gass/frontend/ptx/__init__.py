"""The PTX reader, for whole files (`reader`) and for LLVM's inline assembly (`inline`).

text ─ lexer ─ parser, with declarations, operands, constants and scopes ─ linker
     ─ body: control flow and calls, with frame ─ lowering ─ registers: SSA
"""

from gass.frontend.ptx.reader import read_ptx

__all__ = ["read_ptx"]
