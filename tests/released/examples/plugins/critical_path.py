"""A scheduler: always issue the instruction with the longest chain of latencies behind it."""

import networkx


def critical_path(region):
    graph = region.graph.to_networkx()
    height = {}
    for node in reversed(list(networkx.topological_sort(graph))):
        chains = (edge["latency"] + height[after] for after, edge in graph[node].items())
        height[node] = max(chains, default=0)
    order = list(networkx.lexicographical_topological_sort(graph, key=lambda node: -height[node]))

    # This starts every load at once. Where their results would not fit, keep the given order.
    if max(region.pressures(order)["R"]) > region.limits["R"]:
        return networkx.lexicographical_topological_sort(graph)
    return order


def register(pipeline):
    pipeline.schedule_with(critical_path)
