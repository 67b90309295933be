"""The manual's syntax of each PTX instruction, in the notation of `tools.sweep.forms`.

A row may allow more than the manual does, since ptxas weeds out what does not exist. Control flow
and what needs a target after sm_90 are left out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from tools.fuzz.ptx.meanings import BITS
from tools.sweep import matrices
from tools.sweep.forms import Bindings, Form, Section

_SETS: Final = {
    "int": "u16 u32 u64 s16 s32 s64",
    "word": "u32 s32",
    "bits": "b16 b32 b64",
    "half": "f16 f16x2 bf16 bf16x2",
    "float": "f32 f64 f16 f16x2 bf16 bf16x2",
    "number": "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64",
    "stored": "b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64",
    "round": "rn rz rm rp",
    "whole": "rni rzi rmi rpi",
    "order": "eq ne lt le gt ge",
    "test": "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan",
    "logic": "and or xor",
    "part": "b0 b1 b2 b3 h0 h1",
    "halves": "h10 h32 h01 h23 h00 h31 h12",
    "bytes": "b3210 b7654 b0123 b7013 b4444 b2615",
    "lanes": "b0 b1 b10 b2 b20 b21 b210 b3 b30 b31 b310 b32 b320 b321 b3210",
    "scope": "cta cluster gpu sys",
    "near": "shared shared::cta shared::cluster",
    "space": "global local shared shared::cta shared::cluster",
    "evict": "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate",
    "keep": "L2::evict_last L2::evict_normal L2::evict_first L2::evict_unchanged",
    "ahead": "L2::64B L2::128B L2::256B",
    "atomic": "and or xor exch add inc dec min max",
    "ordered": "relaxed acquire release acq_rel",
    "axis": "x y z w",
}

_INTEGERS: Final = """
    <add|sub><sat?><t:int|u16x2|s16x2> =t, ?t, ?t
    <mul|mul24><lo|hi><t:int> =t, ?t, ?t
    <mad|mad24><lo|hi><sat?><t:int> =t, ?t, ?t, ?t
    mul.wide<t:u16|s16> =b32, ?t, ?t
    mul.wide<t:word> =b64, ?t, ?t
    mad.wide<t:u16|s16> =b32, ?t, ?t, ?b32
    mad.wide<t:word> =b64, ?t, ?t, ?b64
    sad<t:int> =t, ?t, ?t, ?t
    <div|rem><t:int> =t, ?t, ?t
    <abs|neg><t:int> =t, ?t
    <min|max><relu?><t:int|u16x2|s16x2> =t, ?t, ?t
    <popc|clz><t:bits> =u32, ?t
    bfind<shiftamt?><t:int> =u32, ?t
    fns.b32 =b32, ?b32, ?u32%32, ?s32
    brev<t:bits> =t, ?t
    bfe<t:int> =t, ?t, ?u32%256, ?u32%256
    bfe<t:int> =t, ?t, ?u32, ?u32
    bfi<t:bits> =t, ?t, ?t, ?u32%256, ?u32%256
    bfi<t:bits> =t, ?t, ?t, ?u32, ?u32
    szext<clamp|wrap><t:word> =t, ?t, ?u32
    bmsk<clamp|wrap>.b32 =b32, ?u32, ?u32
    dp4a<word><word> =b32, ?b32, ?b32, ?b32
    dp2a<lo|hi><word><word> =b32, ?b32, ?b32, ?b32
    <logic><t:pred|bits> =t, ?t, ?t
    <not|cnot><t:pred|bits> =t, ?t
    <shl|shr><t:bits|int> =t, ?t, ?u32
    shf<l|r><clamp|wrap>.b32 =b32, ?b32, ?b32, ?u32
    prmt.b32<f4e|b4e|rc8|ecl|ecr|rc16?> =b32, ?b32, ?b32, ?b32
""" + "\n".join(
    f"lop3.b32 =b32, ?b32, ?b32, ?b32, {table}\n"
    f"lop3<and|or>.b32 =b32|=pred, ?b32, ?b32, ?b32, {table}, ?pred"
    for table in range(256)
)

_CARRIES: Final = """
    <add|sub|addc|subc><cc?><t:word|u64|s64> =t, ?t, ?t
    <mad|madc><lo|hi><cc?><t:word|u64|s64> =t, ?t, ?t, ?t
"""

_FLOATS: Final = """
    <add|sub|mul><round?><ftz?><sat?><t:float> =t, ?t, ?t
    <fma|mad><round|rn.oob?><ftz?><sat?><relu?><t:float> =t, ?t, ?t, ?t
    div<round|approx|full><ftz?><t:float> =t, ?t, ?t
    <rcp|sqrt|rsqrt|sin|cos|lg2|ex2|tanh><round|approx><ftz?><t:float> =t, ?t
    <abs|neg><ftz?><t:float> =t, ?t
    <min|max><ftz?><NaN?><xorsign.abs?><t:float> =t, ?t, ?t
    copysign<t:float> =t, ?t, ?t
    testp<finite|infinite|number|notanumber|normal|subnormal><t:float> =pred, ?t
"""

_COMPARISONS: Final = """
    set<test><ftz?><d:word|u16|s16|f32|half><t:bits|int|float> =d, ?t, ?t
    set<test><logic><ftz?><d:word|u16|s16|f32|half><t:bits|int|float> =d, ?t, ?t, ?pred
    setp<test><ftz?><t:bits|int|float> =pred, ?t, ?t
    setp<test><ftz?><t:bits|int|float> =pred|=pred, ?t, ?t
    setp<test><logic><ftz?><t:f16|bf16> =pred, ?t, ?t, ?pred
    setp<test><logic><ftz?><t:bits|int|float> =pred|=pred, ?t, ?t, !?pred
    selp<t:bits|int|float> =t, ?t, ?t, ?pred
    slct<ftz?><t:bits|int|float><c:s32|f32> =t, ?t, ?t, ?c
"""

_CONVERSIONS: Final = """
    mov<t:pred|bits|int|float> =t, ?t
    mov.b32 =b16*2, ?b32; mov.b32 =b32, ?b16*2
    mov.b64 =b16*4, ?b64; mov.b64 =b64, ?b16*4
    mov.b64 =b32*2, ?b64; mov.b64 =b64, ?b32*2
    mov.b128 q0, ?b64*2; mov.b128 =b32*4, q0
    mov.b128 q0, ?b32*4; mov.b128 =b64*2, q0
    cvt<round|whole?><ftz?><sat?><d:number><t:number> =d, ?t
    cvt<~round|whole?><sat?><number><t:number> =b64, ?t
    cvt<sat?><u8|u16|u32|s8|s16|s32><u8|u16|u32|s8|s16|s32> =b64, ?b64
    cvt<round|rna><ftz?><relu|satfinite|relu.satfinite><d:f16|bf16|tf32>.f32 =d, ?f32
    cvt<round|rna><ftz?>.tf32.f32 =tf32, ?f32
    cvt<round><ftz?><relu?><satfinite?><d:f16x2|bf16x2|e4m3x2|e5m2x2>.f32 =d, ?f32, ?f32
    cvt<round><relu?><satfinite?><d:e4m3x2|e5m2x2><t:f16x2|bf16x2> =d, ?t
    cvt<round><relu?><d:f16x2|bf16x2><t:e4m3x2|e5m2x2> =d, ?t
    cvt.pack.sat<u16|s16>.s32 =b32, ?s32, ?s32
    cvt.pack.sat<u2|s2|u4|s4|u8|s8>.s32.b32 =b32, ?s32, ?s32, ?b32
"""

_SCALAR: Final = "<vadd|vsub|vabsdiff|vmin|vmax><word><word><word><sat?>"
_SHIFTS: Final = "<vshl|vshr><word><word>.u32<sat?><clamp|wrap>"
_PARTS: Final = "?b32<~part?>, ?b32<~part?>"
_VIDEO: Final = "\n".join(
    [
        *(
            f"{name} =b32, ?b32, ?b32\n{name} =b32, {_PARTS}\n{name} =b32<part>, {_PARTS}, ?b32\n"
            f"{name}<add|min|max> =b32, ?b32, ?b32, ?b32\n{name}<add|min|max> =b32, {_PARTS}, ?b32"
            for name in (_SCALAR, _SHIFTS, "vset<word><word><order>")
        ),
        *(
            f"vmad<word><word><word><po?><sat?><shr7|shr15?> =b32, {a}?b32{s}, {b}?b32{s}, {c}?b32"
            for a, b, c in [("", "", ""), ("-", "", ""), ("", "", "-"), ("-", "-", "-")]
            for s in ("", "<~part?>")
        ),
        *(
            f"{name} =b32, ?b32, ?b32, ?b32\n{name} =b32<~{mask}>, ?b32<~{s}>, ?b32<~{s}>, ?b32"
            for n, mask, s in [(2, "h0|h1|h10", "halves"), (4, "lanes", "bytes")]
            for name in (
                f"<vadd{n}|vsub{n}|vavrg{n}|vabsdiff{n}|vmin{n}|vmax{n}><word><word><word><sat|add?>",
                f"vset{n}<word><word><order><add?>",
            )
        ),
    ]
)

_THREADS: Final = """
    shfl.sync<up|down|bfly|idx>.b32 =b32, ?b32, ?u32, ?u32%8192, -1
    shfl.sync<up|down|bfly|idx>.b32 =b32|=pred, ?b32, ?u32%32, ?u32%8192, -1
    vote.sync<all|any|uni>.pred =pred, ?pred, -1
    vote.sync<all|any|uni>.pred =pred, !?pred%1, -1
    vote.sync.ballot.b32 =b32, !?pred, -1
    match.any.sync<t:bits> =b32, ?t, -1
    match.all.sync<t:bits> =b32|=pred, ?t, -1
    match.all.sync<t:bits> =b32|=pred, ?t%1, -1
    redux.sync<add|min|max|logic><t:word|b32> =t, ?t, -1
    elect.sync =b32|=pred, -1
    bar.warp.sync -1; activemask.b32 =b32
    mov.u32 =b32, %<tid|ntid|ctaid|nctaid><axis>
    mov.u16 =b16, %<tid|ntid|ctaid|nctaid><axis>
    mov.u32 =b32, %<laneid|nwarpid|dynamic_smem_size>
    mov.u32 =b32, %<lanemask_eq|lanemask_lt|lanemask_le|lanemask_gt|lanemask_ge>
"""

_ADDRESSES: Final = "\n".join(
    f"cvta.{space}.u64 d0, {place}; cvta.to.{space}.u64 d1, d0; setp.eq.u64 =pred, d1, {place}; "
    f"isspacep<space|const|param> =pred, d0"
    for space in (*_SETS["space"].split(), "const", "param", "param::entry")
    for place in [f"{'table' if space[0] in 'cp' else 'cell'}_{space.partition(':')[0]}"]
)

_BARRIERS: Final = """
    <bar|barrier><cta?>.sync<aligned?> 1
    <bar|barrier><cta?>.sync<aligned?> 2, 128
    <bar|barrier><cta?>.red.popc<aligned?>.u32 =u32, 3, ?pred
    <bar|barrier><cta?>.red.popc<aligned?>.u32 =u32, 4, 128, !?pred
    <bar|barrier><cta?>.red<and|or><aligned?>.pred =pred, 5, ?pred
    <bar|barrier><cta?>.red<and|or><aligned?>.pred =pred, 6, 128, !?pred%1
    membar<cta|gl|sys|proxy.alias>
    fence<sc|acq_rel|acquire|release?><scope>
    fence<acquire|release><sync_restrict::shared::cta|sync_restrict::shared::cluster>.cluster
    fence.mbarrier_init.release.cluster
    fence.proxy.alias
    fence.proxy.async<global|near?>
    fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster
    fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster
    fence.proxy.tensormap::generic.release<scope>
    griddepcontrol<wait|launch_dependents>
    nanosleep.u32 ?u32%9
    pmevent<mask?> 5
"""

_ACCESSES: Final = """
    ld<weak|volatile?><s:space?><v:v2|v4?><t:stored> =t*v, [cell]
    ld<weak?><s:space?><ca|cg|cs|lu|cv><~v:v2?><t:stored> =t*v, [cell]
    ld<relaxed|acquire><scope><s:space?><~v:v2?><t:stored> =t*v, [cell]
    ld<weak|volatile|relaxed.gpu|acquire.sys?><s:space?><t:b128> q0, [cell]; mov.b128 =b64*2, q0
    ld<s:space?><v:v2?><t:stored> =b64*v, [cell]
    st<weak|volatile?><s:space?><v:v2|v4?><t:stored> [cell], ?t*v
    st<weak?><s:space?><wb|cg|cs|wt><~v:v2?><t:stored> [cell], ?t*v
    st<relaxed|release><scope><s:space?><~v:v2?><t:stored> [cell], ?t*v
    mov.b128 q0, ?b64*2; st<weak|volatile|relaxed.gpu|release.sys?><s:space?><t:b128> [cell], q0
    atom<ordered?><scope?><s:global|near?><atomic><t:b32|b64|word|u64|s64|f32|f64> =t, [cell], ?t
    atom<ordered?><scope?><s:global|near?>.add.noftz<t:half> =t, [cell], ?t
    atom<ordered?><scope?><s:global|near?>.cas<t:bits> =t, [cell], ?t, ?t
    red<ordered?><scope?><s:global|near?><atomic><t:b32|b64|word|u64|s64|f32|f64> [cell], ?t
    red<ordered?><scope?><s:global|near?>.add.noftz<t:half> [cell], ?t
""" + "\n".join(
    f"mov.b128 q0, ?b64%2*2; mov.b128 q1, ?b64*2; atom<ordered?><scope?><s:global|near?>.{name}"
    f"<t:b128> q2, [cell], {sources}; mov.b128 =b64*2, q2"
    for name, sources in [("exch", "q1"), ("cas", "q0, q1")]
)

_POLICY: Final = "createpolicy.fractional.L2::evict_last.b64 d0"
_GLOBAL_ACCESSES: Final = f"""
    ld.mmio.relaxed.sys<s:global?><t:stored> =t, [far]
    st.mmio.relaxed.sys<s:global?><t:stored> [far], ?t
    ld<volatile|relaxed.gpu|acquire.gpu?><s:global?><evict?><ahead?><t:u32> =t, [far]
    {_POLICY}; ld<s:global?><evict|ca|cg|cs|lu|cv?>.L2::cache_hint<ahead?><t:u32> =t, [far], d0
    st<relaxed.gpu|release.gpu?><s:global?><evict><t:u32> [far], ?t
    {_POLICY}; st<s:global?><evict|wb|cg|cs|wt?>.L2::cache_hint<t:u32> [far], ?t, d0
    {_POLICY}; atom<s:global?><add|min|exch>.L2::cache_hint<t:u32|b32|f32> =t, [far], ?t, d0
    {_POLICY}; red<s:global?><add|min>.L2::cache_hint<t:u32|f32> [far], ?t, d0
    atom<ordered?><~scope?><s:global?><add|min|max><noftz?><v:v2|v4|v8><t:float> =t*v, [far], ?t*v
    red<ordered?><~scope?><s:global?><add|min|max><noftz?><v:v2|v4|v8><t:float> [far], ?t*v
"""

_READ_ONLY: Final = """
    ld.global<ca|cg|cs|evict?>.nc<~ahead?><v:v2|v4?><t:stored> =t*v, [table]
    ldu<global?><v:v2|v4?><t:stored> =t*v, [table]
    ld<weak?><const|param|param::entry><ca|cg|cs|lu|cv?><~v:v2|v4?><t:stored> =t*v, [table]
    <prefetch|prefetchu><global|local?><L1|L2|keep> [cell]
"""

_SCOPED: Final = "<release.cta|release.cluster|relaxed.cta|relaxed.cluster?><s:near?>"
_WAITS: Final = (
    "<test_wait|try_wait>%s<acquire.cta|acquire.cluster|relaxed.cta|relaxed.cluster?><s:near?>.b64"
)
_MBARRIERS: Final = f"""
    mbarrier<arrive|arrive_drop><noComplete|expect_tx?>{_SCOPED}.b64 _, [barrier]
    mbarrier<arrive|arrive_drop><noComplete?>{_SCOPED}.b64 d0, [barrier], 1
    mbarrier<arrive|arrive_drop>.expect_tx{_SCOPED}.b64 _, [barrier], ?u32%2
    mbarrier<expect_tx|complete_tx><relaxed.cta|relaxed.cluster?><s:near?>.b64 [barrier], ?u32%2
    mbarrier{_WAITS % ".parity"} =pred, [barrier], ?u32%2
    mbarrier{_WAITS % ".parity"} =pred, [barrier], ?u32%2, 10
    mbarrier.arrive.noComplete<near?>.b64 d0, [barrier], 1; mbarrier.pending_count.b64 =u32, d0
"""

_COPIES: Final = f"""
    cp.async.ca<near>.global<ahead?> [near], [table], 4
    cp.async.ca<near>.global<ahead?> [near], [table], 8, ?u32%9
    cp.async<ca|cg><near>.global<ahead?> [near], [table], 16
    cp.async<ca|cg><near>.global<ahead?> [near], [table], 16, ?u32%17
    cp.async<ca|cg><near>.global<ahead?> [near], [table], 16, ?pred
    {_POLICY}; cp.async<ca|cg><near>.global.L2::cache_hint [near], [table], 16, ?u32%17, d0
"""

_COMPLETE: Final = "mbarrier::complete_tx::bytes"
_BULK: Final = "\n".join(
    f"cp.async.bulk{shape}<near>.global{tile}.{_COMPLETE}{hint} [near], {far}, [near]{policy}\n"
    f"cp.async.bulk{shape}.global<near>{tile}.bulk_group{hint} {stored}{policy}\n"
    f"cp.async.bulk.prefetch{shape}.L2.global{tile}{hint} {far}{policy}"
    for shape, tile, far, stored in [
        ("", "", "[far], 16", "[far], [near], 16"),
        *(
            (f".tensor.{n}d", "<tile?>", f"[far, ?s32*{n}]", f"[far, ?s32*{n}], [near]")
            for n in range(1, 6)
        ),
    ]
    for hint, policy in [("", ""), (".L2::cache_hint", ", ?b64")]
)

# What has no one right result, or cannot run alone.
_NOT_RUN: Final = f"""
    <bar|barrier><cta?>.arrive<aligned?> 1, 64
    <bar|barrier><cta?><sync|arrive><aligned?> ?u32, ?u32
    <brkpt|trap>
    mov.u32 =b32, %<warpid|smid|nsmid|clock|clock_hi|globaltimer_lo|globaltimer_hi|envreg3>
    mov.u32 =b32, %<total_smem_size|aggr_smem_size|reserved_smem_offset_1>
    mov.u64 =b64, %<gridid|clock64|globaltimer|current_graph_exec>
    mbarrier.init<near?>.b64 [barrier], ?u32
    mbarrier.inval<near?>.b64 [barrier]
    mbarrier{_WAITS % ""} =pred, [barrier], ?b64
    cp.async.mbarrier.arrive<noinc?><near?>.b64 [barrier]
    cp.async.commit_group; cp.async.wait_group 1
    cp.async.bulk.commit_group; cp.async.bulk.wait_group<read?> 1
    fence.proxy.tensormap::generic.acquire<scope> [far], 128
    tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release<scope>.sync.aligned \
[far], [near], 128
    prefetch<const|param?>.tensormap [table]
    applypriority<global?>.L2::evict_normal [far], 128
    discard<global?>.L2 [far], 128
    createpolicy.fractional<keep><keep?>.b64 =b64, 0.5
    createpolicy.range<global?><keep><keep?>.b64 =b64, [far], 64, 128
    createpolicy.cvt.L2.b64 =b64, ?b64
    {_BULK}
"""

# One or two of each hardware feature that gass refuses.
_REFUSED: Final = f"""
    tex.1d.v4.f32.s32 =f32*4, [?b64, ?s32*1]
    txq.width.b32 =b32, [?b64]
    suld.b.1d.b32.trap =b32*1, [?b64, ?s32*1]
    mapa<shared::cluster?>.u64 =b64, ?b64, ?u32
    getctarank<shared::cluster?>.u64 =b32, ?b64
    barrier.cluster<arrive|wait><aligned?>
    mov.u32 =b32, %<cluster_ctarank|clusterid.x|pm0|reserved_smem_offset_begin>
    st.async.shared::cluster.{_COMPLETE}.u32 [near], ?u32, [near]
    multimem.st.global.b32 [far], ?b32
    cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [far], [near], 16
    tensormap.replace.tile.rank.global.b1024.b32 [far], ?b32
    mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 =b32*2, ?b32*2, ?b32*2, ?b32*2, ?b32, 0
"""


def _carry(_: Bindings) -> tuple[str, str]:
    return "add.cc.u32 r0, ?u32%2, -1", "addc.u32 =u32, 0, 0"


def _memory(place: str, bound: Bindings) -> tuple[str, str]:
    """Fill the 16 bytes at an address, and read them back, in the form's own type if possible."""
    type_ = bound.get("t", "b32")
    type_ = {"f16": "f16x2", "bf16": "bf16x2", "b128": "b64%2"}.get(type_, type_)
    bits = max(BITS.get(type_, 64), 32)
    type_ = type_ if BITS.get(type_, 64) == bits else "b32"
    access = f"{'.' * bool(bound['s'])}{bound['s']}.v{128 // bits}.b{bits}"
    words = f"{type_}*{128 // bits}"
    return f"st{access} [{place}2], ?{words}", f"ld{access} ={words}, [{place}2]"


def _mbarrier(_: Bindings) -> tuple[str, str]:
    """Of two more arrivals, the second ends the phase if the form has made one."""
    how = "shared.b64"
    step = (
        f"mbarrier.arrive.{how} _, [barrier]; mbarrier.test_wait.parity.{how} =pred, [barrier], 0"
    )
    return f"mbarrier.init.{how} [barrier], 3", f"{step}; {step}; mbarrier.inval.{how} [barrier]"


def _copied(_: Bindings) -> tuple[str, str]:
    return "st.shared.v2.b64 [near], ?b64*2", "cp.async.wait_all; ld.shared.v2.b64 =b64*2, [near]"


SECTIONS: Final = {
    "integers": Section(_INTEGERS),
    "carries": Section(_CARRIES, scene=_carry),
    "floats": Section(_FLOATS),
    "comparisons": Section(_COMPARISONS),
    "conversions": Section(_CONVERSIONS),
    "video": Section(_VIDEO),
    "threads": Section(_THREADS),
    "addresses": Section(_ADDRESSES),
    "barriers": Section(_BARRIERS, listed=True),
    "accesses": Section(_ACCESSES, listed=True, scene=lambda bound: _memory("cell", bound)),
    "global": Section(_GLOBAL_ACCESSES, listed=True, scene=lambda bound: _memory("far", bound)),
    "read-only": Section(_READ_ONLY, listed=True),
    "mbarriers": Section(_MBARRIERS, listed=True, scene=_mbarrier),
    "copies": Section(_COPIES, listed=True, scene=_copied),
    "matrices": Section(matrices.WARP_ROWS),
    "warpgroups": Section(matrices.WARPGROUP_ROWS, runs=False, listed=True),
    "not-run": Section(_NOT_RUN, runs=False, listed=True),
    "refused": Section(_REFUSED, runs=False, listed=True),
}


def candidates(section: str) -> Iterator[Form]:
    yield from dict.fromkeys(SECTIONS[section].forms(_SETS))
