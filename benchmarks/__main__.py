"""Run the benchmarks, then write the results pages from their records."""

import argparse
import sys
from pathlib import Path

import pytest

from benchmarks import pages, records

PARTS = ("run_time", "libraries", "calibration", "ablation", "static", "compile_time")


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog="Other options go to pytest."
    )
    parser.add_argument("--parts", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--results", type=Path, default=records.KEPT, help="the records' folder")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--page-only", action="store_true", help="measure nothing")
    only.add_argument("--no-page", action="store_true", help="write the records alone")
    options, rest = parser.parse_known_args()
    parts = options.parts.split(",")
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")

    status = 0
    if not options.page_only:
        files = [str(Path(__file__).with_name(f"test_{part}.py")) for part in parts]
        quiet = ["-q", "-rs", "--tb=line", "--benchmark-columns=median,iqr,rounds"]
        status = pytest.main([*files, f"--results={options.results}", *quiet, *rest])
    if not options.no_page:
        print(*(f"wrote {path}" for path in pages.write(options.results)), sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
