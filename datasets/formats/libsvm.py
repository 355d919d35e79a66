"""libsvm files, through scikit-learn.

A feature is named by its index as written. The label is the column `label`; where rows list several
labels, each becomes a 0/1 column such as `label_3`.
"""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_svmlight_file

from msvr.datasets.files import open_bytes, reading
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import DataError, Dialect


class LibsvmTable(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        with reading(path, "a libsvm file", OverflowError), open_bytes(path) as stream:
            # Guessing the first index, as scikit-learn would, can shift one file against another.
            self.x, labels = load_svmlight_file(io.BufferedReader(stream), multilabel=True, zero_based=True)
        self.most_rows, width = self.x.shape
        self.check_size(self.most_rows, width)
        self.labels = [[f"{label:.15g}" for label in row] for row in labels]
        if all(len(row) == 1 for row in labels):
            self.outcomes = ["label"]
        else:
            self.outcomes = [f"label_{label:.15g}" for label in sorted({label for row in labels for label in row})]
        self.names = [*self.outcomes, *map(str, range(0 if 0 in self.x.indices else 1, width))]

    def locate(self, names: Sequence[str]) -> list[int]:
        # An index or a label that this file never mentions is zero in every row.
        known = set(self.names)
        self.names += [name for name in names if name not in known and re.fullmatch(r"\d+|label_.+", name)]
        positions = {name: position for position, name in enumerate(self.names)}
        if absent := [name for name in names if name not in positions]:
            raise DataError(f"{self.path} lacks the training file's column {absent[0]!r}; libsvm features are numbered")
        return [positions[name] for name in names]

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        for start in range(0, self.most_rows, self.batch_rows):
            rows = slice(start, start + self.batch_rows)
            x, labels = self.x[rows].toarray(order="F"), self.labels[rows]
            yield [_column(self.names[position], x, labels) for position in positions]


def _column(name: str, x: np.ndarray, labels: list[list[str]]) -> pa.Array:
    if name == "label":
        return pa.array([row[0] for row in labels])
    if name.startswith("label_"):
        return pa.array([int(name.removeprefix("label_") in row) for row in labels])
    return pa.array(x[:, int(name)] if int(name) < x.shape[1] else np.zeros(len(x)))
