"""An open compiler back end from LLVM IR to NVIDIA machine code. See docs/reference/api.md.

Each name is imported when it is first used, so that a command loads only what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from gass.errors import (
    CompileError,
    CompileWarning,
    GassError,
    InternalError,
    LaunchError,
    PipelineError,
)

if TYPE_CHECKING:
    from gass import plugin, tile
    from gass.asm.assembler import assemble
    from gass.asm.builder import Builder
    from gass.compiler import Kernel, Module, compile
    from gass.pipeline import Pipeline
    from gass.runtime.check_passes import WrongPassError, check_passes
    from gass.runtime.launch import launch
    from gass.runtime.tensor_map import TensorMap

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "CompileError",
    "CompileWarning",
    "GassError",
    "InternalError",
    "Kernel",
    "LaunchError",
    "Module",
    "Pipeline",
    "PipelineError",
    "TensorMap",
    "WrongPassError",
    "assemble",
    "check_passes",
    "compile",
    "launch",
    "plugin",
    "tile",
]

_HOMES = {
    "Builder": "gass.asm.builder",
    "Kernel": "gass.compiler",
    "Module": "gass.compiler",
    "Pipeline": "gass.pipeline",
    "TensorMap": "gass.runtime.tensor_map",
    "WrongPassError": "gass.runtime.check_passes",
    "assemble": "gass.asm.assembler",
    "check_passes": "gass.runtime.check_passes",
    "compile": "gass.compiler",
    "launch": "gass.runtime.launch",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("plugin", "tile"):
            return import_module(f"gass.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'gass' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
