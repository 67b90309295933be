"""A place in one line of SASS text, from which tokens are taken by regular expression."""

from __future__ import annotations

import re
from functools import cache

from gass.errors import CompileError


class ParseError(CompileError):
    """Text that spells no instruction. `column` counts from 1."""

    def __init__(self, reason: str, column: int) -> None:
        super().__init__(f"column {column}: {reason}")
        self.reason = reason
        self.column = column


@cache
def _token(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*({pattern})", re.ASCII)


class Cursor:
    def __init__(self, text: str, at: int = 0) -> None:
        self.text = text
        self.at = at
        self.last = at
        """Where the latest token starts, or where one was looked for."""

    def take(self, pattern: str) -> str:
        """Consume and return the next token if it matches, and otherwise return ""."""
        found = _token(pattern).match(self.text, self.at)
        if not found:
            return ""
        self.last, self.at = found.span(1)
        return found[1]

    def expect(self, pattern: str, what: str) -> str:
        if token := self.take(pattern):
            return token
        self.take("")
        raise self.error(f"expected {what}")

    def error(self, message: str) -> CompileError:
        return ParseError(message, self.last + 1)
