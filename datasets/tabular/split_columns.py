"""The columns that steer the split: `split_by` and `split_after`."""

import warnings
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from msvr.datasets.spec import DataError, listing
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, ColumnReader


def with_split_columns(outcomes: Outcomes, columns: ColumnReader, by: str | None, after: str | None) -> Outcomes:
    if by is not None:
        column = cast(Categories, columns.values[by])
        blank = column.among({""})
        subject = np.where(blank, len(column.keys) + np.arange(len(blank)), column.codes)
        notes = [f"{blank.sum():,} rows have no value in {by!r}, and are split one by one"] if blank.any() else []
        outcomes = replace(outcomes, subject=subject, notes=outcomes.notes + notes)
    if after is not None:
        column = cast(Categories, columns.values[after])
        if (blank := column.among({""}) & outcomes.known).any():
            raise DataError(f"data.split_after: {columns.where(int(blank.argmax()))} has no value in {after!r}")
        numbers = columns.tables[0].notation.numbers(pa.array(column.shown))
        outcomes = replace(outcomes, moment=(_dates(column.shown, after) if numbers is None else numbers)[column.codes])
    return outcomes


def _dates(texts: list[str], name: str) -> np.ndarray:
    """The rank of each date. Whether days or months come first must show, unless the order is the same."""
    readings = []
    for options in ({"format": "ISO8601"}, {"dayfirst": False}, {"dayfirst": True}):
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(pd.Series(texts), utc=True, errors="coerce", **options)
        if not (unread := [text for text, lost in zip(texts, parsed.isna(), strict=True) if text and lost]):
            readings.append(parsed.rank().to_numpy())
            if "format" in options:
                break
    if not readings:
        raise DataError(
            f"data.split_after: column {name!r} needs numbers, or dates in one format, not {listing(unread, 1)}"
        )
    if not np.array_equal(readings[0], readings[-1], equal_nan=True):
        raise DataError(
            f"data.split_after: the dates in {name!r} may begin with the day or the month; write them as 2024-12-31"
        )
    return readings[0]
