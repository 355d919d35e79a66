"""Trains a run config to its end, with a checkpoint at each evaluation. Of several processes, the first writes."""

import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from msvr.algorithms.batches.division import LostProcess
from msvr.algorithms.errors import NotCompiled

from ..config import RunConfig, config_file
from ..console import say
from ..errors import StudyError, describe, is_out_of_memory
from ..notes import NoteLog, logged, note, note_log
from ..plan.inherited import inherit_for_run
from ..record import FORMAT
from ..record.pictures import write_pictures
from ..record.run_folder import CHECKPOINT, RunFolder, RunState
from ..storage import saved_table
from ..training.devices import pick_device, probe
from ..training.inputs import Inputs
from ..training.loop import Evaluation, Training
from ..training.outputs import held_out_outputs
from ..training.pictures import pictures_of
from ..training.preflight import check_runs
from ..training.problems import make_problem
from ..training.saved_model import keep_model
from ..training.testing import summary_of
from ..training.towers import models_of
from ..wording.rates import explain
from .finished_run import standing_result


class TooLarge(StudyError):
    """The run is out of memory, and could go on with a smaller `micro_batch`."""

    def __init__(self, reason: str, micro_batch: int) -> None:
        super().__init__(reason, micro_batch)
        self.reason, self.micro_batch = reason, micro_batch


def checked_device(name: str) -> torch.device:
    """Return the device of this name. On a GPU, a kernel is run first, to see that it works."""
    device = pick_device(name)
    if device.type == "cuda":
        probe(device.index or 0)
    return device


def with_micro_batch(content: dict[str, Any], error: TooLarge) -> dict[str, Any]:
    """Return the run config with the `micro_batch` that the error proposes, and say so."""
    say(f"note: {error.reason}; it goes on with micro_batch {error.micro_batch}")
    return content | {"solver": (content.get("solver") or {}) | {"micro_batch": error.micro_batch}}


def run_to_end(content: dict[str, Any], path: Path, device: torch.device) -> dict[str, Any]:
    """Train in this process alone. A run that is out of memory goes on in smaller parts."""
    while True:
        try:
            return attempt(content, path, device)
        except TooLarge as error:
            content = with_micro_batch(content, error)


@contextmanager
def _writing_to(path: Path) -> Iterator[RunFolder]:
    try:
        with RunFolder(path) as folder:
            yield folder
    except OSError as error:
        reason = error.strerror or error
        raise StudyError(f"cannot write to {path}: {reason}; mend that, and the same command goes on") from error


def _from_first(value: Any, rank: int | None) -> Any:
    """Return, in every process, the value that the first one has."""
    shared = [value]
    if rank is not None:
        distributed.broadcast_object_list(shared)
    return shared[0]


def attempt(content: dict[str, Any], path: Path, device: torch.device, rank: int | None = None) -> dict[str, Any]:
    """Train a run, or go on with it, and return its summary. `rank` is this process's place among several."""
    with note_log() as log:
        return _attempt(inherit_for_run(content, RunFolder(path).stored_config()), path, device, rank, log)


def _attempt(
    content: dict[str, Any], path: Path, device: torch.device, rank: int | None, log: NoteLog
) -> dict[str, Any]:
    run = config_file.validate(RunConfig, content)
    begun = RunFolder(path)
    inputs = Inputs(run, begun.stored_fingerprint().get("revisions") if begun.stored_config() else None)
    run, table = saved_table.detached(run, path)
    if table and run.data:
        content = content | {"data": run.data.model_dump(mode="json", exclude_defaults=True)}
    fingerprint, summary = inputs.fingerprint(models_of(run, inputs)), None
    if not rank and (path / "model.pt").exists():
        with _writing_to(path) as ended:
            ended.check_same_run(run, fingerprint)
            if summary := standing_result(ended, run, inputs, device):
                ended.remove(CHECKPOINT)
                say(f"{path} holds this run's result already; to train again, choose another --out")
    if summary := _from_first(summary, rank):
        return dict(summary)
    problem = make_problem(run, inputs, device)
    check_runs(problem, inputs)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=NotCompiled))  # the notes say it
        training = Training({0: run}, inputs, device, problem=problem, over_processes=rank is not None)
        folder = None
        if not rank:
            folder = stack.enter_context(_writing_to(path))
            folder.check_same_run(run, fingerprint)
        progress = _from_first(folder.begin(content, table, fingerprint) if folder else None, rank)
        if progress.checkpoint:
            training.restore(progress.checkpoint)
        if folder:
            log.start_printing()
            _say_opening(training)
        summary = _finish(training, inputs, progress, folder)
    if summary["state"] != "complete":
        raise StudyError(
            f"the run diverged within {summary['samples']:,} samples; lower solver.lr or solver.gamma_scale"
        )
    return summary


def _say_opening(training: Training) -> None:
    for line in explain(training.packs[0].schedules[0]):
        say(line)
    if training.done:
        say(f"going on from evaluation {training.done} of {training.evaluations}")


def _advance(training: Training) -> Evaluation:
    try:
        return training.advance()[0]
    except LostProcess:
        raise
    except Exception as error:
        if is_out_of_memory(error) and (rows := training.smaller_micro_batch()):
            raise TooLarge(f"the run is out of memory ({describe(error)[:100]})", rows) from None
        raise StudyError(f"the run failed: {describe(error)}") from error


def _finish(training: Training, inputs: Inputs, progress: RunState, folder: RunFolder | None) -> dict[str, Any]:
    """Train to the end, score the result and return the summary. Only the first process has a `folder` to write."""
    run, rows, began = training.run, list(progress.rows), time.monotonic() - progress.seconds
    while not training.finished:
        evaluation = _advance(training)
        rows += [{"trial": 0, **row} for row in evaluation.rows]
        if folder:
            checkpoint = b"" if training.finished else training.checkpoint()
            folder.save(replace(progress, checkpoint=checkpoint, rows=rows, seconds=time.monotonic() - began))
            for text in training.notes:
                note(text)
            say(f"{rows[-1]['samples']:>12,} samples  {training.metric} {rows[-1]['value']:.6g}")
    sound, value = evaluation.value is not None, training.value(0, evaluation)
    kept = next(row for row in rows if row["value"] == value) if sound and run.budget.keep == "best" else rows[-1]
    summary = {
        "format": FORMAT,
        "state": "complete" if sound else "diverged",
        "metric": training.metric,
        "mode": training.mode,
        "val": value,
        **summary_of(training.test(0) if sound else None, inputs),
        "test_metric": training.problem.metric,
        "train_objective": kept["train_objective"],
        **{name: rows[-1][name] for name in ("samples", "passes")},
        "seconds": time.monotonic() - began,
        "outcomes_fingerprint": inputs.dataset.outcomes_fingerprint if inputs.dataset else None,
        **evaluation.plan,
    }
    held_out = held_out_outputs(training.problem, inputs) if sound else None  # `test` has put the kept weights there
    if folder and sound:
        summary |= write_pictures(folder, pictures_of(training.problem))
    summary["notes"] = list(logged())
    if folder:
        if sound:
            keep_model(folder, run, inputs, training.weights(0), held_out)
        folder.end(summary)
    return summary
