"""PTX statements in which threads deal with each other: atomics, locks and collectives."""

from __future__ import annotations

from typing import Final

from tools.fuzz.program import Node
from tools.fuzz.ptx.meanings import BITS
from tools.fuzz.ptx.statements import SCRATCH, Statements, lines
from tools.fuzz.scopes import EVERY_LANE, Level, Scope

# All threads update the last row of the output: four cells by each of these, in any order.
_CONTENDED: Final = [".min.s32", ".and.b32", ".add.u32", ".xor.b32", ".max.u32", ".add.u64"]
_TICKETS: Final = 32 * len(_CONTENDED)
_NEXT, _SUM, _LOCK, _GUARDED, _COUNT = (f"[%common+{_TICKETS + 4 * k}]" for k in range(5))
_VOTES: Final = "vote.sync.ballot.b32 vote.sync{.ballot.b32,.all.pred,.any.pred,.uni.pred}"
_OF_LANES: Final = f"""{_VOTES} match{{.any,.all}}.sync.b{{32,64}} bar.warp.sync
    redux.sync{{.add.u,.min.s,.max.u,.and.b,.or.b,.xor.b}}32@80"""
_SYNC: Final = f"bar.warp.sync {EVERY_LANE}"


class Together(Statements):
    def _contend(self, scope: Scope) -> Node:
        if self.chance(0.15):  # who gets which ticket is open, but their sum is not
            return lines(f"atom.global.add.u32 %t1, {_NEXT}, 3; red.global.add.u32 {_SUM}, %t1")
        update = self.one_of(*_CONTENDED, *[".add.u32"] * 5)
        type_, first = update[-3:], 32 * _CONTENDED.index(update)
        code, at = "", f"[%common+{first + 8 * self.pick.randrange(4)}]"
        if self.chance(0.25):
            code = f"and.b32 %t0, {self.register('b32')}, 3; mad.wide.u32 %td0, %t0, 8, %common"
            at = f"[%td0+{first}]"
        opcode = self.expand("{,,,.relaxed.gpu,.release.sys}{.global,.global,}") + update
        head = self.one_of(f"red{opcode}", f"atom{opcode} {SCRATCH[BITS[type_]]}1,")
        return lines(code, f"{self.guard()}{head} {at}, {self.operand(type_)}")

    def collective_for(self, scope: Scope, aligned: bool = True) -> str:
        patterns = _OF_LANES
        if self.has_whole_warps(scope):
            patterns += " shfl.sync{.idx,.up,.down,.bfly}.b32" * 2
        elif not self.exits:
            patterns += " shfl.sync.idx.b32"
        if scope.level == Level.BLOCK:
            barrier = "{bar,barrier}" if aligned else "barrier"
            patterns += f" {barrier}{{.sync,.red.popc.u32,.red.and.pred,.red.or.pred}}"
        return self.choose(patterns)

    def arrive(self, scope: Scope, opcode: str, vote: str | None = None, guard: str = "") -> Node:
        op, type_ = opcode.partition(".")[0], opcode.rpartition(".")[2]
        vote, code = vote or self.one_of("", "!") + self.register("pred"), ""
        if type_ == "sync":
            return lines(f"{guard}{opcode} {scope.mask if 'warp' in opcode else 0}")
        if op == "shfl":
            code, lane = self._source_lane(scope)
            width = self.one_of(32, 32, 16, 4) if self.has_whole_warps(scope) else 32
            limits = (32 - width) << 8 | (0 if ".up" in opcode else 31)
            operands = f"{self.register('b32')}, {lane}, {limits}, {scope.mask}"
        elif op in ("match", "redux"):
            value = self.register(type_)
            if op == "match":
                code = f"and.{type_} {SCRATCH[BITS[type_]]}1, {value}, {self.one_of(1, 6)}"
                value, type_ = f"{SCRATCH[BITS[type_]]}1", "b32"
            operands = f"{value}, {scope.mask}"
        else:
            operands = f"{vote}, {scope.mask}" if op == "vote" else f"0, {vote}"
        result = self.destination(type_, self.chance(self.uniformity))
        if opcode.startswith(("shfl", "match.all")) and self.chance(0.3):
            result += f"|{self.destination('pred')}"
        return lines(code, f"{guard}{opcode} {result}, {operands}")

    def _source_lane(self, scope: Scope) -> tuple[str, str]:
        if self.has_whole_warps(scope):
            return "", self.one_of(self.register("b32"), str(self.pick.randrange(32)))
        if scope.mask == EVERY_LANE:
            return f"and.b32 %t1, {self.register('b32')}, 3", "%t1"
        some = f"shl.b32 %t1, 1, %lane; or.b32 %t1, %t1, {self.register('b32')}"
        return f"{some}; and.b32 %t1, %t1, {scope.mask}; bfind.u32 %t1, %t1", "%t1"

    def _collective(self, scope: Scope) -> Node | None:
        if meeting := scope.meeting:
            meeting.most += scope.trips
            guard = "@%tp0 " * self.chance(0.15)
            choice = f"mov.pred %tp0, {self.register('pred')}" * bool(guard)
            arrival = self.arrive(scope, meeting.opcode, meeting.vote, guard).code
            count = meeting.counter and f"{guard}add.u32 {meeting.counter}, {meeting.counter}, 1"
            return lines(choice, arrival, count or "")
        return (
            self.arrive(scope, self.collective_for(scope)) if scope.level < Level.THREAD else None
        )

    def _exchange(self, scope: Scope) -> Node | None:
        """Read what another thread has left in shared memory."""
        if not self.may_exchange(scope):
            return None
        wide = scope.level == Level.BLOCK and self.chance(0.7)
        wait = "bar.sync 0" if wide else _SYNC
        partner = f"sub.u32 %t0, {self.threads - 1}, %self" if wide else "xor.b32 %t0, %self, 3"
        at = "mad.wide.u32 %td0, {}, 4, %slots"
        return lines(
            *(at.format("%self"), f"st.shared.u32 [%td0], {self.register('b32')}", wait, partner),
            *(at.format("%t0"), f"ld.shared.u32 {self.destination('b32')}, [%td0]", wait),
        )

    def _aggregate(self, scope: Scope) -> Node:
        """One of whichever lanes are active takes tickets for them all."""
        return lines(
            "activemask.b32 %t0; bfind.u32 %t1, %t0; setp.eq.u32 %tp0, %t1, %lane",
            f"popc.b32 %t2, %t0; @%tp0 atom.global.add.u32 %t2, {_COUNT}, %t2",
            "shfl.sync.idx.b32 %t2, %t2, %t1, 31, %t0; bfe.u32 %t0, %t0, 0, %lane",
            f"popc.b32 %t0, %t0; add.u32 %t2, %t2, %t0; red.global.add.u32 {_SUM}, %t2",
        )

    def _pause(self) -> str:
        return "nanosleep.u32 20" * self.chance(0.3)

    def _lock(self, scope: Scope) -> Node | None:
        """Each thread takes a ticket under a spin lock, which it frees in the loop or after it."""
        if scope.trips > 3:
            return None
        head = self.fresh("SPIN")
        take = f"atom.acquire.gpu.global.cas.b32 %t0, {_LOCK}, 0, 1; setp.ne.u32 %tp0, %t0, 0"
        work = (
            f"ld.global.u32 %t1, {_GUARDED}; add.u32 %t2, %t1, 3; st.global.u32 {_GUARDED}, %t2; "
            f"st.release.gpu.global.u32 {_LOCK}, 0"
        )
        spin = self.one_of(
            f"@%tp0 bra {head}; {work}", f"@%tp0 bra {head}_; {work}; {head}_:; @%tp0 bra {head}"
        )
        sync = f"bar.warp.sync {scope.mask}" * (scope.level < Level.THREAD and self.chance(0.7))
        return lines(f"{head}:", self._pause(), take, spin, sync, f"red.global.add.u32 {_SUM}, %t1")

    def _relay(self, scope: Scope) -> Node | None:
        """Each lane polls for its turn, and then reads and changes one word that all share."""
        if scope.trips > 3 or not self.may_exchange(scope):
            return None
        head, given, got = self.fresh("POLL"), self.register("b32"), self.destination("b32", True)
        return lines(
            "mad.wide.u32 %td0, %warp, 128, %slots; setp.eq.u32 %tp0, %lane, 0",
            f"@%tp0 st.shared.u64 [%td0], 0; {_SYNC}; xor.b32 %t1, %lane, {self.one_of(0, 3)}",
            *(f"{head}:", self._pause(), "ld.acquire.cta.shared.u32 %t0, [%td0]"),
            f"setp.ne.u32 %tp0, %t0, %t1; @%tp0 bra {head}; mov.b32 %t2, {given}",
            f"ld.shared.u32 {got}, [%td0+4]; mad.lo.u32 %t2, {got}, 3, %t2",
            "st.shared.u32 [%td0+4], %t2; add.u32 %t0, %t0, 1",
            f"st.release.cta.shared.u32 [%td0], %t0; {_SYNC}",
        )

    def _aside(self, scope: Scope) -> Node:
        """Something that changes no result. No lane ever traps."""
        never, on = f"setp.ge.u32 %tp0, %thread, {self.blocks * self.threads}", self.fresh("ON")
        traps = f"{never}; @%tp0 trap", f"{never}; @!%tp0 bra {on}; trap; {on}:"
        return lines(self.one_of(*traps, *traps, "nanosleep.u32 0", "membar.cta", "fence.sc.gpu"))
