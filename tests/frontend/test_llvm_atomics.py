"""The orderings and scopes of LLVM's atomics, in the machine code."""

import re
import warnings

import pytest

import gass
from gass.errors import CompileWarning

pytestmark = pytest.mark.filterwarnings("error")


def kernel(body, space=1, name="k"):
    pointers = f"ptr addrspace({space}) %p, ptr addrspace(1) %out"
    store = "store i32 %v, ptr addrspace(1) %out"
    body = body.replace("P", f"ptr addrspace({space}) %p")
    return f"define ptx_kernel void @{name}({pointers}) {{\n{body}\n{store}\nret void\n}}\n"


def ordering(text, **options):
    """The fences, and the scope of each access that has one."""
    with warnings.catch_warnings(action="ignore", category=CompileWarning):
        sass = gass.compile(text, "sm_86", **options).sass
    return " ".join(re.findall(r"MEMBAR\S*|CCTL|STRONG\.\w+|ATOMS|LDS", sass))


ADD = "%v = atomicrmw add P, i32 3 "


@pytest.mark.parametrize(
    ("body", "space", "expected"),
    [
        (ADD + "seq_cst", 1, "MEMBAR.SC.SYS CCTL STRONG.SYS CCTL"),
        (ADD + 'syncscope("device") seq_cst', 1, "MEMBAR.SC.GPU CCTL STRONG.GPU CCTL"),
        (ADD + "acq_rel", 1, "MEMBAR.ALL.SYS STRONG.SYS CCTL"),
        (ADD + "monotonic", 1, "STRONG.SYS"),
        (ADD + "seq_cst", 3, "MEMBAR.SC.CTA ATOMS MEMBAR.ALL.CTA"),
        ("%v = load atomic i32, P acquire, align 4", 3, "LDS MEMBAR.ALL.CTA"),
        ("%v = load atomic i32, P seq_cst, align 4", 1, "MEMBAR.SC.SYS CCTL STRONG.SYS CCTL"),
        (ADD + "seq_cst", 5, ""),
        (
            "%q = load ptr, P\n%v = atomicrmw add ptr %q, i32 3 acquire",
            1,
            "STRONG.SYS CCTL",
        ),
        (
            "atomicrmw xchg P, i32 1 seq_cst\nfence seq_cst\n" + ADD + "seq_cst",
            1,
            "MEMBAR.SC.SYS CCTL STRONG.SYS " * 2 + "CCTL",
        ),
        (
            "fence seq_cst\nstore i32 1, ptr addrspace(1) %out\n" + ADD + "seq_cst",
            1,
            "MEMBAR.SC.SYS CCTL " * 2 + "STRONG.SYS CCTL",
        ),
    ],
)
def test_an_ordering_gets_its_fences_and_no_more(body, space, expected):
    assert ordering(kernel(body, space)) == expected


def test_only_the_default_ordering_and_scope_can_be_relaxed():
    assert ordering(kernel(ADD + "seq_cst"), relaxed_atomics=True) == "STRONG.GPU"
    for how in ("acq_rel", 'syncscope("device") seq_cst'):
        assert ordering(kernel(ADD + how), relaxed_atomics=True) == ordering(kernel(ADD + how))


def test_libnvvms_intrinsics_are_relaxed():
    callee = '@"llvm.nvvm.atomic.load.inc.32.p1i32"'
    text = kernel(f"%v = call i32 {callee}(P, i32 9)")
    text += f"declare i32 {callee}(i32 addrspace(1)*, i32)"
    assert ordering(text) == "STRONG.GPU"


def test_the_cost_is_mentioned_once():
    text = "".join(kernel("atomicrmw or P, i32 1 seq_cst\n" + ADD + "seq_cst", 1, n) for n in "ab")
    with pytest.warns(CompileWarning, match="in 'a' and 1 more.*--relaxed-atomics") as said:
        gass.compile(text)
    assert len(said) == 1
    gass.compile(text, relaxed_atomics=True)
    gass.compile(kernel(ADD + "acq_rel"))


def test_an_unknown_scope_is_refused():
    with pytest.raises(gass.CompileError, match=r'syncscope\("agent"\)'):
        gass.compile(kernel(ADD + 'syncscope("agent") monotonic'))
