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

from benchmarks import pages
from benchmarks.cases import describe_gpu
from benchmarks.markdown import table
from benchmarks.searches import Build, BuildStore, speed
from gass.compare.baseline import ptxas_version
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


def _rows(part, cases, times, store):
    """By case, as text. The means come last."""
    found, speeds, width = {}, [], len(part.titles)
    for case in cases:
        if case not in times:
            found[case] = [["failed"]]
            continue
        found[case] = list(part.rows(part.builds(case), times[case], store.facts))
        speeds += [cells[: part.speeds] for cells in found[case] if times[case]]
    if part.speeds and speeds:
        found[f"geometric mean of {len(speeds)}"] = [list(map(geometric_mean, zip(*speeds)))]
    return {
        case: [[case, *map(_cell, cells), *[""] * (width - len(cells))] for cells in rows]
        for case, rows in found.items()
    }


def _cell(value):
    return f"{value:.3f}" if isinstance(value, float) else str(value)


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


def run(chosen, store, jobs, caption=None):
    """Print the table of each part in `chosen`, for its cases. Says whether all went well.

    With a caption, the tables are recorded too.
    """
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
        heads, found = ["Case", *part.titles], _rows(part, cases, times, store)
        print(f"\n{table(heads, [row for rows in found.values() for row in rows])}", flush=True)
        if caption:
            pages.publish(f"tuning_{type(part).__name__.lower()}", caption, heads, found)
    return not failed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", default=list(PARTS))
    add("--budget", type=float, metavar="SECONDS", help="for each search on the GPU")
    add("--case", action="append", choices=list(map(str, corpus.cases())), metavar="NAME")
    add("--jobs", type=int, default=1, help="processes, which share the GPU")
    add("--keep", type=Path, metavar="FOLDER", help="keep the builds here, and reuse them")
    add("--size", choices=["bench", "check"], default="bench", help="which launch is timed")
    add("--record", action="store_true", help="keep the tables, and rewrite their page")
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
        given = f"--jobs {options.jobs}" + f" --budget {options.budget}" * bool(options.budget)
        caption = f"{gpu['gpu']}, against ptxas {ptxas_version()}, with `{given}`."
        return not run(chosen, store, options.jobs, caption if options.record else None)


if __name__ == "__main__":
    sys.exit(main())
