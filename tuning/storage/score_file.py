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


def _as_text(text: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, and the names of tasks and files are the user's text."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _for_csv(scores: "pd.DataFrame") -> "pd.DataFrame":
    names = {name: scores[name].map(_as_text) for name in scores.select_dtypes(exclude="number")}
    return scores.assign(**names).rename(columns=_as_text)


def write_scores(scores: "pd.DataFrame", out: Path | None) -> None:
    if out is None:
        _for_csv(scores).to_csv(sys.stdout, index=False)
        return
    parquet = out.suffix.lower() == ".parquet"
    try:
        replace_file(out, scores.to_parquet(index=False) if parquet else _for_csv(scores).to_csv(index=False).encode())
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
