"""What `gass matmul`, `gass attention` and `gass tile` share: their options and their output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar

import click

from gass.cli.files import is_stdout, write_output
from gass.cli.passes import split_names
from gass.isa.target import TARGETS

if TYPE_CHECKING:
    from gass.tile.compiler import Kernel
    from gass.tile.ir import Program
    from gass.tile.lower.context import Options
    from gass.tile.problems import Problem

Command = TypeVar("Command", bound=Callable[..., None])

SIZE: Final = click.IntRange(1, 2**30 - 1)
_BLACKWELL, _HOPPER = "sm_100", "sm_90a"
_EVERY_PASS: Final = "all"


def parse_sides(
    _: click.Context, param: click.Parameter, text: str | None
) -> tuple[int, ...] | None:
    """As many whole numbers as the option's help shows, such as `128x256x64`."""
    if text is None:
        return None
    sides, count = text.lower().replace(",", "x").split("x"), str(param.metavar).count("x") + 1
    if len(sides) != count or not all(side.isdecimal() and len(side) < 9 for side in sides):
        raise click.BadParameter(f"expected {count} numbers with x between them, not {text!r}")
    return tuple(map(int, sides))


tile_option: Final = click.option(
    "--tile", callback=parse_sides, metavar="MxNxK", help="Each block's share of the matrices."
)
search_option: Final = click.option(
    "--search", is_flag=True, help="Time some candidates on the GPU, and keep the winner."
)
element_option: Final = click.option(
    "--element", type=click.Choice(["f16", "bf16"]), default="f16", show_default=True
)
_PASS_NAMES: Final[dict[str, Any]] = {"multiple": True, "metavar": "A,B", "callback": split_names}
_OPTIONS: Final = (
    click.option(
        "--arch",
        required=True,
        type=click.Choice([*TARGETS, _BLACKWELL]),
        help=f"The GPU generation. For {_BLACKWELL}, only the schedule is solved.",
    ),
    click.option(
        "-o",
        "--output",
        type=click.Path(path_type=Path),
        help="Where to write.  [default: NAME.cubin here, or standard output for text]",
    ),
    click.option(
        "--emit",
        type=click.Choice(["cubin", "sass", "ll", "tile"]),
        help="`tile` is the plain program.  [default: cubin]",
    ),
    click.option(
        "--schedule",
        type=click.Choice(["solver", "greedy", "sequential"]),
        help="How to pipeline the main loop.  [default: solver]",
    ),
    click.option("--no-specialise", is_flag=True, help="Give all warps the same role."),
    click.option("--rank", type=int, metavar="N", help="Take the solver's Nth best, from 0."),
    click.option("--warps", type=int, metavar="N", help="How many warps share each tile."),
    click.option(
        "--blocks", type=int, metavar="N", help="The most blocks; 0 is one for each tile."
    ),
    click.option("--band", type=int, metavar="N", help="Rows of tiles that run together."),
    click.option("--disable", help="Leave out these lowering passes.", **_PASS_NAMES),
    click.option("--print-after", help="Print the program after these, or `all`.", **_PASS_NAMES),
)


def request_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class Request:
    """The shared options. Those that the user left open are None."""

    arch: str
    output: Path | None
    emit: str | None
    schedule: str | None
    no_specialise: bool
    rank: int | None
    warps: int | None
    blocks: int | None
    band: int | None
    disable: tuple[str, ...]
    print_after: tuple[str, ...]
    tile: tuple[int, int, int] | None = None
    search: bool = False

    def __post_init__(self) -> None:
        from gass.tile.lower.passes import PASSES

        optional = [name for name, step in PASSES.items() if step.optional]
        known = {"--disable": optional, "--print-after": [*PASSES, _EVERY_PASS]}
        for (flag, names), given in zip(known.items(), (self.disable, self.print_after)):
            for name in (name for name in given if name not in names):
                raise click.UsageError(f"{flag} takes one of {', '.join(names)}; not {name!r}")
        if self.arch == _BLACKWELL and (
            self.output or self.emit or self.print_after or self.search
        ):
            raise click.UsageError(f"gass makes no code for {_BLACKWELL}: it only shows a schedule")

    def changes(self) -> dict[str, Any]:
        """To the `Options`."""
        names = ("tile", "warps", "schedule", "rank", "blocks", "band")
        given = {name: getattr(self, name) for name in names}
        given |= {
            "disable": tuple(self.disable) or None,
            "specialise": False if self.no_specialise else None,
        }
        return {name: value for name, value in given.items() if value is not None}

    def solve(self, problem: Problem, block: tuple[int, int] | None = None) -> None:
        """Only a search looks at this machine's GPU, so other output is the same everywhere."""
        from gass.tile.devices import choose_device, typical_device
        from gass.tile.selection import choose

        overridden = bool(block or self.changes())
        if self.search and overridden:
            raise click.UsageError("--search chooses the tile and the schedule: leave those out")
        target = TARGETS[_HOPPER if self.arch == _BLACKWELL else self.arch]
        device = choose_device(self.arch, "gpu") if self.search else typical_device(target)
        if overridden or self.arch == _BLACKWELL:
            choice = problem.choices(device)[0]
            choice = replace(choice, block=block or choice.block)
            self.compile(problem.program(choice), choice.options)
        else:
            self._deliver(choose(problem, device, self.search)[1])

    def compile(self, program: Program, options: Options) -> None:
        from gass.tile.compiler import compile

        options = replace(options, **self.changes())
        if self.arch == _BLACKWELL:
            click.echo(_blackwell_schedule(program, options))
        else:
            self._deliver(compile(program, self.arch, options))

    def _deliver(self, kernel: Kernel) -> None:
        from gass.tile.compiler import lower

        stages = lower(kernel.program, kernel.arch, kernel.options) if self.print_after else ()
        for name, program in stages:
            if {name, _EVERY_PASS} & set(self.print_after):
                click.echo(f"# after {name}\n{program}", err=True)
        data, output = (
            _emitted(kernel, self.emit or "cubin"),
            self._destination(kernel.program.name),
        )
        if output is None:
            click.echo(data, nl=False)
        else:
            write_output(output, data)
        click.echo(f"{kernel.schedule}\n\n{_how_to_launch(kernel)}", err=output is None)

    def _destination(self, name: str) -> Path | None:
        """None is standard output."""
        if self.output is None and self.emit in (None, "cubin"):
            return Path(f"{name}.cubin")
        return None if str(self.output) == "-" or is_stdout(self.output) else self.output


def _emitted(kernel: Kernel, emit: str) -> bytes:
    if emit in ("tile", "ll"):
        return (kernel.llvm if emit == "ll" else str(kernel.program)).encode()
    return kernel.module.cubin if emit == "cubin" else kernel.module.sass.encode()


def _how_to_launch(kernel: Kernel) -> str:
    program, written = kernel.program, kernel.program.written()
    parameters = [
        f"{name}: {tensor.element} {tensor.shape}" + ", written" * (name in written)
        for name, tensor in program.tensors.items()
    ]
    parameters += [
        f"a tensor map of {spec.tensor}: box {spec.box}, swizzle {spec.swizzle}"
        for spec in kernel._emitted.maps
    ]
    return "\n".join(
        [
            f"launch '{program.name}' with grid {kernel.grid}, block {kernel.threads} and "
            f"{kernel.shared_bytes} bytes of dynamic shared memory",
            "parameters (arrays are row-major and aligned to 16 bytes):",
            *(f"  {number} {parameter}" for number, parameter in enumerate(parameters)),
        ]
    )


def _blackwell_schedule(program: Program, options: Options) -> str:
    """The loop's graph is the one that lowering makes for Hopper."""
    from gass.tile.compiler import compile, show_plan
    from gass.tile.lower.context import Plan
    from gass.tile.schedule.find import find_schedule
    from gass.tile.schedule.machines import BLACKWELL

    kernel = compile(program, _HOPPER, replace(options, schedule="greedy", rank=0))
    if kernel._plan is None:
        return kernel.schedule
    graph, wishes = kernel._plan.graph, (options.schedule, options.specialise, options.rank)
    return show_plan(Plan(graph, BLACKWELL, find_schedule(graph, BLACKWELL, *wishes)))
