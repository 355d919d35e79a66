"""Processes that load the items of a user's dataset, as a `DataLoader`'s workers do.

They are not forked: each calls the user's function for itself, so no two share an open file.
"""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from msvr.algorithms.own import names
from msvr.algorithms.own.folders import folders

#: A loader ends after so many seconds without work, and is started again when it is needed.
IDLE_SECONDS = 60
#: In a loader: its copy of what is loaded from.
_held: list[Any] = []


class Loaders:
    """`count` processes, each with a copy of `items`. `code` has the user's functions that no import can reach."""

    def __init__(self, count: int, items: Any, code: dict[str, Any]) -> None:
        from loky import ProcessPoolExecutor  # unlike Python's own, it needs no `if __name__ == "__main__"`

        self.count, given = count, (items, code, folders.installed, os.getpid())
        self._pool = ProcessPoolExecutor(
            count, timeout=IDLE_SECONDS, initializer=_begin, initargs=given, env={"OMP_NUM_THREADS": "1"}
        )

    def map(self, work: Callable[[Any, Any], Any], pieces: Iterable[Any]) -> Iterator[Any]:
        """Yield `work(items, piece)` for each piece, in their order."""
        return iter(self._pool.map(partial(_work_on, work), pieces))


def _begin(items: Any, code: dict[str, Any], installed: Path | None, parent: int) -> None:
    """Set up a loader's process."""
    _held.append(items)
    names.registered.update(code)
    folders.installed = installed
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """End this loader when its parent has gone. Ray kills a worker, which leaves it no time to end its loaders."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def _work_on(work: Callable[[Any, Any], Any], piece: Any) -> Any:
    return work(_held[0], piece)
