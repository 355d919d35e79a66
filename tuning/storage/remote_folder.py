"""A folder of results at a URI. It is written on the local disk, and uploaded a whole file at a time."""

import hashlib
import os
import shutil
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import groupby
from pathlib import Path
from typing import Self

from filelock import FileLock
from pyarrow.fs import FileSelector, LocalFileSystem, copy_files

from ..console import say
from ..errors import InputError
from . import lease, locations
from .folder import Folder

#: A study goes on for so many seconds while its uploads fail.
PATIENCE = 600.0
#: The order of uploads. Whatever a file refers to is there before it; all others come at "". Only model.json
#: comes before its files, so that new weights are never read with an old one that has no digests.
ORDER = ("study.yaml", "weights", "optuna.journal", "model.json", "", "trials.parquet", "summary.json")


def _turn(name: str) -> int:
    top = name.partition("/")[0]
    return ORDER.index(top if top in ORDER else "")


class RemoteFolder(Folder):
    def __init__(self, uri: str, marker: str) -> None:
        self._system, self._root = locations.file_system(uri)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._stage = cache / "msvr" / "staging" / hashlib.sha256(locations.shown(uri).encode()).hexdigest()[:16]
        super().__init__(self._stage / "files", marker)
        self.location, self._lock = locations.shown(uri), FileLock(self._stage / "lock", timeout=0)
        self._changed: set[str] = set()
        self._removed: set[str] = set()
        self._failing_since: float | None = None

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            super().__enter__()
            undo.callback(super().__exit__)
            undo.callback(shutil.rmtree, self.path, ignore_errors=True)
            try:
                listing = FileSelector(self._root, allow_not_found=True)
                names = [entry.base_name for entry in self._system.get_file_info(listing)]
                self.check_contents([name for name in names if name != lease.NAME])
                self._lease = lease.Lease(self._system, self._root, self._owner(), self.location)
                self._lease.acquire()
                undo.callback(self._lease.release)
                shutil.rmtree(self.path)
                self.path.mkdir()
                copy_files(
                    self._root, str(self.path), source_filesystem=self._system, destination_filesystem=LocalFileSystem()
                )
                (self.path / lease.NAME).unlink()
            except OSError as error:
                raise InputError(f"cannot use {self.location}: {locations.shown(str(error))}") from None
            self._close = undo.pop_all()
        return self

    def _owner(self) -> str:
        """A name that belongs to the local lock, so a lease that bears it was left by a driver that has died."""
        file = self._stage / "owner"
        if not file.is_file() or not file.read_text():
            file.write_text(uuid.uuid4().hex)
        return f"{socket.gethostname()} {file.read_text()}"

    def check_contents(self, names: list[str]) -> None:
        if self._lock.is_locked:  # before that, these are what a killed driver left on the local disk
            super().check_contents(names)

    def __exit__(self, *error: object) -> None:
        with self._close:
            if error[0] is None:
                self._upload()

    def touch(self, name: str) -> None:
        self._changed.add(name)
        self._removed.discard(name)

    def remove(self, name: str) -> None:
        if (self.path / name).exists():
            super().remove(name)
            self._changed.discard(name)
            self._removed.add(name)

    def publish(self) -> None:
        try:
            self._upload()
        except OSError as error:
            if self._failing_since is None:
                self._failing_since = time.monotonic()
                say(f"cannot upload to {self.location}, and will try again: {locations.shown(str(error))}")
            if time.monotonic() - self._failing_since > PATIENCE:
                raise
        else:
            self._failing_since = None

    def _upload(self) -> None:
        if not self._changed and not self._removed:
            return
        self._lease.check()
        with ThreadPoolExecutor(8) as pool:
            for _, names in groupby(sorted(self._changed, key=_turn), _turn):
                list(pool.map(self._put, names))
            list(pool.map(self._delete, list(self._removed)))

    def _put(self, name: str) -> None:
        content = (self.path / name).read_bytes()
        with self._system.open_output_stream(f"{self._root}/{name}", compression=None) as stream:
            stream.write(content)
        self._changed.remove(name)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):  # it was never uploaded
            self._system.delete_file(f"{self._root}/{name}")
        self._removed.remove(name)
