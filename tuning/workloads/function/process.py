"""A worker's handle on the process of one trial, and on the fork server that starts it."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import wait
from multiprocessing.reduction import send_handle
from pathlib import Path

import psutil

from . import fork_server
from .launch import Exited, Launch, Report, Returned, Started
from .reading import COLOUR, Numbers
from .trial_folder import LOG

#: An error quotes so many characters from the end of the log.
QUOTED = 500
#: The log is read so many bytes at a time. Of a longer line, only the end counts.
CHUNK = 2**20


def with_end_of_log(error: str, log: Path, start: int = 0, end: int | None = None) -> str:
    """Add to an error, on the same line, the last of what a log has between these places."""
    try:
        with log.open("rb") as file:
            end = file.seek(0, os.SEEK_END) if end is None else end
            start = file.seek(max(start, end - 4 * QUOTED))
            text = COLOUR.sub("", file.read(max(0, end - start)).decode(errors="replace"))
    except OSError:
        return error
    quote = " | ".join(" ".join(line.split()) for line in text.splitlines() if line.strip())[-QUOTED:]
    return f"{error}; its log ends: {quote}" if quote else error


def _cpu_seconds_below(server: int) -> float:
    """Return the processor time of all processes that a server has started, whether they have ended or not."""
    seconds = 0.0
    with suppress(psutil.Error):
        for process in psutil.Process(server).children(recursive=True):
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
        seconds += sum(psutil.Process(server).cpu_times()[2:4])
    return seconds


class ForkServer:
    """A running fork server. It ends when this object or its process does, and then removes `scratch`."""

    def __init__(self, libraries: tuple[str, ...]) -> None:
        self.key, self.scratch = (os.getpid(), libraries), Path(tempfile.mkdtemp(prefix="msvr-trials-"))
        self.control, theirs = Pipe()
        program = [sys.executable, "-P", "-u", "-m", fork_server.__name__]
        with theirs:
            subprocess.run(
                [*program, str(theirs.fileno()), self.scratch, *libraries],
                pass_fds=[theirs.fileno()],
                process_group=0,  # a Ctrl-C is for the driver, which ends trials in order
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                check=True,
            )

    @classmethod
    def take(cls, libraries: tuple[str, ...]) -> "ForkServer":
        """Return a server that has these libraries and no trial."""
        idle = _idle[os.getpid(), libraries]
        while idle:
            if not (server := idle.pop()).control.poll():  # otherwise it has died
                return server
        return cls(libraries)

    def give_back(self) -> None:
        _idle[self.key].append(self)


_idle: dict[tuple[int, tuple[str, ...]], list[ForkServer]] = defaultdict(list)


class TrialProcess:
    """Starts a trial, and follows its reports and its log."""

    def __init__(self, server: ForkServer, launch: Launch, read_line: Callable[[str], Numbers | None] | None) -> None:
        """A command's reports are what `read_line` finds in its output. A function sends its own."""
        self._control, self._read_line, self._log = server.control, read_line, launch.folder / LOG
        self._channel, theirs = Pipe()
        with theirs, suppress(OSError):  # `poll` notices a server that has died
            self._control.send(launch)
            send_handle(self._control, theirs.fileno(), 0)
        #: When it began, by `time.monotonic`. The server's own start is not its time.
        self.began: float | None = None
        self.returned: Returned | None = None
        self.exited: Exited | None = None
        self.is_ending = self._is_waiting = False
        self._reports: deque[Report] = deque()
        self._start = self._parsed = self._copied = 0
        self._line, self._last_report = b"", 0.0
        self._server, self._cpu_seconds = 0, 0.0

    @property
    def is_over(self) -> bool:
        """Whether it has exited, and all its reports have been taken."""
        return self.exited is not None and not self._reports and self._channel.closed and not self._has_unread_lines()

    def poll(self, seconds: float) -> Report | None:
        """Return the next report, or None if there is none within about so many seconds."""
        if not self._reports:
            self._parse_output()
        if not self._reports:
            sources = [
                each for each in (self._channel, None if self.exited else self._control) if each and not each.closed
            ]
            ready = wait(sources, min(seconds, 0.02) if self._read_line else seconds) if sources else []
            if self._control in ready:
                self._hear_server()
            elif ready:
                self._hear_function()
        return self._reports.popleft() if self._reports else None

    def _hear_server(self) -> None:
        try:
            message = self._control.recv()
        except (EOFError, OSError):
            message = Exited(-9)
        if isinstance(message, Started):
            self.began = self._last_report = time.monotonic()
            self._start = self._parsed = self._copied = message.offset
            self._server, self._cpu_seconds = message.server, message.cpu_seconds_before
            return
        self.exited = message
        while not self._channel.closed and self._channel.poll():
            self._hear_function()
        self._channel.close()

    def _hear_function(self) -> None:
        try:
            message = self._channel.recv()
        except (EOFError, OSError):
            self._channel.close()
            return
        if isinstance(message, Report):
            self._reports.append(message)
            self._is_waiting = True
        else:
            self.returned = message
            self._ask(fork_server.AWAIT)

    def _read(self, start: int, size: int) -> bytes:
        with suppress(OSError), self._log.open("rb") as log:
            return os.pread(log.fileno(), size, start) if self.began else b""
        return b""

    def _has_unread_lines(self) -> bool:
        return self._read_line is not None and bool(self._line or self._read(self._parsed, 1))

    def _parse_output(self) -> None:
        if not self._read_line:
            return
        has_exited, chunk = self.exited is not None, self._read(self._parsed, CHUNK)
        self._parsed += len(chunk)
        *lines, rest = (self._line + (chunk or b"\n" * has_exited)).split(b"\n")
        self._line = rest[-CHUNK:]
        results = [numbers for line in lines if (numbers := self._read_line(line.decode(errors="replace")))]
        worked = max(self._cpu_seconds, _cpu_seconds_below(self._server)) if results else 0.0
        for numbers in results:
            before, self._last_report = self._last_report, time.monotonic()
            self._reports.append(Report(numbers, self._last_report - before, worked - self._cpu_seconds))
            self._cpu_seconds = worked

    def go_on(self, save_after: float) -> None:
        """Let a function that waits at a report go on."""
        if self._is_waiting and not self._channel.closed:
            self._is_waiting = False
            with suppress(OSError):
                self._channel.send(save_after)

    def end(self) -> None:
        """End it, after a chance to clean up. It makes no more reports."""
        self._ask(fork_server.AWAIT if self._is_waiting else fork_server.TERMINATE)
        self._channel.close()
        self._reports.clear()
        self._read_line = None

    def _ask(self, request: str) -> None:
        if not (self.is_ending or self.exited):
            with suppress(OSError):
                self._control.send(request)
        self.is_ending = True

    def new_output(self) -> bytes:
        """Return what the log has gained since the last call."""
        chunks = []
        while chunk := self._read(self._copied, CHUNK):
            self._copied += len(chunk)
            chunks.append(chunk)
            if not self.exited:
                break
        return b"".join(chunks)

    def with_quote(self, error: str) -> str:
        """Add the end of this attempt's log to an error, without a function's traceback."""
        return with_end_of_log(error, self._log, self._start, self.returned.log_size if self.returned else None)
