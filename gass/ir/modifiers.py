"""Asking a generic instruction for one of several modifiers."""

from __future__ import annotations

from collections.abc import Iterable


def choice(mods: tuple[str, ...], options: Iterable[str], default: str = "") -> str:
    """The first of `options` that is among `mods`."""
    for option in options:
        if option in mods:
            return option
    return default
