"""The sections of docs/results/performance.md, as paragraphs, and its chart."""

from statistics import fmean, geometric_mean, median, quantiles

from benchmarks import calibration, records
from benchmarks.chart import speed_chart
from benchmarks.markdown import folded, table

_KINDS = ("compute-bound", "memory-bound", "divergent")
_LESSER = {
    "schedule-critical-path": "Critical-path scheduler",
    "speculate": "Selects only",
    "drain-scoreboards": "Draining",
    "-O1": "-O1",
}


def chart(record):
    if not (speeds := _speeds(record)):
        return None
    mean = geometric_mean(speeds.values())
    title = f"gass runs at {mean:.3f}x ptxas's speed: the geometric mean of {len(speeds)} kernels"
    subtitle = f"{record['gpu']}, ptxas {record['ptxas']} -O3. Right of the line, gass is faster."
    return speed_chart(_by_kind(record, speeds), title, subtitle)


def _speeds(record):
    times = {n: case["milliseconds"] for n, case in record["cases"].items() if "error" not in case}
    return {name: ms["ptxas"]["median"] / ms["gass"]["median"] for name, ms in times.items()}


def _by_kind(record, ratios):
    groups = {
        kind: {name: r for name, r in ratios.items() if kind in record["cases"][name]["tags"]}
        for kind in _KINDS
    }
    return {kind: group for kind, group in groups.items() if group}


def _spread(time):
    return f"{time['median']:.4f} ± {(time['upper_quartile'] - time['lower_quartile']) / 2:.4f}"


def _extreme(pick, ratios):
    name = pick(ratios, key=ratios.get)
    return f"{ratios[name]:.3f}x ({name})"


def run_time(record, _):
    speeds, cases = _speeds(record), record["cases"]
    yield f"{record['gpu']}, {record['arch']}, against ptxas {record['ptxas']}."
    if record.get("relaxed_atomics"):
        yield "The baseline's LLVM relaxes `seq_cst` atomics, so gass ran with `--relaxed-atomics`."
    for name in (name for name in cases if name not in speeds):
        yield f"**{name} failed**, and is left out: {cases[name]['error']}"
    if not speeds:
        return
    yield "![Each case's speed beside ptxas's](performance.svg)"
    yield table(
        ["Cases", "Count", "Geometric mean", "Worst", "Best"],
        [
            [kind, len(g), f"{geometric_mean(g.values()):.3f}x", _extreme(min, g), _extreme(max, g)]
            for kind, g in ({"all": speeds} | _by_kind(record, speeds)).items()
        ],
    )
    rows = [
        [name, *(_spread(cases[name]["milliseconds"][s]) for s in ("gass", "ptxas")), f"{r:.3f}x"]
        for name, r in speeds.items()
    ]
    yield folded(table(["Case", "gass (ms)", "ptxas (ms)", "Speed"], rows))


def libraries(record, folder):
    timed, rows = (records.read(folder, "run_time") or {"cases": {}})["cases"], []
    for name, case in record["cases"].items():
        if times := timed.get(name, {}).get("milliseconds"):
            ours, theirs = times["gass"]["median"], case["milliseconds"]["median"]
            cells = (f"{ms:.3f}" for ms in (ours, times["ptxas"]["median"], theirs))
            rows.append([name, *cells, case["library"], f"{theirs / ours:.2f}x"])
    yield f"{record['gpu']}, PyTorch {record['torch']}."
    heads = ["Case", "gass (ms)", "ptxas (ms)", "Library (ms)", "Library", "gass's speed"]
    yield table(heads, rows)


def ablation(record, _):
    cases = record["cases"]
    times = {name: case["milliseconds"] for name, case in cases.items()}
    speeds = {
        label: {name: ms["gass"] / ms[variant] for name, ms in times.items() if variant in ms}
        for variant, label in _LESSER.items()
    }
    yield table(
        ["Variant", "Cases", "Geometric mean", "Worst", "Best"],
        [
            [
                label,
                len(g),
                f"{geometric_mean(g.values()):.3f}x",
                _extreme(min, g),
                _extreme(max, g),
            ]
            for label, g in speeds.items()
            if g
        ],
    )
    for name, case in cases.items():
        for variant, fault in case["faults"].items():
            yield f"**{name} failed with `{variant}`**, and is left out: {fault}"
    rows = [[n, *(f"{g[n]:.3f}x" if n in g else "" for g in speeds.values())] for n in cases]
    yield folded(table(["Case", *speeds], rows))


def timing_model(record, _):
    probes = record["cases"]
    points = [point for its in probes.values() for point in its]
    power, scale = calibration.fit(points)
    errors = {"As `gass compare` gives it": calibration.errors(points)}
    if len(probes) > 1:
        errors["Fitted, on probes left out of the fit"] = calibration.held_out_errors(probes)
    combined = "the greater" if power is None else f"the {power}-norm"
    yield (
        f"{record['gpu']}: {len(probes)} probes, {len(points)} measurements. The best fit is "
        f"{scale:.3f} times {combined} of the throughput and latency bounds."
    )
    yield table(
        ["Error of the model", "Median", "Mean", "90th percentile", "Worst"],
        [
            [label, *(f"{x:.1%}" for x in (median(e), fmean(e), quantiles(e, n=10)[-1], max(e)))]
            for label, e in errors.items()
        ],
    )
    rows = []
    for name, its in probes.items():
        cells = {
            (p["build"], p["warps"]): f"{p['cycles']:.0f} / {max(p['bounds'].values()):.0f}"
            for p in its
        }
        rows.append([name, *cells.values()])
    heads = ["Measured / modelled cycles", *(f"{build}, {warps}" for build, warps in cells)]
    yield folded(table(heads, rows))


def static(record, _):
    cases, keys = record["cases"], ("instructions", "registers", "spill_bytes")

    def summary(label, chosen):
        ratios = [[c["gass"][key] / c["ptxas"][key] for c in chosen] for key in keys[:2]]
        spills = sum(c["gass"]["spill_bytes"] > 0 == c["ptxas"]["spill_bytes"] for c in chosen)
        return [label, len(chosen), *(f"{geometric_mean(r):.3f}x" for r in ratios), spills]

    groups = {"all": list(cases.values()), "timed": [c for c in cases.values() if c["timed"]]}
    yield f"{record['arch']}, against ptxas {record['ptxas']}. The ratios are geometric means."
    yield table(
        ["Cases", "Count", "Instructions", "Registers", "Cases where only gass spills"],
        [summary(label, chosen) for label, chosen in groups.items() if chosen],
    )
    rows = [[n, *(f"{c['gass'][k]} / {c['ptxas'][k]}" for k in keys)] for n, c in cases.items()]
    yield folded(table(["gass / ptxas", "Instructions", "Registers", "Spilled bytes"], rows))


def compile_time(record, folder):
    cases, rows = record["cases"], []
    for label, key in (("Time", "milliseconds"), ("Peak memory", "peak_kib")):
        ratios = {name: case[key]["gass"] / case[key]["ptxas"] for name, case in cases.items()}
        mean = f"{geometric_mean(ratios.values()):.2f}x"
        rows.append([label, mean, _extreme(min, ratios), _extreme(max, ratios)])
    yield f"{len(cases)} cases for {record['arch']}, on {record['cores']} cores. Less is better."
    yield table(["gass over the baseline", "Geometric mean", "Least", "Most"], rows)
    for name, case in (records.read(folder, "command_time") or {"cases": {}})["cases"].items():
        yield f"The whole `gass compile` command takes {case['milliseconds']:.0f} ms for {name}."
    rows = [
        [
            name,
            " / ".join(f"{case['milliseconds'][side]:.0f}" for side in ("gass", "ptxas")),
            " / ".join(str(case["peak_kib"][side] // 1024) for side in ("gass", "ptxas")),
        ]
        for name, case in cases.items()
    ]
    yield folded(table(["gass / baseline", "Time (ms)", "Peak memory (MiB)"], rows))
