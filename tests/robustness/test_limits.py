"""Absurd inputs are refused by name, and large ones are not."""

import numpy as np
import pytest

import gass
from benchmarks import scaling
from gass import limits
from gass.frontend.llvm import worker
from gass.frontend.ptx import body


def llvm(code, before="", parameters=""):
    return (
        f"{before}\ndefine ptx_kernel void @k(ptr %p, ptr %q{parameters}) {{\n{code}\nret void }}"
    )


def ptx(code, before=""):
    header = ".version 8.0\n.target sm_75\n.address_size 64"
    return f"{header}\n{before}\n.entry k()\n{{ .reg .b64 a; {code} ret; }}"


def mir(code, before=""):
    return f'gass-mir 2\ntarget sm_86\n{before}\nfunction "k" generic\nL0:\n{code}\nexit\n'


def copy(type_, before=""):
    return llvm(f"%x = load volatile {type_}, ptr %p\nstore volatile {type_} %x, ptr %q", before)


def escaping(type_, space, value="undef", align=4):
    code = f"store ptr addrspace({space}) @v, ptr %p"
    return llvm(code, f"@v = addrspace({space}) global {type_} {value}, align {align}")


def nested_types(depth):
    types = [f"%t{n + 1} = type {{ %t{n} }}" for n in range(depth)]
    return copy(f"%t{depth}", "\n".join(["%t0 = type { i32 }", *types]))


def nested_constant(depth):
    value = "add (i64 " * depth + "ptrtoint (ptr @v to i64)"
    value += ", i64 ptrtoint (ptr @v to i64))" * depth
    return llvm(f"store i64 {value}, ptr %p", "@v = global i32 0")


REFUSED = {
    "integer": (copy("i8000000"), "8000000 bits in an integer are 7991808 over the limit of 8192"),
    "vector": (copy("<1000000000 x i32>"), "1000000000 scalars in one value"),
    "array": (copy("[1000 x [1000 x i8]]"), "1000000 scalars in one value"),
    "named types": (nested_types(3000), "nested too deeply"),
    "literal types": (copy("[1 x " * 3000 + "i8" + "]" * 3000), "nested too deeply"),
    "constant": (nested_constant(1500), "nested too deeply"),
    "variable": (escaping(f"[{1 << 50} x i8]", 1), "bytes in 'v' are .* over the limit"),
    "data": (
        escaping(f"{{ i8, [{1 << 35} x i8] }}", 1, f"{{ i8 1, [{1 << 35} x i8] undef }}"),
        "bytes in 'v' are .* over the limit of 1073741824",
    ),
    "alignment": (escaping("i8", 1, "1", 1 << 32), "bytes of alignment for 'v'"),
    "shared": (escaping("[49200 x i8]", 3), "shared memory are 48 over the limit of 49152"),
    "constants": (escaping("[65540 x i8]", 4), "constant memory are 4 over the limit of 65536"),
    "local": (
        llvm("%a = alloca [600000 x i8]\nstore volatile ptr %a, ptr %p"),
        "600000 bytes of local memory are .* over the limit",
    ),
    "parameters": (
        llvm("", parameters=", ptr byval([40000 x i8]) %big"),
        r"in k: 40016 bytes of parameters are \d+ over the limit",
    ),
    "ptx digits": (ptx(f"mov.b64 a{'9' * 5000}, 0;"), "line 6, column .*at most 1000 digits"),
    "ptx data": (ptx("", f".global .b8 v[{1 << 36}] = {{1}};"), "line 4.*initial values"),
    "ptx brackets": (ptx(f"mov.b64 a, {'{' * 5000};"), "line 6.*nested too deeply"),
    "ptx block": (ptx("").replace("k()", f"k() .maxntid {1 << 64}"), "not the shape of a block"),
    "mir digits": (mir(f"%{'9' * 5000}:i32 = clock"), "line 6, column 1: .*at most 1000 digits"),
    "mir integer": (mir("%0:i99999 = clock"), "line 6.*at most 8192 bits"),
    "mir modifier": (mir("%0:i32 = load 0:i64"), "line 6: .*load needs one of global"),
    "mir atomic": (mir("%0:i32 = atomic.global.odd 0:i64, 1:i32"), "'odd' is not an atomic"),
    "mir pointer": (mir("", 'variable "v" global size=8 pointer=0,"w",0'), "'v' points to 'w'"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    text, message = REFUSED[name]
    with pytest.raises(gass.CompileError, match=f"^<text>: .*{message}"):
        gass.compile(text)


@pytest.mark.parametrize(
    "text",
    [nested_types(100), nested_constant(100), copy("i1024"), escaping(f"[{1 << 34} x i8]", 1)],
    ids=["types", "constant", "integer", "variable"],
)
def test_accepted(text):
    assert gass.compile(text).kernels["k"].instructions > 1


def test_a_stack_object_may_be_empty():
    module = gass.compile(ptx(".local .b8 none[0]; mov.u64 a, %clock64; st.local.b64 [none], a;"))
    assert module.kernels["k"].local_bytes > 0


def test_an_addend_wraps():
    pointer = ".visible .global .b8 v; .global .u64 link = generic(v) + {};"
    code = "ld.global.b64 a, [link]; st.b64 [a], a;"
    huge, negative = (gass.compile(ptx(code, pointer.format(n))) for n in ((1 << 64) - 1, -1))
    assert huge.cubin == negative.cubin


def test_a_name_is_not_taken_for_a_type():
    text = llvm(
        "br label %i99999\ni99999:\n%i88888 = load i32, ptr %p", '@s = global [7 x i8] c" i77777"'
    )
    assert "k" in gass.compile(text).kernels


def test_inlining_that_doubles_at_each_level_is_stopped(monkeypatch):
    monkeypatch.setattr(body, "KERNEL_VALUES", 1000)
    functions = [".func f0() { .reg .b32 t; mov.u32 t, %clock; ret; }"]
    functions += [f".func f{n + 1}() {{ call f{n}; call f{n}; ret; }}" for n in range(60)]
    with pytest.raises(gass.CompileError, match="values, with calls inlined, are"):
        gass.compile(ptx("call f60;", "\n".join(functions)))


def test_a_file_that_includes_itself(tmp_path):
    (tmp_path / "loop.inc").write_text('.include "loop.inc"\n')
    (path := tmp_path / "a.sass").write_text('.sass 1\n.target sm_86\n.include "loop.inc"\n')
    with pytest.raises(gass.CompileError, match=r"loop\.inc:1:.*include itself"):
        gass.assemble(path)


def test_llvm_is_stopped_at_its_allowance_and_then_replaced(monkeypatch):
    call = "call void @f{0}(ptr %p)\n"
    functions = ["define void @f0(ptr %p) { store volatile i8 0, ptr %p\nret void }"]
    functions += [
        f"define void @f{n + 1}(ptr %p) {{ {call.format(n) * 2} ret void }}" for n in range(60)
    ]
    with monkeypatch.context() as patch:
        patch.setattr(worker, "LLVM_OPTIMISING", limits.Allowance(0, 1 << 30))
        with pytest.raises(gass.CompileError, match="stopped at its limit of 1 s"):
            gass.compile(llvm(call.format(60), "\n".join(functions)))
    assert "k" in gass.compile(copy("i32")).kernels


@pytest.mark.parametrize("shape", scaling.SHAPES)
def test_each_shape_of_the_benchmark_survives_the_optimiser(shape):
    make = scaling.SHAPES[shape][0]
    small, large = (gass.compile(make(count)).kernels.values() for count in (4, 24))
    assert sum(k.instructions for k in large) >= sum(k.instructions for k in small) + 40


def test_a_huge_kernel_is_right_and_leaves_its_neighbour_alone(monkeypatch):
    monkeypatch.delenv("GASS_VALIDATE")
    count, neighbour = 2600, scaling.arithmetic(4, "small")
    module = gass.compile(scaling.arithmetic(count) + neighbour)
    given, out = np.arange(32, dtype=np.uint32), np.zeros(32, np.uint32)
    gass.launch(module, "k", 1, 32, [given, out, np.int32(0)], device="sim")
    values = [given]
    for i in range(count):
        product = values[i] * np.uint32(2 * i + 3)
        values.append((product >> (i % 13 + 3) ^ values[max(i - 5, 0)]) + product)
    assert (out == values[-1]).all()
    assert module.kernels["small"] == gass.compile(neighbour).kernels["small"]
