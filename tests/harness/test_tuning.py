"""The benchmark of the search, on a GPU that is the simulator."""

from benchmarks import tuning
from benchmarks.gpu_lock import SharedRunner
from benchmarks.searches import Build, BuildStore
from tests.support import simulated_gpu


def test_every_part_prints_its_table_and_a_bad_build_costs_one_case(tmp_path, monkeypatch, capsys):
    simulated_gpu.install(monkeypatch.setattr)
    monkeypatch.setattr(SharedRunner, "isolated", False)  # a child would look for the real driver
    store = BuildStore("sm_90", tmp_path, budget=0.2, size="check")
    assert tuning.run({part: ["saxpy"] for part in tuning.PARTS.values()}, store, jobs=2)
    assert capsys.readouterr().out.count("| saxpy | ") == len(tuning.PARTS) + 1

    (tmp_path / f"{Build('saxpy', 'O3').name}.cubin").write_bytes(b"")
    assert not tuning.run({tuning.PARTS["levels"]: ["saxpy", "triton_vector_add"]}, store, jobs=2)
    said = capsys.readouterr().out
    assert "| saxpy | failed |" in said and "| geometric mean of 1 | 1.000 |" in said
