"""The search over the user's own settings: nested spaces, pruning by share, and samplers. No trial is a process."""

import math

import optuna
import pytest
from commands import elsewhere  # noqa: F401
from ray import tune

from msvr.tuning import InputError, export, load
from msvr.tuning.commands.results import show
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.report import report
from msvr.tuning.search.lengths import Lengths
from msvr.tuning.training.orders import Evaluation, Outcome
from msvr.tuning.workloads.function.workload import FunctionWorkload

pytestmark = pytest.mark.usefixtures("without_reports", "elsewhere")
STUDY = {"command": "true", "metric": {"name": "e", "mode": "min"}}
UNIT = {"low": 0, "high": 1}
OPTIMIZERS = [{"name": "adam", "betas": [0.9, 0.99]}, {"name": "sgd", "momentum": {"low": 0.5, "high": 0.99}}]


@pytest.fixture
def search(monkeypatch):
    """Runs a study of a function that gives a list of losses, in this process. Returns its configs and its trials."""

    def run(space, curve=lambda config: [0.0], out="out", **study):
        configs = []

        class Worker:
            def __init__(self, order, *place):
                ((self.trial, run),) = order.runs.items()
                configs.append(run["settings"])
                self.losses, self.done, self.seed = curve(run["settings"]), 0, run["seed"]

            def advance(self):
                loss, self.done = self.losses[self.done], self.done + 1
                row = {"seed": self.seed, "evaluation": self.done, "seconds": 1, "value": loss, "numbers": {"e": loss}}
                members, is_last = {self.trial: Evaluation(loss, [row])}, self.done == len(self.losses)
                return Outcome("", "", evaluation=self.done, members=members, finished=is_last)

            def keep(self, members):
                pass

        monkeypatch.setattr(FunctionWorkload, "worker", Worker)
        run_here(STUDY | {"space": space} | study, out)
        return configs, load(out).trials

    return run


def test_a_setting_is_drawn_recorded_and_shown_only_where_it_applies(search, capsys):
    space = {
        "model": {"width": {"low": 64, "high": 200, "step": 64}, "act": "relu"},
        "optimizer": OPTIMIZERS,
        "p": UNIT,
    }

    def curve(config):
        return [1 - config["optimizer"].get("momentum", 0)]

    configs, trials = search(space, curve, budget={"trials": 14})
    assert {config["model"]["width"] for config in configs} == {64, 128, 192}
    assert all(0 < config["p"] < 1 and config["model"]["act"] == "relu" for config in configs)
    is_adam = [config["optimizer"] == OPTIMIZERS[0] for config in configs]
    assert trials["optimizer.momentum"].isna().tolist() == is_adam
    assert trials["optimizer.momentum"].nunique() == is_adam.count(False) > is_adam.count(True)
    (best,) = export("out")
    assert best == configs[trials.value.idxmin()] | {"seed": 0}
    show("out")
    assert "optimizer.momentum" in capsys.readouterr().out
    assert "optimizer.momentum" in report(["out"], "page.html").read_text()
    for name, given in {"start": [best], "learn_from": ["out"]}.items():
        again, _ = search(space, curve, name, budget={"trials": 1}, search={name: given})
        assert again[0] | {"seed": 0} == best


def test_rivals_may_be_choices_that_hold_ranges(search):
    _, trials = search(
        {"optimizer": OPTIMIZERS, "p": UNIT}, budget={"trials": 2}, compare={"by": "optimizer", "seeds": 2}
    )
    assert trials.groupby("arm")["optimizer.momentum"].count().tolist() == [0, 2]


@pytest.mark.parametrize(
    ("domain", "values"),
    [
        ([1, 3, 1.0, True, "1", 1], [1, 3, 1.0, True, "1"]),
        ([{"a": 1}, {"a": 1.0}], [{"a": 1}, {"a": 1.0}]),
        ({"low": 0, "high": 0.35, "step": 0.1}, [0.0, 0.1, 0.2, 0.3]),
        ({"low": 0, "high": 1, "step": 1}, [0, 1]),
        ({"low": 2, "high": 8, "step": 3, "log": True}, [2, 5, 8]),
        ([None, {"low": 2, "high": 3}], [None, 2, 3]),
        ([[{"low": 2, "high": 3}, 9]], [[2, 9], [3, 9]]),
        ([{"a": {"choice": [1, 2]}}, {"a": {"low": 5, "high": 6}}], [{"a": a} for a in (1, 2, 5, 6)]),
        ({"step": 10, "log": False}, [{"step": 10, "log": False}]),
        (tune.choice([(1, 2), {"a": tune.randint(1, 3)}]), [(1, 2), {"a": 1}, {"a": 2}]),
        (tune.qrandint(5, 20, 10), [10, 20]),
        (tune.quniform(0.1, 0.3, 0.1), [0.1, 0.2, 0.3]),
        ({"a": tune.grid_search([1, 2]), "b": [8, 8]}, [{"a": 1, "b": [8, 8]}, {"a": 2, "b": [8, 8]}]),
    ],
)
def test_every_value_is_tried_and_arrives_as_it_is_written(search, domain, values):
    configs, _ = search({"x": domain})
    assert sorted(repr(config["x"]) for config in configs) == sorted(map(repr, values))
    assert search({"x": domain})[0] == []


def test_keys_that_our_solver_knows_are_left_alone(search):
    settings = {"model.weights": "w.pt", "update": "a:b", "solver": {"lr": 1}, "model": {"width": 8}}
    configs, _ = search(settings | {"lr": [1, 2]}, search={"start": [settings | {"lr": 3}]}, budget={"trials": 1})
    assert configs == [settings | {"lr": 3}]
    assert read_study(STUDY | {"space": settings}, ["space.model.width=4"]).space["model"] == {"width": 4}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"a": {"b": {"low": 1, "hihg": 2}}}, "space.a.b: 'hihg'; did you mean 'high'"),
        ({"a": [{"b": {"low": 2, "high": 1}}]}, r"space.a.b: low \(2\) is above"),
        ({"a": {"low": 1, "high": 2, "step": 0}}, "step must be above 0"),
        ({"a": {"b": []}}, "space.a.b: a choice needs"),
        ({"a": {"b": 1}, "a.b": 2}, "space.a.b stands twice"),
        ({"a": tune.randn()}, "space.a: a search cannot learn"),
        ({"a": tune.sample_from(lambda config: 1)}, "space.a: a search cannot learn"),
    ],
)
def test_a_wrong_space_is_refused_with_its_key(space, message):
    with pytest.raises(InputError, match=message):
        read_study(STUDY | {"space": space})


def test_long_trials_are_judged_at_the_same_share_of_their_length(search):
    def curve(config):
        epochs = range(1, config["epochs"] + 1)
        return [(1 + math.cos(math.pi * n / len(epochs))) / 2 + 1 / n + 1 / config["width"] for n in epochs]

    _, trials = search({"epochs": [4, 8, 32], "width": [8, 16, 32, 64, 128, 256]}, curve, search={"sampler": "grid"})
    assert trials.value.min() == pytest.approx(1 / 32 + 1 / 256)
    assert (trials.state == "pruned").sum() >= 6


@pytest.mark.parametrize(
    ("examples", "point", "length"),
    [
        ([(0.1, 4, 4), (0.3, 4, 4)], (0.2, 4), 4),
        ([(0.1, 4, 4), (0.3, 4, 4)], (0.2, 32), None),
        ([(0.1, 400, 4), (0.3, 450, 4)], (0.2, 3200), None),
        ([(0.1, 400, 4), (0.3, 800, 8), (0.2, 400, 4)], (0.4, 3200), 32),
        ([(0.1, "short", 4), (0.2, "middle", 4)], (0.15, "long"), None),
        ([(0.1, "short", 4), (0.2, "long", 9), (0.3, "short", 4), (0.4, "long", 9)], (0.5, "long"), 9),
        ([(0.1, 4, 7), (0.2, 4, 3), (0.3, 4, 5)], (0.4, 4), None),
        ([(0.1, 4, 20), (0.2, 4, 3), (0.3, 4, 20)], (0.2, 4), 20),
    ],
)
def test_a_length_is_foretold_only_where_the_complete_trials_show_it(examples, point, length):
    lengths = Lengths()
    for lr, plan, reports in examples:
        lengths.learn({"lr": lr, "plan": plan}, reports)
    assert lengths.of(dict(zip(("lr", "plan"), point, strict=True))) == length


def bowl(config):
    return [(config["x"] - 0.3) ** 2 + 1 / epoch if config["x"] < 0.95 else 1e308 for epoch in (1, 2)]


def test_a_gaussian_process_learns_from_pruned_trials_and_its_study_is_extended_and_steered(search):
    search({"x": UNIT}, bowl, budget={"trials": 7}, search={"sampler": "gp", "start": [{"x": 1.0}]})
    steered = {"sampler": "gp", "start": [{"x": 1.0}, {"x": 0.7}]}
    configs, trials = search({"x": {"low": 0.1, "high": 1.0}}, bowl, budget={"trials": 12}, search=steered)
    assert (len(trials), configs[0]) == (12, {"x": 0.7})
    assert "pruned" in set(trials.state)
    assert min(abs(config["x"] - 0.3) for config in configs) < 0.03


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: optuna.samplers.TPESampler(seed=0, n_startup_trials=3),
        lambda: optuna.samplers.NSGAIISampler(population_size=3, seed=0),
        lambda: optuna.samplers.GridSampler({"x": [n / 10 for n in range(8)]}),
    ],
)
def test_a_sampler_from_python_proposes_what_it_would_in_optuna(search, make):
    plain = optuna.create_study(sampler=make())
    plain.optimize(lambda trial: bowl({"x": trial.suggest_float("x", 0, 1)})[-1], 8)
    expected = [{"x": x} for x in dict.fromkeys(trial.params["x"] for trial in plain.trials)]
    configs, _ = search({"x": UNIT}, bowl, budget={"trials": 8}, search={"sampler": make(), "pruner": "none"})
    assert configs[: len(expected)] == expected
    assert len(search({"x": UNIT}, bowl, budget={"trials": 9}, search={"sampler": make(), "pruner": "none"})[1]) == 9
