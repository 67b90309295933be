"""The hazard verifier: proves, on the bytes of a cubin, that its control codes cover every path.

It shares the timing tables with the passes that set those codes, and nothing else.
"""

from __future__ import annotations

from gass.cubin.image import Image
from gass.verify.distances import check_distances
from gass.verify.hazard import Hazard
from gass.verify.legality import check_legality
from gass.verify.program import DecodedKernel
from gass.verify.reuse import check_reuse
from gass.verify.scoreboards import check_scoreboards

__all__ = ["Hazard", "verify"]

_CHECKS = (check_legality, check_distances, check_scoreboards, check_reuse)


def verify(image: Image) -> list[Hazard]:
    """Every hazard in the image, by kernel and then by the address at which it strikes."""
    hazards: list[Hazard] = []
    for kernel in image.kernels.values():
        program = DecodedKernel(kernel, image.target)
        found = dict.fromkeys(hazard for check in _CHECKS for hazard in check(program))
        hazards += sorted(found, key=lambda hazard: hazard.consumer.address)
    return hazards
