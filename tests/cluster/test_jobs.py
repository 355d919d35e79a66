"""Studies that go through a real Jobs server."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from commands import write_yaml
from faults import OPEN, Subject
from lab import Lab
from processes import BIN

from msvr.tuning.record.files import read_summary
from msvr.tuning.record.reader import open_record

pytestmark = pytest.mark.ray
MODEL = """
from torch import nn
from layers import WIDTH

def make_model(input_shape, outputs, bias):
    return nn.Sequential(nn.Linear(input_shape[0], WIDTH, bias), nn.Linear(WIDTH, outputs))
"""


@pytest.fixture(scope="module")
def cluster():
    with Lab() as lab:
        lab.head(cpus=1, jobs=True)
        yield lab


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "my_module.py").write_text(MODEL)
    (folder / "layers.py").write_text("WIDTH = 3\n")
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
    rows.assign(y=(rows.a + rows.b > 0).astype(int)).to_csv(folder / "rows.csv", index=False)
    study = {
        "data": {"path": "rows.csv", "labels": ["y"]},
        "model": {"name": "my_module:make_model", "bias": False},
        "methods": ["sox", "msvr-v2"],
        "budget": {"trials": 2, "samples": 4000, "evaluations": 2},
    }
    write_yaml(folder / "own.yaml", study)
    return folder


def test_submit_sends_a_comparison_and_its_model_but_not_its_data(lab, project):
    out = "it's; $(here)"
    flags = "--address", lab.dashboard, "--out", out, "--compare", "--set", "compare.seeds=2"
    job = lab.msvr("submit", project / "own.yaml", *flags, env={"RAY_ADDRESS": "http://127.0.0.1:1"}).ends(0)
    assert job.stdout == f"Results: {lab.home / out} (on the cluster)\n"
    assert job.stderr.count("Verdict:") == 1
    assert len(open_record(lab.home / out).seeds) == 4
    best = yaml.safe_load((lab.home / out / "best.yaml").read_text())
    assert {file.name for file in Path(best["imports"]).glob("*.*")} == {"study.yaml", "my_module.py", "layers.py"}
    assert best["data"]["path"] == str(project / "rows.csv")


def test_submit_sends_a_ladder_of_the_users_own_parts(lab, tmp_path):
    for name in ("own_method.py", "own_objective.py"):
        shutil.copy(Path(__file__).parents[2] / "examples" / name, tmp_path)
    study = {
        "data": {"name": "digits"},
        "objective": "own_objective:TwoWayPartialAUC",
        "methods": "own_method:geometric",
        "rules": "own_method:plateau",
        "space": {"update": "own_method:Lion"},
        "budget": {"trials": 2, "samples": 16_000, "evaluations": 2, "full_runs": 1.5},
        "ladder": [{"samples": 4000}],
    }
    lab.msvr("submit", write_yaml(tmp_path / "parts.yaml", study), "--address", lab.dashboard, "--out", "parts").ends(0)
    found = open_record(lab.home / "parts")
    winner = found.trials.set_index("trial").loc[found.summary["best_trial"]]
    assert (winner["rung"], winner["method"], winner["update"]) == (1, "own_method:geometric", "own_method:Lion")


def test_a_plain_job_leaves_results_and_a_config_that_outlast_it(lab, project, tmp_path):
    command = BIN / "ray", "job", "submit", "--address", lab.dashboard, "--working-dir", project
    job = lab.start(*command, "--", "msvr", "tune", "own.yaml").ends(0)
    out = lab.home / "runs" / "own"
    assert f"Report:  {out}/report.html" in job.stdout
    assert "working_dir_files" not in (out / "best.yaml").read_text()
    shutil.rmtree(project)
    lab.msvr("train", out / "best.yaml", "--out", tmp_path / "again").ends(0)
    assert read_summary(tmp_path / "again")["val"] == read_summary(out)["val"]


def test_a_stopped_job_is_resumed_by_the_next(lab, tmp_path):
    subject = Subject(lab, tmp_path)
    subject.gate(6)
    subject.trials = 6
    command = "submit", subject.file, "--address", lab.dashboard, "--out", subject.out, "--set", "budget.trials=6"
    job = lab.msvr(*command)
    subject.reach(job, 6)
    name = re.search(r"submitted (\w+)", job.stderr)[1]
    lab.start(BIN / "ray", "job", "stop", name, "--address", lab.dashboard).ends(0)
    job.ends(143)
    before = subject.finished()
    assert len(before) == 2
    subject.gate(OPEN)
    with (subject.file.parent / "gated.py").open("a") as module:
        module.write("# so the next job has it at another path\n")
    lab.msvr(*command).ends(0)
    after = subject.check().trials.set_index("trial")
    assert {number: row["value"] for number, row in before.items()} == after.value[list(before)].to_dict()


def test_submit_passes_on_the_exit_code_and_explains_a_missing_token(lab, project, tmp_path):
    job = lab.msvr("submit", project / "own.yaml", "--address", lab.dashboard, "--set", "data.path=/no/rows.csv")
    assert re.search(r"^error: .*/no/rows.csv", job.ends(2).stderr, re.MULTILINE)

    stranger = lab.msvr("submit", "--address", lab.dashboard, env={"HOME": str(tmp_path)}).ends(2)
    (line,) = stranger.stderr.splitlines()
    assert "ray get-auth-token" in line
