"""What the verifier reports."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Place:
    """An instruction: its byte offset in the kernel, and its text."""

    address: int
    text: str

    def __str__(self) -> str:
        return f"/*{self.address:04x}*/ {self.text}"


@dataclass(frozen=True, slots=True)
class Hazard:
    kernel: str
    kind: str
    """Such as "read after write", "stale reuse" or "illegal control code"."""
    detail: str
    producer: Place | None
    """The earlier instruction, if the fault lies between two."""
    consumer: Place
    found: int | None = None
    """The cycles of stall from producer to consumer, on the shortest path."""
    needed: int | None = None
    """The cycles that would do. None if no distance would: a wait is missing, say."""

    def __str__(self) -> str:
        text = f"{self.kernel}: {self.kind}: {self.detail}"
        if self.found is not None:
            text += f" (distance {self.found}, needs {self.needed or 'a wait'})"
        if self.producer is None:
            return f"{text}\n    at        {self.consumer}"
        return f"{text}\n    producer  {self.producer}\n    consumer  {self.consumer}"
