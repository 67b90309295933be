"""Searches on disk, finished or not: a JSON file for each cubin, kernel and device."""

from __future__ import annotations

import base64
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Final

from gass.cache import DiskCache, digest, json_digest
from gass.errors import GassError

CACHE: Final = DiskCache("tuned", "GASS_TUNED", version=1)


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


class Store:
    """The searches that started from one cubin."""

    def __init__(self, folder: Path, original: bytes) -> None:
        self.folder = folder / digest(original)

    def load(self, kernel: str, device: str) -> Record | None:
        """A file that is damaged, or of another version, counts as absent."""
        fields = CACHE.read(self._path(kernel, device))
        if fields.pop("digest", None) != json_digest(fields):
            return None
        fields["best"] = base64.b64decode(fields["best"])
        return Record(**fields)

    def save(self, record: Record) -> None:
        """A search may have taken hours, so losing it is an error."""
        fields = asdict(record) | {"best": base64.b64encode(record.best).decode()}
        path = self._path(record.kernel, record.device)
        try:
            CACHE.write(path, {"digest": json_digest(fields), **fields})
        except OSError as error:
            raise GassError(f"cannot store the search in {self.folder}: {error.strerror}") from None

    def _path(self, kernel: str, device: str) -> Path:
        return self.folder / f"{json_digest([kernel, device])}.json"
