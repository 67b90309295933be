"""Tune a kernel that Triton has compiled, and find the result again.

Results are stored under the untuned cubin, and take its place as Triton loads it. So Triton's own
cache never holds tuned code, and needs no other key.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, Final

from gass.cubin.reader import read_cubin
from gass.errors import CompileError, GassError
from gass.isa.target import WARP_SIZE
from gass.runtime.gpu import NoGpuError, find_gpu
from gass.tune import Launch, tune
from gass.tune.runners import MODEL
from gass.tune.settings import Setting, Source
from gass.tune.store import CACHE, Store

_SCRATCH: Final = ("global_scratch_size", "profile_scratch_size")
_FLOATS: Final = ("torch.float16", "torch.float32", "torch.float64")


def tune_compiled(
    compiled: Any, grid: Sequence[int], args: Sequence[object], **options: Any
) -> str:
    cubin, metadata, types = compiled.asm["cubin"], compiled.metadata, compiled.src.signature
    if any(getattr(metadata, name, 0) for name in _SCRATCH):
        raise GassError(f"{compiled.name} needs scratch memory, and cannot be tuned")
    if len(args) > len(types) or set(list(types.values())[len(args) :]) - {"constexpr"}:
        raise GassError(f"the arguments of {compiled.name} are {', '.join(types)}")
    copies: dict[tuple[int, int], object] = {}
    values = [_on_host(a, copies) for a, kind in zip(args, types.values()) if kind != "constexpr"]
    image = read_cubin(cubin)
    values += [None] * (len(image.kernels[compiled.name].params) - len(values))  # the scratch
    launch = Launch(grid, (metadata.num_warps * WARP_SIZE,), values, metadata.shared)

    source = Source(
        compiled.asm["llir"].encode(), image.target.name, fmad=metadata.enable_fp_fusion
    )
    try:
        start = source.text if source.build(Setting("")) == cubin else cubin
    except CompileError:  # ptxas made it
        start = cubin
    return tune(start, source.arch, launch, fmad=source.fmad, **options).report


def _on_host(arg: Any, copies: dict[tuple[int, int], object]) -> object:
    """A tensor becomes all the memory that its strides reach. One given twice stays one."""
    if not hasattr(arg, "data_ptr"):
        return arg
    reach = arg.numel() and 1 + sum((n - 1) * step for n, step in zip(arg.shape, arg.stride()))
    key = arg.data_ptr(), reach * arg.element_size()
    if key not in copies:
        data = arg.detach().as_strided((reach,), (1,)).cpu()
        plain = data if str(data.dtype) in _FLOATS else data.view(sys.modules["torch"].uint8)
        copies[key] = plain.numpy().copy()
    return copies[key]


def stored_result(cubin: bytes, kernel: str) -> bytes:
    """What tuning made of `cubin` for this machine's GPU, or else `cubin`."""
    store = Store(CACHE.folder, cubin)
    if not store.folder.is_dir():
        return cubin
    try:
        device = find_gpu(read_cubin(cubin).target).name
    except NoGpuError:
        device = MODEL
    record = store.load(kernel, device)
    return record.best if record and record.finished else cubin
