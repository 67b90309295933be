"""Turns the kernels of an optimised module into generic IR, a block at a time.

Blocks are visited in reverse postorder, so every value is translated before its uses. The
exceptions are phis: their results are made first, and each predecessor adds its own sources.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Final

from gass.errors import CompileError
from gass.frontend.calls import link_calls
from gass.frontend.emitter import aligned_to, i32
from gass.frontend.kernels import add_parameter, block_shape
from gass.frontend.llvm import arithmetic, calls, intrinsics, memory, nvvm  # noqa: F401 (their rules)
from gass.frontend.llvm.allocas import check_allocas
from gass.frontend.llvm.layout import Type
from gass.frontend.llvm.parser import Source
from gass.frontend.llvm.scope import CALLS, INSTRUCTIONS, Parts, Rule, Scope, rule
from gass.frontend.llvm.syntax import Argument, Definition, Statement, Value, plain_name
from gass.frontend.llvm.variables import Variables
from gass.frontend.undefined import is_undefined, zero_undefined
from gass.ir.edit import remove_unreachable
from gass.ir.function import UNDEF, Block, Function, History, Module
from gass.isa.attributes import ROLLED, Notes
from gass.isa.instruction import Instr
from gass.isa.operands import Operand
from gass.isa.target import Target

_STRONG_BIAS: Final = 50
"""How many times likelier one way of a branch must be, for the branch to say so."""
_MANGLED_TYPE: Final = re.compile(r"(?:[av]\d+)*(?:b?f|[ip])\d+|sl?_\w*")
_COSTLY_FENCES: Final = (
    "seq_cst atomics need fences, which are slow. If these are CUDA's atomicAdd and its kin, "
    "which need none, give --relaxed-atomics (relaxed_atomics=True)"
)


def translate_module(
    text: str, target: Target, options: History, warn: Callable[[str], None]
) -> Module:
    source, module = Source(text), Module(target, history=options)
    variables, fenced = Variables(source, module), []
    for name in source.kernels():
        function = Function(plain_name(name))
        try:
            definition = source.function(name)
            scope = Scope(function, module, source, variables, definition)
            _read_launch_bounds(function, definition.attributes)
            for argument in definition.arguments:
                _read_argument(scope, argument)
            _Body(scope, definition, is_kernel=True).translate()
            link_calls(function, options.stack_bytes)
        except CompileError as error:
            raise CompileError(f"in '{function.name}': {error}") from None
        module.functions.append(function)
        fenced += [function.name] * scope.pays_for_fences
    for name in source.host_symbols():
        variables.symbol(name)
    if fenced:
        others = f" and {len(fenced) - 1} more" if fenced[1:] else ""
        warn(f"in '{fenced[0]}'{others}: {_COSTLY_FENCES}")
    return module


def _translate_callee(caller: Scope, name: str) -> Function:
    function, definition = Function(plain_name(name)), caller.source.function(name)
    scope = Scope(function, caller.module, caller.source, caller.variables, definition)
    calls.receive_arguments(scope, definition.arguments)
    _Body(scope, definition, is_kernel=False).translate()
    calls.move_parameters_to_stack(function)
    caller.pays_for_fences |= scope.pays_for_fences
    return function


def _read_launch_bounds(function: Function, attributes: dict[str, str]) -> None:
    def numbers(name: str) -> list[int]:
        words = attributes[name].split(",") if name in attributes else []
        if not all(word.strip().isdigit() for word in words):
            raise CompileError(f'"{name}"="{attributes[name]}" is malformed')
        return [int(word) for word in words]

    if numbers("nvvm.cluster_dim") not in ([], [1], [1, 1], [1, 1, 1]):
        raise CompileError("clusters are not supported")
    function.max_threads = block_shape(numbers("nvvm.maxntid"))
    function.required_threads = block_shape(numbers("nvvm.reqntid"))
    function.min_blocks = min(numbers("nvvm.minctasm"), default=0) or None
    function.max_registers = min(numbers("nvvm.maxnreg"), default=0) or None


def _read_argument(scope: Scope, argument: Argument) -> None:
    name, type_, attributes = argument
    forced = attributes.get("alignstack")  # what the "align" annotation becomes
    if isinstance(held := attributes.get("byval"), Type):
        stated = attributes.get("align")
        align = max(held.align, stated if isinstance(stated, int) else 1)
        align = forced if isinstance(forced, int) else align
        scope.by_value[name] = i32(add_parameter(scope.function, scope.target, held.size, align))
        return
    if "noalias" in attributes:
        scope.objects[name] = f"param.{len(scope.function.params)}"
        if "readonly" in attributes:
            scope.read_only.add(name)
    as_bytes = type_.form != "scalar" or type_.size > 8 or type_.kind in ("f16", "bf16")
    align = forced if as_bytes and isinstance(forced, int) else type_.align
    offset = i32(add_parameter(scope.function, scope.target, type_.size, align))
    scope.values[name] = memory.load(scope, "param", offset, type_, aligned_to(align))


class _Body:
    def __init__(self, scope: Scope, definition: Definition, is_kernel: bool) -> None:
        self.scope = scope
        self.is_kernel = is_kernel
        self.statements = definition.blocks
        self.blocks = {label: scope.function.new_block() for label in definition.blocks}
        self.phis: dict[str, list[tuple[list[Instr], dict[str, Value]]]] = {}
        """For each block, each phi's generic phis and its value from each predecessor."""

    def translate(self) -> None:
        scope, function = self.scope, self.scope.function
        order = self._reverse_postorder()
        check_allocas(self.statements, order)
        self.blocks[order[0]] = scope.block
        for label in order:
            self._declare_phis(label)
        made: dict[str, list[Block]] = {}  # a statement may add blocks of its own
        for label in order:
            made[label] = function.blocks = []
            scope.start(self.blocks[label])
            scope.carry = None
            self._translate_block(label)
        function.blocks = [block for label in self.blocks for block in made.get(label, ())]
        remove_unreachable(function)
        zero_undefined(function)

    def _reverse_postorder(self) -> list[str]:
        entry = next(iter(self.statements))
        order, seen = [], {entry}
        stack = [(entry, iter(self.statements[entry][-1].labels))]
        while stack:
            label = next((label for label in stack[-1][1] if label not in seen), None)
            if label is None:
                order.append(stack.pop()[0])
            else:
                seen.add(label)
                stack.append((label, iter(self.statements[label][-1].labels)))
        return order[::-1]

    def _declare_phis(self, label: str) -> None:
        self.phis[label] = []
        for statement in self.statements[label]:
            if statement.opcode != "phi":
                break
            results: Parts = [self.scope.function.new_reg(kind) for kind in statement.type.parts]
            phis = [Instr("phi", defs=[result]) for result in results]
            self.scope.values[statement.result] = results
            self.blocks[label].instrs += phis
            self.phis[label].append((phis, dict(zip(statement.labels, statement.operands))))

    def _translate_block(self, label: str) -> None:
        scope = self.scope
        *body, last = self.statements[label][len(self.phis[label]) :]
        for statement in body:
            scope.notes = self._location(statement)
            scope.values[statement.result] = INSTRUCTIONS[statement.opcode](scope, statement)
        scope.notes = self._location(last)
        for successor in dict.fromkeys(last.labels):
            for phis, incoming in self.phis[successor]:
                for phi, part in zip(phis, scope.parts(incoming[label])):
                    phi.srcs += [scope.block, UNDEF if is_undefined(part) else part]
        self._terminate(last)

    def _terminate(self, last: Statement) -> None:
        scope, targets = self.scope, [self.blocks[label] for label in last.labels]
        operands = [part for operand in last.operands for part in scope.parts(operand)]
        if last.opcode == "ret" and not self.is_kernel:
            scope.effect("return", *operands)
        elif not targets:
            scope.effect("exit")
        elif len(set(targets)) == 1:
            scope.effect("jump", targets[0])
        elif last.opcode == "br":
            if self._stays_rolled(last):
                scope.notes = ROLLED.add(scope.notes)
            scope.effect(f"branch.{self._bias(last)}", operands[0], *targets)
        else:
            pairs: list[Operand] = [x for pair in zip(operands, targets) for x in pair]
            scope.effect("switch", *pairs)

    def _stays_rolled(self, branch: Statement) -> bool:
        """Whether this is the latch of a loop with `#pragma unroll 1`, or one already unrolled."""
        node = (branch.metadata or {}).get("!llvm.loop")
        hints = re.findall(r"!\d+", self.scope.source.line(node)) if node else []
        return any('"llvm.loop.unroll.disable"' in self.scope.source.line(hint) for hint in hints)

    def _bias(self, branch: Statement) -> str:
        node = (branch.metadata or {}).get("!prof")
        weights = re.findall(r"i32 (-?\d+)", self.scope.source.line(node)) if node else []
        if len(weights) != 2:
            return ""
        yes, no = (int(weight) & 0xFFFFFFFF for weight in weights)
        return (
            "likely" if yes > no * _STRONG_BIAS else "unlikely" if no > yes * _STRONG_BIAS else ""
        )

    def _location(self, statement: Statement) -> Notes:
        return self.scope.source.locations.notes((statement.metadata or {}).get("!dbg"))


@rule(INSTRUCTIONS, "call")
def _call(scope: Scope, call: Statement) -> Parts:
    if call.asm:
        return nvvm.inline_assembly(scope, call)
    name = plain_name(call.callee) if call.callee[0] == "@" else ""
    if translate := _rule_for(name):
        return translate(scope, call)
    if name.startswith("llvm."):
        raise CompileError(f"the intrinsic {name} is not supported")
    return calls.call_function(scope, call, partial(_translate_callee, scope))


@cache
def _rule_for(name: str) -> Rule | None:
    """A name may end in types. Only NVVM's rules read the rest of a name for themselves."""
    while name and name not in CALLS:
        name, _, last = name.rpartition(".")
        if not (name.startswith("llvm.nvvm") or _MANGLED_TYPE.fullmatch(last)):
            return None
    return CALLS.get(name)
