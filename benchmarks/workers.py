"""Processes that use the GPU on the benchmarks' behalf, so that a fault or a hang costs one job."""

import multiprocessing
from collections import deque
from multiprocessing.connection import wait
from time import monotonic

_FORK = multiprocessing.get_context("fork")  # safe, since the parent never opens the driver


class JobError(Exception):
    """A job raised, crashed or hung. Its worker is gone, with all that it held."""


class Worker:
    def __init__(self):
        self.pipe, theirs = _FORK.Pipe()
        self.process = _FORK.Process(target=_serve, args=(theirs, self.pipe), daemon=True)
        self.process.start()
        theirs.close()
        self.alive, self.deadline = True, 0

    def submit(self, seconds, job, *args):
        self.deadline = monotonic() + seconds
        self.pipe.send((job, args))

    def result(self):
        try:
            in_time = self.pipe.poll(max(0, self.deadline - monotonic()))
            done, value = self.pipe.recv() if in_time else (False, "timed out")
        except (EOFError, ConnectionError):
            done, value = False, "crashed"
        if not done:
            self.stop()
            raise JobError(value)
        return value

    def run(self, seconds, job, *args):
        self.submit(seconds, job, *args)
        return self.result()

    def stop(self):
        self.alive = False
        self.process.kill()


def first_finished(workers):
    """The one whose result, or whose deadline, comes first."""
    soonest = min(workers, key=lambda worker: worker.deadline)
    ready = wait([worker.pipe for worker in workers], max(0, soonest.deadline - monotonic()))
    return next((worker for worker in workers if worker.pipe in ready), soonest)


def side_by_side(count, seconds, job, tasks):
    """Each task with `job(*task)`, or with its `JobError`, as they finish in `count` workers."""
    queue, idle, busy = deque(tasks), [], {}
    try:
        while queue or busy:
            while queue and len(busy) < count:
                worker = idle.pop() if idle else Worker()
                busy[worker] = queue.popleft()
                worker.submit(seconds, job, *busy[worker])
            worker = first_finished(list(busy))
            try:
                result = worker.result()
                idle.append(worker)
            except JobError as error:
                result = error
            yield busy.pop(worker), result
    finally:
        for worker in (*idle, *busy):
            worker.stop()


def _serve(pipe, parents_end):
    parents_end.close()  # or this would outlive a parent that is killed
    while True:
        try:
            job, args = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((True, job(*args)))
        except Exception as error:
            pipe.send((False, f"{type(error).__name__}: {error}"[:400]))
