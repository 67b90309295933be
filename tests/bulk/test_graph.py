"""Graphs compute what NumPy does, pass the verifier, and refuse bad arrays by their index."""

import runpy

import numpy as np
import pytest

import gass
from benchmarks.networks import KERNEL, Network
from gass.bulk import Graph, allocate
from gass.cubin.reader import read_cubin
from gass.cubin.writer import write_cubin
from gass.isa.codec import codec_for
from gass.isa.target import TARGETS
from gass.runtime.gpu import local_target
from gass.verify import verify
from tests.support.graphs import APPROXIMATE, EXACT, THREADS, RandomGraph
from tests.support.markdown import ROOT, code_blocks, page
from tools.support.nvidia import run_tool

ARCHS = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90"]


def run(module, args, grid=1, block=THREADS, device="sim"):
    assert verify(read_cubin(bytes(module.cubin))) == []
    gass.launch(module, module.name, grid, block, args, device=device)


def assert_matches(random, module, device="sim"):
    buffer, expected = random.buffers()
    run(module, [buffer], device=device)
    np.testing.assert_array_equal(buffer, expected)


def instructions(module):
    code = read_cubin(bytes(module.cubin)).kernels[module.name].code
    return codec_for(TARGETS[module.arch]).decode_all(code)[: module.instructions]


def per_thread():
    """A graph, and the address of each thread's element of its one buffer."""
    graph = Graph("k")
    base = graph.parameter("pointer")
    return graph, graph.add("index.s32", base, graph.add("tid.x"), graph.constant(4))


@pytest.mark.parametrize(
    ("arch", "window", "limit"),
    [*((arch, *rest) for arch in ARCHS for rest in [(3, None), (60, 24)]), ("sm_90", 1000, None)],
)
def test_random_graphs_match_numpy(arch, window, limit):
    size = 2500 if window == 1000 else 800
    random = RandomGraph([ARCHS.index(arch), window], size, window, stride=1 + size // 1000)
    module = random.graph.compile(arch, max_registers=limit)
    assert module.registers <= (limit or 255)
    assert bool(module.spill_bytes) == (window > 3)
    assert_matches(random, module)


def test_the_random_graphs_spill_every_kind_of_value():
    module = RandomGraph(0, 800, 60).graph.compile(max_registers=24)
    code = instructions(module)
    assert {"STL", "STL.64", "LDL", "LDL.64"} <= {instr.name for instr in code}
    assert any(instr.op == "SEL" and instr.defs[0].index == 0 for instr in code)


def test_every_operation_has_an_oracle():
    rest = {name.partition(".")[0] for name in set(Graph.codes) - set(EXACT) - set(APPROXIMATE)}
    assert rest == {"tid", "ntid", "ctaid", "nctaid", "index", "load", "store"}


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_chunks_join_without_hazards(arch, monkeypatch):
    monkeypatch.setattr(allocate, "CHUNK", 75)
    random = RandomGraph(7, 800, 60)
    assert_matches(random, random.graph.compile(arch, max_registers=32))


@pytest.mark.parametrize("arch", ARCHS)
def test_nvdisasm_reads_the_cubin(arch):
    module = RandomGraph(1, 600, 60, stride=1).graph.compile(arch, max_registers=32)
    cubin = bytes(module.cubin)
    assert write_cubin(read_cubin(cubin)) == cubin  # it is the file that the ordinary writer makes
    listing = run_tool("nvdisasm", cubin, "-c")
    assert "INVALID" not in listing and "???" not in listing
    assert listing.count(" ;") >= module.instructions


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_approximate_functions(arch):
    graph, at = per_thread()
    x = graph.add("load.f32", at, graph.constant(0))
    results = graph.add([Graph.codes[name] for name in APPROXIMATE], x)
    graph.add("store.f32", at, graph.constant(4 * THREADS * np.arange(len(results))), results)
    inputs = np.linspace(0.1, 7, THREADS, dtype=np.float32)
    buffer = np.tile(inputs, (len(results), 1))
    run(graph.compile(arch), [buffer])
    for row, (name, function) in zip(buffer, APPROXIMATE.items()):
        error = 2.0**-11 if name == "tanh.f32" else 2.0**-20
        np.testing.assert_allclose(row, function(inputs.astype(float)), rtol=error, atol=2.0**-22)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_parameters_and_indices(arch):
    graph = Graph("k")
    number, out, real = (graph.parameter(kind) for kind in ("i32", "pointer", "f32"))
    names = [f"{name}.{axis}" for name in ("tid", "ctaid", "ntid", "nctaid") for axis in "xyz"]
    values = [*map(graph.add, names), number, graph.add("bitcast.i32", real)]
    place = graph.constant(0)
    for at in (5, 4, 3, 2, 1, 0):
        place = graph.add("mad.i32", place, values[at + 6], values[at])
    row = graph.add("index.u32", out, place, graph.constant(4 * len(values)))
    graph.add("store.i32", row, graph.constant(4 * np.arange(len(values))), values)

    block, grid = (4, 3, 2), (2, 1, 3)
    buffer = np.zeros((144, len(values)), np.int32)
    run(graph.compile(arch), [np.int32(-9), buffer, np.float32(1)], grid, block)
    indices = np.ndindex(*(*block, *grid)[::-1])
    assert buffer.tolist() == [[*at[::-1], *block, *grid, -9, 0x3F800000] for at in indices]


def test_dead_operations_vanish():
    graph, at = per_thread()
    graph.add("store.f32", at, graph.constant(0), graph.constant(1.0))
    before = bytes(graph.compile().cubin)
    unused = graph.add("load.f32", at, graph.constant(np.arange(0, 400, 4)))
    graph.add("ex2.f32", graph.add("mul.f32", unused, unused))
    assert bytes(graph.compile().cubin) == before


def test_an_empty_graph_only_exits():
    module = Graph("k").compile("sm_75")
    run(module, [])
    assert [instr.op for instr in instructions(module)] == ["EXIT"]


def test_the_furthest_use_is_spilled():
    """On a cycle, evicting the least recently used value would reload at every step."""
    graph, at = per_thread()
    values = graph.add("load.f32", at, graph.constant(4 * np.arange(240)))
    total = values[0]
    for value in np.tile(values, 5):
        total = graph.add("add.f32", total, value)
    graph.add("store.f32", at, graph.constant(0), total)
    assert 0 < sum(instr.op == "LDL" for instr in instructions(graph.compile())) < 5 * 30


@pytest.mark.parametrize(("live", "most"), [(40, 64), (100, 128), (230, 255)])
def test_values_that_fit_cost_neither_spills_nor_large_blocks(live, most):
    graph, at = per_thread()
    offsets = graph.constant(4 * np.arange(live))
    graph.add("store.f32", at, offsets[::-1], graph.add("load.f32", at, offsets))
    module = graph.compile()
    assert module.registers <= most and module.spill_bytes == 0


def test_reloads_come_well_before_their_uses():
    code = instructions(Network(8000, 250).graph().compile("sm_90"))
    loaded, distances = {}, []
    for at, instr in enumerate(code):
        distances += [at - loaded.pop(reg) for reg in instr.read() if reg in loaded]
        if instr.op == "LDL":
            loaded[instr.defs[0]] = at
    assert len(distances) > 100 and np.median(distances) > 16


def test_weights_change_in_place():
    def build(weights):
        graph, at = per_thread()
        held = graph.constant(weights)
        x = graph.add("load.f32", at, graph.constant(0))
        for name in ("add.f32", "sub.f32", "mul.f32", "max.f32"):  # as immediates, and in registers
            x = graph.add(name, graph.add(name, held[0], x), held[1])
        x = graph.add("fma.f32", held[2], held[3], graph.add("fma.f32", x, x, held[3]))
        x = graph.add("select.f32", graph.add("lt.f32", held[4], x), x, held[5])
        graph.add("store.f32", at, graph.constant(0), x)
        return graph.compile("sm_90"), held

    old, new = np.zeros(7, np.float32), np.float32([1.5, -2, 3, 0, 5, 6, 7])
    module, held = build(old)
    view, changed = module.cubin, new != 0
    module.set_weights(held[changed], new[changed])
    assert bytes(view) == bytes(build(new)[0].cubin) != bytes(build(old)[0].cubin)
    for constants, values, message in [
        ([held[0], 0], 1.0, "operation 0 is not an f32 constant"),
        (-1, 1.0, "operation -1 is not"),
        (10**6, 1.0, "operation 1000000 is not"),
        (held, [1.0, 2.0], r"\(2,\) values for \(7,\) constants"),
        (0.5, 1.0, "by their indices"),
    ]:
        with pytest.raises(gass.CompileError, match=message):
            module.set_weights(constants, values)
    assert bytes(view) == bytes(build(new)[0].cubin)


# In the graph of the test below, 0 is a pointer, 1 an f32, and 2 to 4 are the i32s 0, 2 and 2**23.
FAULTS = [
    (("add.f32", 1, [1, 5, 7]), r"operation 7 \(add.f32\): source 1 is not an earlier"),
    (("neg.f32", -1), "operation 5 .* not an earlier"),
    (("neg.f32", 2**32 + 1), "operation 5 .* not an earlier"),
    (("add.f32", [1, 2], 1), "operation 6 .* source 0 is i32, not f32"),
    (("select.f32", 1, 1, 1), "is f32, not pred"),
    (("load.f32", 0, [2, 3]), "operation 6 .* a multiple of 4"),
    (("load.f32", 0, 4), "operation 5 .* to 8388604"),
    (("load.f32", 0, 1), "must be an i32 constant"),
    (([Graph.codes["store.f32"], Graph.codes["neg.f32"]], [0, 5], 2, 1), "6 .* is a store, not"),
    (([Graph.codes["neg.f32"], Graph.codes["add.f32"]], 1), "operation 6 .* source 1 is missing"),
    (([Graph.codes["neg.f32"], 255], 1), "operation 6: the code 255 is unknown"),
    (([0], 1), "the code 0 is unknown"),
    (("spill.word", 2, 2), "'spill.word' is unknown"),
    (("add.f32", 1), "takes 2 sources, not 1"),
    (("add.f32", 1, 0.5), "use Graph.constant"),
    (("add.f32", [1, 1], [1, 1, 1]), "cannot be broadcast"),
]


@pytest.mark.parametrize(("arguments", "message"), FAULTS)
def test_bad_arrays_are_refused(arguments, message):
    graph = Graph("k")
    graph.parameter("pointer"), graph.parameter("f32"), graph.constant([0, 2, 2**23])
    with pytest.raises(gass.CompileError, match=message):
        graph.add(*arguments)
    assert len(graph) == 5


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda graph: Graph("two words"), "cannot be a kernel's name"),
        (lambda graph: graph.parameter("f64"), "not 'f64'"),
        (lambda graph: graph.constant([1, 2**32]), "operation 1: 4294967296 is not an i32"),
        (lambda graph: graph.constant(True), "floats or integers"),
        (lambda graph: graph.compile("sm_50"), "unknown architecture"),
        (lambda graph: graph.compile(max_registers=8), "24 or more"),
    ],
)
def test_other_mistakes(mistake, message):
    with pytest.raises(gass.CompileError, match=message):
        mistake(Graph("k"))


def test_too_many_live_values_are_an_error():
    graph, at = per_thread()
    offsets = graph.constant(4 * np.arange(140_000))
    graph.add("store.f32", at, offsets, graph.add("load.f32", at, offsets))
    with pytest.raises(gass.CompileError, match="more than the 524288 bytes of local memory"):
        graph.compile()


@pytest.mark.parametrize("device", ["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_example(device, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", local_target().name] if device == "gpu" else [""])
    runpy.run_path(str(ROOT / "examples" / "sparse_network.py"), run_name="__main__")
    assert capsys.readouterr().out.count("samples match NumPy") == 2


def test_the_page_runs_and_names_every_operation():
    names = {}
    for language, text in code_blocks("guide/bulk.md"):
        if language == "python":
            exec(text, names)
    np.testing.assert_array_equal(names["y"], np.maximum(names["x"] * np.float32([4, 5, 6]), 0))
    assert [name for name in Graph.codes if f"`{name}`" not in page("guide/bulk.md")] == []


@pytest.mark.gpu
@pytest.mark.parametrize(("window", "limit"), [(3, None), (60, 24), (1000, None)])
def test_random_graphs_on_the_gpu(window, limit):
    random = RandomGraph(window, 5000, window, stride=1)
    assert_matches(random, random.graph.compile(local_target().name, max_registers=limit), "gpu")


@pytest.mark.gpu
def test_ten_million_operations_on_the_gpu(monkeypatch):
    """nvdisasm would take a quarter of an hour to screen it, so it screens a smaller sibling."""

    def check(network):
        grid, block, (x, y) = network.launch(512)
        module = network.graph().compile(local_target().name)
        gass.launch(module, KERNEL, grid, block, [x, y], device="gpu")
        np.testing.assert_array_equal(y[::37], network.evaluate(x[::37]))

    check(Network(160_000, 5000))
    monkeypatch.undo()
    check(Network(10_000_000, 5000))
