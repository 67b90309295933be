"""The opcode table agrees with the forms, and passes ask it instead of naming opcodes."""

import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.errors import CompileError
from gass.isa.codec import codec_for
from gass.isa.effects import PURE
from gass.isa.forms import FORMS
from gass.isa.opcodes import OPCODES, opcode_named
from gass.isa.units import UNITS


def test_the_rows_are_those_of_the_forms():
    assert {name for name, row in OPCODES.items() if row.is_machine} == {f.op for f in FORMS}


def test_an_opcode_without_a_row_is_an_error():
    with pytest.raises(CompileError, match="unknown opcode FROB"):
        opcode_named("FROB")


def test_a_row_names_only_units_and_twins_that_exist():
    for row in OPCODES.values():
        for units in UNITS.values():
            assert {row.unit, *row.variants.values()} <= units.keys(), row
        assert not row.uniform_twin or OPCODES[row.uniform_twin].is_uniform, row


def test_an_instruction_without_results_is_never_dead():
    assert {f.op for f in FORMS if not f.defs and OPCODES[f.op].effects.removable} == set()


def test_only_pure_instructions_commute():
    assert all(row.effects is PURE for row in OPCODES.values() if row.commutes)


def test_roles_cover_the_operands_of_each_form():
    for form in FORMS:
        row = OPCODES[form.op]
        results, _, sources = row.signature.rpartition("=")
        assert "..." in results or len(form.defs) <= len(row.result_at), row
        assert "..." in sources or len(form.srcs) <= len(row.source_at), row
        for role in {"base", "uniform", "offset"} & row.source_at.keys():
            assert not form.srcs or form.srcs[row.source_at[role]].role == role, row


CLUSTER_BARRIER = ["UCGABAR_ARV", "UCGABAR_WAIT"]


def test_the_scheduler_keeps_accesses_on_their_side_of_a_cluster_barrier():
    text = """.sass 1
        .target sm_90
        .kernel k
            S2R R0, SR_TID.X ;
        .schedule
            IMAD R1, R0, R0, RZ ;
            STS [R0], R1 ;
            UCGABAR_ARV ;
            UCGABAR_WAIT ;
            LDS R2, [R0+0x100] ;
            STS [R0+0x200], R2 ;
        .endschedule
            EXIT ;
    """
    ordered = [
        op
        for op in opcodes_of(gass.assemble(text).cubin)
        if OPCODES[op].effects.reads | OPCODES[op].effects.writes
    ]
    assert ordered[:5] == ["STS", *CLUSTER_BARRIER, "LDS", "STS"]


def test_a_cluster_barrier_is_not_dead_code(tmp_path):
    lines = [
        "gass-mir 1",
        "target sm_90",
        'function "k" machine',
        "entry:",
        *CLUSTER_BARRIER,
        "exit",
    ]
    (path := tmp_path / "k.mir").write_text("\n".join(lines))
    assert opcodes_of(gass.compile(path, "sm_90").cubin)[:3] == [*CLUSTER_BARRIER, "EXIT"]


def opcodes_of(cubin):
    image = read_cubin(cubin)
    return [instr.op for instr in codec_for(image.target).decode_all(image.kernels["k"].code)]
