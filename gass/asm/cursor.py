"""Reading the operands of a directive, and the notes after an instruction."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Final, TypeVar

from gass.asm.source import STRING, AssemblyError, Line
from gass.asm.spelling import SYMBOL
from gass.isa.cursor import Cursor

T = TypeVar("T")

INTEGER: Final = r"-?(?:0[xX][0-9a-fA-F]{1,32}|[0-9]{1,39})\b"


class LineCursor(Cursor):
    """Its errors name the file and the line."""

    def __init__(self, line: Line, at: int = 0) -> None:
        super().__init__(line.text, at)
        self.line = line

    def error(self, message: str) -> AssemblyError:
        return self.line.error(message, self.last)

    def finished(self) -> bool:
        return self.at >= len(self.line.text)

    def finish(self) -> None:
        if unexpected := self.take(r"\S+"):
            raise self.error(f"unexpected '{unexpected}'")

    def integer(self, least: int, most: int) -> int:
        text = self.expect(INTEGER, "an integer")
        value = int(text, 16 if "x" in text.lower() else 10)
        if not least <= value <= most:
            raise self.error(f"{text} is not between {least} and {most}")
        return value

    def symbol(self) -> str:
        if not (quoted := self.take(STRING)):
            return self.expect(SYMBOL.pattern, "a name")
        try:
            name = str(json.loads(quoted))
            if name.encode() and "\0" not in name:
                return name
        except ValueError:
            pass
        raise self.error("this is not a valid name")

    def several(self, read: Callable[[], T]) -> list[T]:
        """One or more items, with commas between."""
        items = [read()]
        while self.take(","):
            items.append(read())
        return items

    def keys(self, allowed: Sequence[str], flags: Sequence[str] = ()) -> Iterator[str]:
        """The key of each `key=value` up to the line's end. The caller reads the value."""
        seen = set()
        while not self.finished():
            key = self.take(r"\w+")
            if key not in allowed and key not in flags:
                if not key:
                    self.take("")
                choices = ", ".join((*(f"{name}=" for name in allowed), *flags))
                raise self.error(f"expected one of {choices}")
            if key in seen:
                raise self.error(f"{key} is given twice")
            seen.add(key)
            if key not in flags:
                self.expect("=", "'='")
            yield key

    def options(self, **ranges: tuple[int, int]) -> dict[str, int]:
        """Integer options, each within its range. An alignment is a power of two."""
        options = {}
        for key in self.keys(list(ranges)):
            options[key] = self.integer(*ranges[key])
            if key == "align" and options[key].bit_count() != 1:
                raise self.error("an alignment must be a power of two")
        return options
