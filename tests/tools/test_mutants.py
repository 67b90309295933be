"""The tools that take mutants to a GPU: only data may be put at risk."""

from dataclasses import replace

import pytest

from gass.verify.program import DecodedKernel
from tools import run_mutants
from tools.mutants import Mutant
from tools.support.control_codes import function_of, image_of
from tools.taint import Taint

# The edit to the second instruction spoils R4, whose fate each case then decides.
EDITS = {
    "stall": ("[s4] NOP \n [s4] MOV R0, R1 \n [s5] MOV R4, R0", {"stall": 1}),
    "wait": ("[w0 s2] LDL R0, [R1] \n [wait0 s5] MOV R4, R0", {"wait": 0}),
    "reuse": ("[s4] NOP \n [s4] IADD3 R0, R0, 1, RZ \n [s5] IADD3 R4, R0, 1, RZ", {"reuse": 1}),
}
FATES = {
    "stored": ("[] STS [R2], R4", True),
    "an address": ("[] STS [R4], R2", False),
    "a branch": ("[s13 y] ISETP.EQ.AND P0, PT, R4, RZ, PT \n [s5] @P0 EXIT", False),
    "a store's guard": ("[s13 y] ISETP.EQ.AND P0, PT, R4, RZ, PT \n [] @P0 STS [R2], R3", False),
    "an address, through memory": (
        "[] STS [R2], R4 \n [w1 s2] LDS R6, [R3] \n [wait1] STL [R6], R2",
        False,
    ),
    "an address, on the next turn": (
        "top: \n [r1 s2] STS [R6], R2 \n [wait1 s5] MOV R6, R4 \n [s6] @P1 BRA top",
        False,
    ),
}


@pytest.mark.parametrize("fate", FATES)
@pytest.mark.parametrize("edit", EDITS)
def test_only_mutants_of_data_are_contained(edit, fate):
    (start, change), (end, contained) = EDITS[edit], FATES[fate]
    image = image_of(function_of(f"{start} \n {end} \n [s5] EXIT"))
    program = DecodedKernel(image.kernels["k"], image.target)
    mutant = Mutant(edit, {1: replace(program.controls[1], **change)})
    assert Taint(program).contains(mutant) == contained


def test_built_mutants_launch(tmp_path, capsys):
    """The simulator has no timing, so on it no mutant changes a result."""
    run_mutants.build(tmp_path, count=3, names=["transpose"])
    assert run_mutants.launch_all(tmp_path, device="sim")
    output = capsys.readouterr().out
    assert "3 mutants" in output and "same results" in output and "0 mutants changed" in output
