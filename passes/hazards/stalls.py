"""Give each instruction the least stall that keeps every fixed latency, and its yield flag.

Each block is first timed alone: an instruction issues as soon as its registers and its pipe allow,
and the one before it stalls until then. What is still unsettled at the end of the block is then
followed into its successors, and any shortfall is made up on the way. Stalls only ever grow, so no
distance that was enough becomes too short, and one sweep does it.
"""

from __future__ import annotations

from typing import Final

from gass.isa.instruction import MAX_STALL, Control
from gass.isa.timing import LONGEST_STALL_WITHOUT_YIELD, SCOREBOARD_DELAY, Timing
from gass.passes.analysis.nodes import Node, raised_scoreboards
from gass.passes.analysis.register_history import RegisterHistory
from gass.passes.hazards.blocks import BasicBlock, ControlNode, nop

_MAX_PIPE_STALL_CYCLES: Final = 8
_QUEUE_ENTRY_CYCLES: Final = 2
"""A variable-latency instruction only has to enter its unit's queue."""


class StallSetter:
    """Sets the stalls and the yield flags of straight-line code, which it is given in order."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.now = 0
        """The cycle at which the latest instruction's least stall is over."""
        self._pipes: dict[str, int] = {}
        self._latest: tuple[Node, Control] | None = None

    def issue(self, node: Node, control: Control, ready: int) -> int:
        """Issue `node`, whose registers allow it from cycle `ready` on. Returns its cycle.

        The instruction before stalls until then, however long that is, unless it is `manual`.
        """
        unit, now = node.unit, self.now
        free = now if node.manual else self._pipes.get(unit.pipe, 0)
        if free < now:
            free = now
        time = ready if ready > free else free
        if self._latest:
            earlier, before = self._latest
            if control.wait or node.opcode.awaits_count:
                time = max(time, now + _scoreboard_shortfall(earlier, before, node, control))
            if time > now and not earlier.manual:
                before.stall += time - now
                # A warp that waits for a result has nothing to gain by keeping its turn.
                before.yields = time > free and earlier.unit.reuses
        longest = _QUEUE_ENTRY_CYCLES if unit.variable else _MAX_PIPE_STALL_CYCLES
        self._pipes[unit.pipe] = time + (unit.issue if unit.issue < longest else longest)
        if not node.manual:
            control.stall = self.timing.min_stall(node.instr)
        self.now, self._latest = time + control.stall, (node, control)
        return time


def must_yield(control: Control) -> bool:
    return control.stall > LONGEST_STALL_WITHOUT_YIELD


def assign_stalls(blocks: list[BasicBlock], timing: Timing) -> None:
    timed = [_time_block(block, timing) for block in blocks]
    for block, (history, end) in zip(blocks, timed):
        if block.nodes:
            _settle_edges(block, history, end, timing)
    for block in blocks:
        nodes = []
        for node in block.nodes:
            if (must_yield(node.control) or node.opcode.drains_pipeline) and not node.manual:
                nodes += _encodable(node, timing)
            else:
                nodes.append(node)
        block.nodes = nodes


def _time_block(block: BasicBlock, timing: Timing) -> tuple[RegisterHistory, int]:
    """Set the stalls that the block needs by itself. Returns its accesses, and its length."""
    history, setter = RegisterHistory(timing), StallSetter(timing)
    nodes: list[ControlNode] = []
    for node in block.nodes:
        now = setter.now
        ready = _earliest(history, node, now)
        if (node.opcode.is_call or node.opcode.is_return) and not node.manual:
            ready = max(ready, history.settled() - timing.min_stall(node.instr))
        time = setter.issue(node, node.control, ready)
        if time > now and nodes[-1].manual:
            _stall_longer(nodes, len(nodes), time - now, timing)
        history.record(node, time)
        nodes.append(node)
    block.nodes = nodes
    return history, setter.now


def _earliest(history: RegisterHistory, node: Node, time: int) -> int:
    """The first cycle, from `time` on, at which its registers let `node` issue."""
    for earlier, then, cycles, _ in history.dependences(node, time):
        if then + cycles > time and not (node.manual and earlier.manual):
            time = then + cycles
    return time


def _scoreboard_shortfall(setter: Node, before: Control, waiter: Node, after: Control) -> int:
    """The cycles by which `waiter`, coming next, would miss a scoreboard that `setter` raises."""
    waited = -1 if waiter.opcode.awaits_count else after.wait
    if not waited or before.stall >= SCOREBOARD_DELAY or (setter.manual and waiter.manual):
        return 0
    return SCOREBOARD_DELAY - before.stall if waited & raised_scoreboards(before) else 0


def _stall_longer(nodes: list[ControlNode], position: int, cycles: int, timing: Timing) -> None:
    """Delay whatever stands at `position`."""
    if position and not nodes[position - 1].manual:
        nodes[position - 1].control.stall += cycles
    else:
        nodes.insert(position, nop(timing))
        nodes[position].control.stall = cycles


def _settle_edges(source: BasicBlock, history: RegisterHistory, end: int, timing: Timing) -> None:
    """Follow every path from the end of `source` for as long as its accesses can matter."""
    last = source.nodes[-1]
    late = 0  # the cycles to add at the end of the source
    soonest: dict[BasicBlock, int] = {}
    work = [(successor, 0) for successor in source.successors]
    while work:
        block, elapsed = work.pop()
        if soonest.get(block, timing.horizon) <= elapsed:
            continue
        soonest[block] = elapsed
        for node in block.nodes[: timing.horizon]:
            now = end + late + elapsed
            short = _earliest(history, node, now) - now
            if elapsed == late == 0:
                short = max(short, _scoreboard_shortfall(last, last.control, node, node.control))
            if short and block.depth < source.depth:  # pay once after the loop, not on every trip
                _stall_longer(block.nodes, block.nodes.index(node), short, timing)
                elapsed += short
            else:
                late += short
            elapsed += node.control.stall
            if elapsed >= timing.horizon:
                break
        else:
            work += [(successor, elapsed) for successor in block.successors]
    if late:
        before_branch = last.manual and last.unit.kind == "branch"
        _stall_longer(source.nodes, len(source.nodes) - before_branch, late, timing)


def _encodable(node: ControlNode, timing: Timing) -> list[ControlNode]:
    """`node`, with NOPs to carry as much of its stall as it cannot."""
    if node.opcode.drains_pipeline:
        node.control.stall, node.control.yields = 0, True
        return [node]
    parts = [node]
    while parts[-1].control.stall > MAX_STALL:
        parts.append(nop(timing))
        parts[-1].control.stall = parts[-2].control.stall - MAX_STALL
        parts[-2].control.stall = MAX_STALL
    for part in parts:
        part.control.yields |= must_yield(part.control)
    # A NOP after a branch would be missed when the branch is taken.
    return parts[::-1] if node.unit.kind == "branch" else parts
