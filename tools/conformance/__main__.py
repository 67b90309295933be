"""Check the simulator and the latency tables against a GPU. The exit status is 1 on a failure."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from tools.conformance import runner
from tools.conformance.suite import Recording, Suite, build

_folder = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("build")
@_folder
@click.option("--seed", default=0, help="Fixes the operands, and which spellings are varied.")
@click.option("--fuzzed", default=200, help="How many of the fuzzer's kernels to take forms from.")
@click.option("--every", default=1, help="Keep one in so many of the table's forms and pairs.")
@click.option(
    "--cubins",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Take the emitted forms from the cubins in this folder, and compile nothing.",
)
@click.option("--table", is_flag=True, help="Add the table's forms. Some of them fault on a GPU.")
def build_folder(
    folder: Path, seed: int, fuzzed: int, every: int, cubins: Path | None, table: bool
) -> None:
    """Write the kernels and their inputs, once nvdisasm has decoded them."""
    from tools.conformance import census

    given = map(Path.read_bytes, sorted(cubins.glob("*.cubin"))) if cubins else None
    suite = build(census.examples(given or census.compiled(fuzzed)), seed, every, table)
    suite.save(folder)
    print(f"{len(suite.forms)} forms and {len(suite.pairs)} pairs in {len(suite.cubins)} kernels")


@main.command()
@_folder
@_file
@click.option("--device", type=click.Choice(["gpu", "sim"]), default="gpu")
@click.option("--seconds", default=600.0, help="Stop launching after this long.")
def run(folder: Path, file: Path, device: str, seconds: float) -> None:
    """Launch every kernel, and record the outputs in FILE."""
    recording = runner.run(Suite.load(folder), device, seconds)
    recording.save(file)
    for name, reason in recording.failures.items():
        print(f"{name}: {reason}")
    print(f"{len(recording.outputs)} launches recorded, {len(recording.failures)} failed")
    sys.exit(bool(recording.failures))


@main.command("check")
@_folder
@_file
@click.option("--only", default="", help="Check the launches whose names match this pattern.")
@click.option("--distances", is_flag=True, help="List the least distance that worked in each cell.")
def check_file(folder: Path, file: Path, only: str, distances: bool) -> None:
    """Compare the outputs in FILE with the simulator's, and say what was covered."""
    from tools.conformance.check import check

    report = check(Suite.load(folder), Recording.load(file), only)
    print("\n".join([*report.failures, *report.cell_lines() * distances, *report.summary]))
    sys.exit(bool(report.failures))


if __name__ == "__main__":
    main()
