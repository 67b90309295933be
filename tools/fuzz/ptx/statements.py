"""Straight-line PTX: arithmetic and memory accesses, on a few reused variables.

`%t0`, `%td0`, `%ts0` and their like hold nothing from one statement to the next. The other
names that are not variables are defined in `spell`.
"""

from __future__ import annotations

from typing import Final

from tools.fuzz.inputs import interesting, section_of
from tools.fuzz.program import REGION, Node
from tools.fuzz.ptx.floats import FORMATS
from tools.fuzz.ptx.instructions import FAMILIES, PREFIXES, kind_of
from tools.fuzz.ptx.meanings import BITS, meaning
from tools.fuzz.scopes import Generator, Scope
from tools.fuzz.types import BFLOAT, DOUBLE, FLOAT, HALF, I16, I32, I64

_TYPES: Final = {"b16": I16, "b32": I32, "b64": I64, "f32": FLOAT, "f64": DOUBLE}
_TYPES.update(f16=HALF, bf16=BFLOAT, f16x2=HALF, bf16x2=BFLOAT)
SCRATCH: Final = {16: "%ts", 32: "%t", 64: "%td"}
_SPACES: Final = {"%own": ".global", "%shared": ".shared", "%local": ".local", "%any": ""}
_READ_ONLY: Final = {"%mine": ".global", "%table": ".global", "%const": ".const"}
_ELEMENTS: Final = "{.u,.s}{8,16} .b32 .u32 .s32 .b32 .b64 .v2.b32 .v4.b32 .v2.b64 .v2.b16"
_UPDATES: Final = "{.add,.min,.max}{.u32,.s32,.u64} {.and,.or,.xor,.exch,.cas}.b32 {.inc,.dec}.u32"
_ORDERING: Final = "{,,,.relaxed.gpu,.relaxed.cta,.release.sys}"


def lines(*parts: str) -> Node:
    return Node("; ".join(filter(None, parts)))


class Statements(Generator):
    def __init__(self, seed: int, sm: int) -> None:
        super().__init__(seed, sm)
        self.families = ["plain"]
        self.spaces = self.pick.sample(list(_SPACES)[:3], self.one_of(1, 1, 2))
        self.spaces += ["%any"] * self.chance(0.15)
        self.uniformity = self.one_of(0.1, 0.3, 0.6)
        self.pool = 3
        """How many variables there are of each kind."""

    def variable(self, kind: str, uniform: bool = False) -> str:
        count = self.pool if kind == "b32" and not uniform else self.pool - 1
        name = f"%{'u' * uniform}{PREFIXES[kind]}{self.pick.randrange(count)}"
        self.variables[name] = kind
        return name

    def destination(self, type_: str, uniform: bool = False) -> str:
        self.written.append(self.variable(kind_of(type_), uniform))
        return self.written[-1]

    def register(self, type_: str, uniform: bool = False) -> str:
        kind = kind_of(type_)
        recent = [name for name in self.recent(kind) if name[1] in "uc" or not uniform]
        if recent and self.chance(0.7):
            return self.pick.choice(recent)
        if kind == "b32" and self.chance(0.15):
            return self.one_of("%m", "%n", "%block", *["%thread"] * (not uniform))
        return self.variable(kind, uniform or self.chance(0.15))

    def constant(self, type_: str) -> str:
        kind = kind_of(type_)
        raw = interesting(self.pick, _TYPES[kind]) % (1 << BITS[type_])
        return {"f32": f"0f{raw:08X}", "f64": f"0d{raw:016X}"}.get(kind, hex(raw))

    def operand(self, type_: str, uniform: bool = False) -> str:
        if type_ == "pred" or "f16" in type_ or self.chance(0.75):
            return self.register(type_, uniform)
        return self.constant(type_)

    def initial_value(self, name: str) -> Node:
        kind, uniform = self.variables[name], name[1] == "u"
        if kind == "pred":
            return lines(
                f"and.b32 %t0, {'%m' if uniform else '%lane'}, 5", f"setp.eq.u32 {name}, %t0, 1"
            )
        if kind == "b32" and self.chance(0.7 if uniform else 0.3):
            return lines(f"mov.b32 {name}, {self.one_of('0', '1', '%n' if uniform else '%thread')}")
        offset = section_of(_TYPES[kind]) + 8 * self.pick.randrange(128)
        base = "%table" if uniform else "%mine"
        return lines(f"ld.global.b{BITS[kind]} {name}, [{base}+{offset}]")

    def guard(self) -> str:
        return (
            f"@{self.one_of('', '!')}{self.register('pred')} "
            if self.chance(0.12) and self.theme != "long"
            else ""
        )

    def cleaned(self, name: str, kind: str) -> tuple[str, str]:
        """Code for a value's bits, with all NaNs alike, and the register that has them."""
        bits, clean = BITS[kind], SCRATCH.get(BITS[kind], "%t") + "0"
        if kind == "pred":
            return f"selp.b32 %t0, 1, 0, {name}", "%t0"
        if kind in ("f32", "f64"):
            test = f"setp.nan.{kind} %tp1, {name}, {name}"
            return f"{test}; selp.b{bits} {clean}, {FORMATS[kind].nan}, {name}, %tp1", clean
        if kind in FORMATS:
            return _clean_half(name, clean, kind), clean
        if kind.endswith("x2"):
            halves = "; ".join(_clean_half(half, half, kind[:-2]) for half in ("%ts0", "%ts1"))
            return f"mov.b32 {{%ts0, %ts1}}, {name}; {halves}; mov.b32 %t0, {{%ts0, %ts1}}", "%t0"
        return "", name

    def report(self, name: str) -> Node:
        kind = self.variables[name]
        code, bits = self.cleaned(name, kind)
        width = 32 if kind == "pred" else BITS[kind]
        return lines(code, f"st.global.b{width} [%own+{self.next_slot()}], {bits}")

    def _result(self, scope: Scope) -> Node | None:
        return self.report(self.pick.choice(self.written[-2:])) if self.written else None

    def _assign(self, scope: Scope) -> Node:
        opcode = self.choose(FAMILIES[self.pick.choice(self.families)])
        found, op = meaning(opcode), opcode.partition(".")[0]
        uniform = self.chance(self.uniformity)
        first, *others = found.sources
        sources = [self.register(first, uniform), *(self.operand(t, uniform) for t in others)]
        if others[:1] == [first] and self.chance(0.2):
            sources[:2] = sources[1::-1]
        before = self._define(op, found.sources, sources)
        if op in ("setp", "set") and len(sources) == 3 and self.chance(0.3):
            sources[2] = f"!{sources[2]}"
        text = f"{self.guard()}{opcode} {self.destination(found.result, uniform)}"
        return lines(*before, ", ".join([text, *sources]))

    def _define(self, op: str, types: list[str], sources: list[str]) -> list[str]:
        """Change the sources for which the manual gives no result, and give the code for that."""
        code, bits = [], BITS[types[0]]
        if op == "lop3":
            sources[3] = str(self.pick.getrandbits(8))
        elif op in ("div", "rem") and "f" not in types[0]:
            if sources[1][0] == "%":  # neither 0 nor -1
                safe = f"{SCRATCH[bits]}0"
                code = [f"or.b{bits} {safe}, {sources[1]}, 2", f"and.b{bits} {safe}, {safe}, -5"]
                sources[1] = safe
            elif int(sources[1], 0) in (0, (1 << bits) - 1):
                sources[1] = "7"
        elif op == "copysign" and sources[0][0] == "%":
            text, sources[0] = self.cleaned(sources[0], types[0])
            code = [text]
        elif op in ("bfe", "bfi") or (op in ("shl", "shr", "szext", "bmsk") and self.chance(0.8)):
            for at in (-1, -2)[: 1 + (op in ("bfe", "bfi", "bmsk"))]:
                most = self.one_of(7, bits - 1, bits - 1, 2 * bits - 1)
                if sources[at][0] == "%":
                    code.append(f"and.b32 %t{-at}, {sources[at]}, {most}")
                sources[at] = (
                    f"%t{-at}" if sources[at][0] == "%" else str(self.pick.randint(0, most))
                )
        return code

    def _carry(self, scope: Scope) -> Node:
        op, type_ = self.one_of("add", "sub", "mad"), self.expand(".{u,s}{32,32,64}")
        opcodes = [f"{op}?.cc", *[f"{op}c?.cc"] * self.chance(0.4), f"{op}c?"]
        code = []
        for opcode in opcodes:
            half = self.one_of(".lo", ".hi") if op == "mad" else ""
            sources = ", ".join(self.operand(type_[1:]) for _ in range(2 + (op == "mad")))
            code.append(
                f"{opcode.replace('?', half)}{type_} {self.destination(type_[1:])}, {sources}"
            )
        return lines(*code)

    def _repack(self, scope: Scope) -> Node:
        whole, half = self.one_of(("b32", "b16"), ("b64", "b32"))
        if self.chance(0.5):
            halves = f"{{{self.register(half)}, {self.register(half)}}}"
            return lines(f"mov.{whole} {self.destination(whole)}, {halves}")
        halves = [self.destination(half), f"{SCRATCH[BITS[half]]}0"][:: self.one_of(1, -1)]
        return lines(f"mov.{whole} {{{', '.join(halves)}}}, {self.register(whole)}")

    def address(self, scope: Scope, base: str, size: int, room: int = REGION) -> tuple[str, str]:
        """Code for an address within `room` bytes of `base`, and the operand."""
        if scope.indices and size <= 4 and self.chance(0.8):
            return f"mad.wide.u32 %td0, {self.pick.choice(scope.indices)}, {size}, {base}", "[%td0]"
        if self.chance(0.35):
            return "", f"[{base}+{size * self.pick.randrange(room // size)}]"
        count = room // size // self.one_of(1, 2)
        index = self.one_of(*scope.counters[-2:], self.register("b32"))
        scale = self.one_of(
            f"mad.wide.u32 %td0, %t0, {size}, {base}",
            f"mul.wide.s32 %td0, %t0, {size}; add.s64 %td0, {base}, %td0",
            f"cvt.u64.u32 %td0, %t0; shl.b64 %td0, %td0, {size.bit_length() - 1}; "
            f"add.s64 %td0, %td0, {base}",
        )
        offset = self.pick.randrange(0, room - count * size + 1, size)
        return f"and.b32 %t0, {index}, {count - 1}; {scale}", f"[%td0+{offset}]"

    def _element(self) -> tuple[str, str, int]:
        """An access's suffix, its type and its count."""
        suffix = self.choose(_ELEMENTS)
        return suffix, suffix.rpartition(".")[2], int(suffix[2]) if suffix[1] == "v" else 1

    def _load(self, scope: Scope) -> Node:
        base = self.one_of(*self.spaces, *self.spaces, "%mine", "%table", "%const")
        space = (_SPACES | _READ_ONLY)[base]
        suffix, type_, count = self._element()
        code, at = self.address(scope, base, BITS[type_] // 8 * count)
        if base in ("%mine", "%table"):
            space += self.one_of("", ".nc")
        elif base in ("%own", "%shared") and self.chance(0.1):
            space = ".volatile" + space
        if count == 1:
            held = self.one_of(type_, "b32" if BITS[type_] < 32 else type_, "b64")
            held = type_ if type_[0] == "b" else held
            return lines(code, f"{self.guard()}ld{space}{suffix} {self.destination(held)}, {at}")
        parts = [f"{SCRATCH[BITS[type_]]}{k}" for k in range(1, count + 1)]
        kept = [f"xor.{type_} {self.destination(type_)}, {parts[0]}, {parts[-1]}"]
        kept += [f"mov.{type_} {self.destination(type_)}, {self.pick.choice(parts)}"]
        return lines(code, f"ld{space}{suffix} {{{', '.join(parts)}}}, {at}", *kept)

    def _store(self, scope: Scope) -> Node:
        base, (suffix, type_, count) = self.pick.choice(self.spaces), self._element()
        code, at = self.address(scope, base, BITS[type_] // 8 * count)
        values = ", ".join(self.register(type_) for _ in range(count))
        values = values if count == 1 else f"{{{values}}}"
        return lines(code, f"{self.guard()}st{_SPACES[base]}{suffix} {at}, {values}")

    def _stream(self, scope: Scope) -> Node:
        """A step of a sum over the table, by a pointer or by an index."""
        load = f"ld{self.one_of('.global', '.global', '.global.nc')}.u32 %t1"
        if self.chance(0.3):
            code = [f"{load}, [%cursor]", f"add.s64 %cursor, %cursor, {self.one_of(4, 4, 12)}"]
        else:
            before, at = self.address(scope, self.one_of("%mine", "%table"), 4, 256)
            code = [before, f"{load}, {at}"]
        if self.chance(0.3):
            before, at = self.address(scope, "%const", 4)
            code += [before, f"ld.const.u32 %t2, {at}; mul.lo.u32 %t1, %t1, %t2"]
        total = self.destination("b32")
        fold = self.one_of("add.s32 {0}, {0}, %t1", "mad.lo.s32 {0}, {0}, 3, %t1")
        return lines(*code, fold.format(total))

    def _step(self, scope: Scope) -> Node:
        """An induction variable."""
        name = self.destination("b32", self.chance(0.6))
        return lines(f"add.s32 {name}, {name}, {self.one_of(1, 1, 3, -1, '%m')}")

    def _atomic(self, scope: Scope) -> Node | None:
        base, update = self.pick.choice(self.spaces), self.choose(_UPDATES)
        if base == "%local":
            return None
        type_ = update[-3:]
        code, at = self.address(scope, base, BITS[type_] // 8)
        operands = ", ".join([at, *(self.operand(type_) for _ in range(1 + ("cas" in update)))])
        opcode = f"atom{self.expand(_ORDERING)}{_SPACES[base]}{update}"
        return lines(code, f"{self.guard()}{opcode} {self.destination(type_)}, {operands}")


def _clean_half(source: str, to: str, kind: str) -> str:
    test = f"and.b16 %ts2, {source}, 0x7fff; setp.gt.u16 %tp1, %ts2, {FORMATS[kind].infinity}"
    return f"{test}; selp.b16 {to}, 0x7fff, {source}, %tp1"
