"""Parquet: one file, or a folder of parts."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from msvr.datasets.files import reading
from msvr.datasets.formats.table import TableFile, check_plain, declared_categories
from msvr.datasets.spec import DataError, Dialect, listing


def _reading(path: Path) -> AbstractContextManager[None]:
    return reading(path, "a Parquet file", pa.ArrowException)


def _parts(folder: Path) -> dict[Path, dict[str, pa.Scalar]]:
    """Each part in order, with the columns that the names of its folders give, as in `year=2024`."""
    import pyarrow.dataset  # slow to import

    inside = [
        file.relative_to(folder) for file in folder.rglob("*") if file.suffix in (".parquet", ".pq") and file.is_file()
    ]
    inside = [file for file in inside if not any(name[0] in "._" for name in file.parts)]
    if (
        len(
            splits := {
                named[1] for file in inside if (named := re.match(r"(train|val|test)[a-z]*[-./]", file.as_posix()))
            }
        )
        > 1
    ):
        raise DataError(
            f"{folder} holds the splits {listing(sorted(splits))}; give each as data.path, val_path or test_path"
        )
    try:
        files, hive = (
            [str(folder / file) for file in inside],
            {"partitioning": "hive", "partition_base_dir": str(folder)},
        )
        found = pyarrow.dataset.dataset(files, format="parquet", **hive).get_fragments()
        parts = {Path(each.path): pyarrow.dataset.get_partition_keys(each.partition_expression) for each in found}
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{folder} is not a folder of Parquet parts: {str(error)[:200]}") from None
    if not parts:
        raise DataError(f"{folder} holds no Parquet parts")
    in_order = sorted(parts, key=lambda part: re.sub(r"\d+", lambda number: number[0].zfill(20), str(part)))
    return {part: {name: pa.scalar(value) for name, value in parts[part].items()} for part in in_order}


class ParquetTable(TableFile):
    columnar = True

    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        self._parts = _parts(path) if path.is_dir() else {path: {}}
        self.most_rows = 0
        fields: dict[tuple[str, pa.DataType], pa.Field] = {}
        for part, constants in self._parts.items():
            with _reading(part), pq.ParquetFile(part) as file:
                schema, self.most_rows = file.schema_arrow, self.most_rows + file.metadata.num_rows
            own = [*schema, *(pa.field(name, x.type) for name, x in constants.items() if name not in schema.names)]
            if fields and (differing := set(self.names) ^ {field.name for field in own}):
                raise DataError(f"{part} differs from the other parts of {path} in the column {min(differing)!r}")
            self.names = self.names if fields else [field.name for field in own]
            fields |= {(field.name, field.type): field for field in own}
        self._fields = list(fields.values())
        self.categorical = declared_categories(self._fields, dialect)
        self.check_size(self.most_rows, len(self.names))

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[position] for position in positions]
        wanted = set(names)
        check_plain(self.path, (field for field in self._fields if field.name in wanted), self.label_lists)
        for part, constants in self._parts.items():
            # Buffered reads keep a page of each column in memory, where the default keeps a whole row group.
            with _reading(part), pq.ParquetFile(part, pre_buffer=False, buffer_size=1 << 14) as file:
                stored = wanted.intersection(file.schema_arrow.names)
                for batch in file.iter_batches(self.batch_rows, columns=list(stored), use_threads=False):
                    yield [batch[name] if name in stored else pa.repeat(constants[name], len(batch)) for name in names]
