"""The sections of docs/results/tile.md, as paragraphs."""

import statistics

from benchmarks.markdown import table

TWO_KERNELS, EPILOGUE = "cuBLAS, then a pointwise kernel", "cuBLASLt's epilogue"
ABLATED_SIZE = 4096


def matmul(record, _=None):
    cases = record["cases"]

    def of(kind):
        return {case: found for case, found in cases.items() if case.startswith(kind)}

    shown = ("gass", "ptxas", "cuBLAS", TWO_KERNELS, EPILOGUE)
    yield _setting(record)
    yield from _beside("Square products", of("square"), ("cuBLAS", "ptxas"))
    yield from _beside("With bias and ReLU", of("fused"), (TWO_KERNELS, EPILOGUE))
    yield from _variants(f"Without each pass, at {ABLATED_SIZE}", of("passes"), ())
    yield from _variants("Other builds", of("square") | of("fused"), shown)
    yield from _section("Failures", ("Case", "Variant", "Error"), failures(record))


def _beside(title, cases, baselines):
    rows, ratios = [], {name: [] for name in baselines}
    for case, found in cases.items():
        for name in baselines:
            ratios[name].append(_ratio(_speed(found, "gass"), _speed(found, name)))
        speeds = [_figure(_speed(found, name)) for name in ("gass", *baselines)]
        rows.append((case.split()[-1], *speeds, *(_times(its[-1]) for its in ratios.values())))
    heads = ("Size", "gass", *baselines, *(f"Over {name}" for name in baselines))
    yield from _section(title, heads, rows)
    for name, its in ratios.items():
        yield from _summary(f"Over {name}", its)


def attention(record, _=None):
    cases, rows, over_triton, over_cudnn, tritons = record["cases"], [], [], [], set()
    for case, found in cases.items():
        tried = [name for name in found if name.startswith("Triton")]
        tritons.update(tried)
        best = max(tried, key=lambda name: _speed(found, name) or 0, default="")
        ours, triton, cudnn = (_speed(found, name) for name in ("gass", best, "cuDNN"))
        over_triton.append(_ratio(ours, triton))
        over_cudnn.append(_ratio(ours, cudnn))
        ratios = _times(over_triton[-1]), _times(over_cudnn[-1])
        rows.append((case, *map(_figure, (ours, triton, cudnn)), *ratios, best.partition(", ")[2]))
    heads = ("Length x head", "gass", "Triton", "cuDNN", "Over Triton", "Over cuDNN")
    yield _setting(record)
    yield from _section("Forward attention", (*heads, "Triton's best"), rows)
    yield from _summary("Over Triton", over_triton)
    yield from _summary("Over cuDNN", over_cudnn)
    yield from _variants("Other schedules, and without passes", cases, {"gass", "cuDNN", *tritons})
    yield from _section("Failures", ("Case", "Variant", "Error"), failures(record))


def failures(record):
    return [
        (case, name, " ".join(facts["error"].replace("|", "/").split()))
        for case, variants in record["cases"].items()
        for name, facts in variants.items()
        if "error" in facts
    ]


def _setting(found):
    return f"{found.get('gpu', 'An unknown GPU')}, PyTorch {found['torch']}. Medians, in TFLOP/s."


def _speed(variants, name):
    """In TFLOP/s, or None for a variant that is absent or failed."""
    return variants.get(name, {}).get("tflops")


def _ratio(one, other):
    return one / other if one and other else None


def _figure(value):
    return "-" if value is None else f"{value:.0f}"


def _times(value):
    return "-" if value is None else f"{value:.3f}x"


def _summary(what, ratios):
    ratios = [each for each in ratios if each]
    if not ratios:
        return []
    mean = statistics.geometric_mean(ratios)
    return [f"{what}: geometric mean {_times(mean)}, least {_times(min(ratios))}."]


def _section(title, heads, rows):
    return [f"### {title}", table(heads, rows)] if rows else []


def _variants(title, cases, shown):
    """The variants that other tables leave out, beside the default build."""
    rows = [
        (
            *(case, name, _figure(_speed(variants, name))),
            _times(_ratio(_speed(variants, name), _speed(variants, "gass"))),
            *(facts.get("interval", "-"), facts.get("spill_bytes", "-")),
        )
        for case, variants in cases.items()
        if variants.keys() - set(shown)
        for name, facts in variants.items()
        if name == "gass" or name not in shown
    ]
    return _section(title, ("Case", "Variant", "TFLOP/s", "Of gass", "Interval", "Spilled"), rows)
