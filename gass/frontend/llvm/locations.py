"""Source locations, from the debug metadata of a module as LLVM prints it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from typing import Final

from gass.frontend.llvm.syntax import unescaped
from gass.isa.attributes import NO_NOTES, Notes
from gass.isa.location import Location

_FIELD: Final = re.compile(r'(\w+): ("[^"]*"|!?\w+)')


class Locations:
    """Reads each node once. `text_of` gives a node's text by its name, such as `!7`."""

    def __init__(self, text_of: Callable[[str], str]) -> None:
        self._text_of = text_of
        self._locations: dict[str, Location] = {}
        self._files: dict[str, str] = {}
        self._notes: dict[str | None, Notes] = {None: NO_NOTES}

    def notes(self, node: str | None) -> Notes:
        """The attributes of an instruction whose `!dbg` is this DILocation, if it has one."""
        if node and node not in self._notes:
            self._notes[node] = self._location(node).notes()
        return self._notes[node]

    def _location(self, node: str) -> Location:
        unread, caller = [], node
        while caller and caller not in self._locations:
            unread.append((caller, fields := self._fields(caller)))
            caller = fields.get("inlinedAt", "")
        for name, fields in reversed(unread):
            self._locations[name] = Location(
                self._file(fields.get("scope", "")),
                int(fields.get("line", 0)),
                int(fields.get("column", 0)),
                self._locations.get(fields.get("inlinedAt", "")),
            )
        return self._locations[node]

    def _file(self, scope: str) -> str:
        """The path of the DIFile of a subprogram or a lexical block."""
        if scope not in self._files:
            file = self._fields(self._fields(scope).get("file", ""))
            parts = (unescaped(file.get(key, '""')) for key in ("directory", "filename"))
            self._files[scope] = posixpath.join(*parts).decode(errors="replace")
        return self._files[scope]

    def _fields(self, node: str) -> dict[str, str]:
        return dict(_FIELD.findall(self._text_of(node))) if node.startswith("!") else {}
