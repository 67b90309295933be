"""Text in the subset means what it does to the ordinary pipeline, which gets all other text."""

import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import gass
from benchmarks.networks import KERNEL, Network
from gass import huge
from gass.bulk.text import OutsideSubsetError, compile_text, llvm, ptx
from gass.bulk.text.recipes import COMPUTE, COPY
from gass.cli.main import main
from gass.cubin.reader import read_cubin
from gass.isa.target import TARGETS
from gass.verify import verify

ARCH = "sm_86"
FLOATS = np.float32([0, -0.0, 1, -1.5, 2.75, 1e-40, 3e9, -3e9, np.inf, np.nan, 0.3, 100])
INTEGERS = np.int32([0, 1, -1, 5, 31, 32, 33, -(2**31), 2**31 - 1, 1000, -77, 7])

PTX = """// A thread has f1 to f3, r1 to r3 and p1 to p3 as inputs, and writes at rd4.
.version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u32 count, .param .u64 .ptr .align 1 data, .param .f32 scale)
{
    .reg .f32 %f<9>;
    .reg .b32 %r<9>;
    .reg .b64 %rd<9>;
    .reg .pred %p<9>;
    ld.param.u64 %rd1, [data];
    cvta.to.global.u64 %rd2, %rd1;
    mov.u32 %r0, %tid.x;  // one block
    mul.wide.s32 %rd3, %r0, 4;
    add.s64 %rd4, %rd3, %rd2;
    ld.global.f32 %f1, [%rd4];
    ld.global.f32 %f2, [%rd4+576];
    ld.global.f32 %f3, [%rd4+1152];
    ld.global.u32 %r1, [%rd4+1728];
    ld.global.u32 %r2, [%rd4+2304];
    ld.global.u32 %r3, [%rd4+2880];
    setp.lt.s32 %p1, %r1, 5;
    setp.lt.s32 %p2, %r2, 5;
    setp.lt.s32 %p3, %r3, 5;
BODY
    ret;
}
"""
LLVM = """; The same.
target triple = "nvptx64-nvidia-cuda"
define dso_local ptx_kernel void @k(i32 noundef %count, ptr noalias %0, float %scale) #0 {
entry:
  %t = tail call i32 @llvm.nvvm.read.ptx.sreg.tid.x() #0
  %wide = zext nneg i32 %t to i64
  %at = getelementptr inbounds nuw float, ptr %0, i64 %wide
  %a2 = getelementptr i8, ptr %at, i64 576
  %a3 = getelementptr float, ptr %a2, i32 144
  %a4 = getelementptr [4 x i8], ptr %a3, i64 144
  %a5 = getelementptr i32, ptr %a4, i64 144
  %a6 = getelementptr i32, ptr %a5, i64 144
  %f1 = load float, ptr %at, align 4
  %f2 = load float, ptr %a2, align 4  ; a comment
  %f3 = load float, ptr %a3
  %i1 = load i32, ptr %a4
  %i2 = load i32, ptr %a5
  %i3 = load i32, ptr %a6
  %p1 = icmp slt i32 %i1, 5
  %p2 = icmp slt i32 %i2, 5
  %p3 = icmp slt i32 %i3, 5
BODY
  ret void
}
attributes #0 = { nounwind "target-cpu"="sm_86" }
"""
THREADS = len(FLOATS) ** 2


def in_bulk(text):
    module = compile_text(text.encode(), TARGETS[ARCH])
    assert verify(read_cubin(bytes(module.cubin))) == []
    return module


def results(module, rows, integers=INTEGERS, floats=FLOATS):
    data = np.zeros((6 + rows, THREADS), np.int32)
    for at, values in (0, floats.view(np.int32)), (3, integers):
        pairs = np.repeat(values, len(values)), np.tile(values, len(values))
        data[at : at + 3] = *pairs, np.roll(pairs[1], 5)
    gass.launch(module, "k", 1, THREADS, [np.int32(3), data, np.float32(2.5)], device="sim")
    return data


def assert_agrees(text, rows, labels=None, **inputs):
    ours, theirs = (
        results(module, rows, **inputs)
        for module in (in_bulk(text), gass.compile(text, ARCH, 0, gass.Pipeline(0), fmad=False))
    )
    differing = np.flatnonzero((ours != theirs).any(axis=1))
    assert [labels[row - 6] if labels else row for row in differing] == []
    assert ours[6:].any()


def filled(shape, operands):
    operands = iter(operands)
    return re.sub(r"(?<![a-z])_(?![a-z])", lambda _: next(operands), shape)


def variants(recipes, spell, literals):
    """Each computing recipe's shape and operands: with names, and with a literal in each place."""
    for shape, recipe in recipes.items():
        if recipe.action in (COMPUTE, COPY) and not set(recipe.types) & set("al"):
            result, *types = recipe.types
            names = [f"%{spell[letter]}{at}" for at, letter in enumerate(types, 1)]
            yield shape, result, names
            for at, letter in enumerate(types):
                if letter in literals and len(types) > 1:
                    yield shape, result, [*names[:at], literals[letter], *names[at + 1 :]]


def test_every_ptx_statement():
    spell = {"f": "f", "i": "r", "b": "r", "p": "p"}
    literals = {"f": "0fBFC00000", "i": "5", "b": "0x1F"}
    recipes = ptx.outline(PTX.encode(), TARGETS[ARCH]).recipes
    lines, labels = [], []
    for shape, result, names in variants(recipes, spell, literals):
        labels.append(filled(shape, [f"%{spell[result]}8", *names]))
        lines += [labels[-1], *["selp.u32 %r8, 1, 0, %p8;"] * (result == "p")]
        stored = "f32 {}, %f8;" if result == "f" else "b32 {}, %r8;"
        lines.append("st.global." + stored.format(f"[%rd4+{4 * THREADS * (5 + len(labels))}]"))
    assert len(labels) > 250
    assert_agrees(PTX.replace("BODY", "\n".join(lines)), len(labels), labels)


def test_every_llvm_instruction():
    """The inputs avoid what LLVM leaves open: long shifts, large floats, the order of zeros."""
    spell, literals = {"f": "f", "i": "i", "p": "p"}, {"f": "-1.500000e+00", "i": "5"}
    lines, labels = [], []
    for shape, result, names in variants(llvm.outline(LLVM.encode()).recipes, spell, literals):
        row = len(labels)
        shape = shape.replace("float @llvm.rough.", "afn float @llvm.")
        is_shift = re.search("shl|shr", shape) and names[1] == "%i2"
        is_unsigned = "fptoui float" in shape
        if is_shift or is_unsigned:
            safe = "and i32 %i2, 31" if is_shift else "select i1 %p1, float 7.5, float 3.0e+09"
            lines.append(f"%safe{row} = {safe}")
            names[-1] = f"%safe{row}"
        labels.append(filled(shape, [f"%v{row}", *names]))
        lines += [labels[-1], f"%to{row} = getelementptr i32, ptr %at, i64 {THREADS * (6 + row)}"]
        if result == "p":
            lines.append(f"%w{row} = select i1 %v{row}, i32 1, i32 0")
        value = {"f": "float %v", "i": "i32 %v", "p": "i32 %w"}[result]
        lines.append(f"store {value}{row}, ptr %to{row}, align 4")
    assert len(labels) > 150
    floats = np.float32([0, 0.5, 1, -1.5, 2.75, 1e-40, 3e8, -3e8, 9, -9, 0.3, 100])
    text = LLVM.replace("BODY", "\n".join(lines))
    assert_agrees(text, len(labels), labels, floats=floats, integers=INTEGERS // 2)


def test_llvm_comparisons_of_nans():
    tests = re.findall(r"fcmp (\w+)", " ".join(llvm.outline(LLVM.encode()).recipes))
    lines = [
        f"%{test} = fcmp {test} float %f1, %f2\n%n{test} = select i1 %{test}, i32 1, i32 2\n"
        f"%to{test} = getelementptr i32, ptr %a6, i64 {THREADS * row}\n"
        f"store i32 %n{test}, ptr %to{test}"
        for row, test in enumerate(tests, 1)
    ]
    assert len(tests) == 14
    assert_agrees(LLVM.replace("BODY", "\n".join(lines)), len(tests), tests)


def test_ptx_addresses_and_registers_that_are_written_again():
    body = """
        sub.s32 %r4, %r0, 1000;
        cvt.s64.s32 %rd5, %r4;
        shl.b64 %rd5, %rd5, 1;
        mul.lo.s64 %rd5, %rd5, 2;
        add.s64 %rd5, %rd2, %rd5;
        mov.f32 %f4, %f1;
        add.f32 %f1, %f1, %f1;
        st.global.f32 [%rd5+7456], %f4;
        add.s64 %rd6, %rd4, 20000000;
        mov.u32 %r5, -5000000;
        mul.wide.s32 %rd7, %r5, 4;
        add.s64 %rd6, %rd6, %rd7;
        st.global.f32 [%rd6+4032], %f1;
        add.s64 %rd6, %rd6, 4612;
        ld.global.u32 %r6, [%rd6+-580];
        st.global.u32 [ %rd6 + -4 ], %r6;
        st.global.u32 [%rd4], 7;"""
    assert_agrees(PTX.replace("BODY", body).replace("\n", "\r\n"), 3)


def test_llvm_addresses_and_literals():
    literals = ["0x3FD3333340000000", "-0.000000e+00", "1.0e+10", "0x7FF0000000000000", "6.25e-02"]
    body = """
        %back = sub i32 %t, 1000
        %long = sext i32 %back to i64
        %twice = shl nsw i64 %long, 1
        %bytes = mul i64 %twice, 2
        %global = addrspacecast ptr %0 to ptr addrspace(1)
        %low = getelementptr i8, ptr addrspace(1) %global, i64 %bytes
        %home = getelementptr i8, ptr addrspace(1) %low, i64 7456
        store float %scale, ptr addrspace(1) %home
        %narrow = getelementptr float, ptr %0, i32 %back"""
    for row, literal in enumerate(literals, 7):
        body += f"\n%to{row} = getelementptr float, ptr %narrow, i64 {1000 + THREADS * row}"
        body += f"\nstore float {literal}, ptr %to{row}"
    assert_agrees(LLVM.replace("BODY", body), 1 + len(literals))


def test_a_kernel_may_be_marked_by_an_annotation():
    text = LLVM.replace("ptx_kernel ", "").replace("BODY", "store i32 %count, ptr %at")
    text += '!nvvm.annotations = !{!0}\n!0 = !{ptr @k, !"kernel", i32 1}\n'
    assert (results(in_bulk(text), 0)[0] == 3).all()


@pytest.mark.parametrize(
    "line",
    [
        "div.rn.f32 %f4, %f1, %f2;",
        "add.ftz.f32 %f4, %f1, %f2;",
        "ex2.approx.f32 %f4, %f1;",
        "@%p1 add.f32 %f4, %f1, %f2;",
        "LABEL:",
        "ret;",
        "add.f32 %f4, %f1, %f2; add.f32 %f5, %f1, %f2;",
        "add.f32 %f4, %f1, %f2; /* a comment */",
        "add.f32 %f4, %f1, %f7;",
        "add.f32 %f9, %f1, %f2;",
        "add.f32 %f04, %f1, %f2;",
        "add.f32 %f4, %f1, %p1;",
        "add.f32 %f4, %f1, 1;",
        "add.f32 %f4, %f1, 0.1;",
        "add.f32 %f4, %f1, -0f3F800000;",
        "add.f32 %f4, %f1, 0d3FF0000000000000;",
        "add.f32 %f4, %f1, ~;",
        "add.f32 %f4, %f1, %;",
        "add.f32 %f4, %f1, _;",
        "add.s32 %r4, %r1, 010;",
        "add.s32 %r4, %r1, 4294967296;",
        "add.s32 %r4, %r1, 18446744073709551617;",
        "add.s32 4, %r1, 1;",
        "add.s64 %rd5, %rd1, %rd2;",
        "add.s64 %rd5, %rd3, 4;",
        "add.s64 %rd5, %rd4, 0x80000000;",
        "mul.wide.s32 %rd5, %r1, %r2;",
        "mul.wide.u32 %rd5, %r1, -4;",
        "shl.b64 %rd5, %rd3, 30;",
        "shl.b64 %rd5, %rd4, 1;",
        "ld.global.f32 %f4, [%rd3];",
        "ld.volatile.global.f32 %f4, [%rd4];",
        "ld.f32 %f4, [%rd4];",
        "ld.param.u32 %r4, [data];",
        "mov.u32 %r4, %laneid;",
        "x" * 5000,
        "é",
    ],
    ids=lambda line: line[:40],
)
def test_other_ptx_is_left_alone(line):
    with pytest.raises(OutsideSubsetError, match="line 25 is not in the subset"):
        in_bulk(PTX.replace("BODY", line))


@pytest.mark.parametrize(
    "line",
    [
        "%x = fdiv float %f1, %f2",
        "%x = fadd double 1.0, 2.0",
        "%x = fadd float %f1, %later",
        "%x = fadd float %f1, %x",
        "%x = fadd float %f1, %i1",
        "%f1 = fadd float %f1, %f2",
        "%x = fadd float %f1, 1.000000e-01",
        "%x = fadd float %f1, 0x3FB999999999999A",
        "%x = fadd float %f1, 0x7FF8000000000000",
        "%x = fadd float %f1, undef",
        "%x = call float @llvm.tanh.f32(float %f1)",
        "%x = call float @llvm.rough.tanh.f32(float %f1)",
        "%x = call float @llvm.sqrt.f32(float %f1)",
        "%x = load volatile float, ptr %at",
        "%x = load float, ptr %at, align 1",
        "%x = load float, ptr addrspace(3) %at",
        "%x = getelementptr float, ptr %at, i32 4294967295",
        "%x = add i64 %wide, 1",
        "br label %entry",
    ],
)
def test_other_llvm_is_left_alone(line):
    with pytest.raises(OutsideSubsetError, match="line 22 is not in the subset"):
        in_bulk(LLVM.replace("BODY", line))


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (PTX, "sm_80", "sm_90"),
        (PTX, "address_size 64", "address_size 32"),
        (PTX, "scale)", "scale) .maxntid 64"),
        (PTX, ".f32 scale", ".b8 scale[8]"),
        (PTX, ".visible", ".global .u32 g;\n.visible"),
        (PTX, "%p<9>;", "%p<9>; .reg .f32 %r<2>;"),
        (PTX, "ret;\n}", "ret;\n}\n.entry other()\n{\nret;\n}"),
        (LLVM, "nounwind", '"denormal-fp-math-f32"="preserve-sign"'),
        (LLVM, "nounwind", '"nvvm.maxntid"="64"'),
        (LLVM, "nounwind", '"unheard-of"="1"'),
        (LLVM, "ptx_kernel ", ""),
        (LLVM, "nvptx64-nvidia-cuda", "x86_64-linux"),
        (LLVM, "ptr noalias", "ptr byval(i64)"),
        (LLVM, "float %scale", "float %count"),
        (LLVM, "attributes", "@g = global i32 0\nattributes"),
        (LLVM, "attributes", "define ptx_kernel void @other() {\nret void\n}\nattributes"),
        (LLVM, "attributes", '!0 = !{ptr @k, !"maxntidx", i32 64}\nattributes'),
    ],
    ids=lambda text: text[:30],
)
def test_other_surroundings_are_left_alone(text, old, new):
    assert old in text
    with pytest.raises(OutsideSubsetError):
        in_bulk(text.replace("BODY", "").replace(old, new))


@pytest.mark.parametrize("language", ["ptx", "llvm"])
def test_a_huge_kernel_takes_the_bulk_path(language, monkeypatch):
    monkeypatch.setattr(huge, "HUGE_BYTES", 100_000)
    network = Network(6000, 140)
    text = getattr(network, language)()
    module = gass.compile(text, ARCH, 0)
    assert module.cubin == bytes(compile_text(text.encode(), TARGETS[ARCH]).cubin)
    assert module.kernels[KERNEL].spill_bytes > 0
    x = np.random.default_rng(0).standard_normal((32, network.width), np.float32)
    y = np.zeros_like(x)
    gass.launch(module, KERNEL, 1, 32, [x, y], device="sim")
    np.testing.assert_array_equal(y, network.evaluate(x))
    with pytest.raises(gass.CompileError, match="no MIR"):
        _ = module.mir


@pytest.fixture
def padded(tmp_path):
    """Writes a file that is huge by its comments alone."""

    def write(body=""):
        path = tmp_path / "k.ptx"
        path.write_text(PTX.replace("BODY", body + "\n//" + "." * huge.HUGE_BYTES))
        return path

    return write


def compile_verbosely(path, *options):
    arguments = ["compile", path, "--arch", ARCH, "-v", "-o", path.with_suffix(".out"), *options]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.output


def test_the_command_says_which_path_ran(padded):
    path = padded("st.global.f32 [%rd4], %f2;")
    assert "bulk path" in compile_verbosely(path, "-O0")
    assert path.with_suffix(".out").read_bytes() == gass.compile(path, ARCH, 0).cubin
    assert "bulk path" in compile_verbosely(path, "-O0", "--emit", "sass")
    assert "STG.E" in path.with_suffix(".out").read_text()
    assert "ordinary pipeline: an option" in compile_verbosely(path, "-O0", "--emit", "mir")
    assert "ordinary pipeline: an option" in compile_verbosely(path, "-O0", "--time-passes")
    assert "hint: -O0" in compile_verbosely(path, "-O1")
    told = compile_verbosely(padded("div.rn.f32 %f4, %f1, %f2;"), "-O0")
    assert "ordinary pipeline: line 25 is not in the subset: div.rn.f32 %f4, %f1, %f2;" in told


def test_mistakes_get_the_ordinary_message(padded):
    with pytest.raises(gass.CompileError, match=r"k\.ptx.*line 25"):
        gass.compile(padded("add.f32 %f4, %f1, %nothing;"), ARCH, 0)


def in_new_python(prelude, path):
    """What the command says, and the modules that it has loaded."""
    options = ["compile", str(path), "-O0", "-v", "--arch", ARCH, "-o", f"{path}.cubin"]
    script = (
        f"import sys; {prelude}; from gass.cli.main import main; "
        f"main({options}, standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr, done.stdout.split()


def test_a_small_input_loads_neither_numba_nor_numpy(tmp_path):
    (path := tmp_path / "k.ptx").write_text(PTX.replace("BODY", ""))
    told, modules = in_new_python("pass", path)
    assert "ordinary pipeline: the input is not one file of 1 MiB" in told
    assert not {"numba", "numpy", "gass.bulk"} & set(modules)


def test_without_numba_the_ordinary_pipeline_runs(padded):
    told, _ = in_new_python("sys.modules['numba'] = None", padded())
    assert "ordinary pipeline: gass.bulk needs Numba" in told
