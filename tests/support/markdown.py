"""The code blocks of a page under docs/, and output held against what the page shows."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def page(name):
    return (ROOT / "docs" / name).read_text()


def code_blocks(name):
    """(language, text) pairs, in order."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page(name))


def assert_shows(shown, output):
    """`...` stands for any lines, or for the rest of a line. Figures and spacing may differ."""

    def line_pattern(line):
        if line == "...":
            return r"(?:.*\n)*"
        pieces = re.split(r"(\.\.\.|(?<![\w])\d+(?:\.\d+)?\b|(?<=\bL)\d+| +)", line.strip())
        wild = {".": ".*", " ": " +"}
        return " *{}\n".format(
            "".join(
                wild.get(piece[0], r"[\d.]+") if at % 2 else re.escape(piece)
                for at, piece in enumerate(pieces)
            )
        )

    assert re.fullmatch("".join(map(line_pattern, shown.splitlines())), output), output
