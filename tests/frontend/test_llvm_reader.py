"""What the LLVM reader makes of modules, what it says about them, and what it refuses."""

import codecs
import struct

import llvmlite.binding as llvm
import numpy as np
import pytest

import gass
from gass.compare.baseline import emit_ptx
from gass.errors import CompileError, SourceError
from gass.frontend.llvm import libdevice, read_llvm
from gass.ir.function import Parameter
from gass.ir.text import print_module
from gass.ir.validate import validate
from gass.isa.target import TARGETS
from tools.corpus import case

TID = "%t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()"


def kernel(body, parameters="ptr %p", before="", attributes=""):
    return (
        f"{before}\ndefine ptx_kernel void @k({parameters}) {attributes} {{\n{body}\nret void\n}}\n"
    )


def read(*texts, opt=2, fmad=False):
    sources = [text.encode() if isinstance(text, str) else text for text in texts]
    module = read_llvm(sources, TARGETS["sm_86"], opt, fmad)
    for function in module.functions:
        validate(function)
    return module


def instrs(text, op, **options):
    return [instr for instr in read(text, **options).functions[0].instrs() if instr.op == op]


def run(source, *args, threads=1, arch="sm_86"):
    gass.launch(gass.compile(source, arch), "k", (1,), (threads,), args, device="sim")
    return args[0].tolist()


# Inputs

STORE = kernel("store i32 7, ptr %p", before="; größe\n")


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: llvm.parse_assembly(text).as_bitcode(),
    ],
)
def test_every_encoding_gives_the_same_module(encode):
    assert print_module(read(encode(STORE))) == print_module(read(STORE))


def test_names_may_hold_anything():
    text = """@"größe, {x}" = addrspace(1) global i32 3
    define ptx_kernel void @"核 (1)"(ptr %"a, b") {
    "first block":
      %"%v" = load i32, ptr addrspace(1) @"größe, {x}"
      store i32 %"%v", ptr %"a, b"
      ret void }"""
    module = read(text)
    assert [module.functions[0].name, *module.variables] == ["核 (1)", "größe, {x}"]


def test_several_inputs_are_linked_in_any_order():
    user = kernel("%v = call i32 @f(i32 4)\nstore i32 %v, ptr %p", before="declare i32 @f(i32)")
    helper = "define linkonce_odr i32 @f(i32 %x) noinline { %y = mul i32 %x, 3\nret i32 %y }\n"
    other = "@unused = global i32 0\n"
    for sources in ([user, helper], [other, helper, user]):
        assert run(sources, np.zeros(1, np.int32)) == [12]


def test_a_module_without_a_layout_gets_the_gpus():
    text = kernel("%q = getelementptr {i32, i64}, ptr %p, i32 0, i32 1\nstore i64 5, ptr %q")
    assert run(text, np.zeros(2, np.int64)) == [0, 5]


def test_newer_float_literals():
    values = "float f0x3FC00000, float +inf, float -inf, float 5.724980e-03, float -qnan"
    text = kernel(f"store <5 x float> <{values}>, ptr %p, align 4")
    got = run(text, np.zeros(5, np.uint32))
    inexact = int(np.float32(5.724980e-03).view(np.uint32))
    assert got == [0x3FC00000, 0x7F800000, 0xFF800000, inexact, 0xFFC00000]


def test_newer_intrinsics_take_their_rounding_as_an_operand():
    body = """%y = call float @llvm.nvvm.fadd.ftz.f32(float %x, float %x, /* rnd=rm */ i32 3)
    store float %y, ptr %p"""
    declaration = "declare float @llvm.nvvm.fadd.ftz.f32(float, float, i32 immarg)"
    (add,) = instrs(kernel(body, "ptr %p, float %x", declaration), "fadd")
    assert add.mods == ("rm", "ftz")


def test_numbas_typed_pointers_annotations_and_warp_intrinsics():
    text = f"""
    declare {{i32, i1}} @llvm.nvvm.shfl.sync.i32(i32, i32, i32, i32, i32)
    declare {{i32, i1}} @llvm.nvvm.vote.sync(i32, i32, i1)
    define void @k(i32* %p) {{
      {TID}
      %s = call {{i32, i1}} @llvm.nvvm.shfl.sync.i32(i32 -1, i32 3, i32 %t, i32 1, i32 31)
      %odd = trunc i32 %t to i1
      %b = call {{i32, i1}} @llvm.nvvm.vote.sync(i32 -1, i32 3, i1 %odd)
      %x = extractvalue {{i32, i1}} %s, 0
      %y = extractvalue {{i32, i1}} %b, 0
      %z = add i32 %x, %y
      %q = getelementptr i32, i32* %p, i32 %t
      store i32 %z, i32* %q
      ret void }}
    !nvvm.annotations = !{{!0}}
    !0 = !{{void (i32*)* @k, !"kernel", i32 1}}"""
    assert run(text, np.zeros(32, np.uint32), threads=32) == [
        0xAAAAAAAA + (t ^ 1) for t in range(32)
    ]


@pytest.mark.parametrize("opt", [0, 2])
def test_device_functions_are_inlined_whatever_they_say(opt):
    helper = """$f = comdat any
    define linkonce_odr dso_local i32 @f(i32 %x) unnamed_addr noinline optnone comdat align 2 {
      ret i32 %x }"""
    text = kernel("%v = call i32 @f(i32 4) noinline\nstore i32 %v, ptr %p", before=helper)
    assert instrs(text, "store", opt=opt)[0].srcs[1].value == 4


def test_a_collective_in_assembly_is_not_copied_into_branches():
    text = kernel(f"""{TID}
      %c = icmp ult i32 %t, 5
      br i1 %c, label %a, label %join
    a:
      store volatile i32 1, ptr %p
      br label %join
    join:
      %s = call i32 asm sideeffect "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "=r,r"(i32 %t)
      br i1 %c, label %b, label %end
    b:
      store volatile i32 %s, ptr %p
      br label %end
    end:""")
    assert len(instrs(text, "shfl")) == 1


# What is recorded


def test_parameters_and_launch_bounds():
    bounds = '"nvvm.maxntid"="32,4" "nvvm.minctasm"="3" "nvvm.maxnreg"="40"'
    parameters = (
        "i1 %a, ptr byval({i16, double}) align 16 %b, half %c, <2 x float> %d, {i8, i32} %e"
    )
    (function,) = read(kernel("", parameters, attributes=bounds)).functions
    places = [(0, 1), (16, 16), (32, 2), (40, 8), (48, 8)]
    assert function.params == [Parameter(*place) for place in places]
    assert (function.max_threads, function.min_blocks, function.max_registers) == (
        (32, 4, 1),
        3,
        40,
    )


def test_only_variables_in_use_are_kept_with_what_they_point_to():
    before = """@unused = internal addrspace(1) global i32 1
    @far = addrspace(4) global [2 x i16] [i16 -2, i16 3]
    @near = addrspace(1) global <{i8, float, ptr}> <{i8 1, float 2.0,
        ptr getelementptr (i8, ptr addrspacecast (ptr addrspace(4) @far to ptr), i64 2)}>"""
    variables = read(kernel("store ptr addrspace(1) @near, ptr %p", before=before)).variables
    assert list(variables) == ["near", "far"]
    assert variables["near"].data == struct.pack("<bfq", 1, 2.0, 0)
    assert variables["near"].pointers == [(5, "far", 2)]
    assert (variables["far"].space, variables["far"].data) == ("constant", b"\xfe\xff\x03\x00")


def test_only_loads_that_nothing_can_change_are_invariant():
    body = "%x = load i32, ptr %a\n%y = load i32, ptr %b\n%z = add i32 %x, %y\nstore i32 %z, ptr %c"
    loads = instrs(kernel(body, "ptr noalias %a, ptr %b, ptr noalias %c"), "load")[3:]
    assert [(load.name, load.notes.get("object")) for load in loads] == [
        ("load.global.invariant", "param.0"),
        ("load.global", None),
    ]


def test_a_choice_of_two_objects_is_neither():
    body = "%q = select i1 %c, ptr %a, ptr %b\nstore i32 1, ptr %q"
    (store,) = instrs(kernel(body, "ptr noalias %a, ptr noalias %b, i1 %c"), "store")
    assert "object" not in store.notes


def test_dynamic_shared_arrays_are_one_object():
    before = "\n".join(f"@{name} = external addrspace(3) global [0 x i32]" for name in "ab")
    body = "store i32 1, ptr addrspace(3) @a\nstore i32 2, ptr addrspace(3) @b"
    first, second = instrs(kernel(body, before=before), "store")
    assert first.notes["object"] == second.notes["object"]


def test_contraction_and_flushing():
    body = "%y = fmul float %x, 3.0\nstore float %y, ptr %p"
    plain = kernel(body, "ptr %p, float %x")
    flushing = kernel(body, "ptr %p, float %x", "", '"denormal-fp-math-f32"="preserve-sign"')
    assert instrs(plain, "fmul")[0].mods == ()
    assert instrs(plain, "fmul", fmad=True)[0].mods == ("contract",)
    assert instrs(flushing, "fmul")[0].mods == ("ftz",)


def test_pairs_of_halves_stay_packed():
    body = "%x = load <4 x half>, ptr %p\n%y = fmul <4 x half> %x, %x\nstore <4 x half> %y, ptr %p"
    assert [instr.defs[0].kind for instr in instrs(kernel(body), "fmul")] == ["f16x2"] * 2


def test_a_biased_branch_says_so():
    body = "br i1 %c, label %a, label %b, !prof !0\na:\nstore i32 1, ptr %p\nbr label %b\nb:"
    for weights, mods in [("1, i32 2000", ("unlikely",)), ("3, i32 5", ())]:
        text = kernel(body, "ptr %p, i1 %c") + f'!0 = !{{!"branch_weights", i32 {weights}}}'
        assert instrs(text, "branch")[0].mods == mods


def test_source_lines_are_kept():
    stores = instrs(case("debug_build").ir("sm_86").read_text(), "store")
    assert stores
    assert all(store.notes["line"] > 0 for store in stores if store.mods[0] == "global")


# Memory intrinsics, and maths that needs libdevice


@pytest.mark.parametrize("length", ["%n", "13", "200"])
@pytest.mark.parametrize(("to", "origin"), [(0, 8), (8, 0)])
def test_memmove(length, to, origin):
    body = f"""%a = getelementptr i8, ptr %p, i32 {to}
    %b = getelementptr i8, ptr %p, i32 {origin}
    call void @llvm.memmove(ptr align 4 %a, ptr align 4 %b, i64 {length}, i1 false)"""
    size, expected = 21 if length == "%n" else int(length), list(range(256))
    expected[to : to + size] = expected[origin : origin + size]
    assert run(kernel(body, "ptr %p, i64 %n"), np.arange(256, dtype="u1"), np.int64(21)) == expected


@pytest.mark.parametrize(("length", "size"), [("%n", 0), ("%n", 5), ("23", 23), ("600", 600)])
def test_memset(length, size):
    text = kernel(
        f"call void @llvm.memset(ptr align 8 %p, i8 -3, i32 {length}, i1 0)", "ptr %p, i32 %n"
    )
    assert run(text, np.zeros(601, "u1"), np.int32(size)) == [253] * size + [0] * (601 - size)


def test_masked_accesses():
    body = """%m = bitcast i4 %bits to <4 x i1>
    %x = call <4 x i32> @llvm.masked.load(ptr align 16 %p, <4 x i1> %m, <4 x i32> splat (i32 9))
    %y = shufflevector <4 x i32> %x, <4 x i32> poison, <4 x i32> <i32 1, i32 2, i32 3, i32 0>
    call void @llvm.masked.store(<4 x i32> %y, ptr align 16 %p, <4 x i1> %m)"""
    text = kernel(body, "ptr %p, i4 %bits")
    assert run(text, np.arange(4, dtype="i4"), np.uint8(0b1011)) == [1, 9, 2, 0]


def test_frexp():
    body = """%x = load float, ptr %p
    %r = call {float, i32} @llvm.frexp(float %x)
    store {float, i32} %r, ptr %p"""
    for value in np.float32([0, -12.5, 3e-42, np.inf]):
        data = np.array([(value, 0)], "f4,i4")
        assert run(kernel(body), data) == [tuple(part.item() for part in np.frexp(value))]


def test_llvms_maths_intrinsics_come_from_libdevice():
    body = """%x = load double, ptr %p
    %y = call double @llvm.log10.f64(double %x)
    store double %y, ptr %p"""
    assert run(kernel(body), np.array([2.0])) == [pytest.approx(np.log10(2), 1e-15)]


@pytest.mark.parametrize(
    ("flags", "module_flag", "exact"),
    [("", "", True), ("contract", "ftz", True), ("afn", "", False), ("fast", "ftz", False)],
)
def test_sqrtf_is_exact_unless_the_call_asks_for_less(flags, module_flag, exact):
    body = f"%y = call {flags} float @__nv_sqrtf(float %x)\nstore float %y, ptr %p"
    text = kernel(body, "ptr %p, float %x", "declare float @__nv_sqrtf(float)")
    if module_flag:
        text += '!llvm.module.flags = !{!0}\n!0 = !{i32 4, !"nvvm-reflect-ftz", i32 1}'
    assert [root.mods.count("ftz") for root in instrs(text, "fsqrt")] == [bool(module_flag)] * exact
    assert ("sqrt.rn" in emit_ptx(text, "sm_86")) == exact


@pytest.mark.parametrize(
    ("name", "type_", "dtype"),
    [
        ("sin", "half", np.float16),
        ("cos", "<3 x half>", np.float16),
        ("log", "<2 x float>", np.float32),
        ("pow", "<2 x half>", np.float16),
    ],
)
def test_narrow_and_vector_maths_is_not_approximated(name, type_, dtype):
    operands = [f"{type_} %x", *[f"{type_} splat (half 0.5)"] * (name == "pow")]
    body = f"""%x = load {type_}, ptr %p, align 2
    %y = call {type_} @llvm.{name}({", ".join(operands)})
    store {type_} %y, ptr %p, align 2"""
    lanes = int(type_[1]) if type_[0] == "<" else 1
    x = np.array([1.000001 if name == "log" else 710, 65504, 344][:lanes], dtype)
    expected = getattr(np, name.replace("pow", "sqrt"))(x.astype(float))
    assert run(kernel(body), x) == pytest.approx(expected, float(np.finfo(dtype).eps))


DECOYS = [
    "call float @llvm.sin.f32(",
    "call afn float @__nv_sqrtf(",
    " asm 'shfl.x', ''() ; comdat {",
    "x\ntarget triple = \ndefine linkonce void @f() {\n<99999 x i99999>",
    "/* declare float @llvm.nvvm.atomic.load.add.f32( @",
]


def test_no_pattern_reaches_into_strings_names_or_comments():
    strings = "".join(
        f'@s{n} = addrspace(1) constant [{len(decoy)} x i8] c"{decoy}"\n'
        for n, decoy in enumerate(DECOYS)
    )
    comments = '; target triple = "x86_64\n/* target triple = "x86_64" */\n'
    body = "".join(f'%"{decoy}" = load i32, ptr %p\n' for decoy in DECOYS)
    text = comments + strings + kernel(body + f'store volatile i32 %"{DECOYS[0]}", ptr %p')
    variables = read(text, "@other = global i32 0\n").variables
    assert [variables[f"s{n}"].data.decode() for n in range(len(DECOYS))] == DECOYS


def test_libdevice_is_found_in_a_toolkit_and_then_in_conda(monkeypatch, tmp_path):
    toolkit, conda = (tmp_path / root / libdevice.IN_TOOLKIT for root in ("toolkit", "conda"))
    for path in (toolkit, conda):
        path.parent.mkdir(parents=True)
        path.touch()
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    monkeypatch.setattr("site.getsitepackages", list)
    monkeypatch.setattr("site.ENABLE_USER_SITE", False)
    assert libdevice.find() == str(toolkit)
    assert list(libdevice._candidates())[-1] == str(conda)


def test_a_missing_libdevice_is_explained(monkeypatch):
    monkeypatch.setattr(libdevice, "_candidates", lambda: iter(()))
    text = kernel("call float @__nv_expf(float 1.0)", before="declare float @__nv_expf(float)")
    with pytest.raises(CompileError, match=r"__nv_expf needs .*pip install nvidia-nvvm"):
        read(text)


# Errors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no kernel"),
        ("define void @f() { ret void }", "no kernel"),
        ('target triple = "x86_64-pc-linux-gnu"\n' + STORE, "x86_64-pc-linux-gnu"),
        (b"BC\xc0\xde" + bytes(range(60)), "damaged bitcode"),
        (b"\x7fELF\0\0\1", "neither LLVM text nor bitcode"),
        (kernel("%a = add i32 %b, 1\n%b = add i32 %a, 1"), "invalid IR: .*dominate"),
        (kernel("call void @g()", before="declare void @g()"), "in 'k'.*'g' is called but never"),
        (kernel("store i32 0, ptr @g", before="@g = external global i32"), "'g' is declared but"),
        (kernel("store fp128 %x, ptr %p", "ptr %p, fp128 %x"), "in 'k': the type fp128"),
        (kernel("%a = alloca i8, i32 %n\nstore ptr %a, ptr %p", "ptr %p, i32 %n"), "variable size"),
        (
            kernel("%c = call i32 @llvm.nvvm.read.ptx.sreg.clusterid.x()\nstore i32 %c, ptr %p"),
            "clusters",
        ),
        (kernel('call void asm "\\0A frob;", ""()'), "assembly, line 2, column 2: .*'frob'"),
        (kernel('call void asm "", "m"(ptr %p)'), "constraint 'm'"),
        (kernel("", attributes='"nvvm.maxntid"="0"'), "shape of a block"),
    ],
)
def test_bad_input_gets_a_short_error(text, message):
    with pytest.raises(CompileError, match=message) as caught:
        read(text)
    assert len(str(caught.value).splitlines()) == 1


def test_a_syntax_error_names_its_source_and_place():
    with pytest.raises(SourceError, match="undefined value '%q'") as caught:
        read("@a = global i32 0\n", kernel("store i32 0, ptr %q"))
    assert (caught.value.source, caught.value.line, caught.value.column) == (1, 3, 18)
