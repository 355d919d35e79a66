"""`msvr report`, and the page that a study writes at its end."""

import json
import os
import shutil
from importlib.metadata import version

import pytest
from commands import TINY, in_process, msvr

from msvr.tuning import load
from msvr.tuning.commands.results import show
from msvr.tuning.commands.tune import run_here
from msvr.tuning.errors import InputError
from msvr.tuning.report import report, write_report
from msvr.tuning.storage.folder import Folder


def test_it_reads_a_folder_in_use_without_torch_or_ray(made_up):
    with Folder(made_up(20), "study.yaml") as folder:
        done = msvr("report", folder.path, "--target", "0.25", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout == f"{folder.path / 'report.html'}\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "ray"}
    page = (folder.path / "report.html").read_text()
    assert "Best so far: trial" in page
    assert "Cost to reach gap ≤ 0.25" in page


def test_several_studies_go_to_the_working_directory_and_share_a_target(studies, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert report([studies("plain"), studies("random").as_uri()]) == tmp_path / "report.html"
    page = (tmp_path / "report.html").read_text()
    first, second = (line for line in page.splitlines() if "Cost to reach" in line)
    assert first == second
    assert "Best gap so far" in page


@pytest.mark.parametrize("name", ["plain", "diverged"])
def test_a_study_writes_the_same_page_as_the_command(studies, tmp_path, name):
    with Folder(studies(name), "study.yaml") as folder:
        write_report(folder)
    assert folder.read("report.html") == report([folder.path], tmp_path / "again.html").read_bytes()


@pytest.mark.parametrize(("clear", "headline"), [(True, "{} wins"), (False, "No clear winner")])
def test_the_headline_follows_the_verdict(studies, tmp_path, clear, headline):
    folder = shutil.copytree(studies("compare"), tmp_path / "study")
    summary = json.loads((folder / "summary.json").read_text())
    verdict = summary["comparison"]
    verdict["winner"] = verdict["leader"] if clear else None
    lost = {"mean": None, "low": None, "high": None, "n": 0}
    verdict["arms"][1] |= {"clearly_behind": clear, "difference": lost, **lost}
    summary["warnings"] = ["lr = 1 lies at the high end"]
    (folder / "summary.json").write_text(json.dumps(summary))
    page = report([folder]).read_text()
    assert f"<h2>{headline.format(verdict['leader'])}</h2>" in page
    assert "Some reruns diverged or failed" in page
    assert "lr = 1 lies at the high end" in page


def test_a_folder_without_a_study_is_one_line(tmp_path):
    (line,) = in_process("report", tmp_path, code=2).stderr.splitlines()
    assert "holds no study" in line
    assert not list(tmp_path.iterdir())


def test_bad_options_are_refused(unstarted):
    with pytest.raises(InputError, match="finite"):
        report([unstarted], target=float("nan"))
    with pytest.raises(InputError, match=r"must name an \.html file"):
        report([unstarted], unstarted / "study.yaml")
    with pytest.raises(InputError, match="cannot write"):
        report([unstarted], unstarted / "study.yaml" / "report.html")


def test_a_leader_that_is_not_the_kept_trial_shows_its_config_and_close_means_differ(studies, tmp_path):
    folder = shutil.copytree(studies("clear"), tmp_path / "study")
    summary = json.loads((folder / "summary.json").read_text())
    arms = summary["comparison"]["arms"]
    summary["best_trial"], arms[0]["mean"], arms[1]["mean"] = arms[1]["trial"], 0.999994, 0.999991
    (folder / "summary.json").write_text(json.dumps(summary))
    page = report([folder], target=0.1).read_text()
    assert all(f"lr: {lr}" in page for lr in ("0.02", "1.0e-05"))
    assert all(f">{mean} " in page for mean in ("0.999994", "0.999991"))
    assert 'data-column="samples">≤' in page


def test_the_table_gives_the_rates_that_ran(tmp_path, capsys):
    shapes = {"samples_per_block": [4, 16], "blocks_per_step": 4, "lr": 0.01, "alpha": 0.1, "beta": 0.03}
    study = {"data": TINY["data"], "methods": "sox", "rules": "linear", "space": shapes}
    run_here(
        study
        | {
            "search": {"sampler": "grid", "start": [{"samples_per_block": 16}]},
            "budget": {"samples": 4000, "trials": 1},
        },
        tmp_path,
    )
    assert load(tmp_path).trials[["beta", "first_beta"]].values.tolist() == [[0.03, 0.12]]
    assert 'data-column="beta">0.12</td>' in (tmp_path / "report.html").read_text()
    show(tmp_path)
    assert "beta=0.12" in capsys.readouterr().out


def test_the_version_is_printed():
    assert in_process("--version").stdout == f"msvr-tune {version('msvr-tune')}\n"
