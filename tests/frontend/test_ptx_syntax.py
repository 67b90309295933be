"""Ways of writing PTX, from the manual's chapters on syntax, variables, operands and directives.

Each row gives the right result, which ptxas's code must give too.
"""

import pytest

import gass
from gass.cubin.reader import read_cubin
from tests.frontend.spellings import HEADER, module, result
from tools.support import nvidia

EXPRESSIONS = {
    "017 + 0b101U + 0XfF + WARP_SZ": 15 + 5 + 255 + 32,
    "1 | 2 ^ 3 & 4 == 4": 3,
    "1 + 2 << 3 > 23": 1,
    "0 ? 2 : 0 ? 3 : 4": 4,
    "-8 / 3": -2,
    "-8 / 3U": (2**64 - 8) // 3,
    "-8 % 3": 2,
    "7 % 4 - 4 < 0": 0,
    "-1 < 0U": 0,
    "(1U < 2) - 2 < 0": 1,
    "!0U - 2 < 0": 1,
    "~0 >> 60": 15,
    "-1 >> 60U": -1,
    "(-1 & -1U) >> 60": 15,
    "(-1 | 0) >> 60": -1,
    "(1 << 63) >> 63": -1,
    "1 << 65": 2,
    "0x8000000000000000 >> 60": 8,
    "0xFFFFFFFFFFFFFFFF + 2": 1,
    "0x7FFFFFFFFFFFFFFF * 2 >> 60": -1,
    "(.s64)0xFFFFFFFFFFFFFFFF >> 60": -1,
    "(.u64)-1 >> 60": 15,
    "0d4000000000000000 * .75 > 1.25e0": 1,
}

_TENS = ".global .u32 a[8] = {10, 20, 30, 40, 50, 60, 70, 80};"
_BYTES = ", ".join(f"{0xFF << 8 * n:#x}(generic(a) + 4)" for n in range(8))
_CALL = "{ .param .b32 x[2], y[2]; st.param.b32 x[1], 9; call (y), fn, (x); ld.param.b32 r, y[1]; }"
_ON_ARRAYS = ".func (.param .b32 y[2]) fn(.param .b32 x[2]) { .reg .b64 a, b; .reg .b32 t; %s } @@"
_VARIADIC = """.func (.reg .b32 y) last(.param .u32 n, .param .align 4 .b8 rest[]) {
    .reg .b64 a; ld.param.u32 y, [n]; mov.u64 a, rest; mad.wide.u32 a, y, 4, a;
    ld.local.u32 y, [a]; } @@"""
_NEXT = ".func (.reg .b32 y) next(.reg .b32 x) { add.u32 y, x, 1; }"

PROGRAMS = {
    # Literals
    "mov.f32 f, 0d3FF8000000000000 * 2.; cvt.rzi.u32.f32 r, f;": 3,
    "mov.f64 g, 1.e3 / -(-8.0); cvt.rzi.u32.f64 r, g;": 125,
    ".reg .b128 w; mov.b128 w, -1; mov.b128 {d0, d}, w;": 5,
    "mov.pred p, 2; selp.u32 r, 1, 0, p;": 1,
    # Declarations and initial values
    ".global .u64 v = 2 * WARP_SZ; @@ ld.global.u64 d, [v];": 69,
    ".global .b32 v = 1.5; @@ ld.global.u32 r, [v];": 0x3FC00000,
    ".align 0x10 .global .u8 v[010] = {256, -1}; @@ ld.global.u32 r, [v];": 0xFF00,
    ".const .v2 .u16 v[] = {{1, 2}, {3, 4}}; @@ ld.const.u32 r, [v+4];": 0x40003,
    ".global .align 4 .u8 v[4] = {0xFF00(0x1234), 0xFF(7 * 3)}; @@ ld.global.u32 r, [v];": 0x1512,
    ".global .u32 v<3>; @@ st.global.u32 [v2], 3; st.global.u32 [v1], 4; ld.u32 r, [v2];": 3,
    ".shared .u32 s<2>; st.shared.u32 [s0], 3; st.shared.u32 [s1], 4; ld.u32 r, [s0];": 3,
    ".global .u32 k = 7; ld.global.u32 r, [k];": 7,
    ".attribute(.managed) .global .u32 v = 2; @@ ld.global.u32 r, [v];": 2,
    ".extern .shared .u32 a, b; @@ st.shared.u32 [a], 1; st.u32 [b], 2; ld.shared.u32 r, [a];": 1,
    ".extern .global .u32 a[]; @@ ld.u32 r, [a+4]; @@ .visible .global .u32 a[] = {1, 2};": 2,
    _TENS + ".global .u64 v = a + 8 - 4; @@ ld.global.u64 d0, [v]; ld.global.u32 r, [d0];": 20,
    ".global .u32 generic = 3; .global .u64 v = generic; @@ ld.u64 d0, [v]; ld.u32 r, [d0];": 3,
    ".const .u32 z, a[] = {1, 2}; .const .u32 v = a + 4; @@"
    "ld.const.u32 r0, [v]; ld.const.u32 r, [r0];": 2,
    ".const .u32 z, a = 6; .global .u8 v = 0xFF(a); @@ ld.u8 r0, [v]; ld.const.u32 r, [r0];": 6,
    f"{_TENS} .global .align 8 .u8 v[] = {{{_BYTES}}}; @@ ld.u64 d0, [v]; ld.u32 r, [d0];": 20,
    _TENS
    + ".global .u8 v[] = {7, 0xFF0000(a), 0xFF(a + 3)}; @@ mov.u64 d0, a; bfe.u64 d0, d0, 16, 8;"
    "ld.u8 d1, [v+1]; sub.u64 d, d0, d1; ld.u8 r, [v+2]; and.b32 r, r, 3;": 3,
    # Registers and scopes
    ".reg .b32 x<0x10>; mov.u32 x015, 8; mov.u32 r, x15;": 8,
    "mov.u32 r3, 1; { .reg .b32 r<2>; mov.u32 r1, 7; add.u32 r, r3, r1; }": 8,
    "mov.u32 r1, 1; { mov.u32 r, r1; .reg .b32 r1; mov.u32 r1, 7; } add.u32 r, r, r1;": 2,
    ".reg .b32 add, %1, $$, _a$; mov.b32 add, 1; mov.b32 %1, 2; add.u32 r, add, %1;": 3,
    ".reg .b32 %laneid; mov.u32 %laneid, 3; mov.u32 r, %laneid;": 3,
    ".reg .v2 .b32 v<3>; mov.v2.b32 v1, {r, 2}; mov.b32 v2.y, v1 .x; add.u32 r, v2.g, v1.y;": 7,
    ".reg .v2 .b32 v; mov.v2.b32 v, {0, r}; mov.v2.b32 v, {v.y, v.x}; mov.b64 d, v;": 10,
    ".reg .v4 .u32 v; mov.v4.u32 v, %ntid; add.u32 r, v.x, v.b;": 2,
    "mov.v4.u32 {_, r, _, r0}, %nctaid; mov.u32 r1, %ntid.g; add.u32 r, r, r1;": 2,
    # Labels
    "{ f: add.u32 r, r, 1; setp.lt.u32 p, r, 8; @p bra f; }": 8,
    "L: add.u32 r, r, 1; { setp.lt.u32 p, r, 8; @p bra L; add.u32 r, r, 100; L: }": 6,
    "T: .branchtargets A, N<2>; brx.idx.uni 1, T; A: mov.u32 r, 0; N0: add.u32 r, r, 10; N1:": 15,
    # Operands
    _TENS + "@@ ld.global.u32 r, a[1 + 1];": 30,
    _TENS + "@@ ld.u8 r, a[r + -4];": 20,
    _TENS + "@@ sub.u32 r, r, 6; ld.global.u32 r, a[r + 2];": 20,
    _TENS + "@@ cvt.u64.u32 d0, r; cvta.global.u64 d0, a[d0]; ld.u32 r, [d0];": 60,
    _TENS + "@@ mov.u64 d0, a + 1 << 2; ld.global.u32 r, [d0 + 0xFFFFFFFFFFFFFFFC];": 10,
    ".local .u16 a[8]; st.local.u16 a[r], 3; ld.local.u16 r, [a + 10];": 3,
    "add.u32 r, r + 1, r + 2;": 13,
    "setp.eq.u32 _|p, r, 4; setp.eq.and.u32 p | q, r, 5, p; @ ! q add .u32 r, r, 1;": 6,
    "vadd.u32.u32.u32 r, r .b0, r.h0;": 10,
    # Functions
    ".func (.reg .b32 y) next(.reg .b32 x)\n.global .u32 v; @@ call (r), next, (r); @@" + _NEXT: 6,
    "@@ .func (.reg .b32 y) next(.reg .b32 x); call (r), next, ((1 + 1) * 2); @@" + _NEXT: 5,
    _NEXT + ".func (.reg .b32 y) too(.reg .b32 x); .alias too, next; @@ call (r), too, (r);": 6,
    ".extern .func (.param .b32 x) unused(.param .b32 x); @@ .reg .b32;": 5,
    _NEXT + "@@ call (_), next, (r);": 5,
    _NEXT + "@@ mov.u64 d0, next; P: .calltargets next; call (r), d0, (r), P;": 6,
    _NEXT + ".global .u32 T[] = {next}; @@ ld.global.u32 d0, [T]; call (r), d0, (r), T;": 6,
    ".func %f .noreturn { exit; } @@ st.u32 [out], 9; mov.u64 d0, %f;"
    "P: .callprototype _ .noreturn; call d0, P;": 9,
    ".func (.reg .b32 y) fn(.param .f32 x) { ld.param.b32 y, [x]; } @@"
    "call (r), fn, (1.5);": 0x3FC00000,
    ".func (.reg .v2 .b32 y) fn(.reg .v2 .b32 x) { mov.v2.b32 y, {x.y, x.x}; } @@"
    ".reg .v2 .b32 v; mov.v2.b32 v, {0, 2}; call (v), fn, (v); mov.b64 d, v;": 7,
    ".func (.reg .b32 y) fn(.reg .v2 .b32 x) { .reg .pred p; mov.b32 y, x.y; setp.eq.u32 p, x.x, 0;"
    "@p ret; sub.u32 x.x, x.x, 1; add.u32 x.y, y, 2; call (y), fn, (x); } @@"
    ".reg .v2 .b32 v; mov.v2.b32 v, {r, 1}; call (r), fn, (v);": 11,
    ".func (.reg .b32 y) fn(.reg .b64 x) { ld.param::entry.u64 x, [x]; ld.u32 y, [x];"
    "add.u32 y, y, 1; } @@ mov.u64 d0, buffer; call (r), fn, (d0);": 6,
    ".func (.reg .b64 y) fn(.param .align 4 .b8 x[12]) { ld.param.u64 y, [x+4]; } @@"
    ".param .align 4 .b8 a[12]; st.param::func.u64 [a+4], 1 << 40; call (d), fn, (a);": 2**40 + 5,
    _ON_ARRAYS % "mov.u64 a, x; st.local.b32 [a+4], 7; ld.param.b32 t, x[1]; st.param.b32 y[1], t;"
    + _CALL: 7,
    _ON_ARRAYS % "mov.u64 a, x; mov.u64 b, y; ld.param.b32 t, [a+4]; st.param.b32 [b+4], t;"
    + _CALL: 9,
    _ON_ARRAYS % "st.param.b32 [y+4], 3; mov.u64 b, y; ld.local.b32 t, [b+4]; add.u32 t, t, 1;"
    "st.local.b32 [b+4], t;" + _CALL: 4,
    _VARIADIC + ".param .align 4 .b8 a[4], b[12]; st.param.b32 [a], 6; call (r0), last, (0, a);"
    "st.param.b32 [b+8], 30; call (r), last, (2, b); add.u32 r, r, r0;": 36,
    ".func (.reg .b32 y) fn(.param .u32 n, .param .b8 rest[]) { ld.param.u32 y, [n]; } @@"
    "call (r), fn, (1);": 1,
    # Directives, comments and the preprocessor's marks
    '.file 1 "a//b\\", 12, 34 @@ .loc 1 2 3 add.u32 r, r, 1; .loc 1\n5\n1 add.u32 r, r, 1;': 7,
    '.file 1 "a" @@ .loc 1 5 1 .loc 1 2 3, function_name S+1, inlined_at 1 5 1 add.u32 r, r, 1;'
    "@@ .section .debug_str { S: .b8 97, 98, 0 }": 6,
    '.pragma "nounroll", "used_bytes_mask 0xf"; ld.global.u32 r, [out];': 5,
    f'# 1 "a.ptx"\n{HEADER} @@ add.u32 r, # 5 "a" 1 3\n r,\n#line 7 "b"\n 1;': 6,
    '/* " */ add/**/.u32 r, r, 1; /* " // */ // /*': 6,
    ".version 8.0 .target compute_75, texmode_unified .target sm_80 @@ add.u32 r, r, 1;": 6,
    ".version 2.3 .target sm_13 @@ mov.b32 f, r; add.f32 f, f, f; mov.b32 r, f;": 0,
}

BY_THE_MANUAL = {
    # ptxas packs the rows together.
    ".global .align 4 .u8 v[2][2] = {{1}, {2, 3}}; @@ ld.global.u32 r, [v];": 0x03020001,
    # It takes a single's bits for the low half of a double.
    "mov.f64 g, 0f40400000; cvt.rzi.u32.f64 r, g;": 3,
    # It loses a parameter's word that has a register for its index.
    ".func (.reg .b32 y) fn(.param .b32 x[2], .reg .b32 i) { ld.param.b32 y, x[i]; } @@"
    ".param .b32 a[2]; st.param.b32 a[1], 9; call (r), fn, (a, 1);": 9,
    # The simulator cannot run its code for these.
    "add.u32 r, r, 1; ld.global.u32 r, [out].unified;": 5,
    _VARIADIC + "P: .callprototype (.reg .b32 _) _ (.param .u32 _, .param .align 4 .b8 _[]);"
    ".param .align 4 .b8 a[8]; st.param.b32 [a+4], 6; mov.u64 d0, last;"
    "call (r), d0, (1, a), P;": 6,
}


def assert_both_give(text, expected):
    assert result(nvidia.baseline_from_ptx(text, "sm_86")) == expected
    assert result(gass.compile(text, "sm_86")) == expected


@pytest.mark.parametrize(("expression", "value"), EXPRESSIONS.items())
def test_constant_expressions(expression, value):
    """In an instruction, and as an initial value."""
    text = f""".global .u64 v = {expression}; @@ mov.u64 d, {expression}; ld.global.u64 d0, [v];
    setp.ne.u64 p, d, d0; selp.u32 r, 1, 0, p;"""
    assert_both_give(module(text), value % 2**64)


@pytest.mark.parametrize(("text", "expected"), PROGRAMS.items(), ids=range(len(PROGRAMS)))
def test_spellings(text, expected):
    assert_both_give(module(text), expected)


@pytest.mark.parametrize(("text", "expected"), BY_THE_MANUAL.items(), ids=range(len(BY_THE_MANUAL)))
def test_spellings_where_ptxas_is_no_witness(text, expected):
    nvidia.baseline_from_ptx(module(text), "sm_86")
    assert result(gass.compile(module(text), "sm_86")) == expected


@pytest.mark.parametrize(
    "header",
    [
        "(.param .u8 a, .param .u64 .align 16 b, .align 8 .param .b8 c[3]) .maxntid 0x20, 010",
        "(.param .u32 .ptr.const.align 8 a, .param .align 16 .align 4 .b8 b[2]) .reqntid WARP_SZ",
        '.maxntid 32 .pragma "nounroll"; .maxntid 64U .maxnreg 0x20 .minnctapersm 2',
    ],
)
def test_kernel_headers(header):
    text = f"{HEADER}.entry k {header} {{ ret; }}"
    ours, theirs = (
        read_cubin(cubin).kernels["k"]
        for cubin in (gass.compile(text).cubin, nvidia.baseline_from_ptx(text, "sm_86"))
    )
    for fact in ("params", "max_threads", "required_threads", "max_registers"):
        assert getattr(ours, fact) == getattr(theirs, fact)


def test_the_oldest_ptx_declares_parameters_in_the_body():
    body = ".param .u64 p; .reg .u64 a; ld.param.u64 a, [p]; st.global.u32 [a], 3;"
    assert_both_give(f".version 1.3\n.target sm_13\n.entry k {{ {body} }}", 3)


def test_a_cap_on_registers_that_nothing_could_meet_is_raised():
    assert_both_give(module("add.u32 r, r, 1;", ".maxnreg 4"), 6)


@pytest.mark.parametrize(
    ("text", "directives", "message"),
    [
        ("", ".fast", "'.fast' is not supported on 'k'"),
        ("", ".noreturn", "'.noreturn' is not supported on 'k'"),
        ("", ".maxnreg 32, 1", "expected '{'"),
        ("", ".explicitcluster", "clusters .*'.explicitcluster' on 'k'"),
        ("", ".maxclusterrank 2", "clusters .*'.maxclusterrank'"),
        ("", ".reqnctapercluster 1, 2", "clusters .*'.reqnctapercluster'"),
        ("", ".reqnctapercluster 1 .blocksareclusters", "clusters .*'.blocksareclusters'"),
        (".func f() .maxntid 1 {} @@", "", "'.maxntid' is not supported on 'f'"),
        (".func .attribute(.unified(1, 2)) f() {} @@", "", "attribute '.unified'"),
        (".global .attribute(.pinned) .u32 v; @@", "", "attribute '.pinned'"),
        (".const .attribute(.managed) .u32 v; @@", "", "only a .global"),
        (".global .texref t; @@", "", "textures"),
        (".global .u32 v; .global .u32 v; @@", "", "'v' is defined twice"),
        (".global .u8 v = 0xF0(3); @@", "", "one whole byte"),
        (".shared .u32 s; .global .u64 v = s; @@", "", "address of 's'"),
        (".filename 1 @@", "", "'.filename' is not supported"),
        (".section .a .b @@", "", "'.section' is not supported"),
        (".version 8.0 .target sm_80, fast @@", "", "target 'fast'"),
        (".loc 1 2 3, discriminator 4", "", "expected 'function_name'"),
        (".pragma nounroll;", "", "expected a string"),
        ("P: .callprototype _ () .fast;", "", "not '.fast'"),
        ("\n#define X 1\n", "", "not '#'"),
        ("bra.far L; L:", "", "'bra.far' is not supported"),
        ("ret.all;", "", "'ret.all' is not supported"),
        ("ret 1;", "", "wrong number of operands"),
        (".func f() {} @@ call.tail f;", "", "'call.tail' is not supported"),
        (".func f() {} @@ call f, (), (r);", "", "arguments of a call"),
        (".param .b32 a; st.param.fast.b32 [a], 1;", "", "'.fast' is not supported"),
        (".param .b32 a; ld.param.b32 r, a;", "", "address in brackets"),
        (".extern .global .u32 v; @@ ld.global.u32 r, [v];", "", "'v' is declared but never"),
    ],
)
def test_nothing_is_dropped_in_silence(text, directives, message):
    with pytest.raises(gass.CompileError, match=message):
        gass.compile(module(text, directives), "sm_90")


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_a_parameter_is_in_its_own_space_and_not_in_local_memory(arch):
    text = """.local .u32 own; cvta.param.u64 d0, buffer; cvta.local.u64 d1, own; mov.u32 r, 0;
    isspacep.param p, d0; @p add.u32 r, r, 1; isspacep.local p, d0; @p add.u32 r, r, 2;
    isspacep.global p, d0; @p add.u32 r, r, 4; isspacep.param p, d1; @p add.u32 r, r, 8;
    isspacep.local p, d1; @p add.u32 r, r, 16;"""
    assert result(gass.compile(module(text), arch)) == 1 + 4 + 16


@pytest.mark.gpu
def test_the_driver_loads_each_kind_of_variable():
    from gass.runtime.gpu import local_target

    starts = (".global", ".const", ".attribute")
    declaring = {text: value for text, value in PROGRAMS.items() if text.startswith(starts)}
    compiled = (gass.compile(module(text), local_target().name) for text in declaring)
    assert [result(each, "gpu") for each in compiled] == [*declaring.values()]
