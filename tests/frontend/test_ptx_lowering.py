"""Each family of PTX instructions computes what ptxas's code for it does."""

import pytest

from tests.frontend.against_ptxas import ptx_differences

WIDTHS = {"16": "i16", "32": "i32", "64": "i64"}
INTEGERS = [(sign + bits, kind) for bits, kind in WIDTHS.items() for sign in "su"]
WORDS = INTEGERS[2:]
HALVES = ["f16", "f16x2", "bf16", "bf16x2"]
ROUNDINGS = ["rn", "rz", "rm", "rp"]
FLOATS = ["f16", "f32", "f64"]


def line(name, result, *sources):
    return f"{name} ={result}, " + ", ".join(f"?{source}" for source in sources)


EXACT = {
    "arithmetic": [
        *(
            line(f"{op}.{t}", k, k, k)
            for op in ("add", "sub", "mul.lo", "mul.hi", "min", "max")
            for t, k in INTEGERS
        ),
        *(line(f"{op}.{t}", k, k, k, k) for op in ("mad.lo", "mad.hi") for t, k in INTEGERS),
        *(line(f"{op}.s{bits}", k, k) for op in ("abs", "neg") for bits, k in WIDTHS.items()),
        *(line(f"mul.wide.{s}16", "i32", "i16", "i16") for s in "su"),
        *(line(f"mad.wide.{s}32", "i64", "i32", "i32", "i64") for s in "su"),
        *(line(f"mul24.{h}.{s}32", *["i32"] * 3) for h in ("lo", "hi") for s in "su"),
        *(line(f"mad24.{h}.{s}32", *["i32"] * 4) for h in ("lo", "hi") for s in "su"),
        *(line(f"dp4a.{a}32.{b}32", *["i32"] * 4) for a in "su" for b in "su"),
    ],
    "division": [
        f".reg .{t} d; or.b{t[1:]} d, ?{k}<999, 2; {op}.{t} ={k}, ?{k}, d"
        for op in ("div", "rem")
        for t, k in INTEGERS
    ],
    "carries": [
        "sub.cc.u32 =i32, ?i32, ?i32; addc.cc.u32 =i32, ?i32, ?i32; subc.u32 =i32, ?i32, 0",
        *(
            f"{line(f'{op}.cc.{t}', k, k, k)}; {line(f'{op}c.cc.{t}', k, k, k)}; "
            + line(f"{op}c.{t}", k, k, k)
            for op in ("add", "sub")
            for t, k in WORDS
        ),
        *(
            f"{line(f'mad.lo.cc.{t}', k, k, k, k)}; {line(f'madc.hi.cc.{t}', k, k, k, k)}; "
            f"addc.{t} ={k}, 0, 0"
            for t, k in WORDS
        ),
    ],
    "bits": [
        *(line(f"{op}.b{b}", k, k) for op in ("not", "cnot") for b, k in WIDTHS.items()),
        *(line(f"shl.b{bits}", k, k, "i32<70") for bits, k in WIDTHS.items()),
        *(line(f"shr.{t}", k, k, "i32<70") for t, k in INTEGERS),
        *(
            line(f"shf.{way}.{mode}.b32", "i32", "i32", "i32", "i32<70")
            for way in "lr"
            for mode in ("clamp", "wrap")
        ),
        *(line(f"{op}.b{b}", "i32", f"i{b}") for op in ("popc", "clz") for b in (32, 64)),
        *(line(f"brev.b{b}", f"i{b}", f"i{b}") for b in (32, 64)),
        *(line(f"bfind{mode}.{t}", "i32", k) for mode in ("", ".shiftamt") for t, k in WORDS),
        *(line(f"bfe.{t}", k, k, "i32<70", "i32<70") for t, k in WORDS),
        *(line(f"bfi.b{b}", *[f"i{b}"] * 3, "i32<70", "i32<70") for b in (32, 64)),
        *(line("lop3.b32", *["i32"] * 4) + f", {lut}" for lut in (0, 0x1B, 0x96, 0xCA, 0xE8, 255)),
        line("prmt.b32", *["i32"] * 4),
        "mov.b64 {=i32, =i32}, ?i64",
        "mov.b64 =i64, {?i16, ?i16, ?i16, ?i16}",
        "mov.b32 {_, =i16}, ?i32",
    ],
    "rare_integers": [
        *(line(f"prmt.b32.{m}", *["i32"] * 4) for m in ("f4e", "b4e", "rc8", "ecl", "ecr", "rc16")),
        *(
            line(f"szext.{m}.{s}32", "i32", "i32", "i32<40")
            for m in ("clamp", "wrap")
            for s in "su"
        ),
        *(line(f"bmsk.{m}.b32", "i32", "i32<40", "i32<40") for m in ("clamp", "wrap")),
        *(
            line(f"dp2a.{h}.{a}32.{b}32", *["i32"] * 4)
            for h in ("lo", "hi")
            for a, b in ("su", "us")
        ),
        ".reg .s32 n; sub.s32 n, ?i32<21, 10; fns.b32 =i32, ?i32, ?i32<32, n",
        *(line(name, *["i32"] * 3) for name in ("add.u16x2", "min.s16x2", "max.relu.s32")),
    ],
    "video": [
        *(
            line(f"{op}{lanes}.{types}", *["i32"] * 4)
            for op in ("vadd", "vsub", "vavrg", "vmax")
            for lanes in "24"
            for types in ("u32.u32.u32.sat", "s32.s32.u32.sat", "s32.s32.s32")
        ),
        line("vset4.s32.u32.le.add", *["i32"] * 4),
        "vmin2.s32.u32.s32 =i32.h1, ?i32.h03, ?i32.h11, ?i32",
        "vadd4.u32.s32.u32.add =i32.b20, ?i32.b7013, ?i32, ?i32",
        "vadd.s32.u32.s32.sat =i32, ?i32.b2, ?i32",
        "vsub.u32.s32.u32 =i32.b1, ?i32.h1, ?i32.b0, ?i32",
        "vset.s32.u32.lt =i32, ?i32, ?i32",
        *(
            line(f"{op}.u32.u32.u32.{mode}.add", "i32", "i32", "i32<40", "i32")
            for op in ("vshl", "vshr")
            for mode in ("clamp", "wrap")
        ),
    ],
    "comparisons": [
        *(line(f"setp.{r}.{t}", "i1", k, k) for r in ("eq", "lt", "ge") for t, k in INTEGERS),
        *(line(f"setp.{r}.u32", "i1", "i32", "i32") for r in ("lo", "ls", "hi", "hs")),
        *(
            line(f"setp.{r}.{t}", "i1", t, t)
            for r in ("ne", "neu", "le", "gtu", "num", "nan")
            for t in ("f16", "bf16", "f32", "f64")
        ),
        "setp.lt.xor.s32 =i1|=i1, ?i32, ?i32, !?i1",
        "setp.gt.f16x2 =i1|=i1, ?f16x2, ?f16x2",
        line("setp.eq.ftz.f32", "i1", "f32", "f32"),
        line("set.lt.u32.f32", "i32", "f32", "f32"),
        line("set.ge.and.f32.s64", "f32", "i64", "i64", "i1"),
        line("set.le.f16x2.f16x2", "f16x2", "f16x2", "f16x2"),
        line("set.le.u32.bf16x2", "i32", "bf16x2", "bf16x2"),
        line("selp.b64", "i64", "i64", "i64", "i1"),
        *(line(f"slct.b32.{t}", "i32", "i32", "i32", k) for t, k in [("s32", "i32"), ("f32",) * 2]),
        *(
            line(f"testp.{c}.{t}", "i1", t)
            for c in ("finite", "infinite", "number", "notanumber", "normal", "subnormal")
            for t in ("f32", "f64")
        ),
    ],
    "floats": [
        *(
            line(f"{op}.{r}.{t}", *[t[-3:]] * (3 + (op == "fma")))
            for op in ("add", "sub", "mul", "fma")
            for r in ROUNDINGS
            for t in ("f32", "ftz.f32", "sat.f32", "f64")
        ),
        *(
            line(f"{op}.{t}", *[t[-3:]] * 3)
            for op in ("min", "max")
            for t in ("f32", "ftz.f32", "NaN.f32", "xorsign.abs.f32", "f64")
        ),
        *(line(f"{op}.{t}", t[-3:], t[-3:]) for op in ("abs", "neg") for t in ("ftz.f32", "f64")),
        *(line(f"copysign.{t}", t, t, t) for t in ("f32", "f64")),
        "add.f32 =f32, ?f32, 0f3FC00000; mul.rn.f32 =f32, ?f32, -0.1; add.f64 =f64, ?f64, 1e3",
    ],
    "quotients_and_roots": [
        line(f"{op}.{r}.{t}", *[t[-3:]] * (2 + (op == "div")))
        for op in ("div", "rcp", "sqrt")
        for r, t in [("rn", "f32"), ("rm", "ftz.f32"), ("rp", "f64")]
    ],
    "halves": [
        *(line(f"{op}.rn.{t}", t, t, t) for op in ("add", "sub", "mul") for t in HALVES),
        *(line(f"fma.rn{mod}.{t}", t, t, t, t) for mod in ("", ".relu") for t in HALVES),
        *(line(f"{op}.{t}", t, t, t) for op in ("min", "max.NaN") for t in HALVES),
        *(line(f"{op}.{t}", t, t) for op in ("abs", "neg") for t in HALVES),
        *(line(f"add.rn.{mod}.f16x2", *["f16x2"] * 3) for mod in ("sat", "ftz")),
    ],
    "integer_conversions": [
        *(line(f"cvt.{to}.{t}", "i64", k) for to in ("s64", "u64") for t, k in INTEGERS),
        *(line(f"cvt.{to}.{t}", "i32", "i32") for to in ("s8", "u16", "s32") for t in ("s8", "u8")),
        *(line(f"cvt.sat.{to}.u32", "i32", "i32") for to in ("s8", "u8", "s16")),
        *(line(f"cvt.sat.{to}.{t}", "i32", k) for to in ("s32", "u32") for t, k in WORDS[2:]),
        line("cvt.sat.u32.s32", "i32", "i32"),
        line("cvt.sat.s64.u64", "i64", "i64"),
        *(
            line(f"cvt.{r}.{f}.{t}", f, k)
            for r in ("rn", "rm")
            for f in FLOATS
            for t, k in INTEGERS
        ),
        *(
            line(f"cvt.{r}.{t}.{f}", k, f)
            for r in ("rzi", "rpi")
            for f in FLOATS
            for t, k in INTEGERS
        ),
    ],
    "float_conversions": [
        *(line(f"cvt.{r}.{to}.f32", to, "f32") for r in ROUNDINGS for to in ("f16", "bf16")),
        *(line(f"cvt.{r}.{to}.f64", to, "f64") for r in ROUNDINGS for to in ("f16", "f32")),
        *(line(f"cvt.{r}i.{t}.{t}", t, t) for r in ROUNDINGS for t in FLOATS),
        *(line(f"cvt.{to}.{t}", to, t) for to in ("f32", "f64") for t in ("f16", "bf16")),
        *(line(f"cvt.{mod}.f32.f32", "f32", "f32") for mod in ("sat", "ftz", "rmi.ftz")),
        line("cvt.ftz.f64.f32", "f64", "f32"),
        line("cvt.rna.tf32.f32", "f32", "f32"),
        *(
            line(f"cvt.{mod}.{to}.f32", to, "f32", "f32")
            for mod in ("rn", "rz", "rn.relu", "rn.satfinite")
            for to in ("f16x2", "bf16x2")
        ),
    ],
    "warps": [
        *(
            f"shfl.sync.{mode}.b32 =i32|=i1, ?i32, ?i32<32, {clamp}, -1"
            for mode, clamp in [("up", 0), ("down", 31), ("bfly", 0x101F), ("idx", 0x181F)]
        ),
        *(f"vote.sync.{mode}.pred =i1, !?i1, -1" for mode in ("all", "any", "uni")),
        "vote.sync.ballot.b32 =i32, ?i1, -1",
        "match.any.sync.b64 =i32, ?i64<4, -1",
        "match.all.sync.b32 =i32|=i1, ?i32<1, -1",
        *(f"redux.sync.{op} =i32, ?i32, -1" for op in ("add.s32", "min.s32", "max.u32", "xor.b32")),
        "bar.red.popc.u32 =i32, 0, ?i1",
        "barrier.red.or.aligned.pred =i1, 1, 192, ?i1",
        *(f"mov.u32 =i32, {name}" for name in ("%laneid", "%lanemask_lt", "%ntid.x", "WARP_SZ")),
    ],
    "memory": [
        *(
            f".local .align 8 .b8 a[8]; st.local.b64 [a], ?i64; ld.local.{t} =i64, [a+4]"
            for t in ("s8", "u8", "s16", "s32", "u32")
        ),
        ".local .align 8 .b8 a[8]; st.local.v2.b32 [a], {?i32, ?i32}; "
        "ld.local.v4.u16 {=i16, _, =i16, =i16}, [a]",
        *(
            f"st.global.b{k[1:]} [base], ?{k}; atom.global.{op} ={k}, [base], ?{k}; "
            f"ld.volatile.global.b{k[1:]} ={k}, [base]"
            for op, k in [
                *((op, "i32") for op in ("min.s32", "inc.u32", "dec.u32", "exch.b32", "or.b32")),
                *((op, "i64") for op in ("max.u64", "acq_rel.sys.add.u64")),
                ("add.f32", "f32"),
            ]
        ),
        "st.u32 [base], ?i32<3; atom.cas.b32 =i32, [base], ?i32<3, 7; red.add.u32 [base], 1",
    ],
}

APPROXIMATE = [
    *(
        line(f"{op}.approx{ftz}.f32", "f32", "f32")
        for op in ("ex2", "lg2", "sqrt", "rsqrt", "rcp", "sin", "cos")
        for ftz in ("", ".ftz")
    ),
    *(line(f"div.{m}{ftz}.f32", *["f32"] * 3) for m in ("approx", "full") for ftz in ("", ".ftz")),
    line("tanh.approx.f32", "f32", "f32"),
    *(line(f"{op}.f64", "f64", "f64") for op in ("rcp.approx.ftz", "rsqrt.approx.ftz")),
    line("rsqrt.approx.f64", "f64", "f64"),
]


@pytest.mark.parametrize("family", EXACT)
def test_exact_instructions(family):
    assert ptx_differences(EXACT[family]) == []


def test_approximate_instructions():
    assert ptx_differences(APPROXIMATE, ulps=2) == []
