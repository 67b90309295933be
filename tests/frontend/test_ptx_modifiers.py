"""A modifier of a PTX instruction is honoured or refused. tools/sweep tries all the forms."""

import re
import struct

import numpy as np
import pytest

import gass

NAN, NEGATIVE = 0x7FFFFFFF, 0x80000000


def double(x):
    return int.from_bytes(struct.pack("<d", x), "little")


def compiled(body, arch="sm_90", before=""):
    """The registers `d`, `r` and `h` start as the buffer's first word, and `o` is stored there."""
    return gass.compile(
        f""".version 8.7\n.target {arch}\n.address_size 64\n{before}
        .shared .align 16 .b8 tile[16];
        .visible .entry k(.param .u64 buffer) {{
        .reg .b64 at, d, e, o; .reg .b32 r, s; .reg .b16 h; .reg .pred p;
        ld.param.u64 at, [buffer]; ld.global.b64 d, [at]; mov.b64 {{r, s}}, d; cvt.u16.u32 h, r;
        mov.b64 o, 0; {body}; st.global.b64 [at], o; }}""",
        arch,
    )


def result(module, given):
    data = np.array([given], np.uint64)
    gass.launch(module, "k", 1, 1, [data], device="sim")
    return int(data[0])


_WORD, _HALF = "; cvt.u64.u32 o, r", "; cvt.u64.u16 o, h"


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
@pytest.mark.parametrize(
    ("body", "cases"),
    [
        ("cvt.sat.f64.f64 o, d", {double(7): double(1), double(-0.0): 0, 2**63 - 1: 0}),
        ("cvt.rzi.sat.f64.f64 o, d", {double(0.75): 0, double(3.5): double(1)}),
        ("cvt.sat.f64.f16 o, h", {0x4500: double(1), 0x3800: double(0.5), 0xC500: 0}),
        ("cvt.rn.sat.f64.s64 o, d", {9: double(1), 2**64 - 9: 0}),
        ("cvt.rz.sat.f32.f64 r, d" + _WORD, {double(1e300): 0x3F800000, double(-1): 0}),
        ("max.ftz.NaN.f16 h, h, h" + _HALF, {0x83FF: 0x8000, 0xFE00: 0x7FFF, 0x0400: 0x0400}),
        ("min.ftz.NaN.f16x2 r, r, s" + _WORD, {0x3C003C00_00020200: 0}),
        ("min.NaN.xorsign.abs.f32 r, r, s" + _WORD, {NEGATIVE << 32 | NAN: NAN}),
        ("rsqrt.approx.f64 e, d; testp.notanumber.f64 p, e; selp.u64 o, 1, 0, p",
         {double(float("inf")) + 1: 1, double(float("inf")): 0}),
        ("vshl.s32.u32.u32.sat.clamp r, r, s" + _WORD, {32 << 32 | NEGATIVE: 0x7FFFFFFF}),
        ("vmad.u32.u32.u32.po.shr7 r, r, s.b1, 127" + _WORD, {0x0200 << 32 | 2**31: 2**25 + 1}),
        ("vmad.s32.s32.u32.sat r, -r, s, 5" + _WORD, {2**31 << 32 | 2: NEGATIVE, 1 << 32 | 2: 3}),
    ],
)  # fmt: skip
def test_values(arch, body, cases):
    module = compiled(body, arch)
    assert {given: result(module, given) for given in cases} == cases


def test_a_padding_nan_makes_an_out_of_bounds_product_zero():
    module = compiled("mov.b32 s, 0x40004000; fma.rn.oob.f16x2 r, r, s, s" + _WORD)
    assert [result(module, x) for x in (0x7FF7_3C00, 0x7FFF_7FF7)] == [0x4400, 0x7FFF_0000]


def test_the_shared_memory_of_a_cluster_is_the_blocks_own():
    body = """cvta.shared.u64 e, tile; isspacep.shared::cluster p, e;
        cvta.to.shared::cluster.u64 e, e; st.shared::cluster.u64 [e], d;
        @p red.shared::cluster.add.u64 [e], 2; ld.shared.u64 o, [tile]"""
    assert result(compiled(body), 40) == 42


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
@pytest.mark.parametrize(
    ("address", "spaces"),
    [
        ("cvta.const.u64 e, table; add.u64 e, e, 7", {"const"}),
        ("cvta.const.u64 e, table; add.u64 e, e, 8", {"global"}),
        ("cvta.param.u64 e, buffer", {"param", "global"}),
        ("cvta.shared.u64 e, tile", {"shared"}),
        ("mov.u64 e, at", {"global"}),
    ],
)
def test_the_spaces_of_an_address(arch, address, spaces):
    names = ["global", "const", "param", "shared", "local"]
    tests = (f"isspacep.{name} p, e; @p or.b64 o, o, {1 << n}" for n, name in enumerate(names))
    module = compiled(f"{address}; add.u64 e, e, d; {'; '.join(tests)}", arch, ".const .b64 table;")
    found = result(module, 0)
    assert {name for n, name in enumerate(names) if found >> n & 1} == spaces


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.mmio.relaxed.sys.u64 o, [d]; st.mmio.relaxed.sys.global.u32 [d], r",
         r"LD\.E\.64\.MMIO\.SYS.*STG\.E\.MMIO\.SYS"),
        ("ld.global.ca.u64 o, [d]; st.wb.u32 [d], r", r"LDG\S*STRONG\.SM.*ST\.E\.STRONG\.SM"),
        ("ld.weak.global.cg.u64 o, [d]", r"LDG\S*STRONG\.GPU"),
        ("mbarrier.arrive_drop.release.cluster.shared.b64 _, [tile]", r"MEMBAR\.ALL\.GPU.*SYNCS"),
        ("mbarrier.test_wait.parity.acquire.cluster.shared.b64 p, [tile], r", "SYNCS.*CCTL.IVALL"),
        ("membar.proxy.alias", r"MEMBAR\.SC.*CCTL\.IVALL"),
        ("fence.proxy.tensormap::generic.acquire.gpu [d], 128", r"UTMACCTL\.IV"),
        ("pmevent 2; pmevent.mask 0x30", "PMTRIG 0x4 .*PMTRIG 0x30 "),
        ("griddepcontrol.launch_dependents", "PREEXIT"),
        ("setp.eq.u32 p, r, 0; @p brkpt", r"BPT\.TRAP"),
    ],
)  # fmt: skip
def test_what_only_the_listing_shows(body, expected):
    assert re.search(expected, compiled(body).sass, re.DOTALL)


@pytest.mark.parametrize("order", ["relaxed.cluster", "release.cta"])
def test_other_arrivals_need_no_fence(order):
    assert "MEMBAR" not in compiled(f"mbarrier.arrive.{order}.shared.b64 _, [tile]").sass


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("add.f32.f16 r, h, r", "'.f32' is not supported"),
        ("activemask.f64 r", "'.f64' is not supported"),
        ("ld.global.L1::keep_forever.u32 r, [at]", "'.L1::keep_forever' is not supported"),
        ("ld.mmio.relaxed.gpu.u32 r, [at]", "'.mmio' is not supported"),
        ("prefetch.global.L3 [at]", "'.L3' is not supported"),
        ("mbarrier.arrive.acquire.cta.shared.b64 _, [tile]", "'.acquire' is not supported"),
        ("mapa.u64 d, d, r", "clusters are not supported"),
        ("multimem.st.global.b32 [at], r", "multimem addresses are not supported"),
    ],
)
def test_what_no_rule_reads_is_refused(body, message):
    with pytest.raises(gass.CompileError, match=re.escape(message)):
        compiled(body)
