"""A folder of results at a URI. It is written in a staging folder on the local disk, and uploaded a file at a time.

The staging folder is deleted only once all of it is uploaded. Otherwise the next start on this machine goes on from it.
"""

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
from ..errors import InputError, StudyError
from . import lease, live, locations
from .folder import Folder

#: A study goes on for so many seconds while its uploads fail.
PATIENCE = 600.0
#: The seconds between the tries of an upload that nothing can go on without, such as the last.
RETRY_PAUSES = (1, 2, 4, 8, 15)
JOURNAL = "optuna.journal"
#: The order of uploads. Whatever a file refers to is there before it; all others come at "". Only model.json
#: comes before its files, so that new weights are never read with an old one that has no digests.
ORDER = ("study.yaml", "weights", JOURNAL, "model.json", "", "trials.parquet", "summary.json")


def _place_in_order(name: str) -> int:
    top = name.partition("/")[0]
    return ORDER.index(top if top in ORDER else "")


def _files_in(folder: Path) -> list[str]:
    return [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]


class RemoteFolder(Folder):
    """Entering takes the lease and downloads the folder. `path` is the staging folder."""

    def __init__(self, uri: str, marker: str) -> None:
        self._uri = uri
        self._system, self._root = locations.file_system(uri)
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        key = hashlib.sha256(os.fsencode(locations.shown(uri))).hexdigest()[:16]
        self._home = cache / "msvr" / "staging" / key
        super().__init__(self._home / "files", marker)
        self.location, self._lock = locations.shown(uri), FileLock(self._home / "lock", timeout=0)
        self._changed: set[str] = set()
        self._removed: set[str] = set()
        self._failing_since: float | None = None

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            try:
                self._home.mkdir(parents=True, exist_ok=True)
                self._take_lock()
                undo.callback(self._lock.release)
                listing = self._system.get_file_info(FileSelector(self._root, allow_not_found=True))
                names = [entry.base_name for entry in listing if entry.base_name != lease.NAME]
                self.check_contents(live.without_live_files(self._uri, names))
                self._lease = lease.Lease(self._system, self._root, self._owner(), self.location)
                self._lease.acquire()
                undo.callback(self._lease.release)
                self._stage(self._download())
            except OSError as error:
                raise InputError(f"cannot use {self.location}: {locations.shown(str(error))}") from None
            self._release = undo.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._release:
            try:
                if error is None:
                    self.flush()
            finally:
                if self._changed:
                    say(f"what could not be uploaded to {self.location} is kept in {self.path}")
                else:
                    shutil.rmtree(self.path, ignore_errors=True)

    def _owner(self) -> str:
        """Return the name for the lease. It belongs to the local lock, so a lease that bears it has no live driver."""
        file = self._home / "owner"
        if not file.is_file() or not file.read_text():
            file.write_text(uuid.uuid4().hex)
        return f"{socket.gethostname()} {file.read_text()}"

    def _download(self) -> Path:
        """Copy the store's files to a folder beside the staging folder, and return that."""
        copy = self._home / "download"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        copy_files(self._root, str(copy), source_filesystem=self._system, destination_filesystem=LocalFileSystem())
        for file in list(copy.iterdir()):
            if file.name == lease.NAME or live.is_live_file(file.name):
                file.unlink()
        return copy

    def _stage(self, download: Path) -> None:
        """Make the download the staging folder, without losing any work that an earlier start could not upload."""
        ours, stored = self.read(JOURNAL) or b"", locations.read(download, JOURNAL) or b""
        if stored.startswith(ours):  # the store has all of it
            if self.path.exists():
                shutil.rmtree(self.path)
            download.rename(self.path)
        elif ours.startswith(stored) and (download / self._marker).exists():
            say(f"going on from results on this machine that had not reached {self.location}")
            self._merge(download)
        else:
            aside = self.path.rename(self._home / f"not-uploaded-{uuid.uuid4().hex[:8]}")
            say(f"note: {self.location} has changed since results on this machine failed to reach it; see {aside}")
            download.rename(self.path)

    def _merge(self, download: Path) -> None:
        """Mark the staged files that the store lacks for upload, and add those that only the store has."""
        staged = _files_in(self.path)
        for name in staged:
            if self.read(name) != locations.read(download, name) and not live.is_live_file(name):
                self.touch(name)
        for name in set(_files_in(download)).difference(staged):
            (download / name).rename(self._prepare(name))
        shutil.rmtree(download)

    def mark(self) -> None:
        """What another process wrote here would never be uploaded."""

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
            if time.monotonic() - self._first_failure(error) > PATIENCE:
                raise self._giving_up(error) from error

    def flush(self) -> None:
        for pause in (*RETRY_PAUSES, None):
            try:
                self._upload()
                return
            except OSError as error:
                if time.monotonic() - self._first_failure(error) > PATIENCE or pause is None:
                    raise self._giving_up(error) from error
            time.sleep(pause)

    def _first_failure(self, error: OSError) -> float:
        """Return since when uploads have failed. If this failure is the first, tell the user."""
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            say(f"cannot upload to {self.location}, and will try again: {locations.shown(str(error))}")
        return self._failing_since

    def _giving_up(self, error: OSError) -> StudyError:
        return StudyError(
            f"cannot upload to {self.location}: {locations.shown(str(error))}. "
            "Mend that, and run the same command again on this machine, which has the work so far"
        )

    def _upload(self) -> None:
        if not self._changed and not self._removed:
            return
        self._lease.check()
        with ThreadPoolExecutor(8) as pool:
            for _, names in groupby(sorted(self._changed, key=_place_in_order), _place_in_order):
                list(pool.map(self._put, names))
            list(pool.map(self._delete, list(self._removed)))
        self._failing_since = None

    def _put(self, name: str) -> None:
        content = (self.path / name).read_bytes()
        with self._system.open_output_stream(f"{self._root}/{name}", compression=None) as stream:
            stream.write(content)
        self._changed.remove(name)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):  # it was never uploaded
            self._system.delete_file(f"{self._root}/{name}")
        self._removed.remove(name)
