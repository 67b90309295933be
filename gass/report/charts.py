"""The charts: register pressure along the code, a loop's pipe timeline, and bars."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Final

from gass.passes.analysis.timeline import LoopTiming
from gass.report.code import Code, address
from gass.report.markup import Markup, counted, tag

CAUSES: Final = {
    "scoreboard": "waiting on a scoreboard",
    "stall": "stall counts",
    "pipe": "a busy pipe",
    "banks": "bank conflicts",
    "branch": "taken branches",
}

_LANE: Final = 20
_LABELS: Final = 64  # the width of the text at a chart's left


def bars(values: Mapping[str, float], marked: Collection[str]) -> Markup:
    longest = max(values.values()) or 1
    rows = (
        tag(
            "tr",
            tag("th", name),
            tag("td", tag("div", style=f"width:{100 * value / longest:.1f}%")),
            tag("td", float(value), class_="number"),
            class_="marked" if name in marked else None,
        )
        for name, value in values.items()
    )
    return tag("table", rows, class_="bars")


def draw_pressure(code: Code) -> Markup:
    width, top, bottom, left = 560, 18, 150, 34
    count, ceiling = max(code.live) + 1, max(code.kernel.registers, *code.live.values(), 1)

    def x(at: int) -> float:
        return left + (width - left - 8) * at / count

    def y(registers: int) -> float:
        return bottom - (bottom - top) * registers / ceiling

    steps, level = [], 0
    for at, live in code.live.items():
        if live != level:
            steps.append(f"H{x(at):.1f}V{y(level := live):.1f}")
    bands = (
        tag("rect", x=x(s.start), width=x(s.stop) - x(s.start), y=top, height=bottom - top)
        for block, s in code.spans.items()
        if code.depth[block]
    )
    peak = max(code.live, key=code.live.__getitem__)
    marker = tag("circle", cx=x(peak) / 2 + x(peak + 1) / 2, cy=y(code.live[peak]), r=4)
    return tag(
        "svg",
        tag("g", bands, class_="band"),
        tag("path", d=f"M{left} {bottom}{''.join(steps)}H{x(count):.1f}V{bottom}", class_="area"),
        tag("path", d=f"M{left} {y(code.kernel.registers):.1f}H{x(count):.1f}", class_="ceiling"),
        tag("text", f"{code.kernel.registers} allocated", x=x(count), y=top - 6, class_="end"),
        (tag("text", n, x=left - 6, y=y(n) + 4, class_="end") for n in (0, ceiling // 2, ceiling)),
        tag("text", address(0), x=left, y=bottom + 15),
        tag("text", address(count // 2), x=x(count // 2), y=bottom + 15, class_="middle"),
        tag("text", address(count - 1), x=x(count), y=bottom + 15, class_="end"),
        tag("a", tag("title", f"the peak, at {address(peak)}"), marker, href=code.link(peak)),
        viewBox=f"0 0 {width} {bottom + 20}",
        class_="chart",
    )


def draw_timeline(code: Code, timing: LoopTiming) -> Markup:
    """A lane for each pipe, and one for the cycles in which the warp is idle."""
    lanes = [*sorted({issue.unit.pipe for issue in timing.issues} - {"none"}), "idle"]
    width, height = 820, _LANE * len(lanes)
    scale = (width - _LABELS - 14) / timing.cycles

    def box(lane: str, start: int, cycles: int, at: int, kind: str, note: str) -> Markup:
        length = scale * min(cycles, timing.cycles - start)
        rect = tag(
            "rect",
            x=f"{_LABELS + scale * start:.2f}",
            y=_LANE * lanes.index(lane) + 3,
            width=f"{length - 1 if length > 3 else max(length, 0.7):.2f}",
            height=_LANE - 6,
        )
        return tag("a", tag("title", note), rect, href=code.link(at), class_=kind)

    def boxes() -> Iterator[Markup]:
        for issue in timing.issues:
            at = code.index[issue.instr]
            what = f"{address(at)} {code.text(at)}"
            if issue.delay:
                note = f"{counted(issue.delay, 'cycle')} ({CAUSES[issue.cause]}) before {what}"
                yield box("idle", issue.cycle - issue.delay, issue.delay, at, issue.cause, note)
            if issue.unit.pipe in lanes:
                note = f"cycle {issue.cycle}: {what}"
                yield box(issue.unit.pipe, issue.cycle, issue.unit.issue, at, "busy", note)

    ticks = [(cycle, _LABELS + scale * cycle) for cycle in _ticks(timing.cycles)]
    return tag(
        "svg",
        (
            (
                tag("rect", x=_LABELS, y=y + 3, width=scale * timing.cycles, height=_LANE - 6),
                tag("text", lane, x=_LABELS - 8, y=y + 14, class_="end"),
            )
            for lane, y in zip(lanes, range(0, height, _LANE))
        ),
        tag("path", d="".join(f"M{x:.1f} 0V{height + 3}" for _, x in ticks), class_="grid"),
        (tag("text", cycle, x=x, y=height + 15, class_="middle") for cycle, x in ticks),
        boxes(),
        viewBox=f"0 0 {width} {height + 20}",
        class_="chart timeline",
    )


def _ticks(end: int) -> range:
    """At most eleven round numbers."""
    power = 10 ** max(0, len(str(end)) - 2)
    return range(0, end + 1, next(power * n for n in (1, 2, 5, 10) if end <= 10 * power * n))
