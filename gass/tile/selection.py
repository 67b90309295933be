"""From a problem to its kernel: by a search, a stored search, or else the heuristic."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import replace
from threading import RLock
from typing import Final

from gass.errors import CompileError, LaunchError
from gass.tile import autotune, autotune_cache
from gass.tile.compiler import Kernel, compile
from gass.tile.devices import Device
from gass.tile.heuristics import Choice
from gass.tile.lower.context import Options
from gass.tile.problems import Problem

_CACHED_KERNELS: Final = 256

_kernels: OrderedDict[Hashable, tuple[Kernel, bool]] = OrderedDict()
"""The latest used, each with whether a search chose it."""
_lock = RLock()


def kernel_for(
    problem: Problem, device: Device, options: Options | None = None, searching: bool = False
) -> Kernel:
    """Compiles only the first time that a process asks."""
    if options is not None and searching:
        raise CompileError("a search chooses the options: give one or the other")
    gpu_name = device.gpu.name if device.gpu else None
    key = (problem.key(), device.target.name, device.multiprocessors, gpu_name, repr(options))
    with _lock:
        if key not in _kernels or (searching and not _kernels[key][1]):
            if options is None:
                kernel = choose(problem, device, searching)[1]
            else:
                choice = replace(problem.choices(device)[0], options=options)
                kernel = compile(problem.program(choice), device.target.name, options)
            _kernels[key] = kernel, searching
            if len(_kernels) > _CACHED_KERNELS:
                _kernels.popitem(last=False)
        _kernels.move_to_end(key)
        return _kernels[key][0]


def choose(problem: Problem, device: Device, searching: bool = False) -> tuple[Choice, Kernel]:
    if searching and device.gpu is None:
        raise LaunchError(f"a search needs a GPU that runs {device.target.name} code")
    choices = problem.choices(device)
    if winner := autotune_cache.load(problem, device):
        choices.insert(0, winner)
    kernels, errors = {}, []
    for choice in choices:
        try:
            kernels[choice] = compile(problem.program(choice), device.target.name, choice.options)
        except CompileError as error:  # fusions may leave no room for a large tile
            errors.append(error)
            continue
        if winner or not searching:
            return choice, kernels[choice]
    if not kernels:
        raise errors[0]
    assert device.gpu is not None
    times = autotune.milliseconds(kernels, device.gpu)
    winner = min(times, key=times.__getitem__)
    autotune_cache.save(problem, device, winner, times[winner])
    return winner, kernels[winner]
