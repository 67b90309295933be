"""Every link between pages leads somewhere, and so does every page that the source names."""

import re

import pytest

from tests.support.markdown import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
SOURCES = ("gass", "isa", "passes", "benchmarks", "tools", "examples")


def prose(path):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", path.read_text())


def links(path):
    """(file, anchor) pairs."""
    text = re.sub(r"``.*?``|`.*?`", "", prose(path))
    targets = [each.partition("#") for each in re.findall(r"\]\(([^)\s]+)\)", text)]
    return [
        ((path.parent / name).resolve() if name else path, anchor)
        for name, _, anchor in targets
        if "://" not in name
    ]


def anchors(path):
    titles = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_and_anchors_resolve(path):
    broken = [
        (target, anchor)
        for target, anchor in links(path)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(ROOT / "README.md")}
    assert set(PAGES) - listed == {ROOT / "README.md"}


def test_the_pages_that_the_source_names_exist():
    named = {
        name
        for folder in SOURCES
        for path in (ROOT / folder).rglob("*.py")
        for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
