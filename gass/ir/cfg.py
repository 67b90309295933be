"""Orders and dominance on graphs, for the validator and the analyses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

Node = TypeVar("Node")


def reverse_postorder(entry: Node, successors: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """The reachable nodes, each before its successors but for back edges. First choices lead."""
    order, seen = [], {entry}
    stack = [(entry, reversed(successors(entry)))]
    while stack:
        node, unvisited = stack[-1]
        for successor in unvisited:
            if successor not in seen:
                seen.add(successor)
                stack.append((successor, reversed(successors(successor))))
                break
        else:
            order.append(node)
            stack.pop()
    return order[::-1]


class DominatorTree(Generic[Node]):
    """Dominance among the nodes that `entry` reaches, by Cooper, Harvey and Kennedy's iteration."""

    def __init__(
        self,
        entry: Node,
        successors: Callable[[Node], Sequence[Node]],
        order: list[Node] | None = None,
    ) -> None:
        """`order` is the reverse postorder, if the caller has it."""
        self.order = order = order or reverse_postorder(entry, successors)
        self.rank = {node: at for at, node in enumerate(order)}
        self.predecessors: dict[Node, list[Node]] = {node: [] for node in order}
        sources: list[list[int]] = [[] for _ in order]
        for at, node in enumerate(order):
            for successor in successors(node):
                self.predecessors[successor].append(node)
                sources[self.rank[successor]].append(at)

        parents = _immediate_dominators(sources)
        self.parent = {node: order[parent] for node, parent in zip(order, parents)}
        """Each node's immediate dominator. The entry's is itself."""
        self.children: dict[Node, list[Node]] = {node: [] for node in order}
        for node in order[1:]:
            self.children[self.parent[node]].append(node)

        self.preorder: list[Node] = []
        pending = [entry]
        while pending:
            self.preorder.append(node := pending.pop())
            pending += self.children[node][::-1]
        self.position = {node: at for at, node in enumerate(self.preorder)}
        """Each node's place in `preorder`."""
        self._sizes = [1] * len(order)
        """By rank, how many nodes each dominates."""
        for at in range(len(order) - 1, 0, -1):
            self._sizes[parents[at]] += self._sizes[at]

    def dominates(self, a: Node, b: Node) -> bool:
        """Whether every path to `b` passes `a`. A node dominates itself."""
        return 0 <= self.position[b] - self.position[a] < self._sizes[self.rank[a]]

    def is_reducible(self) -> bool:
        """Whether every cycle has one entry."""
        return all(
            self.rank[source] < self.rank[node] or self.dominates(node, source)
            for node, sources in self.predecessors.items()
            for source in sources
        )

    def common(self, nodes: Iterable[Node]) -> Node:
        """The nearest node that dominates all of `nodes`."""
        rest = iter(nodes)
        a = next(rest)
        for b in rest:
            while a != b:
                if self.rank[a] > self.rank[b]:
                    a = self.parent[a]
                else:
                    b = self.parent[b]
        return a


def _immediate_dominators(predecessors: list[list[int]]) -> list[int]:
    """Nodes go by their rank in reverse postorder."""
    unknown = -1
    parents = [0] + [unknown] * (len(predecessors) - 1)
    nodes: Sequence[int] = range(1, len(predecessors))
    joins = [node for node in nodes if len(predecessors[node]) > 1]
    changed = True
    while changed:
        changed = False
        for node in nodes:
            parent = unknown
            # Latest first: a long chain of predecessors is then climbed only once.
            for other in reversed(predecessors[node]):
                if parents[other] == unknown:
                    continue
                while unknown != parent != other:
                    if parent > other:
                        parent = parents[parent]
                    else:
                        other = parents[other]
                parent = other
            if parents[node] != parent:
                parents[node], changed = parent, True
        nodes = joins  # only they can change again
    return parents
