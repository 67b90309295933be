"""What the search gains on a GPU. Each part prints a Markdown table.

    python -m benchmarks.tuning [--budget SECONDS] [--case NAME]... [PART]...

levels   -O3 against -O2, on the whole corpus
tuned    gass's tuned code against ptxas's, on the compute-bound cases
moves    SIP's move against all of gass's, at equal time, from ptxas's code and from gass's
rate     candidates screened and measured a second, on a small kernel

Every speed comes from new timings in a new process, and every build must first reach the case's
recorded result.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import geometric_mean, median
from time import perf_counter

import gass
from gass.runtime.gpu import local_target
from gass.tune import Launch
from gass.tune.rigs import GpuRig
from gass.tune.search import Options
from gass.tune.settings import Source
from gass.tune.tuner import Tuner
from gass.tune.workers import Workers
from tests.support import corpus, nvidia

SIP_CASES = ("triton_gemm_leaky_relu", "triton_flash_attention")
SMALL_CASE = "nbody"
ROUNDS = 25


class Subject:
    def __init__(self, case, arch, size="bench"):
        self.case, self.arch = case, arch
        given = case.launch(size, arch)
        self.launch = Launch(given.grid, given.block, given.args, given.shared_bytes)
        self.source = Source(case.ir(arch), case.target(arch), fmad=case.fmad)

    def ptxas(self):
        return nvidia.baseline_of(self.case, self.arch)

    def gass(self, opt=2):
        return gass.compile(self.source.text, self.source.arch, opt, fmad=self.case.fmad).cubin

    def tuned(self, start, budget, moves="all"):
        tuner = Tuner(self.launch, Options(budget, moves=moves), rig=GpuRig)
        (outcome,) = tuner.tune(start, self.case.kernel)
        assert not (outcome.verdict and outcome.verdict.failure), outcome
        return outcome

    def speeds(self, base, *cubins):
        """Of each over `base`."""
        case = self.case
        for cubin in cubins:
            given, expected = case.recorded(self.arch)
            gass.launch(cubin, case.kernel, given.grid, given.block, given.args, given.shared_bytes)
            case.assert_same(given.args, expected)
        rig = GpuRig(base, case.kernel, self.launch)
        with ThreadPoolExecutor(1) as pool, closing(Workers(pool, rig)) as workers:
            first, *others = workers.call("milliseconds", [base, *cubins], ROUNDS)
        return [median(a / b for a, b in zip(first, times)) for times in others]


def row(*cells):
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def heading(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def levels(arch, budget, cases):
    heading("Case", "-O3 over -O2", "Seconds to compile")
    speeds = []
    for case in cases or [case for case in corpus.cases(arch=arch) if "bench" in case.spec]:
        subject, started = Subject(case, arch), perf_counter()
        cubin, seconds = subject.gass(3), perf_counter() - started
        speeds += subject.speeds(subject.gass(2), cubin)
        row(case, speeds[-1], seconds)
    row("geometric mean", geometric_mean(speeds), "")


def tuned(arch, budget, cases):
    heading("Case", "-O2 over ptxas", "Tuned over ptxas", "Seconds", "Values compared")
    speeds = []
    for case in cases or corpus.cases("compute-bound", arch):
        subject, started = Subject(case, arch), perf_counter()
        outcome, seconds = subject.tuned(subject.source, budget), perf_counter() - started
        speeds.append(subject.speeds(subject.ptxas(), subject.gass(), outcome.cubin))
        row(case, *speeds[-1], seconds, outcome.verdict.values if outcome.verdict else "unchanged")
    row("geometric mean", *map(geometric_mean, zip(*speeds)), "", "")


def moves(arch, budget, cases):
    heading("Case, over ptxas", "Start", "Untuned", "SIP's move", "All moves")
    for case in cases or map(corpus.case, SIP_CASES):
        subject = Subject(case, arch)
        for name, start in ("ptxas", subject.ptxas()), ("gass", subject.gass()):
            winners = [subject.tuned(start, budget, each).cubin for each in ("sip", "all")]
            row(case, name, *subject.speeds(subject.ptxas(), start, *winners))


def rate(arch, budget, cases):
    heading("Case", "Screened a second", "Measured a second")
    for case in cases or [corpus.case(SMALL_CASE)]:
        subject = Subject(case, arch, "check")
        record = subject.tuned(subject.gass(), budget).record
        row(case, *(round(count / record.seconds) for count in (record.screened, record.measured)))


PARTS = {part.__name__: part for part in (levels, tuned, moves, rate)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--budget", type=float, metavar="SECONDS", help="for each search")
    parser.add_argument("--case", action="append", type=corpus.case, metavar="NAME")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}")
    if (target := local_target()) is None:
        parser.exit(1, "this benchmark needs an NVIDIA GPU\n")
    for name in options.parts:
        PARTS[name](target.name, options.budget, options.case)


if __name__ == "__main__":
    main()
