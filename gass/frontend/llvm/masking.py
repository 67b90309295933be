"""LLVM text in a form that patterns can search and edit.

A string, a quoted name or a comment may hold anything, even what looks like an instruction. So
each string is replaced by its number, as in `@"0" = constant [3 x i8] c"1"`, and comments go.
"""

from __future__ import annotations

import re
from typing import Final

NAME: Final = r'(?:"[^"]*"|[-\w.$]+)'
"""What follows a sigil, in masked text or not."""

_OPAQUE = re.compile(r'("[^"]*"|;[^\n]*|/\*.*?\*/)', re.DOTALL)
_NUMBERED = re.compile(r'"(\d+)"')


class Mask:
    """Equal strings get equal numbers, in every text that one mask hides."""

    def __init__(self) -> None:
        self._numbers: dict[str, str] = {}
        self._strings: list[str] = []

    def hide(self, text: str) -> str:
        pieces = _OPAQUE.split(text)
        hidden = {found: self._hidden(found) for found in dict.fromkeys(pieces[1::2])}
        pieces[1::2] = map(hidden.__getitem__, pieces[1::2])
        return "".join(pieces)

    def _hidden(self, found: str) -> str:
        if found[0] == '"':
            return self.quote(found[1:-1])
        return "" if found[0] == ";" else re.sub(".", " ", found)  # what follows keeps its place

    def quote(self, string: str) -> str:
        """What stands for a string in masked text."""
        if string not in self._numbers:
            self._numbers[string] = f'"{len(self._strings)}"'
            self._strings.append(string)
        return self._numbers[string]

    def unquote(self, word: str) -> str:
        """The string that a word stands for. Any other word stands for itself."""
        return self._strings[int(word[1:-1])] if word[:1] == '"' else word

    def restore(self, code: str) -> str:
        pieces = _NUMBERED.split(code)
        pieces[1::2] = [self._strings[int(number)] for number in pieces[1::2]]
        return '"'.join(pieces)
