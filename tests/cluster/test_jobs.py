"""Studies that go through a real Jobs server."""

import re
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from commands import write_yaml
from faults import Subject
from lab import Lab
from processes import BIN

from msvr.tuning import train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.reader import open_record

#: The folder in which Ray unpacks the working directories of jobs.
UPLOADS = "working_dir_files"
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


@pytest.mark.ray
def test_submit_sends_a_comparison_with_the_users_model_and_parts_but_not_its_data(lab, project):
    for name in ("own_method.py", "own_objective.py"):
        shutil.copy(Path(__file__).parents[2] / "examples" / name, project)
    out = "it's; $(here)"
    parts = "methods=[sox, own_method:geometric]", "objective=own_objective:TwoWayPartialAUC", "compare.seeds=2"
    flags = "--address", lab.dashboard, "--out", out, "--compare", *(f"--set={each}" for each in parts)
    job = lab.msvr("submit", project / "own.yaml", *flags, env={"RAY_ADDRESS": "http://127.0.0.1:1"}).ends(0)
    assert job.stdout == f"Results: {lab.home / out} (on the cluster)\n"
    assert job.stderr.count(f"results in {lab.home / out}") == 1
    assert open_record(lab.home / out).seeds.state.tolist() == ["complete"] * 4
    best = yaml.safe_load((lab.home / out / "best.yaml").read_text())
    sent = {file.stem for file in Path(best["imports"]).glob("*.*")}
    assert sent == {"study", "my_module", "layers", "own_method", "own_objective"}
    assert best["data"]["path"] == str(project / "rows.csv")


@pytest.mark.ray
def test_a_stopped_job_is_resumed_with_its_modules_at_another_path(lab, tmp_path):
    subject = Subject(lab, tmp_path)
    subject.gate(6)
    subject.trials = 6
    job = lab.msvr("submit", subject.file, "--address", lab.dashboard, "--out", subject.out, "--set", "budget.trials=6")
    subject.reach(job, 6)
    assert list(lab.root.glob(f"ray/session_latest/runtime_resources/{UPLOADS}/*/launch.py"))
    name = re.search(r"submitted (\w+)", job.stderr)[1]
    lab.start(BIN / "ray", "job", "stop", name, "--address", lab.dashboard).ends(0)
    job.ends(143)
    values = {number: row["value"] for number, row in subject.finished().items()}
    assert len(values) == 2
    subject.run_here()
    subject.check(journal=values)


@pytest.mark.ray
def test_submit_passes_on_the_exit_code_and_explains_a_missing_token(lab, project, tmp_path):
    job = lab.msvr("submit", project / "own.yaml", "--address", lab.dashboard, "--out", project)
    assert re.search(r"^error: .* holds other files", job.ends(2).stderr, re.MULTILINE)

    stranger = lab.msvr("submit", "--address", lab.dashboard, env={"HOME": str(tmp_path)}).ends(2)
    (line,) = stranger.stderr.splitlines()
    assert "ray get-auth-token" in line


def test_a_study_in_a_jobs_working_directory_leaves_results_and_a_config_that_outlast_it(project, monkeypatch):
    home = project.parent / "home"
    monkeypatch.setenv("HOME", str(home))
    with chdir(shutil.copytree(project, project.parent / UPLOADS / "_ray_pkg_0123")):
        summary = run_here("own.yaml", "runs/own")
    shutil.rmtree(project.parent / UPLOADS)
    assert UPLOADS not in (home / "runs/own/best.yaml").read_text()
    assert train(home / "runs/own/best.yaml", project / "again")["val"] == summary["val"]
