"""Searches on disk, finished or not: a JSON file for each cubin, kernel and device."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Final

from gass.errors import GassError

VERSION: Final = 1
FOLDER: Final = "GASS_TUNED"


@dataclass
class Record:
    """All that a search needs in order to go on."""

    kernel: str
    target: str
    device: str
    question: str
    """The launch, the seed and the moves. A search for others starts afresh."""
    best: bytes = field(repr=False)
    setting: str = ""
    """How `best` was compiled, if not in the default way."""
    speed: float = 1.0
    """Of `best` over the input. Until the search is finished, an estimate that flatters it."""
    finished: bool = False
    """If so, `best` has been confirmed and tested, or else is the input."""
    rounds: int = 0
    seconds: float = 0.0
    screened: int = 0
    measured: int = 0
    faulted: int = 0
    rejected: int = 0
    """By the verifier."""
    history: list[list[float]] = field(default_factory=list)
    """For each candidate: the seconds so far, its speed, and the best one's."""


def default_folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get(FOLDER) or Path(cache, "gass", "tuned"))


class Store:
    """The searches that started from one cubin."""

    def __init__(self, folder: Path, original: bytes) -> None:
        self.folder = folder / _digest(original)

    def load(self, kernel: str, device: str) -> Record | None:
        """A file that is damaged, or of another version, counts as absent."""
        try:
            fields = json.loads(self._path(kernel, device).read_bytes())
            if fields.pop("version") != VERSION or fields.pop("digest") != _seal(fields):
                return None
            return Record(**fields | {"best": base64.b64decode(fields["best"])})
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None

    def save(self, record: Record) -> None:
        fields = asdict(record) | {"best": base64.b64encode(record.best).decode()}
        path = self._path(record.kernel, record.device)
        partial = path.with_suffix(f".{os.getpid()}.partial")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            partial.write_text(json.dumps({"version": VERSION, "digest": _seal(fields), **fields}))
            partial.replace(path)
        except OSError as error:
            raise GassError(f"cannot store the search in {self.folder}: {error.strerror}") from None

    def _path(self, kernel: str, device: str) -> Path:
        return self.folder / f"{_digest(json.dumps([kernel, device]).encode())}.json"


def _seal(fields: dict[str, object]) -> str:
    return _digest(json.dumps(fields, sort_keys=True).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
