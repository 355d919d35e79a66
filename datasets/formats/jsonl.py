"""JSON Lines: an object a line. pyarrow parses some megabytes of lines at a time."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from msvr.datasets.files import arrow_stream, open_text, reading
from msvr.datasets.formats.table import TableFile, check_plain, declared_categories
from msvr.datasets.spec import DataError, Dialect

CHARACTERS = 1 << 23


class JsonTable(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        self.encoding, self.most_rows, self.names = dialect.encoding, 0, []
        for block in self._blocks():
            self.names, self.most_rows = (
                list(dict.fromkeys(self.names + block.column_names)),
                self.most_rows + len(block),
            )
            self.categorical |= declared_categories(block.schema, dialect)
            self.check_size(self.most_rows, len(self.names))
        if not self.names:
            raise DataError(f"{path} has no rows")

    def _blocks(self) -> Iterator[pa.Table]:
        with reading(self.path, "JSON Lines", pa.ArrowException), open_text(self.path, self.encoding) as text:
            while lines := "".join(text.readlines(CHARACTERS)):
                if lines.strip():
                    content = arrow_stream(lines.encode())
                    yield pyarrow.json.read_json(content, pyarrow.json.ReadOptions(block_size=content.size() + 1))

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[position] for position in positions]
        for block in self._blocks():
            check_plain(self.path, (field for field in block.schema if field.name in names), self.label_lists)
            present = set(block.column_names)
            yield [block[name].combine_chunks() if name in present else pa.nulls(len(block)) for name in names]
