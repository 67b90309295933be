"""Each planted bug is caught, by a kernel that passes without it."""

from itertools import chain

import pytest

from tools.fuzz.plants import PLANTS, hunt

KNOWN_SEEDS = {
    "selection-rotation": 220,
    "selection-signedness": 17,
    "addresses-wrap": 50,
    "forwarding-aliases": 94,
    "if-conversion-nested": 2,
    "if-conversion-kept": 12,
    "uniformity-split-warps": 610,
    "uniformity-phis": 158,
    "reconvergence-barriers": 116,
    "scheduling-overlap": 122,
    "allocation-moves": 2,
    "scoreboards-across-blocks": 0,
    "stalls-across-blocks": 0,
    "unrolling-second-back-edge": 64,
    "unrolling-reads-ahead": 35,
    "uniformity-after-loops": 271,
    "meetings-across-loops": 115,
    "legalisation-saturation": 85,
}
WHEN_RUN = ["wrong result", "simulator fault", "deadlock", "false claim"]
# These never get as far as running.
CHECKERS = {
    "allocation-moves": "allocation checker",
    "scoreboards-across-blocks": "hazard verifier",
    "stalls-across-blocks": "hazard verifier",
}


def caught(name):
    # A change to the compiler can move the bug to other kernels. Finding them is only slower.
    return next(chain(hunt(PLANTS[name], KNOWN_SEEDS[name], 1), hunt(PLANTS[name], 0, 1000)), None)


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_bug_is_caught(name):
    failure = caught(name)
    assert failure is not None
    noticed_by = [CHECKERS[name]] if name in CHECKERS else WHEN_RUN
    assert failure.kind in noticed_by
