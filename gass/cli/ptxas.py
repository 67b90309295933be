"""`gass-ptxas`: gass behind ptxas's command line.

Triton and XLA read what ptxas prints, so the version, the resource lines and the warning about
spills keep the shapes that they search for. No error may: on ptxas's words for an unknown
architecture, XLA quietly hands the PTX to the driver.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Final, NamedTuple, NoReturn

import gass
from gass.cli.failures import UsageError, report
from gass.cli.files import check_outputs, protecting_inputs, read_input, write_output
from gass.cli.process import owning_process, stop_collecting
from gass.errors import CompileError, GassError
from gass.frontend.encoding import is_ptx
from gass.integrations import job

# The release decides which version of PTX the callers write.
_RELEASE: Final = "12.8"
_PTX_VERSION: Final = "8.7"
_NEWEST_PTX_MAJOR: Final = 9
_FALLBACK: Final = "GASS_FALLBACK_PTXAS"


class _Flag(NamedTuple):
    long: str
    short: str
    value: str
    """A pattern for its value, if it takes one."""
    help: str


_ANY: Final = "(?s).+"
_BOOLEAN: Final = "true|false"
_IGNORED: Final = "Accepted; no effect."
_NEEDS_FALLBACK: Final = f"Relocatable code: an error, unless {_FALLBACK} is set."
_FLAGS: Final = (
    _Flag("--gpu-name", "-arch", r"\w+", "The GPU generation, such as sm_90a. Required."),
    _Flag("--output-file", "-o", _ANY, "Where to write.  [default: elf.o]"),
    _Flag("--input-as-string", "-ias", _ANY, "The PTX itself, in place of a file."),
    _Flag("--opt-level", "-O", "[0-3]", "gass's level, 0 to 3.  [default: 2]"),
    _Flag("--maxrregcount", "-maxrregcount", "[0-9]{1,9}", "Cap each kernel's register count."),
    _Flag("--fmad", "-fmad", _BOOLEAN, "Whether multiplies and adds may fuse.  [default: true]"),
    _Flag("--machine", "-m", "64", "The width of addresses: only 64."),
    _Flag("--verbose", "-v", "", "Report each kernel's resources."),
    _Flag("--warn-on-spills", "-warn-spills", "", "Warn of a kernel that spills."),
    _Flag("--warn-on-local-memory-usage", "-warn-lmem-usage", "", "Warn of any local memory."),
    _Flag("--warning-as-error", "-Werror", "", "Fail on a warning."),
    _Flag("--disable-warnings", "-w", "", "Give no warnings."),
    _Flag("--generate-line-info", "-lineinfo", "", _IGNORED),
    _Flag("--device-debug", "-g", "", _IGNORED),
    _Flag("--suppress-debug-info", "-suppress-debug-info", "", _IGNORED),
    _Flag("--dont-merge-basicblocks", "-no-bb-merge", "", _IGNORED),
    _Flag("--return-at-end", "-ret-end", "", _IGNORED),
    _Flag("--register-usage-level", "-regUsageLevel", "[0-9]|10", _IGNORED),
    _Flag("--allow-expensive-optimizations", "-allow-expensive-optimizations", _BOOLEAN, _IGNORED),
    _Flag("--regAllocOptLevel", "-regAllocOptLevel", "[0-9]", _IGNORED),
    _Flag("--split-compile", "-split-compile", "[0-9]{1,9}", _IGNORED),
    _Flag("--Ofast-compile", "-Ofc", "0|min|mid|max", _IGNORED),
    _Flag("--compile-only", "-c", "", _NEEDS_FALLBACK),
    _Flag("--extensible-whole-program", "-ewp", "", _NEEDS_FALLBACK),
    _Flag("--make-cuda-root", "", _ANY, "Make this folder a CUDA_ROOT for XLA, and exit."),
    _Flag("--version", "-V", "", "Show the version, and exit."),
    _Flag("--help", "-h", "", "Show this message, and exit."),
)
_BY_NAME: Final = {name: flag for flag in _FLAGS for name in (flag.long, flag.short) if name}
_FOR_LINKING: Final = {flag.long for flag in _FLAGS if flag.help is _NEEDS_FALLBACK}

_Options = dict[str, str]
"""Each flag that was given, by its long name, and its value."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        with protecting_inputs(), owning_process() if arguments is None else nullcontext():
            stop_collecting()
            sys.exit(_run(sys.argv[1:] if arguments is None else arguments))
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(report("gass-ptxas", error))


def _run(arguments: Sequence[str]) -> int:
    options, files = _parse(arguments)
    if "--help" in options:
        print(_help())
    elif "--version" in options:
        print(f"gass-ptxas: this is {job.cache_key(bool(_fallback()))}, not NVIDIA's ptxas")
        print(f"It stands in for the ptxas of release {_RELEASE}, V{_RELEASE}.0")
    elif "--make-cuda-root" in options:
        from gass.integrations.cuda_root import make_cuda_root

        make_cuda_root(Path(options["--make-cuda-root"]))
    else:
        return _compile(options, files, arguments)
    return 0


def _parse(arguments: Sequence[str]) -> tuple[_Options, list[str]]:
    options: _Options = {}
    files = []
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            files += [word] if word else []
            continue
        name, equals, value = re.sub(r"^(-[Om])(?=\d)", r"\1=", word).partition("=")
        if (flag := _BY_NAME.get(name)) is None:
            raise UsageError(f"the option {name} is not supported; see --help")
        if flag.value and not equals:
            value = next(words, "")
        if not re.fullmatch(flag.value, value):
            raise UsageError(f"{name} cannot be {value!r}" if value else f"{name} needs a value")
        options[flag.long] = value
    return options, files


def _help() -> str:
    lines = [
        "Usage: gass-ptxas [OPTIONS] FILE...",
        "",
        "Compile PTX with gass, as ptxas would.",
        "",
    ]
    for flag in _FLAGS:
        names = ", ".join(filter(None, (flag.long, flag.short)))
        lines += [f"  {names}{' VALUE' * bool(flag.value)}", f"      {flag.help}"]
    return "\n".join(lines)


def _fallback() -> str:
    return os.environ.get(_FALLBACK, "")


def _compile(options: _Options, files: list[str], arguments: Sequence[str]) -> int:
    output = options.get("--output-file", "elf.o")
    if _fallback() and not os.environ.get(job.LOG):
        raise UsageError(f"{_FALLBACK} needs {job.LOG} too: callers hide what ptxas prints")
    work = _job(options, files)
    check_outputs(output, os.environ.get(job.LOG))
    try:
        if linked := sorted(_FOR_LINKING & options.keys()):
            raise CompileError(f"{linked[0]} asks for relocatable code, which gass does not make")
        module = work.run()
    except GassError as error:
        if not _fallback():
            raise
        job.report_fallback(work.name, error)
        return _run_ptxas(arguments)
    warnings = [] if "--disable-warnings" in options else list(_warnings(module, options))
    if warnings and "--warning-as-error" in options:
        raise CompileError(warnings[0])
    for warning in warnings:
        print(f"gass-ptxas warning : {warning}", file=sys.stderr)
    if "--verbose" in options:
        sys.stderr.writelines(_resources(module))
    write_output(output, module.cubin)
    return 0


def _job(options: _Options, files: list[str]) -> job.Job:
    sources = [read_input(file) for file in files]
    if "--input-as-string" in options:
        sources.append(os.fsencode(options["--input-as-string"]))
    if not sources:
        raise UsageError("no input file; see --help")
    for source in sources:
        _check_language(source)
    if "--gpu-name" not in options:
        raise UsageError("--gpu-name is missing")
    entry = re.search(rb"\.entry\s+([\w$]+)", sources[0])
    return job.Job(
        name=entry[1].decode() if entry else "module",
        sources=sources,
        suffix=".ptx",
        arch=options["--gpu-name"],
        opt=int(options.get("--opt-level", 2)),
        max_registers=int(options.get("--maxrregcount", 0)) or None,
        fmad=options.get("--fmad") != "false",
    )


def _check_language(source: bytes) -> None:
    """XLA offers version 99.99, and reads the one to write from between the quotes of the reply."""
    if not is_ptx(source):
        raise CompileError("the input is not PTX; `gass compile` takes LLVM IR")
    found = re.search(rb"^\s*\.version\s+((\d{1,9})\.\d+)", source, re.MULTILINE)
    if found and int(found[2]) > _NEWEST_PTX_MAJOR:
        version = found[1].decode()
        raise CompileError(f"Unsupported .version {version}; current version is '{_PTX_VERSION}'")


def _run_ptxas(arguments: Sequence[str]) -> int:
    from gass.manager.processes import ChildDiedError, run_tool  # slow to import

    # Without the variable, a "ptxas" that is gass again fails, and does not call itself for ever.
    environment = {name: value for name, value in os.environ.items() if name != _FALLBACK}
    try:
        status = run_tool([_fallback(), *arguments], env=environment).returncode
    except OSError as error:
        raise GassError(f"cannot run {_FALLBACK}={_fallback()}: {error.strerror}") from None
    if status < 0:
        raise ChildDiedError(status)
    return status


def _warnings(module: gass.Module, options: _Options) -> Iterator[str]:
    for kernel in module.kernels.values():
        where = f"function '{kernel.name}'"
        if kernel.spill_bytes and "--warn-on-spills" in options:
            yield f"Registers are spilled to local memory in {where}, {_spills(kernel)}"
        if kernel.local_bytes and "--warn-on-local-memory-usage" in options:
            yield f"Local memory used for {where}, size of stack frame: {kernel.local_bytes} bytes"


def _resources(module: gass.Module) -> Iterator[str]:
    info = "gass-ptxas info    :"
    for kernel in module.kernels.values():
        yield f"{info} Compiling entry function '{kernel.name}' for '{module.arch}'\n"
        yield f"{info} Function properties for {kernel.name}\n"
        yield f"    {kernel.local_bytes} bytes stack frame, {_spills(kernel)}\n"
        yield f"{info} Used {kernel.registers} registers, {kernel.shared_bytes} bytes smem\n"


def _spills(kernel: gass.Kernel) -> str:
    return f"{kernel.spill_bytes} bytes spill stores, {kernel.spill_bytes} bytes spill loads"


if __name__ == "__main__":
    main()
