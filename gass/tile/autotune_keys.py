"""What a stored search is filed under: the text of its program, as version 1 spells it.

The programs may improve, but which candidate is fastest does not change with them. So these texts
are frozen. They are never compiled.
"""

from __future__ import annotations

import math

from gass.integers import ceil_div
from gass.tile.builder import Builder, Tile
from gass.tile.heuristics import Choice
from gass.tile.ir import Program
from gass.tile.problems import Attention, Problem


def program_text(problem: Problem, choice: Choice) -> str:
    if isinstance(problem, Attention):
        assert choice.block is not None
        program = _attention(problem, *choice.block)
    else:
        program = problem.program(choice)
    return str(program).replace("_nan ", " ")  # version 1 has one maximum, and one minimum


def _attention(problem: Attention, queries: int, keys: int) -> Program:
    build, length, size = Builder("attention"), problem.length, problem.head_size
    for name in "qkvo":
        build.tensor(name, problem.element, (problem.heads, length, size))
    scale = (size**-0.5 if problem.scale is None else problem.scale) * math.log2(math.e)
    with build.parallel(problem.heads) as head, build.parallel(ceil_div(length, queries)) as number:
        causal = problem.causal
        row = (length - (number + 1) * queries).maximum(0) if causal else number * queries
        q = build.load("q", (head, row, 0), (queries, size))

        def step(column: Tile, out: Tile, peak: Tile, total: Tile) -> tuple[Tile, ...]:
            scores = q @ build.load("k", (head, column, 0), (keys, size), transposed=True)
            last = build.iota((queries, 1)) + (row - column) if causal else length - 1 - column
            scores = (build.iota((1, keys)) <= last).select(scores, -math.inf)
            highest = scores.row_max() * scale
            new_peak = (highest > peak + 8).select(highest, peak)
            weights, decay = (scores * scale - new_peak).exp2(), (peak - new_peak).exp2()
            total = total * decay + weights.row_sum()
            v = build.load("v", (head, column, 0), (keys, size))
            return build.matmul(weights.cast(problem.element), v, out * decay), new_peak, total

        start = [
            build.constant(x, "f32", (queries, n)) for x, n in ((0, size), (-math.inf, 1), (0, 1))
        ]
        stop = (row + queries).minimum(length) if causal else length
        out, _, total = build.loop(0, stop, keys, start, step)
        build.store("o", (head, row, 0), (out / total).cast(problem.element))
    return build.finish()
