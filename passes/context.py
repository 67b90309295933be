"""What a pass may know besides the function that it works on."""

from __future__ import annotations

from dataclasses import dataclass

from gass.ir.function import Module
from gass.isa.target import Target


@dataclass(frozen=True, slots=True)
class Context:
    module: Module
    opt: int = 2
    max_registers: int | None = None
    """The user's cap on each kernel's register count."""

    @property
    def target(self) -> Target:
        return self.module.target
