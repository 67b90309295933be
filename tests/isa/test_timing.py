"""The timing model's own rules. tests/verify holds its figures against ptxas."""

import pytest

from gass.errors import CompileError
from gass.isa.codec import codec_for
from gass.isa.instruction import Instr
from gass.isa.operands import Reg, physical
from gass.isa.target import TARGETS
from gass.isa.timing import timing_for

SM_90 = TARGETS["sm_90"]


def test_an_unknown_operation_is_an_error():
    with pytest.raises(CompileError, match="IPA"):
        timing_for(SM_90).unit(Instr("IPA"))


@pytest.mark.parametrize(
    ("producer", "reg", "consumer", "distance"),
    [
        ("IMAD.WIDE R0, R2, R3, R4", ("R", 0), "IADD3 R6, R0, R7, RZ", 3),
        ("IMAD.WIDE R0, R2, R3, R4", ("R", 1), "IADD3 R6, R1, R7, RZ", 5),
        ("IMAD.WIDE R0, R2, R3, R4", ("R", 1), "IMAD.WIDE R6, R1, R3, R0", 6),
        ("DADD R0, R2, R4", ("R", 0), "DADD R6, R0, R0", 8),
        ("ISETP.EQ.AND P0, PT, R0, R1, PT", ("P", 0), "SEL R2, R3, R4, P0", 4),
        ("ISETP.EQ.AND P0, PT, R0, R1, PT", ("P", 0), "@P0 SEL R2, R3, R4, P0", 13),
        ("R2P PR, R0, 0x6", ("P", 2), "@P2 MOV R2, R3", 13),
        ("R2P PR, R0, 0x6", ("P", 2), "SEL R2, R3, R4, P2", 5),
        ("ISETP.EQ.AND P0, PT, R0, R1, PT", ("P", 0), "R2P PR, R0, 0x6", 4),
        ("R2UR UR4, R0", ("UR", 4), "MOV R2, UR4", 13),
        ("R2UR UR4, R0", ("UR", 4), "ULDC UR5, c[0x0][UR4+0x210]", 16),
        ("IMAD R0, R1, R2, R3", ("R", 0), "R2UR UR4, R0", 5),
        ("CS2R R0, SRZ", ("R", 1), "R2UR UR4, R1", 6),
        ("DADD R0, R2, R4", ("R", 0), "R2UR UR4, R0", 10),
    ],
)
def test_distance_depends_on_how_the_register_is_touched(producer, reg, consumer, distance):
    producer, consumer = map(codec_for(SM_90).parse, (producer, consumer))
    assert timing_for(SM_90).read_after_write(producer, physical(*reg), consumer) == distance


def test_virtual_registers_and_pseudo_operations():
    value = Reg("P", 0, virtual=True)
    copy, branch = Instr("copy", defs=[value]), Instr("branch", srcs=[value])
    assert timing_for(SM_90).read_after_write(copy, value, branch) == 13
    assert timing_for(SM_90).unit(Instr("phi")).issue == 0


def test_fp64_is_scoreboarded_only_before_sm_90():
    variable = {name: timing_for(t).unit(Instr("DFMA")).variable for name, t in TARGETS.items()}
    assert [name for name in variable if not variable[name]] == ["sm_90", "sm_90a"]
