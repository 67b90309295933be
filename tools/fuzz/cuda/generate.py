"""A seed's CUDA C++ kernel: the structured code that people write, and the odd `goto`."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Final

from tools.fuzz.cuda.expressions import PATTERNS, TYPES
from tools.fuzz.inputs import interesting, section_of
from tools.fuzz.program import WORDS, Node, Program, sequence
from tools.fuzz.scopes import Generator, Level, Meeting, Scope, Target

_FLOW: Final = "branch:2 loop:3 switch:0.7 tangle:0.7 jump:2.5 leave:0.4"
_THEMES: Final = {
    "integers": (1.5, 7, "assign:5 result:6 branch:1 loop:0.5"),
    "floats": (2.5, 7, "assign:4 result:7 branch:1 loop:0.5"),
    "control": (4, 10, f"assign:5 step:1 result:1 contend:1 store:1 stream:1 call:1 {_FLOW}"),
    "streams": (2, 7, "stream:7 step:1 result:2 loop:5 walk:1 jump:2"),
    "memory": (2, 9, "load:5 store:5 atomic:1 copy:1 branch:1 loop:1.5 walk:2 call:0.5"),
    "atomics": (1.5, 7, "contend:5 ticket:1.5 atomic:1 step:2 assign:1 loop:4 branch:1 jump:1"),
    "together": (2, 9, f"collective:8 exchange:2 group:2 ticket:0.5 assign:2 call:1 {_FLOW}"),
    "meetings": (1.5, 6, "meeting:12 collective:6 group:1 result:1 loop:2 branch:1 jump:1"),
}
_FAMILIES: Final = {"integers": "integer", "floats": "floating"}
_LITERALS: Final = {"f": "__uint_as_float({:#x})", "g": "__longlong_as_double({:#x})"}
# How a loop begins and ends, with C for its counter and N for its limit.
_LOOPS: Final = [
    ("for (;C < N;C++) {", "}"),
    ("while (C++ < N) {", "}"),
    ("do {", "} while (++C < N)"),
    ("do {", "} while (++C < N && TEST)"),
    ("for (;;) {", "if (++C >= N) break; }"),
]
_OF_LANES: Final = """__{ballot,any,all,uni}_sync(MASK,VOTE) __ballot_sync(MASK,VOTE)
    __match_any_sync(MASK,$u&3) __reduce_{add,min,max,or}_sync(MASK,$u)@80"""
_SHUFFLES: Final = " __shfl{,_up,_down,_xor}_sync(MASK,$u,{1,4,16,$u&31}{,,WIDTH})"
_CONTENDED: Final = ["Min((int*)", "And(", "Add(", "Xor(", "Max("]


def generate(seed: int, sm: int) -> Program:
    """A kernel that any target from `sm` on can run."""
    return _Generator(seed, sm).program()


class _Generator(Generator):
    THEMES = _THEMES
    NESTING = frozenset({"branch", "loop", "switch", "tangle", "walk", "group", "meeting", "call"})

    def __init__(self, seed: int, sm: int) -> None:
        super().__init__(seed, sm)
        family = PATTERNS[_FAMILIES.get(self.theme, self.one_of("plain", "plain", "integer"))]
        self.patterns = {t: re.split(r"\s*[;\n]\s*", text.strip()) for t, text in family.items()}
        self.spaces = self.pick.sample(["own", "shared", "local"], self.one_of(1, 1, 2))

    def program(self) -> Program:
        kernel = self._routine(f"kernel k{self.seed}", self.outermost())
        return self.finished(sequence(*self.routines, kernel))

    def _routine(self, head: str, scope: Scope) -> Node:
        """A kernel, or a function that takes `u0` and gives it back."""
        is_kernel = head.startswith("kernel")
        statements = self.whole_budget(
            scope.reaching(Target("return" if is_kernel else "return u0"))
        )
        reports = [self._report(name) for name in self.worth_reporting()]
        starts = [self._start(name) for name in self.variables if is_kernel or name != "u0"]
        children = [sequence(*starts), sequence(*statements), sequence(*reports)]
        return Node(
            f"{head}; %a; %b; %c" + "; return u0" * (not is_kernel), children, removable=False
        )

    def _start(self, name: str) -> Node:
        kind = self.variables[name]
        if kind in "ub" and self.chance(0.5):
            return Node(f"{name} = {self.one_of('0', '0', '1', 'm & 1', 'lane & 5')}")
        spelled, type_ = TYPES["z" if kind == "b" else kind]
        at = section_of(type_) // type_.room + self.pick.randrange(128)
        base = self.one_of("mine", "mine", "mine", "table")
        return Node(f"{name} = ((const {spelled}*){base})[{at}]" + " & 1" * (kind == "b"))

    def _variable(self, type_: str) -> str:
        self.variables[name := f"{type_}{self.pick.randrange(3 if type_ == 'u' else 2)}"] = type_
        return name

    def _destination(self, type_: str = "u") -> str:
        self.written.append(self._variable(type_))
        return self.written[-1]

    def _leaf(self, type_: str) -> str:
        if self.chance(0.15):
            raw = interesting(self.pick, TYPES[type_][1])
            return _LITERALS.get(type_, f"({TYPES[type_][0]}){{:#x}}").format(raw)
        if type_ == "u" and self.chance(0.2):
            return self.one_of("m", "n", "block", "thread", "lane")
        recent = self.recent(type_)
        return self.pick.choice(recent) if recent and self.chance(0.6) else self._variable(type_)

    def _filled(self, pattern: str, depth: int = 0) -> str:
        return re.sub(r"\$(\w)", lambda hole: self._value(hole[1], depth), self.expand(pattern))

    def _value(self, type_: str, depth: int) -> str:
        if depth <= 0 or type_ not in self.patterns:
            return self._leaf(type_)
        text = self._filled(self.pick.choice(self.patterns[type_]), depth - self.one_of(1, 1, 2))
        return f"{TYPES[type_][0]}({text})"

    def _report(self, name: str) -> Node:
        at, spelled = self.next_slot() // 4, TYPES[self.variables[name]][0]
        return Node(f"*({spelled}*)(own + {at}) = tidy({name})")

    def _result(self, scope: Scope) -> Node:
        if self.theme not in _FAMILIES and self.written:
            return self._report(self.written[-1])
        return sequence(self._assign(scope), self._report(self.written[-1]))

    def _assign(self, scope: Scope) -> Node:
        type_ = self.one_of(*self.patterns, *list(self.patterns)[:2], next(iter(self.patterns)))
        value = self._value(type_, self.one_of(1, 2, 2))
        return Node(f"{self._destination(type_)} = {value}")

    def _step(self, scope: Scope) -> Node:
        return Node(self._destination() + self.one_of("++", "--", " += m", " += 3"))

    def _element(self, scope: Scope, base: str, words: int = WORDS) -> str:
        if scope.indices and self.chance(0.8):
            return f"{base}[{scope.indices[-1]}]"
        if self.chance(0.25):
            return f"{base}[{self.pick.randrange(words)}]"
        spelled, size = self.one_of(*[("u32", 4)] * 4, ("short", 2), ("u8", 1))
        index = self.one_of(*scope.counters[-1:] * 2, self._value("u", self.one_of(0, 1)))
        return f"(({spelled}*){base})[{index} % {4 * words // size}]"

    def _base(self) -> str:
        if self.chance(0.1):
            return f"({self._value('b', 1)} ? {self.spaces[0]} : {self.spaces[-1]})"
        return self.pick.choice(self.spaces)

    def _load(self, scope: Scope) -> Node:
        element = self._element(scope, self.one_of(self._base(), self._base(), "constants", "mine"))
        return Node(f"{self._destination()} {self.one_of('=', '+=', '^=')} {element}")

    def _store(self, scope: Scope) -> Node:
        if self.chance(0.1):
            return Node(f"bump({self._base()}[{self._leaf('u')} % {WORDS}], {self._leaf('u')})")
        element = self._element(scope, self._base())
        return Node(f"{element} {self.one_of('=', '=', '+=')} {self._value('u', 1)}")

    def _copy(self, scope: Scope) -> Node:
        spelled, count = self.one_of(("uint4", WORDS // 4), ("uint2", WORDS // 2))
        bases = self._base(), self.one_of(self._base(), "mine", "constants")
        return Node(" = ".join(f"(({spelled}*){b})[{self._leaf('u')} % {count}]" for b in bases))

    def _stream(self, scope: Scope) -> Node:
        element = self._element(scope, self.one_of("mine", "table"), 64)
        value = self.one_of(element, element, "*cursor++", "__ldg(cursor++)")
        if self.chance(0.3):
            value += f" * {self._element(scope, 'constants')}"
        return Node(
            self.one_of("{0} += {1}", "{0} = {0} * 3 + {1}").format(self._destination(), value)
        )

    def _atomic(self, scope: Scope) -> Node:
        cell = f"{self.one_of('own', 'shared')} + {self._leaf('u')} % {WORDS}"
        call = self._filled(f"atomic{{Add,Sub,Max,Or,Exch,Inc,Dec}}({cell}, $u)")
        call = self.one_of(call, call, call, self._filled(f"atomicCAS({cell}, $u, $u)"))
        return Node(f"{self._destination()} = {call}")

    def _contend(self, scope: Scope) -> Node:
        """All threads update the last row of the output, by operations whose order is no matter."""
        update = self.one_of(*_CONTENDED, *["Add("] * 4)
        cell = f"common + {8 * _CONTENDED.index(update)} + {self._filled('{0,1,2,$u % 8}')}"
        return Node(f"atomic{update}{cell}, {self._leaf('u')})")

    def _ticket(self, scope: Scope) -> Node:
        """Who gets which is open, but their sum is not."""
        ways = ["atomicAdd(common + 101, 3)", "aggregated(common + 102)"]
        ways += ["locked(common + 103, common + 104)"] * (scope.trips <= 3)
        return Node(f"atomicAdd(common + 100, {self.pick.choice(ways)})")

    def _condition(self, scope: Scope) -> str:
        sources = ["m", "n", "block", *scope.counters[-2:] * 2, *["warp"] * (scope.level > 0)]
        if scope.level == Level.THREAD and self.chance(0.7):
            if self.chance(0.3):
                return self._value("b", 1)
            sources = ["lane", "thread", self._leaf("u"), *scope.counters[-1:]]
        value = self.one_of("{}", "({} + {})").format(*self.pick.choices(sources, k=2))
        return self.expand(f"{{,,!}}({value} {{& 1,& 3,& 3,& 6,% 3}})")

    def _jump(self, scope: Scope) -> Node | None:
        return self._go(scope, self.pick.choice(scope.targets[-4:])) if scope.targets else None

    def _go(self, scope: Scope, target: Target) -> Node:
        """Here a target's label is the whole statement that jumps."""
        count = f"++{target.counter} < {target.limit} && " if target.counter else ""
        return Node(f"if ({count}{self._condition(scope)}) {target.label}")

    def _leave(self, scope: Scope) -> Node:
        test = self._condition(replace(scope, level=Level.THREAD))
        never = f"if (thread >= {self.blocks * self.threads}) __trap()"
        return Node(f"if ({test}) LEAVE" if self.exits else never)

    def _branch(self, scope: Scope) -> Node:
        inner = self.nested(scope)
        head = f"if ({self._condition(inner)}) {{; %a"
        if self.chance(0.5):
            return Node(f"{head}; }}", [self.block(inner)])
        return Node(f"{head}; }} else {{; %b; }}", [self.block(inner), self.block(inner, most=2)])

    def _limit(self, scope: Scope, most: int) -> str:
        if self.chance(0.2):
            return str(most)
        sources = ["m", "n", *["warp"] * (scope.level > Level.BLOCK)]
        sources += ["lane", "thread", self._leaf("u")] * (scope.level == Level.THREAD)
        return f"1 + {self.pick.choice(sources)} % {most}"

    def _cycle(self, scope: Scope) -> tuple[Scope, str, str, str]:
        """The scope inside a loop, the code before it, its counter and the counter's limit."""
        inner, most = self.nested(scope), self.most_trips(scope)
        counter, limit = self.fresh("c"), self.fresh("c")
        self.variables[counter] = "u"
        start = f"{limit} = {self._limit(inner, most)}; {counter} = 0"
        return self.loop_body(inner, counter, most), start, counter, limit

    def _loop(self, scope: Scope) -> Node:
        inner, start, counter, limit = self._cycle(scope)
        (head, tail), end = self.pick.choice(_LOOPS), self.fresh("end")
        again = Target("continue", counter, limit) if ";;" in head else Target("continue")
        inner = _hiding(inner, "break", "continue")
        inner = inner.reaching(Target(f"goto {end}"), Target("break"), again)
        parts = [self.block(inner)]
        if self.chance(0.5):
            parts += [self._go(inner, again), self.block(inner, most=2)]
        pragma = self.expand("{,,#pragma unroll 1; ,#pragma unroll 1; ,#pragma unroll 2; }")
        names = {"C": counter, "N": limit, "TEST": self._condition(inner)}
        text = re.sub("[A-Z]+", lambda name: names[name[0]], f"{head}; %a; {tail}")
        loop = Node(f"{start}; {pragma}{text}; {end}:", [sequence(*parts)])
        return sequence(loop, self.after_loop(scope, counter))

    def _tangle(self, scope: Scope) -> Node:
        """A cycle that is entered in its middle too."""
        inner, start, counter, limit = self._cycle(scope)
        top, middle = (f"goto {self.fresh('at')}" for _ in range(2))
        back = [Target(label, counter, limit) for label in (top, middle)]
        parts = [
            self._go(inner, Target(middle)),
            self.block(inner.reaching(back[0], Target(middle)), most=2),
            sequence(self.block(inner.reaching(*back), most=2), self._go(inner, back[0])),
        ]
        tangle = Node(f"{start}; %a; {top[5:]}:; %b; {middle[5:]}:; %c", parts)
        return sequence(tangle, self.after_loop(scope, counter))

    def _switch(self, scope: Scope) -> Node:
        inner = _hiding(self.nested(scope), "break")
        key = self.one_of(
            "m", *scope.counters, *[self._leaf("u")] * 3 * (inner.level == Level.THREAD)
        )
        cases = [f"case {value}:" for value in self.pick.sample(range(8), self.pick.randint(2, 5))]
        code = [f"switch ({key} & 7) {{"]
        for name, case in zip("abcdef", cases := [*cases, "default:"]):
            code += [case, f"%{name}", *["break"] * self.chance(0.75)]
        return Node("; ".join([*code, "}"]), [self.block(inner, most=1) for _ in cases])

    def _walk(self, scope: Scope) -> Node:
        """A loop whose index is within bounds only for as long as it goes on."""
        index, inner = self.fresh("c"), _hiding(scope.inside(Level.THREAD), "break", "continue")
        inner = replace(self.loop_body(inner, index, WORDS), indices=(index,))
        first = self._filled(f"{{lane,m % {WORDS},$u % {2 * WORDS}}}")
        step = self.expand(f"{index} {{+= 1,+= 3,-= 2,= 2 * {index} + 1,+= 1 + n % 4096}}")
        body = self.block(inner.reaching(Target("break"), Target("continue")))
        return Node(
            f"for ({index} = {first};{index} < {WORDS};{step}) {{; %a; }}", [body], removable=False
        )

    def _collective_for(self, scope: Scope) -> str:
        """A pattern in which only what may differ between threads that meet is left open."""
        patterns = _OF_LANES + _SHUFFLES * 3 * self.has_whole_warps(scope)
        return self.choose(patterns).replace("WIDTH", ",16").replace("MASK", scope.mask)

    def _arrive(self, pattern: str, vote: str | None = None) -> str:
        value = self._filled(pattern.replace("VOTE", vote or "$b"), 1)
        return f"{self._destination()} {self.one_of('=', '+=')} {value}"

    def _collective(self, scope: Scope) -> Node | None:
        if meeting := scope.meeting:
            meeting.most += scope.trips
            count = f"; {meeting.counter}++" if meeting.counter else ""
            return Node(self._arrive(meeting.opcode, meeting.vote) + count)
        if scope.level == Level.BLOCK and self.chance(0.2):
            return Node(self._arrive("__syncthreads_{count,and,or}(VOTE)"))
        if scope.level == Level.THREAD:
            return None
        if self.has_whole_warps(scope) and self.chance(0.15):
            return Node(self._arrive(f"{{warp_sum,warp_scan}}<{self.one_of(4, 32)}>($u)"))
        return Node(self._arrive(self._collective_for(scope)))

    def _exchange(self, scope: Scope) -> Node | None:
        if not self.may_exchange(scope):
            return None
        wait, partner = "__syncwarp()", "threadIdx.x ^ 3"
        if scope.level == Level.BLOCK and self.chance(0.7):
            wait, partner = "__syncthreads()", f"{self._leaf('u')} % {self.threads}"
        give = f"slots[threadIdx.x] = {self._leaf('u')}"
        return Node(f"{give}; {wait}; {self._destination()} += slots[{partner}]; {wait}")

    def _group(self, scope: Scope) -> Node | None:
        if scope.level == Level.THREAD:
            return None
        mask, test = self.fresh("c"), self._condition(scope.inside(Level.THREAD))
        code = f"{mask} = __ballot_sync({scope.mask}, {test}); if ({mask} >> lane & 1) {{; %a; }}"
        return Node(code, [self.block(scope.among(mask))], removable=False)

    def _meeting(self, scope: Scope) -> Node | None:
        """Those who are done go on arriving for the others: to a count, or until none is left."""
        if not self.may_meet(scope):
            return None
        if self.chance(0.4):
            ask = self.expand(f"__{{ballot,any}}_sync({scope.mask}, VOTE)")
            body = self.meet(scope, Meeting(ask, None, vote="1"))
            return Node(f"%a; while ({ask.replace('VOTE', '0')}) {{}}", [body], removable=False)
        meeting = Meeting(self._collective_for(scope), self.fresh("c"))
        body, counter = self.meet(scope, meeting), meeting.counter
        drain = f"for (;{counter} < {meeting.most};{counter}++) {self._arrive(meeting.opcode)}"
        return Node(f"{counter} = 0; %a; {drain}", [body], removable=False)

    def _call(self, scope: Scope) -> Node:
        def routine(name: str, inner: Scope) -> Node:
            inlining = self.one_of("__noinline__", "__noinline__", "__forceinline__", "inline")
            return self._routine(f"{inlining} {name}", inner)

        name, argument = self.callee(scope, {"u0": "u"}, routine), self._value("u", 1)
        return Node(f"{self._destination()} = {name}(table, out, m, n, {argument})")


def _hiding(scope: Scope, *statements: str) -> Scope:
    return replace(scope, targets=tuple(t for t in scope.targets if t.label not in statements))
