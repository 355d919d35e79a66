"""What every reader returns."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np


class LazyRows(Protocol):
    """Inputs that are loaded as they are needed: image files, texts, or a user's dataset."""

    fingerprint: str

    def __len__(self) -> int: ...

    def fetch(self, indices: list[int]) -> Any: ...

    def take(self, rows: np.ndarray) -> "LazyRows":
        """Only these rows, in this order."""


@dataclass(frozen=True)
class Split:
    """The rows of one split. Training rows are in a seeded random order."""

    #: (rows, features) float32; (rows, channels, height, width) uint8 or float32; a raw array; or LazyRows.
    x: Any
    y: np.ndarray | None = None  # (rows, tasks) bool
    time: np.ndarray | None = None  # (rows,) float64
    event: np.ndarray | None = None  # (rows,) bool
    group: np.ndarray | None = None  # (rows,) int64, an index into Dataset.groups
    sides: np.ndarray | None = None  # (rows, 2) int64: for pairs, a number for each side, equal for equal ones
    subject: np.ndarray | None = None  # (rows,) int64: equal for the rows of one `split_by` value, and for copies
    row: np.ndarray | None = None  # (rows,) int64: the place among the data rows of its file, from 0
    labelled: np.ndarray | None = None  # (rows, tasks) bool: false where a label is masked, and `y` then is too


@dataclass(frozen=True)
class SeenRows:
    """The rows that a model was trained or chosen on, as digests. They must not judge a model that starts from it."""

    keys: np.ndarray = field(default_factory=lambda: np.zeros((0, 5), np.uint64))  # see tabular/seen_rows.py
    trained: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # (rows,): false for a validation row


@dataclass(frozen=True)
class Dataset:
    """Three splits, and all that is needed to treat new rows as the training rows were treated."""

    train: Split
    val: Split
    test: Split
    tasks: list[str]
    fingerprint: str
    groups: list[str] = field(default_factory=list)
    # Images stay as stored. A model sees (x − mean) / std, with one number for each channel.
    mean: list[float] | None = None
    std: list[float] | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)  # plain JSON
    notes: list[str] = field(default_factory=list)  # what the user should hear before training
    #: What a model has seen once it is trained here, which includes what its starting weights had seen.
    seen: SeenRows = field(default_factory=SeenRows)
    #: For pairs: the inputs of each side, with the same rows in each split. The `x` here then has no columns.
    parts: tuple["Dataset", ...] = ()

    @property
    def outcomes_fingerprint(self) -> str:
        """Equal where the same rows are held out with the same outcomes, however their features are encoded."""
        if self.parts:  # pairs have no outcomes that would tell two sets apart
            return self.fingerprint
        digest = hashlib.sha256()
        for split in (self.val, self.test):
            for values in (split.row, split.y, split.labelled, split.time, split.event, split.group):
                digest.update(b"none" if values is None else values.tobytes())
        return digest.hexdigest()[:32]
