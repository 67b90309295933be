"""Dependence graphs for the modulo scheduler's tests."""

import random

from gass.tile.schedule.problem import Edge, Graph, Node


def copy(name, size, kind="copy"):
    return Node(name, ((kind, size),), shared_bytes=size)


def matmul(rows=128, columns=256, depth=64, warps=8, fetch="copy"):
    nodes = (
        copy("copy A", 2 * rows * depth, fetch),
        copy("copy B", 2 * columns * depth, fetch),
        Node("matmul", (("matmul", rows * columns * depth),), 4 * rows * columns),
    )
    return Graph(nodes, (Edge(0, 2), Edge(1, 2), Edge(2, 2, 1, accumulates=True)), warps)


def attention(head=128, queries=128, keys=128, warps=8):
    scores, output, row = queries * keys, queries * head, 16 * queries
    nodes = (
        copy("copy K", 2 * keys * head),
        copy("copy V", 2 * keys * head),
        Node("S", (("matmul", scores * head),), 4 * scores),
        Node("max", (("alu", scores), ("shuffle", queries)), row),
        Node("exp", (("special", scores), ("fma", scores)), 4 * scores),
        Node("alpha", (("special", 4 * queries), ("fma", 4 * queries)), row),
        Node("sum", (("fma", scores),), row),
        Node("P", (("alu", scores // 2),), 2 * scores),
        Node("rescale", (("fma", output),), 4 * output),
        Node("O", (("matmul", scores * head),), 4 * output),
    )
    at = {node.name: index for index, node in enumerate(nodes)}
    uses = {
        "S": ["copy K"],
        "max": ["S"],
        "exp": ["S", "max"],
        "alpha": ["max"],
        "sum": ["exp", "alpha"],
        "P": ["exp"],
        "rescale": ["alpha"],
        "O": ["P", "copy V"],
    }
    carried = [("max", "max"), ("max", "alpha"), ("sum", "sum"), ("O", "rescale")]
    edges = [Edge(at[source], at[target]) for target in uses for source in uses[target]]
    edges += [Edge(at[source], at[target], 1) for source, target in carried]
    edges.append(Edge(at["rescale"], at["O"], accumulates=True))
    return Graph(nodes, tuple(edges), warps, reserved_shared_bytes=2 * output)


def random_loop(seed, size, warps=8):
    """Copies, matmuls and arithmetic on tiles of 128 x 64, with some values carried round."""
    rng, tile = random.Random(seed), 128 * 64
    nodes = [copy(f"copy {n}", 2 * tile) for n in range(1 + size // 8)]
    copies, edges = len(nodes), []
    for n in range(copies, size):
        kind = rng.choice(["matmul", "fma", "alu", "special"]) if n >= 2 * copies else "matmul"
        amount = tile * (rng.choice([32, 64, 128]) if kind == "matmul" else rng.choice([1, 2]))
        nodes.append(Node(f"{kind} {n}", ((kind, amount),), rng.choice([2048, tile, 2 * tile])))
        if kind == "matmul":
            edges.append(Edge(n % copies, n))
        recent = range(max(copies, n - 3), n)
        edges += [Edge(source, n) for source in rng.sample(recent, min(len(recent), 1 + n % 2))]
        if rng.random() < 0.2:
            edges.append(Edge(n, rng.choice([*recent, n]), 1))
    return Graph(tuple(nodes), tuple(edges), warps)
