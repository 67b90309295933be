"""MIR of version 1, as the release that wrote it spelled things."""

import pytest

import gass
from gass.ir.generic import OPERATIONS
from gass.ir.text import parse_module, print_module
from gass.isa.attributes import (
    AFTER_WGMMA_WAIT,
    MUST_COMPLETE,
    SCHEDULING_BARRIER,
    TRAMPOLINE,
    WATERFALL,
)

PASSES = "recompute-after-loops,take-turns,hold-product-registers,settle-products,lower-commands"


def version_1(body, state="generic", history=""):
    return f'gass-mir 1\ntarget sm_90a\n{history}\nfunction "k" {state}\nentry:\n{body}\nexit\n'


def test_every_renamed_operation_becomes_one_of_todays():
    names = [
        "to_byte_floats",
        "from_byte_floats",
        "await_grids",
        "release_registers",
        "claim_registers",
        "load_tiles",
        "store_tiles",
        "transpose_tile",
        "commit_copies",
        "await_copies",
        "commit_bulk",
        "fence_products",
        "commit_products",
        "await_products",
    ]
    (function,) = parse_module(version_1("\n".join(f"{name}.x" for name in names))).functions
    migrated = function.blocks[0].instrs[:-1]
    assert len({instr.op for instr in migrated} & OPERATIONS.keys()) == len(names)
    assert {instr.mods for instr in migrated} == {("x",)}


def test_old_text_compiles_to_what_its_new_spelling_does():
    old = version_1("commit_copies\nawait_copies 0:i32")
    new = print_module(parse_module(old))
    assert new.startswith("gass-mir 2\n") and "async_wait_group 0:i32" in new
    assert gass.compile(old, "sm_90a").cubin == gass.compile(new, "sm_90a").cubin


def test_the_history_names_todays_passes_in_their_order():
    text = version_1("", "physical", f'history passes="{PASSES},space-copies"')
    passes = parse_module(text).history.passes
    assert len(passes) == 7 and "isolate-instructions" in passes
    assert passes == [name for name in gass.Pipeline(2).names() if name in passes]


def test_a_plugins_names_gain_no_meaning():
    history = 'history passes="mine,serialise-lanes"'
    module = parse_module(version_1('NOP {aligned="left" mine=2 line=7}', "machine", history))
    assert module.history.passes == ["mine", "user_serialise-lanes"]
    assert next(module.functions[0].instrs()).notes == {
        "user_aligned": "left",
        "mine": 2,
        "line": 7,
    }


def test_todays_text_is_not_migrated():
    text = version_1("commit_copies").replace("gass-mir 1", "gass-mir 2")
    with pytest.raises(gass.CompileError, match="unknown operation"):
        gass.compile(text, "sm_90a")


def test_the_notes_between_passes_become_their_attributes():
    notes = 'awaited=1 in_turn=1 funnel="SHFL" after_wait=1 landmark=1 waterfall=5'
    instr = next(parse_module(version_1(f"NOP {{{notes}}}", "machine")).functions[0].instrs())
    assert all(map(instr.has, (MUST_COMPLETE, WATERFALL, AFTER_WGMMA_WAIT, SCHEDULING_BARRIER)))
    assert instr.get(TRAMPOLINE) == "SHFL" and instr.notes["user_waterfall"] == 5
