"""A training function on real Ray, which other processes watch, stop and change, with a kill after each."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from commands import FUNCTIONS, msvr, write_yaml
from lab import Lab

from msvr.tuning import load, status
from msvr.tuning.record.files import read_table

pytestmark = pytest.mark.ray
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def cluster():
    with Lab() as lab:
        lab.head(cpus=1, gpus=1)
        yield lab


class Project:
    def __init__(self, lab, folder, function):
        self.lab, self.folder, self.out = lab, folder, folder / "out"
        (folder / "code").mkdir()
        shutil.copy(FUNCTIONS, folder / "code/mine.py")
        self.study = {"function": f"mine:{function}", "metric": {"name": "error", "mode": "min"}}
        (folder / "log").touch()
        self.gate()

    def gate(self, *places):
        (self.folder / "next").write_text(json.dumps(places))
        (self.folder / "next").replace(self.folder / "gate")

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]

    def start(self, **changes):
        self.study |= changes
        file = write_yaml(self.folder / "code/study.yaml", self.study)
        return self.lab.msvr("tune", file, "--out", "out", f"--address={self.lab.address}", cwd=self.folder)

    def reach(self, driver, x, epoch):
        """Until the trial waits at the gate, and the status says so."""

        def is_there():
            if [(each["x"], each["epoch"]) for each in self.log()[-1:]] != [(x, epoch)]:
                return False
            found = status(self.out)
            shown = [(each["settings"]["x"], each["evaluations"]) for each in found["running"]]
            return found["status"] == "running" and (x, epoch) in shown

        driver.until(is_there, f"epoch {epoch} of x = {x}")

    def ended(self):
        return read_table(self.out, "trials.parquet", {}).to_pylist()

    def kill(self, driver):
        os.kill(driver.pid, signal.SIGKILL)
        driver.ends(-signal.SIGKILL)
        assert "died; its driver is gone" in msvr("status", self.out).stdout
        self.lab.check_idle()


def test_a_study_is_watched_stopped_widened_and_given_a_config(lab, tmp_path):
    project = Project(lab, tmp_path, "gated")
    out, starts = project.out, [{"x": 0}, {"x": 1}, {"x": 2}]
    project.gate([1, 2], [2, 1])
    driver = project.start(space={"x": [0, 1, 2]}, search={"start": starts, "pruner": "none"})
    project.reach(driver, 1, 2)
    seen = json.loads(msvr("status", out, "--json").stdout)
    assert (seen["status"], seen["planned"], seen["trials"]["complete"], seen["best"]["trial"]) == ("running", 3, 1, 0)

    assert msvr("stop", out, "--trial", 1).stdout == "Trial 1 has ended.\n"
    project.reach(driver, 2, 1)  # so the one worker, which hung, was replaced
    ended = project.ended()
    assert [trial["state"] for trial in ended] == ["complete", "stopped"]
    project.kill(driver)

    driver = project.start()
    project.reach(driver, 2, 1)
    assert "has stopped" in msvr("stop", out).stdout
    assert "1 stopped, in" in driver.ends(0).stdout
    assert (status(out)["status"], project.ended()) == ("stopped", ended)
    assert "Unfinished trials" in (out / "report.html").read_text()

    project.gate([3.5, 1])
    write_yaml(tmp_path / "code/given.yaml", {"x": 3.5, "seed": 0})
    driver = project.start(space={"x": [0, 1, 2, 3]}, search={"start": [*starts, "given.yaml"], "pruner": "none"})
    project.reach(driver, 3.5, 1)
    project.kill(driver)

    project.gate()
    project.start().ends(0)
    after = project.ended()
    assert after[:2] == ended
    assert [(trial["x"], trial["state"]) for trial in after[2:]] == [(x, "complete") for x in (2, 3.5, 3)]
    loaded = load(out)
    assert loaded.steps.groupby("trial").size().tolist() == [4, 2, 4, 4, 4]
    assert [(edit["from_trial"], edit["key"]) for edit in loaded.summary["edits"]] == [
        (3, "space.x"),
        (3, "search.start"),
    ]
    assert loaded.summary["best_trial"] == 4
    assert {each["gpu"] for each in project.log()} == {"0"}


def test_a_killed_worker_goes_on_from_the_kept_state_and_one_that_hangs_fails_its_trial(lab, tmp_path):
    project = Project(lab, tmp_path, "gated")
    project.gate([0, 2], [1, 0])
    study = {"space": {"x": [0, 1], "pause": 0.6}, "search": {"start": [{"x": 0}]}, "budget": {"trial_minutes": 0.25}}
    driver = project.start(**study)
    project.reach(driver, 0, 2)
    os.kill(project.log()[-1]["pid"], signal.SIGKILL)
    project.gate([1, 0])
    assert "lost a worker" in driver.ends(0).stderr
    assert [each["epoch"] for each in project.log() if each["x"] == 0].count(0) == 1
    assert [(trial["state"], trial["error"]) for trial in project.ended()] == [
        ("complete", None),
        ("failed", "it took longer than budget.trial_minutes, 0.25"),
    ]


def test_the_examples_function_runs_from_a_script_and_under_a_stock_tuner(lab, tmp_path):
    (tmp_path / "script.py").write_text(
        (EXAMPLES / "own_function.py").read_text().partition('if __name__ == "__main__"')[0]
        + "from msvr.tuning import tune\n"
        + "best = with_stock_tune(Path('stock'), trials=1).get_best_result()\n"
        + "space = {key: value for key, value in best.config.items() if key != 'seed'}\n"
        + "study = {'function': train, 'metric': 'ap', 'space': space, 'search': {'keep': 'last'}}\n"
        + "print('SCORES', best.metrics['ap'], tune(study, 'out')['val'])\n"
    )
    script = lab.start("python", "script.py", cwd=tmp_path, env={"RAY_ADDRESS": lab.address}).ends(0)
    stock, ours = script.stdout.partition("SCORES")[2].split()[:2]
    assert stock == ours
