"""Programs as CUDA C++, and nvcc's PTX for that.

Each child of a program's body is a routine, whose first line has "kernel" or how to inline it, and
its name. Nodes are spelled by `Node.lines`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Final

from gass.errors import GassError
from tools.fuzz.cuda.expressions import TYPES
from tools.fuzz.inputs import CONSTANTS, section_of
from tools.fuzz.program import (
    BLOCK_THREADS,
    ROW,
    THREADS,
    WORDS,
    IllFormedError,
    Node,
    Program,
    needed,
)
from tools.fuzz.types import I32, I64
from tools.support.nvidia import nvcc_ptx

_WORDS: Final = ", ".join(map(hex, memoryview(CONSTANTS).cast("I")))
_HEADER: Final = f"""using u8 = unsigned char; using u32 = unsigned; using u128 = unsigned __int128;
using i64 = long long; using u64 = unsigned long long;
#define LEAVE asm volatile("exit;")
__constant__ __align__(16) u32 constants[{WORDS}] = {{{_WORDS}}};
__shared__ __align__(16) u32 regions[{BLOCK_THREADS}][{WORDS}];
struct Record {{ u32 words[{WORDS}]; }};
__shared__ u32 slots[{BLOCK_THREADS}];
"""
_HELPERS: Final = """template <class T> __device__ T tidy(T x) { return x == x ? x : T(77); }
template <class T> __device__ T clamp(T x, T low, T high) { return min(max(x, low), high); }
template <class T> __device__ T lerp(T a, T b, T t) { return a + t * (b - a); }
template <class T> __device__ T rotate(T x, u32 k) {
    return x << k % (8 * sizeof x) | x >> -k % (8 * sizeof x);
}
template <int N> __device__ u32 warp_sum(u32 x) {
    for (int k = N / 2; k; k /= 2) x += __shfl_xor_sync(~0u, x, k);
    return x;
}
template <int N> __device__ u32 warp_scan(u32 x) {
    for (int k = 1; k < N; k *= 2) {
        u32 below = __shfl_up_sync(~0u, x, k, N);
        if (threadIdx.x % N >= k) x += below;
    }
    return x;
}
inline __device__ u32 aggregated(u32* next) {
    u32 mask = __activemask(), lane = threadIdx.x % 32, leader = __ffs(mask) - 1, first = 0;
    if (lane == leader) first = atomicAdd(next, __popc(mask));
    return __shfl_sync(mask, first, leader) + __popc(mask & (1u << lane) - 1);
}
inline __device__ u32 locked(u32* lock, volatile u32* next) {
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    u32 ticket = *next;
    *next = ticket + 1;
    __threadfence();
    atomicExch(lock, 0);
    return ticket;
}
struct Pair {
    u32 a; short b; u64 c;
    __device__ Pair(u32 x, u64 y) : a(x), b(y >> 7), c(y) {}
    __device__ u32 sum() const { return a + b + (c >> 29); }
};
static __device__ __noinline__ Pair turn(Pair p, u32 k) { return k & 1 ? p : Pair(p.c, p.a - p.b); }
static __device__ __noinline__ void bump(u32& cell, u32 by) { cell = cell * 3 + by; }
static __device__ u32 descend(u32 x, u32 n) { return n ? rotate(descend(x * 3, n - 1), x) : x; }"""
_FILL: Final = (
    f"for (int k = 0; k < {WORDS}; k++) NAME[k] = mine[{section_of(I32) // 4} + k % 4] + k"
)
# The names that statements may take for granted. Each may use those before it.
_GIVEN: Final = {
    "lane": "u32 lane = threadIdx.x % 32",
    "warp": "u32 warp = threadIdx.x / 32",
    "block": "u32 block = blockIdx.x",
    "thread": "u32 thread = blockIdx.x * blockDim.x + threadIdx.x",
    "mine": "const u32* mine = table + 4 * thread",
    "cursor": f"const u32* cursor = mine + {section_of(I64) // 4}",
    "own": f"u32* own = out + {ROW // 4} * thread",
    "common": f"u32* common = out + {THREADS * ROW // 4}",
    "shared": f"u32* shared = regions[threadIdx.x]; {_FILL.replace('NAME', 'shared')}",
    "local": f"__align__(16) u32 local[{WORDS}]; {_FILL.replace('NAME', 'local')}",
}
_VARIABLE: Final = re.compile(rf"\b(?!u(?:8|32|64|128)\b)[c{''.join(TYPES)}]\d+\b")


def module(programs: Sequence[Program], arch: str) -> str:
    routines = (_routine(node, p) for p in programs for node in p.body.children if node.code)
    return "\n".join([_HEADER + _HELPERS, *routines]) + "\n"


def _routine(node: Node, program: Program) -> str:
    head, *body = node.lines()
    (kind, name), text = head.split(), " ".join(body)
    variables = dict.fromkeys(_VARIABLE.findall(text))
    if kind == "kernel":
        cap = f"__maxnreg__({program.max_registers}) " * bool(program.max_registers)
        table, out = (f"u32* {'__restrict__ ' * program.restrict}{p}" for p in ("table", "out"))
        head = (
            f'extern "C" __global__ void {cap}{name}(const {table}, {out}, u32* alias, u32 m, u8,'
            " u64, u32 n, short, float, double, Record)"
        )
    else:
        head = f"__device__ {kind} u32 {name}(const u32* table, u32* out, u32 m, u32 n, u32 u0)"
        variables.pop("u0")
    given = (_GIVEN[name] for name in needed(_GIVEN, text))
    code = [*given, *(f"{TYPES.get(v[0], TYPES['u'])[0]} {v} = 0" for v in variables), *body]
    lines = (line if line[0] == "#" or line[-1] in "{}" else f"{line};" for line in code)
    return "\n    ".join([f"{head} {{", *lines]) + "\n}"


def through_nvcc(source: str, arch: str) -> str:
    """Multiplies and adds that were free to fuse would have more than one right result."""
    try:
        return nvcc_ptx(source, arch, "-fmad=false", "-w")
    except GassError as error:
        raise IllFormedError(str(error)) from None
