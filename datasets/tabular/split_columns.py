"""The columns that steer the split: `split_by` and `split_after`."""

import re
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa

from msvr.datasets.spec import DataError, listing
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, ColumnReader

#: The ways of writing a date beside ISO's, with a space for every mark. pandas' own guess changes from cell to cell.
_DAYS = [
    *("%Y %m %d", "%Y %m", "%m %Y", "%d%m%Y", "%m%d%Y", "%m%Y"),
    *(
        f"{day} {year}"
        for day in ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d", "%b", "%B")
        for year in ("%Y", "%y")
    ),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]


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
        if numbers is None or any(re.fullmatch(r"0\d(\d{4}|\d{6}|\.\d{4})", text) for text in column.shown):  # 01.2020
            numbers = date_ranks(column.shown, after)
        outcomes = replace(outcomes, moment=numbers[column.codes])
    return outcomes


def date_ranks(texts: list[str], name: str) -> np.ndarray:
    """The rank of each date. Whether days or months come first must show, unless the order is the same."""
    cells = pd.Series([text or None for text in texts], dtype="string")
    plain = cells.str.replace(r"[-/., ]+", " ", regex=True)
    readings, unread = [], cells.dropna()
    for written, form in [(cells, "ISO8601"), *((plain, day + clock) for day in _DAYS for clock in _CLOCKS)]:
        if pd.isna(pd.to_datetime(written.dropna().iloc[0], utc=True, errors="coerce", format=form)):
            continue
        parsed = pd.to_datetime(written, utc=True, errors="coerce", format=form)
        unread = min(unread, cells[parsed.isna()].dropna(), key=len)
        if parsed.count() == cells.count():
            readings.append(parsed.rank().to_numpy())
            if form == "ISO8601":
                break
    if not readings:
        raise DataError(
            f"data.split_after: column {name!r} needs numbers, or dates in one format, not {listing(unread, 1)}"
        )
    if not all(np.array_equal(readings[0], other, equal_nan=True) for other in readings):
        raise DataError(
            f"data.split_after: the dates in {name!r} may begin with the day or the month; write them as 2024-12-31"
        )
    return readings[0]
