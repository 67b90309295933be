"""Real calls through the whole compiler: recursion, pointers, and the driver's functions."""

import io
import re
import subprocess
import sys

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.runtime.gpu import local_target
from gass.sim import simulate
from tools.support.nvidia import baseline_ptx

MACHINES = ["sm_75", "sm_90", pytest.param("gpu", marks=pytest.mark.gpu)]
THREADS = 64
MASK = 0xFFFFFFFF
DECLARATIONS = """
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.shfl.sync.bfly.i32(i32, i32, i32, i32)
declare void @llvm.nvvm.barrier.cta.sync.aligned.all(i32)
declare i32 @vprintf(ptr, ptr)
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @__assertfail(ptr, ptr, i32, ptr, i64)
"""


def program(functions, body):
    """A kernel in which `body` makes %y from its thread's element %x, and its number %t."""
    return f"""{DECLARATIONS}{functions}
define ptx_kernel void @k(ptr %data) {{
entry:
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %p = getelementptr i32, ptr %data, i32 %t
  %x = load i32, ptr %p
  {body}
  store i32 %y, ptr %p
  ret void
}}"""


def architecture(machine):
    return local_target().name if machine == "gpu" else machine


def run(machine, module, inputs):
    data = np.array(inputs, np.uint32)
    gass.launch(module, "k", 1, len(data), [data], device="gpu" if machine == "gpu" else "sim")
    return data.tolist()


def check(machine, text, inputs, expected):
    arch = architecture(machine)
    for source, opt in ((text, 0), (text, 2), (baseline_ptx(text, arch), 2)):
        assert run(machine, gass.compile(source, arch, opt), inputs) == [e & MASK for e in expected]


MUTUAL = """
define i32 @f(i32 %n, i64 %wide, i1 %flag) noinline {
  %done = icmp eq i32 %n, 0
  br i1 %done, label %leaf, label %more
leaf:
  %high = lshr i64 %wide, 30
  %low = trunc i64 %high to i32
  ret i32 %low
more:
  %m = sub i32 %n, 1
  %a = call i32 @g(i32 %m, i64 %wide)
  %half = lshr i32 %m, 1
  %other = xor i1 %flag, true
  %thrice = mul i64 %wide, 3
  %b = call i32 @f(i32 %half, i64 %thrice, i1 %other)
  %c = select i1 %flag, i32 %n, i32 7
  %d = mul i32 %a, %c
  %e = sub i32 %d, %b
  ret i32 %e
}
define i32 @g(i32 %n, i64 %wide) noinline {
  %odd = trunc i32 %n to i1
  %next = add i64 %wide, 5000000000
  %a = call i32 @f(i32 %n, i64 %next, i1 %odd)
  %b = xor i32 %a, %n
  ret i32 %b
}"""


def mutual(n, wide, flag):
    if n == 0:
        return wide >> 30
    a = mutual(n - 1, wide + 5000000000, (n - 1) % 2) ^ (n - 1)
    return a * (n if flag else 7) - mutual((n - 1) // 2, wide * 3, not flag)


@pytest.mark.parametrize("machine", MACHINES)
def test_mutual_recursion_to_divergent_depths(machine):
    text = program(
        MUTUAL,
        """%a = call i32 @f(i32 %x, i64 1, i1 true)
        %b = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %a, i32 1, i32 31)
        %c = call i32 @f(i32 2, i64 9, i1 false)
        %y = add i32 %b, %c""",
    )
    inputs = [t * 5 % 7 for t in range(THREADS)]
    expected = [mutual(inputs[t ^ 1], 1, True) + mutual(2, 9, False) for t in range(THREADS)]
    check(machine, text, inputs, expected)


TABLES = """
@near = addrspace(4) externally_initialized global [2 x ptr] [ptr @twice, ptr @again]
@far = addrspace(1) externally_initialized global {i32, [3 x ptr]}
  {i32 0, [3 x ptr] [ptr @plus, ptr @again, ptr @unrelated]}
define i32 @twice(i32 %x) {
  %y = shl i32 %x, 1
  ret i32 %y
}
define i32 @plus(i32 %x) {
  %y = add i32 %x, 100
  ret i32 %y
}
define void @unrelated(double %x) {
  ret void
}
define i32 @again(i32 %x) {
  %bit = and i32 %x, 1
  %at = getelementptr ptr, ptr addrspace(4) @near, i32 %bit
  %f = load ptr, ptr addrspace(4) %at
  %rest = lshr i32 %x, 1
  %a = call i32 %f(i32 %rest)
  %y = add i32 %a, %x
  ret i32 %y
}"""
DISPATCH = """%row = and i32 %t, {rows}
  %at = getelementptr {{i32, [3 x ptr]}}, ptr addrspace(1) @far, i32 0, i32 1, i32 %row
  %f = load ptr, ptr addrspace(1) %at
  %y = call i32 %f(i32 %x)"""


def again(x):
    return x + (again(x >> 1) if x & 1 else x >> 1 << 1)


@pytest.mark.parametrize("machine", MACHINES)
def test_lanes_call_different_functions_from_tables(machine):
    expected = [again(t) if t & 1 else t + 100 for t in range(THREADS)]
    check(machine, program(TABLES, DISPATCH.format(rows=1)), range(THREADS), expected)


def test_a_pointer_to_the_wrong_kind_of_function_traps():
    module = gass.compile(program(TABLES, DISPATCH.format(rows=2)), "sm_86")
    with pytest.raises(gass.GassError, match="TRAP"):
        run("sm_86", module, range(4))


STRUCTS = """
%S = type {i8, i32, [3 x i16]}
define {i32, double} @f(ptr byval(%S) align 4 %s, i32 %n, ptr %above) noinline {
  %own = alloca i32
  %field = getelementptr %S, ptr %s, i32 0, i32 1
  %v = load i32, ptr %field
  %seen = load i32, ptr %above
  %sum = add i32 %v, %seen
  store i32 %sum, ptr %own
  store i32 %n, ptr %above
  %done = icmp eq i32 %n, 0
  br i1 %done, label %leaf, label %more
leaf:
  %first = insertvalue {i32, double} {i32 0, double 1.0}, i32 %sum, 0
  ret {i32, double} %first
more:
  store i32 %sum, ptr %field
  %m = sub i32 %n, 1
  %r = call {i32, double} @f(ptr byval(%S) align 4 %s, i32 %m, ptr %own)
  %kept = load i32, ptr %field
  %changed = load i32, ptr %own
  %a = extractvalue {i32, double} %r, 0
  %b = add i32 %a, %kept
  %c = add i32 %b, %changed
  %d = extractvalue {i32, double} %r, 1
  %e = fadd double %d, %d
  %r1 = insertvalue {i32, double} %r, i32 %c, 0
  %r2 = insertvalue {i32, double} %r1, double %e, 1
  ret {i32, double} %r2
}"""


def structs(field, n, above):
    total = field + above
    return total if n == 0 else structs(total, n - 1, total) + total + n - 1


@pytest.mark.parametrize("machine", MACHINES)
def test_each_frame_has_its_own_variables_and_byval_copies(machine):
    body = """%s = alloca %S
      %field = getelementptr %S, ptr %s, i32 0, i32 1
      store i32 %t, ptr %field
      %r = call {i32, double} @f(ptr byval(%S) align 4 %s, i32 %x, ptr %p)
      %a = extractvalue {i32, double} %r, 0
      %d = extractvalue {i32, double} %r, 1
      %b = fptosi double %d to i32
      %kept = load i32, ptr %field
      %c = add i32 %a, %b
      %y = add i32 %c, %kept"""
    inputs = [t % 5 for t in range(THREADS)]
    expected = [structs(t, x, x) + 2**x + t for t, x in enumerate(inputs)]
    check(machine, program(STRUCTS, body), inputs, expected)


COLLECTIVES = """
@slots = addrspace(3) global [64 x i32] undef
define i32 @f(i32 %n, i32 %t, i32 %x) noinline convergent {
  %done = icmp eq i32 %n, 0
  br i1 %done, label %leaf, label %more
leaf:
  ret i32 %x
more:
  %m = sub i32 %n, 1
  %a = call i32 @f(i32 %m, i32 %t, i32 %x)
  %mine = getelementptr i32, ptr addrspace(3) @slots, i32 %t
  store i32 %a, ptr addrspace(3) %mine
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %u = xor i32 %t, 32
  %theirs = getelementptr i32, ptr addrspace(3) @slots, i32 %u
  %b = load i32, ptr addrspace(3) %theirs
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  %c = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %b, i32 %n, i32 31)
  %d = mul i32 %c, 3
  %y = add i32 %d, %x
  ret i32 %y
}"""


@pytest.mark.parametrize("machine", MACHINES)
def test_barriers_and_shuffles_in_a_recursive_function(machine):
    expected = inputs = [t * t for t in range(THREADS)]
    for n in range(1, 4):
        expected = [3 * expected[t ^ n ^ 32] + inputs[t] for t in range(THREADS)]
    check(
        machine, program(COLLECTIVES, "%y = call i32 @f(i32 3, i32 %t, i32 %x)"), inputs, expected
    )


DEEP = program(
    """define i32 @f(i32 %n) noinline {
  %done = icmp eq i32 %n, 0
  br i1 %done, label %leaf, label %more
leaf:
  ret i32 0
more:
  %m = sub i32 %n, 1
  %a = call i32 @f(i32 %m)
  %b = xor i32 %a, 1
  %y = add i32 %b, %n
  ret i32 %y
}""",
    "%y = call i32 @f(i32 %x)",
)


@pytest.mark.parametrize("source", [lambda: DEEP, lambda: baseline_ptx(DEEP, "sm_86")])
def test_the_stack_overflows_with_a_trap_and_can_be_enlarged(source):
    expected = [0]
    for n in range(1, 301):
        expected.append((expected[-1] ^ 1) + n)
    assert run("sm_86", gass.compile(source()), [128]) == [expected[128]]
    with pytest.raises(gass.GassError, match="TRAP"):
        run("sm_86", gass.compile(source()), [300])
    assert run("sm_86", gass.compile(source(), stack_bytes=8192), [300]) == [expected[300]]
    with pytest.raises(gass.GassError, match="stack size"):
        gass.compile(source(), stack_bytes=0)


LIVE = 24
PRINTING = program(
    '@format = private constant [10 x i8] c"%d: %.1f\\0A\\00"',
    "\n".join(f"%v{n} = load volatile i32, ptr %p" for n in range(LIVE))
    + """
  %big = icmp ugt i32 %x, 40
  %buffer = alloca {i32, double}
  %speaks = icmp ult i32 %x, 3
  br i1 %speaks, label %print, label %after
print:
  store i32 %t, ptr %buffer
  %second = getelementptr {i32, double}, ptr %buffer, i32 0, i32 1
  %real = uitofp i32 %x to double
  store double %real, ptr %second
  %count = call i32 @vprintf(ptr @format, ptr %buffer)
  br label %after
after:
  %printed = phi i32 [%count, %print], [0, %entry]
  %s0 = select i1 %big, i32 1000, i32 %printed
"""
    + "\n".join(f"%m{n} = mul i32 %s{n}, 3\n%s{n + 1} = add i32 %m{n}, %v{n}" for n in range(LIVE))
    + f"\n%y = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %s{LIVE}, i32 1, i32 31)",
)
PRINTED = ["0: 0.0", "1: 1.0", "2: 2.0"]


@pytest.mark.parametrize("machine", MACHINES)
def test_values_survive_printf(machine):
    def total(x):
        return (1000 if x > 40 else 2 * (x < 3)) * 3**LIVE + x * (3**LIVE - 1) // 2

    check(machine, PRINTING, range(THREADS), [total(t ^ 1) for t in range(THREADS)])


def test_what_printf_prints():
    image, output = read_cubin(gass.compile(PRINTING, "sm_86").cubin), io.StringIO()
    simulate(image, "k", (1,), (THREADS,), [np.arange(THREADS, dtype=np.uint32)], output=output)
    assert output.getvalue().splitlines() == PRINTED


@pytest.mark.parametrize("machine", MACHINES)
def test_malloc_and_free(machine):
    body = """%odd = trunc i32 %x to i1
      %a = call ptr @malloc(i64 40)
      store volatile i32 %x, ptr %a
      %b = call ptr @malloc(i64 4)
      %chosen = select i1 %odd, ptr %a, ptr %b
      store volatile i32 7, ptr %b
      %c = load volatile i32, ptr %chosen
      call void @free(ptr %a)
      call void @free(ptr %b)
      %y = select i1 %odd, i32 %c, i32 %t"""
    inputs = [3 * t for t in range(THREADS)]
    check(machine, program("", body), inputs, [x if x & 1 else t for t, x in enumerate(inputs)])


STRINGS = """@text = constant [6 x i8] c"x < 9\\00"
@file = constant [5 x i8] c"a.cu\\00"
@function = constant [2 x i8] c"k\\00"
"""
UNCHECKED = "%y = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %x, i32 1, i32 31)"
ASSERTING = program(
    STRINGS,
    f"""%fine = icmp ult i32 %x, 9
  br i1 %fine, label %go, label %fail
fail:
  call void @__assertfail(ptr @text, ptr @file, i32 12, ptr @function, i64 1)
  br label %go
go:
  {UNCHECKED}""",
)


@pytest.mark.parametrize("machine", MACHINES)
def test_an_assertion_that_holds(machine):
    check(machine, ASSERTING, range(8), [t ^ 1 for t in range(8)])


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_an_assertion_that_fails(arch):
    for source in ASSERTING, baseline_ptx(ASSERTING, arch):
        with pytest.raises(gass.GassError, match=r"a\.cu:12: k: assertion `x < 9` failed"):
            run(arch, gass.compile(source, arch), range(32))


def test_an_assertion_costs_a_comparison_and_a_branch():
    def until_exit(text):
        listing = gass.compile(text, "sm_90").sass
        return len(re.findall(r"/\*\w+\*/", listing[: listing.index(" EXIT")]))

    assert until_exit(ASSERTING) == until_exit(program("", UNCHECKED)) + 2


CHILD = """
import sys, numpy, gass
data = numpy.arange(64, dtype="u4") * int(sys.argv[2])
gass.launch(gass.compile(sys.stdin.read(), sys.argv[1]), "k", 1, 64, [data], device="gpu")
"""


def in_child(text, scale=1):
    """The driver prints straight to the process's files, and a failure spoils the context."""
    command = [sys.executable, "-c", CHILD, local_target().name, str(scale)]
    return subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)


@pytest.mark.gpu
def test_the_driver_prints_and_reports_failures():
    printing, asserting, overflowing = in_child(PRINTING), in_child(ASSERTING), in_child(DEEP, 100)
    assert sorted(printing.stdout.splitlines()) == PRINTED, printing.stderr
    assert asserting.returncode and re.search(r"a\.cu:12: k: .*`x < 9` failed", asserting.stderr)
    assert overflowing.returncode and "LaunchError" in overflowing.stderr
