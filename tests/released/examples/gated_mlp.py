"""A transformer's gated MLP as one tile program: y = (silu(x @ gate) * (x @ up)) @ down.

The hidden layer never leaves registers. The program is a plain loop; the solver pipelines it.

    python examples/gated_mlp.py [ARCH]
"""

import sys

import numpy as np

from gass import tile

ROWS, HIDDEN_STEP = 128, 64


def gated_mlp(tokens: int, width: int, hidden: int) -> tile.Program:
    build = tile.Builder("gated_mlp")
    build.tensor("x", "f16", (tokens, width))
    build.tensor("gate", "f16", (width, hidden))
    build.tensor("up", "f16", (width, hidden))
    build.tensor("down", "f16", (hidden, width))
    build.tensor("y", "f16", (tokens, width))

    with build.parallel(tokens, ROWS) as row:
        x = build.load("x", (row, 0), (ROWS, width))

        def step(unit: tile.Tile, y: tile.Tile) -> tile.Tile:
            gate = x @ build.load("gate", (0, unit), (width, HIDDEN_STEP))
            up = x @ build.load("up", (0, unit), (width, HIDDEN_STEP))
            active = (gate * gate.sigmoid() * up).cast("f16")
            return build.matmul(active, build.load("down", (unit, 0), (HIDDEN_STEP, width)), y)

        (y,) = build.loop(0, hidden, HIDDEN_STEP, [build.constant(0, "f32", (ROWS, width))], step)
        build.store("y", (row, 0), y.cast("f16"))
    return build.finish()


def main(arch: str = "sm_90a") -> None:
    tokens, width, hidden = 200, 128, 328
    random = np.random.default_rng(0)
    shapes = (tokens, width), (width, hidden), (width, hidden), (hidden, width)
    x, gate, up, down = (random.normal(0, 0.2, shape).astype(np.float16) for shape in shapes)
    y = np.zeros_like(x)

    kernel = tile.compile(gated_mlp(tokens, width, hidden), arch)
    print(kernel.schedule)
    kernel(x, gate, up, down, y)

    gated, raised = x.astype(float) @ gate, x.astype(float) @ up
    np.testing.assert_allclose(y, gated / (1 + np.exp(-gated)) * raised @ down, atol=5e-3)
    print("The result matches NumPy's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
