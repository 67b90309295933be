"""`gass.check_passes` names the pass that changes a result, and none that was allowed to."""

import numpy as np
import pytest
from click.testing import CliRunner

import gass
from gass import plugin
from gass.cli.main import main
from gass.interpreter.differences import by_chance, unexplained
from tests.support.thread_kernel import thread_kernel
from tools.corpus import case

SUMS = """
  jump loop
loop:
  %i:i32 = phi entry, 0:i32, loop, %next
  %sum:i32 = phi entry, 0:i32, loop, %r
  %twisted:i32 = xor %i, 0x55:i32
  %r:i32 = add %sum, %twisted
  %next:i32 = add %i, 1:i32
  %again:i1 = icmp.ult %i, %t
  branch %again, loop, done {rolled=1}
done:
"""
CLAMP = """
  %n:f32 = uitofp %t
  %x:f32 = fmul %n, 0x3d042109:f32
  %square:f32 = fmul.contract %x, %x
  %tiny:f32 = fsub.contract %square, %x
  %sum:f32 = fadd.sat %x, 0:f32
  %both:f32 = fadd %tiny, %sum
  %r:i32 = bitcast %both
"""
PLUGIN = """
from gass import plugin

@plugin.works_on("generic")
def xor_to_or(function, context):
    for instr in function.instrs():
        instr.op = "or" if instr.op == "xor" else instr.op

def register(pipeline):
    pipeline.insert(xor_to_or, before="select")
"""


def check(body, run=None, where=None, opt=2, dtype="u4", threads=32, variables="", **options):
    """Check the passes, with `run` as a plug-in pass on each instruction after the pass `where`."""
    pipeline = gass.Pipeline(opt)
    if run:

        def planted(function, context):
            for instr in list(function.instrs()):
                run(instr)

        state = next(step.leaves for step in gass.Pipeline(3) if step.name == where)
        pipeline.insert(plugin.works_on(state)(planted), after=where)
    out, text = np.zeros(threads, dtype), thread_kernel(body, variables)
    module = gass.check_passes(text, "k", 1, threads, [out], opt=opt, pipeline=pipeline, **options)
    assert not out.any()
    return module


def blamed(*args, **options):
    with pytest.raises(gass.WrongPassError) as caught:
        check(*args, **options)
    assert caught.value.name == "planted"
    return str(caught.value)


def change_constant(old, new):
    def run(instr):
        instr.srcs = [
            plugin.Imm(new, x.kind) if type(x) is plugin.Imm and x.value == old else x
            for x in instr.srcs
        ]

    return run


@pytest.mark.parametrize("opt", [0, 1, 2, 3])
def test_sound_passes_give_the_ordinary_cubin(opt):
    assert check(SUMS, opt=opt).cubin == gass.compile(thread_kernel(SUMS), opt=opt).cubin


@pytest.mark.parametrize(
    ("where", "opt"),
    [
        ("place-variables", 2),
        ("legalise", 0),
        ("select", 1),
        ("reconverge", 2),
        ("allocate-registers", 0),
        ("link-returns", 2),
    ],
)
def test_a_wrong_constant_in_each_state(where, opt):
    message = blamed(SUMS, change_constant(0x55, 0x54), where, opt)
    expected = "the plug-in pass 'planted' changes argument 0, element [0], from 85 to 84"
    assert f"in k: {expected} (and 15 more of 32)" in message


def test_a_pass_on_llvm_ir():
    c = case("saxpy")
    launch, _ = c.recorded("sm_86")
    for new, is_wrong in (("fadd ", False), ("fsub ", True)):
        pipeline = gass.Pipeline(1)
        edit = plugin.works_on("llvm", "edit")(lambda m, _, new=new: str(m).replace("fadd ", new))
        pipeline.insert(edit, before="optimise-llvm")
        try:
            shape = launch.grid, launch.block, launch.args
            gass.check_passes(c.ir("sm_86"), None, *shape, opt=1, pipeline=pipeline)
        except gass.WrongPassError as error:
            assert is_wrong and error.name == "edit"
        else:
            assert not is_wrong


def test_a_fault():
    def widen(instr):
        if instr.op == "shl":
            instr.srcs[1] = plugin.Imm(3, "i32")

    message = blamed(SUMS, widen, "place-variables")
    assert "makes the launch fault: `store.global" in message
    assert "thread (16, 0, 0): out-of-bounds" in message


def test_a_loop_that_never_ends():
    def stand_still(instr):
        if instr.op == "add" and instr.srcs[1] == plugin.Imm(1, "i32"):
            instr.srcs[1] = plugin.Imm(0, "i32")

    assert "makes the launch hang" in blamed(SUMS, stand_still, "place-variables", timeout=0.2)


def test_a_missing_convergence_barrier():
    body = (
        SUMS.replace("%r", "%total")
        + "%r:i32, %p:i1 = shfl.bfly %total, 1:i32, 31:i32, 0xffffffff:i32"
    )

    def drop(instr):
        if instr.op == "BSYNC":
            instr.op, instr.srcs = "NOP", []

    assert "changes argument 0" in blamed(body, drop, "lower-branches")


def test_a_variable_is_part_of_the_result():
    body = 'store.global &"v":i64, 0x55:i32 {align=4}\n%r:i32 = copy %t'
    variables = 'variable "v" global size=4 align=4'
    message = blamed(body, change_constant(0x55, 1), "select", variables=variables)
    assert "changes the variable 'v', element [0], from 85 to 1" in message


def test_a_launch_that_faults_by_itself_blames_no_pass():
    with pytest.raises(gass.LaunchError, match=r"before any pass: `store.global.*out-of-bounds"):
        check(SUMS, dtype="u2")
    with pytest.raises(gass.LaunchError, match="no kernel is named 'other'; there is k"):
        gass.check_passes(thread_kernel(SUMS), "other", 1, 32, [np.zeros(32, "u4")])


def test_contraction_is_allowed():
    fused, plain = np.zeros(32, "f4"), np.zeros(32, "f4")
    gass.launch(check(CLAMP, dtype="f4"), "k", 1, 32, [fused], device="sim")
    uncontracted = gass.compile(thread_kernel(CLAMP.replace(".contract", "")))
    gass.launch(uncontracted, "k", 1, 32, [plain], device="sim")
    assert (fused != plain).any()


def test_a_dropped_clamp_shows_in_the_last_bit_even_in_the_pass_that_contracts():
    select = next(step for step in gass.Pipeline() if step.name == "select")

    @plugin.works_on("generic")
    def careless(function, context):
        for instr in function.instrs():
            instr.mods = tuple(mod for mod in instr.mods if mod != "sat")
        select.run(function, context)

    pipeline = gass.Pipeline()
    pipeline.replace("select", careless)
    with pytest.raises(
        gass.WrongPassError, match=r"'careless' .*\[31\], from 1.0000001 to 1.0000002$"
    ):
        gass.check_passes(thread_kernel(CLAMP), "k", 1, 32, [np.zeros(32, "f4")], pipeline=pipeline)


def replace_op(op, source):
    def run(instr):
        if instr.op == op:
            instr.op, instr.mods, instr.srcs = "copy", (), [source(instr)]

    return run


LEFT_OPEN = {
    "undefined": (
        "%u:i32 = copy undef\n%r:i32 = and %u, 1:i32",
        replace_op("copy", lambda instr: plugin.Imm(1, "i32")),
    ),
    "division by zero": (
        "%r:i32 = udiv %t, 0:i32",
        replace_op("udiv", lambda instr: plugin.Imm(77, "i32")),
    ),
    "NaN": (
        "%nan:f32 = fmul 0x7f800000:f32, 0:f32\n%r:i32 = bitcast %nan",
        replace_op("fmul", lambda instr: plugin.Imm(0xFFC00000, "f32")),
    ),
    "clock": ("%r:i32 = clock", None),
    "active lanes": (
        "%r:i32 = activemask",
        replace_op("activemask", lambda instr: plugin.Imm(1, "i32")),
    ),
    "an address": ('%r:i32 = sub &"small":i32, &"large":i32', None),
    "unset memory": (
        'store.shared &"large":i32, %t {align=4}\n%r:i32 = load.shared &"small":i32 {align=4}',
        None,
    ),
}
SHARED = 'variable "small" shared size=4 align=4\nvariable "large" shared size=64 align=16'


@pytest.mark.parametrize("what", LEFT_OPEN)
def test_what_is_left_open_may_change(what, monkeypatch):
    """It does change: with no other runs to explain that, a pass is blamed."""
    body, run = LEFT_OPEN[what]
    check(body, run, "place-variables", variables=SHARED)
    monkeypatch.setattr("gass.runtime.check_passes._SAMPLES", 0)
    with pytest.raises(gass.WrongPassError):
        check(body, run, "place-variables", variables=SHARED)


TICKETS = """
  %odd:i1 = trunc %t
  branch %odd, left, right
left:
  %a:i32 = atomic.global.add.relaxed.gpu &"n":i64, 1:i32 {align=4}
  jump done
right:
  %b:i32 = atomic.global.add.relaxed.gpu &"n":i64, 1:i32 {align=4 line=2}
  jump done
done:
  %ticket:i32 = phi left, %a, right, %b
  %r:i32 = add %ticket, 0x55:i32
"""
COUNTER = 'variable "n" global size=4 align=4'


def test_atomics_may_come_in_another_order_but_must_give_each_ticket_once():
    def swap_arms(instr):
        if instr.op == "branch":
            instr.srcs[1:] = instr.srcs[:0:-1]

    check(TICKETS, swap_arms, "place-variables", threads=64, variables=COUNTER)
    message = blamed(TICKETS, change_constant(0x55, 0x56), "select", threads=64, variables=COUNTER)
    assert "to 149" in message


@pytest.mark.parametrize("opt", [0, 2])
def test_either_of_two_lanes_may_make_its_exchange_first(opt):
    """The second comes after a loop. Which goes first is up to the order of the code."""
    body = """
      %first:i1 = icmp.eq %t, 3:i32
      branch %first, early, other
    early:
      %a:i32 = atomic.global.xchg.relaxed.gpu &"n":i64, 5:i32 {align=4}
      jump done
    other:
      %second:i1 = icmp.eq %t, 9:i32
      branch %second, loop, done
    loop:
      %i:i32 = phi other, 0:i32, loop, %next
      %next:i32 = add %i, 1:i32
      store.global.volatile %out, 0:i32 {align=4}
      %again:i1 = icmp.ult %i, %t
      branch %again, loop, late
    late:
      %b:i32 = atomic.global.xchg.relaxed.gpu &"n":i64, 6:i32 {align=4}
      jump done
    done:
      %r:i32 = phi early, %a, other, 0:i32, late, %b
    """
    out = np.zeros(32, "u4")
    gass.launch(check(body, opt=opt, variables=COUNTER), "k", 1, 32, [out], device="sim")
    assert (out[3], out[9]) in ((0, 5), (6, 0))


def test_a_sum_in_another_order_is_held_to_its_rounding():
    rng = np.random.default_rng(0)
    terms = rng.random((50, 200), "f4")
    before, after, *samples = (rng.permuted(terms, axis=1).cumsum(1)[:, -1] for _ in range(12))
    assert (before != after).any() and not unexplained(before, after, samples).any()
    after[7] *= 1.0001
    assert np.flatnonzero(unexplained(before, after, samples)).tolist() == [7]


def test_any_thread_may_win_a_race():
    before, after, *samples = np.eye(40, dtype="i4")[:12] * np.arange(1, 13)[:, None]
    assert 0 < unexplained(before, after, samples).sum() <= by_chance(before, samples)
    assert unexplained(before, after + 1, samples).sum() > by_chance(before, samples)


@pytest.mark.parametrize(
    ("name", "arch", "opt"),
    [("black_scholes", "sm_86", 2), ("calls", "sm_86", 0), ("drifting_lanes", "sm_90", 2)],
)
def test_no_false_alarm_on_the_corpus(name, arch, opt):
    c = case(name)
    launch, expected = c.recorded(arch)
    shape = c.kernel, launch.grid, launch.block, launch.args, launch.shared_bytes
    gass.launch(gass.check_passes(c.ir(arch), *shape, arch=arch, opt=opt), *shape, device="sim")
    c.assert_same(launch.args, expected)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.mir").write_text(thread_kernel(SUMS).replace("sm_86", "sm_90"))
    (tmp_path / "wrong.py").write_text(PLUGIN)
    (tmp_path / "k.cubin").write_bytes(gass.compile(thread_kernel(SUMS)).cubin)

    def run(file, *options):
        launch = ["zeros:u32:32", "--grid", "1", "--block", "32", "--device", "sim"]
        return CliRunner().invoke(main, ["run", file, *launch, "--check-passes", *options])

    good, bad, cubin = run("k.mir", "-O1"), run("k.mir", "--plugin", "wrong.py"), run("k.cubin")
    assert good.exit_code == 0
    assert good.stdout.startswith("no pass changes the result\nk (sm_90) ran in the simulator")
    assert (bad.exit_code, bad.stdout) == (1, "")
    assert "k.mir: in k: the plug-in pass 'xor-to-or' changes argument 0, element [1]" in bad.stderr
    assert cubin.exit_code == 2 and "--check-passes needs IR" in cubin.stderr
