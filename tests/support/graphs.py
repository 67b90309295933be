"""Random graphs for gass.bulk, built together with what NumPy says that they compute."""

import numpy as np

from gass.bulk import Graph
from gass.bulk.operations import F32, I32, OFFSET, OPERATIONS, POINTER, PREDICATE

THREADS = 32
INPUTS = 16


def _unsigned(function):
    def wrapped(*values):
        result = function(*(value.view(np.uint32) for value in values))
        return result if result.dtype == bool else result.view(np.int32)

    return wrapped


def _fma(a, b, c):
    """Rounded once: the sum is rounded to odd in double precision, and then to single."""
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    nudge = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(nudge, np.nextafter(total, error * np.inf), total).astype(np.float32)


def _extreme(function, zeros):
    """The hardware puts -0 below +0."""
    return lambda a, b: np.where(
        a == b, zeros(a.view(np.int32), b.view(np.int32)).view(np.float32), function(a, b)
    )


def _to_integer(kind):
    limits = np.iinfo(kind)
    return lambda a: (
        np.nan_to_num(a.astype(np.float64)).clip(limits.min, limits.max).astype(kind).view(np.int32)
    )


def _unordered(a, b):
    return np.isnan(a) | np.isnan(b)


EXACT = {
    **dict.fromkeys(["add.f32", "add.i32"], np.add),
    **dict.fromkeys(["sub.f32", "sub.i32"], np.subtract),
    **dict.fromkeys(["mul.f32", "mul.i32"], np.multiply),
    **dict.fromkeys(["neg.f32", "neg.i32"], np.negative),
    **dict.fromkeys(["abs.f32", "abs.s32"], np.abs),
    **dict.fromkeys(["and.i32", "and.pred"], np.bitwise_and),
    **dict.fromkeys(["or.i32", "or.pred"], np.bitwise_or),
    **dict.fromkeys(["xor.i32", "xor.pred"], np.bitwise_xor),
    **dict.fromkeys(["not.i32", "not.pred"], np.invert),
    **dict.fromkeys(["select.f32", "select.i32"], np.where),
    **dict.fromkeys(["lt.f32", "lt.s32"], np.less),
    **dict.fromkeys(["le.f32", "le.s32"], np.less_equal),
    **dict.fromkeys(["eq.f32", "eq.i32"], np.equal),
    **dict.fromkeys(["neu.f32", "ne.i32"], np.not_equal),
    "fma.f32": _fma,
    "mad.i32": lambda a, b, c: a * b + c,
    "min.f32": _extreme(np.fmin, np.bitwise_or),
    "max.f32": _extreme(np.fmax, np.bitwise_and),
    "min.s32": np.minimum,
    "max.s32": np.maximum,
    "min.u32": _unsigned(np.minimum),
    "max.u32": _unsigned(np.maximum),
    "shl.i32": _unsigned(np.left_shift),
    "shr.u32": _unsigned(np.right_shift),
    "shr.s32": lambda a, b: a >> np.minimum(b.view(np.uint32), 31).view(np.int32),
    "lt.u32": _unsigned(np.less),
    "le.u32": _unsigned(np.less_equal),
    "ne.f32": lambda a, b: (a < b) | (a > b),
    "ltu.f32": lambda a, b: ~(a >= b),
    "leu.f32": lambda a, b: ~(a > b),
    "equ.f32": lambda a, b: (a == b) | _unordered(a, b),
    "num.f32": lambda a, b: ~_unordered(a, b),
    "nan.f32": _unordered,
    "cvt.f32.s32": lambda a: a.astype(np.float32),
    "cvt.f32.u32": lambda a: a.view(np.uint32).astype(np.float32),
    "cvt.s32.f32": _to_integer(np.int32),
    "cvt.u32.f32": _to_integer(np.uint32),
    "bitcast.f32": lambda a: a.view(np.float32),
    "bitcast.i32": lambda a: a.view(np.int32),
}
APPROXIMATE = {
    "ex2.f32": np.exp2,
    "lg2.f32": np.log2,
    "rcp.f32": np.reciprocal,
    "sqrt.f32": np.sqrt,
    "rsqrt.f32": lambda a: 1 / np.sqrt(a),
    "tanh.f32": np.tanh,
}
SOURCES = {operation.name: operation.sources for operation in OPERATIONS}
_KINDS = {"f": F32, "i": I32, "b": PREDICATE}


class RandomGraph:
    """A kernel of one buffer, with a row for each value and a column for each thread.

    Sources come from the last `window` values of their type. Every `stride`th value is stored, and
    some are loaded back, through many different pointers.
    """

    def __init__(self, seed, size, window, stride=3):
        self.random, self.window = np.random.default_rng(seed), window
        self.graph = graph = Graph("random")
        self.pools = {F32: [], I32: [], PREDICATE: [], POINTER: []}
        self.rows = []
        self.row_bytes = graph.constant(4 * THREADS)
        base = graph.add(
            "index.u32", graph.parameter("pointer"), graph.add("tid.x"), graph.constant(4)
        )
        self.pools[POINTER].append((base, 0))
        for row in range(INPUTS):
            self.rows.append(self._numbers(F32 if row % 2 else I32, THREADS))
            self._load(row)
        self._compute("lt.s32")
        names = list(EXACT)
        for count in range(size):
            index, value = self._compute(names[self.random.integers(len(names))])
            if count % stride == 0:
                self._store(index, value)
            if count % 7 == 0:
                self._load(max(0, len(self.rows) - self.random.geometric(0.3)))
            if count % 11 == 0:
                self._new_pointer()

    def _numbers(self, kind, count):
        if kind == F32:
            return self.random.normal(0, 4, count).astype(np.float32)
        bound = 1 << self.random.choice([5, 31])
        return self.random.integers(-bound // 4, bound, count).astype(np.int32)

    def _pick(self, kind):
        if kind in (F32, I32) and self.random.random() < 0.2:
            (number,) = self._numbers(kind, 1)
            return self.graph.constant(number), np.full(THREADS, number)
        pool = self.pools[kind]
        return pool[-1 - self.random.integers(min(len(pool), self.window))]

    def _compute(self, name):
        indices, values = zip(*(self._pick(kind) for kind in SOURCES[name] if kind != OFFSET))
        with np.errstate(all="ignore"):
            value = EXACT[name](*values)
        made = self.graph.add(name, *indices), value
        if not (value.dtype == np.float32 and np.isnan(value).any()):  # a NaN's bits are unknown
            self.pools[_KINDS[value.dtype.kind]].append(made)
        return made

    def _new_pointer(self):
        (pointer, row), rows = self._pick(POINTER), int(self.random.integers(-9, 9))
        moved = self.graph.add("index.s32", pointer, self.graph.constant(rows), self.row_bytes)
        self.pools[POINTER].append((moved, row + rows))

    def _place(self, row):
        pointer, at = self._pick(POINTER)
        return pointer, self.graph.constant((row - at) * 4 * THREADS)

    def _load(self, row):
        value = self.rows[row]
        index = self.graph.add(f"load.{value.dtype.kind}32", *self._place(row))
        self.pools[_KINDS[value.dtype.kind]].append((index, value))

    def _store(self, index, value):
        if value.dtype == bool:
            index = self.graph.add("select.i32", index, *self.graph.constant([1, 0]))
            value = value.astype(np.int32)
        if not np.isnan(value).any():
            self.graph.add(f"store.{value.dtype.kind}32", *self._place(len(self.rows)), index)
            self.rows.append(value)

    def buffers(self):
        """The buffer before the kernel runs, and after."""
        after = np.array([row.view(np.int32) for row in self.rows])
        before = np.zeros_like(after)
        before[:INPUTS] = after[:INPUTS]
        return before, after
