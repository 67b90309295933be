"""Atomics on vectors and on 128 bits, and the special registers that describe a launch."""

import numpy as np
import pytest

import gass
from gass.runtime.gpu import local_target

MACHINES = ["sm_90", pytest.param("gpu", marks=pytest.mark.gpu)]


def compiled(body, arch="sm_90"):
    text = f""".version 8.7
    .target sm_80
    .address_size 64
    .entry k(.param .u64 data) {{
      .reg .b64 a, own, d<4>; .reg .b32 t, r<8>; .reg .b16 h<4>; .reg .b128 q<3>;
      .shared .align 16 .b8 cell[16];
      ld.param.u64 a, [data]; mov.u32 t, %tid.x; mad.wide.u32 own, t, 16, a;
      {body}
    }}"""
    return gass.compile(text, arch)


def run(machine, module, data, threads):
    if machine == "gpu" and local_target().sm != 90:
        pytest.skip("needs sm_90")
    gass.launch(module, "k", 1, threads, [data], device="gpu" if machine == "gpu" else "sim")
    return data


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("operation", "dtype", "combine", "spelled"),
    [
        ("add.v4.f32", "f4", np.add, "F32x4"),
        ("add.noftz.v4.f16x2", "f2", np.add, "F16x8"),
        ("max.noftz.v4.f16x2", "f2", np.maximum, "F16x8"),
    ],
)
def test_a_vector_is_one_instruction(machine, operation, dtype, combine, spelled):
    module = compiled(f"""ld.global.v4.b32 {{r0, r1, r2, r3}}, [own + 512];
        red.global.{operation} [a + 1024], {{r0, r1, r2, r3}};
        atom.global.acq_rel.{operation} {{r4, r5, r6, r7}}, [own], {{r0, r1, r2, r3}};
        st.global.v4.b32 [own + 512], {{r4, r5, r6, r7}};""")
    assert (module.sass.count(spelled), module.sass.count("MEMBAR")) == (2, 1)
    before = np.random.default_rng(0).integers(-9, 9, (65, 16 // int(dtype[1]))).astype(dtype)
    after = run(machine, module, before.copy(), 32)
    assert np.array_equal(after[:32], combine(before[:32], before[32:64]))
    assert np.array_equal(after[32:64], before[:32])
    assert np.array_equal(after[64], combine.reduce(before[32:]))


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_a_vector_of_halves_at_a_generic_address(arch):
    body = """ld.v4.b16 {h0, h1, h2, h3}, [a + 8];
        atom.add.noftz.v4.f16 {h3, h2, h1, h0}, [a], {h0, h1, h2, h3};
        st.v4.b16 [a + 8], {h0, h1, h2, h3};"""
    after = run(arch, compiled(body, arch), np.arange(8, dtype="f2"), 1)
    assert after.tolist() == [4, 6, 8, 10, 3, 2, 1, 0]


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_an_acquire_is_awaited_even_if_its_result_is_unused(arch):
    listing = compiled("atom.global.acquire.gpu.add.u32 r0, [a], t;", arch).sass
    atomic, flush = (line for line in listing.splitlines() if "STRONG" in line or "CCTL" in line)
    assert "ATOMG" in atomic and "wait=" in flush and "MEMBAR" not in listing


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(("space", "place"), [(".global", "a"), ("", "a"), (".shared", "cell")])
def test_exchanges_of_128_bits(machine, space, place):
    module = compiled(f"""ld.global.b128 q0, [a + 16]; ld.global.b128 q1, [a + 32];
        atom{space}.exch.b128 q2, [{place}], q0;
        atom{space}.cas.b128 q2, [{place}], q1, q1; st.global.b128 [a + 48], q2;
        atom{space}.cas.b128 q2, [{place}], q0, q1;
        atom{space}.exch.b128 q2, [{place}], q0; st.global.b128 [a + 64], q2;""")
    data = np.array([0, 0, 1, 2, 1, 3 << 40, 0, 0, 0, 0], np.uint64)
    assert run(machine, module, data, 1)[6:].tolist() == [1, 2, 1, 3 << 40]


def test_an_older_target_refuses_128_bits():
    with pytest.raises(gass.GassError, match="atomic on i128"):
        compiled("ld.global.b128 q0, [a]; atom.global.exch.b128 q1, [a], q0;", "sm_86")


@pytest.mark.parametrize("machine", MACHINES)
def test_registers_that_describe_the_launch(machine):
    module = compiled("""st.volatile.shared.u32 [cell], t; mov.u32 r0, %smid; mov.u32 r1, %nsmid;
        mov.u32 r2, %total_smem_size; mov.u64 d0, %gridid; cvt.u32.u64 r3, d0;
        st.global.v4.b32 [a], {r0, r1, r2, r3};""")
    number, count, shared, grid = run(machine, module, np.zeros(4, np.uint32), 1)
    assert number < count < 1024 and 16 <= shared <= 256 and 0 < grid < 1 << 24
