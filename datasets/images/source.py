"""Images that are read a batch at a time."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from msvr.datasets.assembly import narrowed
from msvr.datasets.images.levels import Levels
from msvr.datasets.images.pictures import Framing, Item, framed


def own_cpus() -> int:
    """Those that this process computes on: Ray sets this variable to a worker's CPUs."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(16, int(given) if given.isdigit() else os.cpu_count() or 1))


def _framed_rows(levels: Levels, framing: Framing, items: Any, rows: list[int]) -> np.ndarray:
    return np.stack([framed(Item(items[row], levels), framing) for row in rows])


@dataclass(frozen=True)
class Images:
    """`items` gives a path, a Pillow image or an array for each position, and `rows` are the positions in use."""

    items: Any
    rows: np.ndarray
    fingerprint: str
    framing: Framing = field(default_factory=Framing)
    levels: Levels = field(default_factory=Levels)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Images":
        return replace(self, rows=self.rows[rows], fingerprint=narrowed(self.fingerprint, rows))

    def each(self, function: Callable[[Item], Any], indices: list[int]) -> list[Any]:
        items = [Item(self.items[int(row)], self.levels) for row in self.rows[indices]]
        with ThreadPoolExecutor(own_cpus()) as pool:  # Pillow decodes without Python's lock
            return list(pool.map(function, items))

    def fetch(self, indices: list[int]) -> np.ndarray:
        """(rows, 3, size, size) uint8"""
        if getattr(self.items, "loaders", None):  # a user's dataset, whose images may be slow to make
            work = partial(_framed_rows, self.levels, self.framing)
            return np.concatenate(list(self.items.in_pieces(work, self.rows[indices].tolist())))
        return np.stack(self.each(lambda item: framed(item, self.framing), indices))

    @property
    def paths(self) -> list[str]:
        return [self.items[row] for row in self.rows] if isinstance(self.items, list) else []


def image_files(paths: list[str], preprocessing: dict[str, Any] | None = None) -> Images:
    """New rows take the `preprocessing` of the training rows."""
    return Images(paths, np.arange(len(paths)), "", levels=Levels(**(preprocessing or {}).get("levels", {})))
