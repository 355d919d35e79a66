"""A data frame is read as the Parquet file that it would be saved as, so both give the same rows."""

import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from msvr.datasets.files import are_image_paths
from msvr.datasets.formats.table import UNTYPED
from msvr.datasets.spec import Column, DataConfig, DataError, listing


def as_parquet(frame: Any, name: str, images: Collection[Column] = ()) -> bytes:
    """From pandas, without the index, or from any frame that speaks Arrow. `name` is for messages.

    The paths in the columns `images` start at the working directory, and are saved absolute.
    """
    table = _as_table(frame, name)
    for place, column in enumerate(table.column_names):
        if {column, place, place - table.num_columns} & set(images):
            paths = [cell and str(Path(cell).absolute()) for cell in table[place].cast(pa.string()).to_pylist()]
            table = table.set_column(place, column, pa.array(paths, pa.string()))
    file = pa.BufferOutputStream()
    pq.write_table(table, file)
    return bytes(file.getvalue())


def _as_table(frame: Any, name: str) -> pa.Table:
    if isinstance(frame, pd.DataFrame):
        typed = [_column(str(name), values) for name, values in frame.items()]
        table = pa.table([cells for _, cells in typed], pa.schema(field for field, _ in typed))
    elif hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "columns"):
        table = pa.table(frame)
    else:
        raise DataError(f"{name} must be a data frame, not a {type(frame).__name__}; a file goes under data.path")
    if twice := {each for each in table.column_names if len(table.schema.get_all_field_indices(each)) > 1}:
        raise DataError(f"{name} has several columns named {listing(sorted(twice))}; rename them")
    return table


def image_columns(config: DataConfig) -> list[Column]:
    """The columns of `data.table` that hold the paths of images."""
    if not config.pairs:
        return [] if config.image is None else [config.image]
    head = _as_table(config.table[:200], "data.table")
    known = (*head.column_names, *range(-head.num_columns, head.num_columns))
    return [
        name
        for name in config.pairs
        if name in known and are_image_paths([*map(str, head.column(name).drop_null().to_pylist())])
    ]


def _column(name: str, values: pd.Series) -> tuple[pa.Field, pa.Array]:
    try:
        cells, metadata = pa.array(values, from_pandas=True), None
        if re.search("extension<|struct<>", str(cells.type)):  # intervals, periods, UUIDs
            cells = pa.array(values.astype("string"))
    except (pa.ArrowException, TypeError, OverflowError):  # numbers and text mixed, sparse, or beyond 64 bits
        cells, metadata = pa.array(values.astype("string")), {UNTYPED: b""}
    return pa.field(name, cells.type, metadata=metadata), cells


@contextmanager
def as_file(frame: Any, name: str, images: Collection[Column] = ()) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.parquet"
        path.write_bytes(as_parquet(frame, name, images))
        try:
            yield path
        except DataError as error:
            raise type(error)(str(error).replace(str(path), name)) from None
