"""Running tile programs in tests, random programs, and random schedules for them."""

import random

import numpy as np
from networkx.utils import UnionFind

from gass.tile.builder import Builder
from gass.tile.compiler import compile, lower
from gass.tile.interpreter import decode, encode, interpret
from gass.tile.schedule.problem import Schedule
from gass.tile.schedule.solution import Solution

ROUNDING = {"f16": 2**-11, "bf16": 2**-8, "f32": 2**-24, "i32": 0}
"""The most that rounding to each element changes a number, relative to its size."""


def arrays_for(program, seed=0):
    """Normal numbers in each input, and sevens in each output."""
    rng, written = np.random.default_rng(seed), program.written()
    return [
        encode(np.full(t.shape, 7) if name in written else rng.normal(size=t.shape), t.element)
        for name, t in program.tensors.items()
    ]


def numbers(program, arrays):
    return {t.name: decode(array, t.element) for t, array in zip(program.tensors.values(), arrays)}


def interpreted(program, seed=0):
    arrays = arrays_for(program, seed)
    interpret(program, *arrays)
    return numbers(program, arrays)


def executed(program, arch, options=None, device="sim", seed=0):
    arrays = arrays_for(program, seed)
    compile(program, arch, options)(*arrays, device=device)
    return numbers(program, arrays)


def assert_alike(found, wanted, note=""):
    """To a few roundings of a half, at the size of each tensor's largest element."""
    for name, values in wanted.items():
        np.testing.assert_allclose(
            found[name], values, rtol=0, atol=2**-8 * np.abs(values).max(), err_msg=f"{name} {note}"
        )


def assert_passes_keep_meaning(program, arch, options=None):
    wanted = interpreted(program)
    for name, lowered in lower(program, arch, options):
        assert_alike(interpreted(lowered), wanted, f"after {name}")


def random_program(seed):
    """A loop of loads, matmuls, arithmetic and stores, whose trip count differs among blocks."""
    rng, build, side = random.Random(seed), Builder("random"), 64
    blocks, steps, pad = 5, 4, rng.choice([0, 0, 0, 8, 3])
    for name in "ab":
        build.tensor(name, "f16", (blocks * side - pad, steps * side - pad))
    for name, element in ("trace", "f16"), ("out", rng.choice(["f16", "f32"])), ("sums", "f32"):
        build.tensor(name, element, (blocks * side - pad, 1 if name == "sums" else steps * side))

    with build.parallel(blocks) as block:
        row = block * side

        def load(column):
            at = (row, column)
            return build.load(rng.choice("ab"), at, (side, side), transposed=rng.random() < 0.3)

        fixed = load(0)

        def step(column, *carried):
            tiles, halves = list(carried), [fixed, load(column)]
            tiles.append((halves[0] @ halves[1]) * 0.125)
            makers = [
                lambda x, y: x * 0.5 + y.tanh(),
                lambda x, y: (x - x.row_max()).exp2(),
                lambda x, y: x.maximum(y) - y.row_sum() * 0.01,
                lambda x, y: x + load(column).cast("f32"),
                lambda x, y: (build.iota((1, side)) + column <= row).select(x, -1),
                lambda x, y: build.matmul((x * 0.1).tanh().cast("f16"), load(column), y),
                lambda x, y: (rng.choice(halves) @ (x * 0.1).tanh().cast("f16")) * 0.125,
                lambda x, y: build.matmul(rng.choice(halves), rng.choice(halves), y),
            ]
            for _ in range(rng.randint(1, 4)):
                tiles.append(rng.choice(makers)(tiles[-1], rng.choice(tiles)))
            if rng.random() < 0.3:
                build.store("trace", (row, column), rng.choice(tiles).cast("f16"))
            return [tiles[-1], *(rng.choice(tiles) for _ in carried[1:])]

        start = [build.constant(0, "f32", (side, side)), fixed.cast("f32")][: rng.randint(1, 2)]
        stop = rng.choice([row, row, steps * side, side])
        results = build.loop(0, stop, side, start, step)
        element = build._program.tensors["out"].element
        build.store("out", (row, side), results[0].cast(element))
        build.store("sums", (row, 0), results[-1].row_sum())
    return build.finish()


def random_scheduler(seed):
    """Stands in for `find_schedule`. Its schedules keep the dependences, and little else."""

    def find(graph, machine, *_):
        rng, count = random.Random(seed), len(graph.nodes)
        together = UnionFind(range(count))
        for edge in graph.edges:
            if edge.distance or edge.accumulates:
                together.union(edge.source, edge.target)
        workers = rng.randint(1, 2) if machine.max_groups > 1 else 1
        producer = machine.max_groups > 1 and rng.random() < 0.7
        chosen = {together[n]: rng.randrange(workers) for n in range(count)}
        groups = [
            -1 if producer and node.work[0][0] == "copy" else chosen[together[n]]
            for n, node in enumerate(graph.nodes)
        ]
        starts = []
        for n in range(count):
            ready = [starts[e.source] + 2 for e in graph.edges if e.target == n and not e.distance]
            starts.append(max(ready, default=0) + rng.randrange(4))
        carried = (starts[e.source] + 2 - starts[e.target] for e in graph.edges if e.distance)
        interval = max(*carried, -(-max(starts) // 3), rng.randint(2, 8))
        names = sorted(set(groups))
        schedule = Schedule(
            interval,
            tuple(starts),
            tuple(start + 1 for start in starts),
            tuple(map(names.index, groups)),
            rng.randint(0, 1),
            tuple(rng.randint(1, 2) * bool(node.shared_bytes) for node in graph.nodes),
            tuple(24 if name < 0 else 200 for name in names),
        )
        return Solution(schedule, False, 0, 0, "random")

    return find


def random_nest(seed):
    """Loops before, after and inside each other, with tiles of several shapes passed among them."""
    rng, build = random.Random(seed), Builder("nest")
    rows, element = rng.choice([32, 64, 64, 128]), rng.choice(["f16", "f16", "bf16"])
    build.tensor("a", element, (300, rng.choice([192, 200, 190, 187])))
    build.tensor("scale", "f32", (1, 64))
    build.tensor("out", rng.choice([element, "f32"]), (3, rows, 64))

    def load(shape, index):
        flip = rng.random() < 0.3
        return build.load("a", (rng.choice([0, index]), index), shape[:: 1 - 2 * flip], flip)

    def steps(x, index, left, depth):
        for _ in range(rng.randint(1, 2)):
            kind, inner = rng.randrange(6 if depth else 4), rng.choice([16, 32, 48])
            if kind == 0:
                x = build.matmul(load((rows, inner), index), load((inner, 64), index), x) * 0.25
            elif kind == 1:
                x = build.matmul(left, load((32, 64), index), x * 0.5)
            elif kind == 2:
                x = (x * 0.1).tanh().cast(element) @ load(
                    (64, 64), index
                ) * 0.25 + x.row_min() * 0.1
            elif kind == 3:
                x = (
                    x * 0.5
                    + build.load("scale", (0, 0), (1, 64))
                    + load((rows, 64), index).cast("f32")
                )
            else:
                start, stop = rng.choice([(0, 96), (16, index), (index, 100), (8, 8)])
                (x,) = build.loop(start, stop, 32, [x], lambda i, y: steps(y, i, left, depth - 1))
        return x

    early = load((rows, 32), build.constant(8, "i32"))
    with build.parallel(3) as block:
        x = build.constant(1, "f32", (rows, 64))
        for _ in range(2):
            x = steps(x, block * 48, early, 2)
        build.store("out", (block, 0, 0), x.cast(build._program.tensors["out"].element))
    return build.finish()
