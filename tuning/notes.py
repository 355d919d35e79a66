"""Notes tell the user of a choice that was made for them, or of a doubt. A command has one log of them.

A command collects its notes while it checks its input, and prints them once that has passed. Its record keeps them.
Where no log is open, as in a worker, a note is dropped: the driver has met the same cause already.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .console import say


class NoteLog:
    """The notes of one command, each once, in the order in which they came."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._prints = False

    def add(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            if self._prints:
                say(f"note: {text}")

    def start_printing(self) -> None:
        """Print the notes so far, and from now on each new one as it comes."""
        self._prints = True
        for text in self.notes:
            say(f"note: {text}")


_open_log: ContextVar[NoteLog | None] = ContextVar("open_log", default=None)


@contextmanager
def note_log() -> Iterator[NoteLog]:
    """Open a new log, which gets all notes until the context ends."""
    log = NoteLog()
    token = _open_log.set(log)
    try:
        yield log
    finally:
        _open_log.reset(token)


def logged() -> list[str]:
    """Return the notes in the log that is open."""
    log = _open_log.get()
    return log.notes if log else []


def note(text: str) -> None:
    """Add a note to the log that is open."""
    if (log := _open_log.get()) is not None:
        log.add(text)


def note_or_say(text: str) -> None:
    """Add a note whose cause the driver cannot have met. Where no log is open, print it."""
    if _open_log.get() is None:
        say(f"note: {text}")
    note(text)
