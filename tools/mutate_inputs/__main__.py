"""python -m tools.mutate_inputs [--count N] [--first N] [--kind KIND] [--keep FOLDER]"""

from __future__ import annotations

import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Final

import click

from tools.mutate_inputs.trial import GOOD_OUTCOMES, KINDS, judge, mutant

_MEMORY_BYTES: Final = 4 << 30


@click.command()
@click.option("--count", default=20_000, help="How many mutants, of all kinds together.")
@click.option("--first", default=0, help="The number, and so the seed, of the first.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), default=KINDS)
@click.option("--keep", type=click.Path(path_type=Path), help="Save the failing mutants here.")
def main(count: int, first: int, kinds: tuple[str, ...], keep: Path | None) -> None:
    """Give gass damaged inputs. Prints each distinct failure once, and then a tally."""
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    tallies: dict[str, Counter[str]] = {kind: Counter() for kind in kinds}
    failures = set()
    with tempfile.TemporaryDirectory() as folder:
        for number in range(first, first + count):
            kind = kinds[number % len(kinds)]
            path = Path(folder, f"mutant.{kind}")
            path.write_bytes(mutant(kind, number))
            verdict = judge(path)
            tallies[kind][verdict.outcome] += 1
            if verdict.outcome not in GOOD_OUTCOMES and verdict not in failures:
                failures.add(verdict)
                print(f"{number}.{kind}: {verdict.outcome}: {verdict.detail[:200]}", flush=True)
                if keep:
                    keep.mkdir(parents=True, exist_ok=True)
                    (keep / f"{number}.{kind}").write_bytes(path.read_bytes())
    for kind, tally in tallies.items():
        print(f"{kind}: {', '.join(f'{n} {outcome}' for outcome, n in tally.most_common())}")
    sys.exit(bool(failures))


main()
