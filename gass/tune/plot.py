"""A search as an SVG picture: a dot for each candidate, and a line for the best so far."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final

from gass.report.markup import Markup, tag
from gass.tune.store import Record

_WIDTH, _HEIGHT, _MARGIN = 720, 320, 56
_TICKS: Final = 4
_SLOWEST_SHOWN: Final = 0.9


def plot(records: Sequence[Record]) -> str:
    """One panel for each kernel."""
    panels = (
        tag("g", _panel(record), transform=f"translate(0 {at * _HEIGHT})")
        for at, record in enumerate(records)
    )
    return tag(
        "svg",
        tag("rect", width="100%", height="100%", fill="white"),
        panels,
        xmlns="http://www.w3.org/2000/svg",
        width=_WIDTH,
        height=_HEIGHT * len(records),
        font_family="sans-serif",
        font_size=12,
    )


def _panel(record: Record) -> Iterator[Markup]:
    speeds = [speed for _, speed, _ in record.history]
    low, high = max(min([0.99, *speeds]), _SLOWEST_SHOWN), max([1.01, *speeds])
    end = max([record.seconds, 0.1, *(seconds for seconds, _, _ in record.history)])

    def x(seconds: float) -> float:
        return _MARGIN + (_WIDTH - 2 * _MARGIN) * seconds / end

    def y(speed: float) -> float:
        return _MARGIN + (_HEIGHT - 2 * _MARGIN) * (high - max(speed, low)) / (high - low)

    title = f"{record.kernel} ({record.device}): speed over the input's, before confirmation"
    yield tag("text", title, x=_MARGIN, y=_MARGIN / 2, font_size=14)
    for tick in range(_TICKS + 1):
        seconds, speed = end * tick / _TICKS, low + (high - low) * tick / _TICKS
        yield tag("line", x1=x(0), x2=x(end), y1=y(speed), y2=y(speed), stroke="#ddd")
        yield tag("text", f"{speed:.3f}", x=x(0) - 6, y=y(speed) + 4, text_anchor="end")
        yield tag("text", f"{seconds:.1f} s", x=x(seconds), y=y(low) + 20, text_anchor="middle")
    for seconds, speed, _ in record.history:
        yield tag("circle", cx=x(seconds), cy=y(speed), r=2, fill="#999")
    steps = "".join(f"H{x(seconds):.1f}V{y(best):.1f}" for seconds, _, best in record.history)
    path = f"M{x(0):.1f} {y(1):.1f}{steps}H{x(end):.1f}"
    yield tag("path", d=path, fill="none", stroke="#06c", stroke_width=2)
