"""`gass attention`."""

from __future__ import annotations

import math
from typing import Any

import click

from gass.cli.tiling import (
    SIZE,
    Request,
    element_option,
    parse_sides,
    request_options,
    search_option,
)


@click.command("attention")
@click.argument("batch", type=SIZE)
@click.argument("heads", type=SIZE)
@click.argument("length", type=SIZE)
@click.argument("head_size", type=click.Choice(["64", "128"]), metavar="HEAD_SIZE")
@click.option("--causal", is_flag=True, help="A query sees no later key.")
@element_option
@click.option("--scale", type=float, help="Of the scores.  [default: 1 / sqrt(HEAD_SIZE)]")
@click.option("--block", callback=parse_sides, metavar="QxK", help="Queries and keys for one step.")
@search_option
@request_options
def command(
    batch: int,
    heads: int,
    length: int,
    head_size: str,
    causal: bool,
    element: str,
    scale: float | None,
    block: tuple[int, int] | None,
    **options: Any,
) -> None:
    """Generate forward attention, for a HEAD_SIZE of 64 or 128."""
    from gass.tile.problems import Attention

    if scale is not None and not 0 < scale < math.inf:
        raise click.UsageError(f"--scale must be a positive number, not {scale}")
    if block and not all(0 < side <= 512 and side % 16 == 0 for side in block):
        raise click.UsageError("--block must be two multiples of 16, up to 512")
    problem = Attention(batch * heads, length, int(head_size), element, causal, scale)
    Request(**options).solve(problem, block)
