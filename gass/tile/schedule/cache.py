"""Solved schedules on disk: those that ship with the package, and the user's own."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Final

from gass.cache import DiskCache, json_digest
from gass.storage import write_atomically
from gass.tile.schedule.check import violations
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Graph, Schedule
from gass.tile.schedule.solution import Solution

CACHE: Final = DiskCache("schedules", "GASS_SCHEDULES", version=1)
"""The version is of the format and of the model. Raise it when either changes."""
SHIPPED: Final = Path(__file__).with_name("shipped.json")


def key_of(graph: Graph, machine: Machine, specialise: bool, rank: int) -> str:
    """Names play no part in a schedule, so they play none here."""
    nameless = asdict(graph) | {"nodes": [asdict(node) | {"name": ""} for node in graph.nodes]}
    return json_digest([CACHE.version, nameless, asdict(machine), specialise, rank])


def load(key: str, graph: Graph, machine: Machine, seconds: float) -> Solution | None:
    """An entry that is damaged, invalid or of another version counts as absent.

    So does an unproven one that was given less time than is on offer now.
    """
    for path in (SHIPPED, CACHE.path(key)):
        if entry := _intact_entry(path, key):
            given = entry.pop("seconds")
            solution = Solution(_schedule(entry.pop("schedule")), **entry)
            valid = not any(violations(graph, machine, solution.schedule))
            if valid and (solution.optimal or given >= seconds):
                return solution
    return None


def save(key: str, solution: Solution, seconds: float) -> None:
    """A folder that cannot be written only means solving again next time."""
    with suppress(OSError):
        CACHE.write(CACHE.path(key), {"entries": {key: _entry(key, solution, seconds)}})


def write(path: Path, solutions: Mapping[str, Solution], seconds: float) -> None:
    """A file to ship. Each entry has a line of its own, so that a change is easy to review."""
    lines = ",".join(
        f'\n"{key}": {json.dumps(_entry(key, solutions[key], seconds))}'
        for key in sorted(solutions)
    )
    write_atomically(path, f'{{"version": {CACHE.version}, "entries": {{{lines}\n}}}}\n'.encode())


def _entry(key: str, solution: Solution, seconds: float) -> dict[str, Any]:
    entry = asdict(solution) | {"seconds": seconds}
    return entry | {"digest": json_digest([key, entry])}


def _intact_entry(path: Path, key: str) -> dict[str, Any] | None:
    entries = CACHE.read(path).get("entries")
    entry = entries.get(key) if isinstance(entries, dict) else None
    if isinstance(entry, dict) and entry.pop("digest", None) == json_digest([key, entry]):
        return entry
    return None


def _schedule(fields: Mapping[str, Any]) -> Schedule:
    tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Schedule(**{**fields, **tuples})
