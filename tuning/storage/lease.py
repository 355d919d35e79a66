"""Says which driver may write to a folder at a URI. Object stores have no locks."""

import json
import socket
import threading
import time
from contextlib import suppress

from pyarrow.fs import FileSystem

from ..errors import FolderLost, InputError
from .locations import read_object

NAME = ".lease"
#: Seconds between heartbeats, and after the last one until another driver may take over.
BEAT, TERM = 10.0, 60.0


class Lease:
    """A file in the store that names the driver, which renews it all the time.

    `owner` must be a name that no other living process uses. A lease in that name is taken over at once.
    """

    def __init__(self, system: FileSystem, root: str, owner: str, location: str) -> None:
        self._system, self._path, self._owner, self._location = system, f"{root}/{NAME}", owner, location
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def _rival(self) -> tuple[str, float] | None:
        """Return the host and the last heartbeat of another driver that holds the lease, if one does."""
        try:
            held = json.loads(read_object(self._system, self._path))
            return None if held["owner"] == self._owner else (held["host"], float(held["beat"]))
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):  # garbled, so it may be anyone's: it runs out as any other does
            written = self._system.get_file_info(self._path).mtime
            return "an unknown host", written.timestamp() if written else time.time()

    def is_held(self) -> bool:
        """Tell whether another driver holds the lease, and has renewed it within the term."""
        return (rival := self._rival()) is not None and rival[1] + TERM > time.time()

    def _renew(self) -> None:
        held = json.dumps({"owner": self._owner, "host": socket.gethostname(), "beat": time.time()})
        with self._system.open_output_stream(self._path) as stream:
            stream.write(held.encode())

    def acquire(self) -> None:
        if (rival := self._rival()) and (left := rival[1] + TERM - time.time()) > 0:
            raise InputError(
                f"{self._location} is in use by another msvr command, on {rival[0]}; "
                f"if that has died, try again in {left:.0f} s"
            )
        self._renew()
        self._heart.start()

    def check(self) -> None:
        """Raise if another driver has the lease, as after a long stall or a start at the same time."""
        if rival := self._rival():
            raise FolderLost(f"another msvr command, on {rival[0]}, has taken over {self._location}")

    def _beat(self) -> None:
        while not self._released.wait(BEAT):
            with suppress(OSError):  # the next upload reports a store that is out of reach
                if self._rival():
                    return
                self._renew()

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError):  # then it runs out
            if not self._rival():
                self._system.delete_file(self._path)
