"""What is asked of a matmul or of attention, apart from the arrays and the options."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Final, Protocol

from gass.errors import CompileError
from gass.tile.builder import Tile
from gass.tile.check import need
from gass.tile.devices import Device
from gass.tile.heuristics import Choice, attention_choices, matmul_choices
from gass.tile.ir import Program
from gass.tile.pointwise import REDUCTIONS
from gass.tile.programs import Fusion, attention_program, matmul_program

ACTIVATIONS: Final[dict[str, Fusion]] = {
    "relu": Tile.relu,
    "leaky_relu": Tile.leaky_relu,
    "gelu": Tile.gelu,
    "sigmoid": Tile.sigmoid,
    "tanh": Tile.tanh,
}
HEAD_SIZES: Final = (64, 128)


class Problem(Protocol):
    def program(self, choice: Choice) -> Program: ...

    def choices(self, device: Device) -> list[Choice]:
        """The heuristic's own comes first."""

    def key(self) -> Hashable:
        """Equal only for problems that have the same programs."""


@dataclass(frozen=True)
class Matmul:
    """As for `matmul_program`, except that a fused function may be given by name."""

    m: int
    n: int
    k: int
    element: str = "f16"
    accumulate: str = "f32"
    out: str | None = None
    transposed: tuple[bool, bool] = (False, False)
    epilogue: Fusion | str | None = None
    extras: tuple[tuple[str, tuple[int, int]], ...] = ()
    biased: bool = False
    """Whether the first extra is added before the epilogue, which then gets the rest."""
    prologues: tuple[Fusion | str | None, Fusion | str | None] = (None, None)

    def program(self, choice: Choice | None = None) -> Program:
        last = _function(self.epilogue, "the epilogue")
        first, second = (_function(each, "a prologue") for each in self.prologues)

        def after_bias(product: Tile, bias: Tile, *others: Tile) -> Tile:
            return last(product + bias, *others) if last else product + bias

        program = matmul_program(
            self.m,
            self.n,
            self.k,
            self.element,
            accumulate=self.accumulate,
            out=self.out,
            transposed=self.transposed,
            epilogue=after_bias if self.biased else last,
            extras=self.extras,
            prologues=(first, second),
        )
        pointwise = all(op.name not in REDUCTIONS for op in program.body.ops)
        need(pointwise, "a fused function must be pointwise, without row reductions")
        return program

    def choices(self, device: Device) -> list[Choice]:
        return matmul_choices(self.m, self.n, device)

    def key(self) -> Hashable:
        """A function may be new and do the same, or be the same and close over new values."""
        fusions = (self.epilogue, *self.prologues)
        named = all(fusion is None or isinstance(fusion, str) for fusion in fusions)
        return self if named else str(self.program())


def _traced(function: Fusion, what: str, *tiles: Tile) -> Tile:
    try:
        return function(*tiles)
    except (TypeError, AttributeError) as error:  # such as from NumPy's or PyTorch's functions
        advice = "use the operators and methods of gass.tile.Tile"
        raise CompileError(f"{what} failed on tiles ({error}): {advice}") from error


def _function(fusion: Fusion | str | None, what: str) -> Fusion | None:
    if fusion is None:
        return None
    if callable(fusion):
        return partial(_traced, fusion, what)
    known = isinstance(fusion, str) and fusion in ACTIVATIONS
    need(known, f"cannot fuse {fusion!r}: give a function, or one of {', '.join(ACTIVATIONS)}")
    return ACTIVATIONS[fusion]


@dataclass(frozen=True)
class Attention:
    """As for `attention_program`: `heads` counts those of the whole batch."""

    heads: int
    length: int
    head_size: int
    element: str = "f16"
    causal: bool = False
    scale: float | None = None

    def program(self, choice: Choice) -> Program:
        assert choice.block is not None
        sizes = (self.heads, self.length, self.head_size, self.element)
        return attention_program(*sizes, causal=self.causal, scale=self.scale, block=choice.block)

    def choices(self, device: Device) -> list[Choice]:
        return attention_choices(self.heads, self.length, self.head_size, self.causal, device)

    def key(self) -> Hashable:
        return self
