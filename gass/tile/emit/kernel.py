"""The kernel as a whole: its signature, the choice of role, and each operation in turn."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from gass.isa.target import WARP_SIZE, Target
from gass.tile.emit import arithmetic, queues, tensors
from gass.tile.emit.code import Reg
from gass.tile.emit.matmuls import matmul
from gass.tile.emit.output import staged_store
from gass.tile.emit.role import Function, MapSpec, Role
from gass.tile.ir import Block, Op, Program, Value
from gass.tile.lower.ranges import find_ranges, trips
from gass.tile.lower.shared_layout import ALIGNMENT, lay_out_shared
from gass.tile.lower.warps import GROUP_WARPS
from gass.tile.pointwise import ELEMENTWISE, REDUCTIONS
from gass.tile.registers import is_packed, registers_of

_MAP: Final = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'
_METADATA: Final = ("!0 = distinct !{!0, !1}", '!1 = !{!"llvm.loop.unroll.disable"}', "!2 = !{}")


@dataclass(frozen=True)
class Emitted:
    llvm: str
    grid: int
    threads: int
    shared_bytes: int
    maps: tuple[MapSpec, ...]


def emit(program: Program, target: Target) -> Emitted:
    function = Function(program, target, lay_out_shared(program), find_ranges(program))
    code, roles = function.code, [op for op in program.body.ops if op.name == "role"]
    roles = roles or [
        Op("role", attrs={"first": 0, "warps": program.attrs["warps"]}, body=program.body)
    ]
    thread = code.call("i32", "llvm.nvvm.read.ptx.sreg.tid.x")
    warp = thread // WARP_SIZE
    if program.attrs["warp_groups"]:
        (warp,) = code.asm("shfl.sync.idx.b32 $0, $1, 0, 31, -1;", warp, gives=["i32"])
        queues.initialise(function, [(op.inside, op.attrs["warps"]) for op in roles], thread)
    for op in roles[:-1]:
        with code.leaving_when(warp.compare("ult", op.attrs["first"] + op.attrs["warps"])):
            _role(function, op, thread, warp)
    _role(function, roles[-1], thread, warp)
    threads = WARP_SIZE * sum(op.attrs["warps"] for op in roles)
    text = _text(function, threads, roles[0].attrs.get("launched"))
    return Emitted(
        text, program.attrs["grid"], threads, function.shared_layout.size, tuple(function.maps)
    )


def _text(function: Function, threads: int, registers: int | None) -> str:
    program, code = function.program, function.code
    params = [
        f"ptr addrspace(1) noalias align 16 {function.base(tensor).text}"
        for tensor in program.tensors.values()
    ] + [f"{_MAP} {name}" for name in function.maps.values()]
    limits = f'"nvvm.reqntid"="{threads}"' + (f' "nvvm.maxnreg"="{registers}"' if registers else "")
    return "\n".join(
        [
            'target triple = "nvptx64-nvidia-cuda"',
            f"@_shared = external addrspace(3) global [0 x i8], align {ALIGNMENT}",
            f"define ptx_kernel void @{program.name}({', '.join(params)}) {limits} {{",
            "entry:",
            *code.entry,
            *code.lines,
            "  ret void",
            "}",
            *code.declarations,
            *_METADATA,
            "",
        ]
    )


def _role(function: Function, op: Op, thread: Reg, warp: Reg) -> None:
    code, first, warps = function.code, op.attrs["first"], op.attrs["warps"]
    if (registers := op.attrs.get("registers")) and registers != op.attrs["launched"]:
        change = "inc" if registers > op.attrs["launched"] else "dec"
        code.asm(f"setmaxnreg.{change}.sync.aligned.u32 {registers};")
    acting = [inner for inner in op.inside.walk() if inner.name in ("fill", "take", "store")]
    if all(inner.name == "fill" and inner.attrs.get("by") == "tma" for inner in acting):
        with code.leaving_when(warp.compare("ne", first)):  # one warp keeps the TMA busy
            warps = 1
    role = Role(function, thread, warp, first, warps)
    role.sends_by_tma = any(
        each.name == "store" and each.attrs.get("by") == "tma" for each in acting
    )
    queues.start_counting(role, op.inside)
    _block(role, op.inside)
    if role.sends_by_tma:
        code.asm("cp.async.bulk.wait_group.read 0;")  # shared memory ends with the block


def _block(role: Role, block: Block) -> None:
    for op in block.ops:
        _EMITTERS[op.name](role, op)


def _flat(role: Role, values: list[Value]) -> list[Reg]:
    return [register for value in values for register in role.values[value]]


def _share_out(role: Role, registers: list[Reg], values: list[Value], like: list[Value]) -> None:
    rest = iter(registers)
    for value, model in zip(values, like):
        role.values[value] = [next(rest) for _ in role.values[model]]


def _loop(role: Role, op: Op) -> None:
    (start, stop, *initial), body = op.operands, op.inside
    carried, runs = _flat(role, initial), trips(op, role.function.ranges)[0] > 0
    with role.code.loop(role.one(start), role.one(stop), op.attrs["step"], carried, runs) as index:
        role.values[body.params[0]] = [index]
        _share_out(role, carried, body.params[1:], initial)
        _block(role, body)
        carried[:] = _flat(role, body.yields)
    _share_out(role, carried, op.results, initial)


def _if(role: Role, op: Op) -> None:
    condition, *otherwise = op.operands
    registers = _flat(role, otherwise)
    with role.code.when(role.one(condition), registers):
        role.code.asm("")  # keeps it a branch, or LLVM may run the body always and select
        _block(role, op.inside)
        registers[:] = _flat(role, op.inside.yields)
    _share_out(role, registers, op.results, otherwise)


def _buffer(role: Role, op: Op) -> None:
    kind = op.result.type
    word = "i32" if is_packed(kind) else "float"
    array = role.code.slot(f"[{registers_of(kind)} x {word}]")
    role.values[op.result] = [
        role.code.add("ptr", f"getelementptr {word}, {array}, i32 {n}")
        for n in range(registers_of(kind))
    ]


def _get(role: Role, op: Op) -> None:
    word, cells = "i32" if is_packed(op.result.type) else "float", role.values[op.operands[0]]
    role.values[op.result] = [
        role.code.add(word, f"load volatile {word}, {cell}") for cell in cells
    ]


def _set(role: Role, op: Op) -> None:
    for cell, register in zip(*(role.values[value] for value in op.operands)):
        role.code.do(f"store volatile {register}, {cell}")


def _block_index(role: Role, op: Op) -> None:
    role.values[op.result] = [role.code.call("i32", "llvm.nvvm.read.ptx.sreg.ctaid.x")]


def _turn(role: Role, op: Op) -> None:
    """Each group waits on a named barrier of its own, and arrives on the next group's."""
    code, group, groups = role.code, role.warp // GROUP_WARPS, role.warps // GROUP_WARPS
    name, mine = (
        ("bar.sync", group) if op.name == "wait_turn" else ("bar.arrive", (group + 1) % groups)
    )
    text = f"{name} $0, {2 * GROUP_WARPS * WARP_SIZE};"
    if only := op.attrs.get("only"):
        with code.when(group.compare("eq", 0 if only == "first" else groups - 1)):
            code.asm(text, mine + 1)
    else:
        code.asm(text, mine + 1)


def _instruction(text: str) -> Callable[[Role, Op], object]:
    return lambda role, op: role.code.asm(text.format(**op.attrs))


_EMITTERS: Final[dict[str, Callable[[Role, Op], object]]] = {
    **dict.fromkeys(ELEMENTWISE, arithmetic.elementwise),
    **dict.fromkeys(REDUCTIONS, arithmetic.reduction),
    "any": arithmetic.any_true,
    "gather": arithmetic.reduction,
    "const": arithmetic.constant,
    "iota": arithmetic.iota,
    "matmul": matmul,
    "load": tensors.load,
    "store": lambda role, op: (staged_store if "by" in op.attrs else tensors.store)(role, op),
    "loop": _loop,
    "if": _if,
    "buffer": _buffer,
    "get": _get,
    "set": _set,
    "block_index": _block_index,
    "fill": queues.fill,
    "take": queues.take,
    "read": queues.read,
    "free": queues.free,
    "wait_empty": queues.wait_empty,
    "wait_full": queues.wait_full,
    "wait_copies": _instruction("cp.async.wait_group {pending};"),
    "wait_matmuls": _instruction("wgmma.wait_group.sync.aligned {pending};"),
    "sync": _instruction("bar.sync 0;"),
    "wait_turn": _turn,
    "pass_turn": _turn,
}
