"""Compile Triton's kernels, and so PyTorch Inductor's, from their LLVM IR.

Triton's NVIDIA back end lists its stages (... llir, ptx, cubin) in `add_stages`, and gives its
part of the cache key in `hash`. Both are wrapped.

Inductor needs two things more. It compiles in worker processes, so each job takes the setting
there with it. And its cache of whole graphs holds cubins under a key that never asks Triton.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, Final

from gass.errors import CompileError, GassError
from gass.integrations import job
from gass.integrations.hooks import Replacements, live_instances, tool_attribute

__all__ = ["disable", "enable", "tune"]

_KERNEL: Final = re.compile(r'^define [^@\n]*\bptx_kernel [^@\n]*@"?([^"(]+)', re.MULTILINE)
_FIRST_SPECIFIC: Final = 90
"""From this compute capability on, Triton compiles for the "a" target."""
_POOL: Final = "torch._inductor.async_compile"
_POOL_JOB: Final = "_worker_compile_triton"

_Stage = Callable[[Any, dict[str, Any]], Any]

_replacements = Replacements()
_tuned_loading = Replacements()
_fallback: bool | None = None
"""What `enable` was given, or None while gass is off."""


def enable(*, fallback: bool = False, tuned: bool = False) -> None:
    """Compile with gass from now on. With `fallback`, what gass refuses goes to ptxas.

    With `tuned`, a kernel that has been through `tune` runs the code that won.
    """
    _backend()
    if find_spec("torch"):
        _hook_inductor()
    _load_tuned(tuned)
    _switch(bool(fallback))


def disable() -> None:
    """Compile with ptxas again."""
    _load_tuned(False)
    _switch(None)


def tune(compiled: Any, grid: Sequence[int], args: Sequence[object], **options: Any) -> str:
    """Tune what `kernel[grid](*args)` returned, store the result, and give the report.

    The options are those of `gass.tune.tune`.
    """
    from gass.integrations.triton_tuning import tune_compiled

    report = tune_compiled(compiled, grid, args, **options)
    _forget_kernels()
    return report


def _load_tuned(wanted: bool) -> None:
    if not (wanted or _tuned_loading):
        return
    from gass.integrations.triton_tuning import stored_result

    _tuned_loading.restore()
    compiled = tool_attribute("triton.compiler.compiler", "CompiledKernel", "triton")
    stock_init = compiled.__init__

    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        self.kernel = stored_result(self.kernel, self.name)

    if wanted:
        _tuned_loading.replace(compiled, "__init__", init)
    _forget_kernels()


def _backend() -> Any:
    return tool_attribute("triton.backends.nvidia.compiler", "CUDABackend", "triton")


def _switch(fallback: bool | None) -> None:
    global _fallback
    if fallback == _fallback:
        return
    _replacements.restore()
    if fallback is not None:
        _hook_backend(_backend(), fallback)
    _fallback = fallback
    _forget_kernels()


def _hook_backend(backend: Any, fallback: bool) -> None:
    stock_stages, stock_hash, key = backend.add_stages, backend.hash, job.cache_key(fallback)

    def add_stages(self: Any, stages: dict[str, _Stage], options: Any, *rest: Any) -> None:
        stock_stages(self, stages, options, *rest)
        stock = stages.pop("ptx"), stages["cubin"]
        stages["cubin"] = partial(_make_cubin, options, stock if fallback else ())

    _replacements.replace(backend, "add_stages", add_stages)
    _replacements.replace(backend, "hash", lambda self: f"{stock_hash(self)}-{key}")


def _make_cubin(options: Any, stock: tuple[_Stage, ...], ir: str, metadata: dict[str, Any]) -> Any:
    capability = int(options.arch.removeprefix("sm"))
    arch = f"sm_{capability}{'a' * (capability >= _FIRST_SPECIFIC)}"
    name = found[1] if (found := _KERNEL.search(ir)) else "kernel"
    try:
        module = job.Job(name, [ir.encode()], ".ll", arch, fmad=options.enable_fp_fusion).run()
    except GassError as error:
        if stock:
            job.report_fallback(name, error)
            make_ptx, make_cubin = stock
            return make_cubin(make_ptx(ir, metadata), metadata)
        if isinstance(error, CompileError):
            raise _refusal()(str(error)) from None
        raise
    (metadata["name"],) = module.kernels
    return module.cubin


def _refusal() -> type[CompileError]:
    """A `CompileError` that is ptxas's error too, so autotuners skip the configuration."""
    theirs = tool_attribute("triton.runtime.errors", "PTXASError", "triton")
    return type("CompileError", (CompileError, theirs), {"__str__": Exception.__str__})


def _forget_kernels() -> None:
    """Empty the caches in memory, which would go on giving the other compiler's code."""
    for function in live_instances(tool_attribute("triton.runtime.jit", "JITFunction", "triton")):
        getattr(function, "device_caches", {}).clear()  # one may be only half made
    if torch_helpers := sys.modules.get("torch.utils._triton"):
        torch_helpers.triton_hash_with_backend.cache_clear()


@cache
def _hook_inductor() -> None:
    """These hooks stay for good: a worker that gass has been on in must hear that it is off."""
    details = tool_attribute("torch._inductor.codecache", "FxGraphHashDetails", "torch")
    stock_init = details.__init__
    stock_job = tool_attribute(_POOL, _POOL_JOB, "torch")

    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        if _fallback is not None:
            self.gass = job.cache_key(_fallback)  # every attribute is part of the key

    details.__init__ = init
    vars(sys.modules[_POOL])[_POOL_JOB] = _WorkerJob(stock_job)


class _WorkerJob:
    """Inductor's compile job. Pickling it for a worker adds this process's settings."""

    def __init__(self, stock: Callable[..., Any]) -> None:
        self._stock = stock

    def __call__(self, *args: Any) -> Any:
        return self._stock(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        traces = {name: os.environ.get(name, "") for name in (job.LOG, job.DUMP)}
        return partial, (_run_in_worker, _fallback, traces, self._stock)


def _run_in_worker(
    fallback: bool | None, traces: dict[str, str], stock: Callable[..., Any], *args: Any
) -> Any:
    os.environ.update(traces)
    _switch(fallback)
    return stock(*args)
