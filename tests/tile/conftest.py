import pytest

from gass.runtime.gpu import local_target


@pytest.fixture
def hopper():
    if local_target().sm != 90:
        pytest.skip("needs a Hopper GPU")
