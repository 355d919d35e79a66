"""`--format loop` and `MSVR.from_config` take the steps of the run that they come from."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import write_yaml

from msvr.algorithms import SettingError, Solver
from msvr.algorithms.losses import APLoss, AUCLoss
from msvr.algorithms.objectives import OBJECTIVES
from msvr.algorithms.optim import MSVR
from msvr.datasets.load import load_features
from msvr.tuning import RunConfig, build_problem, train
from msvr.tuning.commands.loops import as_loop

EXAMPLES = str(Path(__file__).parents[2] / "examples")
TEXTS = str(Path(__file__).parents[1] / "released/format-2/texts.csv")
MASKED = {"labels": ["first", "second"], "blank_labels": "mask", "drop": ["kind", "time", "event"]}
CLASSES = {"labels": ["kind"], "drop": ["first", "second", "time", "event"]}
OWN_PARTS = {"method": "own_method:geometric", "update": "own_method:Lion", "rule": "own_method:plateau"}
GUARDED = {"method": "msvr-v2", "guards": True, "gamma_scale": 10.0}
CHANGES = [{"samples": 600, "lr": 0.03, "samples_per_block": 16}]
#: For each objective: its data, and settings that differ from the common ones.
RUNS = {
    "auc": (MASKED, {"method": "msvr-v2", "warm_start": 0.3, "blocks_per_step": 1, "changes": CHANGES}),
    "ap": (MASKED, {"method": "msvr-v1", "rule": "theorem", "warmup": 0.2, "update": "adam"}),
    "pauc": (MASKED, GUARDED | {"order": "each", "start": "lazy", "backbone_lr_scale": 0.3}),
    "cox": ({"time": "time", "event": "event"}, {"method": "variant-v2", "rule": "stagewise", "batch_growth": 2}),
    "group-dro": (MASKED | {"group": "site"}, {"update": "normalised", "clip": 0.1}),
    "cross-entropy": (MASKED, {"method": "bsgd"}),
    "softmax": (CLASSES, {"method": "bsgd", "blocks_per_step": 3}),
    "contrastive": (None, {"method": "msvr-v1", "rule": "anneal-sqrt", "blocks_per_step": 8, "gamma": 0.05}),
    "infonce": (None, {"method": "bsgd", "blocks_per_step": 8}),
    "own_objective:TwoWayPartialAUC": (CLASSES, OWN_PARTS | {"warm_start": 0.3, "rule_options": {"tail": 0.8}}),
}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 3))
    rows = pd.DataFrame(x, columns=list("abc")).assign(kind=np.array(list("pqr"))[x.argmax(1)])
    for name, column in (("first", 0), ("second", 1)):
        labels = pd.Series((x[:, column] + random.normal(size=300) > 0.5).astype(int), dtype="Int64")
        rows[name] = labels.mask(random.random(300) < 0.3)
    rows = rows.assign(time=random.exponential(np.exp(x[:, 0])), event=random.integers(2, size=300))
    rows.assign(site=random.choice(list("xyz"), 300)).to_csv("rows.csv", index=False)
    return str(tmp_path / "rows.csv")


def config_of(objective, table):
    data, settings = RUNS[objective]
    solver = {"method": "sox", "update": "adamw", "rule": "cosine", "lr": 0.01, "beta": 0.3, "gamma_scale": 0.01}
    solver |= {"weight_decay": 0.1, "blocks_per_step": 2, "samples_per_block": 8, **settings}
    solver["reference"] = {"blocks_per_step": 2, "samples_per_block": 16, "samples": 4000}
    model = {"name": "mlp", "hidden": [6]} if data else {"name": "bag-of-words", "width": 4}
    return {
        "data": {"path": table, **data} if data else {"path": TEXTS, "pairs": ["question", "topic"]},
        "objective": objective,
        "model": model | {"dropout": 0.2} | ({"class_odds": True} if ":" in objective else {}),
        "imports": EXAMPLES,
        "seed": 3,
        "solver": solver,
        "budget": {"samples": 2000 if objective == "cox" else 1000, "evaluations": 3, "keep": "best"},
    }


def test_every_objective_is_tried():
    assert OBJECTIVES.keys() < RUNS.keys()


@pytest.mark.parametrize("objective", RUNS)
def test_the_loop_trains_the_weights_of_its_run(objective, table):
    config = config_of(objective, table)
    train(config, "run", device="cpu")
    with warnings.catch_warnings(action="error", category=UserWarning):
        exec(as_loop(config, RunConfig.model_validate(config)), {})
    trained, start = torch.load("run/model.pt"), build_problem(config).model.state_dict()
    torch.testing.assert_close(torch.load("trained.pt"), trained, atol=2e-5, rtol=0)
    assert max((trained[name] - start[name]).abs().max() for name in start) > 0.005


def test_the_loop_shows_its_preprocessing(table):
    config, loop = config_of("softmax", table), {}
    exec(as_loop(config, RunConfig.model_validate(config)), loop)
    rows = torch.tensor(load_features(table, loop["PREPROCESSING"]))
    assert torch.cdist(loop["problem"].data.x, rows, p=1).min(1).values.max() == 0


def from_config(config, loss_fn, **changes):
    parameters = [torch.zeros(1, requires_grad=True), *(loss_fn.parameters() if loss_fn else ())]
    return MSVR.from_config(config, parameters, loss_fn, **changes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("objective", ["ap", "softmax"])
def test_from_config_has_the_schedule_of_the_run(objective, table):
    config = config_of(objective, table) | {"data": {"path": table, **CLASSES}}
    config["solver"] |= {"rule": "theorem", "warmup": 0}
    problem, file = build_problem(config), write_yaml(Path("best.yaml"), config)
    file.write_text(file.read_text().replace("lr: 0.01", "lr: 1e-2").replace("samples: 1000", "samples: 1e3"))
    loss_fn = APLoss(problem.data.y) if objective == "ap" else None
    for changes in ({}, {"samples_per_block": 32}):
        expected = Solver(problem, samples=1000, **config["solver"] | changes).schedule
        optimizer = from_config(file, loss_fn, **changes)
        assert (optimizer.steps, optimizer.batch_size) == (expected.steps, expected.costs.step)
        assert optimizer.param_groups[0]["lr"] == expected.rates(0)[0] != 0.01
        assert optimizer.schedule.rates(7) == expected.rates(7)
    assert from_config(file, loss_fn, steps=77).steps == 77


@pytest.mark.filterwarnings("ignore:.*a batch that changes")
def test_from_config_follows_changes_as_the_run_does_without_a_reference(table):
    config = config_of("softmax", table)
    config["solver"] |= {"rule": "cosine-sqrt", "reference": None, "changes": CHANGES}
    file = write_yaml(Path("best.yaml"), config)
    file.write_text(file.read_text().replace("lr: 0.03", "lr: 3e-2").replace("samples: 600", "samples: 6e2"))
    expected = Solver(build_problem(config), samples=1000, **config["solver"]).schedule
    schedule = from_config(file, None).schedule
    assert list(map(schedule.rates, range(schedule.steps))) == list(map(expected.rates, range(expected.steps)))


def test_batch_size_follows_the_schedule():
    solver = {"method": "bsgd", "start": "lazy", "samples_per_block": 10, "rule": "pl", "stages": 2, "batch_growth": 2}
    with pytest.warns(UserWarning, match="a batch that changes"):
        optimizer = from_config({"solver": solver, "budget": {"samples": 90}}, None)
    sizes = []
    for _ in range(optimizer.steps):
        sizes.append(optimizer.batch_size)
        optimizer.step()
    assert sizes == [10, 10, 10, 20, 20, 20]


@pytest.mark.parametrize(
    ("keys", "settings", "message"),
    [
        ({}, {"warm_start": 0.5}, "warm_start 0.5"),
        ({}, {"iterate": "random", "precision": "bf16"}, "iterate random.*nor precision bf16"),
        ({}, {"backbone_lr_scale": 0.1}, "backbone_lr_scale 0.1"),
        ({}, {"start": "pass"}, "start pass"),
        ({}, {"changes": CHANGES}, "read optimizer.batch_size before each step"),
        ({}, {"changes": [{"samples": 500, "weight_decay": 1}]}, "the changes to weight_decay"),
        ({"objective": "ap"}, {}, "use APLoss"),
        ({"objective": "softmax"}, {}, "a plain torch loss"),
        ({"objective": {"name": "auc", "margin": 0.5}}, {}, "objective.margin 0.5: the loss has 1.0"),
    ],
)
def test_from_config_says_what_it_cannot_honour(keys, settings, message):
    config = {"solver": {"method": "sox", **settings}, "budget": {"samples": 1000}, **keys}
    with pytest.warns(UserWarning, match=message):
        from_config(config, AUCLoss([0, 1, 1]))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"solver": {"method": "msvr-v3"}}, "use method msvr-v2"),
        ({"solver": {"alfa": 1}}, "did you mean 'alpha'"),
        ({"data": {"name": "digits"}}, "the key solver"),
        ("absent.yaml", "cannot read absent.yaml"),
    ],
)
def test_from_config_refuses(config, message):
    with pytest.raises(SettingError, match=message):
        from_config(config, None)
