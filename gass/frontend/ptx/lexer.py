"""PTX's tokens.

Tokens are bare strings. Only an error needs a position, and finds it by scanning again.
"""

from __future__ import annotations

import re
from itertools import islice
from typing import Final

from gass.errors import SourceError
from gass.limits import DIGITS

END: Final = "the end of the text"

# The C preprocessor's line markers count as comments. ptxas takes none of its other lines.
_COMMENT = re.compile(
    r'"[^"]*"|(//.*|/\*(?s:.*?)\*/|#[ \t]*(?:line)?[ \t]*\d+[ \t]+"[^"\n]*"[ \t\d]*)'
)
_LONG_NUMBER = re.compile(rf"(?<![0-9a-fA-F])[0-9a-fA-F]{{{DIGITS + 1}}}")
_TOKEN = re.compile(
    r"""\s*+(
          [,;\[\]{}()]
        | [A-Za-z_$%][\w$]*+(?:\.\w++(?:::\w++)*+)*+  # a name, or an opcode with its modifiers
        | \.section\s*\.\w+\s*\{[^}]*\}               # debug data
        | 0[xXfFdDbB][0-9A-Fa-f]+U? | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?
        | \.\w+(?:::\w+)* | "[^"]*" | << | >> | [<>=!]= | && | \|\| | \S)""",
    re.VERBOSE,
)


def is_name(token: str) -> bool:
    return (token[0].isalpha() or token[0] in "_$%") and token is not END and token != "WARP_SZ"


def is_directive(token: str) -> bool:
    """Or a modifier, a type or a selector: they look the same."""
    return token[0] == "." and token[1:2].isalpha()


def _blanked(match: re.Match[str]) -> str:
    """A string as it is, or a comment as spaces, so that all else keeps its line and column."""
    if not (comment := match[1]):
        return match[0]
    return re.sub(".", " ", comment) if "\n" in comment else " " * len(comment)


class Tokens:
    """A cursor on one source: `at` is the index of the next of its `words`."""

    def __init__(self, text: str, source: int = 0) -> None:
        self.source = source
        self._text = _COMMENT.sub(_blanked, text).rstrip()
        self.words: list[str] = [*_TOKEN.findall(self._text), END, END]
        self.at = 0
        if max(map(len, self.words)) > DIGITS:
            for at, token in enumerate(self.words):
                if _LONG_NUMBER.search(token):
                    raise self.error(f"a number may have at most {DIGITS} digits", at)

    def error(self, message: str, token: int | None = None) -> SourceError:
        """An error at a token: by default, the last one taken."""
        index = max(self.at - 1, 0) if token is None else token
        found = next(islice(_TOKEN.finditer(self._text), index, None), None)
        offset = found.start(1) if found else len(self._text)
        line, column = self._text.count("\n", 0, offset), offset - self._text.rfind("\n", 0, offset)
        return SourceError(message, self.source, line + 1, column)

    def peek(self) -> str:
        return self.words[self.at]

    def peek_second(self) -> str:
        return self.words[self.at + 1]

    def next(self) -> str:
        token = self.words[self.at]
        if token is END:
            raise self.error("the text ends too soon", self.at)
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.words[self.at] == token
        self.at += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(f"'{token}'")

    def unexpected(self, wanted: str) -> SourceError:
        found = self.peek()
        return self.error(f"expected {wanted}, not {END if found is END else repr(found)}", self.at)

    def name(self) -> str:
        if not is_name(name := self.words[self.at]):
            raise self.unexpected("a name")
        self.at += 1
        return name

    def dotted_name(self) -> str:
        """A name with its modifiers or selectors. White space may come before each."""
        name = self.name()
        while self.words[self.at][0] == "." and is_directive(self.words[self.at]):
            name += self.next()
        return name

    def string(self) -> str:
        if self.peek()[0] != '"' or len(self.peek()) < 2:
            raise self.unexpected("a string")
        return self.next()[1:-1]
