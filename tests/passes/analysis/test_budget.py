import pytest

from gass.errors import CompileError
from gass.ir.function import Function
from gass.passes.analysis.budget import register_limit
from tests.passes.regalloc.programs import context_for


@pytest.mark.parametrize(
    ("bounds", "cap", "limit"),
    [
        ({}, None, 255),
        ({}, 300, 255),
        ({}, 40, 40),
        ({"max_registers": 48}, 64, 48),
        ({"max_registers": 16}, None, 16),
        ({"max_registers": 8}, None, 24),
        ({"max_threads": (1024, 1, 1)}, None, 64),
        ({"max_threads": (16, 16, 1), "min_blocks": 2}, None, 128),
        ({"required_threads": (384, 1, 1)}, None, 168),
        ({"max_threads": (256, 1, 1), "min_blocks": 2}, 96, 96),
        ({"max_threads": (1024, 1, 1), "min_blocks": 4}, None, 64),  # more than can ever fit
    ],
)
def test_limit(bounds, cap, limit):
    assert register_limit(Function("f", **bounds), context_for(cap=cap)) == limit


@pytest.mark.parametrize("cap", [-1, 0, 15])
def test_an_impossible_cap_is_refused(cap):
    with pytest.raises(CompileError, match="too low"):
        register_limit(Function("f"), context_for(cap=cap))
