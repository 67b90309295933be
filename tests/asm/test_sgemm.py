"""The example SGEMM: right, and with the properties that its speed depends on."""

from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from gass.asm.assembler import assemble
from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.runtime.gpu import local_target
from gass.runtime.launch import launch

SOURCE = Path(__file__).resolve().parents[2] / "examples" / "sgemm.sass"


@cache
def sgemm(arch):
    return assemble(SOURCE, arch)


def check_product(arch, m, n, k, device):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-8, 9, (k, size)).astype("f4") for size in (m, n))
    c = np.full((m, n), np.nan, "f4")
    launch(sgemm(arch), "sgemm", (n // 128, m // 128), 256, [a, b, c, m, n, k], device=device)
    np.testing.assert_array_equal(c, a.T @ b)


@pytest.mark.parametrize(
    ("arch", "m", "n", "k"),
    [("sm_90", 256, 128, 48), ("sm_90", 128, 128, 16), ("sm_86", 128, 256, 32)],
)
def test_multiplies_in_the_simulator(arch, m, n, k):
    check_product(arch, m, n, k, "sim")


@pytest.mark.gpu
def test_multiplies_on_a_gpu():
    if (target := local_target()) is None or target.sm < 80:
        pytest.skip("no GPU with cp.async")
    check_product(target.name, 2048, 4096, 1024, "gpu")


def test_the_main_loop_can_run_at_full_rate():
    image = read_cubin(sgemm("sm_90").cubin)
    kernel = image.kernels["sgemm"]
    instrs = codec_for(image.target).decode_all(kernel.code)
    end = next(at for at, instr in enumerate(instrs) if instr.op == "BRA")
    loop = instrs[instrs[end].srcs[-1].address // 16 : end + 1]
    ops = Counter(instr.op for instr in loop)
    assert (sgemm("sm_90").warnings, kernel.stack_bytes) == ((), 0)
    assert kernel.registers <= 128
    assert (ops["FFMA"], ops["LDS"], ops["MOV"] + ops["IMAD"]) == (1024, 64, 0)

    # Each bank gives one operand a cycle. Only the first FFMA of a row has nothing to reuse.
    ffmas = [instr for instr in loop if instr.op == "FFMA"]
    conflicts = 0
    for before, instr in zip(ffmas[-1:] + ffmas, ffmas):
        kept = [before.control.reuse >> s & 1 and before.srcs[s] is instr.srcs[s] for s in range(3)]
        banks = [reg.index % 2 for reg, reused in zip(instr.srcs, kept) if not reused]
        conflicts += len(set(banks)) < len(banks)
    assert conflicts == 16
    assert sum(instr.control.stall for instr in ffmas) <= 1024 + 16
