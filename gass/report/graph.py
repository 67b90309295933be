"""The control-flow graph as SVG, drawn in layers.

A block lies one layer below the lowest block that leads to it, back edges aside. An edge that
crosses layers gets a narrow place of its own in each, so that it passes between the blocks. Within
a layer, everything sits as near as it can to the mean of what it hangs from.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Final

from gass.ir.cfg import reverse_postorder
from gass.ir.function import Block
from gass.report.code import Code, address
from gass.report.markup import Markup, counted, tag

_WIDTH, _HEIGHT, _PITCH, _GAP, _MARGIN = 104, 34, 60, 12, 22
_DRIFT: Final = 40
"""How far a layer may stray from the middle. A long run of branches would wander off."""
_LEAST_SCALE: Final = 0.6
_LONGEST_EDGE: Final = 24
"""In layers. A longer one is written beside its block, which keeps the picture linear in size."""


@dataclass(eq=False)
class _Place:
    layer: int
    width: int = 0
    above: list[_Place] = field(default_factory=list)
    tie_break: float = 0
    """Breaks ties: back edges keep to the left, and jumps to the right of what falls through."""
    x: float = 0

    @property
    def y(self) -> int:
        return _MARGIN + self.layer * _PITCH


def draw_graph(code: Code) -> tuple[Markup, float]:
    """The picture, and its natural width."""
    order = reverse_postorder(code.function.blocks[0], Block.successors)
    rank = {block: at for at, block in enumerate(order)}
    places = {block: _Place(0, _WIDTH, tie_break=code.spans[block].start) for block in order}
    for block in order:
        for successor in block.successors():
            if successor is block:
                places[block].width += 2 * _MARGIN  # room for the edge to itself
            elif rank[successor] > rank[block]:
                places[successor].layer = max(places[successor].layer, places[block].layer + 1)

    routes: list[tuple[list[_Place], bool]] = []
    far: dict[Block, list[str]] = defaultdict(list)
    for block in order:
        for successor in block.successors():
            if abs(places[block].layer - places[successor].layer) > _LONGEST_EDGE:
                far[block].append(successor.name)
            else:
                back = rank[successor] <= rank[block]
                routes.append((_route(places[block], places[successor], back), back))
    everything = list(dict.fromkeys([*places.values(), *(p for way, _ in routes for p in way)]))
    _spread(everything)
    width = max(place.x + place.width / 2 for place in everything) + _MARGIN + 60 * bool(far)
    height = max(place.y for place in everything) + _HEIGHT + _MARGIN
    picture = tag(
        "svg",
        (_edge(way, back) for way, back in routes),
        (_node(code, block, place, far[block]) for block, place in places.items()),
        class_="graph",
        viewBox=f"0 0 {width:.0f} {height}",
        style=f"max-width:{width:.0f}px;min-width:{width * _LEAST_SCALE:.0f}px",
    )
    return picture, width


def _route(source: _Place, target: _Place, back: bool) -> list[_Place]:
    """The places that an edge passes, top first."""
    top, bottom = (target, source) if back else (source, target)
    tie_break = -1 if back else target.tie_break
    way = [
        top,
        *(_Place(layer, tie_break=tie_break) for layer in range(top.layer + 1, bottom.layer)),
        bottom,
    ]
    for upper, lower in pairwise(way if top is not bottom else ()):
        lower.above.append(upper)
    return way


def _spread(places: list[_Place]) -> None:
    layers: dict[int, list[_Place]] = defaultdict(list)
    for place in places:
        layers[place.layer].append(place)
    for _, layer in sorted(layers.items()):
        wanted = {place: fmean([upper.x for upper in place.above] or [0]) for place in layer}
        layer.sort(key=lambda place: (round(wanted[place]), place.tie_break))
        layer[0].x = wanted[layer[0]]
        for left, place in pairwise(layer):
            place.x = max(wanted[place], left.x + (left.width + place.width) / 2 + _GAP)
        shift = fmean(place.x - wanted[place] for place in layer)
        middle = (layer[0].x + layer[-1].x) / 2 - shift
        shift += middle - max(-_DRIFT, min(_DRIFT, middle))
        for place in layer:
            place.x -= shift
    leftmost = min(place.x - place.width / 2 for place in places)
    for place in places:
        place.x += _MARGIN - leftmost


def _edge(way: list[_Place], back: bool) -> Markup:
    top, bottom = way[0], way[-1]
    if top is bottom:
        x, y = top.x - _WIDTH / 2, top.y
        line, head = f"M{x:.0f} {y + 26}c-24 0 -24 -18 -6 -18", f"M{x:.0f} {y + 8}l-7 -4v8z"
    else:
        xs = [place.x for place in way]
        for end, inner in ((0, 1), (-1, -2)):  # leave and arrive on the side that the edge is on
            pull = (way[inner].x - way[end].x) / 3 - 24 * back
            xs[end] += max(-44, min(44, pull))
        line, bend = f"M{xs[0]:.0f} {top.y + _HEIGHT}", (_PITCH - _HEIGHT) // 2
        for (before, x), place in zip(pairwise(xs), way[1:]):
            line += f"C{before:.0f} {place.y - bend} {x:.0f} {place.y - bend - 4} {x:.0f} {place.y}"
            line += "" if place is bottom else f"v{_HEIGHT}"
        head = f"M{xs[-1]:.0f} {bottom.y}l-4 -7h8z"
        if back:
            head = f"M{xs[0]:.0f} {top.y + _HEIGHT}l-4 7h8z"
    kind = "edge back" if back else "edge"
    return tag("g", tag("path", d=line), tag("path", d=head, class_="head"), class_=kind)


def _node(code: Code, block: Block, place: _Place, far: list[str]) -> Markup:
    span, x, y = code.spans[block], float(place.x), place.y
    last = code.instrs[span[-1]]
    title = block.name
    opcode = last.opcode
    endings = {"exit": opcode.is_exit, "call": opcode.is_call, "return": opcode.is_return}
    for ending in filter(endings.get, endings):
        title += f" · {'may ' * (last.guard is not None)}{ending}"
    beside = "→ " + (far[0] if len(far) == 1 else counted(len(far), "block"))
    return tag(
        "a",
        tag("title", f"{address(span.start)} to {address(span[-1])}", (f", → {n}" for n in far)),
        tag("rect", x=x - _WIDTH / 2, y=y, width=_WIDTH, height=_HEIGHT, rx=5),
        tag("text", title, x=x, y=y + 14, class_="name"),
        tag("text", counted(len(span), "instruction"), x=x, y=y + 27),
        tag("text", beside, x=x + 34, y=y + _HEIGHT + 11, class_="far") if far else None,
        href=code.link(span.start),
        class_=f"node depth{min(code.depth[block], 3)}",
    )
