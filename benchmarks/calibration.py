"""Hold the timing model against the GPU's own clock.

Each probe is a loop of a known mix of instructions, in a number of independent chains. One block
runs it for two trip counts, and the difference in clock cycles gives the steady state. Both
compilers' builds are measured, with 1, 2 and 4 warps on each scheduler. The record keeps the
model's bounds beside the measurements, so that the fit needs no GPU.
"""

import statistics
from itertools import product

import numpy as np

import gass
from benchmarks.variants import require_legal
from gass.compare import baseline
from gass.compare.figures import main_loop
from gass.cubin.reader import read_cubin
from gass.isa.target import WARP_SIZE
from gass.report.code import Code
from gass.runtime.launch import Launch
from gass.runtime.stopwatch import Stopwatch

# One step of chain `#`. `%a` holds an address in shared memory, at which that address is stored.
_STEPS = {
    "ffma": "fma.rn.f32 %f#, %f#, %g, %g;",
    "imad": "mad.lo.u32 %r#, %r#, %r#, %s;",
    "shift": "shf.l.wrap.b32 %r#, %r#, %r#, %s;",
    "dfma": "fma.rn.f64 %d#, %d#, %e, %e;",
    "hfma": "fma.rn.f16x2 %r#, %r#, %s, %s;",
    "mufu": "ex2.approx.ftz.f32 %f#, %f#;",
    "popc": "popc.b32 %r#, %r#;",
    "shuffle": "shfl.sync.bfly.b32 %r#, %r#, 1, 31, -1;",
    "lds": "ld.volatile.shared.u32 %a#, [%a#];",
}
_MIXES = [
    *_STEPS,
    "ffma_shift",
    "imad_shift",
    "dfma_shift",
    "ffma_ffma_ffma_mufu",
    "ffma_ffma_ffma_lds",
    "imad_shift_shuffle",
]
_CHAINS = (1, 8)
_LOOP_STEPS = 96
_WARPS = (1, 2, 4)
TRIPS = (64, 320)
PROBES = {f"{mix}_x{chains}": (mix, chains) for mix, chains in product(_MIXES, _CHAINS)}

_KERNEL = """
.visible .entry {name}(.param .u64 clocks, .param .u32 trips, .param .u32 seed) {{
  .reg .f32 %f<8>, %g; .reg .f64 %d<8>, %e; .reg .b32 %r<8>, %a<8>, %s, %n, %t, %x, %home;
  .reg .b64 %out, %offset, %start, %end; .reg .pred %more;
  .shared .align 4 .b8 cells[4096];
  ld.param.u64 %out, [clocks]; ld.param.u32 %n, [trips]; ld.param.u32 %s, [seed];
  mov.u32 %t, %tid.x; add.u32 %s, %s, %t; cvt.rn.f32.u32 %g, %s; cvt.rn.f64.u32 %e, %s;
  mov.u32 %home, cells; mad.lo.u32 %home, %t, 4, %home; st.volatile.shared.u32 [%home], %home;
  {before}
  bar.sync 0;
  mov.u64 %start, %clock64;
again:
  .pragma "nounroll";
  {body}
  sub.u32 %n, %n, 1; setp.ne.u32 %more, %n, 0; @%more bra again;
  mov.u64 %end, %clock64;
  {after}
  cvta.to.global.u64 %out, %out; mul.wide.u32 %offset, %t, 24; add.u64 %out, %out, %offset;
  st.global.u64 [%out], %start; st.global.u64 [%out+8], %end; st.global.u32 [%out+16], %s;
  ret;
}}
"""
_BEFORE = (
    "add.u32 %r#, %s, #; cvt.rn.f32.u32 %f#, %r#; cvt.rn.f64.u32 %d#, %r#; mov.u32 %a#, %home;"
)
_AFTER = (
    "xor.b32 %s, %s, %r#; xor.b32 %s, %s, %a#; mov.b32 %x, %f#; xor.b32 %s, %s, %x; "
    "cvt.rzi.u32.f64 %x, %d#; xor.b32 %s, %s, %x;"
)


def _kernel(name):
    mix, chains = PROBES[name]

    def for_each_chain(text):
        return "\n".join(text.replace("#", str(chain)) for chain in range(chains))

    steps = [_STEPS[step] for step in mix.split("_")]
    body = for_each_chain(" ".join(steps)) * (_LOOP_STEPS // len(steps) // chains)
    before, after = for_each_chain(_BEFORE), for_each_chain(_AFTER)
    return _KERNEL.format(name=name, before=before, body=body, after=after)


_cubins = {}
"""In a worker: for each probe, each compiler's build."""


def build(arch, names):
    for name in names:
        ptx = f".version 8.0\n.target {arch}\n.address_size 64\n{_kernel(name)}"
        _cubins[name] = {
            "gass": gass.compile(ptx, arch, opt=1).cubin,  # -O1 unrolls no loop
            "ptxas": baseline.build(ptx.encode(), arch).cubin,
        }
    require_legal([builds["gass"] for builds in _cubins.values()])


def measure(name):
    """For each build and warp count: a scheduler's cycles for one warp's trip, and the model's."""
    points = []
    for compiler, cubin in _cubins[name].items():
        image = read_cubin(cubin)
        loop = main_loop(Code(image.kernels[name], image.target))
        for warps in _WARPS:
            few, many = (_clock(cubin, image, name, warps, trips) for trips in TRIPS)
            cycles = (many - few) / (TRIPS[1] - TRIPS[0]) / warps
            bounds = loop.bounds(warps)
            points.append({"build": compiler, "warps": warps, "cycles": cycles, "bounds": bounds})
    return points


def _clock(cubin, image, name, warps, trips):
    threads = warps * image.target.schedulers * WARP_SIZE
    launch = Launch((1,), (threads,), [np.zeros((threads, 3), np.int64), trips, 1])
    with Stopwatch(image, name, launch) as watch:
        handle = watch.load(cubin)
        runs = [watch.results(handle)[0] for _ in range(2)]  # the first fills the caches
    return min(int(clocks[:, 1].max() - clocks[:, 0].min()) for clocks in runs)


def predict(bounds, power):
    """Throughput and latency, combined. The model as it stands takes the greater: power None."""
    busiest = max(cycles for name, cycles in bounds.items() if name != "latency")
    if power is None:
        return max(busiest, bounds["latency"])
    return (busiest**power + bounds["latency"] ** power) ** (1 / power)


def fit(points):
    """The power and the scale with the least mean error."""
    fits = []
    for power in (2, 3, 4, 6, 8, 16, None):
        scale = statistics.median(p["cycles"] / predict(p["bounds"], power) for p in points)
        fits.append((statistics.fmean(errors(points, power, scale)), power, scale))
    return min(fits, key=lambda found: found[0])[1:]


def errors(points, power=None, scale=1):
    return [abs(scale * predict(p["bounds"], power) / p["cycles"] - 1) for p in points]


def held_out_errors(probes):
    """Each probe's errors, under the fit to all the others."""
    found = []
    for name, points in probes.items():
        others = [point for other, its in probes.items() if other != name for point in its]
        found += errors(points, *fit(others))
    return found
