"""Where in the source an instruction came from.

A location is stored in the instruction's attributes, so whatever takes over the notes takes over
the location. Code that stands for an instruction starts from `Instr.location_notes()`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Final

from gass.isa.attributes import COLUMN, FILE, INLINED_FROM, LINE, NO_NOTES, Notes

_KEYS: Final = frozenset({LINE.key, COLUMN.key, FILE.key, INLINED_FROM.key})
_FRAME: Final = re.compile(r"(.*?):(\d{1,18}):(\d{1,18})(?: @ |$)", re.ASCII | re.DOTALL)


@dataclass(frozen=True)
class Location:
    """LLVM's DILocation. An unknown file is empty, and an unknown line or column is 0."""

    file: str
    line: int
    column: int = 0
    inlined_at: Location | None = None
    """The call through which this code was inlined."""

    def notes(self) -> Notes:
        """The attributes that say this, for any number of instructions to share."""
        call, inlined = self, []
        while call.inlined_at is not None:
            inlined.append(f"{call.file}:{call.line}:{call.column}")
            call = call.inlined_at
        notes: Notes = {
            LINE.key: call.line,
            COLUMN.key: call.column,
            FILE.key: call.file,
            INLINED_FROM.key: " @ ".join(inlined),
        }
        return {key: value for key, value in notes.items() if value} or NO_NOTES


def location_in(notes: Notes) -> Location | None:
    """The inverse of `Location.notes`."""
    if _KEYS.isdisjoint(notes):
        return None
    location = Location(FILE.get(notes) or "", LINE.get(notes) or 0, COLUMN.get(notes) or 0)
    frames: list[tuple[str, str, str]] = _FRAME.findall(INLINED_FROM.get(notes) or "")
    for file, line, column in reversed(frames):
        location = Location(file, int(line), int(column), location)
    return location


def only_location(notes: Notes) -> Notes:
    if _KEYS.issuperset(notes):
        return notes
    return {key: value for key, value in notes.items() if key in _KEYS} or NO_NOTES
