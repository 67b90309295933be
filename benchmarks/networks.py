"""One family of huge kernels, as arrays, as PTX and as LLVM IR: layers of sparse neurons.

A neuron multiplies `FAN_IN` values of the layer before by constants, sums them, and clamps the sum.
Nearly twice `width` values are live at once. A thread has a row of inputs and a row of outputs.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

import numpy as np

from gass.bulk import Graph
from gass.bulk.jit import Array

FAN_IN: Final = 15
NEURON: Final = FAN_IN + 1
"""Operations: a product, the fused additions, and a maximum."""
KERNEL: Final = "network"
FLOOR: Final = -0.5
_BATCH_NEURONS: Final = 1 << 14
_BLOCK: Final = 256


def _fma(a: Array, b: Array, c: Array) -> Array:
    """A product of floats is exact as a double. The sum is rounded to odd, and then to a float."""
    product = a.astype(np.float64) * b
    total = product + c
    kept = total - product
    lost = (product - (total - kept)) + (c - kept)
    is_even = total.view(np.int64) & 1 == 0
    odd = np.where(is_even & (lost != 0), np.nextafter(total, np.copysign(np.inf, lost)), total)
    return odd.astype(np.float32)


class Network:
    """Neurons are numbered on from the inputs. `picks` says which earlier ones each reads."""

    def __init__(self, operations: int, width: int, seed: int = 0) -> None:
        random = np.random.default_rng(seed)
        self.width, self.neurons = width, max(1, round(operations / NEURON / width)) * width
        self.operations = self.neurons * NEURON
        number = np.arange(self.neurons, dtype=np.int32)
        self.picks = random.integers(width, size=(self.neurons, FAN_IN), dtype=np.int32)
        self.picks[:, 0] = number % width  # so that no neuron is dead
        self.picks += (number // width * width)[:, None]
        self.weights = random.standard_normal((self.neurons, FAN_IN), np.float32)
        self.weights *= np.float32(1.2 / FAN_IN**0.5)

    def evaluate(self, inputs: Array) -> Array:
        """Rounding as the kernel does, since errors double every ten layers or so."""
        layer = inputs.astype(np.float32)
        for start in range(0, self.neurons, self.width):
            rows = slice(start, start + self.width)
            terms = zip((self.picks[rows] - start).T, self.weights[rows].T)
            sums = np.full_like(layer, -0.0)
            for picks, weights in terms:
                sums = _fma(layer[:, picks], weights, sums)
            layer = np.maximum(sums, np.float32(FLOOR))
        return layer

    def launch(self, threads: int) -> tuple[int, int, list[Array]]:
        """The grid, the block, and random inputs with room for the outputs."""
        inputs = np.random.default_rng(1).standard_normal((threads, self.width), np.float32)
        return threads // _BLOCK, _BLOCK, [inputs, np.zeros_like(inputs)]

    def graph(self) -> Graph:
        graph, width = Graph(KERNEL), self.width
        pointers = [graph.parameter("pointer"), graph.parameter("pointer")]
        thread = graph.add("mad.i32", *(graph.add(n) for n in ("ctaid.x", "ntid.x", "tid.x")))
        inputs, outputs = graph.add("index.u32", pointers, thread, graph.constant(4 * width))
        offsets, floor = graph.constant(4 * np.arange(width)), graph.constant(FLOOR)
        values = np.empty(width + self.neurons, np.int32)
        values[:width] = graph.add("load.f32", inputs, offsets)
        codes = [Graph.codes[name] for name in ("mul.f32", *["fma.f32"] * (FAN_IN - 1), "max.f32")]
        for start in range(0, self.neurons, _BATCH_NEURONS):
            picks = self.picks[start : start + _BATCH_NEURONS]
            weights = graph.constant(self.weights[start : start + len(picks)])
            own = len(graph) + np.arange(len(picks) * NEURON, dtype=np.int32).reshape(-1, NEURON)
            values[width + start :][: len(picks)] = own[:, -1]
            a, b = own - 1, np.full_like(own, floor)
            a[:, :-1], b[:, :-1] = values[picks], weights
            graph.add(codes, a, b, own - 1)
        graph.add("store.f32", outputs, offsets, values[-width:])
        return graph

    def _terms(self, weights: Array) -> Iterator[tuple[int, list[tuple[int, int]]]]:
        """Each neuron's first value and its (source, weight) pairs. Values go by their order."""
        width = self.width
        sources = np.where(
            self.picks < width, self.picks, (self.picks - width + 1) * NEURON + width - 1
        )
        for neuron, terms in enumerate(zip(sources.tolist(), weights.tolist())):
            yield width + neuron * NEURON, list(zip(*terms))

    def _results(self) -> Iterator[tuple[int, int]]:
        last = self.width + self.operations - 1
        return enumerate(range(last - (self.width - 1) * NEURON, last + 1, NEURON))

    def ptx(self) -> str:
        lines = [
            ".version 8.0\n.target sm_75\n.address_size 64",
            f".visible .entry {KERNEL}(.param .u64 inputs, .param .u64 outputs)\n{{",
            f".reg .f32 %f<{self.width + self.operations}>;\n.reg .b32 %r<4>;\n.reg .b64 %rd<7>;",
            "mov.u32 %r0, %ctaid.x;\nmov.u32 %r1, %ntid.x;\nmov.u32 %r2, %tid.x;",
            f"mad.lo.s32 %r3, %r0, %r1, %r2;\nmul.wide.u32 %rd0, %r3, {4 * self.width};",
            "ld.param.u64 %rd1, [inputs];\ncvta.to.global.u64 %rd2, %rd1;",
            "ld.param.u64 %rd3, [outputs];\ncvta.to.global.u64 %rd4, %rd3;",
            "add.s64 %rd5, %rd2, %rd0;\nadd.s64 %rd6, %rd4, %rd0;",
            *(f"ld.global.f32 %f{at}, [%rd5+{4 * at}];" for at in range(self.width)),
        ]
        floor = np.float32(FLOOR).view(np.uint32)
        for first, ((source, weight), *rest) in self._terms(self.weights.view(np.uint32)):
            lines.append(f"mul.rn.f32 %f{first}, %f{source}, 0f{weight:08X};")
            for at, (source, weight) in enumerate(rest, first):
                lines.append(f"fma.rn.f32 %f{at + 1}, %f{source}, 0f{weight:08X}, %f{at};")
            lines.append(f"max.f32 %f{first + FAN_IN}, %f{first + FAN_IN - 1}, 0f{floor:08X};")
        lines += [f"st.global.f32 [%rd6+{4 * at}], %f{value};" for at, value in self._results()]
        return "\n".join([*lines, "ret;\n}\n"])

    def llvm(self) -> str:
        lines = [
            "declare float @llvm.fma.f32(float, float, float)",
            "declare float @llvm.maxnum.f32(float, float)",
            f"define ptx_kernel void @{KERNEL}(ptr %inputs, ptr %outputs) {{",
            *(
                f"%{n} = call i32 @llvm.nvvm.read.ptx.sreg.{n}.x()"
                for n in ("ctaid", "ntid", "tid")
            ),
            "%before = mul i32 %ctaid, %ntid\n%thread = add i32 %before, %tid",
            f"%wide = zext i32 %thread to i64\n%row = mul i64 %wide, {self.width}",
            "%in = getelementptr float, ptr %inputs, i64 %row",
            "%out = getelementptr float, ptr %outputs, i64 %row",
        ]
        for at in range(self.width):
            lines.append(f"%in{at} = getelementptr float, ptr %in, i64 {at}")
            lines.append(f"%v{at} = load float, ptr %in{at}, align 4")
        doubles = self.weights.astype(np.float64).view(np.uint64)
        for first, ((source, weight), *rest) in self._terms(doubles):
            lines.append(f"%v{first} = fmul float %v{source}, 0x{weight:016X}")
            for at, (source, weight) in enumerate(rest, first):
                terms = f"float %v{source}, float 0x{weight:016X}, float %v{at}"
                lines.append(f"%v{at + 1} = call float @llvm.fma.f32({terms})")
            terms = f"float %v{first + FAN_IN - 1}, float {FLOOR:e}"
            lines.append(f"%v{first + FAN_IN} = call float @llvm.maxnum.f32({terms})")
        for at, value in self._results():
            lines.append(f"%out{at} = getelementptr float, ptr %out, i64 {at}")
            lines.append(f"store float %v{value}, ptr %out{at}, align 4")
        return "\n".join([*lines, "ret void\n}\n"])
