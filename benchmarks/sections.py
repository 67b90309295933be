"""The parts of a page that are written from records: each lies between two markers."""

import re

_SECTION = re.compile(r"(<!-- begin (\w+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)


def fill(page, texts):
    """Replace each section that `texts` names, and leave the rest of the page alone."""
    old = page.read_text()
    if missing := set(texts) - {match[2] for match in _SECTION.finditer(old)}:
        raise ValueError(f"{page} has no section named {', '.join(sorted(missing))}")

    def filled(match):
        return (
            f"{match[1]}{texts[match[2]].rstrip()}\n{match[3]}" if match[2] in texts else match[0]
        )

    page.write_text(_SECTION.sub(filled, old))
