"""Columns that come from no file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from msvr.datasets.formats.table import TableFile, check_plain
from msvr.datasets.spec import DataError, Dialect


class ArrowTable(TableFile):
    """`path` is what messages call it."""

    columnar = True

    def __init__(self, path: Path, dialect: Dialect, table: pa.Table) -> None:
        super().__init__(path, dialect)
        self.table, self.names, self.most_rows = table, table.column_names, table.num_rows
        if not self.names:
            raise DataError(f"{path} has no rows")
        self.check_size(self.most_rows, len(self.names))

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        chosen = self.table.select(positions)
        check_plain(self.path, chosen.schema, self.label_lists)
        for batch in chosen.to_batches(self.batch_rows):
            yield batch.columns
