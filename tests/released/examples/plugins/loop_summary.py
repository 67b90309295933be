"""An analysis: say, for each loop, how big it is, what it keeps live, and what holds it up."""

import networkx

from gass import plugin


@plugin.works_on("machine")
def loop_summary(function, context):
    liveness, uniformity = plugin.Liveness(function), plugin.Uniformity(function)
    for loop in plugin.Loops(function).loops:
        size = sum(len(block.instrs) - len(block.phis()) for block in loop.blocks)
        live = max(liveness.peak(block) for block in loop.blocks)
        graphs = [plugin.dependence_graph(block, context) for block in loop.blocks]
        chain = max(networkx.dag_longest_path_length(graph, "latency") for graph in graphs)
        ragged = any(uniformity.diverges(block) for block, _ in loop.exits())
        print(
            f"{function.name}, loop {loop.header.name}: {size} instructions, {live} registers, "
            f"a chain of {chain} cycles; lanes leave {'apart' if ragged else 'together'}"
        )


def register(pipeline):
    pipeline.insert(loop_summary, before="schedule")
