"""Each case's instructions, registers and spills, beside ptxas's. This needs no GPU."""

from dataclasses import asdict

import pytest

from benchmarks.variants import MAIN, build
from gass.compare.figures import figures_of
from tools import corpus

_ARCH = "sm_86"


@pytest.mark.parametrize("name", [case.name for case in corpus.cases(arch=_ARCH)])
def test_static(name, record):
    case = corpus.case(name)
    found = {side: asdict(figures_of(build(case, _ARCH, side), case.kernel)) for side in MAIN}
    record("static", arch=_ARCH).add(name, found | {"timed": "bench" in case.spec})
    assert found["ptxas"]["spill_bytes"] or not found["gass"]["spill_bytes"]
