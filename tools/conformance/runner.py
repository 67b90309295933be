"""Launching a suite. A child process does it, since a fault ruins its CUDA context.

After a fault, a new child goes on from the next launch. The time limit ends even a hang.
"""

from __future__ import annotations

import time
from collections import deque

import numpy as np

import gass
from gass.runtime.child import Child
from tools.conformance import values
from tools.conformance.harness import CELL_BYTES, CONSTANT_BYTES
from tools.conformance.suite import ProbeLaunch, Recording, Suite


def launch_one(suite: Suite, launch: ProbeLaunch, device: str) -> values.Words:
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


def run(suite: Suite, device: str, seconds: float) -> Recording:
    recording, deadline = Recording(suite.digest(), device), time.monotonic() + seconds
    pending, needed = deque(suite.launches), Suite(cubins=suite.cubins, pools=suite.pools)
    while pending and time.monotonic() < deadline:
        with Child(needed) as child:
            while pending and child.alive:
                launch, left = pending.popleft(), deadline - time.monotonic()
                try:
                    recording.outputs[launch.name] = child.run(left, launch_one, launch, device)
                except gass.GassError as error:
                    recording.failures[launch.name] = str(error)
    recording.failures |= {launch.name: "there was no time to start it" for launch in pending}
    return recording
