"""What passes between a running study and other processes: its status goes out, and requests to stop come in.

These files are no part of the record. This imports nothing slow for a local folder, so `msvr status` answers at once.
"""

import os
import re
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from . import locations
from .folder import LOCK, replace_file

STATUS = "status.json"
#: In a folder that several hosts share: the seconds between a driver's heartbeats, and until it counts as dead.
BEAT, TERM = 10.0, 60.0


def _request_name(trial: int | None) -> str:
    return ".stop" if trial is None else f".stop-{trial}"


class Live(ABC):
    #: The seconds between two looks of the driver.
    interval: float

    @abstractmethod
    def put(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def _delete(self, name: str) -> None: ...

    @abstractmethod
    def _names(self) -> list[str]: ...

    @abstractmethod
    def has_driver(self, host: str | None) -> bool:
        """Whether one is alive. `host` is where the last one ran, if that is known."""

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """For the driver, if `has_driver` needs more than its hold on the folder."""
        yield

    def request_stop(self, trial: int | None) -> None:
        """Of a trial, or with None of the study."""
        self.put(_request_name(trial), b"")

    def stop_requests(self) -> list[int | None]:
        found = (re.fullmatch(r"\.stop(?:-(\d+))?", name) for name in self._names())
        return [int(each[1]) if each[1] else None for each in found if each]

    def dismiss(self, trial: int | None) -> None:
        with suppress(FileNotFoundError):
            self._delete(_request_name(trial))


class LocalLive(Live):
    interval = 0.5

    def __init__(self, path: Path) -> None:
        self._path = path

    def put(self, name: str, content: bytes) -> None:
        replace_file(self._path / name, content)

    def _delete(self, name: str) -> None:
        (self._path / name).unlink()

    def _names(self) -> list[str]:
        return [entry.name for entry in self._path.iterdir()]

    def has_driver(self, host: str | None) -> bool:
        """The lock tells at once. Not every shared disk shows it to other hosts, so there the heartbeat counts too."""
        try:
            with FileLock(self._path / LOCK, timeout=0.1):
                if host in (None, socket.gethostname()):
                    return False
        except Timeout:
            return True
        except OSError:  # this user may not write there
            pass
        return (self._path / STATUS).exists() and time.time() - (self._path / STATUS).stat().st_mtime < TERM

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(BEAT):
                with suppress(OSError):
                    os.utime(self._path / STATUS)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            ended.set()


class RemoteLive(Live):
    interval = 3.0

    def __init__(self, uri: str) -> None:
        self._system, self._root = locations.file_system(uri)

    def put(self, name: str, content: bytes) -> None:
        with self._system.open_output_stream(f"{self._root}/{name}") as stream:
            stream.write(content)

    def _delete(self, name: str) -> None:
        self._system.delete_file(f"{self._root}/{name}")

    def _names(self) -> list[str]:
        from pyarrow.fs import FileSelector

        return [entry.base_name for entry in self._system.get_file_info(FileSelector(self._root))]

    def has_driver(self, host: str | None) -> bool:
        from .lease import Lease

        return Lease(self._system, self._root, owner="", location="").is_held()


def live_at(location: str | Path) -> Live:
    path = locations.local_path(location)
    return RemoteLive(str(location)) if path is None else LocalLive(path)
