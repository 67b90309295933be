"""What a tile kernel demands of the arrays that it is called on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gass.errors import LaunchError
from gass.runtime.arrays import ALIGNMENT, LibraryArray, library_array, needs_gradient
from gass.tile.ir import Program


def operand(value: object, name: str) -> LibraryArray:
    if needs_gradient(value):
        raise LaunchError(
            f"'{name}' needs a gradient, and gass.tile has no backward pass: "
            "detach it, or use torch.no_grad()"
        )
    try:
        array = library_array(value)
    except LaunchError as error:
        raise LaunchError(f"'{name}': {error}") from None
    if array is None:
        found = type(value).__name__
        raise LaunchError(f"'{name}' must be a NumPy, PyTorch or CuPy array, not {found}")
    return array


def common_gpu(arrays: Mapping[str, LibraryArray]) -> int | None:
    """The GPU that holds them all, if it is not the host. They must be of one library."""
    (first_name, first), *others = arrays.items()
    for name, array in others:
        if (array.library, array.gpu) != (first.library, first.gpu):
            raise LaunchError(f"'{first_name}' is {_kind(first)}, but '{name}' is {_kind(array)}")
    return first.gpu


def _kind(array: LibraryArray) -> str:
    return f"a {array.library} array on " + ("the CPU" if array.gpu is None else f"GPU {array.gpu}")


def operands_for(program: Program, given: Sequence[object]) -> list[LibraryArray]:
    """Check arrays against a program's tensors. Inputs are copied if their layout will not do."""
    tensors, written = program.tensors.values(), program.written()
    if len(given) != len(tensors):
        wanted = f"{len(tensors)} arrays ({', '.join(program.tensors)})"
        raise LaunchError(f"'{program.name}' takes {wanted}, not {len(given)}")
    arrays = {}
    for tensor, value in zip(tensors, given):
        array = operand(value, tensor.name)
        bits = tensor.element == "bf16" and array.element == "uint16"
        if array.shape != tensor.shape or not (bits or array.element == tensor.element):
            wanted, found = f"{tensor.element} {tensor.shape}", f"{array.element} {array.shape}"
            raise LaunchError(f"'{tensor.name}' must be {wanted}, not {found}")
        if tensor.name in written and not array.is_dense:
            raise LaunchError(
                f"'{tensor.name}' is written: it must be contiguous, aligned to {ALIGNMENT} bytes"
            )
        arrays[tensor.name] = array.dense()
    common_gpu(arrays)
    for name in sorted(written):
        for other in (other for other in arrays if other != name):
            if arrays[name].overlaps(arrays[other]):
                raise LaunchError(f"'{name}' is written, so it must not overlap '{other}'")
    return list(arrays.values())
