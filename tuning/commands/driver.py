"""The life of a study: the checks before a worker starts, the run, and the final record."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..backends.dispatcher import Dispatcher
from ..backends.executor import Connect, Executor
from ..backends.in_process import InProcess
from ..config import Study
from ..console import say
from ..errors import InputError, StudyError
from ..ladder.rungs import with_ladder_defaults
from ..report import write_report
from ..search import manifest
from ..search.callbacks import Callback, Callbacks
from ..search.points import with_numbers
from ..search.recorder import Recorder
from ..search.state import SearchState
from ..signals import Signals
from ..storage import job_files, locations, saved_table
from ..storage.folder import Folder
from ..storage.remote_folder import RemoteFolder
from ..storage.tensors import from_bytes, to_bytes
from ..training.inputs import Inputs
from .plans import make_plan
from .progress import Progress
from .steering import Steering


def open_folder(out: str | Path) -> Folder:
    path = locations.local_path(out)
    return RemoteFolder(str(out), manifest.NAME) if path is None else Folder(path, manifest.NAME)


def drive(
    study: Study, out: str | Path, connect: Connect, deadline: float, signals: Signals, callbacks: Sequence[Callback]
) -> dict[str, Any]:
    listeners, out = Callbacks(callbacks), job_files.results_place(out)
    study = with_ladder_defaults(with_numbers(manifest.with_edition_of(job_files.with_lasting_inputs(study), out)))
    inputs = Inputs(study, format_2_reading=manifest.has_format_2_reading(out))
    study, table = saved_table.detached(study, out)
    inputs.defers_features = True
    plan, folder = make_plan(study, inputs), open_folder(out)
    try:
        with folder:
            about = {"name": Path(folder.location.partition("?")[0]).name, **plan.about}
            edits = manifest.write(folder, plan.space, plan.arms, plan.trials, about)
            if table:
                folder.write(saved_table.NAME, table)
            for note in inputs.notes:
                say(f"note: {note}")
            search = plan.open_search(folder, listeners)
            recorder, progress = plan.recorder(search), Progress(search, deadline)
            recorder.edits, steering = edits, Steering(out, recorder, progress)
            with steering.running():
                _recall_features(inputs, folder)
                if search.finished:
                    _say_plan(search)
                    _make_features(inputs, folder, InProcess(1), lambda: False)
                else:
                    with connect(study, inputs) as executor:
                        _say_plan(search)
                        with signals.defer(), progress:
                            _run(recorder, progress, steering, executor, signals)
                _end(recorder, stopped=steering.stopped)
    except OSError as error:
        raise StudyError(
            f"cannot write to {folder.location}: {locations.shown(error.strerror or str(error))}. "
            "The trials recorded there are safe; mend that and run the same command again"
        ) from error
    if recorder.summary["best_trial"] is None:
        raise StudyError(search.why_no_result() if search.finished else _why_not_yet(study, stopped=steering.stopped))
    return recorder.summary


def _why_not_yet(study: Study, *, stopped: bool) -> str:
    what, when = "run of the full size" if study.ladder else "trial", "before `msvr stop`"
    return f"no {what} finished {when if stopped else 'within budget.minutes'}; run the same command again to go on"


def _end(recorder: Recorder, *, stopped: bool) -> None:
    search = recorder.search
    recorder.write("finished" if search.finished else "stopped" if stopped else "out of time", final=True)
    write_report(search.folder)
    if not search.finished:
        return
    notes = search.notes()
    if not notes and recorder.edits and recorder.edits[-1]["from_trial"] == len(search.trials):
        more = "budget.trials" + " and budget.full_runs" * bool(search.study.ladder)
        notes = [f"no trial has run since the study was changed; raise {more} for more"]
    for note in notes:
        say(f"note: {note}")


def _say_plan(search: SearchState) -> None:
    (first, *others), done = search.plan(), search.counts.total()
    resumed = f", {done} {'trials' if others else 'of them'} done" if done else ""
    for line in (f"{first}{resumed}; results in {search.folder.location}", *others):
        say(line)


def _recall_features(inputs: Inputs, folder: Folder) -> None:
    for features in inputs.features.values():
        with suppress(InputError):  # a damaged file is made again
            if saved := folder.read(features.name):
                features.load_state_dict(from_bytes(saved, features.name))


def _make_features(inputs: Inputs, folder: Folder, executor: Executor, should_stop: Callable[[], bool]) -> None:
    """Run each frozen backbone whose features the folder lacks, and keep them there."""
    for features in inputs.features.values():
        if not features.splits:
            features.gather(inputs, executor.compute(features, inputs, should_stop))
            if not features.splits:
                return
            folder.write(features.name, to_bytes(features.state_dict()))
    inputs.defers_features = False


def _run(recorder: Recorder, progress: Progress, steering: Steering, executor: Executor, signals: Signals) -> None:
    """After a signal the record is written before Ray is shut down, since a kill may follow within seconds."""
    search = recorder.search

    def tick() -> bool:
        stops = should_stop()
        if not signals.code:
            recorder.update()
            progress.update()
        return stops or bool(signals.code)

    def should_stop() -> bool:
        if not signals.code:
            steering.update(dispatcher)
        return bool(signals.code) or steering.stopped or time.monotonic() > progress.deadline

    dispatcher = Dispatcher(search, 1, tick)
    search.space.inputs.gpu_bytes = executor.gpu_bytes(tick)
    _make_features(search.space.inputs, search.folder, executor, should_stop)
    if should_stop() and search.space.inputs.defers_features:
        if signals.code:
            return
        if steering.stopped:
            raise StudyError("the study was stopped while the frozen backbone ran; run the same command to go on")
        raise StudyError("budget.minutes ran out while the frozen backbone ran; raise it")
    recorder.write("running")
    try:
        if search.study.search.pack == "auto":
            dispatcher.largest = search.space.largest_pack()
        if not tick():
            executor.run(dispatcher)
    except StudyError:
        recorder.write("interrupted")
        raise
    if signals.code:
        recorder.write("interrupted")
