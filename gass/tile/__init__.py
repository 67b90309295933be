"""Tile programs: matmuls, attention and the like, written plainly and lowered by passes.

docs/reference/api.md is the reference. Each name is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gass.tile.builder import Builder, Tile
    from gass.tile.compiler import Kernel, compile
    from gass.tile.compiler import lower as lowering
    from gass.tile.interpreter import interpret
    from gass.tile.ir import Program
    from gass.tile.lower.context import Options
    from gass.tile.operations import attention, matmul
    from gass.tile.text import parse

__all__ = [
    "Builder",
    "Kernel",
    "Options",
    "Program",
    "Tile",
    "attention",
    "compile",
    "interpret",
    "lowering",
    "matmul",
    "parse",
]

_DEFINITIONS = {
    "Builder": "builder.Builder",
    "Kernel": "compiler.Kernel",
    "Options": "lower.context.Options",
    "Program": "ir.Program",
    "Tile": "builder.Tile",
    "attention": "operations.attention",
    "compile": "compiler.compile",
    "interpret": "interpreter.interpret",
    "lowering": "compiler.lower",  # here, `lower` is the package of passes
    "matmul": "operations.matmul",
    "parse": "text.parse",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _DEFINITIONS:
            raise AttributeError(f"module 'gass.tile' has no attribute {name!r}")
        module, _, member = _DEFINITIONS[name].rpartition(".")
        globals()[name] = getattr(import_module(f"gass.tile.{module}"), member)
        return globals()[name]


def __dir__() -> list[str]:
    return list(__all__)
