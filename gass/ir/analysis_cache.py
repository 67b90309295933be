"""The analyses of one function, kept until they are out of date.

An analysis is a class or a function that takes a `Function`. Its result is shared: do not edit it.

One that reads only the control-flow graph says so with `depends_only_on_cfg = True`. The graph is
quick to compare, so such a result is checked at each request and is never stale.

Any other is kept until `invalidate`, or until an edge or a block's length changes. It is served
only within `caching`, which the pass manager opens for gass's own passes. Everywhere else, as in a
plug-in's pass, it is computed afresh: code that knows nothing of this cache may edit the IR in
place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar, cast

from gass.errors import InternalError
from gass.ir.claims import checking

if TYPE_CHECKING:
    from gass.ir.function import Function

Result = TypeVar("Result")


class AnalysisCache:
    def __init__(self) -> None:
        self._of_cfg: dict[object, object] = {}
        self._cfg: list[object] = []
        """The graph that those results describe."""
        self._of_code: dict[object, object] = {}
        self._outline: list[object] = []
        self._code: dict[object, list[object]] = {}
        """While checking is on, the code that each of those results describes."""
        self._caching = False
        self._analysing = False
        """An analysis of the graph is running: those that it asks for need not compare it again."""

    def get(self, function: Function, analysis: Callable[[Function], Result]) -> Result:
        if getattr(analysis, "depends_only_on_cfg", False):
            if not self._analysing and (cfg := _cfg_snapshot(function)) != self._cfg:
                self._cfg, self._of_cfg = cfg, {}
            results = self._of_cfg
        elif self._caching:
            if (outline := _outline(function)) != self._outline:
                self.invalidate()
                self._outline = outline
            results = self._of_code
            if checking():
                self._check(function, analysis)
        else:
            return analysis(function)
        if analysis not in results:
            was_analysing, self._analysing = self._analysing, results is self._of_cfg
            try:
                results[analysis] = analysis(function)
            finally:
                self._analysing = was_analysing
        return cast(Result, results[analysis])

    def invalidate(self) -> None:
        self._of_code.clear()
        self._code.clear()

    @contextmanager
    def caching(self) -> Iterator[None]:
        """For code that calls `invalidate` between an edit and its next request."""
        was_caching, self._caching = self._caching, True
        try:
            yield
        finally:
            self._caching = was_caching

    def _check(self, function: Function, analysis: object) -> None:
        code = code_snapshot(function)
        if self._code.setdefault(analysis, code) != code:
            name = getattr(analysis, "__name__", analysis)
            raise InternalError(f"{name} is stale: the function changed and was not invalidated")

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of a function starts with no analyses."""
        return AnalysisCache, ()


def _cfg_snapshot(function: Function) -> list[object]:
    """The blocks in order, with their edges and the hints on their branches."""
    return [(b, b.successors(), b.instrs[-1].mods if b.instrs else ()) for b in function.blocks]


def _outline(function: Function) -> list[object]:
    """Quick to compare, and changed by any edit to the graph or to a block's length."""
    return [(block, len(block.instrs), block.successors()) for block in function.blocks]


def code_snapshot(function: Function) -> list[object]:
    """Equal to a later one only if no instruction has changed or moved."""
    return [
        (block, i, i.op, i.mods, i.guard, i.notes, tuple(i.defs), tuple(i.srcs), tuple(i.keep))
        for block in function.blocks
        for i in block.instrs
    ]
