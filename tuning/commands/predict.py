"""`msvr predict`: scores new rows with a kept model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from msvr.algorithms.models.towers import Towers
from msvr.algorithms.objectives.supervised import rows_per_chunk
from msvr.algorithms.outputs import scores_in
from msvr.algorithms.sources import each_tensor
from msvr.datasets.dataset import Split
from msvr.datasets.load import load_features
from msvr.datasets.spec import AbsentInput

from ..console import say
from ..errors import InputError, exit_is_failure
from ..training.devices import pick_device
from ..training.encoding import converter, cut_note, encoded
from ..training.inputs import as_rows
from ..training.saved_model import load_model, read_card, read_encoder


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

    A model of pairs gives the unit embedding of each side that the table has.

    `table` is a file, a folder of images, or a data frame, whose index the result keeps. For images, the first
    column has their file names. `options` says how a file is written, with
    keys such as `encoding` and `decimal`. `model` and `imports` are those of `load_model`.
    """
    card = read_card(location)
    if "preprocessing" not in card:
        what = "a Problem of your own" if card["config"].get("problem") else "the planted problem"
        raise InputError(f"this is the result of {what}, so there is no network to score rows with; use load_model")
    if card["preprocessing"]["kind"] == "arrays" and not card["preprocessing"]["dtype"]:
        raise InputError("this model takes a dict of tensors, which no file holds; use load_model")
    network = load_model(location, model=model, imports=imports).to(pick_device(device))
    index = table.index if isinstance(table, pd.DataFrame) else None
    if not isinstance(network, Towers):
        x = load_features(table, card["preprocessing"], options)
        scores = _outputs(x, location, card, network, network, card["outputs"])
        return _with_files(pd.DataFrame(scores.numpy(), index=index, columns=card["tasks"] or ["risk"]), x, table)
    frames, absent = [], []
    for place, side in enumerate(card["sides"]):
        try:
            x = load_features(table, side["preprocessing"], options)
        except AbsentInput as error:
            absent.append(error)
            continue
        vectors = _outputs(x, location, side, network.towers[-place], partial(network.embed, side=place), network.size)
        names = [f"{side['preprocessing']['name']}_{number}" for number in range(network.size)]
        frames.append(_with_files(pd.DataFrame(vectors.numpy(), index=index, columns=names), x, table))
    if not frames:
        raise absent[0]
    result = pd.concat(frames, axis=1)
    return result.loc[:, ~result.columns.duplicated()]


def _outputs(
    x: Any, location: str | Path, card: dict[str, Any], network: nn.Module, call: Callable[..., Any], width: int
) -> torch.Tensor:
    encoding = card["encoding"]
    convert = converter(encoding, read_encoder(location, card))
    if note := cut_note([x], convert):
        say(f"note: {note}")
    weight = next(network.parameters())
    rows = as_rows(Split(encoded(x, encoding, convert)), encoding)

    def placed(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(weight) if tensor.is_floating_point() else tensor.to(weight.device)

    scores = torch.empty(len(rows), width)
    with torch.no_grad():
        for part, batch in rows.in_chunks(rows_per_chunk(network, rows)):
            scores[part] = scores_in(call(each_tensor(placed, batch))).reshape(-1, width)
    return scores


def _with_files(result: pd.DataFrame, x: Any, table: str | Path | pd.DataFrame) -> pd.DataFrame:
    if paths := getattr(x, "paths", None):
        result.insert(0, "file" if "file" not in result else "file name", _shown(paths, table))
    return result


def _shown(paths: list[str], table: str | Path | pd.DataFrame) -> list[str]:
    """From the folder that was given, or that of the table, where they lie in it."""
    given = Path.cwd() if isinstance(table, pd.DataFrame) else Path(table).absolute()
    start = given if given.is_dir() else given.parent
    return [(path.relative_to(start) if path.is_relative_to(start) else path).as_posix() for path in map(Path, paths)]
