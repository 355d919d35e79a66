"""The parent of a worker's trials: a new interpreter that has imported the heavy libraries, and nothing of the user's.

It forks one trial at a time, and sees to it that no process of that trial outlives it, even if the worker is killed.
"""

import ctypes
import gc
import os
import pkgutil
import shutil
import signal
import sys
import time
import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import IO, NoReturn

import psutil

from ...errors import describe
from . import child, trial_folder
from .launch import Exited, Launch, Started

#: The seconds that a trial has to clean up, before it is killed.
GRACE = 10.0
#: The worker's requests: to send SIGTERM, or only to wait, since the trial is ending by itself.
TERMINATE, AWAIT = "terminate", "await"
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _import(libraries: Sequence[str]) -> None:
    """Import what the trials will. A failure is left for them to meet and report."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # torch's usual check for a GPU leaves CUDA unusable in a fork
    gc.disable()
    for name in libraries:
        with suppress(Exception):
            pkgutil.resolve_name(name)
    if "torch" in sys.modules:
        pkgutil.resolve_name("torch._dynamo")  # every optimiser imports it, which takes a second
    for each in gc.get_objects():
        if type(each) is weakref.finalize:  # at a trial's exit, these would only take torch's operators apart
            each.atexit = False
    gc.freeze()
    gc.enable()


def _become_trial(
    launch: Launch, directory: Path, log: int, channel: int, set_by_libraries: dict[str, str]
) -> NoReturn:
    """Turn this fork into the trial."""
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.setpgid(0, 0)
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.chdir(directory)
        environment = set_by_libraries | launch.environment | {"PWD": str(directory)}
        if isinstance(launch.target, list):
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execvpe(launch.target[0], launch.target, environment)
        os.environ.clear()
        os.environ.update(environment)
        child.run(launch.target, Connection(channel))
        child.leave()
    except BaseException:
        traceback.print_exc()
    os._exit(127)


def _reaped(pid: int, codes: dict[int, int]) -> bool:
    """Note the exit codes of the children that have ended. Return whether this one has, or with −1, whether all."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return True
    return pid in codes


def _signal_all(number: int) -> None:
    """Signal every process below this one. A daemon is among them, since orphans are handed to this process."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.send_signal(number)


def _watch(pid: int, control: Connection, *, is_command: bool) -> int:
    """Wait until the trial's process ends or is to be ended, and then end all that is left. Return its exit code."""
    codes: dict[int, int] = {}
    request = AWAIT
    while not _reaped(pid, codes):
        if control.poll(0.02):
            try:
                request = control.recv()
            except (EOFError, OSError):
                request = TERMINATE
            break
    deadline = time.monotonic() + GRACE

    def wait_for(which: int) -> None:
        pause = 0.001
        while not _reaped(which, codes) and time.monotonic() < deadline:
            time.sleep(pause := min(1.2 * pause, 0.05))

    # A function cleans up with its helpers still alive. A command may be a shell, which passes no signal on.
    if not is_command:
        if request == TERMINATE:
            os.kill(pid, signal.SIGTERM)
        wait_for(pid)
    if not _reaped(-1, codes):
        _signal_all(signal.SIGTERM)
        wait_for(-1)
    while not _reaped(-1, codes):
        _signal_all(signal.SIGKILL)
        time.sleep(0.01)
    return codes[pid]


@contextmanager
def _locked_log(folder: Path) -> Iterator[IO[bytes]]:
    """Open a trial's log, once an earlier attempt is over. That may still be cleaning up after its driver's death."""
    import fcntl  # Windows lacks it, and must still be able to import this module

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / trial_folder.LOG).open("ab") as log:
        deadline = time.monotonic() + 2 * GRACE
        while time.monotonic() < deadline:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
                continue
            except OSError:  # this file system has no locks
                pass
            break
        yield log


def _run(launch: Launch, control: Connection, channel: int, set_by_libraries: dict[str, str]) -> Exited:
    with os.fdopen(channel, "rb") as our_copy, _locked_log(launch.folder) as log:
        if launch.is_fresh:
            trial_folder.empty(launch.folder)
        mirror = trial_folder.Mirror(launch.folder, launch.projects, launch.scripts, launch.code, apart=launch.apart)
        started = Started(
            os.fstat(log.fileno()).st_size, os.getpid(), os.times().children_user + os.times().children_system
        )
        if not (pid := os.fork()):
            control.close()
            _become_trial(launch, mirror.directory, log.fileno(), channel, set_by_libraries)
        our_copy.close()
        with suppress(OSError):
            control.send(started)
        code = _watch(pid, control, is_command=isinstance(launch.target, list))
        mirror.tidy()
        return Exited(code, tuple(mirror.changed_in_project()))


def serve(control: Connection, libraries: Sequence[str]) -> None:
    """Run the trials that the worker sends, until that is gone."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGTERM, lambda *_: None)  # SLURM signals a whole job, and the trial is to end in order
    before = {*os.environ, "PYTORCH_NVML_BASED_CUDA_CHECK"}
    _import(libraries)
    set_by_libraries = {name: value for name, value in os.environ.items() if name not in before}
    with suppress(EOFError, OSError):
        while True:
            if isinstance(launch := control.recv(), Launch):  # a request to end a trial may come after its end
                channel = recv_handle(control)
                os.set_inheritable(channel, False)
                try:
                    exited = _run(launch, control, channel, set_by_libraries)
                except OSError as error:
                    exited = Exited(1, error=f"cannot use the folder {launch.folder}: {describe(error)}")
                control.send(exited)


def main(arguments: Sequence[str]) -> None:
    if not arguments:  # Lightning's DDP starts the running program again, for each further GPU
        sys.exit(child.run(Path(os.environ[child.CALL]), None).error is not None)
    socket, scratch, *libraries = arguments
    if os.fork():  # Ray kills a worker's own children outright, which would leave theirs running
        os._exit(0)
    os.set_inheritable(int(socket), False)
    try:
        serve(Connection(int(socket)), libraries)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
