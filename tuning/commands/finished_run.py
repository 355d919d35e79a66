"""`msvr train` on a folder whose run has ended: its result stands, or the command is refused."""

import math
from typing import Any

import torch

from msvr.algorithms.problem import Problem
from msvr.algorithms.scoring.monitor import score

from ..config import RunConfig
from ..errors import InputError
from ..record import schema
from ..record.files import Damaged, read_table, summary_if_intact
from ..record.fingerprint import changed
from ..record.run_folder import RunFolder
from ..training import outputs
from ..training.features import features_of, runs_once
from ..training.inputs import Inputs
from ..training.problems import kept_module, make_problem
from ..training.saved_model import keep_model
from ..training.stored_model import WEIGHTS, StoredModel, encoder_has_changed, read_model

#: Keys of the preprocessing that tell how a file was written, and nothing of its content.
FILE_LAYOUT = ("dialect", "columns", "named")


def standing_result(folder: RunFolder, run: RunConfig, inputs: Inputs, device: torch.device) -> dict[str, Any] | None:
    """Return the summary; or None if the run has not ended, or a file of its result has to be made again."""
    summary = summary_if_intact(folder.path)
    try:
        model = read_model(folder.path)
    except InputError:
        return None
    if inputs.supervised and (data := inputs.dataset):
        now = {"tasks": [] if run.paired else data.tasks, "preprocessing": data.preprocessing}
        if not _agrees({key: model.card[key] for key in now}, now):
            raise folder.refusal([changed("data")])
    if summary.get("state") != "complete":
        return None
    lacks_calibration = run.supervised and not run.paired and "calibration" not in model.card
    # Without a fingerprint, or with code of the user's, which none covers, only the scores can show a change.
    if not folder.stored_fingerprint() or run.own_code or lacks_calibration:
        if encoder_has_changed(folder.path, [*inputs.files.read.values()]):
            raise folder.refusal([changed("descriptions")])
        problem = _with_scores_checked(folder, model, summary, run, inputs, device)
        if lacks_calibration and (held_out := outputs.held_out_outputs(problem, inputs)):
            keep_model(folder, run, inputs, folder.read(WEIGHTS) or b"", held_out)
    return summary if _has_its_tables(folder, model) else None


def _has_its_tables(folder: RunFolder, model: StoredModel) -> bool:
    try:
        steps = read_table(folder.path, "steps.parquet", schema.STEPS)
    except Damaged:
        return False
    return bool(len(steps)) and ("calibration" not in model.card or (folder.path / outputs.NAME).exists())


def _agrees(stored: Any, now: Any) -> bool:
    """Tell whether two descriptions of preprocessing agree, up to rounding, in the keys that both have."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return all(_agrees(stored[key], now[key]) for key in stored.keys() & now.keys() - {*FILE_LAYOUT})
    if isinstance(stored, list) and isinstance(now, list | tuple):
        return len(stored) == len(now) and all(map(_agrees, stored, now))
    if isinstance(stored, float) and isinstance(now, float):
        return math.isclose(stored, now, rel_tol=1e-6, abs_tol=1e-12) or (math.isnan(stored) and math.isnan(now))
    return bool(stored == now)


def _with_scores_checked(
    folder: RunFolder, model: StoredModel, summary: dict[str, Any], run: RunConfig, inputs: Inputs, device: torch.device
) -> Problem:
    """Return the problem at the stored weights, which must score what they scored."""
    problem = make_problem(run, inputs, device)
    try:
        state = features_of(run, inputs).head_of(inputs, model.state) if runs_once(run, inputs) else model.state
        kept_module(problem).load_state_dict(state)
    except (RuntimeError, KeyError):
        raise folder.refusal([f"its {WEIGHTS} no longer fits the model"]) from None
    tolerance = 1e-4 if run.solver.precision == "full" else 2e-2
    for split in ("val", "test") if summary["metric"] == problem.metric else ("test",):
        if (before := summary.get(split)) is not None:
            now = score(problem, split)
            if not math.isclose(now, before, rel_tol=tolerance, abs_tol=tolerance):
                raise folder.refusal([f"its {split} score was {before:.4g} and is {now:.4g} with this data and code"])
    return problem
