"""The GPU campaign's bookkeeping, against a stand-in driver that runs the simulator."""

import ctypes
import time
from types import SimpleNamespace

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.runtime import gpu as driver
from gass.sim import simulate
from tools.fuzz import gpu
from tools.fuzz.campaign import check_seeds


class Driver:
    """Device memory is host memory. `mishaps` says what goes wrong in a kernel, by name."""

    def __init__(self, mishaps):
        self.mishaps, self.buffers = mishaps, {}

    def __call__(self, function, *args):
        match function, *args:
            case "cuMemAlloc", size:
                buffer = np.zeros(size, "u1")
                self.buffers[buffer.ctypes.data.to_bytes(8, "little")] = buffer
                return buffer.ctypes.data
            case "cuMemcpyHtoD" | "cuMemcpyDtoH", to, source, size:
                ctypes.memmove(to, source, size)
            case "cuModuleLoadData", cubin:
                return read_cubin(cubin)
            case "cuModuleGetFunction", image, name:
                return image, name.decode()
            case "cuLaunchKernel", (image, name), *shape, 0, 0, table, 0:
                self.launch(image, name, shape, table)
        return None

    def launch(self, image, name, shape, table):
        if self.mishaps.get(name) == "fault":
            raise gass.LaunchError("an illegal address")
        if self.mishaps.get(name) == "hang":
            time.sleep(60)
        params = image.kernels[name].params
        places = (ctypes.c_void_p * len(params)).from_address(table)
        values = [ctypes.string_at(at, param.size) for at, param in zip(places, params)]
        if self.mishaps.get(name) != "idle":
            simulate(image, name, shape[:3], shape[3:], [self.buffers.get(v, v) for v in values])


@pytest.fixture(scope="module")
def modules():
    return [m for seeds in (range(2), range(2, 4)) for m in check_seeds(seeds, "sm_90").modules]


def launch_all(monkeypatch, modules, **mishaps):
    monkeypatch.setattr(gpu, "_START_METHOD", "fork")  # so that the child has the stand-in
    monkeypatch.setattr(driver, "call", Driver(mishaps))
    monkeypatch.setattr(driver, "find_gpu", lambda target: SimpleNamespace(device=0))
    monkeypatch.setattr(driver, "_primary_context", lambda device: None)
    launcher = gpu.Launcher()
    failures = launcher.launch(modules)
    return launcher.launched.total(), [(failure.seed, failure.kind) for failure in failures]


def test_the_run_goes_on_after_a_fault_or_a_wrong_result(monkeypatch, modules):
    found = launch_all(monkeypatch, modules, k0="fault", k2="idle")
    assert found == (4, [(0, "GPU fault"), (2, "wrong result")])


def test_a_hang_ends_the_run(monkeypatch, modules):
    monkeypatch.setattr(gpu, "_START_SECONDS", 0.1)
    monkeypatch.setattr(gpu, "_MOST_HANGS", 1)
    assert launch_all(monkeypatch, modules, k0="hang") == (1, [(0, "hang")])
