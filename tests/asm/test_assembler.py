"""Assembly as a person writes it, checked by running it."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import gass
from gass.asm.assembler import assemble
from gass.asm.builder import Builder
from gass.asm.listing import disassemble
from gass.cubin.reader import read_cubin
from gass.errors import CompileError
from gass.runtime.launch import launch

TOP = ".sass 1\n.target sm_86, sm_90\n"
START = """
.kernel k
.param out size=8
.reg tid, x, to[2]
.ureg global[2]
    S2R tid, SR_TID.X
    ULDC.64 global, DESCRIPTOR
    LDC.64 to, out
    IMAD.WIDE to, tid, 4, to
"""
END = """
    STG.E [to], x, desc[global]
    EXIT
"""
LANES = np.arange(32)


def run(source, arch=None):
    out = np.full(32, -1, "i4")
    assembly = assemble(source, arch) if isinstance(source, str) else source
    launch(assembly, "k", 1, 32, [out], device="sim")
    return out


def listing(assembly):
    return disassemble(read_cubin(assembly.cubin))


LOOP = """
.reg y, t, n
.pred again, odd
    MOV x, 0
    MOV y, 1
    MOV n, tid
    BSSY B0, joined
top:
    ISETP.EQ.AND again, PT, n, RZ, PT
    @again BRA done
    IADD3 t, x, y, RZ
    MOV x, y
    MOV y, t
    IADD3 n, n, -1, RZ
    BRA top
done: BSYNC B0
joined:
    LOP3.LUT odd, RZ, tid, 1, RZ, 0xc0, !PT
    @odd IADD3 x, -x, RZ, RZ
    ISETP.EQ.AND P0, PT, tid, 31, PT
    @P0 EXIT
"""


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_registers_are_reassigned_in_loops_and_under_guards(arch):
    fibonacci = [0, 1]
    while len(fibonacci) < 31:
        fibonacci.append(sum(fibonacci[-2:]))
    expected = [-f if lane % 2 else f for lane, f in enumerate(fibonacci)]
    assert list(run(TOP + START + LOOP + END, arch)) == [*expected, -1]


def test_tuples_stack_shared_memory_and_variables():
    variables = """
.global steps size=16
    .u32 100, 200
.global link size=8
    .pointer steps offset=4
.constant scale size=8
    .f32 0.5, 3.0
"""
    body = """
.shared 512
.stack 16
.reg v[4], p[2], at
    IMAD at, tid, 16, RZ
    LDC.64 p, link
    LDG.E.64 p, [p], desc[global]
    LD.E x, [p], desc[global]
    LDC v[0], scale[1]
    F2I.TRUNC.NTZ v[0], v[0]
    STS.128 [at+SHARED_START], {x, tid, v[0], tid}
    LDS.128 v, [at+SHARED_START]
    STL.64 [R1+8], v[2:4]
    LDL x, [R1+8]
    IMAD x, x, v[1], v[0]
"""
    assert (run(TOP + variables + START + body + END, "sm_90") == 3 * LANES + 200).all()


def test_a_register_cap_is_kept_by_spilling():
    body = """
.max_registers 16
.reg v[24]
.for i in 0..24
    SHFL.IDX PT, v[i], tid, i, 0x1f
.endfor
    MOV x, tid
.for i in 0..24
    IMAD x, x, 2, v[23 - i]
.endfor
"""
    assembly = assemble(TOP + START + body + END)
    assert read_cubin(assembly.cubin).kernels["k"].registers <= 16
    assert "spills" in assembly.warnings[0]
    assert (run(assembly) == (LANES << 24) + sum(i << i for i in range(24))).all()


PHYSICAL = """
.kernel k
.param out size=8
.reg to[2] = R10, tid = R7
    S2R tid, SR_TID.X       {}
    ULDC.64 UR4, DESCRIPTOR
    MOV R3, 4
    IMAD.WIDE to, tid, R3, out    {}
    STG.E [R10.64], tid
    EXIT
"""


def test_physical_code_keeps_its_registers_and_given_control_codes():
    assembly = assemble(TOP + PHYSICAL.format("; stall=9 yield write=4", ""))
    text = listing(assembly)
    assert re.search(r"S2R R7, SR_TID.X ;\s+stall=9\s+yield write=4", text)
    assert re.search(r"IMAD.WIDE R10, R7, R3, c\[0x0\]\[0x160\] ;.*wait=4", text)
    assert (run(assembly) == LANES).all()


def test_a_hazard_in_given_control_codes_is_refused_with_its_lines():
    source = TOP + PHYSICAL.format("; stall=2 write=0", "; stall=6")
    with pytest.raises(CompileError, match=r"(?s)<text>:10:5: .*producer is at <text>:7:5"):
        assemble(source)
    assert "stall=6" in listing(assemble(source, verify=False))


def test_a_physical_register_among_virtual_ones_is_allocated_too():
    assembly = assemble(TOP + START + "IADD3 R0, tid, 5, RZ\nIMAD x, R0, tid, R0" + END)
    assert "may move R0" in assembly.warnings[0]
    assert (run(assembly) == (LANES + 5) * (LANES + 1)).all()


def test_includes_constants_loops_and_any_line_ending(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "outer.inc").write_text('.set N = 1 << 2\n.include "inner.inc"')
    (tmp_path / "lib" / "inner.inc").write_text(
        """
    MOV x, tid  /* two
       lines */
.for i in 0..N
    .for j in i..2
        IADD3 x, x, 1000, RZ
    .endfor
    .if i % 2
\t\tIADD3\tx,\tx, $(-(i + 1) * 10), RZ ;
    .else
l$(i):  IADD3 x, x, i, RZ  // café
    .endif
.endfor
"""
    )
    text = "\ufeff" + TOP + START + '.include "lib/outer.inc"' + END
    (tmp_path / "k.sass").write_bytes(text.replace("\n", "\r\n").encode())
    assert (run(assemble(tmp_path / "k.sass")) == LANES + 3000 - 60 + 2).all()


def test_include_errors_name_the_included_file(tmp_path):
    (tmp_path / "k.sass").write_text(TOP + START + '.include "a.inc"' + END)
    (tmp_path / "a.inc").write_text("\n  MOV x, y")
    with pytest.raises(CompileError, match=r"a\.inc:2:10: unknown name 'y'"):
        assemble(tmp_path / "k.sass")
    (tmp_path / "a.inc").write_text('.include "a.inc"')
    with pytest.raises(CompileError, match="include itself"):
        assemble(tmp_path / "k.sass")


# The error is expected at the ^, which is then removed.
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("^FROB x, tid", "no operation FROB"),
        ("MOV x, ^y", "unknown name 'y'"),
        (".set N = 123456\nIADD3 x, $(N + N), ^to[N], RZ", r"to\[123456\] is not within"),
        ("MOV x, to[^k]", "'k' is not a constant"),
        ("MOV x, ^0x100000000", "outside"),
        ("LDS.128 ^to, [tid]", "no form"),
        ("^IADD3 x, x, 1, RZ", "x is read before it is written"),
        ("^LDC.64 {x, x}, out", "twice"),
        ("BRA `(^nowhere)", "no label 'nowhere'"),
        ("a:\n^a:", "defined twice"),
        (".reg ^R4", "already has a meaning"),
        (".reg w[^0]", "not between"),
        (".reg w[2] = R^254", "not between"),
        ("MOV x, 1 ; stall=^16", "not between"),
        ("MOV x, 1 ; stall=1 wait=0,^6", "not between"),
        ("MOV x, 1 ; ^yield", "lacks stall="),
        ("MOV x, 1 ; ^slow", "expected one of stall="),
        ("^.frob", "unknown directive"),
        (".shared 16 ^bytes", "unexpected 'bytes'"),
        ("^.u32 1", "data must follow"),
        ("^.for i in 0..2", "has no .endfor"),
        ("^.endif", "has no .if"),
        ("^.for i 0..2\n.endfor", "expected `.for NAME in"),
        (".set N = ^1 / 0", "division by zero"),
        (".set N = ^1 << 9999999999", "more than 128 bits"),
        (".set N = ^2 ** 3", "only integers"),
        (".set N = __import__(^'os')", "integer expression"),
        (".set N = ^exit()", "only integers"),
        ("MOV x, $^(1 + 2", "never closed"),
        ("^/* open", "never closed"),
        ('.include ^"absent.inc"', "there is no file"),
        (".schedule\n^a:\n.endschedule", "straight-line"),
        (".schedule\n^EXIT\n.endschedule", "cannot hold a branch"),
        ("^.schedule", "no .endschedule"),
        ("a:\n^CALL.REL.NOINC a", "without virtual registers"),
        ("a:\n^BSSY B0, a", "follows its BSYNC"),
        ("^BSSY B0, a\nEXIT\nBSYNC B0\na:", "nothing reaches"),
        ("EXIT\n.kernel ^k", "defined twice"),
    ],
)
def test_errors_point_at_their_cause(body, message):
    marked = TOP + START + body + "\nMOV x, 1" + END
    before = marked[: marked.index("^")].split("\n")
    with pytest.raises(
        CompileError, match=f"^<text>:{len(before)}:{len(before[-1]) + 1}: "
    ) as error:
        assemble(marked.replace("^", ""))
    assert re.search(message, str(error.value))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", r"1:1: expected the format's version"),
        (".sass 2", "1:7: this is version 2"),
        (".sass 1\n.target sm_61", "2:9: expected one of sm_75"),
        (TOP, "there is no .kernel"),
        (TOP + "EXIT", "3:1: this must follow a .kernel"),
        (TOP + ".kernel k\nMOV R0, 1", "4:1: the kernel runs off its end"),
        (TOP + ".kernel k\n@P0 EXIT", "runs off its end"),
        (TOP + ".kernel k\n.registers 8\nMOV R9, 1\nEXIT", "4:1: the code needs 12"),
        (TOP + ".kernel k\nBRA 0x10\nEXIT", "4:1: use a label"),
        (TOP + ".global g size=2\n.u32 1", "does not fit in 2 bytes"),
        (TOP + ".global g size=8\n.pointer h\n.kernel k\nEXIT", "4:10: there is no variable 'h'"),
    ],
)
def test_errors_in_the_file_as_a_whole(source, message):
    with pytest.raises(CompileError, match=message):
        assemble(source)


def test_only_a_listed_target_can_be_chosen():
    with pytest.raises(CompileError, match="this code is for sm_86, sm_90, not sm_75"):
        assemble(TOP + ".kernel k\nEXIT", "sm_75")


def test_damaged_text_is_an_error_and_never_a_crash():
    rng, refused = random.Random(1), 0
    tokens = re.findall(r"\w+|\s+|.", TOP + START + LOOP + END)
    for _ in range(200):
        damaged = list(tokens)
        damaged[rng.randrange(len(tokens))] = rng.choice([*tokens, "", "{", "$(", "-1", "RZ"])
        try:
            assemble("".join(damaged))
        except CompileError:
            refused += 1
    assert refused > 100


def test_the_builder_makes_text_that_runs():
    b = Builder("sm_90")
    b.kernel("k")
    out, to, v, high = b.param("out", 8), b.reg("to", 2), b.reg("v", 4), b.pred("high")
    descriptor = b.reg("descriptor", 2, uniform=True)
    b.emit("ULDC.64", descriptor, "DESCRIPTOR")
    b.emit("S2R", v[0], "SR_TID.X")
    b.emit("LDC.64", v[2:], out)
    b.emit("IMAD.WIDE", to, v[0], 4, (v[2], v[-1]))
    b.emit("ISETP.GE.AND", high, "PT", v[0], 16, "PT")
    b.emit("I2FP.F32.S32", v[1], v[0], control="stall=6")
    b.emit("BRA", "store", guard=~high)
    b.emit("FMUL", v[1], -abs(v[1]), 2.0)
    b.label("store")
    b.emit("STG.E", [to, 0], v[1], f"desc[{descriptor}]")
    b.emit("EXIT")
    assert "@!high BRA store" in str(b)
    assert (run(b.assemble()).view("f4") == np.where(LANES < 16, LANES, -2 * LANES)).all()


SUM = """
.kernel k
.param out size=8
.reg {registers}
.ureg global[2] = UR4
    S2R tid, SR_TID.X
    ULDC.64 global, DESCRIPTOR
    LDC.64 to, out
    MOV x, tid
{start}
.for i in 0..4
    LDG.E v[i % 2], [to+$(4 * i)], desc[global]
    IMAD x, x, 10, v[i % 2]
.endfor
{end}
    BAR.SYNC.DEFER_BLOCKING 0
    IMAD.WIDE to, tid, 4, to
"""


@pytest.mark.parametrize(
    ("registers", "marked", "order"),
    [
        ("tid, x, to[2], v[2]", False, "LILILILI"),
        ("tid, x, to[2], v[2]", True, "LLLLIIII"),
        ("tid = R0, x = R8, to[2] = R2, v[2] = R4", False, "LILILILI"),
        ("tid = R0, x = R8, to[2] = R2, v[2] = R4", True, "LLILILII"),
    ],
)
def test_only_marked_regions_are_scheduled(registers, marked, order):
    marks = {"start": ".schedule" * marked, "end": ".endschedule" * marked}
    assembly = assemble(TOP + SUM.format(registers=registers, **marks) + END)
    assert "".join(op[0] for op in re.findall(r"LDG|IMAD ", listing(assembly))) == order
    out = np.arange(1, 33, dtype="i4")
    launch(assembly, "k", 1, 32, [out], device="sim")
    assert (out == 10000 * LANES + 1234).all()


def test_the_manual_examples_run():
    manual = (Path(__file__).resolve().parents[2] / "docs" / "guide/assembly.md").read_text()
    x = np.arange(64, dtype="f4")
    scale = assemble(re.search(r"```\n(\.sass.*?)```", manual, re.DOTALL)[1], "sm_90")
    launch(scale, "scale", 2, 32, [x, 0.5], device="sim")
    assert (x == np.arange(64) / 2).all()

    names, out = {"gass": gass}, np.zeros(8, "i4")
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], names)
    launch(names["assembly"], "fill", 1, 1, [out], device="sim")
    assert list(out) == [0, 0, 0, 0, 0, 1, 4, 9]
