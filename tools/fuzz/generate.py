"""A seed's kernel. Each takes one theme, so that small kernels still go deep into one thing."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from gass.integers import ceil_div
from tools.fuzz import asynchronous
from tools.fuzz.accesses import REACH, READ_ONLY, choose_place
from tools.fuzz.collectives import BALLOT, COLLECTIVES
from tools.fuzz.expressions import Expressions, in_memory
from tools.fuzz.inputs import SECTION, TABLE_BYTES, section_of
from tools.fuzz.operations import cleaned
from tools.fuzz.program import BLOCK_THREADS, REGION, THREADS, Node, Program, literal, sequence
from tools.fuzz.types import DOUBLE, FLOAT, FLOATS, I1, I8, I16, I32, I64, TYPES, Type

# For each theme: its weight, how many statements it has, and the weights of their kinds.
_CONTROL: Final = "branch:4 fork:1 loop:2 switch:1 tangle:1 leave:2 call:0.4"
_THEMES: Final = {
    "arithmetic": (3, 4, "assign:3 result:6 branch:1 byte_floats:0.2"),
    "floats": (2, 5, "assign:2 result:6 branch:1"),
    "patterns": (3, 6, "pattern:12 branch:1 loop:0.3"),
    "control": (4, 8, f"assign:6 result:1 burst:1 pattern:1 aside:0.5 {_CONTROL}"),
    "memory": (3, 4, "burst:12 copy:1 branch:2 loop:1 aside:0.5"),
    "atomics": (1, 4, "atomic:6 contend:3 burst:2 branch:2 aside:1"),
    "streams": (1, 2, "stream:6 assign:1 branch:1"),
    "uniform": (2, 7, "assign:6 pattern:3 burst:1 branch:2 fork:1.5 loop:2 leave:1"),
    "products": (0.4, 1, "products:1"),
    "together": (2, 6, "collective:7 group:2 assign:2 burst:1 branch:2 fork:1.5 loop:1.5"),
    "registers": (3, 3, f"churn:12 burst:2 assign:1 {_CONTROL}"),
    "predicates": (0.7, 3, "churn:6 branch:2 loop:1"),
    "warpgroup": (0, 5, "collective:6 assign:2 branch:2 loop:2"),
    "asynchronous": (0, 6, "collective:5 bulk:4 assign:2 burst:2 branch:2 fork:0.5 loop:2"),
    "resizing": (0, 4, "churn:8 burst:2 assign:1 branch:2 loop:2 switch:0.5"),
}
_HOPPER_THEMES: Final = {29: "warpgroup", 14: "asynchronous", 24: "asynchronous", 19: "resizing"}
_HOPPER_PERIOD: Final = 30
"""Only sm_90 has those themes, so they go by number, and other seeds are alike on all targets."""
_COMMON: Final = [I32, I32, I32, I64, I64, I16, I8, FLOAT, FLOAT, DOUBLE]
_PALETTES: Final = {
    "arithmetic": [*TYPES.values(), I64, I64],
    "floats": [*FLOATS, *(t for t in TYPES.values() if t.is_float and t.bits <= 32)],
}
_NESTING: Final = frozenset({"branch", "fork", "loop", "switch", "tangle", "group", "stream"})
_DEEPEST: Final = 3
_EVERY_LANE: Final = "-1"
_IF: Final = (
    "br i1 %a, label %.yes, label %.no; .yes:; %b; br label %.join; "
    ".no:; %c; br label %.join; .join:"
)

_UPDATES: Final = "add sub and or xor nand xchg min max umin umax uinc_wrap udec_wrap usub_sat"
_ORDERINGS: Final = ["monotonic"] * 4 + ["acquire", "release", "acq_rel", "seq_cst"]
_SCOPES: Final = ["", 'syncscope("block") ', 'syncscope("device") ']
# The cells that all threads update, by operations whose order does not matter.
_CONTENDED: Final = [
    *[("add", I32), ("xor", I32), ("umax", I32), ("min", I32)],
    *[("add", I64), ("max", I64), ("add", I16), ("xor", I8)],
]
# Statements that change no result. No lane ever stops.
_ASIDES: Final = [
    "fence acq_rel",
    'fence syncscope("block") seq_cst',
    "call void @llvm.nvvm.nanosleep(i32 0)",
    "%1 = call i32 @llvm.nvvm.read.ptx.sreg.clock()",
    "%1 = call i64 @llvm.nvvm.read.ptx.sreg.clock64()",
    "call void @llvm.nvvm.griddepcontrol.wait()",
    *(
        "%1 = call i32 @llvm.nvvm.activemask(); %2 = icmp eq i32 %1, 0; "
        f"br i1 %2, label %.never, label %.on; .never:; call void {stop}; unreachable; .on:"
        for stop in ("@llvm.trap()", "@__assertfail(ptr null, ptr null, i32 0, ptr null, i64 1)")
    ),
]


@dataclass(frozen=True)
class Scope:
    """What is known where a statement stands."""

    depth: int = 0
    mask: str | None = _EVERY_LANE
    """The lanes that are all here together: the whole block's, or a variable's, or unknown."""
    loop: str | None = None
    """The name of the loop that may be left from here."""
    together: bool = False
    """Whether that loop must be left by all threads at once."""

    def inside(self, uniform: bool) -> Scope:
        if uniform:
            return replace(self, depth=self.depth + 1)
        return Scope(self.depth + 1, None, None if self.together else self.loop)


def generate(seed: int, sm: int) -> Program:
    """A kernel that any target from `sm` on can run."""
    return _Generator(seed, sm).program()


class _Generator(Expressions):
    def __init__(self, seed: int, sm: int) -> None:
        pick = random.Random(seed)
        (self.theme,) = pick.choices(list(_THEMES), [theme[0] for theme in _THEMES.values()])
        if sm == 90:
            self.theme = _HOPPER_THEMES.get(seed % _HOPPER_PERIOD, self.theme)
        usual = _COMMON if pick.random() < 0.75 else _PALETTES["arithmetic"]
        types = pick.choices(_PALETTES.get(self.theme, usual), k=2)
        super().__init__(pick, types if self.theme in _PALETTES else [I32, *types])
        self.seed, self.sm = seed, sm
        _, self.budget, kinds = _THEMES[self.theme]
        self.kinds = {k: float(w) for k, w in (entry.split(":") for entry in kinds.split())}
        self.uniformity = 0.75 if self.theme == "uniform" else 0.2
        self.restrict = self.chance(0.6)
        self.writable = pick.sample(["%own", "%shared", "%local"], pick.choice([1, 1, 2]))
        self.writable += ["%own.alias"] * ("%own" in self.writable and not self.restrict)
        self.crowd: list[str] = []
        """Variables that are kept live all at once."""
        self.touched: dict[str, None] = {}
        self.least_cap = 16

    def program(self) -> Program:
        cap = self.pick.choice([None, None, None, None, 16, 20, 24, 32])
        if self.theme == "registers":
            cap = self.pick.choice([16, 16, 16, 17, 18, 20])
            while sum(ceil_div(self.variables[name].bits, 32) for name in self.crowd) < cap - 2:
                self.crowd.append(self.fresh(self.pick.choice(self.palette)))
        elif self.theme == "predicates":
            self.crowd = [self.fresh(I1) for _ in range(self.pick.randint(7, 10))]
        elif self.theme == "warpgroup":
            self.least_cap = 40  # sums and factors start at R24
        elif self.theme == "asynchronous":
            self.writable, self.least_cap = ["%own", "%shared"], 23  # as for `_group`
        elif self.theme == "resizing":
            cap, self.writable = asynchronous.REGISTERS, ["%own", "%local"]
            self.crowd = [self.fresh(I32) for _ in range(self.pick.randint(12, 44))]
        body = []
        while self.budget > 0:
            body.append(self.statement(Scope()))
            if self.theme == "resizing" and (len(body) == 1 or self.chance(0.3)):
                body[-1] = asynchronous.with_fewer_registers(self.pick.choice([24, 32]), body[-1])
        body += [
            self.shown(self.read(name)) for name in {**self.changed, **dict.fromkeys(self.crowd)}
        ]
        for region in ("%shared", "%local"):
            if region in self.touched:
                body.append(_copy(self.result_slot(REGION), Node(f"={region}"), REGION, 16))
        cap = cap and max(cap, self.least_cap)
        block = THREADS if self.theme in ("warpgroup", "resizing") else BLOCK_THREADS
        whole = sequence(*self.setup, *body)
        return Program(self.seed, whole, self.variables, self.restrict, cap, block)

    def statement(self, scope: Scope) -> Node:
        self.budget -= 1
        barred = set(_NESTING if scope.depth >= _DEEPEST or self.budget < 0 else ())
        barred |= {"collective", "group"} if scope.mask is None else set()
        kinds = [kind for kind in self.kinds if kind not in barred] or ["assign"]
        (kind,) = self.pick.choices(kinds, [self.kinds.get(kind, 1) for kind in kinds])
        make: Callable[[Scope], Node] = getattr(self, f"_{kind}")
        return make(scope)

    def block(self, scope: Scope, least: int = 1) -> Node:
        count = self.pick.randint(least, 2 if self.budget > 0 else 1)
        return sequence(*(self.statement(scope) for _ in range(count)))

    # Computing

    def _assign(self, scope: Scope) -> Node:
        uniform = self.chance(self.uniformity)
        value = self.value(self.pick.choice(self.palette), self.pick.randint(1, 2), uniform)
        return self.mixed_in(value, uniform and scope.mask == _EVERY_LANE and self.chance(0.7))

    def _result(self, scope: Scope) -> Node:
        type_ = self.pick.choice([*self.palette, *self.palette, I1])
        return self.shown(self.value(type_, self.pick.randint(1, 3)))

    def _pattern(self, scope: Scope) -> Node:
        value = self.pattern(uniform=self.chance(self.uniformity))
        return self.shown(value) if self.theme == "patterns" else self.used(value)

    def _churn(self, scope: Scope) -> Node:
        """Update or permute part of the crowd, and then use memory, which keeps loads in place."""
        statements = []
        for name in self.pick.sample(self.crowd, min(len(self.crowd), self.pick.randint(2, 5))):
            type_ = self.variables[name]
            other = self.pick.choice([n for n in self.crowd if self.variables[n] is type_])
            mine, theirs = self.read(name), self.read(other)
            if self.chance(0.3) or not (type_.is_integer or type_.is_float):
                swap = f"store {type_} %a, ptr {other}; store {type_} %b, ptr {name}"
                statements.append(Node(f"%1 = freeze {type_} %b; {swap}", [mine, theirs]))
            elif type_ is I1:
                choice = self.apply("select", I1, theirs, self.condition(), mine)
                statements.append(self.write(name, choice))
            else:
                op = "fadd" if type_.is_float else self.pick.choice(["add", "xor", "sub"])
                statements.append(self.write(name, self.apply(op, type_, mine, theirs)))
        return self._counted(scope, False, lambda _: sequence(*statements))

    def _products(self, scope: Scope) -> Node:
        """An outer product into many accumulators, as in a matrix multiplication."""
        type_ = self.pick.choice([FLOAT, FLOAT, I32, DOUBLE])
        rows, columns = self.pick.choice([(2, 4), (3, 3), (3, 4)])
        sums = [[self.declare(type_) for _ in range(columns)] for _ in range(rows)]

        def step() -> list[Node]:
            left, right = ([self.streamed(type_) for _ in range(n)] for n in (rows, columns))
            return [
                self.write(name, self._multiply_add(x, y, self.read(name)))
                for row, x in zip(sums, left)
                for name, y in zip(row, right)
            ]

        steps = self.pick.randint(1, 2)
        return self._counted(
            scope, True, lambda _: sequence(*(s for _ in range(steps) for s in step()))
        )

    def _multiply_add(self, x: Node, y: Node, total: Node) -> Node:
        assert x.type
        if x.type.is_float:
            return self.apply("fma", x.type, x, y, total)
        return self.apply("add", x.type, self.apply("mul", x.type, x, y), total)

    def _aside(self, scope: Scope) -> Node:
        asides = _ASIDES + ["call void @llvm.nvvm.fence.proxy.async()"] * (self.sm >= 90)
        return Node(self.pick.choice(asides), on_cpu="")

    def _byte_floats(self, scope: Scope) -> Node:
        """There and back: an e5m2 is a half's high byte. These two are finite."""
        if self.sm < 89:
            return self._result(scope)
        finite = "%1 = and i16 %a, -1029; "
        code = "%2 = call <2 x half> @llvm.nvvm.e5m2x2.to.f16x2.rn(i16 %1); "
        code += "%3 = fneg <2 x half> %2; call i16 @llvm.nvvm.f16x2.to.e5m2x2.rn(<2 x half> %3)"
        return self.shown(Node(finite + code, [self.leaf(I16)], I16, finite + "xor i16 %1, -32640"))

    # Control flow

    def _branch(self, scope: Scope) -> Node:
        uniform = self.chance(self.uniformity)
        inside = scope.inside(uniform)
        test, yes, no = self.condition(uniform), self.block(inside), self.block(inside, least=0)
        return Node(_IF, [test, _branched_round(yes) if self.seed % 4 == 3 else yes, no])

    def _fork(self, scope: Scope) -> Node:
        """A value made only of uniform ones, which differs between lanes that part and rejoin."""
        name, inside = self.declare(I32), scope.inside(uniform=False)

        def arm(inside: Scope) -> Node:
            step = self.apply("add", I32, self.read(name), self.leaf(I32, uniform=True))
            return sequence(self.write(name, step), self.block(inside))

        if self.chance(0.5):
            parting = self._counted(scope, False, arm)
        else:
            parting = Node(_IF, [self.condition(), _branched_round(arm(inside)), arm(inside)])
        mixed = self.apply("xor", I32, self.read(name), self.leaf(I32, uniform=True))
        if self.chance(0.35):  # if it passed for uniform, one lane would add for all
            total = Node("%1 = atomicrmw add ptr %common, i32 %a monotonic", [mixed])
            return sequence(parting, total)
        if self.chance(0.6):
            loop = self._counted(scope, False, self.block)
            loop.children[0] = mixed  # its count
            return sequence(parting, loop)
        test = self.apply("trunc", I1, mixed)
        return sequence(parting, Node(_IF, [test, self.shown(mixed), self.block(inside, 0)]))

    def _call(self, scope: Scope) -> Node:
        name, type_ = self.pick.choice([("call/recursive", I32), ("call/indirect", I64)])
        operands = [self.condition()] * (type_ is I64) + [self.leaf(type_), self.leaf(type_)]
        return self.used(self.apply(name, type_, *operands))

    def _switch(self, scope: Scope) -> Node:
        uniform = self.chance(self.uniformity)
        values = self.pick.sample(range(8), 5)
        table = " ".join(f"i32 {v}, label %.{'bcd'[at % 3]}" for at, v in enumerate(values))
        arms = [
            f".{arm}:; %{arm}; br label %.{self.pick.choice([after, 'join'])}"
            for arm, after in zip("bcd", ["c", "d", "join"])
        ]
        return Node(
            f"%1 = and i32 %a, 7; switch i32 %1, label %.join [{table}]; {'; '.join(arms)}; .join:",
            [self.leaf(I32, uniform), *(self.block(scope.inside(uniform), 0) for _ in arms)],
        )

    def _tangle(self, scope: Scope) -> Node:
        """Three blocks that jump anywhere among themselves while fuel lasts, and then onwards."""
        fuel, inside = self.declare(I32), scope.inside(uniform=False)
        lines = [f"store i32 {self.pick.randint(3, 6)}, ptr {fuel}"]
        lines.append(f"br i1 %a, label %.0, label %.{self.pick.randint(1, 2)}")
        children = [self.condition(self.chance(self.uniformity))]
        for at, (body, test) in enumerate(zip("bdf", "ceg")):
            children += [self.block(inside, 0), self.condition(self.chance(self.uniformity))]
            lines += [
                f".{at}:; %{body}; %{at}1 = load i32, ptr {fuel}; %{at}2 = sub i32 %{at}1, 1",
                f"store i32 %{at}2, ptr {fuel}; %{at}3 = icmp sgt i32 %{at}1, 0",
                f"%{at}4 = and i1 %{at}3, %{test}",
                f"br i1 %{at}4, label %.{self.pick.randrange(4)}, label %.{at + 1}",
            ]
        self.changed[fuel] = None
        return Node("; ".join([*lines, ".3:"]), children)

    def _loop(self, scope: Scope) -> Node:
        return self._counted(scope, self.chance(self.uniformity + 0.2), self.block)

    def _counted(
        self, scope: Scope, uniform: bool, body: Callable[[Scope], Node], most: int = 3
    ) -> Node:
        """A loop that LLVM cannot unroll fully, with its test at the top or at the bottom."""
        count, counter = self.leaf(I32, uniform), self.declare(I32)
        name, together = f"loop{counter[2:]}", uniform and self.chance(0.8)
        mask = scope.mask if together else None
        self.counters.append((counter, mask == _EVERY_LANE))
        inside = body(Scope(scope.depth + 1, mask, name, together))
        self.counters.pop()
        if self.chance(0.3):
            self.changed[counter] = None
        first = "test" if not uniform and self.chance(0.5) else "body"
        relation = self.pick.choice(["ult", "slt", "ne"])
        hint = ", !llvm.loop !0" if self.chance(0.9) else ""
        return Node(
            f"%1 = and i32 %a, {most}; %2 = add i32 %1, {int(first == 'body')}; "
            "%3 = opaque i32 %2; "
            f"store i32 0, ptr {counter}; br label %.{first}; .body:; %b; br label %{name}.next; "
            f"{name}.next:; %4 = load i32, ptr {counter}; %5 = add nsw i32 %4, 1; "
            f"store i32 %5, ptr {counter}; br label %.test{hint * (first == 'test')}; .test:; "
            f"%6 = load i32, ptr {counter}; %7 = icmp {relation} i32 %6, %3; "
            f"br i1 %7, label %.body, label %{name}.done{hint * (first == 'body')}; {name}.done:",
            [count, inside],
        )

    def _leave(self, scope: Scope) -> Node:
        way = "ret void"
        if scope.loop and self.chance(0.85):
            way = f"br label %{scope.loop}.{self.pick.choice(['next', 'done'])}"
        test = self.condition(uniform=scope.together)
        if way == "ret void":  # rarely, or there would be few results
            test = self.apply("and", I1, test, self.condition(uniform=scope.together))
        parting = sequence(*[self.shown(self.leaf(I32))] * self.chance(0.5))
        code = f"br i1 %a, label %.leave, label %.stay; .leave:; %b; {way}; .stay:"
        return Node(code, [test, parting])

    # Memory

    def _spaces(self, read_only: bool = False) -> list[str]:
        self.touched |= dict.fromkeys(self.writable)
        return self.writable + [self.pick.choice(READ_ONLY)] * read_only

    def _burst(self, scope: Scope) -> Node:
        place = choose_place(self, self._spaces(read_only=True))
        type_ = in_memory(self.pick.choice(self.palette))
        offset = self.pick.randrange(0, REACH // 2, type_.room)
        storing, orderly = self.chance(0.5), self.chance(0.6)
        statements = []
        for _ in range(self.pick.randint(1, 4)):
            if not orderly or offset + type_.room > REACH:
                type_ = in_memory(self.pick.choice([*self.palette, I8, I16]))
                step = type_.room if self.chance(0.9) else 1
                offset = self.pick.randrange(0, REACH // 2 + 1, step)
            storing ^= self.chance(0.15 if orderly else 0.5)
            pointer, align = place.at(offset)
            volatile = "volatile " * (place.writable and self.chance(0.05))
            if storing and place.writable:
                value = cleaned(self.value(type_, self.chance(0.3)))
                code = f"store {volatile}{type_} %b, ptr %a, align {align}"
                statements.append(Node(code, [pointer, value]))
            else:
                value = Node(f"load {volatile}{type_}, ptr %a, align {align}", [pointer], type_)
                if type_ in (I8, I16) and self.chance(0.6):
                    value = self.apply(self.pick.choice(["zext", "sext"]), I32, value)
                statements.append(self.used(value))
            offset += type_.room
        if self.chance(0.3):
            self.pick.shuffle(statements)
        return sequence(*statements)

    def _copy(self, scope: Scope) -> Node:
        size = self.pick.choice([3, 4, 8, 12, 16])
        if self.sm >= 80 and "%shared" in self.writable and size in (4, 8, 16):
            self._spaces()
            return _copy_in_background(self.pick.randrange(0, REGION, size), size)
        to, align = choose_place(self, self._spaces(), 4).at(self.pick.randrange(0, 16, 4))
        if self.chance(0.3):
            code = f"call void @llvm.memset(ptr align {align} %a, i8 %b, i64 {size}, i1 false)"
            return Node(code, [to, self.leaf(I8)])
        source, other = choose_place(self, self._spaces(read_only=True), 4).at(0)
        return _copy(to, source, size, min(align, other))

    def _bulk(self, scope: Scope) -> Node:
        self._spaces()
        size = self.pick.choice([16, 16, 32, 64])
        offset, to = (self.pick.randrange(0, REGION - size + 1, 16) for _ in range(2))
        if self.chance(0.4):
            return asynchronous.bulk_store(offset, size, to)
        return asynchronous.bulk_load(offset, size, self.pick.choice(["try", "test"]))

    def _atomic(self, scope: Scope) -> Node:
        """On the thread's own memory, so the old value is known."""
        type_ = self.pick.choice([I32, I32, I32, I64, I64, I16, I8, self.pick.choice(FLOATS)])
        place = choose_place(self, self._spaces(), type_.room)
        pointer, _ = place.at(self.pick.randrange(0, REACH // 2, type_.room))
        order = self.pick.choice(_SCOPES) + self.pick.choice(_ORDERINGS)
        operands, on_cpu = [pointer, self.leaf(type_)], None
        if type_.is_float:  # whole numbers, since the hardware's sum flushes subnormals
            operands[1:] = self.leaf(I8), self.leaf(I8)
            code = f"%1 = sitofp i8 %b to {type_}; %2 = sitofp i8 %c to {type_}; "
            on_cpu = code + f"%3 = fadd {type_} %1, %2; store {type_} %3, ptr %a; =%1"
            code += f"store {type_} %1, ptr %a; atomicrmw fadd ptr %a, {type_} %2 {order}"
        elif self.chance(0.25):
            operands.append(self.condition())
            code = f"%1 = load {type_}, ptr %a; %2 = select i1 %c, {type_} %1, {type_} 0; "
            code += f"%3 = cmpxchg ptr %a, {type_} %2, {type_} %b {order} monotonic; "
            code += f"extractvalue {{{type_}, i1}} %3, 0"
        else:
            code = f"atomicrmw {self.pick.choice(_UPDATES.split())} ptr %a, {type_} %b {order}"
        old = Node(code, operands, type_, on_cpu)
        return self.used(old) if self.chance(0.7) else Node(f"%1 = freeze {type_} %a", [old])

    def _contend(self, scope: Scope) -> Node:
        cell = self.pick.randrange(len(_CONTENDED))
        update, type_ = _CONTENDED[cell]
        value = self.leaf(type_) if self.chance(0.8) else literal(type_, 1)
        return Node(
            f"%1 = and i32 %b, {8 // type_.room - 1}; "
            f"%2 = getelementptr i64, ptr %common, i32 {cell}; "
            f"%3 = getelementptr {type_}, ptr %2, i32 %1; "
            f"%4 = atomicrmw {update} ptr %3, {type_} %a monotonic",
            [value, self.leaf(I32)],
        )

    def streamed(self, type_: Type) -> Node:
        """An element of the table that moves with the innermost counter."""
        stride, room = self.pick.choice([1, 1, 2, 4, -1]), type_.room
        start = section_of(type_) + room * self.pick.randrange(16, 48)
        assert start + (64 + 16 * 4) * room <= section_of(type_) + SECTION <= TABLE_BYTES
        return Node(
            f"%1 = load i32, ptr {self.counters[-1][0]}; %2 = mul nsw i32 %1, {stride}; "
            f"%3 = add nsw i32 %2, %tid; %4 = getelementptr inbounds i8, ptr %table, i32 {start}; "
            f"%5 = getelementptr inbounds [{room} x i8], ptr %4, i32 %3; "
            f"load {type_}, ptr %5, align {room}",
            type=type_,
        )

    def _stream(self, scope: Scope) -> Node:
        """A short loop that waits for global memory, which gass unrolls."""

        def step(_: Scope) -> Node:
            types = [in_memory(self.pick.choice(self.palette)) for _ in range(2)]
            statements = [self.mixed_in(self.streamed(t)) for t in types[self.chance(0.5) :]]
            if self.chance(0.5):
                self._spaces()
                code = f"%1 = load i32, ptr {self.counters[-1][0]}; %2 = and i32 %1, 15; "
                code += f"%3 = getelementptr i32, ptr {self.writable[0]}, i32 %2; "
                statements.append(Node(code + "store i32 %a, ptr %3", [self.leaf(I32)]))
            if self.chance(0.4):
                statements.append(self._assign(_))
            return sequence(*statements)

        return self._counted(scope, self.chance(0.5), step, self.pick.choice([7, 15]))

    # Threads together

    def _meeting(self, which: int, mask: str, operands: list[Node]) -> Node:
        lanes = f"%0 = load i32, ptr {mask}" if mask != _EVERY_LANE else "%0 = add i32 0, -1"
        ask = f"call i32 @ask(i32 {which}, i32 %0, i32 %a, i32 %b, i32 %c)"
        code = COLLECTIVES[which].code.replace("MASK", "%0")
        return Node(f"{lanes}; {code}", operands, I32, f"{lanes}; {ask}")

    def _collective(self, scope: Scope) -> Node:
        assert scope.mask
        able = [
            at
            for at, collective in enumerate(COLLECTIVES)
            if collective.since <= self.sm
            and (collective.needs == "warpgroup") == (self.theme == "warpgroup")
            and collective.asynchronous == (self.theme == "asynchronous")
            and (scope.mask == _EVERY_LANE or collective.needs == "lanes")
        ]
        second = self.constant(I32) if self.chance(0.5) else self.leaf(I32)
        operands = [self.value(I32, self.chance(0.4)), second, self.leaf(I32)]
        return self.used(self._meeting(self.pick.choice(able), scope.mask, operands))

    def _group(self, scope: Scope) -> Node:
        """The lanes that pass a test learn who they are, and go on together."""
        self.least_cap = 23  # the limit for collectives that may meet across branches
        assert scope.mask
        mask, bit = self.declare(I32), self.apply("zext", I32, self.condition())
        ballot = self._meeting(BALLOT, scope.mask, [bit, literal(I32, 0), literal(I32, 0)])
        # The ballot is not an expression here, so that the reducer leaves it alone.
        return Node(
            f"store i32 %a, ptr {mask}; %1 = lshr i32 %a, %lane; %2 = trunc i32 %1 to i1; "
            "br i1 %2, label %.in, label %.out; .in:; %b; br label %.out; .out:",
            [replace(ballot, type=None), self.block(Scope(scope.depth + 1, mask))],
            removable=False,
        )


def _branched_round(arm: Node) -> Node:
    """With something that cannot be guarded, since if-conversion would take most short arms."""
    return sequence(arm, Node("%1 = call i32 @llvm.nvvm.read.ptx.sreg.clock()", on_cpu=""))


def _copy(to: Node, source: Node, size: int, align: int) -> Node:
    pointers = f"ptr align {align} %a, ptr align {align} %b"
    return Node(f"call void @llvm.memmove({pointers}, i64 {size}, i1 false)", [to, source])


def _copy_in_background(offset: int, size: int) -> Node:
    ends = f"%1 = getelementptr i8, ptr %shared, i32 {offset}; "
    ends += f"%2 = getelementptr [{size} x i8], ptr %table, i32 %thread; "
    return Node(
        ends + "%3 = addrspacecast ptr %1 to ptr addrspace(3); "
        "%4 = addrspacecast ptr %2 to ptr addrspace(1); "
        f"call void @llvm.nvvm.cp.async.ca.shared.global.{size}"
        "(ptr addrspace(3) %3, ptr addrspace(1) %4); call void @llvm.nvvm.cp.async.commit.group(); "
        "call void @llvm.nvvm.cp.async.wait.group(i32 0)",
        on_cpu=ends + f"call void @llvm.memcpy(ptr %1, ptr %2, i64 {size}, i1 false)",
    )
