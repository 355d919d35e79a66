"""`data.dataset`: a torch or Hugging Face dataset that a function of the user's returns."""

import hashlib
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from tqdm import tqdm

from msvr.datasets.assembly import assemble
from msvr.datasets.dataset import Dataset
from msvr.datasets.formats.in_memory import ArrowTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.images.source import Images
from msvr.datasets.images.survey import surveyed
from msvr.datasets.spec import DataConfig, DataError, listing
from msvr.datasets.tabular.training_rows import split_outcomes
from msvr.datasets.text.texts import Texts

from ..errors import InputError, describe
from .dataset_items import Items, Tensors, seeded, spread, stacked


def _digest(x: Any) -> bytes:
    if isinstance(x, Mapping):
        return b"".join(map(_digest, x.values()))
    return hashlib.sha256(np.asarray(x.float() if isinstance(x, torch.Tensor) else x).tobytes()).digest()


def _look(inputs: Any, rows: Sequence[int] | np.ndarray) -> tuple[list[Any], bool]:
    """Some of these rows, and whether loading them drew from a global stream."""

    def next_draws() -> tuple[float, ...]:
        return float(torch.rand(())), random.random(), np.random.random()

    with seeded(0):
        untouched = next_draws()
    with seeded(0):
        return [inputs[int(rows[place])] for place in spread(len(rows))], next_draws() != untouched


def _read_outcomes(split: str, items: Items, rows: Sequence[int]) -> list[dict[str, Any]]:
    read = (items.parted(items.splits[split][row])[1] for row in rows)
    return [{key: np.asarray(value).copy() for key, value in outcomes.items()} for outcomes in read]


def _outcomes(items: Items, split: str) -> list[dict[str, Any]]:
    """Without loading every input, where the dataset offers that."""
    part = items.splits[split]
    first, rows = items.parted(part[0])[1], range(len(part))
    if hasattr(part, "select_columns"):  # Hugging Face's
        return list(part.select_columns(list(first)))
    targets = getattr(part, "targets", ())
    if len(targets) == len(part) and all(
        np.array_equal(targets[i], items.parted(part[i])[1].get("y", ())) for i in spread(len(part))
    ):
        return [{"y": y} for y in targets]
    read, (_, draws) = partial(_read_outcomes, split), _look(part, rows)
    # Labels may be random too, and must come from this process's seed.
    pieces = (read(items, [row]) for row in rows) if draws else items.in_pieces(read, rows)
    return list(tqdm(chain.from_iterable(pieces), "reading labels", len(rows), delay=3, leave=False, disable=None))


def _table(items: Items, split: str) -> TableFile:
    config, part = items.config, items.splits[split]
    columns: dict[str, pa.Array] = {}
    rows = _outcomes(items, split)
    for name in rows[0]:
        feature = part.features[name] if hasattr(part, "select_columns") else None
        if tags := getattr(getattr(feature, "feature", None), "names", ()):  # a list of Hugging Face's ClassLabel
            columns |= {tag: pa.array([int(code in row[name]) for row in rows]) for code, tag in enumerate(tags)}
            continue
        values = np.array([np.asarray(row[name]) for row in rows]).reshape(len(rows), -1).T
        if classes := getattr(
            feature, "names", ()
        ):  # Hugging Face's ClassLabel, in which −1 is no label. Of two classes, the second is positive.
            shown = classes if len(classes) > 2 else ["0", "1"]
            values = np.array([*shown, ""])[values]
        columns |= {name if len(values) == 1 else f"{name}{i}": pa.array(each) for i, each in enumerate(values)}
    table = ArrowTable(Path(f"{items.name} ({split})"), config, pa.table(columns))
    others = (config.time, config.event, config.group, config.split_by, config.split_after)
    table.outcomes = [name for name in columns if name not in others]
    return table


def load_own_dataset(config: DataConfig, imports: Path | None) -> Dataset:
    items = Items(config, imports)
    try:
        with seeded(0):
            tables = {split: _table(items, split) for split in items.splits}
        everything = np.arange(len(items))
        sample, draws = _look(items, everything)
        fingerprint = hashlib.sha256(b"".join(map(_digest, sample))).hexdigest()
        if [*map(_digest, sample)] != [*map(_digest, _look(items, everything)[0])]:
            raise DataError(
                f"{items.name} gives other inputs each time, whatever the seed; let its transforms draw from the "
                "global streams of torch, NumPy or random"
            )
        source: Any
        if isinstance(sample[0], str):
            source = Texts(pa.array([items[row] or "" for row in range(len(items))], pa.large_string()))
            recipe: dict[str, Any] = {"kind": "text", "column": config.text or "text"}
        elif isinstance(sample[0], Image.Image):
            if draws:
                raise DataError(f"{items.name} transforms its images at random; return tensors, or use model.augment")
            source, recipe = Images(items, everything, fingerprint), {"kind": "image files", "column": "file"}
        else:
            source, batch = Tensors(items, everything, fingerprint, draws), stacked(sample)
            shape, dtype = ((), None) if isinstance(batch, dict) else (batch.shape[1:], str(batch.dtype))
            recipe = {"kind": "arrays", "shape": list(shape), "dtype": dtype and dtype.removeprefix("torch.")}
    except (DataError, InputError):
        raise
    except Exception as error:
        raise DataError(
            f"cannot read the items of {items.name}: {describe(error)}. Each needs an input of one shape, and a label"
        ) from error
    outcomes, splits, notes = split_outcomes(tables, config.model_copy(update={"labels": []}))
    if items.unused:
        notes.append(f"{items.name}: only train, val and test are read, not {listing(items.unused)}")
    recipe |= {"named": True, "columns": [], "dialect": {}}
    parts: list[Any] = [source.take(rows) for rows in splits]
    if isinstance(source, Tensors) and draws:
        parts = [replace(part, transformed=len(part) > 0 and _look(items, part.rows)[1]) for part in parts]
    if isinstance(source, Images):
        parts, recipe, more = surveyed(parts, recipe)
        notes += more
    return assemble(parts, outcomes, splits, recipe, notes)
