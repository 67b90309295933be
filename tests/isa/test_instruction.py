"""Stored uses, attributes and source locations."""

import pytest

import gass
from gass.ir.text import parse_module, print_module
from gass.isa.attributes import ALIGN, ATTRIBUTES, LINE, OBJECT, VOLATILE
from gass.isa.instruction import Instr
from gass.isa.location import Location
from gass.isa.operands import RZ, Reg, negated, ref
from tests.support.markdown import ROOT

INLINED = Location("b h.cuh", 3, 9, Location("C:\\a.h", 12, 0, Location("k.cu", 40, 5)))


def kernel(line):
    return f'gass-mir 2\ntarget sm_86\nfunction "k" generic\nentry:\n{line}\n'


def test_the_stored_registers_follow_every_edit_in_place():
    a, b, c, d, p = (Reg("R", index, virtual=True) for index in range(5))
    instr = Instr("IADD3", (), [a], [b, RZ])
    assert (instr.written(), instr.read()) == ([a], [b])
    instr.srcs[0], instr.defs[0] = c, ref([a, b])
    assert (instr.written(), instr.read()) == ([a, b], [c])
    instr.guard = negated(p)
    assert instr.read() == [c, p]
    instr.keep.append(d)
    assert instr.read() == [c, p, d]
    instr.read().clear()
    instr.written().clear()
    assert (instr.written(), instr.read()) == ([a, b], [c, p, d])
    instr.guard, instr.srcs = None, []
    assert instr.read() == []


def test_attributes_are_notes_and_leave_shared_ones_alone():
    first = Instr("LDG", notes={"align": 4, "mine": "x"})
    second = first.copy()
    second.set(ALIGN, 16)
    second.mark(VOLATILE)
    assert second.notes == {"align": 16, "mine": "x", "volatile": 1}
    assert (first.get(ALIGN), first.has(VOLATILE), first.get(OBJECT)) == (4, False, None)
    second.discard(ALIGN)
    assert second.notes == {"mine": "x", "volatile": 1}


def test_a_location_is_passed_on_without_the_other_attributes():
    instr = Instr("LDG", notes=ALIGN.add(INLINED.notes(), 4))
    heir = Instr("MOV", notes=instr.location_notes())
    assert heir.location == INLINED and not heir.has(ALIGN)
    assert heir.notes["line"] == heir.get(LINE) == 40
    assert Instr("MOV").location is None


def test_a_location_comes_back_from_text():
    module = parse_module(kernel("exit"))
    next(module.functions[0].instrs()).notes = INLINED.notes()
    assert next(parse_module(print_module(module)).functions[0].instrs()).location == INLINED


@pytest.mark.parametrize("note", ["align=3", 'line="7"', "source_file=1", 'volatile="yes"'])
def test_the_parser_checks_an_attributes_type(note):
    key = note.partition("=")[0]
    with pytest.raises(gass.CompileError, match=f"line 5.*the attribute '{key}' must be"):
        parse_module(kernel(f"exit {{{note}}}"))


def test_the_reference_gives_every_attribute():
    page = (ROOT / "docs/reference/mir.md").read_text()
    rows = (f"| `{a.key}` | {a.type.name} | {a.meaning} |" for a in ATTRIBUTES.values())
    assert [row for row in rows if row not in page] == []
