"""A seed's PTX kernel: control flow of any shape, which no optimiser has tidied."""

from __future__ import annotations

from dataclasses import replace
from typing import Final

from tools.fuzz.program import WORDS, Node, Program, sequence
from tools.fuzz.ptx.statements import lines
from tools.fuzz.ptx.together import Together
from tools.fuzz.scopes import Level, Meeting, Scope, Target

_FLOW: Final = "branch:1.5 loop:3 tangle:2 switch:0.4 jump:1.5 leave:0.4 aside:0.4"
_LOOPS: Final = "loop:4 tangle:1 branch:1 jump:1"
_THEMES: Final = {
    "integers": (2, 16, "assign:10 result:5 carry:0.5 repack:0.7 branch:0.5 loop:0.3"),
    "floats": (2.5, 14, "assign:10 result:6 branch:0.5 loop:0.3"),
    "control": (4, 10, f"assign:4 step:2 result:1 contend:1.5 store:0.5 call:0.5 {_FLOW}"),
    "streams": (3, 7, "stream:8 step:1 result:1 assign:1 walk:2 loop:7 tangle:1 jump:0.5"),
    "long": (0.15, 50, "stream:3 load:1 assign:3 step:1"),
    "memory": (2, 11, "load:6 store:5 atomic:1 assign:1 branch:1 loop:1 walk:2 bounded:1"),
    "atomics": (1.5, 7, f"contend:5 atomic:1 aggregate:0.4 step:3 assign:1 {_LOOPS}"),
    "locks": (0.5, 4, "lock:4 relay:3 aggregate:1 contend:2 collective:1 group:1 branch:2 loop:1"),
    "together": (2, 10, f"collective:8 exchange:1 group:2 assign:2 result:1 call:0.5 {_FLOW}"),
    "meetings": (2, 7, f"meeting:14 collective:7 group:1 step:1 result:1 leave:0.5 {_LOOPS}"),
    "registers": (0.7, 24, f"assign:18 load:2 store:1 collective:1 {_FLOW}"),
}
_FAMILIES: Final = {
    "integers": ["integer"],
    "floats": ["single", "double", "half"],
    "registers": ["plain", "plain", "integer", "single"],
}


def generate(seed: int, sm: int) -> Program:
    """A kernel that any target from `sm` on can run."""
    return _Generator(seed, sm).program()


class _Generator(Together):
    THEMES = _THEMES
    NESTING = frozenset(
        {"branch", "loop", "tangle", "switch", "walk", "bounded", "group", "meeting", "call"}
    )

    def __init__(self, seed: int, sm: int) -> None:
        super().__init__(seed, sm)
        self.families = _FAMILIES.get(self.theme, ["plain"] * 6 + ["integer"])
        if self.theme == "floats":
            self.families = self.pick.choices(self.families, k=2)
        elif self.theme == "registers":
            self.pool, self.cap = 14, self.one_of(16, 16, 18, 24)

    def program(self) -> Program:
        kernel = self._routine(f".entry k{self.seed}", self.outermost(), "")
        return self.finished(sequence(*self.routines, kernel))

    def _routine(self, head: str, scope: Scope, argument: str) -> Node:
        """A kernel, or a function that takes a variable and gives it back."""
        done = Target(self.fresh("DONE"))
        scope = scope.reaching(done)
        statements = [self._long(scope)] if self.theme == "long" else self.whole_budget(scope)
        reports = list(map(self.report, self.worth_reporting()))
        if not argument and "meeting" in self.kinds and self.chance(0.3):
            reports.append(self._last_meeting(scope))
        starts = [self.initial_value(name) for name in self.variables if name != argument]
        children = [sequence(*starts), sequence(*statements), sequence(*reports)]
        take, give = f"ld.param.b32 {argument}, [x]", f"st.param.b32 [y], {argument}"
        code = [take * bool(argument), "%a", "%b", f"{done.label}:", "%c", give * bool(argument)]
        return Node(lines(head, *code, "ret").code, children, removable=False)

    def condition(self, scope: Scope, into: str = "%tp0") -> str:
        """Code for a predicate that is as uniform as the scope's level."""
        sources = ["%m", "%n", "%block", *scope.counters[-2:] * 2]
        if scope.level > Level.BLOCK:
            sources.append("%warp")
        if scope.level == Level.THREAD and not self.chance(self.uniformity):
            if self.chance(0.1):
                return f"mov.pred {into}, {self.register('pred')}"
            sources = ["%lane", "%thread", self.register("b32"), *scope.counters[-1:]]
        code, value = [], self.pick.choice(sources)
        if self.chance(0.5):
            code.append(
                f"{self.one_of('add.s32', 'xor.b32')} %t0, {value}, {self.one_of(*sources)}"
            )
            value = "%t0"
        bits, relation = self.one_of(1, 3, 3, 5, 7), self.one_of("ne", "ne", "ne", "eq", "lt", "ge")
        bound = self.pick.randint(relation in ("lt", "ge"), bits) & bits or int(relation == "lt")
        code += [f"and.b32 %t0, {value}, {bits}", f"setp.{relation}.u32 {into}, %t0, {bound}"]
        return "; ".join(code)

    def _counter(self) -> str:
        self.variables[name := self.fresh("%c")] = "b32"
        return name

    def _limit(self, scope: Scope, most: int) -> tuple[str, str]:
        """Code for a number of trips, and the operand that has it."""
        if self.chance(0.35):
            return "", str(most)
        sources = ["%m", "%n", *["%warp"] * (scope.level > Level.BLOCK)]
        sources += ["%lane", "%thread", self.register("b32")] * (scope.level == Level.THREAD)
        name, spread = self.fresh("%l"), (1 << most.bit_length() - 1) - 1
        code = f"and.b32 {name}, {self.pick.choice(sources)}, {spread}"
        return f"{code}; add.u32 {name}, {name}, {most - spread}", name

    def go(self, scope: Scope, target: Target, always: bool = False) -> Node:
        """A conditional jump. With `always`, a jump back is taken for as long as it may be."""
        if not target.counter:
            return lines(
                self.condition(scope), f"@{self.one_of('', '', '!')}%tp0 bra {target.label}"
            )
        count = f"add.u32 {target.counter}, {target.counter}, 1"
        test = f"%tp0, {target.counter}, {target.limit}"
        if always:
            return lines(count, f"setp.lt.u32 {test}", f"@%tp0 bra {target.label}")
        both = f"{self.condition(scope)}; setp.lt.and.u32 {test}, %tp0"
        return lines(count, both, f"@%tp0 bra {target.label}")

    def _jump(self, scope: Scope) -> Node | None:
        return self.go(scope, self.pick.choice(scope.targets[-4:])) if scope.targets else None

    def _leave(self, scope: Scope) -> Node | None:
        if not self.exits:
            return None
        return lines(self.condition(replace(scope, level=Level.THREAD)), "@%tp0 exit")

    def _branch(self, scope: Scope) -> Node:
        inner, other, join = self.nested(scope), self.fresh("ELSE"), self.fresh("JOIN")
        test = f"{self.condition(inner)}; @%tp0 bra{self._uni(inner)} {other}"
        if self.chance(0.5):
            return Node(f"{test}; %a; {other}:", [self.block(inner)])
        arms = [self.block(inner, most=2), self.block(inner, most=2)]
        return Node(f"{test}; %a; bra.uni {join}; {other}:; %b; {join}:", arms)

    def _uni(self, scope: Scope) -> str:
        return ".uni" * (scope.level == Level.BLOCK and self.chance(0.3))

    def _cycle(self, scope: Scope) -> tuple[Scope, str, str, str]:
        """The scope inside a loop, the code before it, its counter and the counter's limit."""
        inner, counter, most = self.nested(scope), self._counter(), self.most_trips(scope)
        code, limit = self._limit(inner, most)
        start = lines(code, f"mov.u32 {counter}, 0").code
        return self.loop_body(inner, counter, most), start, counter, limit

    def _loop(self, scope: Scope) -> Node:
        """One header, with a test at its top or with latches after each part of its body."""
        inner, start, counter, limit = self._cycle(scope)
        head, end = Target(self.fresh("LOOP"), counter, limit), Target(self.fresh("END"))
        inner = inner.reaching(head, end)
        if self.chance(0.25):
            top = f"setp.ge.u32 %tp0, {counter}, {limit}; @%tp0 bra {end.label}"
            latch = f"add.u32 {counter}, {counter}, 1; bra.uni {head.label}"
            code, parts = f"{top}; %a; {latch}", [self.block(inner)]
        else:
            code, parts, latches = "%a", [], self.one_of(1, 1, 2, 2, 3)
            for left in reversed(range(latches)):
                parts += [
                    self.block(inner, most=2),
                    self.go(inner, head, not left and self.chance(0.7)),
                ]
        loop = Node(f"{start}; {head.label}:; {code}; {end.label}:", [sequence(*parts)])
        return sequence(loop, self.after_loop(scope, counter))

    def _long(self, scope: Scope) -> Node:
        """A loop of one block, long enough to have its loads started a trip ahead."""
        inner, start, counter, limit = self._cycle(scope)
        head = Target(self.fresh("LOOP"), counter, limit)
        body = sequence(*self.whole_budget(inner), self.go(inner, head, self.chance(0.7)))
        return Node(f"{start}; {head.label}:; %a", [body])

    def _tangle(self, scope: Scope) -> Node:
        """Blocks with any edges between them, so that a cycle may have several entries."""
        inner, start, counter, limit = self._cycle(scope)
        labels = [self.fresh("B") for _ in range(self.pick.randint(3, 5))]
        ahead, behind = map(Target, labels), (Target(label, counter, limit) for label in labels)
        ahead, behind = list(ahead), list(behind)
        entry = self.go(inner, self.pick.choice(ahead[1:]))
        if self.chance(0.2):
            entry = lines(f"bra.uni {self.pick.choice(labels[1:-1])}")
        blocks = [entry if self.chance(0.6) else sequence()]
        for at in range(1, len(labels)):
            here = inner.reaching(*behind[:at], *ahead[at:])
            body = self.block(here, least=int(self.chance(0.7)), most=2)
            edges = [
                self.pick.choice(behind[:at] * 2 + ahead[at:]) for _ in range(self.one_of(1, 1, 2))
            ]
            onward = [lines(f"bra.uni {self.pick.choice(labels[at:])}")] * self.chance(0.15)
            blocks.append(sequence(body, *(self.go(here, edge) for edge in edges), *onward))
        code = "; ".join(f"%{name}; {label}:" for name, label in zip("abcde", labels))
        return sequence(Node(f"{start}; {code}", blocks), self.after_loop(scope, counter))

    def _switch(self, scope: Scope) -> Node:
        """Cases may fall through, and entries of the table may lead out of the loops around."""
        inner, table = self.nested(scope), self.fresh("TABLE")
        *cases, end = (self.fresh("CASE") for _ in range(self.pick.randint(3, 4)))
        outside = [target.label for target in inner.targets if not target.counter]
        entries = ", ".join(self.pick.choices([*cases, *cases, end, *outside[-1:]], k=4))
        choices = [
            "%m",
            *scope.counters,
            *[self.register("b32")] * 3 * (inner.level == Level.THREAD),
        ]
        code = [f"and.b32 %t0, {self.pick.choice(choices)}, 3"]
        code += [f"{table}: .branchtargets {entries}", f"brx.idx %t0, {table}"]
        for name, case in zip("abc", cases):
            code += [f"{case}:", f"%{name}", f"bra.uni {end}" * self.chance(0.7)]
        return Node(lines(*code, f"{end}:").code, [self.block(inner, most=1) for _ in cases])

    def _walk(self, scope: Scope) -> Node:
        """A loop whose index is within bounds only for as long as it goes on."""
        inner, index = scope.inside(Level.THREAD), self._counter()
        head, end = self.fresh("WALK"), Target(self.fresh("END"))
        factor, step = self.one_of((1, 1), (1, 3), (1, -2), (1, 7), (2, 1), (3, 2), (1, 1 << 20))
        inner = replace(self.loop_body(inner, index, WORDS), indices=(index,))
        body = self.block(inner.reaching(end))
        first = self.one_of("%lane", "%m", self.register("b32"))
        return Node(
            f"and.b32 {index}, {first}, {WORDS - 1}; {head}:; %a; "
            f"mad.lo.s32 {index}, {index}, {factor}, {step}; "
            f"setp.lt.u32 %tp0, {index}, {WORDS}; @%tp0 bra {head}; {end.label}:",
            [body],
            removable=False,
        )

    def _bounded(self, scope: Scope) -> Node:
        """Accesses by an index that is wild in the threads that skip them."""
        index, skip = self._counter(), self.fresh("SKIP")
        test = f"setp.ge.u32 %tp0, {index}, {WORDS}; @%tp0 bra {skip}"
        code = f"and.b32 {index}, {self.register('b32')}, {self.one_of(31, 0x4000000F)}; {test}"
        body = self.block(replace(scope.inside(Level.THREAD), indices=(index,)), most=2)
        return Node(f"{code}; %a; {skip}:", [body], removable=False)

    def _group(self, scope: Scope) -> Node | None:
        """The lanes form groups, and each has collectives of its own."""
        if scope.level == Level.THREAD:
            return None
        mask, other, join = self.fresh("%l"), self.fresh("ELSE"), self.fresh("JOIN")
        inner = scope.among(mask)
        if self.chance(0.3):  # with different masks at the same instructions
            key = f"and.b32 %t0, {self.one_of('%lane', self.register('b32'))}, {self.one_of(3, 16)}"
            code = f"{key}; match.any.sync.b32 {mask}, %t0, {scope.mask}; %a"
            return Node(code, [self.block(inner)], removable=False)
        test = self.condition(scope.inside(Level.THREAD))
        votes = (
            f"vote.sync.ballot.b32 %t0, %tp0, {scope.mask}; "
            f"vote.sync.ballot.b32 {mask}, !%tp0, {scope.mask}; selp.b32 {mask}, %t0, {mask}, %tp0"
        )
        code = f"{test}; {votes}; @%tp0 bra {other}; %a; bra.uni {join}; {other}:; %b; {join}:"
        return Node(code, [self.block(inner), self.block(inner, least=0)], removable=False)

    def _meeting(self, scope: Scope) -> Node | None:
        """Those who are done go on arriving for the others: to a count, or until none is left."""
        if not self.may_meet(scope):
            return None
        head, end = self.fresh("DRAIN"), self.fresh("END")
        if self.chance(0.3):
            opcode = self.one_of("vote.sync.ballot.b32", "vote.sync.any.pred")
            body = self.meet(scope, Meeting(opcode, None, vote="%yes"))
            ask = f"{opcode} %tp0, !%yes, {scope.mask}"
            if "ballot" in opcode:
                ask = f"{opcode} %t0, !%yes, {scope.mask}; setp.ne.u32 %tp0, %t0, 0"
            return Node(f"%a; {head}:; {ask}; @%tp0 bra {head}", [body], removable=False)
        meeting = Meeting(self.collective_for(scope, aligned=False), self.fresh("%l"))
        body = self.meet(scope, meeting)
        test = f"setp.ge.u32 %tp0, {meeting.counter}, {meeting.most}"
        arrival = self.arrive(scope, meeting.opcode).code
        count = f"add.u32 {meeting.counter}, {meeting.counter}, 1"
        drain = f"{head}:; {test}; @%tp0 bra {end}; {arrival}; {count}; bra.uni {head}; {end}:"
        return Node(f"mov.u32 {meeting.counter}, 0; %a; {drain}", [body], removable=False)

    def _last_meeting(self, scope: Scope) -> Node:
        """Those who are done exit, and are no longer waited for."""
        self.exits, self.budget = True, 3
        body = self.meet(scope, Meeting(self.collective_for(scope, aligned=False), None))
        return sequence(body, *map(self.report, dict.fromkeys(self.written[-3:])))

    def _call(self, scope: Scope) -> Node:
        def routine(name: str, inner: Scope) -> Node:
            return self._routine(f".func {name}", inner, "%r0")

        name = self.callee(scope, {"%r0": "b32"}, routine)
        passed = {"b64": ("%table", "%out"), "b32": ("%m", "%n", self.register("b32"))}
        pairs = [(type_, value) for type_, values in passed.items() for value in values]
        code = [
            f".param .{t} a{k}; st.param.{t} [a{k}], {value}" for k, (t, value) in enumerate(pairs)
        ]
        code += [".param .b32 back", f"call (back), {name}, (a0, a1, a2, a3, a4)"]
        return lines("{", *code, f"ld.param.b32 {self.destination('b32')}, [back]", "}")
