"""Whole PTX files and inline assembly: syntax, scopes, control flow, calls and errors."""

import struct
from itertools import pairwise

import numpy as np
import pytest

import gass
from gass.errors import CompileError, SourceError
from gass.frontend.ptx import read_ptx
from gass.ir.floats import FORMATS
from gass.ir.validate import validate
from gass.isa.target import TARGETS
from tools.corpus import case
from tools.support import nvidia

HEADER = ".version 8.7\n.target sm_80\n.address_size 64\n"


def program(body, before=""):
    """A kernel in which thread `t` starts with its word of the buffer in `x`, and stores `x`."""
    return f"""{HEADER}{before}
.visible .entry k(.param .u64 .ptr .global .align 16 buffer) {{
.reg .b32 x, t, %r<4>; .reg .b64 at, %rd<4>; .reg .pred p, q;
ld.param.u64 at, [buffer]; mov.u32 t, %tid.x; mad.wide.u32 at, t, 4, at; ld.u32 x, [at];
{body}
st.u32 [at], x;
}}"""


def read(*texts, **options):
    module = read_ptx([text.encode() for text in texts], TARGETS["sm_86"], **options)
    for function in module.functions:
        validate(function)
    return module


def run(source, values=range(6)):
    data = np.array(values, np.uint32)
    gass.launch(gass.compile(source), "k", (1,), (len(data),), [data], device="sim")
    return data.tolist()


@pytest.mark.parametrize(
    ("before", "body", "expected"),
    [
        ("", "add.u32 x, x, (1 << 4 | 0b11) * 2 - 010 + (3 > 2 ? 0x10U : 5);", lambda x: x + 46),
        (
            "",
            "{ .reg .b32 x; mov.b32 x, 9; { add.u32 t, x, 1; } } add.u32 x, x, t;",
            lambda x: x + 10,
        ),
        (
            "",
            "setp.lt.u32 p, x, 3; @p add.u32 x, x, 10; @!p ld.u32 x, [at];",
            lambda x: x + 10 * (x < 3),
        ),
        ("", "setp.eq.u32 p, x, 2; @p ret; not.b32 x, 0;", lambda x: x if x == 2 else 2**32 - 1),
        (
            "",
            "mov.u32 t, 0; L: add.u32 t, t, x; setp.ne.u32 p, x, 0; sub.u32 x, x, 1; @p bra L;"
            "{ bra L; mov.u32 t, 99; L: mov.u32 x, t; }",
            lambda x: x * (x + 1) // 2,
        ),
        (
            "",  # a loop with two ways in
            "and.b32 t, x, 1; setp.ne.u32 p, t, 0; @p bra B; A: add.u32 x, x, 2;"
            "B: add.u32 x, x, 4; setp.lt.u32 q, x, 9; @q bra A;",
            [12, 11, 14, 13, 10, 9].__getitem__,
        ),
        (
            "",
            "T: .branchtargets A, B, A; rem.u32 t, x, 3; brx.idx t, T;"
            "A: add.u32 x, x, 100; B: add.u32 x, x, 10;",
            lambda x: x + (10 if x % 3 == 1 else 110),
        ),
        (
            "",
            ".reg .v2 .b32 v; mov.b32 v.x, x; mov.b32 v.y, 5; mul.lo.u32 x, v.r, v.g;",
            lambda x: 5 * x,
        ),
        (
            ".func (.reg .b32 y) twice(.reg .b32 a) { setp_done: add.u32 y, a, a; ret; }",
            "call (x), twice, (x); setp.gt.u32 p, x, 4; @p call (x), twice, (x);",
            lambda x: 4 * x if x > 2 else 2 * x,
        ),
        (
            """.func (.param .b32 y) pick(.param .align 4 .b8 s[8], .param .b32 n) {
            .reg .b64 a; .reg .b32 i; ld.param.u32 i, [n]; mov.b64 a, s; mad.wide.u32 a, i, 1, a;
            ld.local.u8 i, [a]; st.param.b32 [y], i; }""",
            """{ .param .align 4 .b8 s[8]; .param .b32 n; .param .b32 y;
            st.param.b32 [s], 0x40302010; st.param.v2.b8 [s+4], {7, 8}; st.param.b32 [n], x;
            call.uni (y), pick, (s, n); ld.param.u32 x, [y]; }""",
            [16, 32, 48, 64, 7, 8].__getitem__,
        ),
        (
            ".const .u16 c[2][3] = {{1, 2}, {4, 5, 6}}; .global .u64 g = generic(c) + 2;",
            "ld.global.u64 %rd0, [g]; mad.wide.u32 %rd0, x, 2, %rd0; ld.u16 x, [%rd0+-2];",
            [1, 2, 0, 4, 5, 6].__getitem__,
        ),
        (
            "",
            """.shared .align 4 .b8 s[24]; mov.u32 %r0, s; mad.lo.u32 %r0, t, 4, %r0;
            st.shared.u32 [%r0], x; bar.sync 0; cvta.shared.u64 %rd1, s; ld.u32 x, [%rd1+20];""",
            lambda x: 5,
        ),
    ],
)
def test_programs(before, body, expected):
    read(program(body, before))
    assert run(program(body, before)) == [expected(x) for x in range(6)]


def test_files_are_linked_and_keep_their_own_names():
    library = f"""{HEADER}.global .u32 own = 30; .visible .global .u32 shared_by_both = 400;
    .visible .func (.reg .b32 y) f() {{ ld.global.u32 y, [own]; }}"""
    user = program(
        "call (x), f, (); ld.global.u32 t, [own]; add.u32 x, x, t;"
        "ld.global.u32 t, [shared_by_both]; add.u32 x, x, t;",
        ".global .u32 own = 2; .extern .global .u32 shared_by_both;"
        ".extern .func (.reg .b32 y) f();",
    )
    assert run([user, library], [0]) == [432]


def test_directives():
    text = f"""{HEADER}.file 1 "a // b.cu"
    .global .f32 table[] = {{1.5, 0f40000000}}; /* not this: .entry */
    .extern .shared .align 16 .b8 rest[];
    .entry k(.param .u8 a, .param .align 8 .b8 b[12]) .maxntid 64, 2 .minnctapersm 2 {{
    .pragma "nounroll";
    .loc 1 12 3
    st.shared.u64 [rest], table; }}
    .section .debug_info {{ .b8 1 .b32 $L__tmp }}"""
    module = read(text)
    (function,) = module.functions
    assert [(p.offset, p.size) for p in function.params] == [(0, 1), (8, 12)]
    assert (function.max_threads, function.min_blocks) == ((64, 2, 1), 2)
    assert module.variables["table"].data == struct.pack("<2f", 1.5, 2)
    assert module.variables["rest"].dynamic
    assert [i.notes["line"] for i in function.instrs() if i.op == "store"] == [12]


def test_only_arithmetic_without_a_rounding_may_fuse():
    text = program("mul.f32 x, x, x; mul.rn.f32 x, x, x;")
    for fmad, expected in [(True, [("contract",), ()]), (False, [(), ()])]:
        (function,) = read(text, fmad=fmad).functions
        assert [instr.mods for instr in function.instrs() if instr.op == "fmul"] == expected


@pytest.mark.parametrize("name", ["interpreter", "device_globals", "triton_softmax", "debug_build"])
def test_llvms_ptx_reaches_the_recorded_results(name):
    recorded = case(name)
    ptx = nvidia.baseline_ptx(recorded.ir("sm_86").read_text(), "sm_86", recorded.fmad)
    launch, expected = recorded.recorded("sm_86")
    shape = launch.grid, launch.block, launch.args, launch.shared_bytes
    gass.launch(gass.compile(ptx), recorded.kernel, *shape, device="sim")
    recorded.assert_same(launch.args, expected)


# Instructions for which the simulator cannot run ptxas's code


def signed(x):
    return x - (x >> 31 << 32)


def clamp(x, least, most):
    return min(max(x, least), most)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("sad.s32 x, x, -7, 1;", lambda x: abs(signed(x) + 7) + 1),
        ("vabsdiff4.u32.u32.u32.add x, x, 0, 1;", lambda x: sum(x.to_bytes(4)) + 1),
        ("sad.u32 x, x, 300, 0;", lambda x: abs(x - 300)),
        ("add.sat.s32 x, x, 200;", lambda x: min(signed(x) + 200, 2**31 - 1)),
        ("sub.sat.s32 x, x, 200;", lambda x: max(signed(x) - 200, -(2**31))),
        ("cvt.sat.s8.s32 x, x;", lambda x: clamp(signed(x), -128, 127)),
        ("cvt.sat.u8.s32 x, x;", lambda x: clamp(signed(x), 0, 255)),
        (
            "cvt.pack.sat.u8.s32.b32 x, x, -4, 0x1234;",
            lambda x: 0x12340000 | clamp(signed(x), 0, 255) << 8,
        ),
        (
            "cvt.pack.sat.s16.s32 x, 1, x;",
            lambda x: 0x10000 | clamp(signed(x), -32768, 32767) & 0xFFFF,
        ),
    ],
)
def test_saturating_integers(body, expected):
    values = [0, 5, 128, 70000, 2**31 - 1, 2**31, 2**32 - 200, 2**32 - 1]
    assert run(program(body), values) == [expected(x) % 2**32 for x in values]


@pytest.mark.parametrize(
    ("name", "places", "bias", "codes"), [("e4m3", 3, 7, 127), ("e5m2", 2, 15, 124)]
)
def test_byte_floats(name, places, bias, codes):
    steps = 1 << places
    exact = [
        (c % steps + steps * (c >= steps)) * 2.0 ** (max(c // steps, 1) - bias - places)
        for c in range(codes)
    ]
    widened = run(
        program(f".reg .b16 h; cvt.u16.u32 h, x; cvt.rn.f16x2.{name}x2 x, h;"),
        [c * 0x101 | 0x8000 for c in range(128)],
    )
    halves = np.array(widened, np.uint32).view(np.float16).reshape(-1, 2)
    assert halves[:codes].tolist() == [[value, -value] for value in exact]
    assert np.isnan(halves[127]).all()

    ties = [(a + b) / 2 for a, b in pairwise(exact)]
    values = [FORMATS["f32"].encode(value) for value in [*exact, *ties, -1e30, np.nan]]
    narrow = f".reg .b16 h; cvt.rn.satfinite.{name}x2.f32 h, 0.0, x; cvt.u32.u16 x, h;"
    evens = [c + c % 2 for c in range(codes - 1)]
    assert run(program(narrow), values) == [*range(codes), *evens, 0x80 | codes - 1, 0x7F]


# Inline assembly


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('"mad.lo.u32 $0, $0, ${2}, $0;", "=r,0,n"(i32 %x, i32 -2)', lambda x: -x % 2**32),
        (
            '"{ .reg .pred %p; mov.u32 $0, 1; $$L: shl.b32 $0, $0, 1; setp.le.u32 %p, $0, $1;'
            ' @%p bra $$L; }", "=&r,r,~{memory}"(i32 %x)',
            [2, 2, 4, 4, 8, 8].__getitem__,
        ),
        (
            '"mov.u32 $0, 0x9;\\0A\\09@$2 ld.global.b32 { $0 }, [ $1 + 0 ];",'
            '"=r,l,b"(ptr %q, i1 %odd)',
            lambda x: x if x % 2 else 9,
        ),
    ],
)
def test_inline_assembly(call, expected):
    text = f"""define ptx_kernel void @k(ptr %p) {{
      %x = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
      %q = getelementptr i32, ptr %p, i32 %x
      %odd = trunc i32 %x to i1
      %first = call i32 asm sideeffect {call}
      %second = call i32 asm sideeffect {call}
      %both = and i32 %first, %second
      store i32 %both, ptr %q
      ret void }}"""
    assert run(text) == [expected(x) for x in range(6)]


def test_the_carry_passes_from_one_piece_of_assembly_to_the_next():
    text = """define ptx_kernel void @k(ptr %p) {
      %x = load i32, ptr %p
      %low = call i32 asm sideeffect "add.cc.u32 $0, $1, 1;", "=r,r"(i32 %x)
      %high = call i32 asm sideeffect "addc.u32 $0, 10, 0;", "=r"()
      store i32 %high, ptr %p
      ret void }"""
    assert [run(text, [x]) for x in (5, 2**32 - 1)] == [[10], [11]]
    with pytest.raises(CompileError, match="sets the carry"):
        run(text.replace("add.cc", "add"))


# Errors


@pytest.mark.parametrize(
    ("body", "column", "message"),
    [
        ("add.u32 x, x 1;", 14, "expected ',' or ';', not '1'"),
        ("  frob.u32 x, x;", 3, "'frob.u32' is not supported"),
        ("add.odd.u32 x, x, x;", 1, "'.odd' is not supported"),
        ("add.u32 x, x;", 1, "wrong number of operands"),
        ("add x, x, x;", 1, "lacks a type"),
        ("mul.u32 x, x, x;", 1, "needs one of .lo, .hi, .wide"),
        ("mov.u32 %r4, 0;", 1, "'%r4' is not declared"),
        ("mov.u32 x, y;", 1, "'y' is not defined"),
        ("mov.u32 x, 1 / 0;", 16, "constant is malformed"),
        ("bra nowhere;", 1, "needs a label"),
        ("A: A:", 4, "defined twice"),
        ("@x ret;", 1, "expected a predicate"),
        ("ld.u32 x, at;", 1, "address in brackets"),
        ("call g;", 1, "'g' is called but never defined"),
        ("tex.1d.v4.s32.s32 {x,x,x,x}, [at, {x}];", 1, "textures"),
    ],
)
def test_errors_give_line_and_column(body, column, message):
    with pytest.raises(SourceError, match=message) as caught:
        read(HEADER, program(body))
    assert (caught.value.source, caught.value.line, caught.value.column) == (1, 8, column)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "no kernel"),
        (program("").replace("sm_80", "sm_90"), "newer than sm_86"),
        (program("").replace("_size 64", "_size 32"), "64-bit"),
        (program("")[:-1], "ends too soon"),
    ],
)
def test_bad_files(text, message):
    with pytest.raises(CompileError, match=message):
        read(text)
