"""NVVM's intrinsics."""

from __future__ import annotations

from gass.errors import CompileError
from gass.frontend.llvm.scope import CALLS, Parts, Scope, rule
from gass.frontend.llvm.syntax import Statement


@rule(CALLS, "llvm.nvvm.read.ptx.sreg")
def _special_register(scope: Scope, call: Statement) -> Parts:
    return [scope.make(call.callee.removeprefix("@llvm.nvvm.read.ptx."), call.type.kind)]


def inline_assembly(scope: Scope, call: Statement) -> Parts:
    raise CompileError("inline assembly is not supported")
