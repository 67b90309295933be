"""Random arrays, float64 references, and a simulated GPU with a stand-in for CuPy."""

import ctypes
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

from gass.isa.tensor_maps import MAP_BYTES
from gass.runtime import gpu
from gass.sim import simulate
from gass.sim.tensor_maps import MappedArray
from gass.tile import autotune_cache, devices, selection
from gass.tile.schedule import cache
from tests.support.simulated_gpu import OK, SimulatedDriver


def halves(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float16)


def attended(q, k, v, causal=False, scale=None):
    q, k, v = (np.asarray(array, np.float64) for array in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if causal:
        scores = np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def assert_near(found, expected, tolerance=2e-3):
    assert found.shape == expected.shape
    slack = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(np.asarray(found, np.float64), expected, tolerance, slack)


def isolate(monkeypatch, folder):
    """Start with nothing compiled, searched or solved, beyond what ships."""
    monkeypatch.setenv(autotune_cache.CACHE.variable, str(folder / "searches"))
    monkeypatch.setenv(cache.CACHE.variable, str(folder / "schedules"))
    monkeypatch.setattr(selection, "_kernels", type(selection._kernels)())
    monkeypatch.setattr(devices, "_choose", devices._choose.__wrapped__)


class TileDriver(SimulatedDriver):
    """It has tensor maps and four multiprocessors. A launch takes longer the fewer its blocks."""

    def __init__(self):
        super().__init__()
        self.maps, self.streams, self.timing = [], [], False

    def cuCtxGetCurrent(self):
        return OK, 1

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, {"MAJOR": 9, "COUNT": 4}.get(attribute.name.rpartition("_")[2], 0)

    def cuMemsetD8Async(self, address, value, size, stream):
        self.timing = not value
        if value:
            ctypes.memset(address, value, size)
        return (OK,)

    def cuMemFree(self, address):
        self.timing = False
        return super().cuMemFree(address)

    def encode(self, address, tiling):
        self.maps.append(MappedArray(self.memory[address], tiling))
        return (len(self.maps) - 1).to_bytes(MAP_BYTES, "little")

    def cuLaunchKernel(self, function, *rest):
        (image, kernel), (*shape, shared, stream, table, _) = function, rest
        self.streams.append(stream)
        self.now += 1000 / shape[0]
        if not self.timing:
            places = (ctypes.c_void_p * len(kernel.params)).from_address(table)
            args = []
            for at, param in zip(places, kernel.params):
                number = int.from_bytes(ctypes.string_at(at, param.size), "little")
                args.append((self.maps if param.size == MAP_BYTES else self.memory)[number])
            simulate(image, kernel.name, shape[:3], shape[3:], args, shared)
        return (OK,)


def install_gpu(monkeypatch):
    """Returns the driver. `import cupy` then gives the little of CuPy that gass uses."""
    driver = TileDriver()
    monkeypatch.setattr(gpu, "_driver", lambda: driver)
    monkeypatch.setattr(gpu, "_primary_context", lambda device: 0)
    monkeypatch.setattr(gpu, "_encode", driver.encode)
    device = nullcontext()
    device.id = 0

    class ndarray:
        def __init__(self, host):
            self.host, self.device, self.data = host, device, SimpleNamespace(ptr=host.ctypes.data)
            if host.flags.c_contiguous:
                driver.memory[host.ctypes.data] = host.reshape(-1).view(np.uint8)

        def __getattr__(self, name):
            return getattr(self.host, name)

        @property
        def T(self):
            return ndarray(self.host.T)

        def reshape(self, shape):
            return ndarray(self.host.reshape(shape))

        def copy(self, order):
            return ndarray(self.host.copy(order))

    stream = SimpleNamespace(ptr=7)
    cupy = SimpleNamespace(
        ndarray=ndarray,
        empty=lambda *args: ndarray(np.empty(*args)),
        cuda=SimpleNamespace(get_current_stream=lambda: stream),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return driver
