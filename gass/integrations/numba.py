"""Compile numba-cuda's kernels from their LLVM IR.

A kernel's `CUDACodeLibrary` holds its modules and makes its cubin in `get_cubin`. The code
generator's `magic_tuple` is part of the key of the cache on disk. Both are replaced.
"""

from __future__ import annotations

from typing import Any

from gass.errors import CompileError, GassError
from gass.integrations import job
from gass.integrations.hooks import Replacements, live_instances, tool_attribute

__all__ = ["disable", "enable"]

_replacements = Replacements()
_fallback: bool | None = None
"""What `enable` was given, or None while gass is off."""


def enable(*, fallback: bool = False) -> None:
    """Compile with gass from now on. With `fallback`, what gass refuses goes to nvJitLink."""
    _switch(bool(fallback))


def disable() -> None:
    """Compile with libNVVM and nvJitLink again."""
    _switch(None)


def _numba(module: str, name: str) -> Any:
    return tool_attribute(f"numba.cuda.{module}", name, "numba-cuda")


def _switch(fallback: bool | None) -> None:
    global _fallback
    if fallback == _fallback:
        return
    library = _numba("codegen", "CUDACodeLibrary")
    _replacements.restore()
    if fallback is not None:
        _hook(library, _numba("codegen", "JITCUDACodegen"), fallback)
    _fallback = fallback
    for loaded in live_instances(library):  # or they would go on with the other compiler's code
        loaded._cubin_cache, loaded._cufunc_cache = {}, {}


def _hook(library: Any, codegen: Any, fallback: bool) -> None:
    stock_cubin, stock_magic, key = library.get_cubin, codegen.magic_tuple, job.cache_key(fallback)
    object_code = _numba("cudadrv.driver", "ObjectCode")

    def get_cubin(self: Any, cc: tuple[Any, ...] | None = None) -> Any:
        cc = self._ensure_cc(cc)
        if cc not in self._cubin_cache:
            try:
                self._cubin_cache[cc] = object_code.from_cubin(_compile(self, cc))
                self._linkerinfo_cache[cc] = f"compiled by {key}"
            except GassError as error:
                if not fallback:
                    raise
                job.report_fallback(self.name, error)
                return stock_cubin(self, cc)
        return self._cubin_cache[cc]

    _replacements.replace(library, "get_cubin", get_cubin)
    _replacements.replace(codegen, "magic_tuple", lambda self: (*stock_magic(self), key))


def _compile(library: Any, cc: tuple[Any, ...]) -> bytes:
    foreign = [str(getattr(file, "name", file)) for file in library._linking_files]
    foreign += ["cudadevrt"] * library.needs_cudadevrt
    if foreign:
        names = ", ".join(sorted(foreign))
        raise CompileError(f"{library.name} links code that is not LLVM IR: {names}")
    complete = _numba("cudadrv.nvvm", "llvm_replace")  # defines Numba's own atomic operations
    # A device function that several others call is listed once for each.
    sources = [complete(text).encode() for text in dict.fromkeys(library.llvm_strs)]
    arch = "sm_" + "".join(map(str, cc))
    opt = 0 if library._nvvm_options.get("opt") == 0 else 2
    limit = library._max_registers or None
    return job.Job(library.name, sources, ".ll", arch, opt, limit).run().cubin
