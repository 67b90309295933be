"""The program that the child process runs. It imports llvmlite, and nothing of gass.

Its arguments are the parent's module search path. Requests arrive marshalled on standard input,
and each reply is a length and then a marshalled (text, failure).
"""

from __future__ import annotations

import marshal
import os
import queue
import re
import resource
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import compress
from typing import Any

EXACT_LIBDEVICE = [f"-nvvm-reflect-add=__CUDA_PREC_{name}=1" for name in ("SQRT", "DIV")]
"""libdevice asks whether these must be exact. nvcc's answer is yes, and LLVM's would be no."""

_TRIPLE = "nvptx64-nvidia-cuda"
_STACK_BYTES = 256 << 20  # LLVM recurses on long chains of values
_HUGE_LINES = 10_000
_SPACES_INFERRED = "nvptx-atomic-lower"
_LAST_PASS = "codegenprepare"
_BEFORE_VECTORISER = "gvn,1"  # its second run
_ADDRESS = re.compile(
    r"^  (?P<name>%\S+) = (?:addrspacecast |getelementptr (?:inbounds |nusw |nuw )*(?P<type>.+?), )"
    r"ptr (?:addrspace\(\d+\) )?(?=[^%@\n]*(?P<base>[%@][^\s,)]+)).*? (?P<index>\S+)$",
    re.MULTILINE,
)
_EXTENDED = re.compile(r"^  (%\S+) = ([sz]ext) ", re.MULTILINE)
_LINEAR = re.compile(
    r"^  (%\S+) = (?:add|sub|mul|shl|or|xor|[sz]ext|trunc|(phi)) (.*)", re.MULTILINE
)
_NAME = re.compile(r"%[^\s,]+")
_NEVER_OPTNONE = {b"alwaysinline", b"optsize", b"minsize"}


class _BadSourceError(Exception):
    """The arguments are LLVM's message, and the index of the source."""


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.set_option("", "-expand-div-rem-bits=1024")  # legalisation's loop is shorter than LLVM's
    for option in EXACT_LIBDEVICE:
        llvm.set_option("", option)
    return llvm


@cache
def _machine(architecture: str) -> Any:
    return _llvm().Target.from_triple(_TRIPLE).create_target_machine(architecture, "+ptx87", opt=3)


def disassemble(bitcode: bytes) -> str:
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_bitcode(bitcode, context) as module:
        return str(module)


def link(texts: list[str]) -> str:
    """Parse, upgrade and verify modules, and print them as one."""
    llvm = _llvm()
    with llvm.create_context() as context:
        modules = []
        try:
            for index, text in enumerate(texts):
                try:
                    modules.append(llvm.parse_assembly(text, context))
                    modules[-1].verify()
                    if index:
                        modules[0].link_in(modules.pop())
                except RuntimeError as error:
                    raise _BadSourceError(str(error), index) from None
            return str(modules[0])
        finally:
            for module in modules:
                module.close()


def optimise(text: str, library: str, architecture: str, level: int) -> str:
    """Link in `library`, then run the optimiser and the IR passes of LLVM's NVPTX back end."""
    llvm, machine = _llvm(), _machine(architecture)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        if library:
            module.link_in(llvm.parse_assembly(library, context))
            for function in module.functions:
                if function.linkage == llvm.Linkage.linkonce_odr:
                    function.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=level)
        builder = llvm.create_pass_builder(machine, options)
        with builder, builder.getModulePassManager() as passes:
            passes.run(module, builder)
        _run_back_end(module, machine)
        return str(module)


def _run_back_end(module: Any, machine: Any) -> None:
    """This works on the module in place, and stops before it would make any PTX.

    Once address spaces are inferred, the optional passes take time that is quadratic in a kernel's
    size. A huge kernel is marked `optnone` from there on, so that they pass it by.
    """
    bodies = _bodies(module)
    huge = [body.count("\n", 0, body.index("\n}")) > _HUGE_LINES for body in bodies]
    _allow_vectoriser(True)
    if any(_mixes_strides(body, exactly=False) for body, skip in zip(bodies, huge) if not skip):
        _allow_vectoriser(not any(huge) and _safe_to_vectorise(module, machine))
    if not any(huge):
        _run_passes(module, machine, "", _LAST_PASS)
        return
    _run_passes(module, machine, "", _SPACES_INFERRED)
    for function in compress((f for f in module.functions if not f.is_declaration), huge):
        if not _NEVER_OPTNONE & set(b" ".join(function.attributes).split()):
            function.add_function_attribute("noinline")
            function.add_function_attribute("optnone")
    _run_passes(module, machine, _SPACES_INFERRED, _LAST_PASS)


def _bodies(module: Any) -> list[str]:
    """With each string or quoted name spelled as one plain word, so that patterns can trust it."""
    text = re.sub(r'"[^"]*"', lambda string: f"q{string[0].encode().hex()}", str(module))
    return text.split("\ndefine ")[1:]


def _allow_vectoriser(allowed: bool) -> None:
    _llvm().set_option("", f"-disable-nvptx-load-store-vectorizer={int(not allowed)}")


def _safe_to_vectorise(module: Any, machine: Any) -> bool:
    """Look at a copy of the module, as the vectoriser would be given it."""
    with _llvm().parse_assembly("") as empty:  # a pass has no name until it has been built once
        _run_passes(empty, machine, "", _LAST_PASS)
    with module.clone() as copy:
        _run_passes(copy, machine, "", _BEFORE_VECTORISER)
        return not any(_mixes_strides(body, exactly=True) for body in _bodies(copy))


def _mixes_strides(body: str, exactly: bool) -> bool:
    """Whether one pointer is indexed as arrays of two types.

    If the indices are extended from integers a constant apart, LLVM's vectoriser takes one type's
    stride for both, and merges accesses that are not adjacent. Unless `exactly`, this also finds
    what the passes before the vectoriser might turn into such a pair.
    """
    extension = dict(_EXTENDED.findall(body))
    terms = _terms(body) if exactly else {}
    roots: dict[str, str] = {}
    types: dict[tuple[object, ...], str] = {}
    for name, type_, base, index in _ADDRESS.findall(body):
        root = roots.get(base, base)
        varies = index.startswith("%")
        if not (exactly and varies):
            roots[name] = root
        if type_ and varies and (index in extension or not exactly):
            key = (root, extension[index], terms[index]) if exactly else (root,)
            if types.setdefault(key, type_) != type_:
                return True
    return False


def _terms(body: str) -> dict[str, frozenset[object]]:
    """What each sum is made of. A block's phis count as one, since they may advance in step."""
    terms: dict[str, frozenset[object]] = {}
    for number, block in enumerate(body.split("\n\n")):
        for name, phi, operands in _LINEAR.findall(block):
            parts = [{number}] if phi else [terms.get(n, {n}) for n in _NAME.findall(operands)]
            terms[name] = frozenset().union(*parts)
    return terms


def _run_passes(module: Any, machine: Any, after: str, last: str) -> None:
    _llvm().set_option("", f"-start-after={after}")
    _llvm().set_option("", f"-stop-after={last}")
    machine.emit_assembly(module)


JOBS: dict[str, Callable[..., str]] = {job.__name__: job for job in (disassemble, link, optimise)}


def _answer(
    seconds: float, memory: int, job: str, *arguments: object
) -> tuple[str, tuple[Any, ...]]:
    """Past so much processor time, or so much memory, the process dies."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    memory += resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10  # earlier jobs' may be kept
    with suppress(ValueError):  # the user's own limit is lower
        resource.setrlimit(resource.RLIMIT_AS, (memory, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        return JOBS[job](*arguments), ()
    except _BadSourceError as error:
        return "", error.args
    except Exception as error:
        return "", (str(error), 0)


def _work(requests: queue.SimpleQueue[Any]) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # nothing that LLVM prints may reach the replies
    try:
        _llvm()
        while True:
            reply = marshal.dumps(_answer(*requests.get()))
            replies.write(len(reply).to_bytes(8, "little") + reply)
            replies.flush()
    except BaseException as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)


def _serve() -> None:
    """Read requests on this thread, so that the parent's end is noticed even in mid-compile."""
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=_work, args=(requests,), daemon=True).start()
    try:
        while True:
            requests.put(marshal.load(sys.stdin.buffer))
    finally:
        os._exit(0)


if __name__ == "__main__":
    sys.path[:] = [folder for folder in sys.argv[1:] if folder]
    _serve()
