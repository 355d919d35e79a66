"""`msvr predict`: scores new rows with a kept model."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch

from msvr.algorithms.objectives.supervised import rows_per_chunk
from msvr.datasets.dataset import Split
from msvr.datasets.load import load_features

from ..errors import InputError
from ..training.devices import pick_device
from ..training.inputs import as_rows
from ..training.saved_model import read_model


def predict(
    location: str | Path, table: str | Path, *, device: str = "auto", options: dict[str, Any] | None = None
) -> pd.DataFrame:
    """The model's raw output for each row of a file, a column a task. Higher means more likely, or more at risk.

    `options` says how the file is written, with keys such as `encoding` and `decimal`.
    """
    model, card = read_model(location)
    if "preprocessing" not in card:
        raise InputError("this model was not trained on rows of data, so there is nothing to score; use load_model")
    where = pick_device(device)
    rows = as_rows(Split(load_features(Path(table), card["preprocessing"], options)), card["mean"], card["std"])
    scores = torch.empty(len(rows), card["outputs"])
    model.to(where)
    with torch.no_grad():
        for part, x in rows.in_chunks(rows_per_chunk(model, rows)):
            assert isinstance(x, torch.Tensor)
            scores[part] = model(x.to(next(model.parameters()))).reshape(-1, card["outputs"])
    return pd.DataFrame(scores.numpy(), columns=card["tasks"] or ["risk"])
