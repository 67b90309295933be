"""Tables in Markdown."""


def row(cells):
    return f"| {' | '.join(map(str, cells))} |"


def table(heads, rows):
    """The first column names each row. The others are set flush right."""
    return "\n".join(map(row, [heads, ["---", *["---:"] * (len(heads) - 1)], *rows]))


def folded(text):
    return f"<details><summary>Every case</summary>\n\n{text}\n\n</details>"
