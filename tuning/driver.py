"""The life of a study: the checks before Ray starts, the run, and the final record."""

import time
from pathlib import Path
from typing import Any

from . import cluster, manifest, store, user_code
from .config import Study
from .console import say
from .errors import InputError, Interrupted, StudyError
from .folder import Folder
from .problems import Inputs
from .progress import Progress
from .proposals import make_arms
from .recorder import Recorder
from .report import write_report
from .search import Search
from .signals import Signals
from .space import Space


def open_folder(out: str | Path) -> Folder:
    path = store.local_path(out)
    if path is None:
        raise InputError("no URI yet")
    return Folder(path, manifest.NAME)


def drive(study: Study, out: str | Path, address: str | None, deadline: float, signals: Signals) -> dict[str, Any]:
    space = Space(study, Inputs(study))
    arms, sources = make_arms(space), user_code.gather(study)
    if study.search.pack not in ("auto", 1) and (reason := space.why_not_packed()):
        raise InputError(f"search.pack is {study.search.pack}, but this model cannot be packed: {reason}")
    with open_folder(out) as folder:
        try:
            manifest.write(folder, space, max(arm.budget for arm in arms), Path(folder.location).name)
            for note in space.inputs.notes:
                say(f"note: {note}")
            search = Search(space, arms, folder)
            recorder = Recorder(search)
            if not search.finished:
                recorder.write("running")
                _run(search, recorder, address, sources, deadline, signals)
            if signals.code:
                raise Interrupted(signals.code)
            recorder.write("finished" if search.finished else "out of time", test=True)
            write_report(folder)
            folder.publish()
        except OSError as error:
            raise StudyError(
                f"cannot write to {folder.location}: {error.strerror or error}. Finished trials are safe; "
                "mend that and run the same command again"
            ) from error
    if recorder.summary["best_trial"] is None:
        raise StudyError(_why_no_result(search))
    return recorder.summary


def _run(
    search: Search,
    recorder: Recorder,
    address: str | None,
    sources: dict[str, bytes],
    deadline: float,
    signals: Signals,
) -> None:
    study, space, done = search.study, search.space, search.counts.total()
    resumed = f", {done} of them done" if done else ""
    progress = Progress(search, deadline)
    say(f"{progress.trials} trials of {space.samples:,} samples{resumed}; results in {search.folder.location}")
    signals.deferred = True
    with cluster.connect(address, study.resources) as ray_cluster, progress:
        signals.install()
        from . import runner

        def tick() -> bool:
            if signals.code:  # at once, since a kill may follow within seconds
                recorder.write("interrupted")
                return True
            recorder.update()
            progress.update()
            return time.monotonic() > deadline

        largest = space.largest_pack(ray_cluster.gpu_bytes()) if study.search.pack == "auto" else 1
        if not tick():
            runner.run(search, ray_cluster, largest, sources, tick)
    signals.deferred = False


def _why_no_result(search: Search) -> str:
    if not search.finished:
        return "no trial finished within budget.minutes; run the same command again to go on"
    counts = ", ".join(f"{count} {state}" for state, count in search.counts.items())
    error = next((trial.error for trial in search.trials if trial.error), None)
    return f"no trial finished ({counts}); " + (f"the first error: {error}" if error else "lower the range of lr")
