"""The fastest choice that each search found, on disk: a JSON file for each GPU and problem."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Final

from gass.cache import DiskCache, digest, json_digest
from gass.tile.autotune_keys import program_text
from gass.tile.devices import Device
from gass.tile.heuristics import Choice
from gass.tile.problems import Problem

CACHE: Final = DiskCache("searches", "GASS_SEARCHES", version=1)


def load(problem: Problem, device: Device) -> Choice | None:
    """A file that names no candidate counts as absent."""
    if device.gpu is None:
        return None
    stored = json_digest(CACHE.read(_path(problem, device)).get("winner"))
    return next((c for c in problem.choices(device) if json_digest(asdict(c)) == stored), None)


def save(problem: Problem, device: Device, winner: Choice, milliseconds: float) -> None:
    """A folder that cannot be written only means searching again next time."""
    assert device.gpu is not None
    found = {"gpu": device.gpu.name, "winner": asdict(winner), "milliseconds": milliseconds}
    with suppress(OSError):
        CACHE.write(_path(problem, device), found)


def _path(problem: Problem, device: Device) -> Path:
    assert device.gpu is not None
    program = program_text(problem, problem.choices(device)[0])
    question = f"{device.gpu.name}\n{device.multiprocessors}\n{device.target.name}\n{program}"
    return CACHE.path(digest(question.encode()))
