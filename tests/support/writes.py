"""Kills `train` or `tune` at one of its writes, or fills the disk there, and checks the model that is left."""

import errno
import io
import os
import re
import shutil
import signal
import sys
import traceback
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import yaml

from msvr.tuning import InputError, predict, train
from msvr.tuning.commands.tune import run_here
from msvr.tuning.errors import StudyError
from msvr.tuning.training.stored_model import read_card

RELEASED = Path(__file__).parents[1] / "released/format-1"
FAULTS = ("a kill", "a full disk")
OUTCOMES = ("the old model", "the new model", "a refusal", "wrong")


def _table(folder):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
    rows.assign(y=(rows.a + rows.b > rows.c.abs()).astype(int)).to_csv(folder / "rows.csv", index=False)
    return {"data": {"path": folder / "rows.csv", "labels": "y"}, "model": "linear"}


def _new_run(folder):
    config = _table(folder) | {"budget": {"samples": 800, "evaluations": 2}}
    (folder / "start").mkdir()
    return lambda out: train(config, out), folder / "rows.csv"


def _run_of_format_1(folder):
    shutil.copytree(RELEASED / "train", folder / "start")
    config = yaml.safe_load((folder / "start/run.yaml").read_text().replace("/project", str(RELEASED)))
    return lambda out: train(config, out), RELEASED / "new.csv"


def _study_with_a_new_winner(folder):
    study = _table(folder) | {"methods": "sox", "objective": "auc", "space": {"samples_per_block": 32}}
    study["search"] = {"pack": 1, "pruner": "none", "start": [{"lr": 1e-4}, {"lr": 0.05}]}
    study["space"]["lr"] = {"low": 1e-4, "high": 0.1, "log": True}
    budget = {"samples": 2000, "evaluations": 1}
    run_here(study | {"budget": budget | {"trials": 1}}, folder / "start")
    return lambda out: run_here(study | {"budget": budget | {"trials": 2}}, out), folder / "rows.csv"


COMMANDS = {"train": _new_run, "train on format 1": _run_of_format_1, "tune": _study_with_a_new_winner}


@contextmanager
def _watching(out, notice):
    """Calls `notice` before each step that changes the folder: a file's content, its renaming, its removal."""
    fsync, replace, unlink = os.fsync, os.replace, os.unlink

    def before(step, path):
        is_status = "status.json" in Path(path).name  # it is no part of the record, and is posted by the clock
        if Path(path).is_relative_to(out) and Path(path).exists() and not is_status:
            notice(step, re.sub(r"^\.|\.\w+\.partial$", "", Path(path).name))

    with (
        patch("os.fsync", lambda file: (before("write", Path(f"/proc/self/fd/{file}").readlink()), fsync(file))),
        patch("os.replace", lambda source, target: (before("rename", source), replace(source, target))),
        patch("os.unlink", lambda path, **more: (before("remove", path), unlink(path, **more))),
        patch("msvr.tuning.search.recorder.INTERVAL", 1e9),  # so that every run makes the same writes
    ):
        yield


class Target:
    """A command, the folder that it starts from, and its `writes` as (step, file)."""

    def __init__(self, folder, command):
        self.start, self.out, self.writes = folder / "start", folder / "out", []
        with redirect_stderr(io.StringIO()):
            self.command, self.rows = COMMANDS[command](folder)
            self.old = self._model(self.start)
            with _watching(shutil.copytree(self.start, self.out), lambda *write: self.writes.append(write)):
                self.command(self.out)
            self.new = self._model(self.out)
        assert self.new not in (None, self.old)

    def _model(self, folder):
        """What the folder says that its model is, and the scores that it gives. None for a refusal."""
        try:
            card, scores = read_card(folder), predict(folder, self.rows).to_dict("list")
        except InputError:
            return None
        return card["config"].get("solver"), card["format"] > 1, scores

    def _run_with_fault(self, number, fault):
        seen = []

        def notice(step, name):
            seen.append(name)
            if len(seen) > number and fault == "a kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if len(seen) > number and (step == "write" or len(seen) == number + 1):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        try:
            with _watching(self.out, notice):
                self.command(self.out)
        except (StudyError, InputError) as error:
            return 3 if "No space left" in str(error) else 1
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        return 1

    def hit(self, number, fault):
        """Returns which of OUTCOMES the fault has left."""
        shutil.rmtree(self.out)
        shutil.copytree(self.start, self.out)
        with redirect_stderr(io.StringIO()):
            if not (child := os.fork()):
                os._exit(self._run_with_fault(number, fault))
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert code == (-signal.SIGKILL if fault == "a kill" else 3)
            left = self._model(self.out)
            assert left in (None, self.old, self.new)
            self.command(self.out)
            assert self._model(self.out) == self.new
        assert (self.out / "outputs.parquet").exists()
        assert not [*self.out.rglob("*.partial"), *self.out.glob("checkpoint.pt")]
        return "a refusal" if left is None else "the old model" if left == self.old else "the new model"
