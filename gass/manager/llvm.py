"""The steps that work on LLVM IR: gass's two, and the way in for a plug-in's.

The module travels as text, and LLVM runs in a child process. Only for a plug-in's pass is llvmlite
loaded here, to parse that text. PTX and MIR do without the front end, so it is imported late.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from gass.errors import CompileError, InternalError
from gass.manager.program import Program


def read_llvm(program: Program, contents: Sequence[bytes]) -> None:
    """Let LLVM verify these modules, text or bitcode, and link them."""
    from gass.frontend.llvm.prepare import linked_text

    program.llvm = linked_text(contents)


def optimise_llvm(program: Program) -> None:
    """Inline every call, link in libdevice, and run LLVM's optimiser."""
    from gass.frontend.llvm.prepare import optimise

    assert program.llvm is not None
    module = program.module
    program.llvm = optimise(program.llvm, module.target, module.history.opt, program.warn)


def translate_llvm(program: Program) -> None:
    from gass.frontend.llvm.translate import translate_module

    assert program.llvm is not None
    history, target = program.module.history, program.module.target
    try:
        program.module = translate_module(program.llvm, target, history, program.warn)
    except RecursionError:
        raise CompileError("types or constants are nested too deeply") from None
    program.llvm = None


def lend_module(program: Program) -> object:
    """The program as an llvmlite module, in a context of its own."""
    import llvmlite.binding as llvm

    context = llvm.create_context()
    module = llvm.parse_assembly(program.llvm, context)
    # A context frees its modules. In a cycle of garbage it could go first, so it is held from here.
    weakref.finalize(module, id, context)
    return module


def take_back_module(program: Program, module: object) -> None:
    """Accept what a plug-in's pass made, once LLVM has verified it."""
    if not (isinstance(module, str) or type(module).__module__.startswith("llvmlite.")):
        raise InternalError(f"it gave a {type(module).__name__}, not a module, text or None")
    try:
        read_llvm(program, [str(module).encode(errors="replace")])
    except CompileError as error:
        raise InternalError(str(error)) from None
