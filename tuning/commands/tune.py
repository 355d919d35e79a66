"""`msvr tune` and `msvr compare`: checks a study, runs it, and leaves its record."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config import Study, config_file
from ..errors import exit_is_failure
from ..record import upgrade
from ..search.callbacks import Callback
from ..signals import Signals
from ..storage import job_files, study_folder

if TYPE_CHECKING:
    from ..backends.executor import Connect, Executor
    from ..training.inputs import Inputs


def default_out(study: config_file.Source | None, *, compare: bool = False) -> Path:
    """Return the folder for a study's results if the user names none."""
    name = "study" if study else "digits"
    if isinstance(study, str | Path):
        name = Path(study).stem
    return Path("runs") / (f"{name}-compare" if compare else name)


def tune(
    study: config_file.Source | None = None,
    out: str | Path | None = None,
    *,
    address: str | None = None,
    overrides: Iterable[str] = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Run a study, given as a `Study`, a dict or a file, and return its summary.

    `out` is a folder or a URI. If it holds this study already, the study is resumed or extended.
    `address` names a Ray cluster, and `overrides` are texts such as "budget.trials=96".
    Each of `callbacks` is called in this process with a dict, at each evaluation and at each trial's end.
    """

    def connect(checked: Study, inputs: "Inputs") -> "AbstractContextManager[Executor]":
        from ..backends import on_ray

        return on_ray.connect(address, checked, inputs)

    return _run(study, out, overrides, connect, callbacks)


def run_here(
    study: config_file.Source, out: str | Path, workers: int = 2, callbacks: Sequence[Callback] = ()
) -> dict[str, Any]:
    """Run a study as `tune` does, but in this process. `pack: auto` chooses as it would for so many `workers`."""
    from ..backends.in_process import InProcess

    return _run(study, out, (), lambda *_: nullcontext(InProcess(workers)), callbacks)


def _run(
    study: config_file.Source | None,
    out: str | Path | None,
    overrides: Iterable[str],
    connect: "Connect",
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    began = time.monotonic()
    with Signals() as signals, exit_is_failure():
        checked = config_file.read_study(study and upgrade.study_file(config_file.read(study)), overrides)
        deadline = began + 60 * (checked.budget.minutes or math.inf)
        place = job_files.results_place(out or default_out(study))
        with study_folder.hold(place) as (folder, live):
            with signals.defer():  # an exception in the midst of torch's import can abort the process
                from .driver import drive  # this takes seconds to import, so it comes last

            return drive(
                checked, place, folder, live, connect=connect, deadline=deadline, signals=signals, callbacks=callbacks
            )


def compare(
    study: config_file.Source | None = None,
    out: str | Path | None = None,
    *,
    address: str | None = None,
    overrides: Iterable[str] = (),
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Run a study as `tune` does, with `budget.trials` for each rival, and rerun their winners on fresh seeds."""
    content = config_file.read(study or config_file.DIGITS)
    content["compare"] = content.get("compare") or {}
    return tune(
        content, out or default_out(study, compare=True), address=address, overrides=overrides, callbacks=callbacks
    )
