"""Translates the statements of a routine: operands, guards, branches, and calls.

A direct call is inlined unless the callee is recursive; the others are left to
`gass.frontend.calls`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, Protocol

from gass.errors import CompileError, SourceError
from gass.frontend.calls import call_driver, driver_signature, emit_call
from gass.frontend.emitter import TRUE, Emitter, constant, i32, width_of
from gass.frontend.ptx.calls import CallGraph, CallSite, call_site
from gass.frontend.ptx.frame import Frame, padded, word_count
from gass.frontend.ptx.lowering.memory import lanes_of, space_of
from gass.frontend.ptx.lowering.threads import special_register
from gass.frontend.ptx.registers import PtxBlock, Registers
from gass.frontend.ptx.syntax import (
    NOUNROLL,
    Free,
    Instruction,
    Label,
    Not,
    Offset,
    Position,
    Register,
    Routine,
    Storage,
    Term,
)
from gass.frontend.ptx.use import Address, Argument, Use, fitted, lowering_of
from gass.frontend.undefined import is_undefined
from gass.ir.function import UNDEF
from gass.ir.generic import bit_width, type_of
from gass.isa.attributes import ROLLED, Notes
from gass.isa.location import Location, location_in
from gass.isa.operands import Imm, Operand
from gass.limits import KERNEL_VALUES, require_within

CARRY: Final = Register("i1")
READS_CARRY: Final = frozenset({"addc", "subc", "madc"})
_DEEPEST_INLINING: Final = 100
_OWN_PARAMETER = re.compile(r"\.param(?:::func)?(?=\.)")


class Surroundings(Protocol):
    """What a body can name outside itself."""

    def variable(self, name: Storage | str) -> Address | None: ...

    def function(self, name: str, caller: Routine) -> Routine | None: ...


class Translator:
    """The state that a kernel shares with all that is inlined into it."""

    def __init__(
        self,
        emitter: Emitter,
        surroundings: Surroundings,
        fmad: bool,
        calls: CallGraph | None = None,
    ) -> None:
        self.e = emitter
        self.calls = calls
        self.surroundings = surroundings
        self.fmad = fmad
        self.registers = Registers(emitter)
        self.frame = Frame(emitter, self.registers)
        self.active: list[Routine] = []

    def run(self, routine: Routine, returns_to: PtxBlock | None = None) -> None:
        """Translate a body, up to its last statement."""
        self.active.append(routine)
        notes = self.e.notes
        _Body(self, routine, returns_to).translate()
        self.e.notes = notes
        self.active.pop()

    def run_as_callee(self, routine: Routine) -> None:
        """Translate a whole function that is really called."""
        back, frame = self.registers.new_block(), self.frame
        count = sum(map(word_count, routine.parameters))
        self.deliver(self.e.emit("arguments", ["i32"] * count, ()), routine.parameters)
        self.run(routine, back)
        self.registers.leave("jump", back)
        self.registers.enter(back)
        self.e.effect("return", *(word for each in routine.results for word in frame.read(each)))

    def deliver(
        self, words: list[Operand], formals: list[Term], to: list[Term] | None = None
    ) -> None:
        """Cut words up as `formals` are, and write them to those, or else `to` others."""
        start = 0
        for formal, holder in zip(formals, formals if to is None else to):
            end = start + word_count(formal)
            if holder is not None:
                self.frame.write(holder, words[start:end])
            start = end


class _Body:
    def __init__(self, shared: Translator, routine: Routine, returns_to: PtxBlock | None) -> None:
        self.shared = shared
        self.e = shared.e
        self.registers = shared.registers
        self.frame = shared.frame
        self.routine = routine
        self.returns_to = returns_to
        self.places: dict[Label, PtxBlock] = {}
        self.call_notes = shared.e.notes
        """The location of the call, or of the inline assembly, that this body stands for."""
        self.rolled = routine.rolled
        """Whether this is in a loop that must not be unrolled. A backward branch ends that."""

    def translate(self) -> None:
        body = self.routine.body
        positions: tuple[Position, ...] = ()
        transfers = (s for s in body if isinstance(s, Instruction) and s.name in _CONTROL)
        wanted = {label for statement in transfers for label in _targets(statement)}
        for statement in body:
            if isinstance(statement, Label):
                if statement in wanted:  # the rest are for debuggers
                    self._continue_at(self._place(statement))
                continue
            if statement.positions != positions:
                positions = statement.positions
                self.e.notes = self._located(positions)
            try:
                _CONTROL.get(statement.name, _Body._operation)(self, statement)
            except SourceError:
                raise
            except CompileError as error:
                raise self.routine.tokens.error(str(error), statement.token) from None

    def _located(self, positions: tuple[Position, ...]) -> Notes:
        location = location_in(self.call_notes)
        for file, line, column in reversed(positions):
            location = Location(self.routine.files.get(file, ""), line, column, location)
        return location.notes() if location else self.call_notes

    # Operands

    def _argument(self, term: Term) -> Argument:
        if isinstance(term, Register):
            return self.registers.read(term)
        if isinstance(term, int):
            return term
        if isinstance(term, list):
            return [self._argument(member) for member in term]
        if isinstance(term, Not):
            return self.e.invert(self._predicate(term.predicate))
        if isinstance(term, Offset):
            base, _, space, _ = self._address(term.base)
            if term.subscript and isinstance(term.base, Storage):
                base = self._element(base, term.subscript, term.base.scalar_bytes)
            if term.bracketed:
                return Address(base, term.offset, space, [*map(self._argument, term.coordinates)])
            return self.e.offset(self.e.bits(base), term.offset)
        if isinstance(term, (Storage, Free)):
            return self._address(term).base
        if term is None:
            raise CompileError("'_' can only be a destination")
        return term

    def _element(self, base: Operand, subscript: Term, size: int) -> Operand:
        index = self._address(subscript).base
        index = fitted(self.e, index, type_of(base), sign=width_of(index) == 32)
        return self.e.op("add", base, self.e.shift("shl", index, size.bit_length() - 1))

    def _address(self, term: Term) -> Address:
        if isinstance(term, Register):
            return Address(self.registers.read(term))
        if isinstance(term, int):
            return Address(constant(term, "i64"))
        if isinstance(term, Storage) and term.space in ("local", "param"):
            return self.frame.address(term)
        if not isinstance(term, Storage | Free):
            raise CompileError("expected a register, a variable or a number")
        name = term if isinstance(term, Storage) else term.name
        if found := self.shared.surroundings.variable(name):
            return found
        function = self.shared.surroundings.function(term.name, self.routine)
        if function and self.shared.calls:
            return Address(constant(self.shared.calls.pointer_to(function), "i64"))
        if term.name[0] == "%":
            return Address(special_register(self.e, term.name[1:]))
        raise CompileError(f"'{term.name}' is not defined")

    def _predicate(self, term: Term) -> Operand:
        value = self._argument(term)
        if isinstance(value, int):
            return Imm(bool(value), "i1")
        if not isinstance(value, Operand) or width_of(value) != 1:
            raise CompileError("expected a predicate")
        return value

    def _value(self, term: Term, kind: str) -> Operand:
        return Use(self.e, "mov", []).value(self._argument(term), kind)

    def _guard(self, statement: Instruction) -> Operand:
        return TRUE if statement.guard is None else self._predicate(statement.guard)

    def _destinations(self, term: Term) -> list[Register | None]:
        if type(term) is Register:
            return [term]
        registers = []
        for member in term if isinstance(term, list) else [term]:
            if isinstance(member, Free):
                raise CompileError(f"'{member.name}' is not declared")
            if not (member is None or isinstance(member, Register)):
                raise CompileError("the destination must be a register")
            registers.append(member)
        return registers

    # Ordinary instructions

    def _operation(self, statement: Instruction) -> None:
        name, terms = statement.name, statement.operands
        lowering, guard = lowering_of(name), self._guard(statement)
        if lowering.writes and not terms:
            raise CompileError(f"too few operands for '{name}'")
        targets = self._destinations(terms[0]) if lowering.writes else []
        terms = terms[lowering.writes - lowering.updates :]
        if ".param" in name and terms:
            place = terms[0].base if isinstance(terms[0], Offset) else terms[0]
            if isinstance(place, Storage) and self.frame.in_registers(place):
                self._access_call_parameter(statement, targets, terms)
                return
            name = _OWN_PARAMETER.sub(".local", name) if self._is_own(place, name) else name
        arguments: list[Argument] = []
        values = self.registers.current.values
        for term in terms:  # most are registers that this block has already met
            arguments.append((type(term) is Register and values.get(term)) or self._argument(term))
        use = Use(self.e, name, arguments, len(targets), self.shared.fmad)
        if use.opcode in READS_CARRY:
            use.carry = self.registers.read(CARRY)
        if isinstance(guard, Imm):
            if guard.value:
                self.registers.current.values.update(self._outcome(use, targets))
        elif lowering.pure:
            self._write_if(guard, self._outcome(use, targets))
        else:
            self._run_if(guard, use, targets)

    def _run_if(self, guard: Operand, use: Use, targets: list[Register | None]) -> None:
        e, registers = self.e, self.registers
        before = {r: e.bitcast(registers.read(r), r.kind) for r in targets if r}
        with e.only_if(guard) as merged:
            after = {r: e.bitcast(x, r.kind) for r, x in self._outcome(use, targets).items()}
        for register, value in after.items():
            unset = is_undefined(before[register])
            registers.write(register, merged(value, UNDEF if unset else before[register]))

    def _outcome(self, use: Use, targets: list[Register | None]) -> dict[Register, Operand]:
        outcome = self._assigned(use, targets, use.apply())
        if use.carry:
            outcome[CARRY] = use.carry
        return outcome

    def _assigned(
        self, use: Use, targets: list[Register | None], results: Sequence[Operand]
    ) -> dict[Register, Operand]:
        """A result that is narrower than its register is extended, as the result's type says."""
        if (
            len(targets) == 1
            and results
            and (only := targets[0])
            and type_of(results[0]) == only.kind
        ):
            return {only: results[0]}
        if len(results) < len(targets):
            raise CompileError(f"too many destinations for '{use.name}'")
        assigned = {}
        for register, value in zip(targets, results):
            if register:
                if type_of(value) != register.kind and width_of(value) != bit_width(register.kind):
                    sign = bool(use.types) and use.types[0][0] == "s"
                    value = fitted(self.e, value, register.kind, sign)
                assigned[register] = value
        return assigned

    def _write_if(self, guard: Operand, outcome: dict[Register, Operand]) -> None:
        for register, value in outcome.items():
            if guard is not TRUE:
                value = self.e.select(
                    guard, value, self.e.bitcast(self.registers.read(register), type_of(value))
                )
            self.registers.write(register, value)

    def _is_own(self, place: Term, name: str) -> bool:
        """Whether `.param` means a call's parameter, which is in local memory, or a kernel's."""
        if isinstance(place, Storage):
            return place.space == "param" and self.frame.address(place).space == "local"
        return name.startswith(("ld", "st")) and ("::func" in name or not self.routine.is_kernel)

    def _access_call_parameter(
        self, statement: Instruction, targets: list[Register | None], terms: list[Term]
    ) -> None:
        place, use = terms[0], Use(self.e, statement.name, [*map(self._argument, terms[1:])])
        assert isinstance(place, Offset) and isinstance(place.base, Storage)  # else it is exposed
        parameter = place.base
        use.require(use.opcode in ("ld", "st") and use.kind != "i1" and space_of(use) == "param")
        size, guard = bit_width(use.kind) // 8, self._guard(statement)
        offsets = range(place.offset, place.offset + size * lanes_of(use), size)
        if not 0 <= place.offset < parameter.size:
            raise CompileError(f"this access does not fit in '{parameter.name}'")
        if use.opcode == "st":
            use.require(len(values := use.vector(0)) == len(offsets))
            for at, value in zip(offsets, values):
                self._write_if(guard, self.frame.insert(parameter, at, value))
        else:
            loaded = [self.frame.extract(parameter, at, use.kind) for at in offsets]
            self._write_if(guard, self._assigned(use, targets, loaded))
        use.finish()

    # Control flow

    def _place(self, label: Label) -> PtxBlock:
        if label not in self.places:
            self.places[label] = self.registers.new_block()
        return self.places[label]

    def _continue_at(self, block: PtxBlock) -> None:
        self.registers.leave("jump", block)
        self.registers.enter(block)

    def _jump_if(self, guard: Operand, target: PtxBlock) -> None:
        following = self.registers.new_block()
        if isinstance(guard, Imm):
            self.registers.leave("jump", target if guard.value else following)
        else:
            self.registers.leave("branch", guard, target, following)
        self.registers.enter(following)

    def _skip_unless(self, statement: Instruction) -> PtxBlock:
        """Where to go on after the statement; a false guard goes straight there."""
        after = self.registers.new_block()
        if statement.guard is not None:
            self._jump_if(self.e.invert(self._guard(statement)), after)
        return after

    def _branch(self, statement: Instruction) -> None:
        labels = _targets(statement)
        if len(labels) != 1 or len(statement.operands) != 1:
            raise CompileError("this branch needs a label that is defined")
        guard, notes = self._guard(statement), self.e.notes
        self.e.notes = ROLLED.add(notes) if self.rolled else notes
        self._jump_if(guard, self._place(labels[0]))
        self.e.notes = notes
        self.rolled &= self.routine.rolled or not self._place(labels[0]).first.instrs  # backwards

    def _keep_rolled(self, statement: Instruction) -> None:
        self.rolled = True

    def _indexed_branch(self, statement: Instruction) -> None:
        labels = _targets(statement)
        if not labels or len(statement.operands) != 2:
            raise CompileError("this branch needs an index, and a table of labels that are defined")
        after = self._skip_unless(statement)
        cases: list[Operand | PtxBlock] = []
        for number, label in enumerate(labels[:-1]):
            cases += [i32(number), self._place(label)]
        chosen = self._value(statement.operands[0], "i32")
        self.registers.leave("switch", chosen, self._place(labels[-1]), *cases)
        self.registers.enter(after)

    def _return(self, statement: Instruction) -> None:
        if statement.operands:
            raise CompileError("wrong number of operands for 'ret'")
        if self.returns_to:
            self._jump_if(self._guard(statement), self.returns_to)
        else:
            self._operation(replace(statement, name="exit"))

    # Calls

    def _call(self, statement: Instruction) -> None:
        if (calls := self.shared.calls) is None:
            raise CompileError("inline assembly cannot make calls")
        site, after = call_site(statement.operands), self._skip_unless(statement)
        if isinstance(site.callee, Register):
            self._call_among(calls, calls.candidates(site), self._value(site.callee, "i64"), site)
        elif not (callee := self.shared.surroundings.function(site.callee.name, self.routine)):
            self._call_driver(calls, site.callee.name, site)
        elif callee.is_kernel:
            raise CompileError(f"the kernel '{callee.name}' cannot be called")
        elif calls.is_recursive(callee) or len(self.shared.active) > _DEEPEST_INLINING:
            self._call_among(calls, [callee], constant(calls.pointer_to(callee), "i64"), site)
        else:
            require_within(self.e.function.reg_count, KERNEL_VALUES, "values, with calls inlined,")
            self.shared.deliver(
                self._sent(site, callee, callee in calls.variadic), callee.parameters
            )
            self.shared.run(callee, back := self.registers.new_block())
            self._continue_at(back)
            returned = [word for result in callee.results for word in self.frame.read(result)]
            self.shared.deliver(returned, callee.results, site.results)
        self._continue_at(after)

    def _call_among(
        self, calls: CallGraph, callees: list[Routine], pointer: Operand, site: CallSite
    ) -> None:
        if not callees:
            self.e.leave("trap")
            return
        model = callees[0]
        words = self._sent(site, model, model in calls.variadic)
        kinds = ["i32"] * sum(map(word_count, model.results))
        returned = emit_call(self.e, pointer, calls.callees(callees), words, kinds)
        self.shared.deliver(returned, model.results, site.results)

    def _call_driver(self, calls: CallGraph, name: str, site: CallSite) -> None:
        signature = driver_signature(name)
        model = Routine(name, self.routine.tokens)
        model.parameters = [*map(Register, signature.parameters)]
        model.results = [*map(Register, signature.results if site.results else ())]
        self.shared.deliver(self._sent(site, model), model.parameters)
        values = [self._value(*pair) for pair in zip(model.parameters, signature.parameters)]
        returned = call_driver(self.e, calls.module, name, values)
        words = [word for value in returned for word in self.frame.words(value)]
        self.shared.deliver(words, model.results, site.results)

    def _sent(self, site: CallSite, callee: Routine, variadic: bool = False) -> list[Operand]:
        """The words of all the callee's parameters."""
        missing = len(callee.parameters) - len(site.arguments)
        if not 0 <= missing <= variadic or len(site.results) != len(callee.results):
            raise CompileError(f"wrong number of arguments or results for '{callee.name}'")
        sent: list[Operand] = []
        for argument, formal in zip([*site.arguments, 0], callee.parameters):
            if isinstance(argument, Register | Storage | list):
                words = self.frame.read(argument)
            else:
                kind = formal.kind if isinstance(formal, Register | Storage) else "i64"
                kind = "i64" if kind == "i8" else kind  # an array of bytes
                words = self.frame.words(self._value(argument, kind))
            sent += padded(words, formal)
        return sent


_CONTROL: Final[dict[str, Callable[[_Body, Instruction], None]]] = {
    name + hint: translate
    for name, translate in {
        "bra": _Body._branch,
        "brx.idx": _Body._indexed_branch,
        "ret": _Body._return,
        "call": _Body._call,
        NOUNROLL: _Body._keep_rolled,
    }.items()
    for hint in ("", ".uni")
}


def _label(term: Term) -> Label | None:
    return term.label() if isinstance(term, Free) else None


def _targets(statement: Instruction) -> list[Label]:
    """The labels that a branch names; none if any is undefined."""
    opcode = statement.name[:3]
    if not (opcode in ("bra", "brx") and statement.operands):
        return []
    label = _label(statement.operands[-1])
    places = []
    for place in map(_label, label.targets) if label and opcode == "brx" else [label]:
        if place is None or place.targets or place.prototype:
            return []
        places.append(place)
    return places
