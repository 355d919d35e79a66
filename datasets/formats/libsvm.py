"""libsvm files, through scikit-learn, some megabytes of lines at a time.

A feature is named by its index as written. The label is the column `label`; where rows list several
labels, each becomes a 0/1 column such as `label_3`.
"""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_svmlight_file

from msvr.datasets.files import open_bytes, reading
from msvr.datasets.formats.table import BATCH_CELLS, TableFile
from msvr.datasets.spec import DataError, Dialect

BYTES = 1 << 22


class LibsvmTable(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        self.most_rows, several = 0, False
        self._used: set[int] = set()
        found: set[float] = set()
        for x, labels in self._blocks():
            self.most_rows += len(labels)
            self._used.update(np.unique(x.indices).tolist())
            self.check_size(self.most_rows, x.shape[1] - 1)
            found.update(*labels)
            several |= any(len(row) != 1 for row in labels)
        self.outcomes = [f"label_{label:.15g}" for label in sorted(found)] if several else ["label"]
        self._indices = range(0 if 0 in self._used else 1, max(self._used, default=0) + 1)
        self.names = [*self.outcomes, *map(str, self._indices)]
        self.check_size(self.most_rows, len(self._indices))

    def _blocks(self) -> Iterator[tuple[Any, list[tuple[float, ...]]]]:
        with reading(self.path, "a libsvm file", OverflowError), io.BufferedReader(open_bytes(self.path)) as stream:
            while lines := stream.readlines(BYTES):
                # Guessing the first index, as scikit-learn would, can shift one file against another.
                yield load_svmlight_file(io.BytesIO(b"".join(lines)), multilabel=True, zero_based=True)

    @property
    def used(self) -> Sequence[str]:
        return [str(index) for index in sorted(self._used)]

    @property
    def unused(self) -> Collection[str]:
        return {str(index) for index in self._indices if index not in self._used}

    def locate(self, names: Sequence[str]) -> list[int]:
        # An index or a label that this file never mentions is zero in every row.
        known = set(self.names)
        self.names += [name for name in names if name not in known and re.fullmatch(r"\d+|label_.+", name)]
        positions = {name: position for position, name in enumerate(self.names)}
        if absent := [name for name in names if name not in positions]:
            raise DataError(f"{self.path} lacks the training file's column {absent[0]!r}; libsvm features are numbered")
        return [positions[name] for name in names]

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[position] for position in positions]
        indices, step = [int(name) for name in names if name.isdigit()], max(1024, BATCH_CELLS // len(names))
        for x, labels in self._blocks():
            x.resize(len(labels), max(x.shape[1], 1 + max(indices, default=0)))
            for start in range(0, len(labels), step):
                features = iter(x[start : start + step][:, indices].toarray(order="F").T)
                own = [[f"{label:.15g}" for label in row] for row in labels[start : start + step]]
                yield [pa.array(next(features)) if name.isdigit() else _label(name, own) for name in names]


def _label(name: str, labels: list[list[str]]) -> pa.Array:
    if name == "label":
        return pa.array([row[0] for row in labels])
    return pa.array([int(name.removeprefix("label_") in row) for row in labels])
