"""A pruned network, from SciPy's sparse matrices to one kernel that holds its weights as code.

    python examples/sparse_network.py [ARCH]

Each thread runs one sample through every layer, so no activation ever goes to global memory. With
no argument, a small network runs in the simulator. Given your GPU's architecture, such as sm_90, a
large one runs there, and if CuPy is installed it is timed against cuSPARSE.
Needs `pip install 'gass[bulk]' scipy`.
"""

import sys
import time
from itertools import pairwise

import numpy as np
import scipy.sparse

import gass
from gass.bulk import Graph

BLOCK = 128


def pruned_layer(random, outputs, inputs, density):
    """A CSR matrix with only the largest weights left, and a bias for each row."""
    dense = random.standard_normal((outputs, inputs), np.float32)
    dense[abs(dense) < np.quantile(abs(dense), 1 - density)] = 0
    dense *= 0.6 / np.sqrt(inputs * density)
    return scipy.sparse.csr_array(dense), random.standard_normal(outputs, np.float32)


def add_layer(graph, inputs, matrix, bias):
    """Add relu(matrix @ inputs + bias) in one batch. Returns its values, and its weights.

    Each row is a chain: one fma for each of its weights, starting from the bias, and then a max.
    """
    weights, biases, zero = graph.constant(matrix.data), graph.constant(bias), graph.constant(0.0)
    rows = np.arange(len(bias))
    firsts, lasts = matrix.indptr[:-1] + rows, matrix.indptr[1:] + rows
    is_fma = np.ones(matrix.nnz + len(rows), bool)
    is_fma[lasts] = False

    so_far = len(graph) + np.arange(len(is_fma)) - 1  # the operation just before each
    so_far[firsts] = biases
    a, b = so_far.copy(), np.full_like(so_far, zero)
    a[is_fma], b[is_fma] = inputs[matrix.indices], weights
    codes = np.where(is_fma, Graph.codes["fma.f32"], Graph.codes["max.f32"])
    return graph.add(codes, a, b, so_far)[lasts], weights


def build(layers, batch):
    """A kernel from x[feature, sample] to y[feature, sample], and each layer's weights in it."""
    graph = Graph("network")
    pointers = [graph.parameter("pointer"), graph.parameter("pointer")]
    sample = graph.add("mad.i32", graph.add("ctaid.x"), graph.add("ntid.x"), graph.add("tid.x"))
    x, y = graph.add("index.u32", pointers, sample, graph.constant(4))
    row_bytes, no_offset = graph.constant(4 * batch), graph.constant(0)

    def access(operation, pointer, features, *values):
        """Each access comes straight after its address, so that few pointers are ever live."""
        numbers = graph.constant(np.arange(features))
        addresses = len(graph) + 2 * np.arange(features)
        steps = [(pointer, addresses), (numbers, no_offset), (row_bytes, *(values or [0]))]
        sources = [np.column_stack(np.broadcast_arrays(numbers, *pair)[1:]) for pair in steps]
        return graph.add([Graph.codes["index.u32"], Graph.codes[operation]], *sources)[:, 1]

    values, weights = access("load.f32", x, layers[0][0].shape[1]), []
    for matrix, bias in layers:
        values, held = add_layer(graph, values, matrix, bias)
        weights.append(held)
    access("store.f32", y, len(values), values)
    return graph, weights


def forward(layers, x, arrays=np):
    for matrix, bias in layers:
        x = arrays.maximum(matrix @ x + bias[:, None], 0)
    return x


def check(module, layers, x, device):
    expected = forward([(matrix.toarray(), bias) for matrix, bias in layers], x.astype(np.float64))
    y = np.empty(expected.shape, np.float32)
    gass.launch(module, "network", x.shape[1] // BLOCK, BLOCK, [x, y], device=device)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-4)
    print(f"{x.shape[1]} samples match NumPy ({device})")


def time_against_cusparse(module, layers, x):
    try:
        import cupy
        import cupyx.scipy.sparse
        from cupyx.profiler import benchmark
    except ImportError:
        print("install CuPy to time this against cuSPARSE")
        return
    kernel = cupy.cuda.Module()
    kernel.load(bytes(module.cubin))
    run = kernel.get_function("network")
    layers = [
        (cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(matrix)), cupy.asarray(bias))
        for matrix, bias in layers
    ]
    x, y = cupy.asarray(x), cupy.empty((len(layers[-1][1]), x.shape[1]), np.float32)
    for name, work in {
        "gass": lambda: run((x.shape[1] // BLOCK,), (BLOCK,), (x, y)),
        "cuSPARSE, with CuPy's bias and ReLU": lambda: forward(layers, x, cupy),
    }.items():
        print(f"{name}: {1e3 * np.median(benchmark(work, n_repeat=20).gpu_times):.3f} ms")


def main(arch=None):
    device, random = "gpu" if arch else "sim", np.random.default_rng(0)
    sizes, batch = ((784, 512, 256, 10), 1 << 16) if arch else ((96, 64, 32, 10), BLOCK)
    layers = [pruned_layer(random, n, m, density=0.1) for m, n in pairwise(sizes)]
    x = random.standard_normal((sizes[0], batch), np.float32)

    started = time.perf_counter()
    graph, weights = build(layers, batch)
    module = graph.compile(arch or "sm_86")
    print(f"compiled {module.instructions} instructions in {time.perf_counter() - started:.2f} s")
    check(module, layers, x, device)

    # Training has moved the weights. The pattern is the same, so the code can stay.
    for (matrix, _), held in zip(layers, weights):
        matrix.data *= random.uniform(0.5, 1.5, matrix.nnz).astype(np.float32)
        module.set_weights(held, matrix.data)
    check(module, layers, x, device)
    if arch:
        time_against_cusparse(module, layers, x)


if __name__ == "__main__":
    main(*sys.argv[1:2])
