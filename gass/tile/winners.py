"""The winners of searches, on disk: a JSON file for each GPU and problem."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Final

from gass.tile.devices import Device
from gass.tile.heuristics import Choice
from gass.tile.problems import Problem
from gass.tile.search_names import program_text

VERSION: Final = 1
FOLDER: Final = "GASS_SEARCHES"


def load(problem: Problem, device: Device) -> Choice | None:
    """A file that is damaged, of another version, or names no candidate counts as absent."""
    if device.gpu is None:
        return None
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(_path(problem, device).read_bytes())
        for choice in problem.choices(device) if stored["version"] == VERSION else ():
            if stored["winner"] == json.loads(json.dumps(asdict(choice))):
                return choice
    return None


def save(problem: Problem, device: Device, winner: Choice, milliseconds: float) -> None:
    """A folder that cannot be written only means searching again next time."""
    assert device.gpu is not None
    found = {"gpu": device.gpu.name, "winner": asdict(winner), "milliseconds": milliseconds}
    path = _path(problem, device)
    partial = path.with_suffix(f".{os.getpid()}.partial")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps({"version": VERSION, **found}) + "\n")
        partial.replace(path)


def _path(problem: Problem, device: Device) -> Path:
    assert device.gpu is not None
    program = program_text(problem, problem.choices(device)[0])
    question = f"{device.gpu.name}\n{device.multiprocessors}\n{device.target.name}\n{program}"
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get(FOLDER) or Path(cache, "gass", "searches"))
    return folder / f"{hashlib.sha256(question.encode()).hexdigest()[:32]}.json"
