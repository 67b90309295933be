"""Write the pages of docs/results, whole, from the records alone."""

from pathlib import Path

from benchmarks import performance_tables as performance
from benchmarks import records, tile_tables
from benchmarks.markdown import table

RESULTS = Path(__file__).parents[1] / "docs" / "results"
_PREFACE = """# {title}

`python -m benchmarks --page-only` writes this page from the records in `benchmarks/results/`.
[The benchmarks' manual](../internals/benchmarks.md#{anchor}) says how they are measured."""


def _plain(record, _):
    """A record that is already a table."""
    yield record["caption"]
    yield table(record["heads"], [row for rows in record["cases"].values() for row in rows])


# Each page's title, its part of the manual, and its sections: a heading, a record and its writer.
_PAGES = {
    "performance": (
        "Performance",
        "the-corpus-beside-ptxas",
        [
            ("Run time", "run_time", performance.run_time),
            ("Beside cuBLAS and cuDNN", "libraries", performance.libraries),
            ("What the passes gain", "ablation", performance.ablation),
            ("The timing model", "calibration", performance.timing_model),
            ("Code size, registers and spills", "static", performance.static),
            ("Compile time", "compile_time", performance.compile_time),
            ("Compiling CUB", "cub", _plain),
        ],
    ),
    "tile": (
        "Performance of matmul and attention",
        "matmul-and-attention",
        [
            ("Matmul", "matmul", tile_tables.matmul),
            ("Attention", "attention", tile_tables.attention),
        ],
    ),
    "tuning": (
        "What tuning gains",
        "tuning",
        [
            ("-O3 beside -O2", "tuning_levels", _plain),
            ("ptxas's cubins, tuned by the model", "tuning_cubins", _plain),
            ("Tuned by measurement", "tuning_tuned", _plain),
            ("The search's rate", "tuning_rate", _plain),
            ("Beside SIP's move", "tuning_moves", _plain),
        ],
    ),
    "scaling": (
        "How compile time grows",
        "scaling",
        [("Ten times the input", "scaling", _plain)],
    ),
}


def write(folder=records.KEPT, pages=RESULTS):
    """From the records in `folder`. Gives the paths that it wrote."""
    texts = {}
    for name, (title, anchor, sections) in _PAGES.items():
        paragraphs = [_PREFACE.format(title=title, anchor=anchor)]
        for heading, part, writer in sections:
            record = records.read(folder, part)
            paragraphs += [
                f"## {heading}",
                *(writer(record, folder) if record else ["Not measured."]),
            ]
        texts[pages / f"{name}.md"] = "\n\n".join(paragraphs) + "\n"
    if (record := records.read(folder, "run_time")) and (chart := performance.chart(record)):
        texts[pages / "performance.svg"] = chart
    for path, text in texts.items():
        path.write_text(text)
    return list(texts)


def publish(part, caption, heads, cases):
    """Keep a table, given each case's rows, as that part's record, and rewrite the pages."""
    record = records.Record(records.KEPT, part, caption=caption, heads=heads)
    for case, rows in cases.items():
        record.add(case, rows)
    write()
