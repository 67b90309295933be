"""The `gass` command: finds the subcommand, and turns errors into messages."""

from __future__ import annotations

from contextlib import nullcontext
from importlib import import_module
from typing import Any, Final

import click

import gass
from gass.cli.failures import report
from gass.cli.files import protecting_inputs
from gass.cli.process import owning_process
from gass.cli.warnings import showing_warnings

_COMMANDS: Final = (
    *("compile", "run", "asm", "disasm", "verify", "opt", "report", "compare", "tune"),
    *("matmul", "attention", "tile"),
)


class _Commands(click.Group):
    """Each subcommand is `command` in a module of its name, imported only if it is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"gass.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def __call__(self, *args: Any, **options: Any) -> Any:
        """With no arguments, this is the `gass` script."""
        with nullcontext() if args or options.keys() - {"prog_name"} else owning_process():
            return super().__call__(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with protecting_inputs(), showing_warnings():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as error:
            ctx.exit(report("gass", error))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(gass.__version__, prog_name="gass")
def main() -> None:
    """Compile LLVM IR to NVIDIA machine code, without ptxas."""
