"""Random kernels that are nearly all control flow, as LLVM IR, with an interpreter to judge them.

A program is a tree of tuples. Threads own a few variables, branch and loop on them, and at times
meet in a collective. The interpreter runs each thread as a generator, and knows nothing of graphs,
barrier registers or predicates.
"""

import random
from collections import defaultdict

THREADS = 80  # the last warp is partial
TABLE = 64
VARIABLES = ("a", "b", "c")
FULL = 0xFFFFFFFF

# Expressions: a number, a name, ("load", index), or (operation, left, right).
_OPERATIONS = {
    "add": lambda x, y: x + y,
    "sub": lambda x, y: x - y,
    "mul": lambda x, y: x * y,
    "xor": lambda x, y: x ^ y,
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "shl": lambda x, y: x << y,
    "lshr": lambda x, y: x >> y,
}


class Generator:
    """`mask` is the expression for the lanes that are all at a statement, or None if unknown."""

    def __init__(self, seed, size, has_redux=True, waits=True):
        self.random = random.Random(seed)
        self.budget = size
        self.has_redux = has_redux
        self.waits = waits
        """Without waits, the only collective reads the active lanes: it shows a late join."""
        self.names = 0

    def program(self):
        body = []
        while self.budget > 0:
            body += self.statements(0, FULL, None, ("p", "q"))
        return body

    def name(self):
        self.names += 1
        return f"t{self.names}"

    def value(self, leaves, depth=2):
        pick = self.random
        if depth == 0:
            return pick.choice([*leaves, *leaves, pick.randrange(1, 1 << 12)])
        left = self.value(leaves, depth - 1)
        operation = pick.choice(["add", "sub", "xor", "mul", "lshr", "load"])
        if operation == "load":
            return ("load", left)
        if operation in ("mul", "lshr"):
            return operation, left, pick.choice([3, 5, 7])
        return operation, left, self.value(leaves, pick.randrange(depth))

    def condition(self, leaves, odds=None, depth=2):
        pick = self.random
        if depth and pick.random() < 0.3:
            sides = [self.condition(leaves, odds, depth - 1) for _ in range(2)]
            return pick.choice(["both", "either"]), *sides
        value = ("lshr", self.value(leaves, 1), pick.randrange(4))
        return "below", ("and", value, 31), odds or pick.randrange(4, 28)

    def statements(self, depth, mask, loop, uniform):
        count = self.random.randint(1, 3)
        return [s for _ in range(count) for s in self.statement(depth, mask, loop, uniform)]

    def statement(self, depth, mask, loop, uniform):
        """`loop` is None, "wild" if lanes may leave at will, or "tame" if only all together."""
        pick, leaves = self.random, (*VARIABLES, *VARIABLES, *uniform)
        self.budget -= 1
        kinds = ["set"] * 4 + ["constant", "store", "return", "trap"]
        if depth < 4 and self.budget > 0:
            kinds += ["if"] * 5 + ["uniform if"] * 2 + ["loop"] * 2 + ["tangle", "switch"]
            kinds += ["tame loop", *["group", "tiles", "rivals"] * self.waits] * bool(mask)
            kinds += ["lock"] * (self.waits and pick.random() < 0.2)
        kinds += ["leave"] * 3 * bool(loop) + ["collective"] * 3 * bool(mask)
        kind, target = pick.choice(kinds), pick.choice(VARIABLES)
        wild = loop if loop == "wild" else None

        def nested(mask, loop, uniform=uniform):
            return self.statements(depth + 1, mask, loop, uniform)

        def maybe(*context):
            return nested(*context) if pick.random() < 0.5 else []

        match kind:
            case "set":
                return [("set", target, ("add", ("mul", target, 3), self.value(leaves)))]
            case "constant":
                return [("set", target, self.value(uniform, pick.randrange(2)))] * (depth > 0)
            case "store":
                return [("store", self.value(leaves, 1))]
            case "return":
                return [("if", self.condition(leaves, 2), [("return", pick.random() < 0.5)], [])]
            case "lock":
                return [("lock", self.value(leaves, 1))]
            case "trap":
                return [("if", ("below", ("load", target), 1), [("trap",)], [])]
            case "leave":
                test = self.condition(leaves if wild else uniform, 8)
                return [("if", test, [*maybe(None, None), (pick.choice(["break", "next"]),)], [])]
            case "if":
                return [("if", self.condition(leaves), nested(None, wild), maybe(None, wild))]
            case "uniform if":
                return [("if", self.condition(uniform), nested(mask, loop), maybe(mask, loop))]
            case "switch":
                return [("switch", self.value(leaves, 1), [nested(None, wild) for _ in range(3)])]
            case "loop" | "tame loop":
                counter, tame = self.name(), kind != "loop"
                count = self.value(uniform if tame or pick.random() < 0.4 else leaves, 1)
                context = (mask, "tame") if tame else (None, "wild")
                body = nested(*context, (*uniform, counter))
                after = ("set", target, ("add", target, counter))
                return [
                    ("loop", counter, ("and", count, pick.choice([3, 5, 7][: 4 - depth])), body),
                    *[after] * pick.randrange(2),
                ]
            case "tangle":
                test = self.condition(pick.choice([leaves, uniform]))
                count = ("and", self.value(pick.choice([leaves, uniform]), 1), 3)
                return [
                    ("tangle", self.name(), test, count, nested(None, wild), nested(None, wild))
                ]
            case "group":
                group, test = self.name(), self.condition(leaves, depth=0)
                ballot = ("ballot", group, test, mask)
                inside = ("below", 0, ("and", group, ("shl", 1, "lane")))
                return [ballot, ("if", inside, nested(group, None), [])]
            case "tiles":
                tile = self.name()
                own = ("and", mask, ("shl", 0xFF, ("and", "lane", 24)))
                return [("set", tile, own), *nested(tile, None)]
            case "rivals":
                which = self.collective_kind(mask)
                arms = [
                    [*maybe(None, None), *self.collective(which, leaves, mask), *maybe(None, None)]
                    for _ in range(2)
                ]
                return [("if", self.condition(leaves), *arms)]
        return self.collective(self.collective_kind(mask), leaves, mask)

    def collective_kind(self, mask):
        if not self.waits:
            return "active"
        kinds = ["ballot", "any", "all", "uni", "shuffle", "shuffle", "match"] + [
            "sum"
        ] * self.has_redux
        return self.random.choice(kinds + ["exchange"] * 3 * (mask == FULL))

    def collective(self, kind, leaves, mask):
        result, target = self.name(), self.random.choice(VARIABLES)
        voting = kind in ("ballot", "any", "all", "uni")
        operand = self.condition(leaves, depth=0) if voting else self.value(leaves, 1)
        operand = ("and", operand, 3) if kind == "match" else operand
        return [(kind, result, operand, mask), ("set", target, ("add", ("mul", target, 5), result))]


_DECLARATIONS = """
target triple = "nvptx64-nvidia-cuda"
@slots = internal addrspace(3) global [128 x i32] undef
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.vote.ballot.sync(i32, i1)
declare i1 @llvm.nvvm.vote.any.sync(i32, i1)
declare i1 @llvm.nvvm.vote.all.sync(i32, i1)
declare i1 @llvm.nvvm.vote.uni.sync(i32, i1)
declare i32 @llvm.nvvm.shfl.sync.bfly.i32(i32, i32, i32, i32)
declare i32 @llvm.nvvm.match.any.sync.i32(i32, i32)
declare i32 @llvm.nvvm.redux.sync.add(i32, i32)
declare void @llvm.nvvm.barrier.sync(i32)
declare i32 @llvm.nvvm.activemask()
declare void @llvm.trap()
"""


class Writer:
    """Spells a program as the kernel `walk(p, q, table, out)`, with its variables on the stack."""

    def __init__(self):
        self.lines, self.count, self.slots, self.loops = [], 0, {}, []

    def module(self, program):
        tid = self.emit("call i32 @llvm.nvvm.read.ptx.sreg.tid.x()")
        for name, value in (("tid", tid), ("p", "%p"), ("q", "%q")):
            self.assign(name, value)
        self.statements(_PROLOGUE)
        self.put(self.shared("tid"), 0)
        self.statements([*program, ("return", True)])
        header = "define ptx_kernel void @walk(i32 %p, i32 %q, ptr noalias %table, ptr %out) {"
        slots = [f"%v.{name} = alloca i32" for name in self.slots]
        return "\n".join([_DECLARATIONS, header, *slots, *self.lines, "unreachable", "}"])

    def emit(self, text):
        self.count += 1
        self.lines.append(f"%r{self.count} = {text}")
        return f"%r{self.count}"

    def labels(self, count):
        self.count += count
        return [f"L{self.count - index}" for index in range(count)]

    def end(self, terminator, label=None):
        self.lines += [terminator, f"{label or self.labels(1)[0]}:"]

    def jump(self, target, label=None):
        self.end(f"br label %{target}", label)

    def put(self, address, value):
        self.lines.append(f"store i32 {value}, ptr {address}")

    def assign(self, name, value):
        self.slots[name] = None
        self.put(f"%v.{name}", value)

    def element(self, base, index):
        return self.emit(f"getelementptr i32, ptr {base}, i32 {self.value(index)}")

    def shared(self, index):
        return self.element("addrspacecast (ptr addrspace(3) @slots to ptr)", index)

    def value(self, node):
        match node:
            case int():
                return node
            case str():
                return self.emit(f"load i32, ptr %v.{node}")
            case "load", index:
                address = self.element("%table", ("and", index, TABLE - 1))
                return self.emit(f"load i32, ptr {address}")
            case "below", left, right:
                return self.emit(f"icmp ult i32 {self.value(left)}, {self.value(right)}")
        return self.emit(f"{node[0]} i32 {self.value(node[1])}, {self.value(node[2])}")

    def branch(self, test, yes, no, label):
        if test[0] == "below":
            self.end(f"br i1 {self.value(test)}, label %{yes}, label %{no}", label)
            return
        (second,) = self.labels(1)
        self.branch(test[1], *((second, no) if test[0] == "both" else (yes, second)), second)
        self.branch(test[2], yes, no, label)

    def statements(self, body):
        for kind, *parts in body:
            getattr(self, f"_{kind}", lambda *rest, kind=kind: self.collective(kind, *rest))(*parts)

    def _set(self, name, value):
        self.assign(name, self.value(value))

    def _store(self, value, column=3):
        self.put(self.element("%out", ("add", ("mul", "tid", 4), column)), self.value(value))

    def _return(self, saves):
        for column, name in enumerate(VARIABLES * saves):
            self._store(name, column)
        self.end("ret void")

    def _lock(self, value):
        """Add to the first word of the row after the threads' own, holding a lock in the second."""
        total, lock = (self.element("%out", 4 * THREADS + column) for column in range(2))
        spin, inside = self.labels(2)
        self.jump(spin, spin)
        pair = self.emit(f"cmpxchg ptr {lock}, i32 0, i32 1 acquire acquire")
        won = self.emit(f"extractvalue {{i32, i1}} {pair}, 1")
        self.end(f"br i1 {won}, label %{inside}, label %{spin}", inside)
        old = self.emit(f"load volatile i32, ptr {total}")
        new = self.emit(f"add i32 {old}, {self.value(value)}")
        self.lines.append(f"store volatile i32 {new}, ptr {total}")
        self.emit(f"atomicrmw xchg ptr {lock}, i32 0 release")

    def _trap(self):
        self.lines.append("call void @llvm.trap()")
        self.end("unreachable")

    def _break(self):
        self.jump(self.loops[-1][1])

    def _next(self):
        self.jump(self.loops[-1][0])

    def _if(self, test, then, otherwise):
        yes, no, join = self.labels(3)
        self.branch(test, yes, no, yes)
        self.statements(then)
        self.jump(join, no)
        self.statements(otherwise)
        self.jump(join, join)

    def _switch(self, value, cases):
        """Even cases fall through to the next."""
        labels = self.labels(len(cases) + 1)
        table = " ".join(f"i32 {at}, label %{label}" for at, label in enumerate(labels[:-1]))
        value = self.value(("and", value, 3))
        self.end(f"switch i32 {value}, label %{labels[-1]} [{table}]", labels[0])
        for at, body in enumerate(cases):
            self.statements(body)
            self.jump(labels[-1 if at % 2 else at + 1], labels[at + 1])

    def _loop(self, counter, count, body):
        head, inside, step, done = self.labels(4)
        self.assign(counter, 0)
        self._set(f"{counter}.limit", count)
        self.jump(head, head)
        self.branch(("below", counter, f"{counter}.limit"), inside, done, inside)
        self.loops.append((step, done))
        self.statements(body)
        self.loops.pop()
        self.jump(step, step)
        self._set(counter, ("add", counter, 1))
        self.jump(head, done)

    def _tangle(self, fuel, test, count, first, second):
        """A loop of two parts, either of which may be entered first."""
        top, middle, done = self.labels(3)
        self._set(fuel, ("add", count, 1))
        self.branch(test, top, middle, top)
        self.statements(first)
        self.jump(middle, middle)
        self.statements(second)
        self._set(fuel, ("sub", fuel, 1))
        self.branch(("below", 0, fuel), top, done, done)

    def _exchange(self, result, value, _):
        self.put(self.shared("tid"), self.value(value))
        self.lines.append("call void @llvm.nvvm.barrier.sync(i32 0)")
        self.assign(result, self.emit(f"load i32, ptr {self.shared(_PARTNER)}"))
        self.lines.append("call void @llvm.nvvm.barrier.sync(i32 0)")

    def collective(self, kind, result, operand, mask):
        operand, mask = self.value(operand), f"i32 {self.value(mask)}"
        if kind == "shuffle":  # a partner that is absent gives nothing
            present = self.emit(f"call i32 @llvm.nvvm.vote.ballot.sync({mask}, i1 true)")
            bit = self.emit(f"and i32 {present}, {self.value(('shl', 1, ('xor', 'lane', 1)))}")
            absent = self.emit(f"icmp eq i32 {bit}, 0")
            got = self.emit(
                f"call i32 @llvm.nvvm.shfl.sync.bfly.i32({mask}, i32 {operand}, i32 1, i32 31)"
            )
            text = f"select i1 {absent}, i32 0, i32 {got}"
        elif kind == "active":
            text = "call i32 @llvm.nvvm.activemask()"
        elif kind == "sum":
            text = f"call i32 @llvm.nvvm.redux.sync.add(i32 {operand}, {mask})"
        elif kind == "match":
            text = f"call i32 @llvm.nvvm.match.any.sync.i32({mask}, i32 {operand})"
        elif kind == "ballot":
            text = f"call i32 @llvm.nvvm.vote.ballot.sync({mask}, i1 {operand})"
        else:
            verdict = self.emit(f"call i1 @llvm.nvvm.vote.{kind}.sync({mask}, i1 {operand})")
            text = f"zext i1 {verdict} to i32"
        self.assign(result, self.emit(text))


_PARTNER = ("and", ("add", "tid", 33), 63)
_PROLOGUE = [
    ("set", "lane", ("and", "tid", 31)),
    ("set", "a", ("load", "tid")),
    ("set", "b", ("mul", "tid", 0x9E3779B)),
    ("set", "c", ("add", "tid", "p")),
]


class _Thread:
    """`run` yields (kind, operand, mask) at each collective, and returns how control left."""

    def __init__(self, tid, p, q, table, out, slots):
        self.names = {"tid": tid, "p": p, "q": q}
        self.tid, self.table, self.out, self.slots = tid, table, out, slots

    def value(self, node):
        match node:
            case int():
                return node
            case str():
                return self.names[node]
            case "load", index:
                return self.table[self.value(index) % TABLE]
            case "below", left, right:
                return self.value(left) < self.value(right)
            case "both", left, right:
                return self.value(left) and self.value(right)
            case "either", left, right:
                return self.value(left) or self.value(right)
        return _OPERATIONS[node[0]](self.value(node[1]), self.value(node[2])) & FULL

    def run(self, body):
        for statement in body:
            if left := (yield from self.step(statement)):
                return left
        return None

    def step(self, statement):
        names = self.names
        match statement:
            case "set", name, value:
                names[name] = self.value(value)
            case "store", value:
                self.out[self.tid][3] = self.value(value)
            case "lock", value:
                self.out[THREADS][0] = (self.out[THREADS][0] + self.value(value)) & FULL
            case "return", saves:
                if saves:
                    self.out[self.tid][:3] = [names[name] for name in VARIABLES]
                return "return"
            case (("break" | "next") as how,):
                return how
            case "if", test, then, otherwise:
                return (yield from self.run(then if self.value(test) else otherwise))
            case "switch", value, cases:
                at = self.value(value) & 3
                return (yield from self.run([s for c in cases[at : at + 2 - at % 2] for s in c]))
            case "loop", counter, count, body:
                names[counter], limit = 0, self.value(count)
                while names[counter] < limit:
                    left = yield from self.run(body)
                    if left in ("break", "return"):
                        return left if left == "return" else None
                    names[counter] += 1
            case "tangle", _, test, count, first, second:
                rounds = (first + second) * self.value(count)
                return (yield from self.run(first * self.value(test) + second + rounds))
            case "exchange", result, value, _:
                self.slots[self.tid] = self.value(value)
                yield "barrier", 0, FULL
                names[result] = self.slots[self.value(_PARTNER)]
                yield "barrier", 0, FULL
            case kind, result, operand, mask:
                names[result] = yield kind, int(self.value(operand)), self.value(mask)
            case _:
                raise AssertionError(f"{statement} must not be reached")
        return None


_COLLECTIVES = {
    "ballot": lambda values, own: sum(value << tid % 32 for tid, value in values.items()),
    "active": lambda values, own: sum(1 << tid % 32 for tid in values),
    "any": lambda values, own: int(any(values.values())),
    "all": lambda values, own: int(all(values.values())),
    "uni": lambda values, own: int(len(set(values.values())) == 1),
    "shuffle": lambda values, own: values.get(own ^ 1, 0),
    "match": lambda values, own: sum(1 << t % 32 for t, v in values.items() if v == values[own]),
    "sum": lambda values, own: sum(values.values()) & FULL,
    "barrier": lambda values, own: None,
}


def interpret(program, p, q, table):
    """What `walk` leaves in `out`: a row a thread, and the lock's. The table may hold no zero."""
    out, slots = [[0] * 4 for _ in range(THREADS + 1)], [0] * THREADS
    whole = [*_PROLOGUE, *program, ("return", True)]
    threads = [_Thread(tid, p, q, table, out, slots).run(whole) for tid in range(THREADS)]
    waiting, answers = {}, dict.fromkeys(range(THREADS))
    while answers:
        for tid, answer in answers.items():
            try:
                waiting[tid] = threads[tid].send(answer)
            except StopIteration:
                waiting.pop(tid, None)
        meetings = defaultdict(dict)
        for tid, (kind, operand, mask) in waiting.items():
            meetings[kind, mask, None if kind == "barrier" else tid // 32][tid] = operand
        answers = {}
        for (kind, mask, warp), values in meetings.items():
            named = {t for t in waiting if warp in (None, t // 32) and mask >> t % 32 & 1}
            if named == set(values):
                answers |= {tid: _COLLECTIVES[kind](values, tid) for tid in values}
    assert not waiting, "the program deadlocks"
    return out
