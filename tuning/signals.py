"""Turns SIGINT, SIGTERM and SIGHUP into an orderly stop."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from .errors import Interrupted

#: A dropped connection sends SIGHUP, which is treated as SIGTERM.
CODES = {"SIGINT": 130, "SIGTERM": 143, "SIGHUP": 143}


class Signals:
    """A context in which a signal raises `Interrupted`.

    While `deferred`, a signal only sets `code`, the exit code that is due. A second SIGINT always raises.
    """

    def __init__(self) -> None:
        self.code: int | None = None
        self.deferred = False
        self._before: dict[int, Any] = {}

    def _install(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (getattr(signal, name) for name in CODES if hasattr(signal, name)):
            before = self._before.setdefault(number, signal.getsignal(number))
            if number != getattr(signal, "SIGHUP", None) or before != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        repeated = self.code is not None
        self.code = CODES[signal.Signals(number).name]
        if not self.deferred or (repeated and number == signal.SIGINT):
            raise Interrupted(self.code)

    def __enter__(self) -> Self:
        self._install()
        # Python drops an exception in a finaliser or a fork hook, with a traceback. `code` still ends the work.
        self._unraisable = sys.unraisablehook
        sys.unraisablehook = lambda lost: None if lost.exc_type is Interrupted else self._unraisable(lost)
        return self

    @contextmanager
    def defer(self) -> Iterator[None]:
        """Hold signals back during work that must not be cut. One that came meanwhile raises at its end."""
        self._install()  # a library may have set handlers of its own since
        self.deferred = True
        try:
            yield
        finally:
            self.deferred = False
        if self.code:
            raise Interrupted(self.code)

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        sys.unraisablehook = self._unraisable
        if self.code and isinstance(error, Exception):  # the signal also reached Ray, or a library caught ours
            raise Interrupted(self.code) from error
