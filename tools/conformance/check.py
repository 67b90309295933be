"""A recording's verdict: forms against the simulator, and each pair against itself far apart."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Final

import numpy as np
from numpy.typing import NDArray

import gass
from gass.sim.floats import BF16, F16, F32, Format
from gass.sim.ops.approximate import FUNCTIONS, Function
from tools.conformance.distances import Pair
from tools.conformance.forms import ELSEWHERE
from tools.conformance.runner import launch_one
from tools.conformance.suite import FormCase, PairCase, Recording, Suite
from tools.conformance.values import Words

Flags = NDArray[np.bool_]

# The errors that the PTX manual allows the functions of 16-bit numbers.
_NARROW_FUNCTIONS: Final = {
    "MUFU.EX2.F16": (F16, Function(np.exp2, relative=2**-9.9)),
    "MUFU.TANH.F16": (F16, Function(np.tanh, absolute=2**-10.987)),
    "MUFU.EX2.BF16": (BF16, Function(np.exp2, relative=2**-7)),
    "MUFU.TANH.BF16": (BF16, Function(np.tanh, absolute=2**-8)),
}
_HIGH_WORD: Final = Format(11, 20)


@dataclass
class Cell:
    """What the pairs of one cell of a latency table showed."""

    distance: int = 0
    holds: bool = True
    least: int = 0
    """The least distance from which all were right. 0 if no shorter one may be tried."""
    telling: bool = False
    """Whether the opposite order gave another result."""


@dataclass
class Report:
    failures: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)
    cells: dict[tuple[str, str], Cell] = field(default_factory=lambda: defaultdict(Cell))

    def cell_lines(self) -> list[str]:
        return [
            f"{table}, {name}: {cell.distance} in the table, "
            + (f"right from {cell.least}" if cell.least else "nothing shorter tried")
            for (table, name), cell in sorted(self.cells.items())
            if cell.telling
        ]


def _within_error(name: str, got: Words, rounded: Words) -> Flags:
    """Whether an approximation is as near to the correctly rounded result as its error allows."""
    kind, function = _NARROW_FUNCTIONS.get(name) or (F32, FUNCTIONS[name.split(".")[1]])
    with np.errstate(all="ignore"):
        if name.endswith("64H"):
            kind = _HIGH_WORD
            x, y = ((w.astype(np.uint64) << np.uint64(32)).view(np.float64) for w in (got, rounded))
        else:
            x, y = (kind.decode(w.astype(f"u{kind.width // 8}")) for w in (got, rounded))
        step = kind.spacing(y)
        bound = np.maximum(function.relative * np.abs(y), function.ulps * step)
        bound = np.maximum(bound, function.absolute) + step / 2
        same_above = (got ^ rounded).astype(np.uint64) >> np.uint64(kind.width) == 0
        return np.asarray(np.isfinite(y) & (x != y) & (np.abs(x - y) <= bound) & same_above)


def differences(case: FormCase, got: Words, simulated: Words) -> Flags:
    """The threads whose results are wrong."""
    got, simulated = got[case.rows], simulated[case.rows]
    wrong, name = got != simulated, case.form.partition(" ")[0]
    if name.startswith("MUFU"):
        wrong &= ~_within_error(name, got, simulated)
    return np.asarray(wrong.any(axis=0))


def describe(case: FormCase, pool: Words, got: Words, simulated: Words, thread: int) -> str:
    sources = " ".join(f"{reg}={pool[column, thread]:08x}" for reg, column in case.columns.items())
    ours, theirs = (" ".join(f"{w:08x}" for w in o[case.rows, thread]) for o in (simulated, got))
    return f"{sources} gives {theirs}, and the simulator {ours}"


def _check_forms(suite: Suite, outputs: dict[str, Words], report: Report) -> None:
    cases = defaultdict(list)
    for case in suite.forms:
        cases[case.launch].append(case)
    verdicts: dict[bool, dict[str, bool]] = {True: {}, False: {}}
    for launch in suite.launches:
        if launch.name not in cases or (got := outputs.get(launch.name)) is None:
            continue
        try:
            simulated = launch_one(suite, launch, "sim")
        except gass.LaunchError as error:
            report.failures.append(f"{launch.name}, in the simulator: {error}")
            continue
        for case in cases[launch.name]:
            wrong, known = np.flatnonzero(differences(case, got, simulated)), verdicts[case.emitted]
            known[case.form] = known.get(case.form, True) and not len(wrong)
            if len(wrong):
                example = describe(case, suite.pools[launch.pool], got, simulated, wrong[0])
                report.failures.append(f"{launch.name}: {case.text}: {len(wrong)} wrong: {example}")
    for emitted, known in verdicts.items():
        source = "emitted" if emitted else "table"
        report.summary.append(f"{source} forms: {sum(known.values())} of {len(known)} agree")


def _least_right(pair: Pair, rows: Words) -> int:
    """The distance down to which every one was right. One more than the table's if none was."""
    least = pair.distance + 1
    for distance, row in zip(pair.distances()[2:], rows[2:], strict=True):
        if not np.array_equal(row, rows[0]):
            break
        least = distance
    return least


def _check_pair(case: PairCase, output: Words, report: Report) -> None:
    pair, rows = case.pair, output[case.rows]
    cell, least = report.cells[pair.table, pair.cell], _least_right(pair, rows)
    cell.distance = pair.distance
    cell.telling |= not np.array_equal(rows[0], rows[1])
    if pair.on_data:
        cell.least = max(cell.least, least)
    if least > pair.distance:
        cell.holds = False
        report.failures.append(
            f"{pair.table}, {pair.cell}: `{pair.second}` is wrong {pair.distance} cycles after"
            f" `{pair.first}`, with {output.shape[1]} threads"
        )


def _check_pairs(suite: Suite, outputs: dict[str, Words], report: Report) -> None:
    for launch in suite.launches:
        for case in suite.pairs if launch.name in outputs else ():
            if case.kernel == launch.kernel:
                _check_pair(case, outputs[launch.name], report)
    for table in dict.fromkeys(table for table, _ in report.cells):
        cells = [cell for (of, _), cell in report.cells.items() if of == table]
        telling = [cell for cell in cells if cell.telling]
        held = sum(cell.holds for cell in telling)
        report.summary.append(
            f"{table}: {held} of {len(telling)} cells hold,"
            f" of which {sum(cell.least > 1 for cell in telling)} fail at a shorter distance;"
            f" {len(cells) - len(telling)} more could not tell"
        )


def _unprobed(suite: Suite) -> list[str]:
    places = {op: place for place, ops in ELSEWHERE.items() for op in ops.split()}
    found = defaultdict(list)
    for form in suite.unprobed:
        op = re.split("[. ]", form)[0]
        found[places.get(op, "no test")].append(op if op in places else f"`{form}`")
    return [
        f"{len(names)} emitted forms are left to {place}: {' '.join(dict.fromkeys(names))}"
        for place, names in found.items()
    ]


def check(suite: Suite, recording: Recording, only: str = "") -> Report:
    if recording.suite != suite.digest():
        raise gass.GassError("the recording is of other kernels")
    outputs = {name: out for name, out in recording.outputs.items() if re.search(only, name)}
    report = Report([f"{name}: {reason}" for name, reason in recording.failures.items()])
    report.summary.append(f"device: {recording.device}")
    _check_forms(suite, outputs, report)
    report.summary += _unprobed(suite)
    _check_pairs(suite, outputs, report)
    return report
