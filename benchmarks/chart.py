"""The README's chart: each case's speed beside ptxas's, as bars that leave the line of parity."""

from math import log
from statistics import geometric_mean
from xml.sax.saxutils import escape

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 760, 230, 700, 96, 16
_FASTER, _SLOWER, _INK, _FAINT = "#2a78c2", "#d9662b", "#24292f", "#d8dee4"
_TICKS = (0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.35, 1.5, 2, 3, 4)
_TICK_ROOM = 34


def speed_chart(groups, title, subtitle):
    """`groups` gives, under each heading, each case's ratio. The scale is logarithmic."""
    ratios = [ratio for group in groups.values() for ratio in group.values()]
    low, high = log(min(0.9, *ratios)), log(max(1.1, *ratios))

    def x_of(ratio):
        return _LEFT + (_RIGHT - _LEFT) * (log(ratio) - low) / (high - low)

    rows, y = [], _TOP
    for heading, group in groups.items():
        mean = geometric_mean(group.values())
        rows.append(_text(16, y, f"{heading}: {mean:.3f}x", 'font-weight="bold"'))
        for name, ratio in sorted(group.items(), key=lambda item: -item[1]):
            y += _ROW
            rows += _bar(name, ratio, x_of(1), x_of(ratio), y)
        y += 2 * _ROW

    grid, placed = [], []
    for tick in sorted(_TICKS, key=lambda tick: abs(log(tick))):
        x = x_of(tick)
        if low <= log(tick) <= high and all(abs(x - other) > _TICK_ROOM for other in placed):
            placed.append(x)
            colour = _INK if tick == 1 else _FAINT
            grid.append(f'<path d="M{x:.1f} {_TOP - 12}V{y - 24}" stroke="{colour}"/>')
            grid.append(_text(x, _TOP - 18, f"{tick:g}x", 'text-anchor="middle"'))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" role="img" '
        f'viewBox="0 0 {_WIDTH} {y}" font-family="sans-serif" font-size="12" fill="{_INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{_WIDTH}" height="{y}" fill="white"/>',
        _text(16, 28, title, 'font-size="16" font-weight="bold"'),
        _text(16, 48, subtitle),
        *grid,
        *rows,
        "</svg>\n",
    ]
    return "\n".join(lines)


def _bar(name, ratio, parity, end, y):
    faster = ratio >= 1
    box = f'x="{min(parity, end):.1f}" y="{y - 10}" width="{abs(end - parity):.1f}" height="11"'
    anchor = "start" if faster else "end"
    return [
        _text(28, y, name),
        f'<rect {box} fill="{_FASTER if faster else _SLOWER}"/>',
        _text(end + (4 if faster else -4), y, f"{ratio:.2f}", f'text-anchor="{anchor}"'),
    ]


def _text(x, y, words, attributes=""):
    return f'<text x="{x:.1f}" y="{y}" {attributes}>{escape(words)}</text>'
