"""Random PTX in which nearly every instruction depends on one just before it.

Real kernels leave most pairs of units unexplored. In these, ptxas has nothing to fill its stalls
with, so the distances that it leaves are the least that it believes safe. They are never run.
"""

import random

_ALL = "r0, r1, r2, r3"


def _mma(shape, types, *tuples):
    operands = ", ".join("{{" + registers + "}}" for registers in tuples)
    return f"mma.sync.aligned.{shape}.row.col.{types} {operands}"


# In a template, {r} is a 32-bit register, {d} a 64-bit one, {p} a predicate and {u} a value that is
# the same in every lane. Capitals are the results. Each row: the first target, and the templates.
FAMILIES = {
    "alu": (
        75,
        "xor.b32 {R}, {r}, {r}",
        "shf.l.wrap.b32 {R}, {r}, {r}, {r}",
        "min.s32 {R}, {r}, {r}",
    ),
    "add": (75, "add.s32 {R}, {r}, {r}", "add.s64 {D}, {d}, {d}", "prmt.b32 {R}, {r}, {r}, {r}"),
    "fma": (75, "fma.rn.f32 {R}, {r}, {r}, {r}", "mad.lo.s32 {R}, {r}, {r}, {r}"),
    "wide": (
        75,
        "mad.wide.u32 {D}, {r}, {r}, {d}",
        "mad.hi.u32 {R}, {r}, {r}, {r}",
        "mul.hi.u64 {D}, {d}, {d}",
    ),
    "half": (75, "fma.rn.f16x2 {R}, {r}, {r}, {r}", "add.f16x2 {R}, {r}, {r}"),
    "hset": (75, "set.lt.u32.f16x2 {R}, {r}, {r}", "setp.lt.f16x2 {P}|q, {r}, {r}"),
    "hwide": (75, "mov.b32 {{h, k}}, {r}; cvt.f32.f16 {R}, h"),
    "fp64": (75, "fma.rn.f64 {D}, {d}, {d}, {d}", "setp.lt.and.f64 {P}, {d}, {d}, {p}"),
    "compare": (75, "setp.lt.xor.s32 {P}, {r}, {r}, {p}", "selp.b32 {R}, {r}, {r}, {p}"),
    "xu": (
        75,
        "ex2.approx.ftz.f32 {R}, {r}",
        "popc.b32 {R}, {r}",
        "cvt.rzi.s32.f32 {R}, {r}",
        "brev.b32 {R}, {r}",
    ),
    "convert": (
        75,
        "cvt.f64.f32 {D}, {r}",
        "cvt.rn.f32.f64 {R}, {d}",
        "cvt.rn.f32.s64 {R}, {d}",
        "cvt.rni.f64.f64 {D}, {d}",
    ),
    "shared": (
        75,
        "ld.shared.b32 {R}, [{r}]",
        "st.shared.b32 [{r}], {r}",
        "ld.shared.b64 {D}, [{u}]",
    ),
    "global": (75, "ld.global.b32 {R}, [{d}]", "st.global.b32 [{d}], {r}", "ld.b32 {R}, [{d}]"),
    "local": (75, "ld.local.b32 {R}, [{r}]", "st.local.b32 [{r}], {r}"),
    "constant": (75, "ld.const.b32 {R}, [{r}]", "ld.const.b32 {U}, [{u}]"),
    "atomic": (75, "atom.shared.exch.b32 {R}, [{r}], {r}", "atom.global.exch.b32 {R}, [{d}], {r}"),
    "warp": (
        75,
        "shfl.sync.idx.b32 {R}, {r}, {r}, 31, -1",
        "vote.sync.ballot.b32 {R}, {p}, -1",
        "vote.sync.any.pred {P}, {p}, -1",
    ),
    "redux": (80, "redux.sync.add.s32 {R}, {r}, -1", "match.any.sync.b32 {R}, {r}, -1"),
    "zero": (75, "mov.b64 {D}, %clock64"),
    "uniform": (
        75,
        "mad.lo.s32 {U}, {u}, {u}, {u}",
        "shf.l.wrap.b32 {U}, {u}, {u}, 3",
        "add.s32 {R}, {r}, {u}",
        "setp.lt.s32 q, {u}, {u}; selp.b32 {U}, {u}, {u}, q",
    ),
    "mma.short": (75, _mma("m16n8k8", "f16.f16.f16.f16", "r0, r1", "r2, r3", "{r}", "r0, r1")),
    "imma": (75, _mma("m8n8k16", "s32.s8.s8.s32", "r0, r1", "{r}", "{r}", "r2, r3")),
    "mma": (80, _mma("m16n8k16", "f32.f16.f16.f32", _ALL, _ALL, "r2, r3", _ALL)),
    "imma.long": (80, _mma("m16n8k32", "s32.s8.s8.s32", _ALL, _ALL, "r2, r3", _ALL)),
}
_UNGUARDED = ("mma", "shfl", "vote", "redux", "match")

_KERNEL = """
.visible .entry {name}(.param .u64 data, .param .u32 count) {{
  .reg .b32 r<4>, u<2>, i; .reg .b64 d<2>, at, step; .reg .pred p<2>, q; .reg .b16 h, k;
  ld.param.u64 at, [data]; ld.param.u32 i, [count];
  mov.u32 r0, %tid.x; mul.wide.u32 step, r0, 16; add.s64 at, at, step;
  ld.global.v4.b32 {{r0, r1, r2, r3}}, [at];
  mov.u32 u0, %ctaid.x; mov.u32 u1, i;
  setp.lt.s32 p0, r0, r1; setp.lt.s32 p1, r2, r3;
again:
  .pragma "nounroll";
  {body}
  sub.s32 i, i, 1; setp.ne.s32 q, i, 0; @q bra.uni again;
  @p0 st.global.v4.b32 [at], {{r0, r1, r2, r3}};
  @p1 st.shared.b32 [u0], u1;
}}
"""


class _Operands(dict):
    def __init__(self, rng):
        self.rng = rng

    def __missing__(self, key):
        kind = key.lower()
        return f"{kind}{self.rng.randrange(4 if kind == 'r' else 2)}"


def _statement(rng, templates):
    """One statement. d0 and d1 are other names for r0 to r3, so the two widths feed each other."""
    template = rng.choice(templates)
    text = template.format_map(_Operands(rng))
    if rng.random() < 0.2 and ";" not in text and not text.startswith(_UNGUARDED):
        text = f"@{rng.choice(('', '!'))}p{rng.randrange(2)} {text}"
    if "{d}" in template or "{D}" in template:
        text = f"mov.b64 d0, {{r0, r1}}; mov.b64 d1, {{r2, r3}}; {text}"
        text += "; mov.b64 {r0, r1}, d0; mov.b64 {r2, r3}, d1"
    return text + ";"


def dependent_ptx(sm, seed=0, kernels=100, length=40):
    """A module of small kernels, each a loop over a random mix of a few families."""
    rng = random.Random(seed)
    families = [templates for since, *templates in FAMILIES.values() if since <= sm]
    parts = [f".version 8.0\n.target sm_{sm}\n.address_size 64"]
    for number in range(kernels):
        templates = [template for family in rng.sample(families, 4) for template in family]
        body = "\n  ".join(_statement(rng, templates) for _ in range(length))
        parts.append(_KERNEL.format(name=f"mix{number}", body=body))
    return "\n".join(parts)
