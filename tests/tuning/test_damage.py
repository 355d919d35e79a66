"""No damaged file gives a wrong result, or costs a good one."""

import json
from contextlib import chdir
from random import Random

import pytest
import torch
from commands import TINY, in_process, write_yaml
from damage import FILES, Stored
from faults import Subject

from msvr.tuning import InputError, export, predict, train
from msvr.tuning.backends import clock
from msvr.tuning.commands.tune import run_here
from msvr.tuning.training.loop import Training


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return Stored(tmp_path_factory.mktemp("stored"))


@pytest.mark.parametrize("how", ["cut", "flip"])
@pytest.mark.parametrize("pattern", FILES)
def test_a_damaged_file_is_mended_or_refused(stored, pattern, how, capsys):
    result = stored.hit(pattern, how, Random(pattern))
    assert pattern != "optuna.journal" or result == "refused"
    assert (pattern, how) != ("checkpoints/*", "cut") or "trial 2 will begin again" in capsys.readouterr().err


@pytest.mark.parametrize("keep", [0, 0.5, None])
def test_a_journal_that_has_lost_trials_is_refused_and_nothing_is_deleted(stored, keep):
    journal = (out := stored.copy()) / "optuna.journal"
    journal.unlink() if keep is None else journal.write_bytes(
        journal.read_bytes()[: int(keep * journal.stat().st_size)]
    )
    before = {file: file.read_bytes() for file in out.rglob("*.*") if file.is_file() and file.name != "study.yaml"}
    with pytest.raises(InputError, match="missing or cut short"):
        run_here(stored.study, out)
    assert {file: file.read_bytes() for file in before} == before


def test_a_torn_last_line_is_run_again(stored):
    journal = (out := stored.copy()) / "optuna.journal"
    journal.write_bytes(journal.read_bytes()[:-9])
    assert run_here(stored.study, out)["val"] == stored.summary["val"]


@pytest.mark.parametrize("key", ["op_code", "point", "solver", "msvr/2"])
def test_a_damaged_key_in_a_journal_without_checksums_is_named(stored, key):
    journal = (out := stored.copy()) / "optuna.journal"
    lines = [json.dumps({k: v for k, v in json.loads(line).items() if k != "crc"}) for line in journal.open()]
    journal.write_text("\n".join([*lines, ""]).replace(f'"{key}"', '"oops"'))
    with pytest.raises(InputError, match=r"optuna\.journal"):
        run_here(stored.study, out)


def test_zeroed_weights_are_noticed_and_a_good_model_stays(stored, capsys):
    out = stored.copy()
    model, weights = (out / "model.pt").read_bytes(), out / f"weights/trial-{stored.summary['best_trial']}.pt"
    values = next(iter(torch.load(weights).values())).numpy().tobytes()
    weights.write_bytes(zeroed := model.replace(values, bytes(len(values))))
    run_here(stored.study, out)
    assert "taken from model.pt" in capsys.readouterr().err
    assert (out / "model.pt").read_bytes() == weights.read_bytes() == model
    (out / "model.pt").write_bytes(zeroed)
    with pytest.raises(InputError, match=r"model\.pt in .* is damaged"):
        predict(out, stored.table)


def test_export_needs_only_the_journal(stored):
    out = stored.copy()
    (out / "trials.parquet").unlink()
    (out / "summary.json").write_text('{"form')
    assert export(out) == stored.config


RUN = {"data": TINY["data"], "solver": {"blocks_per_step": 4, "samples_per_block": 4}, "budget": {"samples": 4000}}


def test_train_leaves_a_users_own_run_yaml_and_takes_a_file_uri(tmp_path):
    text = write_yaml(tmp_path / "run.yaml", RUN).read_text()
    with pytest.raises(InputError, match=r"run\.yaml of your own"):
        train(tmp_path / "run.yaml", tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]
    with chdir(tmp_path):
        in_process("train", "run.yaml", "--out", (tmp_path / "out").as_uri())
    assert {file.name for file in tmp_path.iterdir()} == {"run.yaml", "out"}


def test_an_unfinished_run_goes_on_or_begins_again_but_is_never_replaced(tmp_path, monkeypatch, capsys):
    advance, expected = Training.advance, train(RUN, tmp_path / "calm")["val"]
    for damaged in (False, True):
        with monkeypatch.context() as patch:
            patch.setattr(Training, "advance", lambda run: advance(run) if run.done < 5 else stop())
            with pytest.raises(KeyboardInterrupt):
                train(RUN, out := tmp_path / str(damaged))
        with pytest.raises(InputError, match="an unfinished run of another config"):
            train(RUN | {"seed": 1}, out)
        if damaged:
            (out / "checkpoint.pt").write_bytes((out / "checkpoint.pt").read_bytes()[:-99])
        assert train(RUN, out)["val"] == expected
        assert ("begins again" if damaged else "going on from evaluation 5") in capsys.readouterr().err


def stop():
    raise KeyboardInterrupt


def test_a_lone_run_that_is_out_of_memory_takes_micro_batches(tmp_path, capsys):
    subject = Subject(None, tmp_path, problem={"fault": "large"}, search={"pack": 1})
    subject.run_here(more=2)
    subject.check()
    (config,) = export(subject.out)
    assert config["solver"].pop("micro_batch") == 2
    assert train(config, tmp_path / "run")["val"] == pytest.approx(subject.check().summary["val"])
    assert "it goes on with micro_batch 2" in capsys.readouterr().err


def test_a_quiet_pack_is_named_ever_more_rarely_and_then_is_overdue(monkeypatch):
    monkeypatch.setattr(clock, "monotonic", lambda: now)
    now, watch = 0, clock.Clock(minutes=5)
    watch.start(7)
    named = []
    for now in range(300):
        named += [seconds for _, seconds in watch.gone_quiet()]
        assert watch.overdue() == [], now
    assert named == [31, 63, 127, 255]
    now = 301
    assert watch.overdue() == [7]
