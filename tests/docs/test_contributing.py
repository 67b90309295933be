"""The code that CONTRIBUTING.md quotes is the source's own."""

import re

from tests.support.markdown import ROOT


def test_each_excerpt_is_in_the_source():
    def squeezed(text):
        return "".join(text.split())

    paths = [path for top in ("gass", "isa", "passes") for path in (ROOT / top).rglob("*.py")]
    paths += (ROOT / "tests" / "passes").rglob("*.mir")
    source = squeezed("".join(path.read_text() for path in paths))
    excerpts = re.findall(
        r"(?s)```(?:python|text)\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text()
    )
    assert excerpts
    assert [excerpt for excerpt in excerpts if squeezed(excerpt) not in source] == []
