"""Launching a suite. A child process does it, since a fault ruins its CUDA context.

After a fault, a new child goes on from the next launch. The time limit ends even a hang.
"""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection

import numpy as np

import gass
from tools.conformance import values
from tools.conformance.harness import CELL_BYTES, CONSTANT_BYTES
from tools.conformance.suite import Launch, Recording, Suite


def launch_one(suite: Suite, launch: Launch, device: str) -> values.Words:
    """The output, with a row for each result and a column for each thread."""
    pool = suite.pools[launch.pool]
    output = np.zeros((launch.rows, values.THREADS), np.uint32)
    cells = np.zeros(values.THREADS * CELL_BYTES, np.uint8)
    constants = suite.pools["timing"][0].tobytes()[:CONSTANT_BYTES]
    constants = bytes(byte ^ 0x80 * (at % 3 == 0) for at, byte in enumerate(constants))  # signs
    args = [pool.copy(), output, cells, constants]
    gass.launch(
        suite.cubins[launch.kernel], launch.kernel, launch.grid, launch.block, args, 0, device
    )
    return output[:, : launch.grid * launch.block].copy()


def _child(suite: Suite, launches: Sequence[Launch], device: str, results: Connection) -> None:
    for launch in launches:
        try:
            results.send(launch_one(suite, launch, device))
        except gass.LaunchError as error:
            results.send(str(error))
            return


def _results(
    suite: Suite, launches: Sequence[Launch], device: str, deadline: float
) -> Iterator[values.Words | str]:
    """What one child gives for each launch, until one fails or time is up."""
    context = multiprocessing.get_context("spawn")  # a fork could inherit an open driver
    ours, theirs = context.Pipe(duplex=False)
    needed = Suite(cubins=suite.cubins, pools=suite.pools)
    child = context.Process(target=_child, args=(needed, launches, device, theirs), daemon=True)
    child.start()
    theirs.close()
    try:
        for _ in launches:
            if not ours.poll(max(deadline - time.monotonic(), 0)):
                yield "it had not finished when time ran out"
                return
            try:
                result = ours.recv()
            except EOFError:
                result = "the process died"
            yield result
            if isinstance(result, str):
                return
    finally:
        child.kill()
        child.join()


def run(suite: Suite, device: str, seconds: float) -> Recording:
    recording, deadline = Recording(suite.digest(), device), time.monotonic() + seconds
    pending = list(suite.launches)
    while pending and time.monotonic() < deadline:
        for result in _results(suite, tuple(pending), device, deadline):
            name = pending.pop(0).name
            if isinstance(result, str):
                recording.failures[name] = result
            else:
                recording.outputs[name] = result
    recording.failures |= {launch.name: "there was no time to start it" for launch in pending}
    return recording
