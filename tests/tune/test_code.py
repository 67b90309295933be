"""Cubins are changed in place, and only where gass knows what it is doing."""

from dataclasses import replace
from random import Random

from gass.cubin.container import Format, pack_words
from gass.cubin.reader import read_cubin
from gass.cubin.writer import write_cubin
from gass.passes.perturb.anneal import Annealer
from gass.tune.code import KernelCode
from gass.tune.tuner import Tuner
from tests.support.tuning import SERIAL, cubin_of
from tests.test_corpus import check
from tools import corpus
from tools.support import nvidia

SECOND_LOAD = 6


def words(cubin):
    code = read_cubin(cubin).kernels["k"].code
    return [code[at : at + 16] for at in range(0, len(code), 16)]


def edited(**changes):
    image = read_cubin(cubin_of(SERIAL))
    return write_cubin(replace(image, kernels={"k": replace(image.kernels["k"], **changes)}))


def with_opcode(opcode):
    code = words(cubin_of(SERIAL))
    code[SECOND_LOAD] = opcode.to_bytes(2, "little") + code[SECOND_LOAD][2:]
    return edited(code=b"".join(code))


def candidates(cubin, kernel="k"):
    code = KernelCode(cubin, kernel)
    annealer = Annealer(code.listing, Random(0))
    for _ in range(20):
        annealer.wander(20, 1e9)
        yield code.take()


def test_only_the_code_of_ptxass_cubin_changes():
    case = corpus.case("device_globals")
    cubin = nvidia.baseline_of(case, "sm_90")
    *_, changed = candidates(cubin, case.kernel)
    old, new = (read_cubin(c).kernels[case.kernel].code for c in (cubin, changed))
    assert old != new
    assert changed == cubin.replace(old, new)
    check(case, "sm_90", changed)


def test_nothing_crosses_an_unknown_instruction():
    def operations(cubin):
        code = words(cubin)
        return sorted(word[:2] for word in code[:SECOND_LOAD]), code[SECOND_LOAD]

    cubin = with_opcode(0x7FFF)
    found = set(candidates(cubin))
    assert len(found) > 1 and None not in found
    assert all(operations(each) == operations(cubin) for each in found)


def test_an_unknown_branch_stops_the_search():
    cubin = with_opcode(0x7F5F)
    (outcome,) = Tuner().tune(cubin)
    assert outcome.cubin == cubin
    assert str(outcome) == "k: unchanged: gass cannot follow all of its branches"


def test_an_instruction_that_an_attribute_points_at_stays():
    def words_there(cubin):
        return {words(each)[SECOND_LOAD] for each in candidates(cubin)}

    noted = edited(attributes=[(Format.SIZED, 0x7E, pack_words(16 * SECOND_LOAD))])
    assert len(words_there(noted)) == 1 < len(words_there(cubin_of(SERIAL)))


def test_the_verifier_stops_a_bad_candidate():
    code = KernelCode(cubin_of(SERIAL), "k")
    code.listing.controls[5] = replace(code.listing.controls[5], wait=0)
    assert code.take() is None
    assert code.take() == cubin_of(SERIAL)


def test_loads_keep_their_distance_from_a_barrier():
    """ptxas gives BAR a stall of 1, and fills the other five cycles with arithmetic."""
    case = corpus.case("transpose")
    assert all(candidates(nvidia.baseline_of(case, "sm_90"), case.kernel))
