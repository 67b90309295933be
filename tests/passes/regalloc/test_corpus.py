"""Real kernels: right under tight caps, and as lean as the baseline where it matters."""

import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.isa.instruction import INSTRUCTION_BYTES
from gass.isa.operands import RZ
from tools.corpus import case
from tools.support.nvidia import baseline_of


def main_loop(cubin, kernel):
    """The instructions of the longest loop that has no other inside it."""
    image = read_cubin(cubin)
    code = codec_for(image.target).decode_all(image.kernels[kernel].code)
    jumps = [(i.srcs[-1].address, at) for at, i in enumerate(code) if i.op == "BRA"]
    loops = [(to // INSTRUCTION_BYTES, at) for to, at in jumps if to < at * INSTRUCTION_BYTES]
    inner = [(a, z) for a, z in loops if not any(a <= start and end < z for start, end in loops)]
    return max((code[start : end + 1] for start, end in inner), key=len)


def loops_of(name):
    """Ours, and the baseline's."""
    chosen = case(name)
    cubins = gass.compile(chosen.ir("sm_90"), "sm_90").cubin, baseline_of(chosen, "sm_90")
    return [main_loop(cubin, chosen.kernel) for cubin in cubins]


def bank_conflicts(loop):
    """How many FFMAs fetch two operands from one bank."""
    conflicts, cached = 0, set()
    for instr in (instr for instr in loop if instr.op == "FFMA"):
        reads = [(slot, reg) for slot, source in enumerate(instr.srcs) for reg in source.regs]
        banks = [reg.index % 2 for slot, reg in reads if (slot, reg) not in cached]
        conflicts += len(set(banks)) < len(banks)
        cached = {(slot, reg) for slot, reg in reads if instr.control.reuse >> slot & 1}
    return conflicts


def is_register_move(instr):
    is_move = instr.op == "MOV" or (instr.op == "IMAD" and instr.srcs[:2] == [RZ, RZ])
    return is_move and any(reg.kind == "R" and not reg.fixed for reg in instr.srcs[-1].regs)


def spills(loop):
    return sum(instr.op in ("LDL", "STL") for instr in loop)


@pytest.mark.parametrize("name", ["sgemm_128x128", "winograd_f2x3"])
def test_a_full_register_file_costs_the_main_loop_nothing(name):
    ours, theirs = loops_of(name)
    assert spills(ours) == 0
    assert not any(map(is_register_move, ours))
    assert bank_conflicts(ours) <= bank_conflicts(theirs)


def test_spilling_is_about_as_light_as_the_baseline():
    ours, theirs = loops_of("spill")
    assert spills(ours) <= 1.15 * spills(theirs)


@pytest.mark.parametrize(
    ("name", "arch", "cap"),
    [
        ("dgemm_tiled", "sm_90", 32),
        ("layernorm", "sm_86", 24),
        ("interpreter", "sm_90", 16),
        ("wide_ints", "sm_86", 16),
        ("triton_softmax", "sm_90", 16),
    ],
)
def test_results_under_a_tight_cap(name, arch, cap):
    chosen = case(name)
    module = gass.compile(chosen.ir(arch), arch, max_registers=cap, fmad=chosen.fmad)
    assert module.kernels[chosen.kernel].registers <= cap
    assert module.kernels[chosen.kernel].spill_bytes > 0
    launch, expected = chosen.recorded(arch)
    shape = launch.grid, launch.block
    gass.launch(module, chosen.kernel, *shape, launch.args, launch.shared_bytes, device="sim")
    chosen.assert_same(launch.args, expected)
