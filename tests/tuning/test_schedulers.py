"""The trainables under Ray's own schedulers, and what `msvr export` and `msvr report` make of such an experiment."""

import json
import runpy
import shutil
from pathlib import Path

import pytest
import ray
from commands import TINY, msvr
from ray import tune
from ray.tune.schedulers import HyperBandScheduler
from ray.tune.schedulers.pb2 import PB2

from msvr import tuning
from msvr.tuning.record import experiment
from msvr.tuning.report import report

pytestmark = pytest.mark.ray
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/pbt.py"))
SAMPLES = 4000
SOLVER = {"method": "msvr-v2", "lr": 0.05, "alpha": 0.5, "beta": 0.4, "gamma_scale": 0.1, **TINY["space"]}
PLANTED = {"data": TINY["data"], "solver": SOLVER, "budget": {"samples": SAMPLES, "evaluations": 4}}


@pytest.fixture(scope="module", autouse=True)
def own_ray():
    ray.init("local", num_cpus=1, include_dashboard=False)  # one actor, which every trial reuses
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def population(tmp_path_factory):
    place = tmp_path_factory.mktemp("experiments") / "pbt"
    return place, EXAMPLE["search"](
        str(place), EXAMPLE["JOB"], EXAMPLE["SOLVER"], trials=4, samples=12_000, evaluations=5
    )


def fit(place, scheduler, solver, trials):
    results = tune.Tuner(
        tuning.MSVRTrainable,
        param_space=PLANTED | {"solver": SOLVER | solver},
        tune_config=tune.TuneConfig(
            metric="value", mode="min", scheduler=scheduler, num_samples=trials, reuse_actors=True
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
        steps = experiment.record.read_table(tmp_path / str(trial.trial), "steps.parquet", {}).to_pandas()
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
