"""The PTX reader, for whole files (`reader`) and for LLVM's inline assembly (`inline`).

text ─ lexer ─ parser ─ body: control flow and operands ─ meanings ─ registers: SSA
"""

from gass.frontend.ptx.reader import read_ptx

__all__ = ["read_ptx"]
