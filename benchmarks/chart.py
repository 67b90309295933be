"""The README's chart: each case's speed beside ptxas's, as bars that leave the line of parity."""

from math import log
from statistics import geometric_mean

from gass.report.markup import tag

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 230, 700, 96, 16
_FASTER, _SLOWER, _INK, _FAINT = "#2a78c2", "#d9662b", "#24292f", "#d8dee4"
_TICKS = (0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.35, 1.5, 2, 3, 4)
_TICK_SPACING = 34


def speed_chart(groups, title, subtitle):
    """`groups` gives, under each heading, each case's ratio. The scale is logarithmic."""
    ratios = [ratio for group in groups.values() for ratio in group.values()]
    low, high = log(min(0.9, *ratios)), log(max(1.1, *ratios))

    def x_of(ratio):
        return _LEFT + (_RIGHT - _LEFT) * (log(ratio) - low) / (high - low)

    rows, y = [], _TOP
    for heading, group in groups.items():
        mean = geometric_mean(group.values())
        rows.append(_text(16, y, f"{heading}: {mean:.3f}x", font_weight="bold"))
        for name, ratio in sorted(group.items(), key=lambda item: -item[1]):
            y += _ROW
            rows += _bar(name, ratio, x_of(1), x_of(ratio), y)
        y += 2 * _ROW

    grid, placed = [], []
    for tick in sorted(_TICKS, key=lambda tick: abs(log(tick))):
        x = x_of(tick)
        if low <= log(tick) <= high and all(abs(x - other) > _TICK_SPACING for other in placed):
            placed.append(x)
            colour = _INK if tick == 1 else _FAINT
            grid.append(tag("path", d=f"M{x:.1f} {_TOP - 12}V{y - 24}", stroke=colour))
            grid.append(_text(x, _TOP - 18, f"{tick:g}x", text_anchor="middle"))
    picture = tag(
        "svg",
        tag("title", title),
        tag("rect", width=_WIDTH, height=y, fill="white"),
        _text(16, 28, title, font_size=16, font_weight="bold"),
        _text(16, 48, subtitle),
        grid,
        rows,
        xmlns="http://www.w3.org/2000/svg",
        width=_WIDTH,
        height=y,
        role="img",
        viewBox=f"0 0 {_WIDTH} {y}",
        font_family="sans-serif",
        font_size=12,
        fill=_INK,
    )
    return f"{picture}\n"


def _bar(name, ratio, parity, end, y):
    colour, gap, anchor = (_FASTER, 4, "start") if ratio >= 1 else (_SLOWER, -4, "end")
    return [
        _text(28, y, name),
        tag("rect", x=min(parity, end), y=y - 10, width=abs(end - parity), height=11, fill=colour),
        _text(end + gap, y, f"{ratio:.2f}", text_anchor=anchor),
    ]


def _text(x, y, words, **attributes):
    return tag("text", words, x=x, y=y, **attributes)
