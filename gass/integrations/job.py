"""One compile on another tool's behalf, and the traces that it leaves.

The tool hides its compiler, often in a process of its own, so the traces are files that the
environment names: GASS_LOG gets a line for each kernel, and GASS_DUMP a copy of each input.
"""

from __future__ import annotations

import hashlib
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Final

import llvmlite

import gass
from gass.errors import GassError

LOG: Final = "GASS_LOG"
DUMP: Final = "GASS_DUMP"

_LONGEST_STEM: Final = 80
_NAMELESS: Final = re.compile(r"^<bytes>(?:, <bytes>)*: ")
_BOUNDS: Final = re.compile(rb"maxnreg|maxntid|reqntid")
_logger = logging.getLogger("gass")


@dataclass(frozen=True)
class Job:
    name: str
    """The kernel's, for messages and file names."""
    sources: Sequence[bytes]
    suffix: str
    arch: str
    opt: int = 2
    max_registers: int | None = None
    """As for ptxas: it caps only the kernels that have neither a cap nor launch bounds."""
    fmad: bool = True

    def run(self) -> gass.Module:
        self._dump_sources()  # first, so that a compile that never ends leaves its input too
        started = time.perf_counter()
        try:
            module = self._compile()
        except Exception as error:
            self._dump(".error", f"{self._command()}\n{type(error).__name__}: {error}\n".encode())
            _record(logging.INFO, f"failed on {self.name} for {self.arch}: {error}")
            raise
        seconds = time.perf_counter() - started
        for kernel in module.kernels.values():
            figures = f"{kernel.registers} registers, {seconds:.2f} s"
            _record(logging.INFO, f"compiled {kernel.name} for {self.arch}: {figures}")
        return module

    def _compile(self) -> gass.Module:
        from gass.manager.passes import Pass  # slow to import, and `--version` has no use for them
        from gass.passes.analysis.budget import MIN_REGISTERS, cap_if_unbounded

        cap, pipeline = self.max_registers, None
        # Where it means the same, gass's own option leaves a huge kernel its quick path.
        if cap and (cap < MIN_REGISTERS or any(map(_BOUNDS.search, self.sources))):
            pipeline = gass.Pipeline(self.opt)
            step = Pass("cap-registers", "generic", partial(cap_if_unbounded, cap=cap))
            pipeline.insert(step, before="place-variables")
            cap = None
        try:
            return gass.compile(
                self.sources, self.arch, self.opt, pipeline, max_registers=cap, fmad=self.fmad
            )
        except GassError as error:  # the tool's temporary file has no name worth giving
            message = _NAMELESS.sub("", str(error))
            where = "" if message.startswith("in ") else f"in {self.name}: "
            raise type(error)(where + message) from error.__cause__

    def _command(self) -> str:
        """What repeats this compile, in the folder of dumps."""
        words = ["gass compile", *(self._stem() + suffix for suffix in self._suffixes())]
        words += [f"--arch {self.arch}", f"-O{self.opt}", "--fmad" if self.fmad else "--no-fmad"]
        if self.max_registers is not None:
            words.append(f"--max-registers {self.max_registers}")
        return " ".join(words)

    def _stem(self) -> str:
        readable = re.sub(r"\W", "_", self.name, flags=re.ASCII)[:_LONGEST_STEM]
        return f"{readable}-{hashlib.sha256(b''.join(self.sources)).hexdigest()[:8]}"

    def _suffixes(self) -> list[str]:
        return [f".{n}{self.suffix}" if n else self.suffix for n in range(len(self.sources))]

    def _dump_sources(self) -> None:
        for suffix, source in zip(self._suffixes(), self.sources):
            self._dump(suffix, source)

    def _dump(self, suffix: str, data: bytes) -> None:
        if folder := os.environ.get(DUMP):
            with _writing(DUMP):
                os.makedirs(folder, exist_ok=True)
                Path(folder, self._stem() + suffix).write_bytes(data)


def report_fallback(name: str, reason: GassError) -> None:
    _record(logging.WARNING, f"fell back to NVIDIA's compiler for {name}: {reason}")


def _record(level: int, message: str) -> None:
    line = f"gass {gass.__version__} {' '.join(message.split())}"
    _logger.log(level, line)
    if path := os.environ.get(LOG):
        # One write in append mode: the lines of parallel compiles do not mix.
        with _writing(LOG), open(path, "ab", buffering=0) as log:
            log.write(f"{line}\n".encode())


@contextmanager
def _writing(variable: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{variable}={os.environ[variable]}"
        raise GassError(f"cannot write to {where}: {error.strerror}") from None


def cache_key(fallback: bool) -> str:
    """What a tool must add to the keys of its caches.

    A cache that fallbacks have filled holds ptxas's code, so it is apart from one without them.
    """
    return f"gass-{gass.__version__}-{fingerprint()}{'-fallback' * fallback}"


@cache
def fingerprint() -> str:
    """A digest of gass's source and its LLVM: an edit changes it, where the version would stay."""
    return digest_of(Path(gass.__file__).parent, llvmlite.__version__)


def digest_of(package: Path, salt: str) -> str:
    digest = hashlib.sha256(salt.encode())
    for folder, subfolders, files in os.walk(package, followlinks=True):
        subfolders.sort()
        for path in (Path(folder, file) for file in sorted(files) if file.endswith(".py")):
            digest.update(os.fsencode(path.relative_to(package)) + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]
