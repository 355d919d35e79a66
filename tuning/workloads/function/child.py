"""Runs the user's function in the process of one trial. It imports no library that the function does not."""

import atexit
import gc
import inspect
import io
import multiprocessing
import os
import pickle
import random
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from ...errors import InputError, describe
from . import checkpoints, reading
from .imports import Importer, forget_namesakes
from .launch import Call, Report, Returned

#: This variable names the file of the `Call`, for the further processes that Lightning's DDP starts.
CALL = "MSVR_CALL"
HERE = Path(__file__).parent


class Ended(SystemExit):
    """Raised in the function when its trial is over, so that its `finally` blocks run."""


def _cpu_seconds() -> float:
    """Return the processor time of this process, of its children that have ended, and of a pool's running workers."""
    workers, seconds = multiprocessing.active_children(), time.process_time()
    for worker in workers:
        with suppress(psutil.Error):
            seconds += sum(psutil.Process(worker.pid).cpu_times()[:4])
    return seconds + os.times().children_user + os.times().children_system


class Session:
    """The running trial, as `keep_state` and Ray Tune's own functions see it. The names of the latter are Tune's."""

    world_rank = None  # by which Tune tells its functions from those of Ray Train

    def __init__(self, call: Call, channel: Connection | None) -> None:
        """With no `channel`, reports go nowhere."""
        self.call, self._channel, self._lock = call, channel, threading.Lock()
        self.trial_id = self.trial_name = self.run_id = call.name
        self.trial_dir, self.experiment_name = str(call.folder), call.folder.parent.parent.name
        self.has_reported = self.has_resumed = self.is_over = False
        #: How often the function has reported, before its kept state too.
        self.reports = 0
        #: What `keep_state` has asked to call for a checkpoint.
        self.save: Callable[[], bytes] | None = None
        self.start_clocks()
        self._save_at = self._since + call.save_after

    def start_clocks(self) -> None:
        self._since, self._cpu_since = time.monotonic(), _cpu_seconds()

    @property
    def trial_resources(self) -> Any:
        return sys.modules["ray.tune"].PlacementGroupFactory([self.call.resources])

    @property
    def loaded_checkpoint(self) -> Any:
        folder = self.resume_from(checkpoints.TUNE)
        return folder and sys.modules["ray.tune"].Checkpoint.from_directory(folder)

    def resume_from(self, name: str) -> Path | None:
        """Return this part of the trial's checkpoint, if it has that. Its reports then follow those before it."""
        if not self.call.checkpoint or not (self.call.checkpoint / name).exists():
            return None
        self.has_resumed |= not self.has_reported
        return self.call.checkpoint / name

    def report(self, metrics: Any, checkpoint: Any = None, *, is_returned: bool = False) -> None:
        """Hand a result to the worker, and wait until the trial may go on."""
        with self._lock:
            if self.is_over:
                raise Ended
            numbers = reading.in_result(metrics, self.call.metric)
            shown = "" if self.call.metric in numbers else f"{metrics!r:.100}"
            is_done = isinstance(metrics, Mapping) and str(metrics.get("done")) == "True"
            seconds = time.monotonic() - self._since, max(0.0, _cpu_seconds() - self._cpu_since)
            report = Report(numbers, *seconds, shown, self.has_resumed, is_returned, is_done)
            self.reports += 1
            if self.save and not is_returned and time.monotonic() >= self._save_at:
                report = report._replace(state=self.save())
            self.has_reported = True
            if checkpoint is None:
                self._exchange(report)
            else:
                with checkpoint.as_directory() as folder:
                    self._exchange(report._replace(checkpoint=os.path.abspath(folder)))  # noqa: PTH100
            self.start_clocks()

    def _exchange(self, report: Report) -> None:
        if self._channel is None:
            return
        try:
            self._channel.send(report)
            seconds = self._channel.recv()
        except (EOFError, OSError):
            self.is_over = True
            raise Ended from None
        if report.state:
            self._save_at = time.monotonic() + seconds

    def on_sigterm(self, number: int, frame: object) -> None:
        if not self.is_over:  # otherwise it is cleaning up already
            self.is_over = True
            raise Ended


#: The session of this process, if it is a trial's.
session: Session | None = None


def _with_place(error: BaseException, modules: Mapping[str, bytes]) -> str:
    """Describe an error, with the innermost line of the user's own code."""
    if isinstance(error, InputError):
        return str(error)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if Path(each.filename).parent != HERE]
    own = [each for each in frames if each.filename in modules] or [
        f for f in frames if f.filename == frames[0].filename
    ]
    return describe(error) + "".join(f" ({Path(frame.filename).name}, line {frame.lineno})" for frame in own[-1:])


def _load(call: Call, running: Session) -> Callable[..., Any]:
    """Seed the global generators, and then import the function, as a new interpreter would."""
    seed = call.config["seed"]
    random.seed(seed)
    actions = {
        "numpy.random": lambda module: module.seed(seed % 2**32),
        "torch": lambda module: module.manual_seed(seed),
        "ray.train._internal.session": lambda module: setattr(module, "_session", running),
    }
    sys.path[:0] = call.path
    forget_namesakes(call.path, call.modules)
    Importer(call.modules, actions).install()
    if isinstance(call.function, Path):
        sys.argv = ["train"]
        return pickle.loads(call.function.read_bytes())
    module, _, name = call.function.partition(":")
    sys.argv = [f"{module}.py"]
    return getattr(import_module(module), name)


def _train(function: Callable[..., Any], running: Session) -> None:
    running.start_clocks()
    returned = function(running.call.config)
    if inspect.isgenerator(returned):
        with closing(returned):
            for result in returned:
                running.report(result)
    elif returned is not None:
        has_metric = running.call.metric in reading.in_result(returned, running.call.metric)
        if has_metric or not running.has_reported:
            running.report(returned, is_returned=True)


def run(file: Path, channel: Connection | None) -> Returned:
    """Make the call in this file, and tell the worker how it has ended."""
    global session
    call: Call = pickle.loads(file.read_bytes())
    os.environ[CALL] = str(file)
    session = running = Session(call, channel)
    signal.signal(signal.SIGTERM, running.on_sigterm)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    function, pid = None, os.getpid()
    try:
        function = _load(call, running)
        _train(function, running)
        ending = Returned(running.has_resumed)
    except BaseException as error:
        if os.getpid() != pid:  # the function has forked, and this is the copy
            os._exit(error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1)
        if isinstance(error, Ended):  # unless the worker has asked for this, it counts as a lost process
            return Returned(running.has_resumed)
        if function and isinstance(error, SystemExit) and not error.code:  # sys.exit(0) is a good end, as in Tune
            ending = Returned(running.has_resumed)
        else:
            why = _with_place(error, call.modules)
            why = why if function else f"cannot load the function: {why}"
            ending = Returned(running.has_resumed, why, function is None, os.fstat(1).st_size)
            traceback.print_exc()
    running.is_over = True
    if channel:
        with suppress(OSError):
            channel.send(ending)
    return ending


def leave() -> None:
    """End this process as Python would, but without taking the libraries apart, which costs a third of a second."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        for each in (sys.stdout, sys.stderr, *gc.get_objects()):  # the fork server has frozen the libraries' objects
            if issubclass(type(each), io.IOBase):
                with suppress(Exception):
                    each.flush()
    finally:
        os._exit(0)
