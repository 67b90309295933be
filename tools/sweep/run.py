"""Cuts the sweep into tasks, runs them, and counts."""

from __future__ import annotations

import multiprocessing
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Final

from tools.sweep.compare import Difference, Sweep, accepted
from tools.sweep.explained import Explanation, explanation
from tools.sweep.forms import Form
from tools.sweep.syntax import candidates

_CANDIDATES_A_TASK: Final = 1000
_FORMS_A_KERNEL: Final = 32

_Task = tuple[str, list[Form]]


@dataclass
class Outcome:
    forms: Counter[str] = field(default_factory=Counter)
    """How many exist, by section."""
    explained: dict[Explanation, set[str]] = field(default_factory=lambda: defaultdict(set))
    unexplained: list[Difference] = field(default_factory=list)


def _tasks(sections: Sequence[str], pattern: str, most: int | None, seed: int) -> Iterator[_Task]:
    for section in sections:
        forms = [form for form in candidates(section) if re.search(pattern, form.text)]
        if most is not None and most < len(forms):
            kept = sorted(random.Random(seed).sample(range(len(forms)), most))
            forms = [forms[at] for at in kept]
        for start in range(0, len(forms), _CANDIDATES_A_TASK):
            yield section, forms[start : start + _CANDIDATES_A_TASK]


def _check(sweep: Sweep, task: _Task) -> tuple[str, int, list[Difference]]:
    section, forms = task[0], accepted(sweep.arch, task[1])
    batches = (forms[at : at + _FORMS_A_KERNEL] for at in range(0, len(forms), _FORMS_A_KERNEL))
    return section, len(forms), [found for batch in batches for found in sweep.check(batch)]


def run(
    sweep: Sweep, sections: Sequence[str], pattern: str = "", most: int | None = None, jobs: int = 1
) -> Outcome:
    """`pattern` picks forms, and `most` takes a random sample of each section's candidates.

    Unexplained differences are printed as they are found.
    """
    outcome, tasks = Outcome(), _tasks(sections, pattern, most, sweep.seed)
    with multiprocessing.Pool(jobs) if jobs > 1 else nullcontext() as pool:
        for section, count, found in (pool.imap if pool else map)(partial(_check, sweep), tasks):
            outcome.forms[section] += count
            for difference in found:
                if reason := explanation(difference):
                    outcome.explained[reason].add(difference.form)
                else:
                    outcome.unexplained.append(difference)
                    print(difference, flush=True)
    return outcome
