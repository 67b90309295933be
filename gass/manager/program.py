"""A program on its way through the pipeline: LLVM text at first, and then gass's own IR."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from textwrap import indent

from gass.errors import (
    CompileError,
    CompileWarning,
    GassError,
    InternalError,
    PipelineError,
    SourceError,
)
from gass.ir.function import Function, Module
from gass.ir.text.printer import print_module
from gass.manager.contracts import Properties
from gass.manager.passes import Pass, State
from gass.passes.context import Context


@dataclass(eq=False)
class Program:
    names: Sequence[str]
    """The input files, for messages."""
    module: Module
    llvm: str | None = None
    """The LLVM module, as text, until it is translated."""
    suspects: list[str] = field(default_factory=list)
    """Whatever has had a hand in the IR besides gass. With none, a failure is gass's own."""
    from_text: bool = False
    """Whether it was read as MIR, which anybody may have written."""
    properties: Properties = field(default_factory=Properties)

    @property
    def state(self) -> State:
        if self.llvm is not None:
            return "llvm"
        return self.module.functions[0].state if self.module.functions else "physical"

    @property
    def context(self) -> Context:
        history = self.module.history
        return Context(self.module, history.opt, history.max_registers)

    def check(self, steps: Sequence[Pass]) -> Properties:
        """Refuse `steps` unless each can run in its turn. Gives what holds after them."""
        state = self.state
        for step in steps:
            if step.state != state:
                raise PipelineError(
                    f"the pass '{step.name}' works on {step.state} IR, but gets {state} IR"
                )
            state = step.leaves
        return self.properties.check(steps)

    def record(self, step: Pass) -> None:
        self.properties = self.properties.after(step)
        self.module.history.passes += dict.fromkeys((step.name, step.role))

    def text(self) -> str:
        """MIR. In the state "llvm", that is LLVM's own text, with the header as comments."""
        mir = print_module(self.module)
        return mir if self.llvm is None else indent(mir, "; ") + self.llvm

    def warn(self, message: str) -> None:
        warnings.warn(f"{', '.join(self.names)}: {message}", CompileWarning, stacklevel=1)

    def failure(self, message: str) -> GassError:
        """The error for a failure in gass's own code, which is a bug only if nobody interfered."""
        if self.suspects:
            return PipelineError(f"{message}; the cause may be {' or '.join(self.suspects)}")
        if self.from_text:
            return CompileError(f"this MIR cannot be compiled: {message}")
        return InternalError(message)

    @contextmanager
    def located(self, function: Function | None = None) -> Iterator[None]:
        """Add the file and the function to an error."""
        where = f": in {function.name}" if function else ""
        try:
            yield
        except CompileWarning:
            raise
        except SourceError as error:
            raise CompileError(f"{self.names[error.source]}{where}: {error}") from None
        except GassError as error:
            kinds = (
                k for k in (InternalError, PipelineError, CompileError) if isinstance(error, k)
            )
            kind = next(kinds, GassError)
            raise kind(f"{', '.join(self.names)}{where}: {error}") from error.__cause__
