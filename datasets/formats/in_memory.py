"""Tables that are held whole: JSON Lines files, and columns that come from no file."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from msvr.datasets.files import open_text, reading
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
        check_plain(self.path, chosen.schema)
        for batch in chosen.to_batches(self.batch_rows):
            yield batch.columns


def read_jsonl(path: Path, dialect: Dialect) -> ArrowTable:
    with reading(path, "JSON Lines", pa.ArrowException), open_text(path, dialect.encoding) as text:
        content = pa.BufferOutputStream()  # pyarrow's own memory, which its threads may let go of at any time
        content.write(text.read().encode())
        options = pyarrow.json.ReadOptions(block_size=1 << 26)  # no line may be longer
        return ArrowTable(path, dialect, pyarrow.json.read_json(pa.BufferReader(content.getvalue()), options))
