"""Solve the schedules that come with the package: those of every loop that a heuristic chooses.

    python -m tools.ship_schedules

Run it after a change to the heuristics, the lowering or the machine model. Layouts, sizes and
epilogues do not change a matmul's loop, so one problem stands for them all. Prologues, and rows
that are not a multiple of 16 bytes, do change it, and are solved when they are first met.
"""

from dataclasses import replace
from itertools import product

from gass.isa.target import TARGETS
from gass.tile.compiler import compile
from gass.tile.devices import typical_device
from gass.tile.heuristics import matmul_tiles
from gass.tile.problems import HEAD_SIZES, Attention, Matmul
from gass.tile.schedule import cache
from gass.tile.schedule.find import Problem, ship

_EVEN, _RAGGED = 4096, 4000


def configurations(target):
    """Each problem, with a choice that the heuristic or the search may make for it."""
    device = typical_device(target)
    for accumulate, out in product(("f32", "f16"), ("f16", "f32")):
        problem = Matmul(_EVEN, _EVEN, _EVEN, accumulate=accumulate, out=out)
        deepest = max(problem.choices(device), key=lambda choice: choice.options.rank)
        yield from ((problem, deepest.but(tile=tile)) for tile in matmul_tiles(target))
    masks = [(_EVEN, False), (_RAGGED, False), (_EVEN, True)]
    for head_size, (length, causal) in product(HEAD_SIZES, masks):
        problem = Attention(16, length, head_size, causal=causal)
        yield from ((problem, choice) for choice in problem.choices(device))


def loops(targets=TARGETS):
    """The scheduler's problems, each once, with as many ranks as any configuration wants."""
    found = {}
    for name in targets:
        for problem, choice in configurations(TARGETS[name]):
            options = replace(choice.options, schedule="greedy", rank=0)
            plan = compile(problem.program(choice), name, options)._plan
            loop = Problem(plan.graph, plan.machine, True, choice.options.rank + 1)
            key = cache.key_of(loop.graph, loop.machine, loop.specialise, 0)
            found[key] = max(loop, found.get(key, loop), key=lambda each: each.ranks)
    return list(found.values())


def _announced(problems):
    for number, problem in enumerate(problems, 1):
        size = f"{len(problem.graph.nodes)} nodes, {problem.ranks} ranks"
        print(f"{number} of {len(problems)}: {problem.machine.name}, {size}", flush=True)
        yield problem


if __name__ == "__main__":
    ship(_announced(loops()))
