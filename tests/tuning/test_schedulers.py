"""The trainables under Ray's own schedulers, and studies, on one Ray that the caller has started."""

import json
import os
import runpy
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import ray
from commands import TINY, msvr
from lab import QUICK_START
from ray import tune
from ray.tune.schedulers import HyperBandScheduler
from ray.tune.schedulers.pb2 import PB2

from msvr import tuning
from msvr.tuning.backends import ray_internals
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record import experiment
from msvr.tuning.record.files import read_table
from msvr.tuning.report import report

pytestmark = pytest.mark.ray
EXAMPLES = Path(__file__).parents[2] / "examples"
SAMPLES = 4000
SOLVER = {"method": "msvr-v2", "lr": 0.05, "alpha": 0.5, "beta": 0.4, "gamma_scale": 0.1, **TINY["space"]}
PLANTED = {"data": TINY["data"], "solver": SOLVER, "budget": {"samples": SAMPLES, "evaluations": 4}}


@pytest.fixture(scope="module", autouse=True)
def own_ray():
    with ray_internals.fewer_servers(), patch.dict(os.environ, PYTHONPATH=QUICK_START):
        ray.init("local", num_cpus=1, include_dashboard=False)  # one actor, which every trial reuses
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    place = tmp_path_factory.mktemp("experiments") / "pbt"
    with patch("sys.argv", ["pbt.py", str(place), "--trials=4", "--samples=12000", "--evaluations=5"]):
        return place, runpy.run_path(str(EXAMPLES / "pbt.py"), run_name="__main__")["results"]


def fit(place, scheduler, solver, trials):
    results = tune.Tuner(
        tuning.MSVRTrainable,
        param_space=PLANTED | {"solver": SOLVER | solver},
        tune_config=tune.TuneConfig(
            metric="value", mode="min", scheduler=scheduler, num_samples=trials, reuse_actors=True, time_budget_s=120
        ),
        run_config=tune.RunConfig(storage_path=str(place.parent), name=place.name, verbose=0),
    ).fit()
    assert not results.errors
    return results


def test_under_pbt_every_trial_ends_within_a_step_of_its_budget(population):
    _, results = population
    changes = [
        each for result in results for each in json.loads(result.metrics["run_config"])["solver"].get("changes", ())
    ]
    assert not results.errors
    assert {"lr", "samples_per_block"} <= {key for change in changes for key in change}
    for result in results:
        assert 0 <= 12_000 - result.metrics["samples"] < result.metrics["batch"]


def test_every_exported_schedule_repeats_its_trial(population, tmp_path):
    place, results = population
    configs, found = tuning.export(place, top=4), experiment.load(place)
    assert found.summary["val"] == results.get_best_result().metrics["value"]
    assert any(config["solver"].get("changes") for config in configs)
    for config, trial in zip(
        configs, found.trials.sort_values(["value", "trial"], ascending=[False, True]).itertuples(), strict=True
    ):
        again = tuning.train(config, tmp_path / str(trial.trial), device="cpu")
        assert again["val"] == trial.value
        steps = read_table(tmp_path / str(trial.trial), "steps.parquet", {}).to_pandas()
        columns = ["samples", "lr", "batch", "value"]
        assert steps[columns].values.tolist() == found.steps[found.steps.trial == trial.trial][columns].values.tolist()


def test_the_commands_read_the_experiment_from_a_folder_or_a_uri(population):
    place, _ = population
    number = next(row.trial for row in experiment.load(place).trials.itertuples() if "changes" in row.config)
    assert "changes:" in msvr("export", place.as_uri(), "--trial", number).stdout
    page = report([place]).read_text()
    assert f"Winner: trial {experiment.load(place).summary['best_trial']}" in page
    assert "a Ray Tune experiment" in page
    assert "test auc" not in page


def test_an_experiment_that_is_running_or_damaged(population, tmp_path):
    place = shutil.copytree(population[0], tmp_path / "copy")
    file = max(place.glob(experiment.STATE_FILES))
    state = json.loads(file.read_text())
    first = json.loads(state["trial_data"][0][1])
    first["last_result"]["complete"] = False
    state["trial_data"][0] = [state["trial_data"][0][0].replace("TERMINATED", "PAUSED"), json.dumps(first)]
    file.write_text(json.dumps(state))
    found = experiment.load(place)
    assert (found.summary["status"], found.trials.trial.tolist()) == ("running", [1, 2, 3])
    file.write_text(json.dumps(state)[:-20])
    with pytest.raises(tuning.InputError, match="is damaged"):
        tuning.export(place)


def test_the_pbt_example_goes_on_when_the_last_trial_to_report_diverges(tmp_path):
    kind = runpy.run_path(str(EXAMPLES / "pbt.py"))["SynchronousPBT"]
    mutations = {"solver": {"lr": [0.03, 0.05]}}
    scheduler = kind("training_iteration", perturbation_interval=1, hyperparam_mutations=mutations, synch=True)
    *sound, wild = fit(tmp_path / "pbt", scheduler, {"lr": tune.grid_search([0.03, 0.05, 1e9])}, 1)
    assert (wild.metrics["diverged"], wild.metrics["training_iteration"], wild.metrics["value"]) == (True, 1, 1e30)
    assert [result.metrics["complete"] for result in sound] == [True, True]


def test_the_tuner_example_prunes_and_its_model_by_name_is_exported(tmp_path):
    results = runpy.run_path(str(EXAMPLES / "own_tuner.py"))["search"](tmp_path, trials=8)
    iterations = [result.metrics["training_iteration"] for result in results]
    assert not results.errors
    assert min(iterations) < max(iterations) == 8
    assert len({result.metrics["pid"] for result in results}) < 4
    best = results.get_best_result()
    assert (best.config["model"], best.metrics["value"] > 0.98) == ("linear", True)
    (config,) = tuning.export(results.experiment_path)
    assert tuning.train(config, tmp_path / "again", device="cpu")["val"] == best.metrics["value"]


def test_the_function_example_scores_under_a_stock_tuner_as_in_a_study(tmp_path):
    example = runpy.run_path(str(EXAMPLES / "own_function.py"))
    best = example["with_stock_tune"](tmp_path / "stock", trials=1).get_best_result()
    space = {key: value for key, value in best.config.items() if key != "seed"}
    study = {"function": "own_function:train", "imports": EXAMPLES, "metric": "ap", "space": space}
    assert run_here(study | {"search": {"keep": "last"}}, tmp_path / "out")["val"] == best.metrics["ap"]


def test_the_mlflow_example_tunes_a_function_of_its_own_script_and_leaves_ray_running(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setattr("sys.argv", ["log_to_mlflow.py", str(tmp_path / "out")])
    monkeypatch.chdir(tmp_path)
    client = runpy.run_path(str(EXAMPLES / "log_to_mlflow.py"), run_name="__main__")["MlflowClient"]()
    record = tuning.load(tmp_path / "out")
    runs = client.search_runs([client.get_experiment_by_name("tumours").experiment_id])
    assert record.study["model"]["name"] == "__main__:make_model"
    assert {run.info.run_name: run.data.metrics["value"] for run in runs} == {
        f"trial {trial}": value for trial, value in record.steps.groupby("trial").value.last().items()
    }
    assert ray.is_initialized()


def test_compare_prunes_the_members_of_running_packs(tmp_path):
    study = TINY | {"methods": "msvr-v2", "rules": ["constant", "stagewise"], "search": {"pack": 8}}
    summary = tuning.compare(study, tmp_path, overrides=["compare={by: rule, seeds: 2}"])
    assert {arm["name"]: arm["n"] for arm in summary["comparison"]["arms"]} == {"constant": 2, "stagewise": 2}
    sizes = tuning.load(tmp_path).steps.query("seed == 0").groupby(["pack", "evaluation"]).size().unstack()
    assert (sizes[1] == 8).all()
    assert (sizes[4] <= 4).all()
    assert "stagewise" in msvr("compare", tmp_path / "study.yaml", "--out", tmp_path).stdout


def test_a_staged_trainable_goes_on_from_its_checkpoint(tmp_path):
    config = PLANTED | {"solver": SOLVER | {"method": "msvr-v3"}, "budget": {"samples": SAMPLES}}
    first, second = tuning.StagewiseTrainable(config), tuning.StagewiseTrainable(config)
    first.train()
    second.restore(first.save(str(tmp_path)))
    calm, resumed = ([trainable.train() for _ in range(7)][-1] for trainable in (first, second))
    assert (resumed["value"], resumed["stage"], resumed["done"]) == (calm["value"], 2, True)


def test_a_diverged_trainable_saves_and_restores_its_end(tmp_path):
    first, second = (tuning.MSVRTrainable(PLANTED | {"solver": SOLVER | {"lr": lr}}) for lr in (1e9, 0.05))
    assert first.train()["diverged"]
    second.restore(first.save(str(tmp_path)))
    assert second.train().items() >= {"diverged": True, "done": True, "value": 1e30}.items()


def test_a_named_trainable_fixes_its_method():
    config = {"data": TINY["data"], "budget": {"samples": SAMPLES}}
    assert tuning.SOXTrainable(config).training.run.solver.method == "sox"
    with pytest.raises(tuning.InputError, match="runs method msvr-v1"):
        tuning.MSVRv1Trainable(config | {"solver": {"method": "sox"}})


def test_a_long_curve_is_thinned_and_keeps_its_best():
    solver = SOLVER | {"lr": 0.15}
    trainable = tuning.MSVRTrainable(
        PLANTED | {"solver": solver, "budget": {"samples": SAMPLES, "evaluations": 200, "keep": "best"}}
    )
    results = [trainable.train() for _ in range(200)]
    curve = json.loads(results[-1]["curve"])
    assert 50 <= len(curve) <= 52
    assert min(row["value"] for row in curve) == min(each["latest_value"] for each in results) == results[-1]["value"]


def test_pb2_draws_the_batch_as_a_fraction(tmp_path):
    bounds = {"solver": {"lr": [0.001, 0.1], "samples_per_block": [2, 8]}}
    scheduler = PB2(time_attr="training_iteration", perturbation_interval=1, hyperparam_bounds=bounds, synch=True)
    solver = {"lr": tune.uniform(0.001, 0.1), "samples_per_block": tune.uniform(2, 8)}
    results = fit(tmp_path / "pb2", scheduler, solver, 3)
    assert all(0 <= SAMPLES - result.metrics["samples"] < result.metrics["batch"] for result in results)
    configs = tuning.export(tmp_path / "pb2", top=3)
    assert any(config["solver"].get("changes") for config in configs)
    assert (
        tuning.train(configs[0], tmp_path / "again", device="cpu")["val"] == results.get_best_result().metrics["value"]
    )


def test_hyperband_pauses_and_stops_trials(tmp_path):
    scheduler = HyperBandScheduler(max_t=4, reduction_factor=2)
    results = fit(tmp_path / "band", scheduler, {"lr": tune.loguniform(0.003, 0.1)}, 7)  # the first bracket stops none
    assert set(experiment.load(tmp_path / "band").trials.state) == {"complete", "pruned"}
    (config,) = tuning.export(tmp_path / "band")
    assert "changes" not in config["solver"]
    ended = [result.metrics["value"] for result in results if result.metrics["complete"]]
    assert tuning.train(config, tmp_path / "again", device="cpu")["val"] == min(ended)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"solver": SOLVER | {"method": "sox"}}, "solver.method"),
        ({"solver": SOLVER | {"update": "adam"}}, "solver.update"),
        ({"budget": {"samples": 2 * SAMPLES, "evaluations": 4}}, "budget.samples"),
        ({"seed": 1}, "seed"),
    ],
)
def test_a_change_that_cannot_be_honoured_is_an_error(tmp_path, keys, named):
    first = tuning.MSVRTrainable(PLANTED)
    first.train()
    with pytest.raises(tuning.InputError, match=f"{named} differs from the checkpoint's"):
        tuning.MSVRTrainable(PLANTED | keys).restore(first.save(str(tmp_path)))


@pytest.mark.parametrize(("done", "change"), [(4, {"lr": 0.01}), (2, {"samples_per_block": 400})])
def test_a_late_change_ends_the_run_and_its_config_repeats_it(tmp_path, done, change):
    solver = SOLVER | {"start": "lazy"}
    first, second = (tuning.MSVRTrainable(PLANTED | {"solver": each}) for each in (solver, solver | change))
    for _ in range(done):
        first.train()
    second.restore(first.save(str(tmp_path)))
    while not (result := second.train())["done"]:
        pass
    assert tuning.train(json.loads(result["run_config"]), tmp_path / "again", device="cpu")["val"] == result["value"]
