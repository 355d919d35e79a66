"""What passes between a running study and other processes: its status goes out, and requests to stop come in.

These files are no part of the record. This imports nothing slow for a local folder, so `msvr status` answers at once.
"""

import json
import os
import re
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from . import locations
from .folder import LOCK, partial_beside

STATUS = "status.json"
#: The keys of a status. docs/steering.md explains them.
KEYS = ("status", "host", "metric", "mode", "trials", "planned", "running", "best", "seconds_left", "updated")
#: In a folder that several hosts share: the seconds between a driver's heartbeats, and until it counts as dead.
BEAT, TERM = 10.0, 60.0
#: The name of an empty file that asks to stop the study, or the trial with this number.
_REQUEST = re.compile(r"\.stop(?:-(\d+))?")


def _request_name(trial: int | None) -> str:
    return ".stop" if trial is None else f".stop-{trial}"


def read_status(location: str | Path) -> dict[str, Any] | None:
    """Return the status that a driver has last posted, or None if there is none that can be read."""
    with suppress(json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        content = json.loads(locations.read(location, STATUS) or b"")
        return {key: content[key] for key in KEYS}
    return None


def is_live_file(name: str) -> bool:
    return name == STATUS or _REQUEST.fullmatch(name) is not None


def without_live_files(location: str | Path, names: list[str]) -> list[str]:
    """Return a folder's entries without the status and the requests. A status.json of the user's own stays in."""
    if STATUS in names and read_status(location) is None:
        return names
    return [name for name in names if not is_live_file(name)]


class Live(ABC):
    """The status and the requests in one study's folder."""

    #: The seconds between two looks of the driver.
    interval: float

    def __init__(self) -> None:
        self.host = socket.gethostname()
        #: The status that this process has last posted.
        self.posted: dict[str, Any] | None = None

    @abstractmethod
    def put(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def _names(self) -> list[str]: ...

    @abstractmethod
    def has_driver(self, host: str | None) -> bool:
        """Tell whether a driver of the study is alive. `host` is where the last one ran, if that is known."""

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Show other hosts that the driver is alive, where its hold on the folder does not."""
        yield

    def post(self, status: Mapping[str, Any]) -> None:
        """Replace the status, and add to it this host's name and the time."""
        content = {**status, "host": self.host, "updated": time.time()}
        self.put(STATUS, (json.dumps(content, indent=2) + "\n").encode())
        self.posted = content

    def request_stop(self, trial: int | None) -> None:
        """Ask the driver to stop a trial, or with None the whole study."""
        self.put(_request_name(trial), b"")

    def stop_requests(self) -> list[int | None]:
        """Return the trials that are asked to stop. None among them stands for the whole study."""
        matches = filter(None, map(_REQUEST.fullmatch, self._names()))
        return [int(match[1]) if match[1] else None for match in matches]

    def dismiss(self, trial: int | None) -> None:
        """Remove a request, if it is there."""
        with suppress(FileNotFoundError):
            self.delete(_request_name(trial))


class LocalLive(Live):
    interval = 0.5

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    def put(self, name: str, content: bytes) -> None:
        with partial_beside(self._path / name) as partial:
            partial.write_bytes(content)
            partial.replace(self._path / name)

    def delete(self, name: str) -> None:
        (self._path / name).unlink()

    def _names(self) -> list[str]:
        return [entry.name for entry in self._path.iterdir()]

    def has_driver(self, host: str | None) -> bool:
        """Try the lock. Not every shared disk shows it to other hosts, so for those the heartbeat counts too."""
        try:
            with FileLock(self._path / LOCK, timeout=0.1):
                if host in (None, self.host):
                    return False
        except Timeout:
            return True
        except OSError:  # this user may not write there
            pass
        return self.seconds_until_dead() > 0

    def seconds_until_dead(self) -> float:
        """Return for how much longer the latest heartbeat counts."""
        status = self._path / STATUS
        return status.stat().st_mtime + TERM - time.time() if status.exists() else 0.0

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
        super().__init__()
        self._system, self._root = locations.file_system(uri)

    def put(self, name: str, content: bytes) -> None:
        with self._system.open_output_stream(f"{self._root}/{name}") as stream:
            stream.write(content)

    def delete(self, name: str) -> None:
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
