"""Warp-specialised Hopper kernels in LLVM IR with inline PTX: a matmul and an attention.

Warp group 0 copies tiles into rings of shared memory, and the others multiply them. Every tile is
made of rows of 64 halves, swizzled over 128 bytes.
"""

from contextlib import contextmanager

import numpy as np

import gass
from gass.integers import ceil_div

MAP = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'
_WAIT = "{ .reg .pred p; L: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra L; }"
_TYPES = {"r": "i32", "l": "i64", "f": "float", "b": "i1"}
_HEADER = """target triple = "nvptx64-nvidia-cuda"
@smem = external addrspace(3) global [0 x i8], align 1024
"""


class Kernel:
    """Writes the text. Variables are stack slots, which LLVM turns into phis."""

    def __init__(self):
        self.slots, self.lines, self.count = [], [], 0
        self.tid = self.op("call i32 @llvm.nvvm.read.ptx.sreg.tid.x()")
        self.x, self.y = (self.op(f"call i32 @llvm.nvvm.read.ptx.sreg.ctaid.{a}()") for a in "xy")
        self.shared = self.op("ptrtoint ptr addrspace(3) @smem to i32")
        shuffle = "shfl.sync.idx.b32 $0, $1, 0, 31, -1;"
        (self.group,) = self.asm(shuffle, "=r,r", self.int("lshr", self.tid, 7))

    def text(self, params, threads):
        body = "\n  ".join([*self.slots, *self.lines, "ret void"])
        bounds = f'"nvvm.reqntid"="{threads}" "nvvm.minctasm"="1"'
        return f"{_HEADER}define ptx_kernel void @k({params}) {bounds} {{\n  {body}\n}}\n"

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def op(self, text):
        self.lines.append(f"%{(name := self.name())} = {text}")
        return f"%{name}"

    def int(self, op, a, b):
        return self.op(f"{op} i32 {a}, {b}")

    def float(self, op, a, b):
        return self.op(f"{op} float {a}, {b}")

    def call(self, name, *args):
        return self.op(f"call float @llvm.{name}({', '.join(f'float {a}' for a in args)})")

    def at(self, base, index, stride):
        return self.int("add", base, self.int("mul", index, stride))

    def asm(self, text, constraints="", *args):
        codes = [code for code in constraints.split(",") if code]
        outputs = [_TYPES[code[1]] for code in codes if code[0] == "="]
        inputs = [outputs[int(c)] if c.isdigit() else _TYPES[c] for c in codes[len(outputs) :]]
        kind = outputs[0] if len(outputs) == 1 else f"{{{', '.join(outputs)}}}"
        listed = ", ".join(f"{type_} {arg}" for type_, arg in zip(inputs, args, strict=True))
        call = f'asm sideeffect "{text}", "{",".join([*codes, "~{memory}"])}"({listed})'
        if not outputs:
            return self.lines.append(f"call void {call}")
        result = self.op(f"call {kind} {call}")
        if len(outputs) == 1:
            return [result]
        return [self.op(f"extractvalue {kind} {result}, {at}") for at in range(len(outputs))]

    def variables(self, kind, values):
        slots = [(kind, f"%{self.name()}") for _ in values]
        self.slots += [f"{slot} = alloca {kind}" for _, slot in slots]
        self.set(slots, values)
        return slots

    def get(self, slots):
        return [self.op(f"load {kind}, ptr {slot}") for kind, slot in slots]

    def set(self, slots, values):
        self.lines += [f"store {k} {v}, ptr {slot}" for (k, slot), v in zip(slots, values)]

    @contextmanager
    def when(self, test, leaves=False):
        then, done = self.name(), self.name()
        self.lines += [f"br i1 {test}, label %{then}, label %{done}", f"{then}:"]
        yield
        self.lines += ["ret void" if leaves else f"br label %{done}", f"{done}:"]

    @contextmanager
    def loop(self, start, end):
        slot, head, body, done = self.variables("i32", [start]), *(self.name() for _ in range(3))
        self.lines += [f"br label %{head}", f"{head}:"]
        (index,) = self.get(slot)
        more = self.int("icmp slt", index, end)
        self.lines += [f"br i1 {more}, label %{body}, label %{done}", f"{body}:"]
        yield index
        self.set(slot, [self.int("add nsw", index, 1)])
        self.lines += [f"br label %{head}", f"{done}:"]

    def elected(self):
        return self.when(*self.asm("elect.sync _|$0, -1;", "=b"))

    def initialise(self, barriers):
        with self.when(self.int("icmp eq", self.tid, 0)):
            for address, count in barriers:
                self.asm(f"mbarrier.init.shared::cta.b64 [$0], {count};", "r", address)
            self.asm("fence.mbarrier_init.release.cluster;")
        self.asm("bar.sync 0;")

    def wait(self, barrier, parity):
        self.asm(_WAIT, "r,r", barrier, parity)

    def expect(self, barrier, size):
        self.asm(f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {size};", "r", barrier)

    def load(self, to, name, barrier, *place):
        coordinates = ", ".join(f"${3 + at}" for at in range(len(place)))
        self.asm(
            f"cp.async.bulk.tensor.{len(place)}d.shared::cluster.global"
            f".mbarrier::complete_tx::bytes [$0], [$1, {{{coordinates}}}], [$2];",
            "r,l,r" + ",r" * len(place),
            *(to, self.op(f"ptrtoint ptr {name} to i64"), barrier, *place),
        )

    def store(self, name, origin, *place):
        coordinates = ", ".join(f"${2 + at}" for at in range(len(place)))
        self.asm(
            f"cp.async.bulk.tensor.{len(place)}d.global.shared::cta.bulk_group"
            f" [$0, {{{coordinates}}}], [$1];",
            "l,r" + ",r" * len(place),
            *(self.op(f"ptrtoint ptr {name} to i64"), origin, *place),
        )

    def descriptor(self, address, offset, leading=16):
        low = self.int("lshr", self.int("and", address, 0x3FFFF), 4)
        fields = 1 << 62 | 1024 >> 4 << 32 | leading >> 4 << 16 | offset >> 4
        return self.op(f"add i64 {self.op(f'zext i32 {low} to i64')}, {fields}")

    def multiply(self, sums, a, b, adds=True, transposed=False):
        count, in_registers = len(sums), isinstance(a, list)
        places = [f"${at}" for at in range(2 * count + 5)]
        first, after = 2 * count, 2 * count + (4 if in_registers else 1)
        left = f"{{{', '.join(places[first:after])}}}" if in_registers else places[first]
        flags = f"{int(adds)}, 1, 1, {'' if in_registers else '0, '}{int(transposed)}"
        return self.asm(
            f"wgmma.mma_async.sync.aligned.m64n{2 * count}k16.f32.f16.f16"
            f" {{{', '.join(places[:count])}}}, {left}, {places[after]}, {flags};",
            ",".join(
                ["=f"] * count + [*map(str, range(count))] + [*("rrrrl" if in_registers else "ll")]
            ),
            *(*sums, *(a if in_registers else [a]), b),
        )

    def wgmma(self, what, count=""):
        self.asm(f"wgmma.{what}.sync.aligned {count};")

    def halves(self, values):
        convert = 'call i32 asm "cvt.rn.f16x2.f32 $0, $1, $2;", "=r,f,f"'
        pairs = zip(values[::2], values[1::2])
        return [self.op(f"{convert}(float {high}, float {low})") for low, high in pairs]

    def write_out(self, values, staging, name, column, row, barrier):
        """Store a warp group's 64 rows, by way of stmatrix and one tensor copy for 64 columns."""
        words, lane = self.halves(values), self.int("and", self.tid, 31)
        line = self.int(
            "or", self.int("lshr", self.int("and", self.tid, 96), 1), self.int("and", lane, 15)
        )
        for step in range(len(words) // 4):
            chunk = self.int("add", self.int("lshr", lane, 4), step % 4 * 2)
            start = self.at(self.int("add", staging, step // 4 * 8192), line, 128)
            address = self.at(start, self.int("xor", chunk, self.int("and", lane, 7)), 16)
            text = "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], {$1, $2, $3, $4};"
            self.asm(text, "r,r,r,r,r", address, *words[4 * step : 4 * step + 4])
        self.asm("fence.proxy.async.shared::cta;")
        self.asm("bar.sync $0, 128;", "r", barrier)
        with self.when(self.int("icmp eq", self.int("and", self.tid, 127), 0)):
            for part in range(len(words) // 16):
                origin = self.int("add", staging, part * 8192)
                self.store(name, origin, self.int("add", column, 64 * part), row)
            self.asm("cp.async.bulk.commit_group;")
            self.asm("cp.async.bulk.wait_group.read 0;")


def round_trip(rank, size, waits=True):
    """One warp loads a box of `size` bytes, writes out shared memory, and stores the box."""
    k, corner = Kernel(), [f"%x{axis}" for axis in range(rank)]
    barrier = k.int("add", k.shared, size)
    k.initialise([(barrier, 1)])
    with k.elected():
        k.asm("prefetch.tensormap [$0];", "l", k.op("ptrtoint ptr %b to i64"))
        k.expect(barrier, size)
        k.load(k.shared, "%a", barrier, *corner)
    if waits:
        k.wait(barrier, 0)
    with k.loop(0, size // 128) as step:
        offset = k.at(k.int("mul", k.tid, 4), step, 128)
        (word,) = k.asm("ld.shared.b32 $0, [$1];", "=r,r", k.int("add", k.shared, offset))
        k.set([("i32", k.op(f"getelementptr i8, ptr %seen, i32 {offset}"))], [word])
    with k.elected():
        k.store("%b", k.shared, *corner)
        k.asm("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")
    return k.text(f"{MAP} %a, {MAP} %b, ptr %seen, {', '.join(f'i32 {x}' for x in corner)}", 32)


class Ring:
    """Stages of a buffer, each with a barrier that says "full" and one that says "empty"."""

    def __init__(self, k, start, size, stages, barriers):
        self.k, self.size, self.stages = k, size, stages
        self.start, self.barriers = (k.int("add", k.shared, at) for at in (start, barriers))

    def counts(self, readers):
        addresses = [self.k.int("add", self.barriers, 8 * at) for at in range(2 * self.stages)]
        return [*zip(addresses, [1] * self.stages + [readers] * self.stages)]

    def _slot(self, step):
        k, stage = self.k, self.k.int("urem", step, self.stages)
        full = k.at(self.barriers, stage, 8)
        parity = k.int("and", k.int("udiv", step, self.stages), 1)
        return k.at(self.start, stage, self.size), full, k.int("add", full, 8 * self.stages), parity

    @contextmanager
    def fill(self, step):
        tile, full, empty, parity = self._slot(step)
        self.k.wait(empty, self.k.int("xor", parity, 1))
        with self.k.elected():
            self.k.expect(full, self.size)
            yield tile, full

    def take(self, step):
        tile, full, _, parity = self._slot(step)
        self.k.wait(full, parity)
        return tile

    def release(self, step):
        empty = self._slot(step)[2]
        with self.k.elected():
            self.k.asm("mbarrier.arrive.shared::cta.b64 _, [$0];", "r", empty)


@contextmanager
def _producer(k, registers):
    with k.when(k.int("icmp eq", k.group, 0), leaves=True):
        k.asm(f"setmaxnreg.dec.sync.aligned.u32 {registers[0]};")
        with k.when(*k.asm("vote.sync.all.pred $0, $1, -1;", "=b,b", k.int("icmp ult", k.tid, 32))):
            yield
    k.asm(f"setmaxnreg.inc.sync.aligned.u32 {registers[1]};")


def matmul(consumers=2, width=256, stages=4, registers=(24, 240), in_flight=1):
    """C = A B^T, in tiles of 64 rows for each consumer. Gives the text and its shared bytes."""
    k, a_bytes = Kernel(), consumers * 8192
    size = a_bytes + width * 128
    ring = Ring(k, 0, size, stages, stages * size)
    k.initialise(ring.counts(4 * consumers))
    row, column = k.int("mul", k.y, 64 * consumers), k.int("mul", k.x, width)
    with _producer(k, registers), k.loop(0, "%steps") as step, ring.fill(step) as (tile, full):
        k.load(tile, "%a", full, k.int("mul", step, 64), row)
        k.load(k.int("add", tile, a_bytes), "%b", full, k.int("mul", step, 64), column)

    me, sums = k.int("sub", k.group, 1), k.variables("float", ["0.0"] * (width // 2))
    with k.loop(0, "%steps") as step:
        tile, values = ring.take(step), k.get(sums)
        k.wgmma("fence")
        for at in range(0, 128, 32):
            a, b = k.descriptor(k.at(tile, me, 8192), at), k.descriptor(tile, a_bytes + at)
            values = k.multiply(values, a, b)
        k.wgmma("commit_group")
        k.wgmma("wait_group", in_flight)
        k.set(sums, values)
        with k.when(k.int("icmp sgt", step, 0)):
            ring.release(k.int("sub", step, 1))
    k.wgmma("wait_group", 0)
    k.asm(f"bar.sync 1, {128 * consumers};")
    staging = k.at(k.shared, me, width * 128)
    k.write_out(k.get(sums), staging, "%c", column, k.at(row, me, 64), k.int("add", me, 2))
    params = f"{MAP} %a, {MAP} %b, {MAP} %c, i32 %steps"
    return k.text(params, 128 * (consumers + 1)), stages * (size + 16)


def run_matmul(cubin, shared_bytes, shape, consumers=2, width=256, device="sim"):
    (m, n, depth), random = shape, np.random.default_rng(0)
    a, b = (random.standard_normal((rows, depth)).astype(np.float16) for rows in (m, n))
    c, rows = np.zeros((m, n), np.float16), 64 * consumers
    maps = [gass.TensorMap(x, (box, 64), 128) for x, box in ((a, rows), (b, width), (c, 64))]
    grid, args = (ceil_div(n, width), ceil_div(m, rows)), [*maps, ceil_div(depth, 64)]
    gass.launch(cubin, "k", grid, 2 * rows + 128, args, shared_bytes, device)
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float).T, rtol=2e-3, atol=1e-2)


def _across_quad(k, combine, value):
    for distance in (1, 2):
        (other,) = k.asm(f"shfl.sync.bfly.b32 $0, $1, {distance}, 31, -1;", "=f,f", value)
        value = combine(value, other)
    return value


def _softmax(k, scores, peaks, totals):
    """Updates each of the thread's two rows. Gives the weights, and how the old ones shrink."""
    weights, factors = list(scores), []
    for row in (0, 1):
        own = [at for at in range(len(scores)) if at // 2 % 2 == row]
        peak, total = old, _ = k.get([peaks[row], totals[row]])
        for at in own:
            peak = k.call("maxnum.f32", peak, scores[at])
        peak = _across_quad(k, lambda a, b: k.call("maxnum.f32", a, b), peak)
        shift = k.float("fmul", peak, "-0.125")
        factors.append(k.call("nvvm.ex2.approx.ftz.f", k.call("fma.f32", old, "0.125", shift)))
        total = k.float("fmul", total, factors[row])
        for at in own:
            scaled = k.call("fma.f32", scores[at], "0.125", shift)
            weights[at] = k.call("nvvm.ex2.approx.ftz.f", scaled)
            total = k.float("fadd", total, weights[at])
        k.set([peaks[row], totals[row]], [peak, total])
    return weights, factors


def _scaled(k, values, factors):
    return [k.float("fmul", value, factors[at // 2 % 2]) for at, value in enumerate(values)]


def attention():
    """FlashAttention 3's schedule for one head of 128, with weights of 2 ** (score / 8)."""
    k, size, half = Kernel(), 32768, 16384
    rings = [Ring(k, at * size, size, n, 5 * size + 32 * at) for at, n in ((0, 1), (1, 2), (3, 2))]
    queries, keys, values = rings
    k.initialise([pair for ring in rings for pair in ring.counts(8)])

    def fetch(ring, name, step, block):
        with ring.fill(step) as (tile, full):
            for part in (0, 1):
                k.load(
                    k.int("add", tile, part * half), name, full, 64 * part, k.int("mul", block, 128)
                )

    with _producer(k, (24, 240)):
        fetch(queries, "%q", 0, k.x)
        with k.loop(0, "%steps") as step:
            fetch(keys, "%k", step, step)
            fetch(values, "%v", step, step)

    me = k.int("sub", k.group, 1)
    out, q = k.variables("float", ["0.0"] * 64), k.at(queries.take(0), me, 8192)
    peaks, totals = (k.variables("float", [x] * 2) for x in ("0xFFF0000000000000", "0.0"))

    def score(step):
        tile, scores = keys.take(step), ["undef"] * 64
        k.asm("bar.sync $0, 256;", "r", k.group)
        k.wgmma("fence")
        for at in (part * half + at for part in (0, 1) for at in range(0, 128, 32)):
            scores = k.multiply(scores, k.descriptor(q, at), k.descriptor(tile, at), at > 0)
        k.wgmma("commit_group")
        return scores

    def weigh(step):
        tile, sums, words = values.take(step), k.get(out), k.get(packed)
        k.wgmma("fence")
        for at in range(8):
            b = k.descriptor(tile, at * 2048, leading=half)
            sums = k.multiply(sums, words[4 * at : 4 * at + 4], b, transposed=True)
        k.wgmma("commit_group")
        return sums

    def let_the_other_go():
        k.asm("bar.arrive $0, 256;", "r", k.int("xor", k.group, 3))

    with k.when(k.int("icmp eq", me, 1)):
        let_the_other_go()
    scores = score(0)
    let_the_other_go()
    k.wgmma("wait_group", 0)
    keys.release(0)
    packed = k.variables("i32", k.halves(_softmax(k, scores, peaks, totals)[0]))
    with k.loop(1, "%steps") as step:
        scores, sums = score(step), weigh(k.int("sub", step, 1))
        let_the_other_go()
        k.wgmma("wait_group", 1)
        keys.release(step)
        weights, factors = _softmax(k, scores, peaks, totals)
        k.wgmma("wait_group", 0)
        values.release(k.int("sub", step, 1))
        k.set(out, _scaled(k, sums, factors))
        k.set(packed, k.halves(weights))
    sums = weigh(k.int("sub", "%steps", 1))
    k.wgmma("wait_group", 0)
    whole = [_across_quad(k, lambda a, b: k.float("fadd", a, b), x) for x in k.get(totals)]
    sums = _scaled(k, sums, [k.call("nvvm.rcp.approx.ftz.f", x) for x in whole])
    k.asm("bar.sync 3, 256;")
    row = k.at(k.int("mul", k.x, 128), me, 64)
    k.write_out(sums, k.at(k.shared, me, half), "%o", 0, row, k.int("add", me, 4))
    return k.text(f"{MAP} %q, {MAP} %k, {MAP} %v, {MAP} %o, i32 %steps", 384), 5 * size + 128


def run_attention(cubin, shared_bytes, rows, steps, device="sim"):
    random, lengths = np.random.default_rng(0), (rows, 128 * steps, 128 * steps)
    q, k, v = (random.standard_normal((n, 128)).astype(np.float16) for n in lengths)
    out = np.zeros_like(q)
    maps = [gass.TensorMap(x, (64 if x is out else 128, 64), 128) for x in (q, k, v, out)]
    gass.launch(cubin, "k", ceil_div(rows, 128), 384, [*maps, steps], shared_bytes, device)
    weights = np.exp2(q.astype(float) @ k.astype(float).T / 8)
    np.testing.assert_allclose(out, weights @ v / weights.sum(1, keepdims=True), atol=2e-3)
