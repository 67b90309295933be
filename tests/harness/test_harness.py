"""The benchmarks' own machinery, on a GPU that is the simulator."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import calibration, cases, cub, pages, records, variants
from gass.errors import GassError
from tests.support import simulated_gpu


def test_from_the_command_to_the_page(tmp_path):
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--results",
        tmp_path,
        "--no-page",
        "-k",
        "diamonds",
    ]
    command += ["--parts=run_time,ablation,static", "--size=check", "-p", simulated_gpu.__name__]
    subprocess.run(command, cwd=pages.RESULTS.parents[1], check=True)
    times = records.read(tmp_path, "run_time")["cases"]["diamonds"]["milliseconds"]
    speed = times["ptxas"]["median"] / times["gass"]["median"]
    text, *_, chart = (path.read_text() for path in pages.write(tmp_path, tmp_path))
    assert f"| all | 1 | {speed:.3f}x |" in text and "| Selects only | 1 |" in text
    assert f"{speed:.2f}" in list(ElementTree.fromstring(chart).itertext())


def test_the_page_says_what_was_not_measured(tmp_path):
    written, *_ = pages.write(tmp_path, tmp_path)
    assert written.read_text().count("Not measured.") == 7


def test_the_pages_are_those_of_the_kept_records(tmp_path):
    for path in pages.write(records.KEPT, tmp_path):
        assert path.read_text() == (pages.RESULTS / path.name).read_text()


def test_a_crash_or_a_wrong_result_costs_one_build(monkeypatch):
    simulated_gpu.install(monkeypatch.setattr)
    build = variants.build

    def sabotaged(case, arch, variant):
        if (case.name, variant) == ("diamonds", "speculate"):
            os._exit(1)
        if (case.name, variant) == ("saxpy", "-O1"):
            idle = case.ir(arch).read_text().replace("store ", "; store ")
            return variants.as_build(variants.gass.compile(idle, arch))
        return build(case, arch, variant)

    monkeypatch.setattr(variants, "build", sabotaged)
    monkeypatch.setattr(variants, "require_legal", lambda cubins: None)
    monkeypatch.setattr(cases, "_MOST_WORKERS", 1)
    bench = cases.PreparedCases("sm_90", "check", with_lesser=True)
    bench.prepare(["saxpy", "diamonds"])
    assert "died" in bench.fault("diamonds", "speculate")
    with pytest.raises(GassError, match="element"):
        bench.milliseconds("saxpy", ["gass", "-O1"], 2)
    for name in ("saxpy", "diamonds"):
        assert len(bench.milliseconds(name, variants.MAIN, 2)["gass"]) == 2
    bench.close()


def test_a_probe_is_clocked_for_one_trip(monkeypatch):
    """The simulator's clock counts instructions."""
    simulated_gpu.install(monkeypatch.setattr)
    monkeypatch.setattr(calibration, "TRIPS", (1, 3))
    monkeypatch.setattr(calibration, "_WARPS", (1,))
    calibration.build("sm_90", ["ffma_shift_x8"])
    for point in calibration.measure("ffma_shift_x8"):
        assert point["cycles"] == point["bounds"]["issue"] > 96


def test_cubs_ratios_are_taken_within_rounds():
    samples = {"gass": [(2, 1), (4, 2), (20, 10)], "other": [(3, 2), (6, 4), (10, 30)]}
    assert list(cub.rows(samples))[1] == ["other", "6.00", "4.00", "1.50x", "2.00x"]


def test_the_fit_recovers_a_known_law():
    bounds = [{"issue": 100, "latency": latency} for latency in (20, 80, 100, 150, 400)]
    points = [{"bounds": b, "cycles": 1.1 * (100**4 + b["latency"] ** 4) ** 0.25} for b in bounds]
    assert calibration.fit(points) == (4, pytest.approx(1.1))
    assert max(calibration.held_out_errors({"a": points[:3], "b": points[3:]})) < 1e-9
