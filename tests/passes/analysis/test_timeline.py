"""The timing model, against cycle counts that were measured on an H100."""

import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.isa.codec import codec_for
from gass.isa.target import TARGETS
from gass.passes.analysis.timeline import bank_conflicts, time_loops, time_path
from gass.report.code import Code
from tests.support.markdown import ROOT

TARGET = TARGETS["sm_90"]


def assembled(*lines):
    text = "\n".join([".sass 1", ".target sm_90", ".kernel k", *lines, "EXIT ; stall=5"])
    return read_cubin(gass.assemble(text, verify=False).cubin).kernels["k"]


def issues(*lines):
    return time_path(codec_for(TARGET).decode_all(assembled(*lines).code)[: len(lines)], TARGET)


@pytest.mark.parametrize(
    ("pair", "cycles"),
    [
        (["FFMA R8, R0, R2, R4"] * 2, 3),
        (["FFMA R8, R0, R2, R5"] * 2, 2),
        (["FFMA R8, R0.reuse, R2, R5"] * 2, 1),
        (["FFMA R8, R1.reuse, R2, R4"] * 2, 2),
        (["FFMA R8, R1.reuse, R2, R4", "FFMA R9, R1.reuse, R3, R5"], 1),
        (["FFMA R8, R0, R2, R5", "FFMA R9, R1, R3, R4"], 1.5),
        (["FADD R8, R0, R2"] * 2, 2),
        (["FADD R8, R0, R0"] * 2, 1),
        (["IADD3 R8, R0, R1, RZ"] * 2, 2),
        (["IADD3 R8, R0, R1, RZ", "IMAD R9, R2, R3, RZ"], 1),
    ],
)
def test_issue_rates(pair, cycles):
    found = issues(*[f"{text} ; stall=1" for text in pair] * 12)
    assert (found[20].cycle - found[8].cycle) / 12 == cycles
    conflicts = pair[0].startswith("F") and cycles > 1
    assert any(bank_conflicts(found)[8:]) == conflicts


def test_stalls_yields_and_scoreboards():
    found = issues(
        "MOV R0, RZ ; stall=4",
        "LDS R2, [R0] ; stall=1 yield write=3",
        "MOV R4, RZ ; stall=1",
        "FADD R5, R2, R2 ; stall=1 wait=3",
    )
    assert [issue.cycle for issue in found] == [0, 4, 6, 4 + found[1].unit.latency]
    assert [issue.cause for issue in found[1:]] == ["stall", "stall", "scoreboard"]


def test_a_counted_wait_leaves_the_latest_groups_in_flight():
    first, _, wait = issues(
        "LDGDEPBAR ; stall=9 write=0", "LDGDEPBAR ; stall=2 write=0", "DEPBAR.LE SB0, 0x1 ; stall=4"
    )
    assert wait.cycle == first.unit.latency


def test_a_loop_waits_for_the_load_of_the_trip_before():
    kernel = assembled(
        "NOP ; stall=1",
        "again:",
        "MOV R0, R2 ; stall=5 wait=0",
        "LDS R2, [R0] ; stall=2 write=0",
        "@P0 BRA again ; stall=6",
    )
    (loop,) = Code(kernel, TARGET).loops
    assert loop.cycles == 5 + loop.issues[1].unit.latency == 3 + loop.delays().total()
    assert loop.issues[0].cause == "scoreboard"
    assert next(iter(loop.bounds(1))) == "latency" and next(iter(loop.bounds(16))) == "lsu"


def test_the_compilers_own_ir_can_be_timed():
    module = gass.compile(ROOT / "examples" / "plugins" / "kernel.ll", "sm_90", 1)
    (from_ir,) = time_loops(module._ir.functions[0], TARGET)
    (from_bytes,) = Code(read_cubin(module.cubin).kernels["doubled_sums"], TARGET).loops
    assert from_ir.cycles == from_bytes.cycles and from_ir.bounds(4) == from_bytes.bounds(4)
