"""LLVM's instructions and intrinsics compute what they do through its NVPTX back end and ptxas."""

import pytest

from tests.frontend.against_ptxas import llvm_differences

TYPES = {
    **{"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double"},
    **{"f16x2": "<2 x half>", "bf16x2": "<2 x bfloat>"},
}
WIDTHS = ["i8", "i32", "i64"]
FLOATS = ["f16", "f32", "f64"]


def typed(kind):
    """An input, or a constant that is written out."""
    return kind if " " in kind else f"{TYPES.get(kind, kind.partition('<')[0])} ?{kind}"


def call(name, result, *sources):
    arguments = ", ".join(map(typed, sources))
    return f"={result} = call {TYPES.get(result, result)} @llvm.{name}({arguments})"


def pair(name, first, second, *sources):
    both = f"{{{TYPES.get(first, first)}, {second}}}"
    return (
        f"%r = call {both} @llvm.{name}({', '.join(map(typed, sources))}) ; "
        f"={first} = extractvalue {both} %r, 0 ; ={second} = extractvalue {both} %r, 1"
    )


def on_vectors(type_, text):
    """`text` makes %c from %a and %b, which are 64-bit vectors."""
    casts = "".join(f"%{name} = bitcast i64 ?i64 to {type_} ; " for name in "ab")
    return f"{casts}{text.replace('VEC', type_)} ; =i64 = bitcast {type_} %c to i64"


EXACT = {
    "integers": [
        *(call(op, t, t) for op in ("ctpop", "bitreverse") for t in WIDTHS),
        *(call(op, t, t, "i1 false") for op in ("abs", "ctlz", "cttz") for t in WIDTHS),
        *(call(op, t, t, t, t) for op in ("fshl", "fshr") for t in WIDTHS),
        *(call(f"{s}{op}.sat", t, t, t) for s in "su" for op in ("add", "sub") for t in WIDTHS),
        *(call(f"{s}shl.sat", "i32", "i32", "i32<32") for s in "su"),
        *(call(f"{s}cmp", "i8", "i32", "i32") for s in "su"),
        *(
            pair(f"{s}{op}.with.overflow", t, "i1", t, t)
            for s in "su"
            for op in ("add", "sub", "mul")
            for t in WIDTHS
        ),
        call("bswap", "i64", "i64"),
        "%a = sext i64 ?i64 to i128 ; %b = zext i64 ?i64 to i128 ; %c = mul i128 %a, %b ; "
        "%d = ashr i128 %c, 37 ; =i64 = trunc i128 %d to i64",
    ],
    "floats": [
        *(call(op, t, t) for op in ("floor", "ceil", "trunc", "rint", "round") for t in FLOATS),
        *(call(op, t, t, t) for op in ("minnum", "maximum", "copysign") for t in FLOATS),
        *(call(f"fpto{s}i.sat", t, "f32") for s in "su" for t in WIDTHS),
        *(
            call("is.fpclass", "i1", t, f"i32 {classes}")
            for t in FLOATS
            for classes in (1, 2, 0x90, 0x108, 0x1F8, 0x34, 0x2C3)
        ),
        *(call("ldexp", t, t, n) for t in ("f32", "f64") for n in ("i32", "i32<40")),
        *(call("powi", "f32", "f32", f"i32 {power}") for power in (3, -2)),
        call("canonicalize", "f32", "f32"),
        "=f32 = fadd float ?f32, 0x3FB99999A0000000 ; =f16 = fmul half ?f16, 0xH3555",
    ],
    "pairs": [
        *(
            f"={t} = {op} {TYPES[t]} ?{t}, ?{t}"
            for op in ("fadd", "fsub", "fmul")
            for t in ("f16x2", "bf16x2")
        ),
        *(call("fma", t, t, t, t) for t in ("f16x2", "bf16x2")),
        call("maxnum", "f16x2", "f16x2", "f16x2"),
        call("floor", "f16x2", "f16x2"),
        "%c = fcmp olt <2 x half> ?f16x2, ?f16x2 ; "
        "=f16x2 = select <2 x i1> %c, <2 x half> ?f16x2, <2 x half> <half 0xH3C00, half 0xH4000>",
        "=f16x2 = insertelement <2 x half> ?f16x2, half ?f16, i32 1",
        "=bf16 = extractelement <2 x bfloat> ?bf16x2, i32 ?i32<2",
    ],
    "vectors": [
        on_vectors("<8 x i8>", "%c = add VEC %a, %b"),
        on_vectors("<4 x i16>", "%c = call VEC @llvm.smax(VEC %a, VEC %b)"),
        on_vectors("<4 x i16>", "%c = lshr VEC %a, splat (i16 3)"),
        on_vectors("<4 x i16>", "%c = insertelement VEC %a, i16 ?i16, i32 ?i32<4"),
        on_vectors(
            "<4 x half>",
            "%c = shufflevector VEC %a, VEC %b, <4 x i32> <i32 7, i32 0, i32 2, i32 3>",
        ),
        "%a = bitcast i64 ?i64 to <8 x i8> ; %c = icmp slt <8 x i8> %a, zeroinitializer ; "
        "=i8 = bitcast <8 x i1> %c to i8",
        "%a = bitcast i8 ?i8 to <8 x i1> ; %c = sext <8 x i1> %a to <8 x i8> ; "
        "=i64 = bitcast <8 x i8> %c to i64",
        *(
            "%a = bitcast i64 ?i64 to <4 x i16> ; "
            + call(f"vector.reduce.{op}", "i16", "<4 x i16> %a")
            for op in ("add", "umin", "xor")
        ),
    ],
    "nvvm": [
        *(call(f"nvvm.{op}.rm.ftz.f", "f32", "f32", "f32") for op in ("add", "mul", "div")),
        *(call(f"nvvm.{op}.f", "f32", "f32") for op in ("round", "saturate", "rcp.rn", "sqrt.rz")),
        call("nvvm.fma.rp.d", *["f64"] * 4),
        call("nvvm.fma.rn.relu.f16x2", *["f16x2"] * 4),
        call("nvvm.fmin.ftz.nan.f", *["f32"] * 3),
        call("nvvm.fabs.ftz", "f32", "f32"),
        call("nvvm.neg.bf16x2", "bf16x2", "bf16x2"),
        call("nvvm.f2ui.rp.ftz", "i32", "f32"),
        call("nvvm.d2ll.rn", "i64", "f64"),
        call("nvvm.ull2f.rm", "f32", "i64"),
        call("nvvm.d2f.rz", "f32", "f64"),
        call("nvvm.f2h.rn", "i16", "f32"),
        call("nvvm.ff2bf16x2.rn", "bf16x2", "f32", "f32"),
        "%r = call i32 @llvm.nvvm.f2tf32.rna(float ?f32) ; =f32 = bitcast i32 %r to float",
        call("nvvm.lohi.i2d", "f64", "i32", "i32"),
        call("nvvm.d2i.hi", "i32", "f64"),
        *(call(f"nvvm.{op}", *["i32"] * 3) for op in ("mulhi.i", "mulhi.ui", "mul24.i")),
        *(call(f"nvvm.{op}", *["i32"] * 4) for op in ("prmt", "prmt.f4e", "idp4a.s.u")),
        call("nvvm.prmt.ecl", *["i32"] * 3),
        call("nvvm.fshl.clamp", "i32", "i32", "i32", "i32<40"),
        call("nvvm.sext.clamp", "i32", "i32", "i32<40"),
        call("nvvm.idp2a.s.u", "i32", "i32", "i32", "i1 true", "i32"),
        call("nvvm.flo.s", "i32", "i64", "i1 false"),
        call("nvvm.shfl.sync.bfly.f32", "f32", "i32 -1", "f32", "i32<32", "i32 31"),
        pair("nvvm.shfl.sync.up.i32p", "i32", "i1", "i32 -1", "i32", "i32 3", "i32 0"),
        pair("nvvm.match.all.sync.i32p", "i32", "i1", "i32 -1", "i32<1"),
        call("nvvm.vote.ballot.sync", "i32", "i32 -1", "i1"),
        *(call(f"nvvm.redux.sync.{op}", "i32", "i32", "i32 -1") for op in ("umax", "min", "and")),
        call("nvvm.barrier.cta.red.popc.aligned.all", "i32", "i32 0", "i1"),
        "=i32 = call i32 @llvm.nvvm.read.ptx.sreg.lanemask.ge()",
    ],
    "atomics": [
        f"store {typed(t)}, ptr %base ; ={t} = atomicrmw {op} ptr %base, {typed(t)} monotonic ; "
        f"={t} = load volatile {TYPES.get(t, t)}, ptr %base"
        for op, t in [
            *((op, "i32") for op in ("sub", "nand", "min", "udec_wrap", "usub_sat")),
            *(("add", "i8"), ("umax", "i64"), ("xchg", "f64"), ("fmax", "f32"), ("fadd", "f64")),
        ]
    ],
}

APPROXIMATE = [
    "=f32 = fdiv afn float ?f32, ?f32",
    *(f"=f32 = call afn float @llvm.{op}(float ?f32)" for op in ("sqrt", "sin", "exp2")),
    *(call(f"nvvm.{op}", "f32", "f32") for op in ("ex2.approx", "lg2.approx.ftz.f")),
    call("nvvm.div.full", *["f32"] * 3),
    call("nvvm.rsqrt.approx.d", "f64", "f64"),
]


@pytest.mark.parametrize("family", EXACT)
def test_exact_operations(family):
    assert llvm_differences(EXACT[family]) == []


def test_approximate_operations():
    assert llvm_differences(APPROXIMATE, ulps=2) == []
