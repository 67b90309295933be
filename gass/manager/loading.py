"""Find a plug-in, as a file or as an entry point, and let it register its passes."""

from __future__ import annotations

import os
import sys
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Final

from gass.errors import GassError, PipelineError

ENTRY_POINTS: Final = "gass.plugins"

_PACKAGE: Final = str(Path(__file__).parent.parent) + os.sep
_numbers = count()


def load_plugin(plugin: str | os.PathLike[str], pipeline: object) -> None:
    name = os.fspath(plugin)
    is_file = isinstance(plugin, os.PathLike) or name.endswith(".py") or os.sep in name
    try:
        loaded = _import_file(Path(name)) if is_file else _import_entry_point(name)
        register = getattr(loaded, "register", loaded)
        if not callable(register):
            raise PipelineError("it has no function `register(pipeline)`")
        register(pipeline)
    except Exception as error:
        raise PipelineError(f"plug-in {name}: {describe(error)}") from error


def _import_file(path: Path) -> ModuleType:
    """Under a name of its own, so that a `passes.py` or a `random.py` hides no other module."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise PipelineError(f"cannot read it: {error.strerror}") from None
    module = ModuleType(f"gass_plugin_{next(_numbers)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)  # for the files beside it
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _import_entry_point(name: str) -> object:
    from importlib.metadata import entry_points  # slow to import

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join(sorted(installed.names)) or "none"
        raise PipelineError(
            f"it is neither a .py file nor an installed plug-in (there are: {known})"
        )
    return installed[name].load()


def describe(error: Exception) -> str:
    """One line for an exception, with the innermost place outside gass that it passed, if any."""
    if isinstance(error, GassError):
        return str(error)
    from traceback import extract_tb

    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = extract_tb(error.__traceback__)
    library = os.path.dirname(os.__file__)
    foreign = [f for f in frames if not f.filename.startswith((_PACKAGE, library, "<frozen"))]
    if isinstance(error, SyntaxError) or not frames:
        return text
    frame = (foreign or frames)[-1]
    return f"{text} ({Path(frame.filename).name}, line {frame.lineno})"
