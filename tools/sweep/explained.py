"""Every difference from ptxas that is meant to stay, and why. Any other fails the sweep."""

from __future__ import annotations

import re
from typing import Final, NamedTuple

from tools.sweep.compare import Difference, Kind


class Explanation(NamedTuple):
    kind: Kind
    form: str
    """A pattern to find in the form."""
    detail: str
    """And one to find in what is said of it."""
    reason: str


_SCALAR_VIDEO: Final = r"^v(add|sub|absdiff|min|max|shl|shr|set)\."
_ACQUIRES: Final = r"\b(ld|atom)\.(acquire|acq_rel)"
_ONE_WAY: Final = r"^fence\.(acquire|release)"
_NO_FENCE: Final = "before sm_90, ptxas writes a word of zeros for a fence in one direction"

# fmt: off
EXPLANATIONS: Final = [Explanation(*row) for row in (
    ("failed", "", r"CompileError.* (textures and surfaces|clusters|multimem addresses"
     r"|sparse matrices|bulk reductions|changes to tensor maps|performance counters"
     r") are not supported|(wgmma on single bits|%reserved_smem_offset_\w+) is not",
     "gass lacks these hardware features, and refuses each by name"),

    ("unspecified", r"^(div|rem)\.[us]", "", "division by zero gives any value"),
    ("unspecified", r"^bf[ei]\.[bus]64", "",
     "a field's position and length must be below 256; gass takes their low bytes, ptxas all"),
    ("NaN", r"^(div|rcp|abs|neg|cvt)\b.*f(16|32)", "",
     "which NaN an instruction gives is only specified for double precision"),
    ("NaN", r"^(abs|neg)\.f64", "",
     "gass changes the sign of a NaN, as IEEE 754 does and the manual allows"),
    ("NaN", r"^(div|min|max)\b.*f64|\b(atom|red)\b.*add\.f64", "",
     "of two NaNs, either may come through"),
    ("NaN", r"^(add|sub|mul|fma|mad|rcp|sqrt|cvt)\b.*f64", "^of constants",
     "a NaN loses its payload where one compiler folds constants"),
    ("unspecified", r"^(sin|cos|div)\.approx", "", "the error has no bound outside a range"),
    ("simulator", r"\.(approx|full)", "", "the hardware's tables are not public"),
    ("NaN", r"^rsqrt\.approx\.f64", "", "gass gives the NaN of the hardware's estimate"),

    ("ptxas wrong", r"^cvt\.r[mp]\.ftz(\.sat)?\.f16\.f32", "",
     "ptxas does not flush the source, and rounds it away from zero"),
    ("ptxas wrong", r"^cvt\.rna.*tf32", "",
     "ptxas rounds a NaN as if it were a number, which can make it one"),
    ("ptxas wrong", r"^fma\.r[zmp].*bf16", "",
     "the manual has no directed rounding of bf16; ptxas accepts one, and miscompiles it"),
    ("ptxas wrong", r"^fns", "", "ptxas takes an offset of -2**31 for a small one"),
    ("ptxas wrong", _SCALAR_VIDEO + r".*=b32\.h1", "",
     "ptxas merges the upper half of the result into .h1, not the lower"),
    ("ptxas wrong", _SCALAR_VIDEO + r"\S*\.(sat|min|max)\b", "",
     "ptxas cuts the intermediate result to 32 bits before it compares or saturates"),
    ("ptxas wrong", r"^vmad\S*\.(sat|shr)", "", "ptxas takes every operand of vmad to be signed"),

    ("ptxas failed", _ONE_WAY, "raw 0x0{32}", _NO_FENCE),
    ("weaker", _ONE_WAY, "cannot decode", _NO_FENCE),
    ("ptxas failed", "", "unknown instruction|simulator does not model",
     "the simulator cannot run ptxas's code, so the oracle alone judges gass's"),
    ("unsettled", r"^mma\S*(m8n8k4\S*f16|m16n8k16\S*e[45]m)", "did not run",
     "nor can it on sm_75 or sm_89; gass makes these products the same way on sm_90"),
    ("weaker", r"^mbarrier\.arrive(?!\S*shared)", "cannot decode",
     "gass does not know the instruction with which ptxas arrives at a generic address"),
    ("ptxas failed", r"^mbarrier\.test_wait.*\?b64", "ptxas failed:$",
     "before sm_90, ptxas crashes on a state that is a kernel's parameter"),

    ("weaker", r"^mbarrier\.(init|test_wait)(?!\S*shared)", "STRONG.CTA",
     "ptxas keeps an mbarrier's generic address, which needs a scope; gass makes it a shared one"),
    ("stronger", "mbarrier", "MEMBAR.ALL.CTA",
     "before sm_90, gass builds an mbarrier from atomics and fences"),
    ("weaker", r"\b(ld|st|atom|red)\b\S*shared::cluster", "STRONG",
     "ptxas goes through a generic address, which needs a scope; in a cluster of one block, gass"
     " uses shared memory's own instructions"),
    ("weaker", r"\.gpu\S*L1::", "STRONG.SYS",
     "on sm_75, ptxas widens the scope of an access with an eviction policy"),
    ("stronger", _ACQUIRES, "after",
     "gass waits with a fence for an acquiring access that may be to shared memory"),
    ("stronger", r"\b(atom|red)\b\S*shared", r"MEMBAR|ERRBAR|CCTL",
     "on sm_90, ptxas leaves out the fences of a shared atomic that it makes a loop of"),
    ("stronger", r"^ld\.relaxed\.gpu.*evict_first", "STRONG",
     "ptxas makes a weak load of a relaxed one with this hint"),
    ("stronger", r"^fence\.(acquire|release)|^fence\.proxy\.async::generic\.acquire", "",
     "gass makes a fence in both directions of one in either"),
    ("stronger", r"^(fence|membar)\.proxy|^tensormap", "",
     "gass builds a proxy fence from ordinary ones, which order more"),
)]
# fmt: on


def explanation(difference: Difference) -> Explanation | None:
    kind, form, detail = difference
    rows = (row for row in EXPLANATIONS if row.kind == kind and re.search(row.form, form))
    return next((row for row in rows if re.search(row.detail, detail)), None)
