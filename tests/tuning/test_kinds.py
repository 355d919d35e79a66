"""A new workload and a new strategy each need their own code and one line in plan/kinds.py, and go with all others."""

import math

import pytest
from commands import TINY, elsewhere, function_study  # noqa: F401

from msvr.tuning import export, load, status
from msvr.tuning.commands.results import show
from msvr.tuning.commands.tune import run_here
from msvr.tuning.plan import kinds
from msvr.tuning.search.arm import Arm
from msvr.tuning.search.space import Space
from msvr.tuning.search.strategy import Strategy
from msvr.tuning.search.workload import Workload
from msvr.tuning.training.orders import Evaluation, Outcome


class FormulaSpace(Space):
    def run_config(self, point):
        return {"point": point, "seed": self.study.seed, "budget": {"keep": self.keep}}


class FormulaWorker:
    """The best `rate` is 0.1 / √size, and a run takes `size` seconds."""

    def __init__(self, order, *place):
        ((self.trial, self.run),) = order.runs.items()

    def advance(self):
        point, seed = self.run["point"], self.run["seed"]
        error = math.log(point["rate"] * point["size"] ** 0.5 / 0.1) ** 2 + point["penalty"] + seed / 1000
        row = {"seed": seed, "evaluation": 1, "seconds": point["size"], "value": error, "numbers": {"error": error}}
        return Outcome(
            "", "", busy=point["size"], evaluation=1, members={self.trial: Evaluation(error, [row])}, finished=True
        )


class Formula(Workload):
    name = "formula"
    worker = FormulaWorker

    @staticmethod
    def takes(study):
        return study.function == "toy:formula"

    def space_of(self, study):
        return FormulaSpace(study, Space.written_goal(study), keep="last", length="a formula")


class UntilNoGain(Strategy):
    """It stops at the first complete trial that is not the best so far."""

    name = "until no gain"

    @staticmethod
    def takes(study):
        return True

    def make_arms(self, sampling):
        return [Arm(self.space, sampling)]

    def has_more(self):
        complete = [trial for trial in self.trials if trial.state == "complete"]
        return super().has_more() and (not complete or complete[-1] is self.winner())

    def propose(self, capacity):
        return super().propose(capacity._replace(limit=1)) if self.has_more() else []


RATE = {"low": 1e-3, "high": 1.0, "log": True}
#: For each workload: a study, the setting to compare by, and a ladder's rungs.
WORKLOADS = {
    "solver": (TINY | {"methods": ["sox", "bsgd"]}, "method", [{"samples": 1000}]),
    "function": (
        function_study("sized") | {"space": {"rate": RATE, "size": 64, "penalty": [0, 9]}},
        "penalty",
        [{"size": 4}],
    ),
    "formula": (
        function_study("sized") | {"function": "toy:formula", "space": {"rate": RATE, "size": 256, "penalty": [0, 9]}},
        "penalty",
        [{"size": 1}, {"size": 16}],
    ),
}


pytestmark = pytest.mark.usefixtures("elsewhere")


@pytest.fixture(autouse=True)
def with_the_toy_workload(monkeypatch):
    monkeypatch.setattr(kinds, "WORKLOADS", [Formula, *kinds.WORKLOADS])


@pytest.mark.parametrize("strategy", ["plain", "compare", "ladder", "until no gain"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_every_workload_goes_with_every_strategy(workload, strategy, tmp_path, monkeypatch, capsys):
    study, by, rungs = WORKLOADS[workload]
    budget = study.get("budget", {}) | {"trials": 6}
    study = study | {"budget": budget}
    if strategy == "compare":
        study |= {"compare": {"by": by, "seeds": 2}}
    if strategy == "ladder":
        study |= {"ladder": rungs, "budget": budget | {"full_runs": 30}}
    if strategy == "until no gain":
        monkeypatch.setattr(kinds, "STRATEGIES", [UntilNoGain, *kinds.STRATEGIES])

    summary, record = run_here(study, tmp_path), load(tmp_path)
    assert (record.study["record"]["workload"], record.study["record"]["strategy"]) == (workload, strategy)
    assert (summary["status"], summary["trials"]["failed"]) == ("finished", 0)
    trials = record.trials.set_index("trial")
    if strategy == "plain":
        assert (len(trials), summary["val"]) == (6, trials.value[trials.state == "complete"].min())
    if strategy == "compare":
        assert [arm["n"] for arm in summary["comparison"]["arms"]] == [2, 2]
    if strategy == "ladder":
        assert trials.rung[summary["best_trial"]] == len(rungs)
    if strategy == "until no gain":
        assert summary["best_trial"] == len(trials) - 2

    show(tmp_path)
    assert f"trial {summary['best_trial']}" in capsys.readouterr().out
    assert f"trial {summary['best_trial']}" in (tmp_path / "report.html").read_text()
    assert export(tmp_path) == export(tmp_path, trial=summary["best_trial"])
    assert status(tmp_path)["status"] == "finished"
    again = run_here(study, tmp_path)
    assert (again["trials"], again["val"]) == (summary["trials"], summary["val"])


def test_a_ladder_finds_the_power_of_a_setting_that_it_knows_nothing_of(tmp_path):
    study, _, rungs = WORKLOADS["formula"]
    ladder = run_here(study | {"ladder": rungs, "budget": {"trials": 30}}, tmp_path)["ladder"]
    assert ladder["exponents"]["rate"]["size"] == pytest.approx(-0.5, abs=0.15)
    assert ladder["rungs"][-1]["best"]["rate"] == pytest.approx(0.1 / 16, rel=0.6)
    assert 1 < ladder["cost"] <= 3
