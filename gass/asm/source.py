"""Lines of assembly that remember where they came from, so that an error can point at its cause."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from gass.errors import CompileError
from gass.frontend.encoding import decode

STRING: Final = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT: Final = re.compile(rf"{STRING}|//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)


class AssemblyError(CompileError):
    """Its message starts with the file, the line and the column."""


@dataclass(frozen=True, slots=True)
class Line:
    file: str
    number: int
    text: str
    columns: Sequence[int] | None = None
    """Once the text has been rewritten: where each character, and the end, stood in the file."""

    @property
    def start(self) -> int:
        return len(self.text) - len(self.text.lstrip())

    def place(self, at: int | None = None) -> str:
        """`file:line:column` for an index into the text; by default, for its first word."""
        index = min(self.start if at is None else at, len(self.text))
        return f"{self.file}:{self.number}:{(self.columns[index] if self.columns else index) + 1}"

    def error(self, message: str, at: int | None = None) -> AssemblyError:
        return AssemblyError(f"{self.place(at)}: {message}")

    def rewritten(
        self, pattern: re.Pattern[str], change: Callable[[re.Match[str]], tuple[str, int] | None]
    ) -> Line:
        """`change` gives, for a match, None or the new text and the index up to which it stands."""
        old = self.columns or range(len(self.text) + 1)
        pieces: list[str] = []
        columns: list[int] = []
        done = 0
        for match in pattern.finditer(self.text):
            if match.start() >= done and (changed := change(match)):
                text, end = changed
                pieces += self.text[done : match.start()], text
                columns += (*old[done : match.start()], *[old[match.start()]] * len(text))
                done = end
        if not pieces:
            return self
        text = "".join(pieces) + self.text[done:]
        return Line(self.file, self.number, text, [*columns, *old[done:]])

    def closing(self, at: int) -> int:
        """The index of the bracket that closes the one at `at`."""
        opener = self.text[at]
        closer, depth = {"(": ")", "[": "]"}[opener], 0
        for index in range(at, len(self.text)):
            depth += (self.text[index] == opener) - (self.text[index] == closer)
            if not depth:
                return index
        raise self.error(f"this '{opener}' is never closed", at)


def read_lines(path: Path) -> list[Line]:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise CompileError(f"{path} is not assembly: it is a binary file")
    return split_lines(text, str(path))


def split_lines(text: str, file: str) -> list[Line]:
    """The lines that hold more than comments. Comments become spaces, so columns stay put."""
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))

    def blank(match: re.Match[str]) -> str:
        if match[1] == "":
            before = text[: match.start()].split("\n")
            line = Line(file, len(before), before[-1])
            raise line.error("this comment is never closed", len(line.text))
        return match[0] if match[0].startswith('"') else re.sub(".", " ", match[0])

    lines = (line.rstrip() for line in _COMMENT.sub(blank, text).split("\n"))
    return [Line(file, number, line) for number, line in enumerate(lines, 1) if line]
