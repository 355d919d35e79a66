"""The life of a study: the checks before Ray starts, the run, and the final record."""

import time
from pathlib import Path
from typing import Any

from . import cluster, lasting, manifest, store, user_code
from .config import Study
from .console import say
from .errors import InputError, StudyError
from .folder import Folder
from .problems import Inputs
from .progress import Progress
from .proposals import make_arms
from .recorder import Recorder
from .remote_folder import RemoteFolder
from .report import write_report
from .search import Search
from .signals import Signals
from .space import Space


def open_folder(out: str | Path) -> Folder:
    path = store.local_path(out)
    return RemoteFolder(str(out), manifest.NAME) if path is None else Folder(path, manifest.NAME)


def drive(study: Study, out: str | Path, address: str | None, deadline: float, signals: Signals) -> dict[str, Any]:
    study = lasting.with_lasting_inputs(study)
    space = Space(study, Inputs(study))
    arms, sources = make_arms(space), user_code.gather(study)
    if study.search.pack not in ("auto", 1) and (reason := space.why_not_packed()):
        raise InputError(f"search.pack is {study.search.pack}, but this model cannot be packed: {reason}")
    folder = open_folder(lasting.results_place(out))
    try:
        with folder:
            manifest.write(folder, space, max(arm.budget for arm in arms), Path(folder.location.partition("?")[0]).name)
            for note in space.inputs.notes:
                say(f"note: {note}")
            search = Search(space, arms, folder)
            recorder, progress = Recorder(search), Progress(search, deadline)
            resumed = f", {done} of them done" if (done := search.counts.total()) else ""
            opening = f"{progress.trials} trials of {space.samples:,} samples{resumed}; results in {folder.location}"
            if search.finished:
                say(opening)
            else:
                with cluster.connect(address, study.resources) as ray_cluster:
                    say(opening)
                    with signals.defer(), progress:
                        _run(recorder, progress, ray_cluster, sources, signals)
            recorder.write("finished" if search.finished else "out of time", test=True)
            write_report(folder)
    except OSError as error:
        raise StudyError(
            f"cannot write to {folder.location}: {store.shown(error.strerror or str(error))}. "
            "The trials recorded there are safe; mend that and run the same command again"
        ) from error
    if recorder.summary["best_trial"] is None:
        raise StudyError(_why_no_result(search))
    return recorder.summary


def _run(
    recorder: Recorder, progress: Progress, ray_cluster: cluster.Cluster, sources: dict[str, bytes], signals: Signals
) -> None:
    """After a signal the record is written before Ray is shut down, since a kill may follow within seconds."""
    from . import runner

    search = recorder.search

    def tick() -> bool:
        if not signals.code:
            recorder.update()
            progress.update()
        return bool(signals.code) or time.monotonic() > progress.deadline

    recorder.write("running")
    try:
        largest = search.space.largest_pack(ray_cluster.gpu_bytes(tick)) if search.study.search.pack == "auto" else 1
        if not tick():
            runner.run(search, ray_cluster, largest, sources, tick)
    except StudyError:
        recorder.write("interrupted")
        raise
    if signals.code:
        recorder.write("interrupted")


def _why_no_result(search: Search) -> str:
    if not search.finished:
        return "no trial finished within budget.minutes; run the same command again to go on"
    counts = ", ".join(f"{count} {state}" for state, count in search.counts.items())
    error = next((trial.error for trial in search.trials if trial.error), None)
    return f"no trial finished ({counts}); " + (f"the first error: {error}" if error else "lower the range of lr")
