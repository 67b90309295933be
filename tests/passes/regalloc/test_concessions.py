"""Kernels that fit only once the allocator has given something up."""

import networkx
import numpy as np
import pytest

import gass
from tests.support import matrices

PRINTF = """{ .param .b64 f; .param .b64 v; .param .b32 c; cvta.global.u64 y, nothing;
st.param.b64 [f], y; st.param.b64 [v], y; call (c), vprintf, (f, v); }"""
_HEADER = """.extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 v);
.global .align 8 .b8 nothing[8];
"""
LANES = np.arange(32, dtype="u4")


def run(body, rows, bounds="", **options):
    """The module, and what it stores from the first `rows` of the d registers."""
    source = matrices.ptx_kernel("sm_90a", body + matrices.store_words("d", rows))
    source = source.replace(".visible", _HEADER + ".visible").replace(") {", f") {bounds} {{", 1)
    inputs, output = np.arange(64 * 32, dtype="u4"), np.zeros((rows, 32), "u4")
    return matrices.run(source, "sm_90a", "sm_90a", [inputs, output], **options), output


def _uniform_readers_last(region):
    """A scheduling strategy that makes as many uniform values live as it can."""

    def reads_uniform(node):
        return any(reg.kind == "UR" for reg in region.graph.instrs[node].read())

    return networkx.lexicographical_topological_sort(region.graph.to_networkx(), reads_uniform)


@pytest.mark.parametrize("count, call", [(70, ""), (30, PRINTF)], ids=["alone", "with a call"])
def test_more_uniform_results_than_registers(count, call):
    pipeline = gass.Pipeline()
    pipeline.schedule_with(_uniform_readers_last)
    sums = (f"add.u32 r{n}, t, {n}; redux.sync.add.u32 d{n}, r{n}, -1;" for n in range(count))
    _, output = run("".join(sums) + call, count, pipeline=pipeline)
    assert output.tolist() == [[int((LANES + n).sum())] * 32 for n in range(count)]


def test_uniform_values_and_predicates_come_back_for_uniform_instructions():
    counts = range(70)
    lines = [
        ".sass 1\n.target sm_90\n.kernel k\n.param out size=8",
        ".reg word, at[2]\n.ureg u[70], total, where[2]\n.upred odd[9]",
        *(f"UMOV u[{n}], {n * n}" for n in counts),
        *(f"UISETP.NE.AND odd[{n}], UPT, u[{n % 2}], URZ, UPT" for n in range(9)),
        "UMOV total, 0",
        *(f"UIADD3 total, total, u[{n}], URZ" for n in counts),
        *(f"@odd[{n}] UIADD3 total, total, {1 << 20 + n}, URZ" for n in range(9)),
        "MOV word, total\nLDC.64 at, out\nULDC.64 where, DESCRIPTOR",
        "STG.E desc[where][at.64], word\nEXIT",
    ]
    out = np.zeros(1, "u4")
    gass.launch(gass.assemble("\n".join(lines)), "k", 1, 32, [out], device="sim")
    assert out[0] == sum(n * n for n in counts) + (0b010101010 << 20)


@pytest.mark.parametrize("call", ["", PRINTF], ids=["alone", "with a call"])
def test_tma_leaves_uniform_registers_for_reductions_and_calls(call):
    body = f""".shared .align 128 .b8 cell[256]; setp.eq.u32 q, t, 0; mov.u32 d0, 0;
    @q mbarrier.init.shared.b64 [cell], 1; ld.global.u32 n, [input]; setp.ne.u32 q, n, 0;
    @q cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes
        [cell+128], [input, {{n, n, n, n, n}}], [cell];
    setp.lt.u32 p, t, 8; @p bra PAST; redux.sync.add.u32 d0, t, 0xffffff00; PAST: {call}"""
    _, output = run(body, 1)
    assert output[0].tolist() == [0] * 8 + [int(LANES[8:].sum())] * 24


def test_counts_are_ignored_beside_a_call():
    body = f"setmaxnreg.dec.sync.aligned.u32 24; mov.u32 d0, t; {PRINTF}"
    module, output = run(body, 1, ".maxnreg 64")
    assert "USETMAXREG" not in module.sass and (output[0] == LANES).all()


def test_a_low_cap_rises_for_an_instruction_that_needs_it():
    """Under a guard, the swap needs its address and three tuples of four."""
    body = f""".reg .b128 z<3>; setp.eq.u32 p, t, 0;
    {" ".join(f"ld.volatile.global.b128 z{n}, [input+{16 * n}];" for n in range(3))}
    mad.wide.u32 x, t, 16, input; @p atom.global.cas.b128 z2, [x], z0, z1;
    mov.b128 {{w0, w1}}, z2; mov.b64 {{d0, d1}}, w0; mov.b64 {{d2, d3}}, w1;"""
    module, output = run(body, 4, ".maxnreg 16")
    assert 16 < module.kernels["k"].registers <= 24
    assert output.T.tolist() == [[0, 1, 2, 3]] + [[8, 9, 10, 11]] * 31
