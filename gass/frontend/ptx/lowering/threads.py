"""PTX's special registers, barriers and warp-wide operations."""

from __future__ import annotations

import re
from typing import Final

from gass.errors import CompileError
from gass.frontend.emitter import ALL_LANES, TRUE, Emitter, i32
from gass.frontend.ptx.use import Use, lowers
from gass.isa.operands import Operand
from gass.isa.target import WARP_SIZE

_AXES: Final = ("x", "y", "z")
_READ_DIRECTLY: Final = frozenset(
    {
        *(f"{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in _AXES),
        *(f"lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")),
        *("laneid", "warpid", "smid", "nsmid", "dynamic_smem_size", "total_smem_size"),
        "aggr_smem_size",
        *(f"envreg{number}" for number in range(32)),
    }
)
# Headers read some of these and then drop them. Selection refuses those that are really used.
_LEFT_TO_SELECTION: Final = "reserved_smem_offset"
# Each counter's operation and type, and which word of it the register is.
_COUNTERS: Final = {
    "gridid": ("sreg.gridid", "i64", None),
    "current_graph_exec": ("sreg.current_graph_exec", "i64", None),
    "clock": ("clock", "i32", None),
    "clock64": ("clock", "i64", None),
    "clock_hi": ("clock", "i64", 1),
    "globaltimer": ("clock.global", "i64", None),
    "globaltimer_lo": ("clock.global", "i64", 0),
    "globaltimer_hi": ("clock.global", "i64", 1),
}
_EVENTS: Final = 16
_CONSTANTS: Final = {"warpsize": WARP_SIZE, "tid.w": 0, "ctaid.w": 0, "ntid.w": 0, "nctaid.w": 0}


def special_register(e: Emitter, name: str) -> Operand:
    if name in _READ_DIRECTLY or name.startswith(_LEFT_TO_SELECTION):
        return e.make(f"sreg.{name}", "i32")
    if name in _COUNTERS:
        op, kind, word = _COUNTERS[name]
        return e.make(op, kind) if word is None else e.unpack(e.make(op, kind), "i32")[word]
    if name in _CONSTANTS or name == "nwarpid":
        return i32(_CONSTANTS.get(name, e.target.max_warps))
    if re.fullmatch(r"pm[0-7](_64)?", name):
        raise CompileError(f"performance counters are not supported (%{name})")
    if "cluster" in name:
        raise CompileError(f"clusters are not supported (%{name})")
    raise CompileError(f"'%{name}' is neither declared nor a supported special register")


def _barriers(*actions: str) -> list[str]:
    return [f"{op}{cta}.{a}" for op in ("bar", "barrier") for cta in ("", ".cta") for a in actions]


def _alignment(use: Use) -> str:
    """`bar` is short for `barrier` with `.aligned`."""
    return "aligned" if use.opcode.startswith("bar.") else use.flag("aligned")


@lowers(*_barriers("sync", "arrive"), sources=(1, 2), writes=False)
def _barrier(use: Use) -> None:
    count = use.source(1, "i32") if len(use.arguments) == 2 else i32(0)
    name = f"barrier.{use.opcode.rpartition('.')[2]}.{_alignment(use)}"
    use.e.effect(name, use.source(0, "i32"), count)


@lowers(*_barriers("red"), sources=(2, 3), pure=False, implied="u32 pred")
def _reducing_barrier(use: Use) -> Operand:
    name, last = use.choice(("popc", "and", "or")), len(use.arguments) - 1
    count = use.source(1, "i32") if last == 2 else i32(0)
    sources = use.source(0, "i32"), count, use.source(last, "i1")
    kind = "i32" if name == "popc" else "i1"
    return use.e.make(f"barrier_reduce.{name}.{_alignment(use)}", kind, *sources)


@lowers("bar.warp.sync", sources=1, writes=False)
def _warp_barrier(use: Use) -> None:
    use.e.effect("warpsync", use.source(0, "i32"))


def _members(use: Use, position: int) -> Operand:
    """The lanes that take part: the mask of a `.sync` form, or else whichever are active."""
    return use.source(position, "i32") if use.flag("sync") else use.e.make("activemask", "i32")


@lowers("shfl", sources=(3, 4), pure=False, implied="b32")
def _shuffle(use: Use) -> list[Operand]:
    sources = [*(use.source(position, "i32") for position in range(3)), _members(use, 3)]
    return use.e.emit(f"shfl.{use.choice(('idx', 'up', 'down', 'bfly'))}", ["i32", "i1"], sources)


@lowers("vote", sources=(1, 2), pure=False, implied="b32 pred")
def _vote(use: Use) -> Operand:
    mode = use.choice(("all", "any", "uni", "ballot"))
    kind = "i32" if mode == "ballot" else "i1"
    return use.e.make(f"vote.{mode}", kind, use.source(0, "i1"), _members(use, 1))


@lowers("match", sources=2, pure=False)
def _match(use: Use) -> list[Operand]:
    use.require(use.kind in ("i32", "i64"))
    mode = use.choice(("any", "all"))
    lanes = use.e.make(f"match.{mode}", "i32", use.source(0), _members(use, 1))
    return [lanes, use.e.compare("ne", lanes, 0)] if mode == "all" else [lanes]


@lowers("redux", sources=2, pure=False)
def _reduce(use: Use) -> Operand:
    use.require(use.kind == "i32")
    name = use.choice(("add", "min", "max", "and", "or", "xor"))
    name = use.sign + name if name in ("min", "max") else name
    return use.e.op(f"redux.{name}", use.source(0), _members(use, 1))


@lowers("activemask", sources=0, pure=False, implied="b32")
def _active_mask(use: Use) -> Operand:
    return use.e.make("activemask", "i32")


@lowers("elect", sources=1, pure=False)
def _elect(use: Use) -> list[Operand]:
    """Without the hardware's help, the leader is the lowest of the lanes that take part."""
    e, members = use.e, _members(use, 0)
    if e.target.has_elect and members == ALL_LANES:
        return e.emit("elect", ["i32", "i1"], ())
    present = e.make("vote.ballot", "i32", TRUE, members)
    leader = e.op("ctz", present)
    return [leader, e.compare("eq", leader, special_register(e, "laneid"))]


@lowers("nanosleep", sources=1, writes=False, implied="u32")
def _sleep(use: Use) -> None:
    use.e.effect("sleep", use.source(0, "i32"))


@lowers("exit", "trap", sources=0, writes=False)
def _stop(use: Use) -> None:
    use.e.leave(use.opcode)


@lowers("brkpt", sources=0, writes=False)
def _break(use: Use) -> None:
    """The machine has one instruction for this and for `trap`."""
    use.e.leave("trap")


@lowers("pmevent", sources=1, writes=False)
def _count_event(use: Use) -> None:
    number, is_mask = use.literal(0), use.flag("mask")
    use.require(0 <= number < (1 << _EVENTS if is_mask else _EVENTS))
    use.e.effect("event", i32(number if is_mask else 1 << number))


@lowers("griddepcontrol", sources=0, writes=False)
def _grid_dependency(use: Use) -> None:
    waits = use.choice(("wait", "launch_dependents")) == "wait"
    use.e.effect("griddepcontrol_wait" if waits else "griddepcontrol_launch")
