"""What a folder and its journal make of a rerun. No Ray is started."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import TINY
from faults import open_every_file
from plans import ledger_in

from msvr.tuning import InputError
from msvr.tuning.commands.tune import run_here
from msvr.tuning.config.config_file import read_study
from msvr.tuning.record.journal import NAME as JOURNAL
from msvr.tuning.record.reader import open_record
from msvr.tuning.search.recorder import Recorder


def table_study(file, seed=0):
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(120, 2)), columns=["a", "b"])
    rows.assign(y=(rows.a + rows.b > 0).astype(int)).to_csv(file, index=False)
    budget = {"trials": 2, "samples": 2000, "evaluations": 2}
    return {"data": {"path": file, "labels": ["y"]}, "model": "linear", "methods": ["sox"], "budget": budget}


def test_a_journal_cut_anywhere_opens_at_its_last_whole_transaction(tmp_path):
    run_here(TINY | {"search": {"pack": 4}}, tmp_path)
    whole = (tmp_path / JOURNAL).read_bytes()
    shutil.rmtree(tmp_path)  # a record that is ahead of the journal would be refused
    tmp_path.mkdir()
    lines = whole.splitlines(keepends=True)
    ends = [0, *(len(b"".join(lines[: i + 1])) for i, line in enumerate(lines) if not json.loads(line).get("more"))]
    for cut in np.random.default_rng(0).integers(len(whole), size=12):
        (tmp_path / JOURNAL).write_bytes(whole[:cut])
        search = ledger_in(tmp_path, TINY)
        assert (tmp_path / JOURNAL).read_bytes() == whole[: max(end for end in ends if end <= cut)]
        assert len(search.trials) % 4 == 0


def test_damage_in_the_midst_of_a_journal_is_named_and_left_alone(tmp_path):
    run_here(TINY, tmp_path)
    damaged = (tmp_path / JOURNAL).read_bytes().replace(b"\n{", b"\n?", 1)
    (tmp_path / JOURNAL).write_bytes(damaged)
    with pytest.raises(InputError, match="damaged at line 2"):
        run_here(TINY, tmp_path)
    assert (tmp_path / JOURNAL).read_bytes() == damaged


def test_a_changed_study_or_changed_data_is_refused_by_name(tmp_path):
    study, out = table_study(tmp_path / "rows.csv"), tmp_path / "out"
    run_here(study, out)
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    with pytest.raises(InputError, match="seed was 0 and is 1"):
        run_here(study | {"seed": 1}, out)
    with pytest.raises(InputError, match="the content of the data has changed"):
        run_here(table_study(tmp_path / "rows.csv", seed=1), out)
    assert {file: file.read_bytes() for file in before} == before


def test_run_configs_follow_files_that_have_moved(tmp_path):
    run_here(table_study(tmp_path / "old.csv"), tmp_path / "out")
    (tmp_path / "old.csv").unlink()
    run_here(table_study(tmp_path / "new.csv"), tmp_path / "out")
    assert "new.csv" in (tmp_path / "out" / "best.yaml").read_text()
    assert all("new.csv" in config for config in open_record(tmp_path / "out").trials.config)


def test_a_folder_that_holds_something_else_is_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match=r"holds other files, such as thesis\.tex"):
        run_here(TINY, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_leaders_that_a_later_confirm_adds_get_their_weights_back(tmp_path):
    study = TINY | {"search": {"pruner": "none"}}
    run_here(study, tmp_path)
    run_here(read_study(study, ["search.confirm={top: 3, seeds: 2}"]), tmp_path)
    assert len(list((tmp_path / "weights").iterdir())) == 3
    assert sorted(open_record(tmp_path).seeds.seed) == [1, 1, 1, 2, 2, 2]


def test_a_trial_that_was_cut_before_its_first_evaluation_gets_sound_curves(tmp_path):
    run_here(TINY | {"budget": TINY["budget"] | {"trials": 1}}, tmp_path)
    ledger_in(tmp_path, TINY).new_pack(1, 1)
    Recorder(ledger_in(tmp_path, TINY)).write("running")
    run_here(TINY, tmp_path)
    assert len(list(tmp_path.glob("tensorboard/*"))) == 8
    open_every_file(tmp_path)
