"""The invariants of the IR, in each of its states."""

from __future__ import annotations

from typing import Final, NoReturn

from gass.errors import InternalError
from gass.ir.cfg import DominatorTree
from gass.ir.function import TERMINATORS, UNDEF, Block, Function, incoming
from gass.ir.generic import OPERATIONS
from gass.ir.text.printer import print_instr
from gass.isa.attributes import attribute_error
from gass.isa.instruction import Instr
from gass.isa.opcodes import OPCODES
from gass.isa.operands import FILE_SIZES, PT, Operand, Reg

_CONTROL_SOURCES: Final = {"jump": 1, "branch": 3, "exit": 0, "fallthrough": 1}
_TYPE_VARIABLES: Final = ("T", "U", "A")
"""In a generic signature. "A" is the type of an address."""
_REAL_TERMINATORS: Final = frozenset(
    name for name, row in OPCODES.items() if row.is_transfer and not row.is_call
)


class InvalidIRError(InternalError):
    """A broken invariant. `place` is the instruction or the block, where there is one."""

    def __init__(self, message: str, place: Instr | Block | None = None) -> None:
        super().__init__(message)
        self.place = place


def validate(function: Function) -> None:
    """Raise an `InvalidIRError` that describes the first broken invariant."""
    _check_blocks(function)
    check = {"generic": _check_generic, "machine": _check_machine, "physical": _check_physical}
    for block in function.blocks:
        for instr in block.instrs:
            if problem := _check_attributes(instr) or check[function.state](instr):
                fail(block, problem, instr)
    if function.state != "physical":
        _check_ssa(function)


def fail(block: Block, problem: str, instr: Instr | None = None) -> NoReturn:
    where = f" at `{print_instr(instr)}`" if instr else ""
    raise InvalidIRError(f"block {block.name}: {problem}{where}", instr or block)


def _check_blocks(function: Function) -> None:
    if not function.blocks:
        raise InvalidIRError("the function has no blocks")
    listed = set(function.blocks)
    if len({block.name for block in listed}) < len(function.blocks):
        raise InvalidIRError("two blocks have one name")
    enders = TERMINATORS | _REAL_TERMINATORS if function.state == "physical" else TERMINATORS
    for block in function.blocks:
        if not block.instrs or block.terminator.op not in enders:
            fail(block, "no terminator")
        for instr in block.instrs[len(block.phis()) : -1]:
            if instr.op == "phi" or instr.op in TERMINATORS:
                fail(block, f"{instr.op} in the middle of a block", instr)
        last = block.terminator
        if len(last.srcs) != _CONTROL_SOURCES.get(last.op, len(last.srcs)):
            fail(block, "wrong number of operands", last)
        targets = {source for source in last.srcs if type(source) is Block}
        if last.op in ("jump", "branch") and len(targets) != min(len(last.srcs), 2):
            fail(block, "the targets must be different blocks", last)
        for successor in block.successors():
            if successor not in listed:
                fail(block, f"{successor.name} is not in the function", last)
            if successor is function.blocks[0] and function.state != "physical":
                fail(block, "a branch leads to the entry block", last)


def _check_attributes(instr: Instr) -> str | None:
    for key, value in instr.notes.items():
        if problem := attribute_error(key, value):
            return problem
    return None


def _check_generic(instr: Instr) -> str | None:
    if instr.guard is not None:
        return "generic IR has no guards"
    if any(type(operand) is not Reg for operand in instr.defs):
        return "a result must be a plain value"
    if instr.op == "phi":
        kinds = {_kind(operand) for operand in (*instr.defs, *instr.srcs[1::2])} - {""}
        return "a phi mixes types" if len(kinds) > 1 else None
    if instr.op in _CONTROL_SOURCES:
        return (
            "a branch needs an i1"
            if instr.op == "branch" and _kind(instr.srcs[0]) != "i1"
            else None
        )
    if instr.op not in OPERATIONS:
        return "unknown operation"
    if instr.op == "copy" and instr.srcs == [UNDEF]:
        return None
    results, sources = OPERATIONS[instr.op].signature.split("=")
    bound: dict[str, str] = {}
    if _matches(results.split(), instr.defs, bound) and _matches(
        sources.split(), instr.srcs, bound
    ):
        return None
    return f"the types are not `{OPERATIONS[instr.op].signature}`"


def _kind(operand: Operand) -> str:
    return getattr(operand, "kind", "")


def _matches(pattern: list[str], operands: list[Operand], bound: dict[str, str]) -> bool:
    if pattern[-1:] == ["..."]:
        pattern = pattern[:-1]
        if len(operands) < len(pattern):
            return False
    elif len(operands) != len(pattern):
        return False
    for wanted, operand in zip(pattern, operands):
        kind = _kind(operand)
        if wanted in _TYPE_VARIABLES:
            wanted = (
                bound.setdefault(wanted, kind) if wanted != "A" or kind in ("i32", "i64") else "?"
            )
        if not kind or kind != wanted:
            return False
    return True


def _check_machine(instr: Instr) -> str | None:
    if instr.op not in OPCODES:
        generic = instr.op in OPERATIONS
        return "a generic operation in machine IR" if generic else f"unknown opcode {instr.op}"
    if any(reg.kind not in FILE_SIZES for reg in (*instr.written(), *instr.read())):
        return "a value has a type, not a register file"
    if not instr.keep or (instr.guard is PT and not instr.defs):  # the second only holds values
        return None
    if instr.guard is None or len(instr.keep) != len(instr.written()):
        return "`keep` needs a guard, and one value for each result"
    return None


def _check_physical(instr: Instr) -> str | None:
    if instr.op in ("phi", "copy") or any(r.virtual for r in (*instr.written(), *instr.read())):
        return "not physical"
    return _check_machine(instr)


def _places_of_definitions(function: Function) -> dict[Reg, tuple[Block, int]]:
    defined_at: dict[Reg, tuple[Block, int]] = {}
    for block in function.blocks:
        for at, instr in enumerate(block.instrs):
            for reg in instr.written():
                if reg.virtual and reg in defined_at:
                    fail(block, f"{reg} is defined twice", instr)
                defined_at[reg] = block, at
    return defined_at


def _check_ssa(function: Function) -> None:
    tree = DominatorTree(function.blocks[0], Block.successors)
    defined_at = _places_of_definitions(function)

    def require(reg: Reg, block: Block, at: int, user: Instr) -> None:
        if not reg.virtual:
            return
        if reg not in defined_at:
            fail(block, f"{reg} is never defined", user)
        source, position = defined_at[reg]
        if source is block and position < at:
            return
        if source is block or source not in tree.rank or not tree.dominates(source, block):
            fail(block, f"{reg} is not defined on every path", user)

    predecessors = function.predecessors()
    for block in tree.order:
        for at, instr in enumerate(block.instrs):
            if instr.op != "phi":
                for reg in instr.read():
                    require(reg, block, at, instr)
                continue
            values = incoming(instr)
            if len(instr.srcs) != 2 * len(values) or set(values) != set(predecessors[block]):
                fail(block, "a phi needs one value for each predecessor", instr)
            for predecessor, value in values.items():
                for reg in value.regs if predecessor in tree.rank else ():
                    require(reg, predecessor, len(predecessor.instrs), instr)
