"""An object store that refuses writes from a chosen one on, and a study that must lose nothing to it."""

import io
import os
import shutil
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from unittest.mock import patch

from commands import TINY
from faults import open_every_file
from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem

from msvr.tuning import InputError, StudyError, status
from msvr.tuning.commands.tune import run_here
from msvr.tuning.record.files import read_summary, read_table

URI = "store://bucket/study"
STUDY = TINY | {
    "methods": "sox",
    "budget": {"trials": 3, "samples": 400, "evaluations": 1},
    "search": {"pack": 1, "pruner": "none"},
}


class Store(FSSpecHandler):
    """A local folder in the place of a store. `writes` names every file that it was asked to write or delete."""

    def __init__(self, folder):
        super().__init__(LocalFileSystem(auto_mkdir=True))
        self.folder, self.writes, self.refuses = folder, [], lambda name: False

    def _admit(self, path):
        self.writes.append(name := Path(path).name)
        if self.refuses(name):
            raise OSError("the quota is used up")

    def open_output_stream(self, path, metadata):
        self._admit(path)
        return super().open_output_stream(path, metadata)

    def delete_file(self, path):
        self._admit(path)
        super().delete_file(path)

    def refuse_from(self, number):
        self.writes.clear()
        self.refuses = lambda name: len(self.writes) > number

    def mend(self):
        self.refuses = lambda name: False


@contextmanager
def store_in(folder):
    """Make `URI` lead to a `Store`. Each record is uploaded at once, and a failed upload is not waited for."""
    store = Store(folder / "store")
    with (
        patch("msvr.tuning.storage.locations.file_system", lambda uri: (PyFileSystem(store), str(store.folder))),
        patch("msvr.tuning.storage.remote_folder.RETRY_PAUSES", (0,)),
        patch("msvr.tuning.storage.live.RemoteLive.interval", 0),
        patch("msvr.tuning.search.recorder.Recorder.update", lambda recorder: recorder.write("running")),
        patch.dict(os.environ, XDG_CACHE_HOME=str(folder / "cache")),
    ):
        yield store


def run_until_refused(study=STUDY):
    """Return the values of the trials that ended, and all that the command said, with its error."""
    ended = {}

    def hear(event):
        if event["event"] == "trial_end":
            ended[event["trial"]] = event["value"]

    with redirect_stderr(io.StringIO()) as said:
        try:
            run_here(study, URI, callbacks=[hear])
        except (StudyError, InputError) as error:
            said.write(f"error: {error}\n")
    return ended, said.getvalue()


def stored_values():
    return {row["trial"]: row["value"] for row in read_table(URI, "trials.parquet", {}).to_pylist()}


def hit(folder, number):
    """Refuse every write from this one on, then run the same command again. Return how the first one ended."""
    for name in ("store", "cache"):
        shutil.rmtree(folder / name, ignore_errors=True)
    with store_in(folder) as store:
        store.refuse_from(number)
        before, said = run_until_refused()
        if failed := "error: " in said:
            assert "the quota is used up" in said.splitlines()[-1]
            assert not before or status(URI)["status"] != "finished"
            assert not before or Path(said.partition("is kept in ")[2].splitlines()[0], "optuna.journal").exists()
        else:
            assert stored_values() == before
            assert (store.folder / "report.html").exists()
        store.mend()
        after, said = run_until_refused()
        assert "error: " not in said
        assert not before.keys() & after.keys(), "a finished trial ran again"
        assert stored_values() == before | after
        assert len(before | after) == STUDY["budget"]["trials"]
        assert read_summary(URI)["status"] == status(URI)["status"] == "finished"
    open_every_file(store.folder)
    assert len(list(store.folder.glob("weights/*"))) == 1
    assert not list(folder.glob("cache/**/*.journal"))
    if not failed:
        return "it had uploaded all"
    return "it kept its trials" if before else "it ran no trial"


def count_writes(folder):
    with store_in(folder) as store:
        run_until_refused()
    return len(store.writes)
