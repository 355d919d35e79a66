"""Takes a study's folder for its driver, before anything slow, so that `msvr status` and `msvr stop` find it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from ..errors import FolderLost, InputError
from . import locations
from .folder import Folder
from .live import KEYS, STATUS, Live, LocalLive, live_at, read_status, without_live_files

#: The file by which a study's folder is known.
MARKER = "study.yaml"


class StudyFolder(Folder):
    """A study's folder on a disk. A shared disk may not show its lock to other hosts, so the status counts too."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, MARKER)
        self._live = LocalLive(path)
        self._status_at_entry: dict[str, Any] | None = None

    def __enter__(self) -> Self:
        status = self._status_at_entry = read_status(self.path)
        runs_elsewhere = status and status["status"] == "running" and status["host"] != self._live.host
        if status and runs_elsewhere and (seconds := self._live.seconds_until_dead()) > 0:
            raise InputError(
                f"{self.location} is in use by another msvr command, on {status['host']}; "
                f"if that has died, try again in {seconds:.0f} s"
            )
        return super().__enter__()

    def check_contents(self, names: list[str]) -> None:
        super().check_contents(without_live_files(self.path, names))

    def check_held(self) -> None:
        """Also give way to another host that has posted since, as after a long stall or a start at the same time."""
        super().check_held()
        status = read_status(self.path)
        if status and status["host"] != self._live.host and not self._was_there_at_entry(status):
            raise FolderLost(f"another msvr command, on {status['host']}, has taken over {self.location}")

    def _was_there_at_entry(self, status: dict[str, Any]) -> bool:
        return self._status_at_entry is not None and status["updated"] == self._status_at_entry["updated"]


def open_folder(out: str | Path) -> Folder:
    """Return the folder of a study whose results go to this path or URI."""
    if (path := locations.local_path(out)) is not None:
        return StudyFolder(path)
    from .remote_folder import RemoteFolder  # it imports pyarrow

    return RemoteFolder(str(out), MARKER)


@contextmanager
def hold(out: str | Path) -> Iterator[tuple[Folder, Live]]:
    """Enter a study's folder, and post that a driver runs. If that posts no more, its status is taken back."""
    with open_folder(out) as folder:
        live, earlier_text, earlier = live_at(out), locations.read(out, STATUS), read_status(out)
        unknown: dict[str, Any] = dict.fromkeys(KEYS) | {"trials": {}, "running": []}
        with suppress(OSError):  # writing the record reports a disk or a store that fails
            live.dismiss(None)  # it was meant for an earlier driver
            live.post((earlier or unknown) | {"status": "running", "seconds_left": None})
        first = live.posted
        try:
            with live.heartbeat():
                yield folder, live
        finally:
            if live.posted is first:
                with suppress(OSError, FolderLost):
                    folder.check_held()
                    _restore_status(live, earlier_text, earlier)


def _restore_status(live: Live, text: bytes | None, status: dict[str, Any] | None) -> None:
    live.dismiss(None)
    if text is None:
        live.delete(STATUS)
    elif status and status["status"] == "running":  # written anew, it would pass for a heartbeat
        live.post(status | {"status": "died", "seconds_left": None})
    else:
        live.put(STATUS, text)
