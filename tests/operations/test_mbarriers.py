"""`mbarrier` and bulk copies, through the whole compiler."""

import numpy as np
import pytest

import gass
from gass.runtime.gpu import local_target

MACHINES = ["sm_90", pytest.param("gpu", marks=pytest.mark.gpu)]
THREADS = 96


def run(machine, body, count):
    if machine == "gpu" and local_target().sm != 90:
        pytest.skip("needs sm_90")
    text = f""".version 8.7
    .target sm_90
    .address_size 64
    .entry k(.param .u64 data) {{
      .reg .b64 a, own, token; .reg .b32 t, x, n, mine, theirs; .reg .pred first, p;
      .shared .b64 gate; .shared .align 16 .b32 tile[{THREADS}];
      ld.param.u64 a, [data]; mov.u32 t, %tid.x; mad.wide.u32 own, t, 4, a;
      mov.u32 x, tile; mad.lo.u32 mine, t, 4, x;
      sub.u32 theirs, {THREADS - 1}, t; mad.lo.u32 theirs, theirs, 4, x;
      setp.eq.u32 first, t, 0;
      @first mbarrier.init.shared.b64 [gate], {count};
      bar.sync 0;
      {body}
    }}"""
    data, device = np.arange(THREADS, dtype=np.uint32), "gpu" if machine == "gpu" else "sim"
    gass.launch(gass.compile(text, "sm_90"), "k", 1, THREADS, [data], device=device)
    return data.tolist()


@pytest.mark.parametrize("machine", MACHINES)
def test_a_barrier_serves_phase_after_phase(machine):
    meet = """{ mbarrier.arrive.shared.b64 token, [gate];
        wait: mbarrier.test_wait.shared.b64 p, [gate], token; @!p bra wait; }"""
    body = f"""ld.global.u32 x, [own]; mov.u32 n, 3;
        again: st.shared.u32 [mine], x; {meet} ld.shared.u32 x, [theirs]; {meet}
        mad.lo.u32 x, x, 2, t; sub.u32 n, n, 1; setp.ne.u32 p, n, 0; @p bra again;
        st.global.u32 [own], x;"""
    expected = list(range(THREADS))
    for _ in range(3):
        expected = [2 * x + t for t, x in enumerate(reversed(expected))]
    assert run(machine, body, THREADS) == expected


@pytest.mark.parametrize("machine", MACHINES)
def test_the_bytes_of_an_invalidated_barrier_serve_again(machine):
    body = """mbarrier.arrive.shared.b64 _, [gate]; bar.sync 0;
        @first mbarrier.inval.shared.b64 [gate]; @first st.shared.u32 [gate], 77; bar.sync 0;
        ld.shared.u32 x, [gate]; st.global.u32 [own], x;"""
    assert run(machine, body, THREADS) == [77] * THREADS


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("order", [1, -1])
def test_bulk_copies_in_and_out(machine, order):
    size = 4 * THREADS
    steps = [
        f"@first mbarrier.arrive.expect_tx.release.cta.shared::cta.b64 _, [gate], {size};",
        "@first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
        f" [tile], [a], {size}, [gate];",
    ]
    body = f"""{" ".join(steps[::order])}
        wait: mbarrier.try_wait.parity.shared::cta.b64 p, [gate], 0; @!p bra wait;
        ld.shared.u32 x, [theirs]; bar.sync 0; st.shared.u32 [mine], x;
        fence.proxy.async; bar.sync 0;
        @first cp.async.bulk.global.shared::cta.bulk_group [a], [tile], {size};
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""
    assert run(machine, body, 1) == list(reversed(range(THREADS)))
