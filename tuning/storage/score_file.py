"""Writes the scores of `msvr predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .folder import replace_file

if TYPE_CHECKING:
    import pandas as pd


def check_target(out: Path | None, table: Path) -> None:
    if out is not None and out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"--out must end in .csv or .parquet, not {out.name!r}")
    if out is not None and out.exists() and table.exists() and out.samefile(table):
        raise InputError(f"--out would replace the rows being scored, {table}; choose another name")


def write_scores(scores: "pd.DataFrame", out: Path | None) -> None:
    # A spreadsheet runs a cell that begins like a formula, and task names are the user's text.
    header = [f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name for name in scores.columns]
    if out is None:
        scores.to_csv(sys.stdout, index=False, header=header)
        return
    parquet = out.suffix.lower() == ".parquet"
    try:
        replace_file(
            out, scores.to_parquet(index=False) if parquet else scores.to_csv(index=False, header=header).encode()
        )
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
