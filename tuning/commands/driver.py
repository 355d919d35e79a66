"""The life of a study: the checks before a worker starts, the run, and the final record."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..backends.dispatcher import Dispatcher
from ..backends.executor import Connect, Executor
from ..backends.in_process import InProcess
from ..config import Study
from ..console import say
from ..errors import FolderLost, StudyError
from ..notes import NoteLog, note_log
from ..plan import manifest
from ..plan.resolve import Plan, make_plan
from ..report import write_report
from ..search.callbacks import Callback, Callbacks
from ..search.ledger import Ledger
from ..search.recorder import Recorder
from ..signals import Signals
from ..storage import saved_table
from ..storage.folder import Folder
from ..storage.live import Live
from . import backbones
from .progress import Progress
from .steering import Steering


def drive(
    study: Study,
    out: str | Path,
    folder: Folder,
    live: Live,
    *,
    connect: Connect,
    deadline: float,
    signals: Signals,
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    """Run a study until it ends, is stopped or reaches the `deadline`, and return its summary.

    `folder` and `live` are those of `out`, which the caller holds.
    """
    listeners = Callbacks(callbacks)
    with note_log() as log:
        plan = make_plan(study, out)
        try:
            driver = _Driver(_begin(plan, folder, listeners, log), live, deadline, signals)
            driver.run(connect)
        except OSError as error:
            raise StudyError(
                f"cannot write to {folder.path}: {error.strerror or error}. "
                "The trials recorded there are safe; mend that and run the same command again"
            ) from error
    return driver.result()


def _begin(plan: Plan, folder: Folder, callbacks: Callbacks, log: NoteLog) -> Recorder:
    """Write the plan to the folder, and open its ledger."""
    content = manifest.write(plan, folder)
    if plan.table:
        folder.write(saved_table.NAME, plan.table)
    log.start_printing()
    folder.flush()  # a store that takes no writes shows now, before any trial
    return Recorder(Ledger(plan.strategy, folder, content, callbacks), content["record"].get("edits", ()), log.notes)


class _Driver:
    """One start of a study, in a folder that this process holds."""

    def __init__(self, recorder: Recorder, live: Live, deadline: float, signals: Signals) -> None:
        self._recorder, self._ledger, self._signals = recorder, recorder.ledger, signals
        self._inputs, self._folder = recorder.ledger.workload.inputs, recorder.ledger.folder
        self._progress = Progress(self._ledger, deadline)
        self._steering = Steering(live, recorder, self._progress)
        self._dispatcher = Dispatcher(self._ledger, 1, self._tick)

    def run(self, connect: Connect) -> None:
        with self._steering.running():
            backbones.recall_features(self._inputs, self._folder)
            if self._ledger.finished:
                self._say_plan()
                backbones.make_features(self._inputs, self._folder, InProcess(1), lambda: False)
            else:
                with connect(self._ledger.study, self._inputs) as executor:
                    self._say_plan()
                    with self._signals.defer(), self._progress:
                        self._train(executor)
            self._end()

    def result(self) -> dict[str, Any]:
        """Return the summary, or raise why there is no winner."""
        strategy = self._ledger.strategy
        if self._recorder.summary["best_trial"] is not None or strategy.untested_config():
            return self._recorder.summary
        if self._ledger.finished:
            raise StudyError(strategy.why_no_result())
        when = "before `msvr stop`" if self._steering.stopped else "within budget.minutes"
        raise StudyError(f"no {strategy.needs} finished {when}; run the same command again to go on")

    def _say_plan(self) -> None:
        headline, *details = self._ledger.strategy.describe()
        if done := self._ledger.counts.total():
            headline += f", {done} {'trials' if details else 'of them'} done"
        say(f"{headline}; results in {self._folder.location}")
        for line in details:
            say(line)

    def _poll(self) -> bool:
        """Obey the requests of `msvr stop`, and return whether the work should end."""
        if not self._signals.code:
            self._steering.update(self._dispatcher)
        return bool(self._signals.code) or self._steering.stopped or time.monotonic() > self._progress.deadline

    def _tick(self) -> bool:
        """Poll, and bring the record and the progress up to date. Executors call this all the time."""
        should_stop = self._poll()
        if not self._signals.code:
            self._recorder.update()
            self._progress.update()
        return should_stop or bool(self._signals.code)

    def _train(self, executor: Executor) -> None:
        """Run the backbones, then the trials.

        After a signal the record is written here, before Ray is shut down, since a kill may follow within seconds.
        """
        self._inputs.gpu_bytes = executor.gpu_bytes(self._tick)
        if not backbones.make_features(self._inputs, self._folder, executor, self._poll):
            if self._signals.code:
                return
            if self._steering.stopped:
                raise StudyError("the study was stopped while the frozen backbone ran; run the same command to go on")
            raise StudyError("budget.minutes ran out while the frozen backbone ran; raise it")
        self._recorder.write("running")
        try:
            if self._ledger.study.search.pack == "auto":
                self._dispatcher.largest = self._ledger.workload.space.largest_pack()
            if not self._tick():
                executor.run(self._dispatcher)
        except FolderLost:
            raise
        except StudyError:
            self._recorder.write("interrupted")
            raise
        if self._signals.code:
            self._recorder.write("interrupted")

    def _end(self) -> None:
        """Write the final record and the report, and say why a finished study ran fewer trials than expected."""
        ledger, edits = self._ledger, self._recorder.edits
        unfinished = "stopped" if self._steering.stopped else "out of time"
        self._recorder.write("finished" if ledger.finished else unfinished, final=True)
        write_report(self._folder)
        self._folder.flush()
        if not ledger.finished:
            return
        if reason := ledger.strategy.why_cut_short():
            say(f"note: {reason}")
        elif edits and edits[-1]["from_trial"] == len(ledger.trials):
            say(f"note: no trial has run since the study was changed; raise {ledger.strategy.budget_keys} for more")
