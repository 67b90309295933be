"""Get every case ready in parallel, then time one at a time while the machine is quiet.

A worker builds a case in each variant, makes its inputs, and checks each build's results against
ptxas's. It keeps the buffers and the code on the GPU until it is asked for the times.
"""

import os
from collections import deque
from time import monotonic

import numpy as np

from benchmarks import variants
from gass.compare.results import first_difference
from gass.cubin.reader import read_cubin
from gass.errors import GassError
from gass.runtime.child import Child, first_finished
from gass.runtime.gpu import find_gpu, local_target
from gass.runtime.stopwatch import Stopwatch
from tools import corpus

_PREPARING_SECONDS = 50
_TIMING_SECONDS = 15
_MOST_WORKERS = 14

_held = {}
"""In a worker: each case's stopwatch, and its builds' handles."""


def describe_gpu():
    target = local_target()
    return target and {"gpu": find_gpu(target).name, "arch": target.name}


class PreparedCases:
    def __init__(self, arch, size, with_lesser):
        self.arch, self.size, self.with_lesser = arch, size, with_lesser
        self.facts = {}
        """For each prepared case: its arrays' shapes, and what is wrong with any variant."""
        self._holders, self._failures = {}, {}

    def prepare(self, names, deadline=float("inf")):
        queue, busy = deque(names), {}
        count = min(len(queue), _MOST_WORKERS, len(os.sched_getaffinity(0)))
        idle = [Child(fork=True) for _ in range(count)]
        while busy or (queue and monotonic() < deadline):
            while queue and idle and monotonic() < deadline:
                worker, name = idle.pop(), queue.popleft()
                lesser = self.with_lesser and name not in self._failures
                seconds = min(_PREPARING_SECONDS, deadline - monotonic() + _TIMING_SECONDS)
                worker.submit(seconds, _prepare, name, self.arch, self.size, lesser)
                busy[worker] = name, lesser
            if not busy:
                break
            worker = first_finished(list(busy))
            name, lesser = busy.pop(worker)
            try:
                self.facts[name], self._holders[name] = worker.result(), worker
                idle.append(worker)
            except GassError as error:
                self._failures[name] = str(error)
                self._holders.pop(name, None)
                queue += [other for other, its in self._holders.items() if its is worker]
                queue += [name] * lesser  # the fault may be a lesser variant's: try without them
                idle.append(Child(fork=True))

    def fault(self, name, variant):
        """Why this build may not be timed, if there is a reason."""
        faults = self.facts[name]["faults"] if name in self._holders else {}
        return faults.get(variant, self._failures.get(name, "there was no time to prepare it"))

    def milliseconds(self, name, builds, rounds):
        if not self._holders[name].alive:
            self.prepare([name])
        if fault := next(filter(None, (self.fault(name, build) for build in builds)), None):
            raise GassError(fault)
        samples = self._holders[name].run(_TIMING_SECONDS, _time, name, builds, rounds)
        return dict(zip(builds, samples))

    def close(self):
        for worker in self._holders.values():
            worker.stop()


def _prepare(name, arch, size, with_lesser):
    case = corpus.case(name)
    cubins = {variant: variants.build(case, arch, variant).cubin for variant in variants.MAIN}
    faults = {"ptxas": None}
    for variant in variants.lesser_variants(case) if with_lesser else ():
        try:
            cubins[variant] = variants.build(case, arch, variant).cubin
        except GassError as error:
            faults[variant] = str(error)
    variants.require_legal([cubin for variant, cubin in cubins.items() if variant != "ptxas"])

    launch = case.launch(size, arch, seed=1)
    image = read_cubin(cubins["gass"])
    watch = Stopwatch(image, case.kernel, launch)
    handles = {variant: watch.load(cubin) for variant, cubin in cubins.items()}
    _held[name] = watch, handles

    expected = _results(case, watch, handles["ptxas"])
    tolerance = case.spec.get("RTOL", 0), case.spec.get("ATOL", 0)
    verdicts = {}  # by cubin, since variants often come out the same
    for variant, cubin in list(cubins.items())[1:]:
        if cubin not in verdicts:
            got = _results(case, watch, handles[variant])
            verdicts[cubin] = first_difference(got, expected, *tolerance)
        faults[variant] = verdicts[cubin]
    return {
        "faults": faults,
        "unchanged": [variant for variant, cubin in cubins.items() if cubin == cubins["gass"]],
        "shapes": [array.shape for array in expected.values()],
    }


def _results(case, watch, handle):
    found = watch.results(handle)
    for index in case.spec.get("BFLOAT16", ()):
        found[index] = (found[index].astype(np.uint32) << 16).view(np.float32)
    return found


def _time(name, builds, rounds):
    watch, handles = _held[name]
    return watch.milliseconds([handles[build] for build in builds], rounds)
