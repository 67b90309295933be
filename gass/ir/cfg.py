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

    def __init__(self, entry: Node, successors: Callable[[Node], Sequence[Node]]) -> None:
        self.order = reverse_postorder(entry, successors)
        self.rank = {node: at for at, node in enumerate(self.order)}
        self.predecessors: dict[Node, list[Node]] = {node: [] for node in self.order}
        for node in self.order:
            for successor in successors(node):
                self.predecessors[successor].append(node)

        self.parent: dict[Node, Node] = {entry: entry}
        """Each node's immediate dominator. The entry's is itself."""
        changed = True
        while changed:
            changed = False
            for node in self.order[1:]:
                # Latest first: a long chain of predecessors is then climbed only once.
                reached = (p for p in reversed(self.predecessors[node]) if p in self.parent)
                parent = self.common(reached)
                changed |= self.parent.get(node) != parent
                self.parent[node] = parent

        self.children: dict[Node, list[Node]] = {node: [] for node in self.order}
        for node in self.order[1:]:
            self.children[self.parent[node]].append(node)
        self.preorder = reverse_postorder(entry, self.children.__getitem__)
        self.position = {node: at for at, node in enumerate(self.preorder)}
        """Each node's place in `preorder`."""
        self._last = dict(self.position)
        for node in reversed(self.preorder):
            parent = self.parent[node]
            self._last[parent] = max(self._last[parent], self._last[node])

    def dominates(self, a: Node, b: Node) -> bool:
        """Whether every path to `b` passes `a`. A node dominates itself."""
        return self.position[a] <= self.position[b] <= self._last[a]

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

    def frontiers(self) -> dict[Node, list[Node]]:
        """For each node, the joins at which its dominance ends."""
        frontiers: dict[Node, list[Node]] = {node: [] for node in self.order}
        for join, predecessors in self.predecessors.items():
            for node in predecessors:
                while node != self.parent[join] and frontiers[node][-1:] != [join]:
                    frontiers[node].append(join)
                    node = self.parent[node]
        return frontiers
