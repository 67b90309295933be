"""Translates the statements of a routine: operands, guards, branches, and calls.

A `.param` of a call never reaches memory. It is held as 32-bit registers, and a call copies those
of its arguments to those of the callee's parameters. A direct call is inlined unless the callee is
recursive; the others are left to `gass.frontend.calls`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final, Protocol

from gass.errors import CompileError, SourceError
from gass.frontend.calls import call_driver, driver_signature, emit_call
from gass.frontend.emitter import TRUE, Emitter, constant, i32, width_of
from gass.frontend.ptx.calls import CallGraph, word_count
from gass.frontend.ptx.meanings.memory import lanes_of
from gass.frontend.ptx.meanings.threads import special_register
from gass.frontend.ptx.registers import Registers, Stretch
from gass.frontend.ptx.syntax import (
    NOUNROLL,
    Free,
    Instruction,
    Label,
    Not,
    Offset,
    Register,
    Routine,
    Storage,
    Term,
)
from gass.frontend.ptx.use import Address, Argument, Use, fitted, meaning_of
from gass.ir.function import UNDEF, Symbol, Variable
from gass.ir.generic import bit_width, type_of
from gass.isa.instruction import NO_NOTES
from gass.isa.operands import Imm, Operand
from gass.limits import KERNEL_VALUES, require_within

CARRY: Final = Register("i1")
READS_CARRY: Final = frozenset({"addc", "subc", "madc"})
_DEEPEST_INLINING: Final = 100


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
        self.addresses: dict[Storage, Address] = {}
        """Of the kernel's parameters, and of local variables."""
        self.words: dict[Storage, list[Register]] = {}
        self.active: list[Routine] = []

    def run(self, routine: Routine, returns_to: Stretch | None = None) -> None:
        """Translate a body, up to its last statement."""
        self.active.append(routine)
        _Body(self, routine, returns_to).translate()
        self.active.pop()

    def run_as_callee(self, routine: Routine) -> None:
        """Translate a whole function that is really called."""
        back = self.registers.new_stretch()
        body, counts = _Body(self, routine, back), [*map(word_count, routine.parameters)]
        words = self.e.emit("arguments", ["i32"] * sum(counts), ())
        body.receive(words, counts, [*routine.parameters], routine.name)
        self.run(routine, back)
        self.registers.leave("jump", back)
        self.registers.enter(back)
        results = body.send([*routine.results], [*map(word_count, routine.results)], routine.name)
        self.e.effect("return", *(word for group in results for word in group))

    def words_of(self, parameter: Storage) -> list[Register]:
        if parameter not in self.words:
            self.words[parameter] = [Register("i32") for _ in range(0, parameter.size, 4)]
        return self.words[parameter]

    def on_stack(self, storage: Storage) -> Address:
        stack = self.e.function.stack
        stack.append(
            Variable(
                f"stack.{len(stack)}", "local", -(-storage.size // 4) * 4, max(storage.align, 4)
            )
        )
        return Address(Symbol(stack[-1].name, "i32"), 0, "local")


class _Body:
    def __init__(self, shared: Translator, routine: Routine, returns_to: Stretch | None) -> None:
        self.shared = shared
        self.e = shared.e
        self.registers = shared.registers
        self.routine = routine
        self.returns_to = returns_to
        self.places: dict[Label, Stretch] = {}
        self.rolled = routine.rolled
        """Whether this is in a loop that must not be unrolled. A backward branch ends that."""

    def translate(self) -> None:
        body, line = self.routine.body, 0
        wanted = {label for s in body if isinstance(s, Instruction) for label in _targets(s)}
        for statement in body:
            if isinstance(statement, Label):
                if statement in wanted:  # the rest are for debuggers
                    self._continue_at(self._place(statement))
                continue
            if statement.line != line:
                line = statement.line
                self.e.notes = {"line": line} if line else NO_NOTES
            try:
                opcode = statement.name.partition(".")[0]
                _CONTROL.get(opcode, _Body._operation)(self, statement)
            except SourceError:
                raise
            except CompileError as error:
                raise self.routine.tokens.error(str(error), statement.token) from None

    # Operands

    def _argument(self, term: Term) -> Argument:
        if isinstance(term, Register):
            return self.registers.read(term)
        if isinstance(term, list):
            return [self._argument(member) for member in term]
        if isinstance(term, Not):
            return self.e.invert(self._predicate(term.predicate))
        if isinstance(term, Offset):
            base, _, space, _ = self._address(term.base)
            if term.bracketed:
                return Address(base, term.offset, space, [*map(self._argument, term.coordinates)])
            return self.e.offset(self.e.bits(base), term.offset)
        if isinstance(term, Storage | Free):
            return self._address(term).base
        if term is None:
            raise CompileError("'_' can only be a destination")
        return term

    def _address(self, term: Term) -> Address:
        if isinstance(term, Register):
            return Address(self.registers.read(term))
        if isinstance(term, int):
            return Address(constant(term, "i64"))
        if isinstance(term, Storage) and term.space in ("local", "param"):
            return self._own_address(term)
        if not isinstance(term, Storage | Free):
            raise CompileError("expected a register, a variable or a number")
        name = term if isinstance(term, Storage) else term.name
        if found := self.shared.surroundings.variable(name):
            return found
        if term.name[0] == "%":
            return Address(special_register(self.e, term.name[1:]))
        function = self.shared.surroundings.function(term.name, self.routine)
        if function and self.shared.calls:
            return Address(constant(self.shared.calls.pointer_to(function), "i64"))
        raise CompileError(f"'{term.name}' is not defined")

    def _own_address(self, storage: Storage) -> Address:
        shared = self.shared
        if storage in shared.addresses:
            return shared.addresses[storage]
        address = shared.on_stack(storage)
        if storage.space == "local":
            shared.addresses[storage] = address
            return address
        # The address of a function's parameter is that of a copy in local memory.
        for index, word in enumerate(shared.words_of(storage)):
            sources = [self.e.offset(address.base, 4 * index), self.registers.read(word)]
            self.e.emit("store.local", (), sources, {"align": 4})
        return address

    def _predicate(self, term: Term) -> Operand:
        value = self._argument(term)
        if isinstance(value, int):
            return Imm(bool(value), "i1")
        if not isinstance(value, Operand) or width_of(value) != 1:
            raise CompileError("expected a predicate")
        return value

    def _guard(self, statement: Instruction) -> Operand:
        return TRUE if statement.guard is None else self._predicate(statement.guard)

    def _destinations(self, term: Term) -> list[Register | None]:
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
        meaning, guard = meaning_of(name), self._guard(statement)
        if meaning.writes and not terms:
            raise CompileError(f"too few operands for '{name}'")
        targets = self._destinations(terms[0]) if meaning.writes else []
        terms = terms[meaning.writes - meaning.updates :]
        if ".param" in name and self._access_call_parameter(statement, targets, terms):
            return
        if ".param" in name and not self.routine.is_kernel and name.startswith("ld"):
            name = name.replace("::func", "").replace(".param", ".local")
        arguments = [self._argument(term) for term in terms]
        use = Use(self.e, name, arguments, len(targets), self.shared.fmad)
        if use.opcode in READS_CARRY:
            use.carry = self.registers.read(CARRY)
        if isinstance(guard, Imm):
            if guard.value:
                self.registers.current.values.update(self._outcome(use, targets))
        elif meaning.pure:
            self._write_if(guard, self._outcome(use, targets))
        else:
            self._run_if(guard, use, targets)

    def _run_if(self, guard: Operand, use: Use, targets: list[Register | None]) -> None:
        e, registers = self.e, self.registers
        before = {r: e.bitcast(registers.read(r), r.kind) for r in targets if r}
        with e.only_if(guard) as merged:
            after = {r: e.bitcast(x, r.kind) for r, x in self._outcome(use, targets).items()}
        for register, value in after.items():
            unset = before[register] is registers.unset(register.kind)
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
        if len(results) < len(targets):
            raise CompileError(f"too many destinations for '{use.name}'")
        sign = bool(use.types) and use.types[0][0] == "s"
        return {
            register: x
            if width_of(x) == bit_width(register.kind)
            else fitted(self.e, x, register.kind, sign)
            for register, x in zip(targets, results)
            if register
        }

    def _write_if(self, guard: Operand, outcome: dict[Register, Operand]) -> None:
        for register, value in outcome.items():
            if guard is not TRUE:
                value = self.e.select(
                    guard, value, self.e.bitcast(self.registers.read(register), type_of(value))
                )
            self.registers.write(register, value)

    def _access_call_parameter(
        self, statement: Instruction, targets: list[Register | None], terms: list[Term]
    ) -> bool:
        """Translate an `ld.param` or `st.param`, unless it is of a kernel's parameter."""
        place = terms[0] if terms else None
        if not (isinstance(place, Offset) and isinstance(place.base, Storage)):
            return False
        if place.base.space != "param" or place.base in self.shared.addresses:
            return False
        e, words = self.e, self.shared.words_of(place.base)
        use = Use(e, statement.name, [self._argument(term) for term in terms[1:]])
        size, lanes = -(-bit_width(use.kind) // 8), lanes_of(use)
        if not 0 <= place.offset <= 4 * len(words) - size * lanes or place.offset % size:
            raise CompileError(f"this access does not fit in '{place.base.name}'")
        guard, offsets = (
            self._guard(statement),
            range(place.offset, place.offset + size * lanes, size),
        )
        if use.opcode == "st":
            for at, value in zip(offsets, use.vector(0)):
                self._write_if(guard, self._inserted(words, at, value))
        else:
            loaded = [self._extracted(words, at, use.kind) for at in offsets]
            self._write_if(guard, self._assigned(use, targets, loaded))
        return True

    def _extracted(self, words: list[Register], at: int, kind: str) -> Operand:
        held = [self.registers.read(w) for w in words[at // 4 :][: -(-bit_width(kind) // 32)]]
        if bit_width(kind) >= 32:
            return self.e.pack(held, kind)
        return self.e.unpack(held[0], kind)[at % 4 * 8 // bit_width(kind)]

    def _inserted(self, words: list[Register], at: int, value: Operand) -> dict[Register, Operand]:
        if width_of(value) >= 32:
            return dict(zip(words[at // 4 :], self.e.unpack(value, "i32")))
        pieces = self.e.unpack(self.registers.read(words[at // 4]), f"i{width_of(value)}")
        pieces[at % 4 * 8 // width_of(value)] = self.e.bits(value)
        return {words[at // 4]: self.e.pack(pieces, "i32")}

    # Control flow

    def _place(self, label: Label) -> Stretch:
        if label not in self.places:
            self.places[label] = self.registers.new_stretch()
        return self.places[label]

    def _continue_at(self, stretch: Stretch) -> None:
        self.registers.leave("jump", stretch)
        self.registers.enter(stretch)

    def _jump_if(self, guard: Operand, target: Stretch) -> None:
        following = self.registers.new_stretch()
        if isinstance(guard, Imm):
            self.registers.leave("jump", target if guard.value else following)
        else:
            self.registers.leave("branch", guard, target, following)
        self.registers.enter(following)

    def _skip_unless(self, statement: Instruction) -> Stretch:
        """Where to go on after the statement; a false guard goes straight there."""
        after = self.registers.new_stretch()
        if statement.guard is not None:
            self._jump_if(self.e.invert(self._guard(statement)), after)
        return after

    def _branch(self, statement: Instruction) -> None:
        labels = _targets(statement)
        if len(labels) != 1 or len(statement.operands) != 1:
            raise CompileError("this branch needs a label that is defined")
        guard, notes = self._guard(statement), self.e.notes
        self.e.notes = {**notes, "rolled": 1} if self.rolled else notes
        self._jump_if(guard, self._place(labels[0]))
        self.e.notes = notes
        self.rolled &= self.routine.rolled or not self._place(labels[0]).first.instrs  # backwards

    def _keep_rolled(self, statement: Instruction) -> None:
        self.rolled = True

    def _indexed_branch(self, statement: Instruction) -> None:
        labels, index = _targets(statement), next(iter(statement.operands), None)
        if not labels or not isinstance(index, Register):
            raise CompileError("this branch needs an index, and a table of labels that are defined")
        after = self._skip_unless(statement)
        cases: list[Operand | Stretch] = []
        for number, label in enumerate(labels[:-1]):
            cases += [i32(number), self._place(label)]
        chosen = fitted(self.e, self.registers.read(index), "i32")
        self.registers.leave("switch", chosen, self._place(labels[-1]), *cases)
        self.registers.enter(after)

    def _return(self, statement: Instruction) -> None:
        if self.returns_to:
            self._jump_if(self._guard(statement), self.returns_to)
        else:
            self._operation(statement._replace(name="exit"))

    def _call(self, statement: Instruction) -> None:
        terms, calls = list(statement.operands), self.shared.calls
        results = terms.pop(0) if terms and isinstance(terms[0], list) else []
        if calls is None:
            raise CompileError("inline assembly cannot make calls")
        if not terms or not isinstance(target := terms[0], Free | Register):
            raise CompileError("a call needs a function, or a register that points to one")
        arguments = terms[1] if len(terms) > 1 and isinstance(terms[1], list) else []
        after = self._skip_unless(statement)
        if isinstance(target, Register):
            pointer = fitted(self.e, self.registers.read(target), "i64")
            self._call_among(
                calls, calls.candidates(arguments, results), pointer, arguments, results
            )
        elif not (callee := self.shared.surroundings.function(target.name, self.routine)):
            self._call_driver(calls, target.name, arguments, results)
        elif callee.is_kernel:
            raise CompileError(f"the kernel '{callee.name}' cannot be called")
        elif calls.is_recursive(callee) or len(self.shared.active) > _DEEPEST_INLINING:
            pointer = constant(calls.pointer_to(callee), "i64")
            self._call_among(calls, [callee], pointer, arguments, results)
        else:
            require_within(self.e.function.reg_count, KERNEL_VALUES, "values, with calls inlined,")
            self._pass(arguments, [*callee.parameters], callee.name)
            self.shared.run(callee, back := self.registers.new_stretch())
            self._continue_at(back)
            self._pass([*callee.results], results, callee.name)
        self._continue_at(after)

    def _call_among(
        self,
        calls: CallGraph,
        callees: list[Routine],
        pointer: Operand,
        arguments: Term,
        results: Term,
    ) -> None:
        if not callees:
            self.e.leave("trap")
            return
        model = callees[0]
        sent = self.send(arguments, [*map(word_count, model.parameters)], model.name)
        counts = [*map(word_count, model.results)]
        words = [word for group in sent for word in group]
        returned = emit_call(self.e, pointer, calls.callees(callees), words, ["i32"] * sum(counts))
        self.receive(returned, counts, results, model.name)

    def _call_driver(self, calls: CallGraph, name: str, arguments: Term, results: Term) -> None:
        e, signature = self.e, driver_signature(name)
        sent = self.send(arguments, [bit_width(k) // 32 for k in signature.parameters], name)
        values = [e.pack(words, kind) for words, kind in zip(sent, signature.parameters)]
        returned = call_driver(e, calls.module, name, values)
        for value in returned if results else ():
            self.receive(e.unpack(value, "i32"), [width_of(value) // 32], results, name)

    def send(self, sources: Term, counts: list[int], callee: str) -> list[list[Operand]]:
        """Each of `sources` as so many words."""
        parcels = _parcels(counts)
        self._pass(sources, [*parcels], callee)
        return [[*map(self._word, self.shared.words_of(parcel))] for parcel in parcels]

    def receive(self, words: list[Operand], counts: list[int], targets: Term, callee: str) -> None:
        """The inverse of `send`."""
        parcels = _parcels(counts)
        held = (register for parcel in parcels for register in self.shared.words_of(parcel))
        self._write_if(TRUE, dict(zip(held, words)))
        self._pass([*parcels], targets, callee)

    def _word(self, register: Register) -> Operand:
        return self.e.bits(self.registers.read(register))

    def _pass(self, sources: Term, targets: Term, callee: str) -> None:
        if not (isinstance(sources, list) and isinstance(targets, list)):
            raise CompileError("the arguments of a call go in parentheses")
        if len(sources) != len(targets):
            raise CompileError(f"wrong number of arguments or results for '{callee}'")
        for source, target in zip(sources, targets):
            if isinstance(source, Storage):
                words = [self.registers.read(word) for word in self.shared.words_of(source)]
                value = self.e.pack(words, f"i{32 * len(words)}") if words else i32(0)
            else:
                kind = target.kind if isinstance(target, Register) else "i64"
                value = Use(self.e, "mov", []).value(self._argument(source), kind)
            if isinstance(target, Register):
                self.registers.write(target, fitted(self.e, value, target.kind))
            elif isinstance(target, Storage) and (held := self.shared.words_of(target)):
                pieces = self.e.unpack(fitted(self.e, value, f"i{32 * len(held)}"), "i32")
                self._write_if(TRUE, dict(zip(held, pieces)))


_CONTROL: Final[dict[str, Callable[[_Body, Instruction], None]]] = {
    "bra": _Body._branch,
    "brx": _Body._indexed_branch,
    "ret": _Body._return,
    "call": _Body._call,
    NOUNROLL: _Body._keep_rolled,
}


def _parcels(counts: list[int]) -> list[Storage]:
    """Parameters that stand between a caller's and a callee's, which recursion makes the same."""
    return [Storage("", "param", 4 * count, 4) for count in counts]


def _label(term: Term) -> Label | None:
    if not isinstance(term, Free):
        return None
    return next((scope[term.name] for scope in reversed(term.labels) if term.name in scope), None)


def _targets(statement: Instruction) -> list[Label]:
    """The labels that a branch names; none if any is undefined."""
    opcode = statement.name[:3]
    label = (
        _label(statement.operands[-1]) if opcode in ("bra", "brx") and statement.operands else None
    )
    labels = [_label(term) for term in label.targets] if label and opcode == "brx" else [label]
    places = [label for label in labels if label and not label.targets]
    return places if len(places) == len(labels) else []
