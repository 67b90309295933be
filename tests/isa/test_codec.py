import pytest

from gass.errors import CompileError
from gass.isa.codec import RAW, codec_for
from gass.isa.instruction import Control, Instr
from gass.isa.operands import NOT_PT, PT, RZ, URZ, Const, Imm, Label, Reg, physical, ref
from gass.isa.target import TARGETS

SM_86, SM_90 = codec_for(TARGETS["sm_86"]), codec_for(TARGETS["sm_90"])
DESCRIPTOR = ref([physical("UR", 6), physical("UR", 7)])


def r(*indexes, **modifiers):
    return ref([physical("R", index) for index in indexes], **modifiers)


def virtual(kind="R", count=1):
    return ref([Reg(kind, index, virtual=True) for index in range(count)])


def load(result, base, offset=0, mods=("E", "64")):
    return Instr("LDG", mods, [result], [base, URZ, Imm(offset), DESCRIPTOR])


def add(*srcs, control=None):
    return Instr("IADD3", (), [r(0), PT, PT], srcs, control=control)


def test_decoding_lists_every_operand_at_its_width():
    instr = SM_90.decode(SM_90.encode(load(r(2, 3), r(4, 5), -8)))
    assert (instr.name, instr.guard) == ("LDG.E.64", None)
    assert instr.defs == [r(2, 3)]
    assert instr.srcs == [r(4, 5), URZ, Imm(-8), DESCRIPTOR]


def test_a_word_from_ptxas():
    instr = SM_86.decode(0x001FCA00078E0203_0000000004047A24)
    assert (instr.op, instr.defs, instr.srcs) == ("IMAD", [r(4)], [r(4), Const(0, 0), r(3)])
    assert instr.control == Control(stall=5, yields=True, wait=1)


def test_an_alias_exists_only_in_the_text():
    instr = Instr("IMAD", ("U32",), [r(1)], [RZ, RZ, r(2)])
    assert SM_90.format(instr) == "IMAD.MOV.U32 R1, RZ, RZ, R2"
    assert SM_90.decode(SM_90.encode(instr)).mods == ("U32",)


@pytest.mark.parametrize("codec", [SM_86, SM_90])
def test_branches_to_one_address_share_a_label(codec):
    branch = Instr("BRA", (), [], [PT, Label("loop", 0x1230)])
    code = b"".join(codec.encode(branch, at).to_bytes(16, "little") for at in (0, 16))
    first, second = codec.decode_all(code)
    assert first.srcs[1] is second.srcs[1]
    assert first.srcs[1].address == 0x1230
    assert codec.format(branch) == "BRA `(loop)"


def test_accepts_judges_virtual_registers():
    pair = virtual(count=2)
    assert SM_90.accepts(load(pair, pair, 2**23 - 1))
    assert not SM_90.accepts(load(pair, pair, 2**23))
    assert not SM_90.accepts(load(virtual(), pair))
    assert SM_90.accepts(add(virtual(), virtual("UR"), RZ))
    assert not SM_90.accepts(add(virtual("UR"), virtual(), RZ))
    assert not SM_90.accepts(add(virtual(), Imm(1), Imm(2)))
    assert not SM_90.accepts(add(r(1, abs=True), RZ, RZ))
    assert not SM_90.accepts(Instr("IADD3", (), [r(0)], [r(1), r(2), RZ]))
    assert SM_90.format(load(pair, pair)) == "LDG.E.64 {%0, %1}, desc[UR6][{%0, %1}.64]"


def test_targets_differ():
    assert SM_86.has("IMNMX") and not SM_86.has("VIMNMX")
    assert SM_90.has("VIMNMX") and not SM_90.has("IMNMX")


def test_slots():
    assert SM_90.slots(add(r(1), r(2), r(3))) == (1, 2, 4)
    assert SM_90.slots(add(r(1), Imm(2), r(3))) == (1, 0, 4)
    assert SM_90.slots(Instr("FFMA", (), [r(0)], [r(1), r(2), Imm(0)])) == (1, 2, 0)
    assert SM_90.slots(Instr("FADD", (), [r(0)], [r(1), r(2)])) == (1, 4)
    assert SM_90.slots(Instr("MUFU", ("RCP",), [r(0)], [r(1)])) == (0,)


@pytest.mark.parametrize(
    ("instr", "reason"),
    [
        (Instr("FROB"), "no such operation"),
        (Instr("EXIT", ("NOW",), [], [PT]), "no form with these modifiers"),
        (add(r(1), NOT_PT, RZ), "takes the operands"),
        (add(r(1), Imm(1 << 32), RZ), "outside"),
        (add(r(1), Imm(-1), RZ), "outside"),
        (add(r(1), Const(0, 2), RZ), "misaligned"),
        (add(r(1), Const(0, 1 << 16), RZ), "out of range"),
        (add(virtual(), RZ, RZ), "virtual"),
        (load(r(3, 4), r(4, 5)), "misaligned"),
        (load(r(2, 3, 4, 5), r(4, 5), mods=("E", "128")), "misaligned"),
        (load(r(2, 4), r(4, 5)), "not consecutive"),
        (load(r(254, 255), r(4, 5)), "out of range"),
        (load(r(2, 3), r(4, 5), -(2**23) - 1), "outside"),
        (Instr("BRA", (), [], [PT, Label("nowhere")]), "no address"),
        (Instr("BAR", ("ARV",), [], [r(1), r(2)]), "share one field"),
        (Instr("UMOV", (), [URZ], [Imm(0)], guard=physical("P", 0)), "takes the operands"),
        (add(RZ, RZ, RZ, control=Control(stall=16, yields=True)), "stall"),
        (add(RZ, RZ, RZ, control=Control(stall=12)), "must yield"),
        (add(RZ, RZ, RZ, control=Control(stall=0)), "must yield"),
        (add(RZ, RZ, RZ, control=Control(write=6)), "scoreboards run"),
        (add(RZ, RZ, RZ, control=Control(wait=64)), "too wide"),
        (add(RZ, Imm(0), RZ, control=Control(reuse=2)), "reuse"),
        (Instr("STS", (), [], [RZ, URZ, Imm(0), RZ], control=Control(write=0)), "no write"),
        (Instr(RAW, srcs=[Imm(1 << 128)]), "128-bit"),
    ],
)
def test_what_does_not_fit_is_an_error(instr, reason):
    with pytest.raises(CompileError, match=reason):
        SM_90.encode(instr)


@pytest.mark.parametrize("stray", [1 << 100, 1 << 127, 1 << 110])
def test_a_stray_bit_makes_a_word_raw(stray):
    word = SM_90.encode(add(r(1), r(2), RZ)) ^ stray
    instr = SM_90.decode(word)
    assert (instr.op, instr.srcs) == (RAW, [Imm(word)])
    assert SM_90.encode(instr) == SM_90.encode(SM_90.parse(SM_90.format(instr))) == word


def test_code_is_whole_words():
    with pytest.raises(CompileError, match="whole number"):
        SM_90.decode_all(bytes(17))
