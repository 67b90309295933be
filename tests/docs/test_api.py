"""docs/reference/api.md names the whole public surface and no more, with the right signatures."""

import inspect
import re

import networkx
import pytest

import gass
from gass import bulk, plugin, tile
from tests.support.markdown import ROOT, page

SECTIONS = {
    title: re.findall(r"`(\w+)(\(.*?\))?`", "".join(re.findall(r"(?m)^\| (`.*?) \|", body)))
    for title, body in re.findall(r"(?m)^##+ (.*)\n((?:(?!#).*\n)*)", page("reference/api.md"))
}


@pytest.fixture(scope="module")
def owners():
    """The thing that each section describes."""
    found = {"gass": gass, "gass.plugin": plugin, "Builder": gass.Builder("sm_86")}

    @plugin.works_on("machine")
    def look(function, context):
        block, loops = function.blocks[0], plugin.Loops(function)
        reg = block.instrs[0].written()[0]
        found.update(Context=context, Function=function, Block=block, Instr=block.instrs[0])
        found.update(Operand=plugin.Imm(0), Reg=reg, Loops=loops, Loop=loops.loops[0])
        for name in ("Dominators", "Liveness", "Uniformity"):
            found[name] = getattr(plugin, name)(function)

    def strategy(region):
        found["Region"] = region
        return networkx.topological_sort(region.graph.to_networkx())

    pipeline = gass.Pipeline()
    pipeline.insert(look, before="schedule")
    pipeline.schedule_with(strategy)
    module = gass.compile(ROOT / "examples" / "plugins" / "kernel.ll", pipeline=pipeline)
    build = tile.Builder("copy")
    source, copy = (build.tensor(name, "f32", (16, 16)) for name in ("source", "copy"))
    loaded = build.load(source, (0, 0), (16, 16))
    build.store(copy, (0, 0), loaded)
    return found | {
        "gass.tile": tile,
        "tile.Builder": build,
        "tile.Tile": loaded,
        "tile.Program": build.finish(),
        "tile.Options": tile.Options(),
        "tile.Kernel": tile.compile(build.finish()),
        "gass.bulk": bulk,
        "Graph": bulk.Graph("k"),
        "BulkModule": bulk.Graph("k").compile(),
        "Pipeline": pipeline,
        "Module": module,
        "Kernel": module.kernels["doubled_sums"],
    }


@pytest.mark.parametrize("module", [gass, plugin, bulk, tile])
def test_the_page_lists_all_public_names(module):
    assert sorted(name for name, _ in SECTIONS[module.__name__]) == sorted(module.__all__)


@pytest.mark.parametrize(
    "title",
    [
        *("Module", "Kernel", "Pipeline", "Builder", "Graph", "BulkModule"),
        *("tile.Builder", "tile.Tile", "tile.Options", "tile.Kernel"),
    ],
)
def test_the_page_lists_all_members_of_gasss_classes(title, owners):
    public = [name for name in dir(owners[title]) if not name.startswith("_")]
    assert sorted(name for name, _ in SECTIONS[title]) == public


@pytest.mark.parametrize("title", SECTIONS)
def test_what_the_page_lists_exists_as_shown(title, owners):
    assert SECTIONS[title]
    for name, parameters in SECTIONS[title]:
        member = getattr(owners[title], name)
        if parameters:
            assert parameters == bare_signature(member), name
        else:
            assert not inspect.isroutine(member), name


def bare_signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return str(bare).replace("mappingproxy({})", "{}")
