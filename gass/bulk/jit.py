"""How the sweeps are compiled: by Numba, kept on disk, and free to run on several threads.

They allocate nothing, so they do without reference counts, which would cost more than their work.
Small state lives in one NumPy record, which passes between functions as a single pointer.

Numba refreshes its cache when a function's own file changes. After changing a constant that
another file's sweep uses, delete this package's `__pycache__`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

try:
    import numba
except ImportError as error:
    raise ImportError(f"gass.bulk needs Numba: pip install 'gass[bulk]' ({error})") from error

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
"""An element of a structured array. Numba reads its fields as attributes."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_OPTIONS: Final[dict[str, Any]] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def sweep(function: _Function) -> _Function:
    """Compile a function that Python calls."""
    try:
        return _compile(function, cache=True, nogil=True)
    except RuntimeError:  # there is nowhere to write the cache
        return _compile(function, nogil=True)


def step(function: _Function) -> _Function:
    """Compile a function that only sweeps call, as a part of them."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True)


def _compile(function: _Function, **options: Any) -> _Function:
    return cast(_Function, numba.njit(**options | _OPTIONS)(function))


def new_record(layout: np.dtype[Any]) -> Record:
    return np.zeros(1, layout)[0]
