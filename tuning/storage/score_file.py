"""Writes the scores of `msvr predict`."""

import re
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..errors import InputError
from .folder import replacing

if TYPE_CHECKING:
    import pandas as pd

#: A signed number, which a spreadsheet does not take for a formula.
NUMBER = re.compile(r"[-+]([\d.,]+(e[-+]?\d+)?%?|inf|infinity)", re.IGNORECASE)


def check_target(out: Path | None, table: Path) -> None:
    """Refuse an `--out` of an unknown type, or one that would replace the rows to score."""
    if out is not None and out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out must end in .csv or .parquet, not {out.name!r}")
    if out is not None and out.exists() and table.exists() and out.samefile(table):
        raise InputError(f"--out would replace the rows being scored, {table}; choose another name")


def as_text(cell: object) -> object:
    """Put a quote before a text that begins like a formula, which a spreadsheet would otherwise run."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky and not NUMBER.fullmatch(str(cell)) else cell


def _write_csv(batches: "Iterable[pd.DataFrame]", file: IO[Any]) -> None:
    for place, scores in enumerate(batches):
        texts = {name: scores[name].astype(object).map(as_text) for name in scores.select_dtypes(exclude="number")}
        scores.assign(**texts).rename(columns=as_text).to_csv(file, index=False, header=place == 0)


def _write_parquet(batches: "Iterable[pd.DataFrame]", file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (pa.Table.from_pandas(scores, preserve_index=False).replace_schema_metadata() for scores in batches)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            try:
                writer.write_table(table.cast(first.schema))
            except pa.ArrowException:
                raise InputError("a copied column changes its type within the file; give --out a .csv file") from None


def write_scores(batches: "Iterable[pd.DataFrame]", out: Path | None) -> None:
    if out is None:
        _write_csv(batches, sys.stdout)
        return
    try:
        with replacing(out) as file:
            (_write_parquet if out.suffix.lower() == ".parquet" else _write_csv)(batches, file)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror or error}") from None
