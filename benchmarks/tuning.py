"""What the search gains on a GPU. Each part prints a Markdown table.

    python -m benchmarks.tuning [OPTION]... [PART]...

levels   -O3 against -O2, on the whole corpus
cubins   ptxas's cubins, tuned by the model, against themselves, on the whole corpus
tuned    gass's tuned code against ptxas's, on the compute-bound cases
moves    SIP's move against all of gass's, at equal time, from ptxas's code and from gass's
rate     candidates screened and measured a second, on a small kernel

All builds are made first. Then new processes check each against its case's recorded result, and
time it. The exit status is 1 if any build could not be made, or is wrong.
"""

import argparse
import sys
import tempfile
from collections import defaultdict, deque
from pathlib import Path
from statistics import geometric_mean

from benchmarks.cases import describe_gpu
from benchmarks.searches import Build, BuildStore, speed
from gass.errors import GassError
from gass.runtime.child import Child, first_finished
from tools import corpus

SIP_CASES = ("triton_gemm_leaky_relu", "triton_flash_attention")
SMALL_CASE = "nbody"
_TIMEOUT_SECONDS = 120  # for a job, beyond its budget


class Levels:
    """A part gives each case's builds, and the rows for them. Its speeds are averaged."""

    titles = "-O3 over -O2", "Seconds to compile"
    speeds = 1

    def cases(self, arch):
        return [case.name for case in corpus.cases(arch=arch)]

    def builds(self, case):
        return Build(case, "O2"), Build(case, "O3")

    def rows(self, builds, times, facts):
        base, own = builds
        yield speed(times, own, base) if times else "", f"{facts(own)['seconds']:.1f}"


class Cubins(Levels):
    titles = "Tuned by the model over ptxas", "Seconds"

    def builds(self, case):
        return Build(case, "ptxas"), Build(case, "ptxas", "model")


class Tuned:
    titles = "-O2 over ptxas", "Tuned over ptxas", "Seconds", "Measured", "Values compared"
    speeds = 2

    def cases(self, arch):
        return [case.name for case in corpus.cases("compute-bound", arch)]

    def builds(self, case):
        return Build(case, "ptxas"), Build(case, "O2"), Build(case, "ir", "bench")

    def rows(self, builds, times, facts):
        found = facts(builds[-1])
        yield (
            *(speed(times, build, builds[0]) for build in builds[1:]),
            f"{found['seconds']:.1f}",
            found["measured"],
            _values(found),
        )


class Moves:
    titles = "Start", "Untuned", "SIP's move", "All moves", "Measured", "Values compared"
    speeds = 0

    def cases(self, arch):
        return SIP_CASES

    def builds(self, case):
        searches = ("none", "all"), ("bench", "sip"), ("bench", "all")
        return [Build(case, start, *search) for start in ("ptxas", "O2") for search in searches]

    def rows(self, builds, times, facts):
        for name, own in ("ptxas", builds[:3]), ("gass", builds[3:]):
            found = list(map(facts, own[1:]))
            yield (
                name,
                *(speed(times, build, builds[0]) for build in own),
                " and ".join(str(each["measured"]) for each in found),
                " and ".join(map(_values, found)),
            )


class Rate:
    titles = "Screened a second", "Measured a second"
    speeds = 0

    def cases(self, arch):
        return [SMALL_CASE]

    def builds(self, case):
        return [Build(case, "O2", "check")]

    def rows(self, builds, times, facts):
        found = facts(builds[0])
        yield [round(found[count] / found["searching"]) for count in ("screened", "measured")]


PARTS = {part.__name__.lower(): part() for part in (Levels, Cubins, Tuned, Moves, Rate)}


def _values(facts):
    return f"{facts['values']:,}" if facts["values"] else "unchanged"


def _row(*cells):
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def _table(part, cases, times, store):
    print()
    _row("Case", *part.titles)
    _row(*["---"] * (1 + len(part.titles)))
    speeds = []
    for case in cases:
        if case not in times:
            _row(case, "failed", *[""] * (len(part.titles) - 1))
            continue
        for cells in part.rows(part.builds(case), times[case], store.facts):
            _row(case, *cells)
            speeds += [cells[: part.speeds]] * bool(times[case])
    if part.speeds and speeds:
        means = map(geometric_mean, zip(*speeds))
        _row(f"geometric mean of {len(speeds)}", *means, *[""] * (len(part.titles) - part.speeds))


def _side_by_side(count, seconds, job, tasks):
    """Each task with `job(task)`, or with its error, as they finish in `count` children."""
    queue, idle, busy = deque(tasks), [], {}
    try:
        while queue or busy:
            while queue and len(busy) < count:
                child = idle.pop() if idle else Child(fork=True)
                busy[child] = queue.popleft()
                child.submit(seconds, job, busy[child])
            child = first_finished(list(busy))
            try:
                result = child.result()
                idle.append(child)
            except GassError as error:
                result = error
            yield busy.pop(child), result
    finally:
        for child in (*idle, *busy):
            child.stop()


def run(chosen, store, jobs):
    """Print the table of each part in `chosen`, for its cases. Says whether all went well."""
    wanted, failed = defaultdict(dict), set()
    for part, cases in chosen.items():
        for case in cases:
            wanted[case] |= dict.fromkeys(part.builds(case))
    seconds = _TIMEOUT_SECONDS + (store.budget or 0)

    def each(job, tasks, case_of):
        for task, result in _side_by_side(jobs, seconds, job, tasks):
            if isinstance(result, GassError):
                print(f"{case_of(task)}: {result}", file=sys.stderr, flush=True)
                failed.add(case_of(task))
            else:
                yield case_of(task), result

    missing = [build for builds in wanted.values() for build in builds if not store.facts(build)]
    missing.sort(key=lambda build: build.judge == "none")  # the slow ones first
    for _ in each(store.make, missing, lambda build: build.case):
        pass
    made = [list(builds) for case, builds in wanted.items() if case not in failed]
    times = dict(each(store.time, made, lambda builds: builds[0].case))
    for part, cases in chosen.items():
        _table(part, cases, times, store)
    return not failed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", default=list(PARTS))
    add("--budget", type=float, metavar="SECONDS", help="for each search on the GPU")
    add("--case", action="append", choices=list(map(str, corpus.cases())), metavar="NAME")
    add("--jobs", type=int, default=1, help="processes, which take turns on the GPU")
    add("--keep", type=Path, metavar="FOLDER", help="keep the builds here, and reuse them")
    add("--size", choices=["bench", "check"], default="bench", help="which launch is timed")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}")
    if options.jobs < 1:
        parser.error("the number of jobs must be positive")
    with Child(fork=True) as child:
        gpu = child.run(_TIMEOUT_SECONDS, describe_gpu)
    if not gpu:
        parser.exit(1, "this benchmark needs an NVIDIA GPU\n")
    print(gpu["gpu"], flush=True)
    parts = [PARTS[name] for name in options.parts]
    chosen = {part: options.case or part.cases(gpu["arch"]) for part in parts}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        store = BuildStore(gpu["arch"], folder, options.budget, options.size)
        return not run(chosen, store, options.jobs)


if __name__ == "__main__":
    sys.exit(main())
