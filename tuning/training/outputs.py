"""Computes a trained model's outputs on its held-out rows, for outputs.parquet and for the calibration."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from msvr.algorithms.batches.division import LostProcess
from msvr.algorithms.objectives.softmax import Softmax
from msvr.algorithms.objectives.supervised import Supervised
from msvr.algorithms.problem import Problem, evaluating
from msvr.datasets.dataset import Split

from ..errors import describe
from ..notes import note_or_say
from . import calibration
from .inputs import Inputs

NAME = "outputs.parquet"


class HeldOut(NamedTuple):
    calibration: dict[str, Any]
    table: pa.Table


def held_out_outputs(problem: Problem, inputs: Inputs) -> HeldOut | None:
    """Return the outputs and the calibration, or None for pairs and for a problem that is no model on rows.

    If some rows cannot be read, there is a warning, and the model is still kept.
    """
    if not (inputs.supervised and isinstance(problem, Supervised) and (data := inputs.dataset)) or inputs.sides:
        return None
    found = {split: _outputs(problem, split, rows) for split, rows in problem.held_out.items()}
    scores = {split: outputs for split, outputs in found.items() if outputs is not None}
    if "val" not in scores:
        return None
    if data.val.y is not None and isinstance(problem, Softmax):
        fitted = calibration.fit_softmax(scores["val"], data.val.y)
    elif data.val.y is not None:
        y, labelled = data.train.y, data.train.labelled
        assert y is not None
        exclusive = problem.exclusive or (
            labelled is not None and len(data.tasks) > 1 and (y.sum(1) == labelled.any(1)).all()
        )
        fitted = calibration.fit_labels(scores["val"], data.val.y, data.val.labelled, exclusive=bool(exclusive))
    else:
        assert data.train.time is not None
        assert data.train.event is not None
        if (risks := _outputs(problem, "train", problem.data)) is None:
            return None
        fitted = calibration.fit_survival(risks[:, 0], data.train.time, data.train.event)
    tables = [_table(name, getattr(data, name), scores[name], data.tasks, fitted) for name in scores]
    return HeldOut(fitted, pa.concat_tables(tables))


def _outputs(problem: Supervised, split: str, rows: Any) -> np.ndarray | None:
    try:
        with evaluating(problem):
            return np.asarray(problem.all_scores(rows).T.cpu().numpy())
    except LostProcess:
        raise
    except Exception as error:
        lost = f"{NAME} has no test rows" if split == "test" else "the model is not calibrated"
        note_or_say(f"{lost}, since the {split} rows gave {describe(error)}")
        return None


def _table(name: str, split: Split, scores: np.ndarray, tasks: list[str], fitted: dict[str, Any]) -> pa.Table:
    columns: dict[str, Any] = {"split": [name] * len(scores), "row": split.row}
    if paths := getattr(split.x, "paths", None):
        columns["file"] = paths
    if split.y is None:
        return pa.table(columns | {"risk": scores[:, 0], "time": split.time, "event": split.event}).sort_by("row")
    chances = calibration.probabilities(scores, fitted)
    for place, task in enumerate(tasks):
        masked = None if split.labelled is None else ~split.labelled[:, place]
        columns[f"score:{task}"], columns[f"probability:{task}"] = scores[:, place], chances[:, place]
        columns[f"label:{task}"] = pa.array(split.y[:, place], mask=masked)
    return pa.table(columns).sort_by("row")
