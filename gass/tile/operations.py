"""`matmul` and `attention` on arrays: check them, find a kernel, and start it."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Sequence
from typing import Any, Final

from gass.errors import LaunchError
from gass.runtime.arrays import LibraryArray, element_of
from gass.tile.devices import choose_device
from gass.tile.ir import FLOATS, HALVES
from gass.tile.lower.context import Options
from gass.tile.operands import common_gpu, operand
from gass.tile.problems import HEAD_SIZES, Attention, Matmul
from gass.tile.programs import Fusion
from gass.tile.selection import kernel_for

_ALIGNED_DEPTH: Final = 8


def matmul(
    a: Any,
    b: Any,
    epilogue: Fusion | str | None = None,
    extras: Sequence[Any] = (),
    *,
    bias: Any = None,
    prologues: Sequence[Fusion | str | None] = (None, None),
    accumulate: Any = "f32",
    dtype: Any = None,
    arch: str | None = None,
    device: str = "auto",
    options: Options | None = None,
    search: bool = False,
) -> Any:
    """`epilogue(prologues[0](a) @ prologues[1](b) + bias, *extras)`, as a new array like `a`.

    `a` and `b` are matrices of f16 or bf16. Each fused function is pointwise, on tiles of f32, or
    is the name of an activation. `bias` and the `extras` broadcast to the result, as in NumPy.
    """
    _need(isinstance(extras, list | tuple), "`extras` must be a list of arrays")
    pair = isinstance(prologues, list | tuple) and len(prologues) == 2
    _need(pair, "`prologues` must be a pair: a function or None for a, and for b")
    _check_arity(epilogue, 1 + len(extras), "the epilogue")
    for prologue in prologues:
        _check_arity(prologue, 1, "a prologue")
    others = {} if bias is None else {"bias": bias}
    others |= {f"extras[{number}]": extra for number, extra in enumerate(extras)}
    arrays = {name: operand(value, name) for name, value in {"a": a, "b": b, **others}.items()}
    where = choose_device(arch, device, common_gpu(arrays))
    left, right = arrays["a"], arrays["b"]
    m, n, k = _product_sizes(left, right)
    element = _half({"a": left, "b": right})
    accumulate = _element(
        "accumulate", accumulate, ("f32", "f16") if element == "f16" else ("f32",)
    )
    out = element if dtype is None else _element("dtype", dtype, FLOATS)
    fused = [_extra(name, arrays[name], m, n) for name in others]

    result = left.empty((m, n), out)
    if not m or not n:
        return result.native
    if not k:  # the sum of nothing is that of zeros, and the epilogue still applies
        k, prologues = _ALIGNED_DEPTH, (None, None)
        left, right = left.zeros((m, k)), left.zeros((k, n))
    (left, left_swapped), (right, right_swapped) = _stored(left), _stored(right)
    problem = Matmul(
        *(m, n, k, element, accumulate, out),
        transposed=(left_swapped, right_swapped),
        epilogue=epilogue,
        extras=tuple((extra.element, (extra.shape[0], extra.shape[1])) for extra in fused),
        biased=bias is not None,
        prologues=(prologues[0], prologues[1]),
    )
    kernel = kernel_for(problem, where, options, search)
    kernel._launcher.start([left, right, *fused, result], device)
    return result.native


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    *,
    arch: str | None = None,
    device: str = "auto",
    options: Options | None = None,
    search: bool = False,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for each head, as a new array like `q`.

    All three are (batch, heads, length, head size), of f16 or bf16. `scale` is one over the root of
    the head size by default. If `causal`, a query sees no later key.
    """
    arrays = {name: operand(value, name) for name, value in zip("qkv", (q, k, v))}
    where = choose_device(arch, device, common_gpu(arrays))
    shape = arrays["q"].shape
    _need(len(shape) == 4, f"'q' must be (batch, heads, length, head size), not {shape}")
    for name, array in arrays.items():
        _need(array.shape == shape, f"'q' has the shape {shape}, but '{name}' has {array.shape}")
    batch, heads, length, head_size = shape
    _need(head_size in HEAD_SIZES, f"the head size must be 64 or 128, not {head_size}")
    element = _half(arrays)
    if scale is not None:
        positive = isinstance(scale, numbers.Real) and 0 < scale < math.inf
        _need(positive, f"`scale` must be a positive number, not {scale!r}")
        scale = float(scale)

    result = arrays["q"].empty(shape, element)
    if 0 not in shape:
        flat = (batch * heads, length, head_size)
        kernel = kernel_for(Attention(*flat, element, bool(causal), scale), where, options, search)
        tensors = [array.dense().reshaped(*flat) for array in (*arrays.values(), result)]
        kernel._launcher.start(tensors, device)
    return result.native


def _need(condition: object, message: str) -> None:
    if not condition:
        raise LaunchError(message)


def _check_arity(fusion: object, count: int, what: str) -> None:
    if not callable(fusion):
        _need(count == 1, "`extras` need an epilogue that is a function; or use `bias`")
        return
    try:
        inspect.signature(fusion).bind(*range(count))
    except TypeError:
        wanted = "1 tile" if count == 1 else f"{count} tiles: the product, then each of `extras`"
        raise LaunchError(f"{what} must take {wanted}") from None
    except ValueError:  # a built-in function may not say what it takes
        pass


def _product_sizes(a: LibraryArray, b: LibraryArray) -> tuple[int, int, int]:
    for name, array in zip("ab", (a, b)):
        _need(len(array.shape) == 2, f"'{name}' must be a matrix, not of shape {array.shape}")
    (m, k), (depth, n) = a.shape, b.shape
    _need(k == depth, f"cannot multiply {a.shape} by {b.shape}: {k} columns, but {depth} rows")
    return m, n, k


def _half(arrays: dict[str, LibraryArray]) -> str:
    first_name, first = next(iter(arrays.items()))
    for name, array in arrays.items():
        _need(array.element in HALVES, f"'{name}' must hold f16 or bf16, not {array.element}")
        same = array.element == first.element
        _need(same, f"'{first_name}' holds {first.element}, but '{name}' holds {array.element}")
    return first.element


def _element(name: str, dtype: Any, allowed: Sequence[str]) -> str:
    element = element_of(dtype)
    _need(element in allowed, f"`{name}` must be {' or '.join(allowed)} here, not {element}")
    return element


def _extra(name: str, array: LibraryArray, m: int, n: int) -> LibraryArray:
    known = array.element in (*FLOATS, "i32")
    _need(known, f"'{name}' must hold f16, bf16, f32 or i32, not {array.element}")
    *_, rows, columns = (1, 1, *array.shape)
    fits = len(array.shape) <= 2 and rows in (1, m) and columns in (1, n)
    _need(fits, f"'{name}' has the shape {array.shape}, which does not broadcast to {(m, n)}")
    return array.dense().reshaped(rows, columns)


def _stored(matrix: LibraryArray) -> tuple[LibraryArray, bool]:
    """The matrix as it lies in memory, and whether that is its transpose."""
    if not matrix.is_dense and (swapped := matrix.transposed()).is_dense:
        return swapped, True
    return matrix.dense(), False
