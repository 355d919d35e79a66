"""Loads `data.dataset`: a torch or Hugging Face dataset that a function of the user's returns."""

import hashlib
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from tqdm import tqdm

from msvr.datasets.assembly import assemble
from msvr.datasets.dataset import Dataset, SeenRows
from msvr.datasets.formats.in_memory import ArrowTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.images.source import Images
from msvr.datasets.spec import DataConfig, DataError, listing
from msvr.datasets.tabular import digests
from msvr.datasets.tabular.separation import separated
from msvr.datasets.tabular.training_rows import check_other_columns, partition_outcomes
from msvr.datasets.tabular.whole_inputs import WholeInputs, image_inputs, text_inputs
from msvr.datasets.text.texts import Texts

from ..errors import InputError, describe
from .dataset_items import Items, Tensors, sample_positions, seeded, stacked

#: Rows of at most so many numbers may be those of a table, and equal by chance.
MOST_COLUMNS = 256


def _digest(x: Any) -> bytes:
    if isinstance(x, Mapping):
        return b"".join(map(_digest, x.values()))
    return hashlib.sha256(np.asarray(x.float() if isinstance(x, torch.Tensor) else x).tobytes()).digest()


def _load_sample(inputs: Any, rows: Sequence[int] | np.ndarray) -> tuple[list[Any], bool]:
    """Return the inputs of a few of these rows, and whether loading them drew from a global random stream."""

    def next_draws() -> tuple[float, ...]:
        return float(torch.rand(())), random.random(), np.random.random()

    with seeded(0):
        untouched = next_draws()
    with seeded(0):
        return [inputs[int(rows[place])] for place in sample_positions(len(rows))], next_draws() != untouched


def _read_outcomes(split: str, items: Items, rows: Sequence[int]) -> list[dict[str, Any]]:
    read = (items.input_and_outcomes(items.splits[split][row])[1] for row in rows)
    return [{key: np.asarray(value).copy() for key, value in outcomes.items()} for outcomes in read]


def _outcomes(items: Items, split: str) -> list[dict[str, Any]]:
    """Return the outcomes of each item of a split, without loading its input if the dataset allows that."""
    part = items.splits[split]
    first, rows = items.input_and_outcomes(part[0])[1], range(len(part))
    if hasattr(part, "select_columns"):  # Hugging Face's
        return list(part.select_columns(list(first)))
    targets = getattr(part, "targets", ())
    has_all_outcomes = len(targets) == len(part) and len(first) == 1
    if has_all_outcomes and all(
        np.array_equal(targets[i], items.input_and_outcomes(part[i])[1].get("y", ()))
        for i in sample_positions(len(part))
    ):
        return [{"y": y} for y in targets]
    read, (_, draws) = partial(_read_outcomes, split), _load_sample(part, rows)
    # Labels may be random too, and must come from this process's seed.
    pieces = (read(items, [row]) for row in rows) if draws else items.in_pieces(read, rows)
    return list(tqdm(chain.from_iterable(pieces), "reading labels", len(rows), delay=3, leave=False, disable=None))


def _table(items: Items, split: str) -> TableFile:
    """Return the outcomes of a split as a table, which is then read as a file's columns are."""
    config, part = items.config, items.splits[split]
    columns: dict[str, pa.Array] = {}
    rows, ids = _outcomes(items, split), items.id_keys(part[0])
    for name in rows[0]:
        if name in ids:
            columns[name] = pa.array([str(row[name]) for row in rows])
            continue
        feature = part.features[name] if hasattr(part, "select_columns") else None
        if tags := getattr(getattr(feature, "feature", None), "names", ()):  # a list of Hugging Face's ClassLabel
            columns |= {tag: pa.array([int(code in row[name]) for row in rows]) for code, tag in enumerate(tags)}
            continue
        values = np.array([np.asarray(row[name]) for row in rows]).reshape(len(rows), -1).T
        # Hugging Face's ClassLabel has −1 for no label. Of two classes, the second is positive.
        if classes := getattr(feature, "names", ()):
            shown = classes if len(classes) > 2 else ["0", "1"]
            values = np.array([*shown, ""])[values]
        columns |= {name if len(values) == 1 else f"{name}{i}": pa.array(each) for i, each in enumerate(values)}
    table = ArrowTable(Path(f"{items.name} ({split})"), config, pa.table(columns))
    others = (config.time, config.event, config.group, config.split_by, config.split_after, *ids)
    table.outcomes = [name for name in columns if name not in others]
    return table


def _row_digests(items: Items, rows: Sequence[int], *, draws: bool) -> np.ndarray:
    """Return a digest of each row's input. Random transforms get the same seed for each, so that copies stay equal."""

    def content(row: int) -> bytes:
        try:
            with seeded(0) if draws else nullcontext():
                return _digest(items[row])
        except Exception:  # it is named if it is ever needed, and an unreadable test row costs no model
            return f"unreadable row {row}".encode()

    return digests.of_bytes(map(content, rows))


def _tensor_contents(source: Tensors, example: Any, rows: np.ndarray) -> digests.Contents:
    """Load every row once, to find its copies."""
    items = source.items
    pieces = items.in_pieces(partial(_row_digests, draws=source.random), rows.tolist())
    found = chain.from_iterable(pieces)
    bar = tqdm(found, "looking for copies", len(rows), delay=3, leave=False, disable=None)

    @cache
    def matrix() -> np.ndarray:
        with _reading(items):
            return np.asarray(source.fetch(rows.tolist()).float().reshape(len(rows), -1))

    is_table = isinstance(example, torch.Tensor) and example[0].numel() <= MOST_COLUMNS and not source.random
    return digests.Contents(np.fromiter(bar, np.uint64), (lambda: iter(matrix().T)) if is_table else None)


def _tensor_inputs(source: Tensors, sample: list[Any], rows: np.ndarray) -> WholeInputs:
    batch = stacked(sample)
    recipe: dict[str, Any] = {"kind": "arrays", "shape": [], "dtype": None}
    if not isinstance(batch, dict):
        recipe |= {"shape": list(batch.shape[1:]), "dtype": str(batch.dtype).removeprefix("torch.")}

    def split(splits: list[np.ndarray]) -> tuple[list[Any], dict[str, Any], list[str]]:
        parts = [source.take(each) for each in splits]
        if source.random:  # often only the training rows are transformed
            parts = [replace(part, transformed=_load_sample(source.items, part.rows)[1]) for part in parts]
        return parts, recipe, []

    return WholeInputs(_tensor_contents(source, batch, rows), split)


def _inputs(items: Items, rows: np.ndarray) -> WholeInputs:
    """Look at the inputs of these rows, which may be texts, Pillow images or tensors."""
    everything = np.arange(len(items))
    sample, draws = _load_sample(items, everything)
    sample_digests = [_digest(x) for x in sample]
    if sample_digests != [_digest(x) for x in _load_sample(items, everything)[0]]:
        raise DataError(
            f"{items.name} gives other inputs each time, whatever the seed; let its transforms draw from the "
            "global streams of torch, NumPy or random"
        )
    fingerprint = hashlib.sha256(b"".join(sample_digests)).hexdigest()
    if isinstance(sample[0], str):
        texts = Texts(pa.array([items[row] or "" for row in range(len(items))], pa.large_string()))
        return text_inputs(texts, {"kind": "text", "column": items.config.text or "text"}, rows, items.name)
    if isinstance(sample[0], Image.Image):
        if draws:
            raise DataError(f"{items.name} transforms its images at random; return tensors, or use model.augment")
        return image_inputs(Images(items, everything, fingerprint), {"kind": "image files", "column": "file"}, rows)
    return _tensor_inputs(Tensors(items, everything, fingerprint, draws), sample, rows)


@contextmanager
def _reading(items: Items) -> Iterator[None]:
    """Turn an error in the user's code into one line."""
    try:
        yield
    except (DataError, InputError):
        raise
    except Exception as error:
        raise DataError(
            f"cannot read the items of {items.name}: {describe(error)}. Each needs an input of one shape, and a label"
        ) from error


def load_own_dataset(config: DataConfig, imports: Path | None, seen: SeenRows | None) -> Dataset:
    """Read the labels of the user's dataset, and split it. Its inputs stay in it, and are loaded as they are needed."""
    items = Items(config, imports)
    with _reading(items), seeded(0):
        tables = {split: _table(items, split) for split in items.splits}
    of_tables = config.model_copy(update={"labels": []})  # the tables say which of their columns are labels
    partition = partition_outcomes(tables, of_tables)
    with _reading(items):
        inputs = _inputs(items, partition.rows)
    partition = separated(partition, inputs.contents, config, seen)
    parts, recipe, notes = inputs.split(partition.splits)
    notes += check_other_columns(tables, [], partition, of_tables)
    if items.unused:
        notes.append(f"{items.name}: only train, val and test are read, not {listing(items.unused)}")
    return assemble(parts, partition, recipe | {"named": True, "columns": [], "dialect": {}}, notes)
