"""`data.dataset`: a torch or Hugging Face dataset that a function of the user's returns."""

import hashlib
import random
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from tqdm import tqdm

from msvr.datasets.assembly import assemble, narrowed
from msvr.datasets.dataset import Dataset
from msvr.datasets.formats.in_memory import ArrowTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.images.folders import SPLIT_FOLDERS
from msvr.datasets.images.source import Images
from msvr.datasets.images.survey import surveyed
from msvr.datasets.spec import DataConfig, DataError, listing
from msvr.datasets.tabular.training_rows import split_outcomes
from msvr.datasets.text.texts import Texts

from ..errors import InputError, describe
from . import user_code

LABELS = ("y", "label", "labels", "target")
#: So many inputs, evenly spread, are looked at before training and make the fingerprint.
SAMPLE = 16
#: A dataset that reads one open file cannot serve two threads at once.
_reading = threading.Lock()


class Items:
    """The inputs of all the dataset's splits, one after another. Each process calls the function for itself."""

    def __init__(self, config: DataConfig, imports: Path | None) -> None:
        self.config, self.imports, self.name = config, imports, str(config.dataset)
        self.unused: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "splits"}

    @cached_property
    def splits(self) -> dict[str, Any]:
        with seeded(self.config.split_seed):  # so that a random_split in it is the same in every process
            made = user_code.call(self.name, self.imports, object)
        given = made if isinstance(made, Mapping) else {"train": made}
        named = {SPLIT_FOLDERS.get(str(key).lower(), key): part for key, part in given.items()}
        self.unused = [key for key in named if key not in SPLIT_FOLDERS]
        if "train" not in named:
            raise DataError(f"{self.name} must return a dataset, or a dict with the key train; it has {listing(given)}")
        if not all(hasattr(part, "__len__") and hasattr(part, "__getitem__") and len(part) for part in named.values()):
            raise DataError(f"{self.name} must return datasets with rows, a length and positions, not a stream")
        return {split: named[split] for split in ("train", "val", "test") if split in named}

    def __len__(self) -> int:
        return sum(map(len, self.splits.values()))

    def __getitem__(self, row: int) -> Any:
        with _reading:
            for part in self.splits.values():
                if row < len(part):
                    return self.parted(part[row])[0]
                row -= len(part)
        raise IndexError(row)

    def parted(self, item: Any) -> tuple[Any, dict[str, Any]]:
        """An item's input, and its outcomes by name."""
        config = self.config
        if isinstance(item, tuple | list) and len(item) == 2:
            return item[0], dict(item[1]) if isinstance(item[1], Mapping) else {"y": item[1]}
        if not isinstance(item, Mapping):
            raise DataError(f"an item of {self.name} must be (x, y) or a dict, not a {type(item).__name__}")
        named = [name for name in (*config.labels, config.time, config.event) if name is not None]
        outcomes = named or [name for name in LABELS if name in item][:1]
        inputs = [name for name in (config.text, config.image) if name is not None]
        outcomes += [name for name in (config.group, config.split_by, config.split_after) if name is not None]
        if not outcomes or not {*outcomes, *inputs} <= item.keys():
            raise DataError(f"set data.labels, and data.text or data.image, to keys of {self.name}: {listing(item)}")
        inputs = inputs or [name for name in item if name not in outcomes]
        x = item[inputs[0]] if len(inputs) == 1 else {name: item[name] for name in inputs}
        return x, {str(name): item[name] for name in outcomes}

    def outcomes(self, part: Any) -> list[dict[str, Any]]:
        """Without loading every input, where the dataset offers that."""
        first = self.parted(part[0])[1]
        if hasattr(part, "select_columns"):  # Hugging Face's
            return list(part.select_columns(list(first)))
        targets, looked_at = getattr(part, "targets", ()), _spread(len(part))
        if len(targets) == len(part) and all(
            np.array_equal(targets[i], self.parted(part[i])[1].get("y", ())) for i in looked_at
        ):
            return [{"y": y} for y in targets]
        rows = tqdm(range(len(part)), desc="reading labels", delay=3, leave=False, disable=None)
        return [{key: np.asarray(value).copy() for key, value in self.parted(part[row])[1].items()} for row in rows]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """The global streams of torch, NumPy and Python, which transforms draw from. Afterwards they are as they were."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def _stacked(inputs: list[Any]) -> Any:
    if isinstance(inputs[0], Mapping):
        return {name: _stacked([each[name] for each in inputs]) for name in inputs[0]}
    return torch.stack([x if isinstance(x, torch.Tensor) else torch.tensor(x) for x in inputs]).contiguous()


@dataclass(frozen=True)
class Tensors:
    """Rows whose inputs are numbers, which reach the model as they are."""

    items: Items
    rows: np.ndarray
    fingerprint: str
    #: Whether the dataset has random transforms.
    random: bool

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Tensors":
        return replace(self, rows=self.rows[rows], fingerprint=narrowed(self.fingerprint, rows))

    def fetch(self, indices: list[int]) -> Any:
        with seeded(int(torch.randint(2**32, ()))) if self.random else nullcontext():
            return _stacked([self.items[int(row)] for row in self.rows[indices]])


def _spread(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, SAMPLE).astype(int)).tolist()


def _digest(x: Any) -> bytes:
    if isinstance(x, Mapping):
        return b"".join(map(_digest, x.values()))
    return hashlib.sha256(np.asarray(x.float() if isinstance(x, torch.Tensor) else x).tobytes()).digest()


def _look(items: Items, seed: int) -> tuple[list[Any], bool]:
    """Some inputs, and whether loading them drew from a global stream."""

    def next_draws() -> tuple[float, ...]:
        return float(torch.rand(())), random.random(), np.random.random()

    with seeded(seed):
        untouched = next_draws()
    with seeded(seed):
        return [items[row] for row in _spread(len(items))], next_draws() != untouched


def _table(items: Items, split: str) -> TableFile:
    config, part = items.config, items.splits[split]
    columns: dict[str, pa.Array] = {}
    rows = items.outcomes(part)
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
        sample, draws = _look(items, 0)
        everything = np.arange(len(items))
        fingerprint = hashlib.sha256(b"".join(map(_digest, sample))).hexdigest()
        if [*map(_digest, sample)] != [*map(_digest, _look(items, 0)[0])]:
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
            source, stacked = Tensors(items, everything, fingerprint, draws), _stacked(sample)
            shape, dtype = ((), None) if isinstance(stacked, dict) else (stacked.shape[1:], str(stacked.dtype))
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
    if isinstance(source, Images):
        parts, recipe, more = surveyed(parts, recipe)
        notes += more
    return assemble(parts, outcomes, splits, recipe, notes)
