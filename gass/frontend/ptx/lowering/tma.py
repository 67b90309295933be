"""PTX's bulk and tensor copies, which the tensor memory accelerator (TMA) makes."""

from __future__ import annotations

from typing import Final

from gass.errors import CompileError
from gass.frontend.emitter import i32
from gass.frontend.ptx.lowering.mbarriers import shared_address
from gass.frontend.ptx.lowering.memory import SHARED
from gass.frontend.ptx.use import Address, Use, lowers
from gass.isa.operands import Operand

_RANKS: Final = ("1d", "2d", "3d", "4d", "5d")


def _direction(use: Use, operands: dict[str, int]) -> str:
    """Whether it is a "load" or a "store". `operands` has how many each takes, less any hint."""
    use.require_target(lambda target: target.has_tma)
    if use.flag("multicast::cluster"):
        raise CompileError("multicast is not supported, since clusters are not")
    use.choice(SHARED)
    if use.choice(SHARED, ""):
        raise CompileError("a copy between blocks is not supported, since clusters are not")
    mechanism = use.choice(("mbarrier::complete_tx::bytes", "bulk_group"))
    direction = "store" if mechanism == "bulk_group" else "load"
    use.require(use.flag("global") and (".global.shared" in use.name) == (direction == "store"))
    if mode := next((mod for mod in use.name.split(".") if mod.startswith("im2col")), ""):
        raise CompileError(f"'.{mode}' is not supported in '{use.name}'")
    if len(use.arguments) != operands[direction] + bool(use.flag("L2::cache_hint")):
        raise CompileError(f"wrong number of operands for '{use.name}'")
    return direction


@lowers("cp.async.bulk", sources=(3, 6), writes=False)
def _copy_bulk(use: Use) -> None:
    direction = _direction(use, {"load": 4, "store": 3})
    loads = direction == "load"
    near = [shared_address(use, position) for position in ((0, 3) if loads else (1,))]
    far = use.address(int(loads), "global")[0]
    use.e.effect(f"copy_bulk.{direction}", far, *near, use.source(2, "i32"))


def _tile(use: Use, position: int) -> tuple[Operand, list[Operand]]:
    """`[map, {x, y}]`, as the map's generic address and the coordinates."""
    rank, tile = int(use.choice(_RANKS)[0]), use.argument(position)
    if not isinstance(tile, Address) or len(tile.coordinates) != rank:
        raise CompileError(f"'{use.name}' needs a tensor map and {rank} coordinates in brackets")
    use.arguments[position] = tile._replace(coordinates=())
    address = use.e.cast_address(*use.address(position, "generic"), "generic")
    return address, [use.value(coordinate, "i32") for coordinate in tile.coordinates]


@lowers("cp.async.bulk.tensor", sources=(2, 6), writes=False)
def _copy_tensor(use: Use) -> None:
    use.flag("tile")
    direction = _direction(use, {"load": 3, "store": 2})
    loads = direction == "load"
    near = [shared_address(use, position) for position in ((0, 2) if loads else (1,))]
    tensor_map, coordinates = _tile(use, int(loads))
    use.e.effect(f"copy_tensor.{direction}", tensor_map, *near, *coordinates)


@lowers("cp.async.bulk.commit_group", sources=0, writes=False)
def _commit(use: Use) -> None:
    use.require_target(lambda target: target.has_tma)
    use.e.effect("bulk_commit_group")


@lowers("cp.async.bulk.wait_group", sources=1, writes=False)
def _wait(use: Use) -> None:
    use.require_target(lambda target: target.has_tma)
    use.e.effect(f"async_wait_group.{'' if use.flag('read') else 'stored'}", i32(use.literal(0)))


@lowers("cp.async.bulk.prefetch", sources=(1, 3), writes=False)
def _prefetch(use: Use) -> None:
    """A hint, dropped as other prefetches of data are."""
    use.require_target(lambda target: target.has_tma)


@lowers(
    *(f"prefetch{space}.tensormap" for space in ("", ".const", ".param")), sources=1, writes=False
)
def _prefetch_tensor_map(use: Use) -> None:
    use.require_target(lambda target: target.has_tma)
    space = {"const": "constant", "param": "param"}.get(use.opcode.split(".")[1], "generic")
    use.e.effect("tensor_map", use.e.cast_address(*use.address(0, space), "generic"))
