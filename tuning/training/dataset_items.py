"""Reads the items of a user's dataset, in this process or in loaders, and serves them as rows."""

import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from msvr.algorithms.own.names import MAIN
from msvr.datasets.assembly import narrowed
from msvr.datasets.images.folders import SPLIT_FOLDERS
from msvr.datasets.images.source import own_cpus
from msvr.datasets.spec import SUBJECT_NAME, DataConfig, DataError, listing

from ..console import say
from ..errors import describe
from . import user_code
from .loaders import Loaders

LABELS = ("y", "label", "labels", "target")
#: So many items, evenly spread, are looked at before training.
SAMPLE = 16
#: By default, items that take so many seconds get so many loaders.
SLOW, LOADERS = 0.001, 4
#: A loader takes at most so many rows at a time.
LARGEST_PIECE = 256
#: A dataset that reads one open file cannot serve two threads at once.
_reading = threading.Lock()


def sample_positions(count: int) -> list[int]:
    """Return a few positions that are spread evenly over so many items."""
    return np.unique(np.linspace(0, count - 1, SAMPLE).astype(int)).tolist()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global random streams of torch, NumPy and Python, which transforms draw from, and then restore them."""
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


class Items:
    """The inputs of all the dataset's splits, one after another. Each process builds the dataset for itself."""

    def __init__(self, config: DataConfig, imports: Path | None) -> None:
        self.config, self.imports, self.name = config, imports, str(config.dataset)
        self.unused: list[str] = []

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("splits", "loaders")}

    @cached_property
    def splits(self) -> dict[str, Any]:
        """The user's datasets, by the name of their split."""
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
                    return self.input_and_outcomes(part[row])[0]
                row -= len(part)
        raise IndexError(row)

    def input_and_outcomes(self, item: Any) -> tuple[Any, dict[str, Any]]:
        """Return an item's input, and its outcomes by name."""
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
        return x, {str(name): item[name] for name in outcomes} | {key: str(item[key]) for key in self.id_keys(item)}

    def id_keys(self, item: Any) -> list[str]:
        """Return an item's keys such as `patient_id`, which are read to notice a split that parts a person's rows."""
        config, keys = self.config, item if isinstance(item, Mapping) else ()
        used = (*config.labels, config.time, config.event, config.group, config.split_by, config.split_after)
        return [key for key in keys if key not in used and SUBJECT_NAME.search(str(key))]

    @cached_property
    def seconds(self) -> tuple[float, float]:
        """The median time of loading an item, by the clock and by the processor's time."""
        times = []
        with seeded(0):
            for row in sample_positions(len(self)):
                began = time.perf_counter(), time.process_time()
                self[row]
                times.append((time.perf_counter() - began[0], time.process_time() - began[1]))
        clock, processor = np.median(times, 0)
        return clock, processor

    def _default_loaders(self) -> int:
        """Choose how many loaders to start. They help if items wait for a disk or a network, or if cores are idle."""
        clock, processor = self.seconds
        mostly_waits, has_spare_cores = clock > 2 * processor, own_cpus() > 1 or torch.cuda.is_available()
        return LOADERS if clock > SLOW and (mostly_waits or has_spare_cores) else 0

    @cached_property
    def loaders(self) -> Loaders | None:
        """The processes that load items, or None if this process does."""
        count = self._default_loaders() if self.config.loaders is None else self.config.loaders
        if not count:
            return None
        code = {self.name: user_code.find(self.name, None)} if self.name.startswith(f"{MAIN}:") else {}
        try:
            loaders = Loaders(count, self, code)
            list(loaders.map(Items.__getitem__, [0] * count))
        except Exception as error:
            say(f"note: {self.name} is loaded by the process that trains, since no other can: {describe(error)[:200]}")
            return None
        return loaders

    def in_pieces(self, work: Callable[["Items", Any], Any], rows: Sequence[int]) -> Iterator[Any]:
        """Yield `work(items, piece)` for pieces of these rows, in their order. Any loaders share the pieces."""
        size = min(LARGEST_PIECE, math.ceil(len(rows) / (self.loaders.count if self.loaders else 1)))
        pieces = (rows[first : first + size] for first in range(0, len(rows), size))
        return self.loaders.map(work, pieces) if self.loaders else (work(self, piece) for piece in pieces)


def stacked(inputs: list[Any], join: Callable[[list[torch.Tensor]], torch.Tensor] = torch.stack) -> Any:
    """Join the inputs of several items into a batch. Inputs that are dicts give a dict of batches."""
    if isinstance(inputs[0], Mapping):
        return {name: stacked([each[name] for each in inputs], join) for name in inputs[0]}
    return join([x if isinstance(x, torch.Tensor) else torch.tensor(x) for x in inputs]).contiguous()


def _load(items: Items, rows: list[int], seed: int | None) -> Any:
    with nullcontext() if seed is None else seeded(seed):
        return stacked([items[row] for row in rows])


@dataclass(frozen=True)
class Tensors:
    """Rows of a user's dataset whose inputs are numbers, which reach the model as they are."""

    items: Items
    rows: np.ndarray
    fingerprint: str
    #: Whether the dataset has random transforms, and whether those act on these rows.
    random: bool
    transformed: bool = True

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Tensors":
        return replace(self, rows=self.rows[rows], fingerprint=narrowed(self.fingerprint, rows))

    @property
    def loaders(self) -> int:
        return self.items.loaders.count if self.items.loaders else 0

    def order(self, indices: list[int]) -> Callable[[], Any]:
        """Return a function that loads these rows. The batch's seed is drawn now, so the order of loading is free.

        Under random transforms a batch goes whole to one loader, while the others load later batches.
        """
        items, rows = self.items, self.rows[indices].tolist()
        work = partial(_load, seed=int(torch.randint(2**32, ())) if self.random else None)
        if not (loaders := items.loaders):
            return partial(work, items, rows)
        if self.random and self.transformed:
            return lambda: next(loaders.map(work, [rows]))
        return lambda: stacked(list(items.in_pieces(work, rows)), torch.cat)

    def fetch(self, indices: list[int]) -> Any:
        return self.order(indices)()
