"""The ordinary path on one machine, with Ray, TensorBoard and a browser."""

import json
import runpy
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import ray
from commands import TINY, msvr, write_yaml
from playwright.sync_api import expect, sync_playwright
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from msvr import tuning

pytestmark = pytest.mark.ray
EXAMPLES = Path(__file__).parents[2] / "examples"
MODULE = """
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        if self.training and self.kind == "broken":
            raise RuntimeError("no [red]good")
        return super().forward(x)

def make_model(input_shape, outputs, kind):
    net = Net(nn.Flatten(), nn.Linear(64, 32), nn.Dropout(0.1), nn.ReLU(), nn.Linear(32, outputs))
    net.kind = kind
    return net
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Lone trials of a user's own model. The first diverges and the second raises."""
    folder = tmp_path_factory.mktemp("my study")
    (folder / "nets.py").write_text(MODULE)
    starts = [{"lr": 1e30, "model.kind": "sound"}, {"model.kind": "broken"}, *[{"model.kind": "sound"}] * 3]
    content = {
        "data": {"name": "digits"},
        "model": "nets:make_model",
        "budget": {"trials": 14, "samples": 16_000, "evaluations": 4},
        "space": {"model.kind": ["sound", "also sound", "broken"]},
        "search": {"pack": 1, "start": starts},
    }
    done = msvr("tune", write_yaml(folder / "study.yaml", content), "--out", folder / "out")
    return folder / "out", done


def test_a_trial_that_diverges_or_raises_is_one_row(study):
    trials = tuning.load(study[0]).trials
    assert len(trials) == 14
    assert trials.state[:2].tolist() == ["diverged", "failed"]
    assert trials.error[1] == "RuntimeError: no [red]good"
    assert (trials.state == "failed").tolist() == (trials["model.kind"] == "broken").tolist()


def test_the_user_sees_progress_a_table_and_the_next_commands(study):
    out, done = study
    summary = tuning.load(out).summary
    assert "/14 trials" in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout.lstrip().startswith("Best trial of each method")
    assert all(f" {method} " in done.stdout for method in ("sox", "msvr-v1", "msvr-v2", "msvr-v3"))
    assert f"test auc {summary['test']:.5g}" in done.stdout
    assert f"tensorboard --logdir '{out}/tensorboard'" in done.stdout
    assert f"msvr export '{out}'" in done.stdout
    assert "nets:make_model" in (out / "report.html").read_text()


def test_train_on_the_export_gives_its_trials_value_again(study, tmp_path):
    (tmp_path / "best.yaml").write_text(msvr("export", study[0]).stdout)
    again = json.loads(msvr("train", "best.yaml", "--out", "run", "--device", "cpu", cwd=tmp_path).stdout)
    record = tuning.load(study[0])
    rows = record.steps[record.steps.trial == record.summary["best_trial"]]
    assert (again["val"], again["test"]) == pytest.approx((record.summary["val"], record.summary["test"]), abs=1e-6)
    assert again["train_objective"] == rows.train_objective[rows.value.idxmax()]


def test_tensorboards_scalars_are_those_of_the_table(study):
    record = tuning.load(study[0])
    best = record.trials.iloc[record.summary["best_trial"]]
    events = EventAccumulator(str(study[0] / f"tensorboard/{best.objective}-{best.method}-{best.trial:04d}")).Reload()
    steps = record.steps[record.steps.trial == best.trial]
    for tag in ("value", "lr", "stage", "tracker_error"):
        assert [event.step for event in events.Scalars(tag)] == steps.samples.tolist()
        assert [event.value for event in events.Scalars(tag)] == pytest.approx(steps[tag].tolist())


@pytest.fixture
def tensorboard(study):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", study[0] / "tensorboard", "--load_fast", "false"]
    with subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert any("http://127.0.0.1" in line for line in server.stderr)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_shows_the_curves_and_every_searched_column(study, tensorboard, tmp_path):
    searched = {key for config in tuning.load(study[0]).trials.config for key in json.loads(config)["solver"]}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1800, "height": 1000})
        for _ in range(600):
            if len(page.request.get(f"{tensorboard}/data/runs").json()) == 14:
                break
            time.sleep(0.1)
        page.goto(f"{tensorboard}/#timeseries")
        expect(page.locator("scalar-card line-chart").first).to_be_visible(timeout=60_000)
        page.screenshot(path=tmp_path / "curves.png")
        page.get_by_role("tab", name="hparams").click()
        query = page.locator("tf-hparams-query-pane")
        for column in {*searched, "model.kind", "state", "seed"} - {"reference"}:
            expect(query.locator(".hparam-checkbox").get_by_text(column, exact=True)).to_be_visible(timeout=60_000)
        expect(query.locator(".metric-checkbox").first).to_have_text(tuning.load(study[0]).summary["metric"])
        expect(page.locator("tf-hparams-table-view")).to_contain_text("-0013")
        expect(page.locator("tf-hparams-table-view")).to_contain_text("complete", timeout=60_000)
        page.screenshot(path=tmp_path / "hparams.png")


@pytest.fixture(scope="module")
def own_ray():
    ray.init("local", num_cpus=2, include_dashboard=False)
    yield
    ray.shutdown()


def test_the_example_runs_with_the_stock_searcher_and_scheduler(own_ray, tmp_path):
    results = runpy.run_path(str(EXAMPLES / "own_tuner.py"))["search"](tmp_path, trials=10)
    iterations = [result.metrics["training_iteration"] for result in results]
    assert not results.errors
    assert min(iterations) < max(iterations) == 8
    assert len({result.metrics["pid"] for result in results}) < 5
    assert results.get_best_result().metrics["value"] > 0.98


def test_under_asha_a_diverged_run_ends_at_once_and_a_checkpoint_restores(own_ray, tmp_path):
    solver = {"method": "msvr-v3", "lr": 0.05, "alpha": 0.5, "beta": 0.4, "gamma_scale": 0.1, **TINY["space"]}
    config = {"data": TINY["data"], "budget": {"samples": 4000}, "solver": solver}
    wild, calm = tune.Tuner(
        tuning.StagewiseTrainable,
        param_space=config | {"solver": solver | {"lr": tune.grid_search([1e9, 0.05])}},
        tune_config=tune.TuneConfig(metric="value", mode="min", scheduler=ASHAScheduler(), reuse_actors=True),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert (wild.metrics["diverged"], wild.metrics["training_iteration"], wild.metrics["value"]) == (True, 1, 1e30)
    assert calm.metrics["stage"] == 2

    first, second = tuning.StagewiseTrainable(config), tuning.StagewiseTrainable(config)
    first.train()
    second.restore(first.save(str(tmp_path / "checkpoint")))
    assert [second.train() for _ in range(7)][-1]["value"] == calm.metrics["value"]


def test_a_named_trainable_fixes_its_method(own_ray):
    config = {"data": TINY["data"], "budget": {"samples": 4000}}
    assert tuning.SOXTrainable(config).training.run.solver.method == "sox"
    with pytest.raises(tuning.InputError, match="runs method msvr-v1"):
        tuning.MSVRv1Trainable(config | {"solver": {"method": "sox"}})


def test_compare_runs_packs_on_the_callers_ray_and_leaves_it_running(own_ray, tmp_path):
    study = TINY | {"methods": "msvr-v2", "rules": ["constant", "stagewise"], "search": {"pack": 8}}
    summary = tuning.compare(study, tmp_path, overrides=["compare={by: rule, seeds: 2}"])
    record = tuning.load(tmp_path)
    assert {arm["name"]: arm["n"] for arm in summary["comparison"]["arms"]} == {"constant": 2, "stagewise": 2}
    sizes = record.steps.query("seed == 0").groupby(["pack", "evaluation"]).size().unstack()
    assert (sizes[1] == 8).all()
    assert (sizes[4] <= 4).all()
    assert ray.is_initialized()
    assert "fresh seeds" in msvr("compare", tmp_path / "study.yaml", "--out", tmp_path).stdout
