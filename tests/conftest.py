import gc
import os

import pytest

from gass.runtime.gpu import Gpu, local_target
from tools.support.nvidia import run_tool

os.environ["GASS_VALIDATE"] = "1"  # check the IR after every pass


def pytest_collection_finish():
    """The tests and their modules stay alive, and the collector would keep scanning them."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture(autouse=True)
def _guard_the_gpu(request, monkeypatch):
    """Skip a `gpu` test where there is none. Where there is, run only what nvdisasm decodes."""
    if not request.node.get_closest_marker("gpu"):
        return
    if local_target() is None:
        pytest.skip("needs an NVIDIA GPU")
    run, decoded = Gpu.run, set()

    def checked(self, cubin, *args):
        if cubin not in decoded:
            listing = run_tool("nvdisasm", cubin, "-c")
            assert "INVALID" not in listing and "???" not in listing
            decoded.add(cubin)
        run(self, cubin, *args)

    monkeypatch.setattr(Gpu, "run", checked)
