"""A slice of `python -m tools.mutate_inputs`."""

from collections import Counter

import pytest

import gass
from tools.mutate_inputs import trial
from tools.mutate_inputs.trial import GOOD_OUTCOMES, KINDS, judge, mutant, seeds


@pytest.fixture(autouse=True)
def _as_users_run_it(monkeypatch):
    monkeypatch.delenv("GASS_VALIDATE")


@pytest.mark.parametrize("kind", KINDS)
def test_the_seeds_are_valid(kind, tmp_path):
    for seed in seeds(kind):
        (path := tmp_path / f"seed.{kind}").write_bytes(seed)
        assert judge(path) == ("result", "")


@pytest.mark.parametrize("kind", KINDS)
def test_a_mutant_gives_a_result_or_a_located_error(kind, tmp_path):
    outcomes = Counter()
    for number in range(100):
        (path := tmp_path / f"mutant.{kind}").write_bytes(mutant(kind, number))
        verdict = judge(path)
        assert verdict.outcome in GOOD_OUTCOMES, (number, verdict)
        outcomes[verdict.outcome] += 1
    assert outcomes["result"] and outcomes["error"]


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(gass.InternalError("a.ll"), "internal error"), (gass.CompileError("bad"), "unlocated")],
)
def test_the_judge_objects(error, outcome, monkeypatch, tmp_path):
    def use(path):
        raise error

    monkeypatch.setattr(trial, "use", use)
    assert judge(tmp_path / "a.ll").outcome == outcome
