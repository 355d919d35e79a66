"""Cuts a stored file short or flips a byte of it, and checks that the study ends right or refuses."""

import shutil
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pandas as pd
from faults import open_every_file

from msvr.tuning import InputError, export, load, predict
from msvr.tuning.commands.tune import run_here

FILES = (
    *("study.yaml", "optuna.journal", "trials.parquet", "steps.parquet", "summary.json", "best.yaml"),
    *("model.pt", "model.json", "report.html", "weights/*", "checkpoints/*", "tensorboard/*/*"),
)
#: Only these cannot be made again.
SOURCES = ("study.yaml", "optuna.journal")


class Stop(BaseException):
    pass


class Stored:
    """A small study on a table, finished, and also as it was half way."""

    def __init__(self, folder):
        self.folder, self.table = folder, folder / "rows.csv"
        rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
        rows.assign(y=(rows.a + rows.b > rows.c.abs()).astype(int)).to_csv(self.table, index=False)
        self.study = {
            "data": {"path": self.table, "labels": "y"},
            "model": "linear",
            "methods": "sox",
            "space": {"lr": [0.003, 0.03], "samples_per_block": 32},
            "search": {"sampler": "grid", "pack": 1},
            "budget": {"samples": 800, "evaluations": 4},
        }
        self.summary = run_here(self.study, folder / "finished")
        self.steps, self.scores = self._steps(folder / "finished"), predict(folder / "finished", self.table)
        self.config = export(folder / "finished")

        def stop(event):
            if (event["trial"], event.get("evaluation")) == (2, 3):
                raise Stop

        with (
            patch("msvr.tuning.training.worker.CHECKPOINT_SECONDS", -1),
            patch("msvr.tuning.training.worker.CHECKPOINT_RATE", 1e30),
            suppress(Stop),
        ):
            run_here(self.study, folder / "unfinished", callbacks=[stop])

    @staticmethod
    def _steps(out):
        return load(out).steps[["trial", "step", "value", "train_objective"]].to_dict("records")

    def copy(self, name="finished"):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return shutil.copytree(self.folder / name, self.folder / "out")

    def hit(self, pattern, how, random):
        """Returns "refused" or "mended"."""
        out = self.copy("unfinished" if pattern.startswith("checkpoints") else "finished")
        file = random.choice(sorted(out.glob(pattern)))
        content, place = bytearray(file.read_bytes()), random.randrange(file.stat().st_size)
        content[place] ^= 1 << random.randrange(8)
        file.write_bytes(content[:place] if how == "cut" else content)
        if not pattern.startswith("checkpoints"):
            with suppress(InputError):
                pd.testing.assert_frame_equal(predict(out, self.table), self.scores)
        before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.name != "study.yaml"}
        try:
            summary = run_here(self.study, out)
        except InputError:
            assert pattern in SOURCES
            assert {path: path.read_bytes() for path in before} == before
            return "refused"
        assert summary | {"seconds": 0} == self.summary | {"seconds": 0}
        assert (self._steps(out), export(out)) == (self.steps, self.config)
        pd.testing.assert_frame_equal(predict(out, self.table), self.scores)
        open_every_file(out)
        return "mended"
