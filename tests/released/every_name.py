"""A plug-in that uses the IR as the released API reference shows it. Kernels keep their meaning."""

from gass import plugin

seen = set()


@plugin.works_on("generic")
def weaken_alignment(function, context):
    for instr in function.instrs():
        if "align" in instr.notes and instr.op == "store" and instr.notes["align"] >= 4:
            instr.notes = {**instr.notes, "align": 4, "mine": 7}
            assert dict(instr.notes)["mine"] == instr.notes.get("mine") == 7
            seen.add("notes")


@plugin.works_on("generic", "split-entry")
def split(function, context):
    entry, rest = function.blocks[0], function.new_block()
    for successor in entry.successors():
        for phi in successor.phis():
            phi.srcs = [rest if source is entry else source for source in phi.srcs]
    assert plugin.Dominators(function).parent[entry] is entry
    rest.instrs.append(entry.instrs.pop())
    entry.instrs.append(plugin.Instr("jump", srcs=[rest]))
    function.blocks.insert(1, rest)
    assert function.predecessors()[rest] == [entry]
    assert plugin.Dominators(function).dominates(rest, function.blocks[-1])
    seen.add("blocks")


@plugin.works_on("machine")
class MoveStoredValues:
    def run(self, function, context):
        assert context.target.name.startswith(f"sm_{context.target.sm}") and context.opt == 2
        for block in function.blocks:
            for store in [instr for instr in block.instrs if instr.op == "STG"]:
                at = 3  # the data, after the address
                value, moved = store.srcs[at], function.new_reg("R")
                move = plugin.Instr("IADD3", defs=[], srcs=[value, plugin.Imm(0), plugin.RZ])
                move.op, move.srcs = "MOV", [value]
                move.defs.append(moved)
                assert plugin.encodable(move, context) and "MOV" in plugin.print_instr(move)
                assert moved not in function.definitions()
                block.instrs.insert(block.instrs.index(store), move)
                store.srcs[at] = moved
                assert function.definitions()[moved] is move and moved in store.read()
                assert (moved.kind, moved.virtual, list(move.written())) == ("R", True, [moved])
                assert moved not in plugin.Liveness(function).live_in[block]
                assert not plugin.Uniformity(function).is_uniform(moved)
                plugin.replace_uses(function, {moved: value})
                assert store.srcs[at] is value
                store.srcs[at] = moved
                seen.add("operands")
        for loop in plugin.Loops(function, plugin.Dominators(function)).loops:
            assert loop.depth == 1 and loop.parent is None and not loop.children
            assert all(loop.header in latch.successors() for latch in loop.latches)
            seen.add("loops")


@plugin.works_on("physical")
def idle_at_first(function, context):
    idle = plugin.Instr("NOP", control=plugin.Control(stall=3))
    function.blocks[0].instrs.insert(0, idle)
    assert "NOP <stall=3>" in plugin.print_function(function)
    seen.add("control")


@plugin.works_on("llvm")
def rename_sum(module, context):
    seen.add("llvm")
    return str(module).replace("%sum", "%total")


def register(pipeline):
    pipeline.insert(rename_sum, before="optimise-llvm")
    pipeline.insert(weaken_alignment, before="select")
    pipeline.insert(split, after="legalise")
    pipeline.insert(MoveStoredValues, before="reconverge")
    pipeline.insert(idle_at_first, before="assign-control")
    pipeline.insert(pipeline.remove("vectorise"), before="fold-addresses")
    pipeline.remove("unroll-loops")
    pipeline.replace("if-convert", "speculate")
