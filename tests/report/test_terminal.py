"""What a study prints at its end, and a comparison's table for a spreadsheet or a paper."""

import csv
import html
import json
import re
import shutil

import numpy as np
import pytest
from commands import function_study, in_process
from rich.cells import cell_len

from msvr.tuning import load
from msvr.tuning.commands.results import show
from msvr.tuning.commands.terminal import Page
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.verdict import Entrant, judge
from msvr.tuning.wording import comparisons

COMMANDS = ("Report:", "Curves:", "Config:", "Settle:")


def printed(folder, capsys):
    capsys.readouterr()
    show(folder)
    return capsys.readouterr().out


@pytest.mark.parametrize("name", ["plain", "random", "compare", "shapes", "warm", "ladder", "function", "clear"])
def test_the_answer_comes_first_and_all_but_the_commands_fits_100_columns(studies, capsys, name):
    lines = printed(studies(name), capsys).splitlines()
    assert re.match(r"Winner: trial \d|No clear winner|.* wins\.", lines[0])
    assert [line for line in lines if cell_len(line) > 100 and not line.startswith(COMMANDS)] == []


def test_the_counts_in_the_sentence_and_the_table_add_up(tmp_path, capsys):
    run_here({"data": {"name": "digits"}, "model": "linear", "budget": {"trials": 9, "samples": 2000}}, tmp_path)
    text = printed(tmp_path, capsys)
    said = re.search(r"gave (\d+) trials? to auc, and (\d+) trials? to softmax", " ".join(text.split()))
    rows = re.findall(r"^  (auc|softmax) .* (\d+)$", text.partition("Best trial of each method")[2], re.MULTILINE)
    in_table = [sum(int(count) for name, count in rows if name == side) for side in ("auc", "softmax")]
    assert [int(count) for count in said.groups()] == in_table
    assert sum(in_table) == 9
    assert "bsgd is ordinary mini-batch training" in text


def test_a_note_on_the_data_stands_beside_the_score_everywhere(tmp_path, capsys):
    rows = [f"{x:.3f},{int(x + noise > 0)}" for x, noise in np.random.default_rng(0).normal(size=(200, 2))]
    (tmp_path / "t.csv").write_text("\n".join(["x,y", *rows, *(f"{x}.5," for x in range(7))]))
    study = {"data": {"path": str(tmp_path / "t.csv"), "labels": ["y"]}, "budget": {"trials": 1, "samples": 1000}}
    run_here(study, tmp_path / "out")
    (note,) = (note for note in load(tmp_path / "out").summary["notes"] if "7 in all" in note)
    assert f"Note: {note}" in " ".join(printed(tmp_path / "out", capsys).partition("Settings")[0].split())
    below_the_scores = html.unescape((tmp_path / "out/report.html").read_text().partition("</dl>")[2])
    assert f"Note: {note}" in below_the_scores.partition("<table>")[0]


def test_a_huge_penalty_among_the_top_trials_is_reported(tmp_path, capsys):
    study = function_study("penalising") | {"space": {"x": [0.1, 0.9]}, "budget": {"trials": 2}}
    summary = run_here(study | {"search": {"sampler": "grid", "confirm": {"top": 2, "seeds": 3}}}, tmp_path)
    assert summary["status"] == "finished"
    assert printed(tmp_path, capsys).startswith("Winner: trial 0, error 0.1")
    assert "clearly behind" in (tmp_path / "report.html").read_text()


def test_the_csv_has_the_numbers_of_the_summary(studies):
    rows = list(csv.DictReader(in_process("export", studies("clear"), "--format", "csv").stdout.splitlines()))
    arms = load(studies("clear")).summary["comparison"]["arms"]
    assert [(row["rival"], row["verdict"]) for row in rows] == [("lr=0.02", "leads"), ("lr=1e-05", "clearly behind")]
    for end in ("mean", "low", "high"):
        assert [float(row[end]) for row in rows] == [arm[end] for arm in arms]
    assert float(rows[1]["difference_low"]) == arms[1]["difference"]["low"]


def test_a_rivals_name_stays_text_in_a_spreadsheet_and_in_latex(studies, tmp_path):
    folder = shutil.copytree(studies("clear"), tmp_path / "study")
    summary = json.loads((folder / "summary.json").read_text())
    summary["comparison"]["arms"][1]["name"] = r"=1+1 & \input{x}_%"
    (folder / "summary.json").write_text(json.dumps(summary))
    assert in_process("export", folder, "--format", "csv").stdout.splitlines()[2].startswith("'=1+1")
    latex = in_process("export", folder, "--format", "latex").stdout
    assert r"=1+1 \& \textbackslash{}input\{x\}\_\% & clearly behind" in latex
    assert latex.isascii()


def test_a_study_with_no_reruns_has_no_table(studies):
    assert "no finished comparison" in in_process("export", studies("plain"), "--format", "csv", code=2).stderr


def test_an_extended_comparison_keeps_only_the_reruns_of_its_present_winners(tmp_path):
    space = {"x": {"low": 0.0, "high": 1.0}, "side": [1, 2]}
    study = function_study("bowl") | {"space": space, "compare": {"by": "side", "seeds": 2}}

    def winners(trials):
        return {
            arm["trial"] for arm in run_here(study | {"budget": {"trials": trials}}, tmp_path)["comparison"]["arms"]
        }

    earlier, present = winners(1), winners(8)
    assert earlier != present
    assert sorted(load(tmp_path).seeds.trial) == sorted(2 * [*present])


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ({"a": {1: 0.1, 2: 0.11}, "b": {1: 0.6, 2: 0.61, 3: 0.6}}, "b ranks above a only because more of its reruns"),
        ({"a": {}, "b": {}}, "No rerun on the 3 fresh seeds gave a score"),
    ],
)
def test_a_rival_that_leads_by_the_failures_of_others_is_not_said_to_be_ahead(scores, words):
    verdict = judge([Entrant(name, own) for name, own in scores.items()], 1) | {"seeds": [1, 2, 3]}
    assert words in comparisons.finding(verdict)


def test_long_names_that_differ_at_their_end_stay_apart(capsys):
    page = Page()
    page.table("", ["name", "value"], [["an-owner/" * 9 + end, "1"] for end in ("small", "large")])
    page.print()
    assert re.findall(r"….*(small|large) ", capsys.readouterr().out) == ["small", "large"]
