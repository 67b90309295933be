"""Write one role's events as a prologue, a steady loop and an epilogue.

Trip `t` of the steady loop runs each event for iteration `t - stage`. A value that an earlier trip
made becomes one that the loop carries. Trip counts too short to reach the steady loop get straight
code of their own.
"""

from __future__ import annotations

from collections.abc import Callable

from gass.tile.ir import INDEX, Block, Op, Value
from gass.tile.lower.dependences import LoopBody
from gass.tile.lower.rewriting import Writer
from gass.tile.lower.streams import Event, Streams

_Key = tuple[Value, int]
"""A value of the plain loop, and the iteration that it belongs to."""
_Staged = list[tuple[Event, int]]


def expand(
    body: LoopBody, streams: Streams, role: int, trips: tuple[int, int], writer: Writer
) -> dict[Value, Value]:
    """Gives the role's share of the loop's results. `trips` are the fewest and most there are."""
    return _Expander(body, streams, role).write(trips, writer)


class _Section:
    """Straight code, whose iterations are counted from the one with the index `base`."""

    def __init__(
        self, owner: _Expander, writer: Writer, base: Value, earlier: Callable[[_Key], Value]
    ) -> None:
        self._owner, self._writer, self._base, self._earlier = owner, writer, base, earlier
        self._made: dict[_Key, Value] = {}

    def run(self, event: Event, iteration: int) -> None:
        for op in event.ops:
            self._repeat(op, iteration)

    def _repeat(self, op: Op, iteration: int) -> None:
        copy = op.clone({value: self.value(value, iteration) for value in op.inputs()})
        self._writer.ops.append(copy)
        self._made.update(((old, iteration), new) for old, new in zip(op.results, copy.results))

    def value(self, value: Value, iteration: int) -> Value:
        body, key = self._owner.body, (value, iteration)
        if value in body.carried:
            return self.value(body.carried[value], iteration - 1)
        if key not in self._made:
            if value is body.loop.inside.params[0]:
                offset = iteration * body.loop.attrs["step"]
                index = self._writer.pointwise("add", self._base, offset) if offset else self._base
                self._made[key] = index
            elif value in body.repeatable:
                self._repeat(body.repeatable[value], iteration)
            else:
                return self._earlier(key) if value in self._owner.made else value
        return self._made[key]


class _Expander:
    def __init__(self, body: LoopBody, streams: Streams, role: int) -> None:
        self.body, self._loop = body, body.loop
        events = streams.events[role]
        self.made = {value for event in events for op in event.ops for value in op.results}
        own = {v for e in events if e.ops[0].name != "take" for op in e.ops for v in op.results}
        self._initial = {
            value: initial
            for value, initial in zip(self._loop.inside.yields, self._loop.operands[2:])
            if value in own
        }
        self._staged = self._choose_cut(streams, events)
        self._stages = max(stage for _, stage in self._staged)

    def _choose_cut(self, streams: Streams, events: list[Event]) -> _Staged:
        """The events go round in a circle. Choose where the loop's body starts on it."""
        stages = {event: event.when.cycle // streams.interval for event in events}
        circle = sorted(events, key=lambda event: streams.later(event.when, -stages[event]))
        cuts = []
        for cut in range(len(circle)):
            staged = [(e, stages[e]) for e in circle[cut:]]
            staged += [(e, stages[e] - 1) for e in circle[:cut]]
            first = min(stage for _, stage in staged)
            cuts.append([(event, stage - first) for event, stage in staged])
        return min(cuts, key=self._cost)

    def _cost(self, staged: _Staged) -> tuple[int, ...]:
        """Above all, a matmul must not be left running where its result may have to be moved."""
        carried = self.body.carried
        made = {v: (op, stage) for e, stage in staged for op in e.ops for v in op.results}
        waited: dict[Value, bool] = {}
        crossing = set()
        for event, stage in staged:
            for op in event.ops:
                for value in op.inputs():
                    source = carried.get(value, value)
                    if source not in made:
                        continue
                    crosses = stage + (value in carried) > made[source][1]
                    crossing |= {source} if crosses else set()
                    if made[source][0].name == "matmul" and made[source][0] is not op:
                        waited[source] = waited.get(source, False) or not crosses
        running = list(waited.values()).count(False)
        slots = sum(value.shared for value in crossing)
        return running, slots, max(stage for _, stage in staged), sum(v.type.size for v in crossing)

    def write(self, trips: tuple[int, int], writer: Writer) -> dict[Value, Value]:
        fewest, most = trips
        counts = range(fewest, min(most, self._stages) + 1)
        versions = [*counts] or [self._stages]  # the last stands for all the longer ones too
        if len(versions) == 1:
            finals = self._version(versions[0], writer)
        else:
            finals = list(self._initial.values())
            for count in filter(None, versions):
                finals = self._guarded(count, finals, writer)
        results = dict(zip(self._loop.inside.yields, self._loop.results))
        return {results[value]: final for value, final in zip(self._initial, finals)}

    def _guarded(self, count: int, otherwise: list[Value], writer: Writer) -> list[Value]:
        (start, stop), step = self._loop.operands[:2], self._loop.attrs["step"]
        test = writer.pointwise("lt", writer.pointwise("add", start, (count - 1) * step), stop)
        if count < self._stages:
            no_more = writer.pointwise("le", stop, writer.pointwise("add", start, count * step))
            test = writer.pointwise("and", test, no_more)
        block = Block()
        block.yields = self._version(count, Writer(block.ops))
        results = [Value(value.type) for value in otherwise]
        writer.ops.append(Op("if", [test, *otherwise], results, {}, block))
        return results

    def _version(self, count: int, writer: Writer) -> list[Value]:
        first = _Section(self, writer, self._loop.operands[0], lambda key: self._initial[key[0]])
        short = count < self._stages
        for trip in range(count + self._stages if short else self._stages):
            for event, stage in self._staged:
                if 0 <= trip - stage < count:
                    first.run(event, trip - stage)
        if short:
            return [first.value(value, count - 1) for value in self._initial]
        return self._steady(first, writer)

    def _steady(self, prologue: _Section, writer: Writer) -> list[Value]:
        (start, stop), step = self._loop.operands[:2], self._loop.attrs["step"]
        params: dict[_Key, Value] = {}
        results: dict[_Key, Value] = {}

        def carry(key: _Key) -> Value:
            if key not in params:
                params[key], results[key] = Value(key[0].type), Value(key[0].type)
            return params[key]

        def after(key: _Key) -> Value:
            carry(key)
            return results[key]

        block = Block([Value(INDEX)])
        steady = _Section(self, Writer(block.ops), block.params[0], carry)
        for event, stage in self._staged:
            steady.run(event, -stage)

        tail = Writer()
        rounded_up = tail.pointwise("add", tail.pointwise("sub", stop, start), step - 1)
        span = tail.pointwise("mul", tail.pointwise("quotient", rounded_up, step), step)
        epilogue = _Section(self, tail, tail.pointwise("add", start, span), after)
        for trip in range(self._stages):
            for event, stage in self._staged:
                if stage > trip:
                    epilogue.run(event, trip - stage)
        finals = [epilogue.value(value, -1) for value in self._initial]

        while len(block.yields) < len(params):  # a value that is older still adds one more
            value, iteration = list(params)[len(block.yields)]
            block.yields.append(steady.value(value, iteration + 1))
        block.params += params.values()
        entering = [prologue.value(value, self._stages + iteration) for value, iteration in params]
        operands = [writer.pointwise("add", start, self._stages * step), stop, *entering]
        writer.ops += [Op("loop", operands, [*results.values()], {"step": step}, block), *tail.ops]
        return finals
