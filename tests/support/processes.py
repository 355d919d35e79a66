"""Processes that a test starts, each in a session of its own, so that all their descendants can be found."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

BIN = Path(sys.executable).parent
_FIRST_PORT = 20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 12)
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000))


def wait_for(condition, what, timeout=240):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.1)
    return result


def free_port():
    """One that stays free while a server takes its time to start. A Ray node dies if a port of its own is taken.

    So it is none that the kernel hands out, from 32768 up, and none that another pytest worker may choose.
    """
    while listens(port := next(_PORTS)):
        pass
    return port


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    def __init__(self, *command, **options):
        self._out, self._err = tempfile.TemporaryFile("a+b"), tempfile.TemporaryFile("a+b")  # noqa: SIM115
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._out, "stderr": self._err}
        self.popen = self.spawn([*map(str, command)], **streams, **options)
        self.pid = self.popen.pid

    def spawn(self, command, **options):
        return subprocess.Popen(command, start_new_session=True, **options)

    @property
    def stdout(self):
        return os.pread(self._out.fileno(), 2**24, 0).decode(errors="replace")

    @property
    def stderr(self):
        return os.pread(self._err.fileno(), 2**24, 0).decode(errors="replace")

    def family(self):
        """The living processes of its session: their names by their ids."""
        found = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
                if (fields := rest.split()) and fields[0] != "Z" and int(fields[3]) == self.pid:
                    found[int(stat.parent.name)] = name
        return found

    def until(self, condition, what):
        """Wait for something that has to happen while this process lives."""

        def met():
            alive = self.popen.poll() is None
            result = condition()
            assert result or alive, f"it ended with {self.popen.returncode} before {what}:\n{self.stdout}{self.stderr}"
            return result

        return wait_for(met, lambda: f"{what}:\n{self.stdout}{self.stderr}")

    def ends(self, code=0):
        """Wait for its end, and for that of everything that it started."""
        wait_for(lambda: self.popen.poll() is not None, lambda: f"its end:\n{self.stderr}", 180)
        assert self.popen.returncode == code, f"exit code {self.popen.returncode}:\n{self.stdout}{self.stderr}"
        wait_for(lambda: not self.family(), lambda: f"the end of {self.family()}", 90)
        return self

    def kill(self):
        while family := self.family():
            for pid in family:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.03)
        self.popen.wait()
