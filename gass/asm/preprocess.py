"""Expand `.include`, `.set`, `.for` and `.if`, and put the values of constants into the text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from gass.asm.expressions import evaluate
from gass.asm.source import STRING, AssemblyError, Line, read_lines
from gass.errors import CompileError
from gass.limits import EXPANDED_LINES, INCLUDE_DEPTH

_DIRECTIVE: Final = re.compile(r"\s*\.(include|set|for|if|else|endfor|endif)\b(?![$.:])")
_OPERANDS: Final = {
    "include": (re.compile(rf"\s*({STRING})"), '.include "file"'),
    "set": (re.compile(r"\s+([A-Za-z_]\w*)\s*=(.+)"), ".set NAME = value"),
    "for": (re.compile(r"\s+([A-Za-z_]\w*)\s+in\s(.+?)\.\.(.+)"), ".for NAME in start..end"),
    "if": (re.compile(r"(.+)"), ".if condition"),
    **{name: (re.compile(""), f".{name}") for name in ("else", "endfor", "endif")},
}
_OPENERS: Final = {"else": ("if",), "endif": ("if", "else"), "endfor": ("for",)}
_SUBSTITUTED: Final = re.compile(rf"{STRING}|\$\(|(?<![\w.$])[A-Za-z_]\w*+(?![=\[]|\$(?!\())")


def preprocess(lines: list[Line], folder: Path, constants: dict[str, int]) -> Iterator[Line]:
    """`folder` is where the includes of `lines` are looked for.

    Lines are expanded as they are asked for, so the caller may add to `constants` on the way.
    """
    return _Preprocessor(constants, len(lines) + EXPANDED_LINES).file(lines, folder, 0)


def _directive(line: Line) -> tuple[str, re.Match[str]] | None:
    """The name and the operands of a directive that is this module's to expand."""
    if not (found := _DIRECTIVE.match(line.text)):
        return None
    pattern, usage = _OPERANDS[found[1]]
    if not (operands := pattern.fullmatch(line.text, found.end())):
        raise line.error(f"expected `{usage}`")
    return found[1], operands


def _pair_up(lines: Sequence[Line]) -> dict[int, int]:
    """For the index of each `.for`, `.if` and `.else`, the index of the line that ends its body."""
    ends: dict[int, int] = {}
    opened: list[tuple[str, int]] = []
    for index, line in enumerate(lines):
        name, _ = _directive(line) or ("", None)
        if name in _OPENERS:
            if not opened or opened[-1][0] not in _OPENERS[name]:
                raise line.error(f"this .{name} has no .{_OPENERS[name][0]}")
            ends[opened.pop()[1]] = index
        if name in ("for", "if", "else"):
            opened.append((name, index))
    if opened:
        name, index = opened[-1]
        raise lines[index].error(f"this .{name} has no {'.endfor' if name == 'for' else '.endif'}")
    return ends


class _Preprocessor:
    def __init__(self, constants: dict[str, int], budget: int) -> None:
        self.constants = constants
        self.budget = budget

    def file(self, lines: list[Line], folder: Path, depth: int) -> Iterator[Line]:
        ends = _pair_up(lines)
        loops: list[tuple[str, Iterator[int], int, int | None]] = []
        index = 0
        while index < len(lines):
            line = lines[index]
            self.budget -= 1
            if self.budget < 0:
                raise line.error(f"loops and includes expand to over {EXPANDED_LINES} lines")
            match _directive(line):
                case None:
                    yield self._substituted(line)
                case "include", operands:
                    yield from self._include(line, operands, folder, depth + 1)
                case "set", operands:
                    self.constants[operands[1]] = self._value(line, operands, 2)
                case "if", operands:
                    index = index if self._value(line, operands, 1) else ends[index]
                case "else", _:
                    index = ends[index]
                case "for", operands:
                    values = range(self._value(line, operands, 2), self._value(line, operands, 3))
                    name = operands[1]
                    loops.append((name, iter(values), index, self.constants.get(name)))
                    index = ends[index] - 1  # its .endfor starts every turn
                case "endfor", _:
                    name, rest, start, shadowed = loops[-1]
                    if (value := next(rest, None)) is not None:
                        index = start
                    else:
                        value = shadowed
                        loops.pop()
                    self.constants.pop(name, None)
                    self.constants |= {} if value is None else {name: value}
            index += 1

    def _value(self, line: Line, operands: re.Match[str], group: int) -> int:
        return evaluate(line, *operands.span(group), self.constants)

    def _include(
        self, line: Line, operands: re.Match[str], folder: Path, depth: int
    ) -> Iterator[Line]:
        at = operands.start(1)
        if depth > INCLUDE_DEPTH:
            raise line.error("includes nest too deeply: does a file include itself?", at)
        try:
            path = folder / json.loads(operands[1])
            if not path.is_file():
                raise CompileError(f"there is no file {path}")
            lines = read_lines(path)
        except AssemblyError:
            raise
        except (CompileError, OSError, ValueError) as error:
            raise line.error(f"cannot include {operands[1]}: {error}", at) from None
        return self.file(lines, path.parent, depth)

    def _substituted(self, line: Line) -> Line:
        def change(match: re.Match[str]) -> tuple[str, int] | None:
            if match[0] == "$(":
                end = line.closing(match.end() - 1)
                return str(evaluate(line, match.end(), end, self.constants)), end + 1
            if match[0] in self.constants:
                return str(self.constants[match[0]]), match.end()
            return None

        return line.rewritten(_SUBSTITUTED, change)
