import random

import pytest

from gass.isa.operands import FILE_SIZES, STACK_POINTER, Imm, physical
from gass.isa.target import TARGETS
from gass.passes.regalloc.files import MEMORY
from gass.passes.regalloc.moves import Mover
from tests.passes.regalloc.programs import Machine, allocated, parsed

ROTATING_LOOP = """
L0:
  %0:R = S2R
  jump L1
L1:
  %1:R = phi L0, %0, L1, %2
  %2:R = FADD %1
  %3:P = ISETP %1, %2
  branch %3, L1, L2
L2:
  STS {}
  exit
"""


@pytest.mark.parametrize(("used_after", "is_guarded"), [("%2", False), ("%1", True)])
def test_a_back_edge_gains_no_block(used_after, is_guarded):
    function = parsed(ROTATING_LOOP.format(used_after))
    (move,) = allocated(function)
    assert len(function.blocks) == 3
    assert move is function.blocks[1].instrs[-2]
    assert (move.guard is not None) == is_guarded


def test_a_loop_exit_has_its_copies_outside_the_loop_and_before_the_bsync():
    function = parsed(
        "L0:\n%0:P = ISETP\nbranch %0, L1, L3\nL1:\n%1:P = ISETP\nbranch %1, L1, L3\n"
        "L3:\n%2:R = phi L0, 1, L1, 2\nB0 = BSSY\nBSYNC B0\nSTS %2\nexit"
    )
    added = allocated(function)
    _, loop, edge, join = function.blocks
    assert not set(added) & set(loop.instrs)
    assert edge.instrs[0] in added
    assert edge.successors() == [join]


def test_moves_share_the_pipes():
    copies = "".join(f"%{at}:R = copy {at + 1}\n" for at in range(8))
    added = allocated(parsed(f"L0:\n{copies}STS %0, %1, %2, %3, %4, %5, %6, %7\nexit"))
    assert sorted(instr.op for instr in added) == ["IMAD"] * 4 + ["MOV"] * 4


@pytest.mark.parametrize("seed", range(200))
def test_random_parallel_copies(seed):
    """Every place holds 0 or 1 if predicates take part, since those can hold nothing else."""
    rng = random.Random(seed)
    files = rng.choice([["R"], ["P"], ["UR"], ["UP"], ["R", MEMORY], ["R", "P", MEMORY]])
    bits = 1 if {"P", "UP"} & set(files) else 32
    places = [physical(f, at) for f in files for at in range(min(8, FILE_SIZES.get(f, 8)))]
    places = [place for place in places if place is not STACK_POINTER]
    copy = dict(zip(places, rng.sample(places, len(places))))
    for place in rng.sample(places, rng.randrange(4)):
        copy[place] = rng.choice([Imm(0), Imm(1), place, rng.choice(places)])

    def cell(place):
        return 4 * place.index if place.kind == MEMORY else place

    machine = Machine()
    machine.values = {cell(place): rng.getrandbits(bits) for place in places} | {STACK_POINTER: 0}
    expected = {
        cell(to): source.value if isinstance(source, Imm) else machine.values[cell(source)]
        for to, source in copy.items()
    }
    for instr in Mover(TARGETS["sm_90"], spills_at=0, slots=8).sequence(copy):
        machine.move(instr)
    assert {at: machine.values[at] for at in expected} == expected
