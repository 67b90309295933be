"""MIR text: it round-trips, it can be taken up again anywhere, and mistakes in it have a place."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import gass
from gass.compiler import finish
from gass.manager.reading import read_program
from gass.manager.runner import run_passes
from gass.pipeline import passes_to_come
from tests.support.markdown import code_blocks
from tools.corpus import case, cases

SAMPLES = Path(__file__).parent / "samples"
"""Text of version 1, which every later gass must read. Never write these again."""
STATES = ["llvm", "generic", "machine", "physical"]


def stages(kernel, arch, opt=2, max_registers=None):
    source, target = kernel.ir(arch), kernel.target(arch)
    return stages_of(read_program(source, target, opt, max_registers, kernel.fmad))


def stages_of(program):
    """The text after each pass, and the cubin."""
    texts = {}
    steps = passes_to_come(gass.Pipeline(program.module.history.opt), program)
    run_passes(program, steps, lambda step, now, _: texts.update({step.name: now.text()}))
    return texts, finish(program).cubin


def assert_resumes(text, cubin):
    program = read_program(text, None)
    assert program.state == "llvm" or program.text() == text
    run_passes(program, passes_to_come(gass.Pipeline(program.module.history.opt), program))
    assert finish(program).cubin == cubin


@pytest.mark.parametrize(
    ("name", "arch", "opt", "max_registers"),
    [
        ("reduce_shuffle", "sm_90", 2, None),
        ("device_globals", "sm_75", 0, None),
        ("mandelbrot", "sm_86", 1, 16),
    ],
)
def test_a_compile_resumes_after_every_pass(name, arch, opt, max_registers):
    texts, cubin = stages(case(name), arch, opt, max_registers)
    for text in texts.values():
        assert_resumes(text, cubin)


PRINTF = """
@format = constant [4 x i8] c"%d\\0A\\00"
declare i32 @vprintf(ptr, ptr)
define ptx_kernel void @k(i32 %n) {
  %arguments = alloca i32
  store i32 %n, ptr %arguments
  call i32 @vprintf(ptr @format, ptr %arguments)
  ret void
}
"""


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_a_call_into_the_driver_resumes_after_every_pass(arch):
    texts, cubin = stages_of(read_program(PRINTF, arch))
    for text in texts.values():
        assert_resumes(text, cubin)


COMMANDS = """.version 8.7\n.target sm_90\n.address_size 64
.const .u32 pair[2], second = pair + 4;
.entry k(.param .u64 from) {
  .shared .align 16 .b8 tile[64];
  .shared .align 8 .b64 barrier;
  .reg .b64 p;
  ld.param.u64 p, [from];
  mbarrier.init.shared.b64 [barrier], 1;
  cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [p], 64, [barrier];
}"""


def test_commands_resume_after_every_pass():
    texts, cubin = stages_of(read_program(COMMANDS, "sm_90"))
    for text in texts.values():
        assert_resumes(text, cubin)


def test_any_name_and_any_number_read_back():
    text = f"""gass-mir 2\ntarget sm_86\n
function "k" generic
function:
  %0:i4096 = copy {1 << 4095:#x}:i4096 {{"my note"=1}}
  jump keep
keep:
  exit\n"""
    assert read_program(text, None).text() == text
    machine = text.split("function:")[0].replace("generic", "machine")
    machine += "a:\n  jump c\nc:\n  %0:R = MOV c[0][0x0]\n  exit\n"
    assert read_program(machine, None).text() == machine


SMALL = [c for c in cases("core", "sm_86") if c.ir("sm_86").stat().st_size < 12_000]


@pytest.mark.parametrize("kernel", SMALL, ids=repr)
def test_the_corpus_round_trips_in_each_state(kernel):
    texts, cubin = stages(kernel, "sm_86")
    for name in ("translate-llvm", "select", "allocate-registers"):
        assert read_program(texts[name], None).text() == texts[name]
    assert_resumes(texts["assign-control"], cubin)


def assert_squares(source):
    out = np.full(32, -1, "i4")
    gass.launch(gass.compile(source), "squares", 1, 32, [out], device="sim")
    assert out.tolist() == [t * t * (t < 8) for t in range(32)]


@pytest.mark.parametrize("state", STATES)
def test_stored_text_of_version_1_still_runs(state):
    assert read_program(SAMPLES / f"{state}.mir", None).state == state
    assert_squares(SAMPLES / f"{state}.mir")


@pytest.mark.parametrize("state", STATES[1:])
def test_text_needs_no_history(state):
    assert_squares(re.sub("history .*", "", (SAMPLES / f"{state}.mir").read_text()))


def test_the_documented_example_runs():
    assert_squares(dict(code_blocks("reference/mir.md"))["mir"])


@pytest.mark.parametrize(
    ("state", "old", "new", "message"),
    [
        ("generic", "gass-mir 1", "gass-mir 3", "reads MIR versions 1 to 2, not 3"),
        ("generic", "target sm_86", "target sm_12", "expected 'sm_75'"),
        ("generic", "opt=2", "opt=9", "a number from 0 to 3"),
        ("generic", "size=4 align=4", "size=4 align=3", "a power of two"),
        ("generic", "{align=8}", "{align=0}", "a power of two"),
        ("generic", "= mul", "= times", "unknown operation"),
        ("generic", ":i1 =", ":i32 =", "the types are not"),
        ("generic", ":i1 =", ":bool =", "unknown type 'bool'"),
        ("generic", '&"calls"', '&"cells"', "there is no variable 'cells'"),
        ("generic", "jump L3", "jump L9", "'L9' is not a value, a register or a block"),
        ("machine", "STG.E", "STG.F", "no form with these modifiers"),
        ("machine", "S2R $SR_TID.X", "S2R 5", "takes these operands"),
        ("physical", "EXIT PT <stall=5>", "EXIT PT <stall=16>", "a number from 0 to 15"),
    ],
)
def test_a_mistake_is_reported_with_its_line(state, old, new, message):
    text = (SAMPLES / f"{state}.mir").read_text()
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(gass.CompileError, match=rf"^<text>: line {line}\b.*{message}"):
        gass.compile(text.replace(old, new, 1))


def test_mir_is_for_one_target_and_stands_alone():
    with pytest.raises(gass.CompileError, match="this MIR is for sm_86, not sm_90"):
        gass.compile(SAMPLES / "machine.mir", "sm_90")
    with pytest.raises(gass.CompileError, match="MIR cannot be linked"):
        gass.compile([SAMPLES / "machine.mir", case("saxpy").ir("sm_86")])


@pytest.mark.parametrize("state", STATES[1:])
def test_damaged_text_is_refused_and_never_called_a_bug(state):
    rng = random.Random(state)
    tokens = re.findall(r"\s+|\w+|.", (SAMPLES / f"{state}.mir").read_text())
    refused = 0
    for _ in range(200):
        damaged = list(tokens)
        damaged[rng.randrange(len(tokens))] = rng.choice(["", "-1", rng.choice(tokens)])
        try:
            gass.compile("".join(damaged))
        except gass.CompileError:
            refused += 1
    assert refused > 100
