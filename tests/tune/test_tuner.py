"""The search from end to end, with stand-ins for the GPU."""

import json
import operator
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import gass
from gass.cubin.reader import read_cubin
from gass.runtime.gpu import local_target
from gass.tune import Launch, search, tune
from gass.tune.runners import Runner
from gass.tune.search import Options
from gass.tune.settings import Source, settings_for
from gass.tune.testing import try_winner
from gass.tune.timing import Timer
from gass.tune.tuner import Tuner
from gass.tune.workers import Workers
from tests.support import tuning
from tests.support.tuning import SERIAL, cubin_of, modelled, serial_launch
from tests.test_corpus import built, check
from tools import corpus

CUBIN = cubin_of(SERIAL)


@pytest.fixture(autouse=True)
def _counted_time(monkeypatch, request):
    """The search's clock ticks when it is read, so that a budget buys the same work anywhere."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(search, "monotonic", lambda ticks=count(): next(ticks) / 100)  # noqa: B008


def run(runner, budget=1.5, **settings):
    (outcome,) = Tuner(serial_launch(), Options(budget), runner=runner, **settings).tune(CUBIN)
    return outcome


def test_the_model_needs_no_launch():
    result = tune(CUBIN)
    assert modelled(result.cubin) < 0.6 * modelled(CUBIN)
    assert "by the timing model" in result.report and "not run" in result.report


def test_with_no_gpu_the_simulator_tests_the_winner():
    launch = serial_launch()
    report = tune(CUBIN, launch=launch).report
    assert "384 output values match the input's bit for bit, in the simulator" in report
    np.testing.assert_array_equal(launch.args[0], serial_launch().args[0])


def test_measurement_finds_a_gain_and_reports_its_true_size():
    outcome = run(tuning.NoisyRunner)
    assert outcome.speed == pytest.approx(modelled(CUBIN) / modelled(outcome.cubin), rel=0.03)
    assert outcome.speed > 1.5 and outcome.record.measured > 8
    assert "on Stand-in" in str(outcome)


def test_noise_is_not_a_gain():
    outcome = run(tuning.FlatRunner, 6)
    assert max(speed for _, speed, _ in outcome.record.history) > 1.03
    assert outcome.cubin == CUBIN and "unchanged" in str(outcome)


def test_a_lucky_best_is_not_confirmed(monkeypatch):
    monkeypatch.setattr(search, "_PROMOTION", (1, 1))
    outcome = run(tuning.FlatRunner, 4)
    assert outcome.record.history[-1][2] > 1.01
    assert outcome.cubin == CUBIN


def test_faulting_candidates_do_not_stop_the_search():
    outcome = run(tuning.FaultyRunner, 3)
    assert outcome.record.faulted and outcome.record.measured and outcome.speed > 1.2


def test_a_fault_a_crash_or_a_hang_costs_only_itself():
    runner = tuning.FragileRunner(b"good", "k", serial_launch())
    with ThreadPoolExecutor(1) as pool, closing(Workers(pool, runner)) as workers:
        speeds = Timer(workers, b"good").screen(b"good", [b"fault", b"fine"])()
        assert speeds == [None, pytest.approx(1, abs=0.11)]
        with pytest.raises(gass.LaunchError, match="in time"):
            workers.start("milliseconds", [b"hang"], 1, seconds=0.01)()
        with pytest.raises(gass.GassError, match=r"died \(exit status 1\)"):
            workers.call("milliseconds", [b"crash"], 1)


def test_a_child_that_is_killed_between_calls_costs_no_candidate():
    runner = SimpleNamespace(isolated=True, pid=os.getpid, add=operator.add)
    with ThreadPoolExecutor(1) as pool, closing(Workers(pool, runner)) as workers:
        os.kill(workers.call("pid"), signal.SIGKILL)
        assert workers.call("add", 2, 3) == 5


def test_a_dask_cluster_measures():
    distributed = pytest.importorskip("distributed")
    settings = {"processes": False, "protocol": "inproc", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        tuner = Tuner(serial_launch(), Options(1.5, jobs=2), runner=tuning.IsolatedRunner)
        (outcome,) = replace(tuner, executor=client.get_executor()).tune(CUBIN)
        executed = sum(worker.state.executed_count for worker in cluster.workers.values())
    assert executed > 10
    assert outcome.speed > 1.5 and outcome.verdict.values


def test_a_winner_that_is_off_by_a_bit_on_random_inputs_is_dropped():
    outcome = run(tuning.WrongRunner, 0.5)
    assert outcome.cubin == CUBIN
    assert "the winner was wrong: argument 0, element 3" in str(outcome)


def verdict_on(results, check=None):
    class Scripted(Runner):
        def results(self, cubin, trial):
            return {0: np.array(results(cubin), np.float32)}

    launch = Launch((1,), (1,), [np.zeros(2, np.float32)])
    with ThreadPoolExecutor(1) as pool, closing(Workers(pool, Scripted(b"", "k", launch))) as there:
        return try_winner(there, launch, b"old", b"new", check)


def test_a_kernel_that_varies_is_held_to_a_tolerance():
    runs = count()
    close = verdict_on(lambda cubin: [1, 1 + next(runs) * 1e-6])
    assert close.varying == {0} and not close.failure and not close.values
    assert verdict_on(lambda cubin: [1 + (cubin == b"new"), 1 + next(runs) * 1e-6]).failure


@pytest.mark.parametrize(
    ("written", "complaint"), [([1], None), ([], "argument 1"), ([0, 1], "argument 0")]
)
def test_a_winner_must_write_the_same_arrays(written, complaint):
    class Filling(Runner):
        def run(self, cubin, args):
            for index in written if cubin == b"new" else [1]:
                args[index] += 1

    launch = Launch((1,), (1,), [np.zeros(2, np.float32), np.zeros(5, np.float32)])
    with ThreadPoolExecutor(1) as pool, closing(Workers(pool, Filling(b"", "k", launch))) as there:
        verdict = try_winner(there, launch, b"old", b"new", None)
    if complaint:
        assert complaint in verdict.failure
    else:
        assert (verdict.failure, verdict.values) == (None, 3 * 5)


def test_the_users_check_sees_inputs_and_outputs():
    def squares(before, after):
        x, y = before[0].reshape(-1, 4), after[0].reshape(-1, 4)
        seen.append(x[0, 0])
        np.testing.assert_allclose(y[:, 3], (x[:, :3] ** 2).sum(1), 1e-6)

    seen = []
    assert tune(CUBIN, launch=serial_launch(), check=squares).cubin != CUBIN
    assert seen[0] == -1 and len(set(seen)) == 3
    with pytest.raises(gass.GassError, match="even before"):
        tune(CUBIN, launch=serial_launch(), check=lambda before, after: False)


def test_an_interrupt_keeps_the_best_and_the_run_resumes(tmp_path):
    def interrupt(record, done):
        if record.rounds == 3:
            raise KeyboardInterrupt

    first = run(tuning.NoisyRunner, 100, folder=tmp_path, progress=interrupt)
    assert first.interrupted and first.speed > 1.5 and first.verdict.values
    second = run(tuning.NoisyRunner, folder=tmp_path)
    assert not second.reused and second.record.rounds > 3 and second.speed > 1.5
    assert second.record.history[: len(first.record.history)] == first.record.history


def test_results_are_stored_by_device_and_launch(tmp_path):
    first = run(tuning.NoisyRunner, 0.5, folder=tmp_path)
    again = run(tuning.NoisyRunner, 0.5, folder=tmp_path)
    assert again.reused and again.cubin == first.cubin != CUBIN
    assert not run(Runner, 0.1, folder=tmp_path).reused
    resumed = run(tuning.NoisyRunner, 0.5, folder=tmp_path, start="resume")
    assert resumed.record.rounds > first.record.rounds
    smaller = replace(serial_launch(), block=(16,))
    assert not Tuner(smaller, folder=tmp_path, runner=Runner).tune(CUBIN)[0].reused


@pytest.mark.parametrize("change", [{"version": 2}, {"best": "AAAA"}, {"digest": None}])
def test_a_foreign_or_damaged_record_is_ignored(tmp_path, change):
    (first,) = Tuner(folder=tmp_path).tune(CUBIN)
    (path,) = tmp_path.glob("*/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    (second,) = Tuner(folder=tmp_path).tune(CUBIN)
    assert not second.reused and second.cubin == first.cubin


def test_every_setting_compiles_correct_code():
    case = corpus.case("spmv_csr")
    source, cubin = Source(case.ir("sm_90"), "sm_90"), built(case, "sm_90").cubin
    builds = {source.rebuild(cubin, case.kernel, setting) for setting in settings_for(33)}
    assert len(builds) > 2
    for build in builds:
        check(case, "sm_90", build)


def test_a_setting_can_win():
    class FondOfShortCode(tuning.NoisyRunner):
        def duration(self, cubin):
            return len(read_cubin(cubin).kernels[self.kernel].code)

    case = corpus.case("spmv_csr")
    given, _ = case.recorded("sm_90")
    launch = Launch(given.grid, given.block, given.args)
    tuner = Tuner(launch, Options(0.5, work=1), runner=FondOfShortCode)
    (outcome,) = tuner.tune(Source(case.ir("sm_90"), "sm_90"))
    assert "compiled with no unrolling" in str(outcome)
    check(case, "sm_90", outcome.cubin)


@pytest.mark.gpu
def test_on_the_gpu():
    case, arch = corpus.case("sgemm_64x64"), local_target().name
    given = case.launch("bench", arch)
    launch = Launch(given.grid, given.block, given.args, given.shared_bytes)
    (outcome,) = Tuner(launch, Options(5)).tune(built(case, arch).cubin)
    assert outcome.record.measured and not outcome.record.faulted
    assert not (outcome.verdict and outcome.verdict.failure)
    check(case, arch, outcome.cubin, "gpu")
