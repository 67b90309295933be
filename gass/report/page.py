"""The page: for each kernel a summary, its loops, its resources, and then its listing."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from gass.cubin.image import Image
from gass.passes.analysis.occupancy import (
    Occupancy,
    bounded_threads,
    occupancy_of,
    warps_per_scheduler,
)
from gass.passes.analysis.timeline import LoopTiming
from gass.report.charts import CAUSES, bars, draw_pressure, draw_timeline
from gass.report.code import Code, address
from gass.report.graph import draw_graph
from gass.report.listing import Listing, describe_conflict
from gass.report.markup import Markup, counted, tag
from gass.verify import verify

_POLICY: Final = "default-src 'none'; style-src 'unsafe-inline'"
_BOUNDS: Final = {"issue": "instruction issue", "banks": "register banks", "latency": "latency"}
_EXAMPLES_SHOWN: Final = 5
_LOOPS_OPENED: Final = 4
_HALF_PAGE_PIXELS: Final = 700

_ABOUT_LOOPS: Final = (
    "Each timeline is one trip of one warp, alone. Other warps fill its idle cycles, so the bars"
    " give the least cycles that a scheduler spends on a trip, by each limit: the longest is the"
    " bottleneck. The model uses typical latencies, and leaves out caches and memory bandwidth."
)
_ABOUT_CODE: Final = (
    "The hardware checks no dependences. A result of fixed latency is protected by the stall: the"
    " cycles until the next instruction issues. Any other instruction raises one of six"
    " scoreboards until it has written its result (solid) or read its sources (hollow), and a"
    " later one waits for that to fall. “Yield” prefers another warp. “Live” counts registers."
)
_ABOUT_BANKS: Final = (
    "The even and the odd registers each supply one operand a cycle, unless it comes from the reuse"
    " cache (.reuse). Only conflicts that hold up a later instruction are counted."
)
_ABOUT_GRAPH: Final = (
    "Shaded blocks are in loops, and orange edges lead back. Each links to its code."
)


def render(title: str, image: Image, threads: int | None = None, dynamic_shared: int = 0) -> str:
    """`threads` and `dynamic_shared` describe the launch, for the occupancy."""
    target = image.target
    codes = [Code(kernel, target, f"k{n}") for n, kernel in enumerate(image.kernels.values())]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: gass report"),
        tag("style", Markup(Path(__file__).with_name("style.css").read_text())),
    )
    links = (tag("a", code.kernel.name, href=f"#{code.anchor}") for code in codes)
    body = tag(
        "body",
        tag("p", f"gass report · {title} · {target.name}", class_="quiet"),
        tag("nav", "Kernels:", links) if len(codes) > 1 else None,
        (_kernel(code, threads, dynamic_shared) for code in codes),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def _kernel(code: Code, threads: int | None, dynamic_shared: int) -> Markup:
    occupancy = occupancy_of(code.kernel, code.target, threads, dynamic_shared)
    heading = tag("h1", code.kernel.name, id=code.anchor)
    if not code.spans:
        return tag("article", heading, tag("p", "This kernel has no code."))
    picture, width = draw_graph(code)
    graph = _card("Control flow", _note(_ABOUT_GRAPH), tag("div", picture, class_="scroll"))
    pressure, others = _pressure(code), (_occupancy(code, occupancy, bool(threads)), _banks(code))
    if width <= _HALF_PAGE_PIXELS:
        middle = [tag("div", tag("div", pressure, others), graph, class_="pair")]
    else:
        middle = [tag("div", pressure, tag("div", others), class_="pair"), graph]
    return tag(
        "article",
        heading,
        _summary(code, occupancy),
        _warnings(code),
        _loops(code, occupancy),
        middle,
        _card("Code", _note(_ABOUT_CODE), tag("div", Listing(code).table(), class_="wide")),
    )


def _card(title: str, *content: object) -> Markup:
    return tag("section", tag("h2", title), content)


def _note(*text: object) -> Markup:
    return tag("p", text, class_="quiet")


def _summary(code: Code, occupancy: Occupancy) -> Markup:
    figures = {
        "instructions": f"{len(code.live):,}",
        "registers": code.kernel.registers,
        "bytes shared": f"{occupancy.shared_bytes:,}",
        "bytes local": f"{code.kernel.stack_bytes:,}",
        "occupancy": f"{occupancy.warps / code.target.max_warps:.0%}",
        "bank conflicts": sum(bool(code.conflicts[at]) for at in code.live),
    }
    tiles = (tag("div", tag("b", figure), name) for name, figure in figures.items())
    return tag("div", tiles, class_="figures")


def _warnings(code: Code) -> Iterator[Markup]:
    if unknown := sum(code.instrs[at].opcode.is_raw for at in code.live):
        text = f"gass cannot decode {counted(unknown, 'word')}. The figures take each for a NOP."
        yield tag("section", text, class_="warning")
    if hazards := verify(Image(code.target, {code.kernel.name: code.kernel})):
        title = tag("h2", f"{counted(len(hazards), 'hazard')}: gass verify lists them all")
        shown = (tag("pre", hazard) for hazard in hazards[:_EXAMPLES_SHOWN])
        yield tag("section", title, shown, class_="warning")


def _loops(code: Code, occupancy: Occupancy) -> Markup:
    if not code.loops:
        return _card("Loops", _note("This kernel has no loops."))
    warps = warps_per_scheduler(occupancy.warps, code.target)
    weightiest = sorted(code.loops, key=lambda t: (bool(t.loop.children), -len(t.issues)))
    opened = {timing.loop for timing in weightiest[:_LOOPS_OPENED]}
    loops = (_loop(code, timing, warps, timing.loop in opened) for timing in code.loops)
    return _card("Loops", _note(_ABOUT_LOOPS), loops)


def _loop(code: Code, timing: LoopTiming, warps: float, opened: bool) -> Markup:
    loop, delays = timing.loop, timing.delays()
    bounds = {_BOUNDS.get(k, f"{k} pipe"): v for k, v in timing.bounds(warps).items() if v}
    bottleneck, cycles = next(iter(bounds.items()))
    summary = tag(
        "summary",
        tag("a", f"Loop {loop.header.name}", href=code.link(code.spans[loop.header].start)),
        f" in {loop.parent.header.name}" if loop.parent else None,
        f" · {counted(len(timing.issues), 'instruction')} a trip · bottleneck: ",
        tag("b", bottleneck),
        f", {cycles:,.0f} cycles",
    )
    keys = (
        tag("span", f"{CAUSES[cause]} {idle:,}", class_=f"key {cause}")
        for cause, idle in delays.most_common()
    )
    remarks = [f"With {warps:g} warps on each scheduler. "]
    if len(loop.blocks) > 1:
        remarks.append(f"The trip follows {' → '.join(block.name for block in timing.path)}")
        remarks.append(", and passes an inner loop once. " if loop.children else ". ")
    worst = max(timing.issues, key=lambda issue: issue.delay)
    at = code.index[worst.instr]
    longest = tag("a", f"{worst.instr.op} {address(at)}", href=code.link(at))
    left = tag(
        "div",
        draw_timeline(code, timing),
        _note(f"{timing.cycles:,} cycles alone, of which idle: ", keys),
        _note(
            remarks, f"The longest pause is {counted(worst.delay, 'cycle')}, before ", longest, "."
        ),
    )
    body = tag("div", left, bars(bounds, [bottleneck]), class_="loop")
    return tag("details", summary, body, open="" if opened else None)


def _occupancy(code: Code, occupancy: Occupancy, threads_given: bool) -> Markup:
    origin = "as given"
    if not threads_given:
        bounded = bounded_threads(code.kernel)
        origin = "from the launch bounds" if bounded else "assumed: set it with --block"
    target, limiters = code.target, occupancy.limiters
    verdict = (
        f"{occupancy.warps} of {target.max_warps} warps, in {counted(occupancy.blocks, 'block')}"
    )
    if not occupancy.blocks:
        verdict = "Not even one block fits"
    advice = None
    if limiters == ["registers"]:
        warps = occupancy.warps + occupancy.block_warps
        advice = f" With at most {target.registers_for(warps)} registers, {warps} warps would fit."
    return _card(
        "Occupancy",
        tag("p", f"{verdict}: limited by ", tag("b", " and ".join(limiters)), ".", advice),
        bars(occupancy.limits, limiters),
        _note(f"The blocks that each allows, of {occupancy.threads} threads ({origin})."),
    )


def _pressure(code: Code) -> Markup:
    return _card(
        "Register pressure",
        tag("p", "At most ", tag("b", max(code.live.values())), " registers are live at once."),
        draw_pressure(code),
        _note(
            "By address, with loops shaded. The allocation includes two that the hardware keeps."
        ),
    )


def _banks(code: Code) -> Markup:
    found = [
        (-code.depth[block], -code.conflicts[at], at)
        for block, span in code.spans.items()
        for at in span
        if code.conflicts[at]
    ]
    looping = sum(bool(depth) for depth, _, _ in found)
    verdict = f"{counted(len(found), 'instruction')}, {looping:,} in loops." if found else "None."
    examples = (
        tag(
            "li",
            tag("a", f"{code.instrs[at].op} {address(at)}", href=code.link(at)),
            describe_conflict(code, at).removeprefix("bank conflict"),
        )
        for _, _, at in sorted(found)[:_EXAMPLES_SHOWN]
    )
    return _card("Bank conflicts", tag("p", verdict), tag("ul", examples), _note(_ABOUT_BANKS))
