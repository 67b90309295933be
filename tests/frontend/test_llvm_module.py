"""Nothing in an LLVM module is dropped in silence: attributes, linkage, variables and allocas."""

import numpy as np
import pytest

import gass
from gass.errors import CompileError
from gass.frontend.llvm import read_llvm
from gass.ir.function import Parameter
from gass.isa.target import TARGETS


def kernel(body="", before="", parameters="ptr %p", attributes=""):
    head = f"define ptx_kernel void @k({parameters}) {attributes}"
    return f"{before}\n{head} {{\nentry:\n{body}\nret void\n}}\n"


def read(*texts, arch="sm_86"):
    return read_llvm([text.encode() for text in texts], TARGETS[arch])


def run(source, data, *args, opt=2):
    gass.launch(gass.compile(source, opt=opt), "k", 1, 1, [data, *args], device="sim")
    return data.tolist()


def annotated(subject, key):
    return f'!nvvm.annotations = !{{!0}}\n!0 = !{{{subject}, !"{key}", i32 1}}\n'


HELPER = "define void @f(ptr %p) {} {{ store i32 1, ptr %p ret void }}"
CALL = "call void @f(ptr %p)"
VARIABLE = "@v = addrspace(1) global i32 7\n"
LIST = "appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 1, ptr @f, ptr null}]\n"
KEPT_ALLOCA = """br label %loop
loop:
  %last = phi ptr [%p, %entry], [%new, %loop]
  %new = alloca i32
  store volatile i32 1, ptr %new
  %x = load volatile i32, ptr %last
  %again = icmp eq i32 %x, 5
  br i1 %again, label %loop, label %end
end:"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (kernel(attributes='"nvvm.frob"="1"'), "in 'k': the attribute 'nvvm.frob'"),
        (kernel(attributes='"nvvm.maxclusterrank"="4"'), "in 'k': clusters"),
        (kernel(attributes='"nvvm.blocksareclusters"'), "clusters"),
        (kernel(attributes='"denormal-fp-math"="positive-zero"'), "mode 'positive-zero'"),
        (kernel(attributes='section "s"'), "'section'"),
        (kernel(attributes="prologue i32 1"), "'prologue'"),
        (kernel(parameters='ptr "frob" %p'), "attribute 'frob'"),
        (kernel(CALL, HELPER.format("sanitize_address")), "in 'f': .*'sanitize_address'"),
        (kernel(CALL + ' "frob"', HELPER.format("")), "in 'k': the attribute 'frob'"),
        (kernel('call void @f(ptr "frob" %p)', HELPER.format("")), "in 'k': the attribute 'frob'"),
        (kernel(CALL + ' ["deopt"(i32 1)]', HELPER.format("")), "operand bundle 'deopt'"),
        (kernel(before="define spir_kernel void @g() { ret void }"), "in 'g': .*'spir_kernel'"),
        (kernel(before='module asm ".global .u32 x;"'), "module asm"),
        (kernel(before="@llvm.global_ctors = " + LIST + HELPER.format("")), "constructors"),
        (kernel(before="@llvm.global_dtors = " + LIST + HELPER.format("")), "destructors"),
        (kernel(before="@v = thread_local global i32 0"), "'v': .*'thread_local'"),
        (kernel(before='@v = global i32 0, section "s"'), "'v': .*'section'"),
        (kernel(before=VARIABLE + "@w = alias i32, ptr addrspace(1) @v"), "'w': aliases"),
        (kernel(before="@w = alias void (ptr), ptr @k"), "'w': aliases"),
        (kernel(before="@v = global ptr @k"), "address of the kernel"),
        (kernel() + annotated("ptr @k", "frob"), "in 'k': the annotation 'frob'"),
        (kernel(before=VARIABLE) + annotated("ptr addrspace(1) @v", "texture"), "textures"),
        (kernel() + '!llvm.module.flags = !{!0}\n!0 = !{i32 1, !"frob", i32 1}', "flag 'frob'"),
        (kernel() + "!nvvm.reflection = !{}", "'nvvm.reflection'"),
        (kernel(KEPT_ALLOCA), "alloca in a loop"),
        (
            kernel(
                "call void @llvm.memset.element.unordered.atomic"
                "(ptr align 4 %p, i8 1, i8 %n, i32 4)",
                parameters="ptr %p, i8 %n",
            ),
            "unordered.atomic",
        ),
    ],
)
def test_what_no_rule_honours_is_refused(text, message):
    with pytest.raises(CompileError, match=message):
        read(text)


def test_hints_and_facts_are_accepted():
    attributes = 'cold uwtable memory(readwrite) "no-builtin-memcpy" "julia.fsig"="section gc"'
    before = """@llvm.global_ctors = appending global [0 x {i32, ptr, ptr}] zeroinitializer
    @same = alias void (ptr), ptr @f"""
    body = 'call void @llvm.assume(i1 true) ["align"(ptr %p, i64 4)]\n' + CALL
    parameters = "ptr noundef captures(address, read_provenance) initializes((0, 4)) %p"
    text = kernel(body, before + "\n" + HELPER.format(""), parameters, attributes)
    text += '!llvm.module.flags = !{!0}\n!0 = !{i32 8, !"PIC Level", i32 2}'
    assert run(text, np.zeros(1, "i4")) == [1]


def test_an_annotation_aligns_a_parameter():
    text = kernel(parameters="i8 %a, {i32, i32} %b, ptr byval(i32) alignstack(8) %c")
    text += '!nvvm.annotations = !{!0}\n!0 = !{ptr @k, !"align", i32 u0x20010}'
    assert read(text).functions[0].params == [Parameter(0, 1), Parameter(16, 8), Parameter(24, 4)]


def test_a_function_keeps_its_own_denormal_mode():
    helper = "define float @f(float %x) { %y = fmul float %x, 0.5 ret float %y }"
    body = """%x = load float, ptr %p
    %kept = call float @f(float %x)
    %flushed = fmul float %x, 0.25
    %both = insertelement <2 x float> poison, float %kept, i32 0
    %all = insertelement <2 x float> %both, float %flushed, i32 1
    store <2 x float> %all, ptr %p"""
    text = kernel(body, helper, attributes='"denormal-fp-math-f32"="preserve-sign"')
    assert run(text, np.float32([2.0**-126, 1])) == [2.0**-127, 0]


def test_a_flushing_half_intrinsic_flushes_after_llvm_has_made_it_generic():
    body = """%x = load half, ptr %p
    %y = call half @llvm.nvvm.fma.rn.ftz.f16(half %x, half %x, half %x)
    store half %y, ptr %p"""
    text = kernel(body, attributes='"denormal-fp-math"="preserve-sign"')
    assert run(text, np.float16([1e-6])) == [0]


@pytest.mark.parametrize(("scope", "fences"), [("cta", 0), ("cluster", 1)])
def test_an_mbarrier_intrinsic_keeps_its_scope(scope, fences):
    body = (
        f"call i64 @llvm.nvvm.mbarrier.arrive.scope.{scope}.space.cta(ptr addrspace(3) %b, i32 1)"
    )
    (function,) = read(kernel(body, parameters="ptr addrspace(3) %b"), arch="sm_90").functions
    assert sum(instr.op == "fence" for instr in function.instrs()) == fences


# Variables and linkage


def test_variables_that_only_the_host_uses_are_kept():
    before = """@plain = global i32 1
    @static = internal addrspace(1) externally_initialized global i32 0
    @template = linkonce_odr addrspace(4) externally_initialized global i32 0
    @used = internal addrspace(1) global i32 0
    @"a@b" = addrspace(1) global ptr @plain
    @function = addrspace(1) global ptr @f
    @dead = internal addrspace(1) global i32 0
    @llvm.compiler.used = appending global [1 x ptr]
        [ptr addrspacecast (ptr addrspace(1) @used to ptr)], section "llvm.metadata"
    """
    variables = read(kernel(before=before + HELPER.format(""))).variables
    assert set(variables) == {"plain", "static", "template", "used", "a@b", "function"}
    assert variables["a@b"].pointers == [(0, "plain", 0)]


def test_a_function_pointer_that_the_host_fetched_can_be_called():
    before = "@function = addrspace(1) global ptr @f\n" + HELPER.format("")
    text = kernel("call void %g(ptr %p)", before, "ptr %p, ptr %g")
    pointer = np.frombuffer(read(text).variables["function"].data, "u8")[0]
    assert run(text, np.zeros(1, "i4"), pointer) == [1]


def test_an_initial_value_may_be_an_address_in_the_constant_space():
    before = """@c = addrspace(4) externally_initialized global [2 x i32] [i32 5, i32 6]
    @at = addrspace(1) global ptr addrspace(4) getelementptr (i32, ptr addrspace(4) @c, i32 1)"""
    body = """%a = load ptr addrspace(4), ptr addrspace(1) @at
    %x = load i32, ptr addrspace(4) %a
    store i32 %x, ptr %p"""
    assert run(kernel(body, before), np.zeros(1, "i4")) == [6]


@pytest.mark.parametrize("space", ["", "addrspace(1)"])
def test_a_managed_variable_is_marked(space):
    before = f"@v = {space} global i32 7\n@w = global i32 7"
    variables = read(kernel(before=before) + annotated(f"ptr {space} @v", "managed")).variables
    assert (variables["v"].managed, variables["w"].managed) == (True, False)


@pytest.mark.parametrize("linkage", ["weak", "weak_odr", "linkonce", "linkonce_odr", "common"])
def test_a_variable_that_several_files_define_is_one_object(linkage):
    defined = f"@v = {linkage} addrspace(1) global i32 0\n"
    setter = "define void @set() { store i32 7, ptr addrspace(1) @v ret void }"
    body = "call void @set()\n%x = load i32, ptr addrspace(1) @v\nstore i32 %x, ptr %p"
    declared = "@v = external addrspace(1) global i32\n"
    user = kernel(body, "declare void @set()")
    for sources in (
        [defined + user, defined + setter],
        ["@other = global i32 0\n", defined, declared + setter, declared + user],
    ):
        assert run(sources, np.zeros(1, "i4")) == [7]


def test_a_strong_definition_beats_a_weak_one_and_not_another():
    def helper(linkage, value):
        return f"define {linkage} void @f(ptr %p) {{ store i32 {value}, ptr %p ret void }}\n"

    weak = kernel(CALL, helper("weak", 1))
    assert run([weak, helper("", 2)], np.zeros(1, "i4")) == [2]
    assert run([helper("", 2), weak], np.zeros(1, "i4")) == [2]
    with pytest.raises(CompileError, match="multiply defined"):
        read(kernel(CALL, helper("", 1)), helper("", 2))


@pytest.mark.parametrize("name", ["@f", "@v"])
def test_a_weak_reference_to_nothing_is_null(name):
    before = "declare extern_weak void @f(ptr)\n@v = extern_weak global i32"
    body = f"%absent = icmp eq ptr {name}, null\n%x = zext i1 %absent to i32\nstore i32 %x, ptr %p"
    assert run(kernel(body, before), np.zeros(1, "i4")) == [1]


# Allocas


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("layout", ["", 'target datalayout = "e-p5:32:32-i64:64-A5"'])
def test_an_alloca_in_the_local_space(layout, opt):
    body = """%a = alloca [4 x i16], addrspace(5)
    call void @llvm.lifetime.start(ptr addrspace(5) %a)
    store <4 x i16> <i16 5, i16 6, i16 7, i16 8>, ptr addrspace(5) %a, align 2
    %at = getelementptr i16, ptr addrspace(5) %a, i64 %n
    store volatile i16 9, ptr addrspace(5) %at
    %all = load <4 x i16>, ptr addrspace(5) %a, align 2
    store <4 x i16> %all, ptr %p"""
    text = kernel(body, layout, "ptr %p, i64 %n")
    assert run(text, np.zeros(4, "i2"), np.int64(2), opt=opt) == [5, 6, 9, 8]


def test_an_alloca_in_a_loop_may_be_used_within_its_trip():
    body = KEPT_ALLOCA.replace("[%new, %loop]", "[%p, %loop]").replace("ptr %last", "ptr %new")
    assert run(kernel(body + "\nstore i32 %x, ptr %p"), np.zeros(1, "i4")) == [1]
