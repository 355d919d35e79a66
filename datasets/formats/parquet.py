"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from msvr.datasets.files import reading
from msvr.datasets.formats.table import TableFile, check_plain
from msvr.datasets.spec import Dialect


class ParquetTable(TableFile):
    columnar = True

    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        with reading(path, "a Parquet file", pa.ArrowException), pq.ParquetFile(path) as file:
            self.schema, self.most_rows = file.schema_arrow, file.metadata.num_rows
        self.names = self.schema.names
        self.categorical = {field.name for field in self.schema if pa.types.is_dictionary(field.type)}
        self.check_size(self.most_rows, len(self.names))

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[position] for position in positions]
        check_plain(self.path, map(self.schema.field, positions))
        # Buffered reads keep a page of each column in memory, where the default keeps a whole row group.
        with (
            reading(self.path, "a Parquet file", pa.ArrowException),
            pq.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 14) as file,
        ):
            for batch in file.iter_batches(self.batch_rows, columns=names, use_threads=False):
                yield batch.select(names).columns
