"""Reaching into a tool that has no public way to replace its compiler."""

from __future__ import annotations

import gc
from importlib import import_module
from typing import Any

from gass.errors import GassError


def tool_attribute(module: str, name: str, package: str) -> Any:
    """`module.name`, which pip's `package` provides."""
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise GassError(f"this integration needs a recent {package}: {error}") from None


class Replacements:
    """Methods that have been replaced, and can be put back."""

    def __init__(self) -> None:
        self._originals: list[tuple[object, str, object]] = []

    def __bool__(self) -> bool:
        return bool(self._originals)

    def replace(self, owner: object, name: str, replacement: object) -> None:
        self._originals.append((owner, name, getattr(owner, name)))
        setattr(owner, name, replacement)

    def restore(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())


def live_instances(cls: type) -> list[Any]:
    """The tools keep no list of their kernels, but the garbage collector does."""
    return [found for found in gc.get_objects() if cls in type(found).__mro__]
