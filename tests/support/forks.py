"""Runs `msvr` commands as forks of one process that has imported everything, which saves each about ten seconds."""

import atexit
import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

from processes import Process, wait_for

PRELOADED = ("cli", "commands.driver", "commands.results", "commands.one_run", "backends.ray_tune", "report.page")
#: Ray reads these as it is imported, so the server has them from its start.
RAY_SETTINGS = {"RAY_AUTH_MODE": "token", "RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


@cache
def _server():
    """Start the server. It ends with this process, which holds its standard input."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, __file__], env=os.environ | RAY_SETTINGS, **pipes)
    atexit.register(server.communicate)
    return server


class Forked(Process):
    """An `msvr` command in a session of its own. It stands in for its own `popen`."""

    def spawn(self, command, stdin, stdout, stderr, env, cwd=None):
        self._code = tempfile.TemporaryFile("a+")  # noqa: SIM115
        files = [f"/proc/{os.getpid()}/fd/{file.fileno()}" for file in (stdout, stderr, self._code)]
        request = {"argv": command, "env": env, "cwd": str(cwd or Path.cwd()), "files": files}
        print(json.dumps(request), file=_server().stdin, flush=True)
        self.pid = int(_server().stdout.readline())
        return self

    def poll(self):
        code = os.pread(self._code.fileno(), 16, 0)
        return int(code) if code else None

    returncode = property(poll)

    def wait(self):
        wait_for(lambda: self.poll() is not None, "its exit code")


def _next_request():
    """Serve requests. This returns only in the fork that runs one, whose parent waits to note its exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that those parents leave no zombies
    for line in sys.stdin:
        request = json.loads(line)
        if os.fork():
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not (command := os.fork()):
            return request
        Path(request["files"][2]).write_text(str(os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])))
        os._exit(0)
    os._exit(0)


def _serve():
    from msvr.tuning.backends.cluster import prepare_environment

    del sys.path[0]  # this folder, whose modules a command must not find
    prepare_environment()
    modules = [import_module(f"msvr.tuning.{name}") for name in PRELOADED]
    request = _next_request()
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(os.getpid(), flush=True)
    for number, name in enumerate([os.devnull, *request["files"][:2]]):
        os.dup2(os.open(name, os.O_RDWR | os.O_APPEND), number)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv, tempfile.tempdir = request["argv"], None
    modules[0].main()


if __name__ == "__main__":
    _serve()
