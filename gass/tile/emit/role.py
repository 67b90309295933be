"""What one role's code is written with: who the thread is, and the registers of each value."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gass.isa.target import WARP_SIZE, Target
from gass.tile.emit.code import Code, Reg
from gass.tile.ir import Program, Tensor, Type, Value
from gass.tile.lower.ranges import Range
from gass.tile.lower.shared_layout import SharedLayout
from gass.tile.registers import STRIP, place_of


@dataclass(frozen=True)
class MapSpec:
    """A tensor map that the kernel takes, after its tensors."""

    tensor: str
    box: tuple[int, ...]
    swizzle: int


@dataclass
class Function:
    """What the roles share."""

    program: Program
    target: Target
    shared_layout: SharedLayout
    ranges: dict[Value, Range]
    code: Code = field(default_factory=Code)
    maps: dict[MapSpec, str] = field(default_factory=dict)

    def base(self, tensor: Tensor) -> Reg:
        return Reg(self.code, "ptr addrspace(1)", f"%tensor.{tensor.name}")

    def tensor_map(self, tensor: Tensor, rows: int, columns: int, swizzle: int) -> Reg:
        box = (*(1,) * (len(tensor.shape) - 2), rows, columns)
        spec = MapSpec(tensor.name, box, swizzle if swizzle > 16 else 0)
        name = self.maps.setdefault(spec, f"%map.{len(self.maps)}")
        return Reg(self.code, "ptr", name).convert("ptrtoint", "i64")

    def shared(self, offset: int) -> Reg:
        return Reg(self.code, "ptr addrspace(3)", "@_shared").convert("ptrtoint", "i32") + offset


class Role:
    def __init__(self, function: Function, thread: Reg, warp: Reg, first: int, warps: int) -> None:
        self.function, self.code, self.program = function, function.code, function.program
        self.warps, self.threads = warps, warps * WARP_SIZE
        self.lane = thread % WARP_SIZE
        self.thread = self._within(thread - first * WARP_SIZE, self.threads)
        self.warp = self._within(warp - first, warps)
        """The same in all lanes, in a way that the back end can see."""
        self.values: dict[Value, list[Reg]] = {}
        """A tile's registers, row by row. A scalar has one, and a shared tile has its address."""
        self.sends_by_tma = False
        """Whether the TMA may still be reading one of the warp's output buffers."""
        self.zeros: set[Value] = set()
        self.positions: dict[Reg, tuple[Reg, int]] = {}
        """Each element of an iota, as the thread's first one and a constant."""

    @staticmethod
    def _within(number: Reg, count: int) -> Reg:
        """Changes nothing, but tells LLVM the range."""
        return number & ((1 << (count - 1).bit_length()) - 1)

    def one(self, value: Value) -> Reg:
        return self.values[value][0]

    def warp_corner(self, kind: Type, uniform: bool = True) -> tuple[Reg, Reg]:
        """The first row and column of this warp's piece."""
        place, zero = place_of(kind), self.code.lift(0)
        warp = self.warp if uniform else self.thread // WARP_SIZE
        rows, columns = kind.shape
        return (
            warp % place.down * STRIP if rows > 1 else zero,
            warp // place.down % place.across * (columns // place.across) if columns > 1 else zero,
        )

    def corner(self, kind: Type) -> tuple[Reg, Reg]:
        """The first row and column of this thread's elements."""
        (row, column), (rows, columns) = self.warp_corner(kind, uniform=False), kind.shape
        return (
            row + self.lane // 4 if rows > 1 else row,
            column + self.lane % 4 * 2 if columns > 1 else column,
        )

    def sync_warp(self) -> None:
        self.code.asm("bar.warp.sync -1;")

    @contextmanager
    def one_lane(self) -> Iterator[None]:
        with self.code.when(self.code.asm("elect.sync _|$0, -1;", gives=["i1"])[0]):
            yield

    @contextmanager
    def first_warp(self) -> Iterator[None]:
        if self.warps == 1:
            yield
            return
        with self.code.when(self.warp.compare("eq", 0)):
            yield
