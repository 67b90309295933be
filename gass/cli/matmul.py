"""`gass matmul`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Final

import click

from gass.cli.tiling import (
    SIZE,
    Request,
    element_option,
    request_options,
    search_option,
    tile_option,
)

if TYPE_CHECKING:
    from gass.tile.builder import Tile

_LAYOUT: Final = click.Choice(["row", "column"])


@click.command("matmul")
@click.argument("m", type=SIZE)
@click.argument("n", type=SIZE)
@click.argument("k", type=SIZE)
@element_option
@click.option("--accumulate", type=click.Choice(["f32", "f16"]), default="f32", show_default=True)
@click.option(
    "--result", type=click.Choice(["f16", "bf16", "f32"]), help="C's type.  [default: as --element]"
)
@click.option("--layout-a", type=_LAYOUT, default="row", help="Row- or column-major.")
@click.option("--layout-b", type=_LAYOUT, default="row", help="The default for both is row.")
@click.option("--scale", type=float, help="Multiply the product by this.")
@click.option("--bias", is_flag=True, help="Then add a row of N, of A's type.")
@click.option(
    "--activation",
    type=click.Choice(["relu", "leaky_relu", "gelu", "sigmoid", "tanh"]),
    help="Then apply this.",
)
@click.option("--residual", is_flag=True, help="Then add a matrix like C.")
@tile_option
@search_option
@request_options
def command(
    m: int,
    n: int,
    k: int,
    element: str,
    accumulate: str,
    result: str | None,
    layout_a: str,
    layout_b: str,
    scale: float | None,
    bias: bool,
    activation: str | None,
    residual: bool,
    **options: Any,
) -> None:
    """Generate a tensor-core matmul of M x K by K x N."""
    from gass.tile.problems import ACTIVATIONS, Matmul

    if element == "bf16" and accumulate == "f16":
        raise click.UsageError("bf16 can only be accumulated in f32")
    if scale is not None and not math.isfinite(scale):
        raise click.UsageError(f"--scale must be finite, not {scale}")

    def epilogue(tile: Tile, *extras: Tile) -> Tile:
        tile = tile if scale is None else tile * scale
        tile = tile + extras[0] if bias else tile
        tile = ACTIVATIONS[activation](tile) if activation else tile
        return tile + extras[-1] if residual else tile

    result = result or element
    problem = Matmul(
        *(m, n, k, element, accumulate, result),
        transposed=(layout_a == "column", layout_b == "column"),
        epilogue=epilogue if scale is not None or bias or activation or residual else None,
        extras=((element, (1, n)),) * bias + ((result, (m, n)),) * residual,
    )
    Request(**options).solve(problem)
