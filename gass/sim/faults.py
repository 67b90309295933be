"""How a running instruction reports trouble. The scheduler turns these into LaunchErrors."""

from __future__ import annotations

from typing import Final

FALSE_CLAIM: Final = "the compiler claimed that"


class Fault(Exception):
    """Something that the hardware would stop for, or get quietly wrong.

    `lane` numbers the guilty thread within the batch. None blames the first one running.
    """

    def __init__(self, message: str, lane: int | None = None) -> None:
        super().__init__(message)
        self.lane = lane


def unmodelled(what: str) -> Fault:
    return Fault(f"the simulator does not model {what}")
