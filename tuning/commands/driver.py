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
from ..ladder.rungs import make_rungs, with_ladder_defaults
from ..ladder.state import LadderState
from ..report import write_report
from ..search import manifest
from ..search.callbacks import Callback, Callbacks
from ..search.points import with_numbers
from ..search.proposals import make_arms
from ..search.recorder import Recorder
from ..search.space import Space
from ..search.state import SearchState
from ..signals import Signals
from ..storage import job_files, locations, saved_table
from ..storage.folder import Folder
from ..storage.remote_folder import RemoteFolder
from ..storage.tensors import from_bytes, to_bytes
from ..training.inputs import Inputs
from .progress import Progress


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
    space = Space(study, inputs)
    arms = make_arms(space)
    rungs = make_rungs(space) if study.ladder else []
    if study.search.pack not in ("auto", 1) and (reason := space.feasible.why_not_packed()):
        raise InputError(f"search.pack is {study.search.pack}, but this model cannot be packed: {reason}")
    folder = open_folder(out)
    try:
        with folder:
            name, trials = Path(folder.location.partition("?")[0]).name, max(arm.budget for arm in arms)
            manifest.write(folder, space, trials, name, rungs[-1].number if rungs else None)
            if table:
                folder.write(saved_table.NAME, table)
            for note in space.inputs.notes:
                say(f"note: {note}")
            search = LadderState(rungs, folder, listeners) if rungs else SearchState(space, arms, folder, listeners)
            recorder, progress = Recorder(search), Progress(search, deadline)
            _recall_features(inputs, folder)
            if search.finished:
                _say_plan(search)
                _make_features(inputs, folder, InProcess(1), lambda: False)
            else:
                with connect(study, inputs) as executor:
                    _say_plan(search)
                    with signals.defer(), progress:
                        _run(recorder, progress, executor, signals)
            recorder.write("finished" if search.finished else "out of time", test=True)
            write_report(folder)
    except OSError as error:
        raise StudyError(
            f"cannot write to {folder.location}: {locations.shown(error.strerror or str(error))}. "
            "The trials recorded there are safe; mend that and run the same command again"
        ) from error
    if recorder.summary["best_trial"] is None:
        raise StudyError(search.why_no_result())
    return recorder.summary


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


def _run(recorder: Recorder, progress: Progress, executor: Executor, signals: Signals) -> None:
    """After a signal the record is written before Ray is shut down, since a kill may follow within seconds."""
    search = recorder.search

    def tick() -> bool:
        if not signals.code:
            recorder.update()
            progress.update()
        return should_stop()

    def should_stop() -> bool:
        return bool(signals.code) or time.monotonic() > progress.deadline

    search.space.inputs.gpu_bytes = executor.gpu_bytes(tick)
    _make_features(search.space.inputs, search.folder, executor, should_stop)
    if should_stop() and search.space.inputs.defers_features:
        if not signals.code:
            raise StudyError("budget.minutes ran out while the frozen backbone ran; raise it")
        return
    recorder.write("running")
    try:
        largest = (
            search.space.feasible.largest_pack(search.space.inputs.gpu_bytes)
            if search.study.search.pack == "auto"
            else 1
        )
        if not tick():
            executor.run(Dispatcher(search, largest, tick))
    except StudyError:
        recorder.write("interrupted")
        raise
    if signals.code:
        recorder.write("interrupted")
