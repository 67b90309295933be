"""Operands are interned, immutable, and not kept alive by their tables."""

import copy
import gc
import pickle

import numpy as np
import pytest

from gass.ir.function import UNDEF, Symbol
from gass.isa import operands
from gass.isa.operands import NOT_PT, PT, RZ, Const, Imm, Name, Reg, negated, physical, ref

MAKERS = [
    lambda: Imm(5),
    lambda: Imm(5, "i32"),
    lambda: Imm(1 << 100, kind="i128"),
    lambda: Const(0, 16),
    lambda: Const(0, 16, neg=True),
    lambda: Name("SR_TID.X"),
    lambda: Symbol("x", "i64"),
    lambda: ref([physical("R", 4), physical("R", 5)]),
    lambda: negated(PT),
    lambda: UNDEF,
]


@pytest.mark.parametrize("make", MAKERS)
def test_equal_operands_are_one_object_even_through_a_copy(make):
    operand = make()
    assert operand is make() is pickle.loads(pickle.dumps(operand)) is copy.deepcopy(operand)


def test_different_operands_differ():
    assert len({make() for make in MAKERS}) == len(MAKERS)


def test_any_integer_gives_the_same_plain_immediate_and_a_float_gives_none():
    assert Imm(True, "i7") is Imm(np.uint8(1), "i7") is Imm(1, "i7")
    assert repr(Imm(1, "i7")) == "Imm(value=1, kind='i7')"
    with pytest.raises(TypeError):
        Imm(1.0, "i7")


@pytest.mark.parametrize(("operand", "field"), [(Imm(5), "value"), (NOT_PT, "neg")])
def test_an_operand_cannot_be_changed(operand, field):
    with pytest.raises(AttributeError, match="immutable"):
        setattr(operand, field, 0)


def test_the_tables_keep_only_what_is_in_use():
    held = Imm(1, "held")
    Imm(2, "dropped")
    known = len(RZ.refs)
    ref([RZ, Reg("R", 0, virtual=True)])
    operands._recent.clear()
    gc.collect()
    assert (Imm, 1, "held") in operands._anchors and Imm(1, "held") is held
    assert (Imm, 2, "dropped") not in operands._anchors
    assert len(RZ.refs) == known
