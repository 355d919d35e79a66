"""`msvr predict`: scores new rows with a kept model, a batch at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import nn

from msvr.algorithms.batches.sources import each_tensor
from msvr.algorithms.models.towers import Towers
from msvr.algorithms.objectives.supervised import rows_per_chunk
from msvr.algorithms.outputs import scores_in
from msvr.datasets.dataset import Split
from msvr.datasets.load import new_rows
from msvr.datasets.spec import AbsentInput

from ..console import say
from ..encoders.published import Published
from ..errors import InputError, exit_is_failure
from ..training import calibration
from ..training.devices import pick_device
from ..training.encoding import Encoding, stored_encoding
from ..training.feed import as_rows
from ..training.input_kinds import kind_of
from ..training.saved_model import build_model
from ..training.stored_model import read_model

Table: TypeAlias = str | Path | pd.DataFrame


def predict(
    location: str | Path,
    table: Table,
    *,
    device: str = "auto",
    options: dict[str, Any] | None = None,
    model: Any = None,
    imports: str | Path | None = None,
    with_columns: Sequence[str] = (),
    probabilities: bool = False,
    times: Sequence[float] = (),
) -> pd.DataFrame:
    """Return the model's raw output for each row, a column a task. Higher means more likely, or more at risk.

    With `probabilities` they are calibrated. A survival model gives the chance of survival at each of `times`, and
    a model of pairs the unit embedding of each side that the table has. `with_columns` are copied from the table.

    `table` is a file, a folder of images, or a data frame, whose index the result keeps. For images, the first
    column has their file names. `options` says how a file is written, with
    keys such as `encoding` and `decimal`. `model` and `imports` are those of `load_model`.
    """
    batches = predict_batches(
        location,
        table,
        device=device,
        options=options,
        model=model,
        imports=imports,
        with_columns=with_columns,
        probabilities=probabilities,
        times=times,
    )
    result = pd.concat(batches, ignore_index=True)
    return result.set_axis(table.index) if isinstance(table, pd.DataFrame) else result


def predict_batches(
    location: str | Path,
    table: Table,
    *,
    device: str,
    options: dict[str, Any] | None,
    with_columns: Sequence[str],
    probabilities: bool,
    times: Sequence[float],
    **code: Any,
) -> Iterator[pd.DataFrame]:
    """Yield the result of `predict` a batch at a time, so that a large table need not fit in memory."""
    stored = read_model(location)
    card = stored.card
    if "preprocessing" not in card:
        what = "a Problem of your own" if card["config"].get("problem") else "the planted problem"
        raise InputError(f"this is the result of {what}, so there is no network to score rows with; use load_model")
    if not all(kind_of(side["preprocessing"]).fits_a_file for side in stored.feeds):
        raise InputError("this model takes a dict of tensors, which no file holds; use load_model")
    names, convert = _result_columns(card, probabilities, [float(time) for time in times])
    copied = [with_columns] if isinstance(with_columns, str) else with_columns
    with exit_is_failure(), ExitStack() as stack:
        network, streams, absent = build_model(stored, **code).to(pick_device(device)), [], []
        for place, side in enumerate(stored.feeds):
            try:
                rows = stack.enter_context(new_rows(table, side["preprocessing"], options, copied))
            except AbsentInput as error:
                absent.append(error)
                continue
            reading = stored_encoding(side), stored.encoders[place]
            if isinstance(network, Towers):
                names = [f"{side['preprocessing']['name']}_{number}" for number in range(network.size)]
                scorer = _Scorer(*reading, network.towers[-place], partial(network.embed, side=place), network.size)
            else:
                scorer = _Scorer(*reading, network, network, card["outputs"])
            for note in [*rows.notes, *scorer.convert.notes((batch.x for batch in rows), new=True)]:
                say(f"note: {note}")
            streams.append(map(partial(_frame, scorer, convert, names, table), rows))
        if not streams:
            raise absent[0]
        for frames in _aligned(streams):
            result = pd.concat(frames, axis=1)
            yield result.loc[:, ~result.columns.duplicated()]


def _result_columns(
    card: dict[str, Any], probabilities: bool, times: list[float]
) -> tuple[list[str], Callable[[np.ndarray], np.ndarray]]:
    """Return the names of the result's columns, and the function that turns raw outputs into their values."""
    if not (probabilities or times):
        return card["tasks"] or ["risk"], np.asarray
    if "sides" in card:
        raise InputError("a model of pairs gives embeddings, which have no probabilities")
    if (fitted := card.get("calibration")) is None:
        raise InputError(
            "probabilities need a calibration, and this model has none yet; run its tune or train command to its end"
        )
    if card["tasks"]:
        if times:
            raise InputError("--times is for a survival model; use --probabilities")
        return card["tasks"], partial(calibration.probabilities, fitted=fitted)
    if not times or not all(0 <= time < math.inf for time in times):
        raise InputError("a survival model's probabilities need times from 0 on, such as --times 365,730")
    if max(times) < fitted["times"][0]:
        say(f"note: the first event came at {fitted['times'][0]:g}; times have data.time's unit, or are seconds")
    if max(times) > fitted["last_time"]:
        say(f"note: training followed no row beyond the time {fitted['last_time']:g}, so later chances are those at it")
    return [f"survival_{time:.15g}" for time in times], partial(calibration.survival, fitted=fitted, times=times)


class _Scorer:
    """Encodes a batch of new rows as training did, and gives the network's outputs for it."""

    def __init__(
        self, encoding: Encoding, encoder: Published | None, network: nn.Module, call: Callable[..., Any], width: int
    ) -> None:
        self._encoding, self._network, self._call, self._width = encoding, network, call, width
        self.convert = encoding.converter(encoder)

    def __call__(self, x: Any) -> np.ndarray:
        weight = next(self._network.parameters())
        rows = as_rows(Split(self.convert(x)), self._encoding)

        def placed(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.to(weight) if tensor.is_floating_point() else tensor.to(weight.device)

        scores = torch.empty(len(rows), self._width)
        with torch.no_grad():
            for part, batch in rows.in_chunks(rows_per_chunk(self._network, rows)):
                scores[part] = scores_in(self._call(each_tensor(placed, batch))).reshape(-1, self._width)
        if lost := int((~scores.isfinite()).any(1).sum()):
            raise InputError(f"the model gives no finite score for {lost:,} rows; check their values for extreme ones")
        return scores.numpy()


def _frame(
    scorer: _Scorer, convert: Callable[[np.ndarray], np.ndarray], names: list[str], table: Table, batch: Any
) -> pd.DataFrame:
    result = pd.DataFrame(convert(scorer(batch.x)), columns=names)
    if paths := getattr(batch.x, "paths", None):
        result.insert(0, "file" if "file" not in result else "file name", _shown(paths, table))
    for name, cells in reversed(batch.copied.items()):  # in Arrow's types, so that long ids keep their digits
        cells = cells.cast("string") if cells.type == "string_view" else cells
        result.insert(0, f"{name} (given)" if name in result else name, pd.arrays.ArrowExtensionArray(cells))
    return result


def _aligned(streams: Sequence[Iterator[pd.DataFrame]]) -> Iterator[list[pd.DataFrame]]:
    """Yield batches of the same rows from each stream. Two arrays of pairs are read in batches of different lengths."""
    rests = [pd.DataFrame()] * len(streams)
    while True:
        rests = [rest if len(rest) else next(stream, rest) for rest, stream in zip(rests, streams, strict=True)]
        if not (count := min(map(len, rests))):
            if any(map(len, rests)):
                raise InputError("the two sides have different numbers of rows")
            return
        yield [rest[:count].reset_index(drop=True) for rest in rests]
        rests = [rest[count:] for rest in rests]


def _shown(paths: list[str], table: Table) -> list[str]:
    """Write image paths relative to the given folder, or to the table's, where they lie inside it."""
    given = Path.cwd() if isinstance(table, pd.DataFrame) else Path(table).absolute()
    start = given if given.is_dir() else given.parent
    return [(path.relative_to(start) if path.is_relative_to(start) else path).as_posix() for path in map(Path, paths)]
