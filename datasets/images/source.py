"""Images that are read a batch at a time."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from msvr.datasets.assembly import narrowed
from msvr.datasets.images.pictures import Framing, framed, picture
from msvr.datasets.spec import DataError


def _threads() -> int:
    """As many as compute: Ray sets this variable to a worker's CPUs."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(16, int(given) if given.isdigit() else os.cpu_count() or 1))


@dataclass(frozen=True)
class Images:
    """`items` gives a path, a Pillow image or an array for each position, and `rows` are the positions in use."""

    items: Any
    rows: np.ndarray
    fingerprint: str
    framing: Framing = field(default_factory=Framing)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: np.ndarray) -> "Images":
        return replace(self, rows=self.rows[rows], fingerprint=narrowed(self.fingerprint, rows))

    def each(self, function: Callable[[Any], Any], indices: list[int]) -> list[Any]:
        items = [self.items[int(row)] for row in self.rows[indices]]
        with ThreadPoolExecutor(_threads()) as pool:  # Pillow decodes without Python's lock
            return list(pool.map(function, items))

    def fetch(self, indices: list[int]) -> np.ndarray:
        """(rows, 3, size, size) uint8"""
        return np.stack(self.each(lambda item: framed(item, self.framing), indices))

    @property
    def paths(self) -> list[str]:
        return [self.items[row] for row in self.rows] if isinstance(self.items, list) else []


def image_files(paths: list[str]) -> Images:
    return Images(paths, np.arange(len(paths)), "")


def checked(images: Images) -> Images:
    """Reads every file once, so that a broken one is named now. The fingerprint is of their contents."""

    def check(path: str) -> bytes | DataError:
        try:
            picture(path, 8)
        except DataError as error:
            return error
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    digest, errors = hashlib.sha256(), []
    with tqdm(total=len(images), desc="checking images", delay=3, leave=False, disable=None) as bar:
        for first in range(0, len(images), 256):
            results = images.each(check, list(range(first, min(first + 256, len(images)))))
            errors += [result for result in results if isinstance(result, DataError)]
            digest.update(b"".join(result for result in results if isinstance(result, bytes)))
            bar.update(len(results))
            if len(errors) > 3:
                break
    if errors:
        raise DataError("; ".join(map(str, errors[:3])) + ("; and more" if len(errors) > 3 else ""))
    return replace(images, fingerprint=digest.hexdigest())
