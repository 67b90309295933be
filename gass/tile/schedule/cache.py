"""Solved schedules on disk: those that ship with the package, and the user's own."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

from gass.tile.schedule.check import violations
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Graph, Schedule
from gass.tile.schedule.solution import Solution

VERSION: Final = 1
"""Of the format and of the model. Raise it when either changes."""
FOLDER: Final = "GASS_SCHEDULES"
SHIPPED: Final = Path(__file__).with_name("shipped.json")


def key_of(graph: Graph, machine: Machine, specialise: bool, rank: int) -> str:
    """Names play no part in a schedule, so they play none here."""
    nodes = [asdict(node) | {"name": ""} for node in graph.nodes]
    return _digest([VERSION, asdict(graph) | {"nodes": nodes}, asdict(machine), specialise, rank])


def user_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get(FOLDER) or Path(cache, "gass", "schedules"))


def load(key: str, graph: Graph, machine: Machine, seconds: float) -> Solution | None:
    """An entry that is damaged, invalid or of another version counts as absent.

    So does an unproven one that was given less time than is on offer now.
    """
    for path in (SHIPPED, user_folder() / f"{key}.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            stored = json.loads(path.read_bytes())
            entry = stored["entries"][key]
            if stored["version"] != VERSION or entry.pop("digest") != _digest([key, entry]):
                continue
            given = entry.pop("seconds")
            solution = Solution(**entry | {"schedule": _schedule(entry["schedule"])})
            valid = not any(violations(graph, machine, solution.schedule))
            if valid and (solution.optimal or given >= seconds):
                return solution
    return None


def save(key: str, solution: Solution, seconds: float) -> None:
    """A folder that cannot be written only means solving again next time."""
    with suppress(OSError):
        user_folder().mkdir(parents=True, exist_ok=True)
        write(user_folder() / f"{key}.json", {key: solution}, seconds)


def write(path: Path, solutions: Mapping[str, Solution], seconds: float) -> None:
    """Replaces a file in one step. Each entry has a line of its own."""
    entries = {key: asdict(solutions[key]) | {"seconds": seconds} for key in sorted(solutions)}
    lines = ",".join(
        f'\n"{key}": {json.dumps(entry | {"digest": _digest([key, entry])})}'
        for key, entry in entries.items()
    )
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_text(f'{{"version": {VERSION}, "entries": {{{lines}\n}}}}\n')
    partial.replace(path)


def _schedule(fields: Mapping[str, Any]) -> Schedule:
    tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Schedule(**{**fields, **tuples})


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
