"""Does ten times the input cost at most 15 times the time and the memory?

    python -m benchmarks.scaling [SHAPE...] [--scale 2] [--rounds 3] [--passes] [--record]

Each shape of kernel is compiled at two sizes, each in a fresh process. Time is CPU time, gass's and
LLVM's. Memory is the peak of both. What a tiny kernel of the same shape costs, which is loading, is
taken off: it would flatter the ratios. The exit status is 1 if a ratio is over the bound.
"""

from __future__ import annotations

import multiprocessing
import os
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Final, NamedTuple

import click

from benchmarks import pages
from benchmarks.markdown import row, table
from gass.compiler import finish
from gass.frontend.llvm import worker
from gass.manager.reading import read_program
from gass.manager.runner import run_passes
from gass.pipeline import Pipeline, passes_to_come

GROWTH: Final = 10
BOUND: Final = 15
_TINY: Final = 4
_HEADS: Final = "Shape", "Instructions", "gass, s", "LLVM, s", "MB", "Time", "gass alone", "Memory"


def _kernel(body: Iterator[str], result: str, name: str = "k") -> str:
    """The body starts from `%v0`, which differs from thread to thread, and its result is stored."""
    lines = "\n".join(body)
    return f"""define ptx_kernel void @{name}(ptr %in, ptr %out, i32 %n) {{
        entry:
        %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        %from = getelementptr i32, ptr %in, i32 %t
        %to = getelementptr i32, ptr %out, i32 %t
        %v0 = load i32, ptr %from
        {lines}
        store i32 {result}, ptr %to
        ret void\n}}\n"""


def _load(name: str, index: int) -> str:
    return f"""{name}.at = getelementptr i32, ptr %from, i32 {index}
        {name} = load i32, ptr {name}.at"""


def _store(name: str, index: int) -> str:
    return f"""{name}.to = getelementptr i32, ptr %to, i32 {index}
        store i32 {name}, ptr {name}.to"""


def arithmetic(count: int, name: str = "k") -> str:
    def body() -> Iterator[str]:
        for i in range(count):
            yield f"%a{i} = mul i32 %v{i}, {2 * i + 3}"
            yield f"%b{i} = lshr i32 %a{i}, {i % 13 + 3}"
            yield f"%c{i} = xor i32 %b{i}, %v{max(i - 5, 0)}"
            yield f"%v{i + 1} = add i32 %c{i}, %a{i}"

    return _kernel(body(), f"%v{count}", name)


def accesses(count: int) -> str:
    def body() -> Iterator[str]:
        for i in range(count):
            yield _load(f"%x{i}", 32 * i + 32)
            yield f"%v{i + 1} = add i32 %v{i}, %x{i}"
            yield _store(f"%v{i + 1}", 32 * i + 32)

    return _kernel(body(), f"%v{count}")


def diamonds(count: int) -> str:
    def body() -> Iterator[str]:
        for i in range(count):
            yield f"%c{i} = icmp ult i32 %v{i}, {1000 * i + 7}"
            yield f"br i1 %c{i}, label %then{i}, label %else{i}\nthen{i}:"
            yield _load(f"%x{i}", i + 1)
            yield f"br label %join{i}\nelse{i}:"
            yield f"%y{i} = mul i32 %v{i}, %n"
            yield _store(f"%y{i}", i + 1)
            yield f"br label %join{i}\njoin{i}:"
            yield f"%v{i + 1} = phi i32 [%x{i}, %then{i}], [%y{i}, %else{i}]"

    return _kernel(body(), f"%v{count}")


def loops(count: int) -> str:
    def body() -> Iterator[str]:
        yield "br label %before0\nbefore0:"
        for i in range(count):
            yield f"br label %loop{i}\nloop{i}:"
            yield f"%x{i} = phi i32 [%v{i}, %before{i}], [%v{i + 1}, %loop{i}]"
            yield f"%at{i} = getelementptr i32, ptr %in, i32 %x{i}"
            yield f"%v{i + 1} = load volatile i32, ptr %at{i}"
            yield f"%c{i} = icmp ugt i32 %v{i + 1}, {i + 1}"
            yield f"br i1 %c{i}, label %loop{i}, label %before{i + 1}\nbefore{i + 1}:"

    return _kernel(body(), f"%v{count}")


def ladder(count: int) -> str:
    """A switch in which every case falls through to the next."""

    def body() -> Iterator[str]:
        cases = " ".join(f"i32 {3 * i}, label %case{i}" for i in range(1, count))
        yield f"switch i32 %v0, label %case0 [{cases}]"
        for i in range(count):
            fallen = f", [%v{i}, %case{i - 1}]" if i else ""
            yield f"case{i}:\n%x{i} = phi i32 [%t, %entry]{fallen}"
            yield f"%v{i + 1} = mul i32 %x{i}, %n"
            yield _store(f"%v{i + 1}", 2 * i + 2)
            yield f"br label %case{i + 1}"
        yield f"case{count}:"

    return _kernel(body(), f"%v{count}")


def switch(count: int) -> str:
    """All the cases lead to one phi."""

    def body() -> Iterator[str]:
        cases = " ".join(f"i32 {3 * i}, label %case{i}" for i in range(count))
        yield f"switch i32 %v0, label %join [{cases}]"
        for i in range(count):
            yield f"case{i}:\n%x{i} = mul i32 %n, {2 * i + 3}"
            yield "store volatile i32 %t, ptr %to\n" * (i % 2) + _load(f"%y{i}", i + 1)
            yield f"%z{i} = xor i32 %x{i}, %y{i}\nbr label %join"
        yield "join:\n%z = phi i32 [%t, %entry]"
        yield from (f", [%z{i}, %case{i}]" for i in range(count))

    return _kernel(body(), "%z")


def uniform_values(count: int) -> str:
    """Values that the whole warp shares, all live at once: far more than its uniform registers."""

    def body() -> Iterator[str]:
        for i in range(count):
            yield f"%s{i} = xor i32 %n, {i + 1}\n%u{i} = mul i32 %s{i}, {2 * i + 3}"
        for i in range(count):
            yield f"%a{i} = mul i32 %v{i}, %u{count - 1 - i}\n%v{i + 1} = xor i32 %a{i}, %t"

    return _kernel(body(), f"%v{count}")


def neighbours(count: int) -> str:
    """Consecutive shared words. Only gass knows their alignment, and can join them into vectors."""

    def body() -> Iterator[str]:
        for i in range(count):
            words = range(4 * i + 4, 4 * i + 8)
            for at in words:
                yield f"{_load(f'%x{at}', at)}\n%y{at} = add i32 %x{at}, %v0"
            yield from (_store(f"%y{at}", at) for at in words)

    shared = "getelementptr <4 x i32>, ptr addrspacecast (ptr addrspace(3) @words to ptr), i32 %t"
    text = re.sub("getelementptr i32, ptr %(in|out), i32 %t", shared, _kernel(body(), "%v0"))
    return f"@words = external addrspace(3) global [0 x i32], align 4\n{text}"


def live_values(count: int) -> str:
    """All are loaded before the first is used, so most of them spill."""

    def body() -> Iterator[str]:
        for i in range(count):
            yield f"%x{i} = load volatile i32, ptr %from"
        for i in range(count):
            yield f"%a{i} = mul i32 %v{i}, %x{count - 1 - i}"
            yield f"%v{i + 1} = xor i32 %a{i}, %x{i}"

    return _kernel(body(), f"%v{count}")


def kernels(count: int) -> str:
    return "".join(arithmetic(4, f"k{i}") for i in range(count))


SHAPES: Final[dict[str, tuple[Callable[[int], str], int]]] = {
    "arithmetic": (arithmetic, 400),
    "accesses": (accesses, 300),
    "neighbours": (neighbours, 100),
    "diamonds": (diamonds, 150),
    "loops": (loops, 200),
    "ladder": (ladder, 200),
    "switch": (switch, 200),
    "live-values": (live_values, 400),
    "uniform-values": (uniform_values, 300),
    "kernels": (kernels, 100),
}
"""Each shape, and the smaller of its two counts."""


class Cost(NamedTuple):
    instructions: int
    gass_seconds: float
    llvm_seconds: float
    megabytes: float
    passes: dict[str, float]

    @property
    def seconds(self) -> float:
        return self.gass_seconds + self.llvm_seconds


def _compile(text: str) -> Cost:
    """The cost of one compile. LLVM's and the memory are totals for this process so far."""
    clock, passes = [time.process_time()], {}

    def lap(name: str) -> None:
        clock.append(time.process_time())
        passes[name] = clock[-1] - clock[-2]

    program = read_program(text, "sm_86")
    lap("read")
    run_passes(program, passes_to_come(Pipeline(), program), lambda step, *_: lap(step.name))
    module = finish(program)
    lap("encode and verify")
    worker.stop()  # a child's usage is known only once it has ended
    own, child = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return Cost(
        sum(kernel.instructions for kernel in module.kernels.values()),
        clock[-1] - clock[0],
        child.ru_utime + child.ru_stime,
        (own.ru_maxrss + child.ru_maxrss) / 1024,
        passes,
    )


def _measure_here(shape: str, count: int) -> Cost:
    make = SHAPES[shape][0]
    tiny, full = _compile(make(_TINY)), _compile(make(count))
    return full._replace(
        llvm_seconds=max(full.llvm_seconds - 2 * tiny.llvm_seconds, 0.0),  # two children loaded
        megabytes=full.megabytes - tiny.megabytes,
    )


def measure(shape: str, count: int) -> Cost:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measure_here, (shape, count))


def _mean(costs: list[Cost]) -> Cost:
    instructions, *figures, passes = zip(*costs)
    by_pass = {name: fmean(its[name] for its in passes) for name in passes[0]}
    return Cost(instructions[0], *map(fmean, figures), by_pass)


def measure_interleaved(shape: str, count: int, rounds: int) -> tuple[Cost, Cost]:
    """A shared machine's speed drifts, so each long compile lies between short ones."""
    small, large = [], []
    for _ in range(rounds):
        small.append(measure(shape, count))
        large.append(measure(shape, count * GROWTH))
        small.append(measure(shape, count))
    return _mean(small), _mean(large)


def _change(small: float, large: float, digits: int) -> str:
    return f"{small:.{digits}f} → {large:.{digits}f}"


@click.command(help=__doc__)
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option("--scale", default=1.0, help="Multiply every size by this.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--passes", is_flag=True, help="List the slowest passes of each shape.")
@click.option("--record", is_flag=True, help="Keep the table, and rewrite its page.")
def main(shapes: tuple[str, ...], scale: float, rounds: int, passes: bool, record: bool) -> None:
    print(table(_HEADS, []))
    worst, rows = 0.0, {}
    for shape in shapes or SHAPES:
        count = round(SHAPES[shape][1] * scale)
        small, large = measure_interleaved(shape, count, rounds)
        ratios = (
            large.seconds / small.seconds,
            large.gass_seconds / small.gass_seconds,
            large.megabytes / max(small.megabytes, 1),
        )
        changes = map(_change, small[:4], large[:4], (0, 2, 2, 0))
        rows[shape] = [[shape, *changes, *(f"{r:.1f}x" for r in ratios)]]
        print(row(*rows[shape]), flush=True)
        worst = max(worst, *ratios)
        for name in sorted(large.passes, key=lambda name: -large.passes[name])[: 6 * passes]:
            print(f"    {name}: {_change(small.passes[name], large.passes[name], 2)} s", flush=True)
    if record:
        caption = f"Means of {rounds} rounds, on {os.cpu_count()} cores."
        pages.publish("scaling", caption, _HEADS, rows)
    sys.exit(worst > BOUND)


if __name__ == "__main__":
    main()
