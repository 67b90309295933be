"""Caches on disk: folders of JSON files, each of which carries its format's version."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs.unix import Unix

from gass.storage import write_atomically


@dataclass(frozen=True)
class DiskCache:
    name: str
    """Of its folder, within gass's part of the user's cache."""
    variable: str
    """The environment variable that gives it another folder."""
    version: int

    @property
    def folder(self) -> Path:
        """By the XDG rules on every system, so that one description holds for all."""
        return Path(os.environ.get(self.variable) or Unix("gass").user_cache_path / self.name)

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def read(self, path: Path) -> dict[str, Any]:
        """A file's fields. It has none if it is missing, damaged or of another version."""
        try:
            fields = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError):
            return {}
        current = isinstance(fields, dict) and fields.pop("version", None) == self.version
        return fields if current else {}

    def write(self, path: Path, fields: Mapping[str, object]) -> None:
        """Raises `OSError`: the caller knows whether the loss matters."""
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, f"{json.dumps({'version': self.version, **fields})}\n".encode())


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def json_digest(value: object) -> str:
    """For a key, or for the checksum that tells an entry is as it was written."""
    return digest(json.dumps(value, sort_keys=True).encode())
