"""`msvr predict`: scores new rows with a kept model."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch

from msvr.algorithms.objectives.supervised import rows_per_chunk
from msvr.algorithms.outputs import scores_in
from msvr.datasets.dataset import Split
from msvr.datasets.load import load_features

from ..errors import InputError, exit_is_failure
from ..training.devices import pick_device
from ..training.inputs import as_rows
from ..training.saved_model import load_model, read_card


@exit_is_failure()
def predict(
    location: str | Path,
    table: str | Path | pd.DataFrame,
    *,
    device: str = "auto",
    options: dict[str, Any] | None = None,
    model: Any = None,
    imports: str | Path | None = None,
) -> pd.DataFrame:
    """The model's raw output for each row, a column a task. Higher means more likely, or more at risk.

    `table` is a file, or a data frame, whose index the result keeps. `options` says how a file is written, with
    keys such as `encoding` and `decimal`. `model` and `imports` are those of `load_model`.
    """
    card = read_card(location)
    if "preprocessing" not in card:
        what = "a Problem of your own" if card["config"].get("problem") else "the planted problem"
        raise InputError(f"this is the result of {what}, so there is no network to score rows with; use load_model")
    network = load_model(location, model=model, imports=imports).to(pick_device(device))
    rows = as_rows(Split(load_features(table, card["preprocessing"], options)), card["mean"], card["std"])
    scores = torch.empty(len(rows), card["outputs"])
    with torch.no_grad():
        for part, x in rows.in_chunks(rows_per_chunk(network, rows)):
            assert isinstance(x, torch.Tensor)
            scores[part] = scores_in(network(x.to(next(network.parameters())))).reshape(-1, card["outputs"])
    index = table.index if isinstance(table, pd.DataFrame) else None
    return pd.DataFrame(scores.numpy(), index=index, columns=card["tasks"] or ["risk"])
