"""The benchmarks' own machinery, on a GPU that is the simulator."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import calibration, cases, page, records, sections, variants
from gass.errors import GassError
from tests.support import simulated_gpu


@pytest.fixture
def docs(tmp_path):
    shutil.copy(page.DOCS / "performance.md", tmp_path)
    return tmp_path


def test_filling_a_section_leaves_the_rest_of_the_page(tmp_path):
    path = tmp_path / "page.md"
    form = "<!-- begin a -->\n{}<!-- end a -->\nprose\n<!-- begin b -->\nkept\n<!-- end b -->\n"
    path.write_text(form.format(""))
    for text in ("first\n", "second\n"):
        sections.fill(path, {"a": text})
        assert path.read_text() == form.format(text)
    with pytest.raises(ValueError, match="no section named c"):
        sections.fill(path, {"c": ""})


def test_from_the_command_to_the_page(docs):
    command = [sys.executable, "-m", "benchmarks", "--results", docs, "--no-page", "-k", "diamonds"]
    command += ["--parts=run_time,ablation,static", "--size=check", "-p", simulated_gpu.__name__]
    subprocess.run(command, cwd=page.DOCS.parent, check=True)
    times = records.read(docs, "run_time")["cases"]["diamonds"]["milliseconds"]
    speed = times["ptxas"]["median"] / times["gass"]["median"]
    text, chart = (path.read_text() for path in page.write(docs, docs))
    assert f"| all | 1 | {speed:.3f}x |" in text and "| Selects only | 1 |" in text
    assert f"{speed:.2f}" in list(ElementTree.fromstring(chart).itertext())


def test_the_page_says_what_was_not_measured(docs):
    (written,) = page.write(docs, docs)
    assert written.read_text().count("Not measured: this needs a GPU.") == 4


def test_the_page_is_that_of_the_kept_records(docs):
    for path in page.write(records.KEPT, docs):
        assert path.read_text() == (page.DOCS / path.name).read_text()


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


def test_the_fit_recovers_a_known_law():
    bounds = [{"issue": 100, "latency": latency} for latency in (20, 80, 100, 150, 400)]
    points = [{"bounds": b, "cycles": 1.1 * (100**4 + b["latency"] ** 4) ** 0.25} for b in bounds]
    assert calibration.fit(points) == (4, pytest.approx(1.1))
    assert max(calibration.held_out_errors({"a": points[:3], "b": points[3:]})) < 1e-9
