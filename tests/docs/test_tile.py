"""The examples in docs/reference/tile.md run, and the page lists the passes that there are."""

import re
from pathlib import Path

import numpy as np

from gass import tile
from gass.tile.lower.passes import PASSES
from tests.support.markdown import code_blocks
from tests.support.tiles import executed

BLOCKS = code_blocks("reference/tile.md")
PAGE = Path(__file__).parents[2] / "docs" / "reference/tile.md"


def test_the_python_example():
    exec(next(text for language, text in BLOCKS if language == "python"), {})


def test_the_text_form():
    program = tile.parse(next(text for _, text in BLOCKS if text.startswith("tile 1")))
    found = executed(program, "sm_86")
    np.testing.assert_array_equal(found["y"], 2 * found["x"])


def test_the_table_of_passes():
    rows = re.findall(r"^\| `([a-z-]+)`( \(needed\))? \|", PAGE.read_text(), re.MULTILINE)
    assert [(name, not needed) for name, needed in rows] == [
        (name, step.optional) for name, step in PASSES.items()
    ]
