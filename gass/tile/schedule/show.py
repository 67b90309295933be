"""Schedules as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from string import ascii_letters, digits
from typing import Final

from gass.tile.schedule.costs import REPLICA_WARPS
from gass.tile.schedule.layout import Layout, Loop
from gass.tile.schedule.machines import Machine
from gass.tile.schedule.problem import Graph, Schedule
from gass.tile.schedule.solution import Solution

_MARKS: Final = ascii_letters + digits
_IDLE: Final = "."
_WAITING: Final = "~"


def describe(graph: Graph, solution: Solution) -> str:
    """The interval and its bounds, then each group's steady state in the order of issue."""
    s = solution.schedule
    worth = "proven optimal" if solution.optimal else "not proven optimal"
    lines = [
        f"interval {s.interval} cycles, {worth} ({solution.method})",
        f"bounds: resources {solution.resource_bound}, recurrences {solution.recurrence_bound}",
    ]
    for group, registers in enumerate(s.registers):
        nodes = [node for node, each in enumerate(s.groups) if each == group]
        copies = all(graph.nodes[node].work[0][0] == "copy" for node in nodes)
        head = f"group {group}: {REPLICA_WARPS if copies else graph.warps} warps"
        head += f", {registers} registers"
        if s.phase and not copies:
            head += f", each four {s.phase} cycles behind the last"
        first = min(s.starts[node] for node in nodes)
        rows = [("operation", "iteration", "start", "end", "buffers")]
        for node in sorted(nodes, key=lambda node: (s.starts[node] - first) % s.interval):
            behind = (s.starts[node] - first) // s.interval
            name = f"{_mark(node)} {graph.nodes[node].name}"
            times = str(s.starts[node]), str(s.ends[node])
            rows.append((name, f"i-{behind}" if behind else "i", *times, str(s.depths[node] or "")))
        lines += ["", head, *_table(rows)]
    return "\n".join(lines)


def timeline(graph: Graph, machine: Machine, schedule: Schedule, width: int = 64) -> str:
    """One interval of the steady state: a row for each replica of each group, and for each unit."""
    s = schedule
    loop = Loop(graph, machine, Layout(replicas=graph.warps // REPLICA_WARPS if s.phase else 1))
    work = [start for start, cost in zip(s.starts, loop.costs) if not cost.variable]
    origin = min(work, default=0)
    streams: dict[str, list[tuple[int, int, str]]] = {}
    units: dict[str, list[tuple[int, int, str]]] = {}
    queues: dict[str, int] = {}
    for node in sorted(loop.nodes, key=lambda node: (s.starts[node] - origin) % s.interval):
        cost, mark = loop.costs[node], _mark(node)
        replicas = 1 if cost.variable else loop.layout.replicas
        for replica in range(replicas):
            start = (s.starts[node] - origin) % s.interval + replica * s.phase
            label = f"group {s.groups[node]}" + (f".{replica}" if replicas > 1 else "")
            lead = loop.lead(node, s.groups)
            streams.setdefault(label, []).append((start - lead, lead, _WAITING))
            streams[label].append((start, loop.tail(node, s.groups), mark))
            for unit, cycles in cost.units:
                begin = start
                if cost.variable:
                    begin = max(start, queues.get(unit, 0))
                    queues[unit] = begin + cycles
                units.setdefault(unit, []).append((begin, cycles, mark))

    pad = max(map(len, [*streams, *units]))
    lines = [f"{'cycle':{pad}} 0{s.interval:>{width + 1}}"]
    for label in sorted(streams):
        lines.append(f"{label:{pad}} |{_draw(streams[label], s.interval, width)}|")
    for unit, load in loop.unit_loads().most_common():
        row = _draw(units[unit], s.interval, width)
        lines.append(f"{unit:{pad}} |{row}| {load / s.interval:4.0%}")
    legend = [f"{_mark(index)} {node.name}" for index, node in enumerate(graph.nodes)]
    legend += [f"{_WAITING} waits or fetches", f"{_IDLE} idle or blocked"]
    return "\n".join([*lines, "", *_wrap(legend, pad + width + 3)])


def _mark(node: int) -> str:
    return _MARKS[node % len(_MARKS)]


def _draw(spans: Iterable[tuple[int, int, str]], interval: int, width: int) -> str:
    """Short spans are drawn last and get a column at least, so that long ones do not hide them."""
    cells = [_IDLE] * width
    for start, cycles, mark in sorted(spans, key=lambda span: (span[2] != _WAITING, -span[1])):
        first, last = start * width // interval, (start + cycles) * width // interval
        for column in range(first, max(last, first + bool(cycles))):
            cells[column % width] = mark
    return "".join(cells)


def _table(rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "".join(
            f"  {cell:{side}{width}}" for cell, side, width in zip(row, "<<>>>", widths)
        ).rstrip()
        for row in rows
    ]


def _wrap(items: Sequence[str], width: int) -> list[str]:
    lines = [items[0]]
    for item in items[1:]:
        if len(lines[-1]) + 3 + len(item) > width:
            lines.append(item)
        else:
            lines[-1] += f"   {item}"
    return lines
