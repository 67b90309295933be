"""The table of instructions, each with its control code and the reasons for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Final

from gass.ir.function import Block
from gass.isa.queries import awaited_counters
from gass.passes.analysis.nodes import bank_of
from gass.report.code import Code, address
from gass.report.explain import Dependence, Signal, explain_stalls, find_waits, signals_of
from gass.report.markup import Markup, counted, tag

_COLUMNS: Final = ("Address", "Instruction", "Live", "Stall", "Waits", "Raises", "Why")
_MOST_LINKS: Final = 4


class Listing:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.waits, self.stalls = find_waits(code), explain_stalls(code)
        self.waiters: dict[Signal, list[int]] = defaultdict(list)
        for at, signals in sorted(self.waits.items()):
            for signal in signals:
                self.waiters[signal].append(at)

    def table(self) -> Markup:
        blocks = (
            tag(
                "tbody",
                self._heading(block),
                map(self._row, span),
                class_=f"depth{min(self.code.depth[block], 3)}",
            )
            for block, span in self.code.spans.items()
        )
        head = tag("thead", tag("tr", (tag("th", column) for column in _COLUMNS)))
        return tag("table", head, blocks, class_="listing")

    def _heading(self, block: Block) -> Markup:
        code, depth = self.code, self.code.depth[block]
        links = [
            tag("a", to.name, href=code.link(code.spans[to].start)) for to in block.successors()
        ]
        return tag(
            "tr",
            tag(
                "th",
                tag("b", block.name),
                f" · in {counted(depth, 'loop')}" if depth else None,
                (" · leads to ", _listed(links)) if links else None,
                colspan=len(_COLUMNS),
            ),
            class_="block",
        )

    def _row(self, at: int) -> Markup:
        code, control = self.code, self.code.program.controls[at]
        cells = (
            address(at),
            code.text(at),
            code.live[at],
            (control.stall, tag("small", " yield") if control.yields else None),
            map(_badge, awaited_counters(code.instrs[at])),
            [_badge(signal.counter, signal.until_read) for signal in signals_of(code, at)],
            (tag("div", reason) for reason in self._reasons(at)),
        )
        return tag("tr", (tag("td", cell) for cell in cells), id=code.link(at)[1:])

    def _reasons(self, at: int) -> Iterator[object]:
        code = self.code
        for (counter, until_read), signals in groupby(
            sorted(self.waits.get(at, ()), key=_purpose), _purpose
        ):
            raisers = [signal.raiser for signal in signals]
            yield "waits for ", self._links(raisers), " to read" if until_read else " to finish"
            if allowed := awaited_counters(code.instrs[at])[counter]:
                yield f"but for the latest {allowed}"
        waiters = {w: None for signal in signals_of(code, at) for w in self.waiters[signal]}
        if waiters:
            yield tag("span", "awaited by ", self._links(sorted(waiters)), class_="quiet")
        if isinstance(reason := self.stalls.get(at), Dependence):
            consumer, producer = self._links([reason.consumer]), self._links([reason.producer])
            origin = "this" if reason.producer == at else producer
            yield (
                "stall: ",
                consumer,
                f" reads {reason.reg}, ready {reason.cycles} cycles after ",
                origin,
            )
        elif reason:
            yield tag("span", f"stall: {reason}", class_="quiet")
        if code.conflicts[at]:
            yield tag("span", describe_conflict(code, at), class_="conflict")

    def _links(self, places: Sequence[int]) -> object:
        code = self.code
        links = [
            tag("a", f"{code.instrs[at].op} {address(at)}", href=code.link(at))
            for at in places[-_MOST_LINKS:]
        ]
        return _listed(links), f" and {more} more" if (more := len(places) - len(links)) else None


def describe_conflict(code: Code, at: int) -> str:
    regs = max(code.issues[at].banks, key=len)
    bank = "odd" if bank_of(regs[0]) else "even"
    cost = counted(code.conflicts[at], "cycle")
    return f"bank conflict: {', '.join(map(repr, regs))} are {bank}, which costs {cost}"


def _purpose(signal: Signal) -> tuple[str, bool]:
    return signal.counter, signal.until_read


def _badge(counter: str, hollow: bool = False) -> Markup:
    return tag("span", counter.removeprefix("SB"), class_=f"board {counter}{' read' * hollow}")


def _listed(items: Sequence[Markup]) -> list[str]:
    return [part for item in items for part in (", ", item)][1:]
