"""The ordinary path on one machine, with Ray, TensorBoard and a browser."""

import json
import shutil
import socket
import subprocess
import sys
import time

import pytest
from commands import msvr, write_yaml
from playwright.sync_api import expect, sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from msvr import tuning

pytestmark = pytest.mark.ray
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
        "resources": {"workers": 1},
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
    assert done.stdout.startswith(f"Winner: trial {summary['best_trial']} ")
    assert "Best trial of each method" in done.stdout
    assert all(f" {method} " in done.stdout for method in ("bsgd", "sox", "msvr-v1"))
    assert f"test auc {summary['test']:.5g}" in done.stdout
    assert f"tensorboard --logdir '{out}/tensorboard'" in done.stdout
    assert f"msvr export '{out}'" in done.stdout
    assert "nets:make_model" in (out / "report.html").read_text()


def test_train_on_the_export_gives_its_trials_value_again(study, tmp_path):
    (tmp_path / "best.yaml").write_text(msvr("export", study[0]).stdout)
    again = tuning.train(tmp_path / "best.yaml", tmp_path / "run", device="cpu")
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
