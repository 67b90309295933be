"""Alignment and overlap of operands: ptxas's habits, and each place that enforces the table."""

import re

import numpy as np
import pytest

import gass
from gass.cubin.image import Image, Kernel
from gass.cubin.reader import read_cubin
from gass.errors import CompileError
from gass.isa.codec import RAW, codec_for
from gass.isa.instruction import Control
from gass.isa.target import TARGETS
from gass.sim import simulate
from gass.verify import verify
from tests.support import matrices
from tests.support.matrices import names
from tools.mine_operands import habits, ptxas_image, wide_lines

# The target, an instruction with `{}` for one register's number, a legal and an illegal number.
CASES = {
    "pair": ("sm_86", "DADD R0, R{}, R8", 2, 3, "misaligned"),
    "four": ("sm_86", "LDSM.16.M88.4 R{}, [R0]", 4, 6, "misaligned"),
    "eight": ("sm_90", "DMMA.16x8x8 R0, R{}, R32, R0", 8, 12, "misaligned"),
    "sixteen": ("sm_90", "DMMA.16x8x16 R0, R{}, R48, R0", 16, 24, "multiple of 16"),
    "tensor copy": ("sm_90", "UTMALDG.3D [UR{}], [UR4]", 8, 12, "multiple of 8"),
    "sums": ("sm_90a", "HGMMA.64x32x16.F32 R{}, gdesc[UR4], RZ, gsb0", 28, 30, "multiple of 4"),
    "addend": ("sm_90a", "HGMMA.64x32x16.F32 R24, gdesc[UR4], R{}, gsb0", 24, 32, "partly overlap"),
    "factor": ("sm_90a", "HGMMA.64x32x16.F32 R24, R{}, gdesc[UR4], R24, gsb0", 40, 36, "overlap"),
    "Turing's A": ("sm_75", "HMMA.1688.F32 R4, R{}, R5, R8", 2, 6, "overlap"),
}


@pytest.mark.parametrize("arch, text, good, bad, problem", CASES.values(), ids=CASES)
def test_a_violation_is_refused_reported_and_faults(arch, text, good, bad, problem):
    codec = codec_for(TARGETS[arch])

    def word_of(line):
        instr = codec.parse(line)
        instr.control = Control(stall=15, yields=True)
        return codec.encode(instr)

    with pytest.raises(CompileError, match=problem):
        word_of(text.format(bad))
    legal = word_of(text.format(good))
    unit = (word_of(text.format(good + 32)) - legal) // 32
    word = legal + (bad - good) * unit
    assert codec.decode(legal).op != RAW and codec.encode(codec.decode(word)) == word

    code = b"".join(each.to_bytes(16, "little") for each in (word, word_of("EXIT")))
    image = Image(codec.target, {"k": Kernel("k", code, registers=128)})
    (hazard,) = verify(image)
    assert re.search(f"illegal operand.*R{bad}.*{problem}", str(hazard), re.DOTALL)
    with pytest.raises(gass.LaunchError, match=f"illegal operand.*{problem}"):
        simulate(image, "k", (1,), (128,), [])


def _mined(arch, pattern, seeds):
    chosen = [line for line in wide_lines(arch) if re.search(pattern, line)]
    return habits(ptxas_image(arch, chosen, seed) for seed in seeds)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a"])
def test_the_table_allows_all_that_ptxas_does(arch):
    found = _mined(arch, "", [0]) + _mined(arch, "mma", [3])
    assert len(found) > 50
    for seen in found:
        where, fields = (seen.layout.form.op, seen.layout.mods), seen.layout.fields
        assert all(n % fields[at].alignment == 0 for at, n in seen.alignments.items()), where
        assert all(taken <= seen.allowed(*pair) for pair, taken in seen.overlaps.items()), where


@pytest.mark.parametrize("arch", ["sm_75", "sm_90a"])
def test_tensor_operands_keep_what_ptxas_keeps(arch):
    found = _mined(arch, r"^mma.*(m16|k16|col.f64)|m64n24k16.f32.f16|tensor\.[24]d", range(24))
    found = [seen for seen in found if re.search("MMA|UTMA", seen.layout.form.op)]
    assert len(found) >= 3
    for seen in found:
        where, fields = (seen.layout.form.op, seen.layout.mods), seen.layout.fields
        tuples = {at: n for at, n in seen.alignments.items() if fields[at].count > 2}
        assert tuples == {at: fields[at].alignment for at in tuples}, where
        for pair in (pair for pair, chances in seen.chances.items() if chances > 20):
            assert bool(seen.overlaps[pair]) == bool(seen.allowed(*pair)), (where, pair)


@pytest.mark.parametrize("cap", [16, None])
def test_on_turing_a_result_keeps_off_its_dying_factor(cap):
    """Each mma's result is the next one's A."""
    rng = np.random.default_rng(0)
    left, right = rng.integers(-1, 2, (16, 8)), rng.integers(-1, 2, (8, 8))
    step = "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {0}, {0}, {{r0}}, {{i, i}};"
    body = f"""{matrices.load_words("d", 3)} mov.b32 r0, d2; mov.b32 i, 0;
    {step.format(names("d", 2)) * 3} {matrices.store_words("d", 2)}"""
    inputs = np.concatenate([matrices.registers(x, "f16") for x in (left, right)])
    expected = matrices.registers(left @ right.T @ right.T @ right.T, "f16")
    output = np.zeros_like(expected)
    source = matrices.ptx_kernel("sm_75", body)
    module = matrices.run(source, "sm_75", "sm_75", [inputs, output], max_registers=cap)
    np.testing.assert_array_equal(output.view("f2"), expected.view("f2"))
    starts = re.findall(r"HMMA\S* (R\d+), (R\d+)", module.sass)
    assert len(starts) == 3 and all(result != factor for result, factor in starts)


def test_virtual_registers_keep_a_wgmmas_constraints():
    """The factor and the addend both die, and there are free registers just below them."""
    lines = [
        ".sass 1\n.target sm_90a\n.kernel k",
        ".reg low[4], a[4], old[16], new[16]\n.ureg places[4]",
        *(f"UMOV places[{n}], 0" for n in range(4)),
        *(f"S2R {name}[{n}], SR_TID.X" for name in ("low", "a") for n in range(4)),
        *(f"MOV old[{n}], {n}" for n in range(16)),
        "STS.128 [RZ], low\nWARPGROUP.ARRIVE",
        "HGMMA.64x32x16.F32 new, a, gdesc[places], old, gsb0\nWARPGROUP.DEPBAR.LE gsb0, 0",
        *(f"STS.128 [RZ], new[{n}:{n + 4}]" for n in range(0, 16, 4)),
        "EXIT",
    ]
    (kernel,) = read_cubin(gass.assemble("\n".join(lines)).cubin).kernels.values()
    instrs = codec_for(TARGETS["sm_90a"]).decode_all(kernel.code)
    (mma,) = (instr for instr in instrs if instr.op == "HGMMA")
    (result,), (factor, _, addend, *_) = mma.defs, mma.srcs
    assert addend == result and set(factor.regs).isdisjoint(result.regs)
