"""`gass tile`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from gass.cli.files import read_input
from gass.cli.tiling import Request, request_options, tile_option
from gass.errors import CompileError
from gass.frontend.encoding import decode


@click.command("tile")
@click.argument("file", type=click.Path(path_type=Path))
@tile_option
@request_options
def command(file: Path, **options: Any) -> None:
    """Compile a program in the tile IR's text form."""
    from gass.tile import Options, parse

    request, data = Request(**options), read_input(file)
    try:
        request.compile(parse(decode(data)), Options())
    except CompileError as error:
        raise CompileError(f"{file}: {error}") from error
