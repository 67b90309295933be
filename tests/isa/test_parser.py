import random

import pytest

from gass.isa.codec import codec_for
from gass.isa.operands import PT, URZ, Const, Imm, Label, Reg, physical, ref
from gass.isa.parser import ParseError
from gass.isa.target import TARGETS
from tools.check_fields import sample_words

SM_86, SM_90 = codec_for(TARGETS["sm_86"]), codec_for(TARGETS["sm_90"])


@pytest.mark.parametrize(
    ("complete", "plain"),
    [
        ("LDG.E R0, [R2.64+0x8], desc[UR10]", "LDG.E R0, [R2.64+0x8]"),
        ("IADD3 R0, PT, P1, R2, R3, R4", "IADD3 R0, P1, R2, R3, R4"),
        ("FADD R0, R1, 0x7fffffff", "FADD R0, R1, +QNAN"),
        ("LDS R0, [RZ.X4+0x10]", "LDS R0, [0x10]"),
    ],
)
def test_the_complete_text_keeps_what_nvdisasm_hides(complete, plain):
    instr = SM_86.parse(complete)
    assert (SM_86.format(instr, complete=True), SM_86.format(instr)) == (complete, plain)
    assert SM_86.encode(SM_86.parse(plain)) != SM_86.encode(instr)


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("  @PT MOV R0,-1 ;", "MOV R0, 0xffffffff"),
        ("IADD3 R0, PT, PT, R1, 16, RZ", "IADD3 R0, R1, 0x10, RZ"),
        ("FMUL R0, R1, 0.1", "FMUL R0, R1, 0.10000000149011611938"),
        ("LDS R0, [ UR4 + 8 + R1 ]", "LDS R0, [R1+UR4+0x8]"),
        ("IMAD R0, R1, 1, R2", "IMAD.IADD R0, R1, 0x1, R2"),
    ],
)
def test_other_spellings(written, printed):
    assert SM_90.format(SM_90.parse(written)) == printed


def test_names_go_to_the_resolver():
    x, low, high = (Reg("R", index, virtual=True) for index in range(3))
    done = Label("done")
    names = {"x": x, "%p": ref([low, high]), "n": Const(0, 0x160), "size": Imm(8), "done": done}

    def parse(text):
        return SM_86.parse(text, names.get)

    usual = ref([physical("UR", 4), physical("UR", 5)])
    assert parse("LDG.E x, [%p+size]").srcs == [names["%p"], URZ, Imm(8), usual]
    assert parse("FADD x, -|x|, n+4").srcs == [ref([x], neg=True, abs=True), Const(0, 0x164)]
    assert parse("CS2R {x, x}, SRZ").defs == [ref([x, x])]
    assert parse("BRA done").srcs == parse("BRA `(done)").srcs == [PT, done]
    assert parse("BRA `(later)").srcs[1].name == "later"


@pytest.mark.parametrize(
    ("text", "culprit", "reason"),
    [
        ("@P0 FROB R0", "FROB", "no operation FROB"),
        ("FADD.RZ.FTZ R0, R1, R2", "FADD", "no form FADD.RZ.FTZ"),
        ("FADD R0, R1, oops", "oops", "unknown name"),
        ("FADD R0, R300, R2", "R300", "no register"),
        ("FADD R0, P1, R2", "P1", "no form takes"),
        ("FADD R0, ~R1, R2", "~R1", "no form takes"),
        ("FADD R0, R1, R2, R3", "R3", "unexpected operand"),
        ("FADD R0, R1, 1e39", "1e39", "not a value"),
        ("DADD R0, R3, R4", "R3", "misaligned"),
        ("DADD R0, R2, 0.1", "0.1", "does not fit"),
        ("MOV R0, 0x100000000", "0x1", "outside"),
        ("MOV R0, 1.5", "1.5", "integer"),
        ("LDS R0, [R1+R2]", "R2", "an address is"),
        ("LDS R0, [R1;", ";", "expected ']'"),
        ("LDG.E R0, [R2.64] ", "", "too few"),
        ("MUFU.RCP R0, R1.reuse", "R1", "no form takes"),
        ("@UP0 MOV R0, R1", "UP0", "guard"),
        ("IMAD.MOV R0, R1, R2, R3", "IMAD", "do not make"),
    ],
)
def test_errors_name_a_column(text, culprit, reason):
    with pytest.raises(ParseError, match=reason) as raised:
        SM_90.parse(text)
    assert raised.value.column == 1 + (text.index(culprit) if culprit else len(text))


def test_damaged_text_is_parsed_or_refused():
    rng, refused = random.Random(0), 0
    texts = [SM_86.format(SM_86.decode(word), True) for word in sample_words(SM_86.target)]
    for text in rng.sample(texts, 1500):
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", *"[]{}|-+.,0xRU@`( "]) + text[at + rng.randrange(3) :]
        try:
            instr = SM_86.parse(damaged)
        except ParseError:
            refused += 1
        else:
            assert SM_86.accepts(instr), damaged
    assert 0 < refused < 1500
