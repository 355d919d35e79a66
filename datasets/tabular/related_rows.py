"""Finds columns which show that rows are related: a person with several rows, or measurements over time.

A random split of such rows lets a model score well on pure noise. Only the user knows whether that is what a column
means, so one is refused, but only if the outcomes of its related rows really are alike.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import SUBJECT_NAME, DataConfig, DataError, listing
from msvr.datasets.splitting import Outcomes, Partition
from msvr.datasets.tabular.columns import Categories, Values
from msvr.datasets.tabular.split_columns import date_ranks

_TIME_NAME = re.compile(r"(?i)(^|[\W_])(date|datetime|time|timestamp|epoch|day|week|month|year|step|t|ts|at)$")
#: Unlike `response_time`, these names are hardly those of a measurement.
_CALENDAR_NAME = re.compile(r"(?i)date|datetime|timestamp|day|week|period|time_?step")
#: Seconds and milliseconds since 1970, and dates written as 20241231.
_MOMENTS = ((6e8, 2.6e9), (6e11, 2.6e12), (19900101, 20501231))
#: Columns are judged on so many rows of each file, and on so many tasks.
MOST_ROWS, MOST_TASKS = 100_000, 16
#: Of the columns that are no features and have no telling name, so many are read.
MOST_UNUSED_COLUMNS = 30
#: A column of subjects has at least so many of them, if its name says what it is, and if not.
FEWEST_NAMED_SUBJECTS, FEWEST_SUBJECTS = 5, 20
#: Outcomes of related rows that correlate more than this are refused.
STRONG = 0.25


class _Sample(NamedTuple):
    """The rows on which columns are judged, in a random order."""

    rows: np.ndarray
    trains: np.ndarray  # (rows,) bool
    targets: np.ndarray  # (rows, tasks): numbers that stand for the outcomes


def check_related_rows(
    columns: Mapping[str, Values], features: Mapping[str, Values], partition: Partition, config: DataConfig
) -> list[str]:
    """Refuse the columns that relate held-out rows to training rows, and return notes on harmless times."""
    outcomes = partition.outcomes
    rows = np.random.default_rng(0).permutation(partition.rows)
    rows = rows[outcomes.in_own_file(rows) < MOST_ROWS] if len(rows) > MOST_ROWS and not config.max_rows else rows
    rows = rows[~np.isin(rows, partition.repeats)]
    if outcomes.subject is not None:  # rows that are kept in one split may be alike
        rows = rows[np.sort(np.unique(outcomes.subject[rows], return_index=True)[1])]
    trains = np.isin(rows, partition.splits[0])
    if not columns or trains.all():
        return []
    sample, in_file_order = _Sample(rows, trains, _targets(outcomes, rows)), np.sort(rows[rows < outcomes.sizes[0]])
    subjects, dated, notes = [], {}, []
    for name, column in columns.items():
        is_feature = name in features
        moments = _moments(name, column, in_file_order, is_feature=is_feature)
        if moments is not None and config.split_after is None and _neighbours_are_alike(moments, sample):
            dated[name] = moments
        elif moments is not None and config.split_after is None and is_feature:
            notes.append(
                f"column {name!r} counts the rows like an id or a time, so later rows may score worse than these; "
                "see data.split_after and data.drop"
            )
        # Under split_by, a column with no telling name may be a trait of the subjects, such as their age.
        may_name_subjects = SUBJECT_NAME.search(name) or (moments is None and config.split_by is None)
        if may_name_subjects and _subject_correlation(name, column, sample, is_feature=is_feature):
            subjects.append(name)

    # Rows may be alike for a reason that a feature holds, as when controls are matched by age. That is no leak.
    suspects = {*subjects, *dated}
    rest = _unexplained(sample, [each for name, each in features.items() if suspects and name not in suspects])
    times = [name for name, moments in dated.items() if _neighbours_are_alike(moments, rest)]
    strong = [n for n in subjects if _subject_correlation(n, columns[n], rest, is_feature=n in features) > STRONG]
    if weak := [name for name in subjects if name not in strong]:
        notes.append(
            f"rows with one value of {listing(weak)} have slightly like outcomes, which can flatter the scores a "
            "little; data.split_by keeps such rows in one split"
        )
    findings = [_subject_finding(strong, features)] if strong else [_time_finding(times, features)] if times else []
    return config.refuse_or_note(findings) + notes


def _subject_finding(names: list[str], features: Collection[str]) -> str:
    return (
        f"rows with one value of {listing(names)} have like outcomes and stand in several splits, so the scores may be "
        "far too good. If it names a person or the like, set data.split_by to it. If new rows will have these same "
        f"values, {_how_to_keep(names, features)}"
    )


def _time_finding(names: list[str], features: Collection[str]) -> str:
    counter = " If it only numbers the rows, list it in data.drop." if names[0] in features else ""
    return (
        f"rows that are close in {listing(names)} have like outcomes, so a random split may score far too well. If it "
        f"is a time, set data.split_after to it.{counter} If new rows will fall among these, "
        f"{_how_to_keep(names, features)}"
    )


def _how_to_keep(names: list[str], features: Collection[str]) -> str:
    return "list it in data.keep" + ("" if names[0] in features else ", and in data.drop unless it is to be a feature")


def _targets(outcomes: Outcomes, rows: np.ndarray) -> np.ndarray:
    """Return (rows, tasks) numbers that stand for the outcomes: the most even labels, or survival's residuals."""
    if outcomes.y is not None:
        tasks = np.argsort(np.abs(outcomes.y[rows[:2000]].mean(axis=0) - 0.5))[:MOST_TASKS]
        return outcomes.y[np.ix_(rows, tasks)].astype(np.float32)
    # The event less the cumulative hazard. Unlike the time, it is not alike for rows that were censored together.
    event, time = np.asarray(outcomes.event)[rows], np.asarray(outcomes.time)[rows]
    _, moment, counts = np.unique(time, return_inverse=True, return_counts=True)
    hazard = np.cumsum(np.bincount(moment, event) / np.cumsum(counts[::-1])[::-1])
    return np.asarray(event - hazard[moment])[:, None]


def _unexplained(sample: _Sample, features: list[Values]) -> _Sample:
    """Return the sample with what is left of its outcomes after a parabola in the most telling numeric feature."""
    targets = best = sample.targets - sample.targets.mean(axis=0)
    for column in features:
        if isinstance(column, np.ndarray):
            values = np.nan_to_num(column[sample.rows])
            ranks = np.searchsorted(np.sort(values), values) / len(values)
            powers = np.vander(ranks, 3)
            best = min(best, targets - powers @ np.linalg.lstsq(powers, targets)[0], key=np.var)
    return sample._replace(targets=best)


def _correlation(targets: np.ndarray, first: np.ndarray, second: np.ndarray, *, beyond_doubt: bool = True) -> float:
    """Return the correlation of the outcomes of pairs of rows, or 0 if it must be beyond doubt and is not."""
    if len(first) < 2:
        return 0.0
    pairs = targets[np.stack([first, second])]
    pairs = pairs - pairs.mean(axis=(0, 1))
    products, variance = (pairs[0] * pairs[1]).sum(axis=1), np.square(pairs).sum(axis=2).mean()
    # Chance may explain it if the pairs are few, or if a handful of them with a rare outcome give all of it.
    chance = max(4.5 * variance, 3 * products.std()) / len(first) ** 0.5
    if variance == 0 or (beyond_doubt and products.mean() < chance):
        return 0.0
    return float(products.mean() / variance)


def _subject_correlation(name: str, column: Values, sample: _Sample, *, is_feature: bool) -> float:
    """Return how alike the outcomes of rows with one value are, or 0 if the column does not look like subjects.

    A column of subjects has many values, each of which tells the outcome of its own rows and of no others.
    """
    (rows, trains, targets), named = sample, bool(SUBJECT_NAME.search(name))
    is_text = isinstance(column, Categories)
    values = column.numbered()[rows] if isinstance(column, Categories) else column[rows]
    present = np.flatnonzero(~np.isnan(values))
    _, which, sizes = np.unique(values[present], return_inverse=True, return_counts=True)
    if named and len(sizes) > FEWEST_SUBJECTS:  # a value that fills so many rows stands for "unknown"
        is_rare = sizes <= len(present) / 4
        present, sizes = present[is_rare[which]], sizes[is_rare]
    few_rows_each = 20 * len(sizes) > len(present)
    if len(sizes) < (FEWEST_NAMED_SUBJECTS if named else FEWEST_SUBJECTS) or not 1 < sizes.max() <= len(present) / 4:
        return 0.0
    if not (named or few_rows_each or is_feature):  # it may have been dropped for being a finer label
        return 0.0
    shared = float(np.isin(values[~trains], values[present[trains[present]]]).mean())
    order = present[np.argsort(values[present])]
    first, second = order[:-1], order[1:]
    same = values[first] == values[second]
    alike = _correlation(targets, first[same], second[same])
    if not (named or is_text):  # a measurement that tells the outcome does so for the next value too
        alike -= max(0, _correlation(targets, first[~same], second[~same], beyond_doubt=False))
    # The more a column looks like an ordinary category, the more of the outcome it must tell.
    least = 0.1 if named else 0.25 if few_rows_each else 0.5 if len(sizes) >= 2 * FEWEST_SUBJECTS else 0.9
    return alike if shared * alike > least else 0.0


def _moments(name: str, column: Values, rows: np.ndarray, *, is_feature: bool) -> np.ndarray | None:
    """Return a number for each row if the column holds dates or times, or is a feature that counts these rows."""
    if isinstance(column, Categories):
        months = len(column.keys) > 5 and all(re.fullmatch(r"\d{4}-\d\d|", key) for key in column.keys)
        if not (months or column.holds_dates()):
            return None
        try:
            return np.asarray(date_ranks(column.shown, name)[column.codes])
        except DataError:  # dates whose order is unclear mostly stand in the order of the file
            return np.arange(len(column.codes), dtype=float)
    values, named = column[rows], bool(_TIME_NAME.search(name) or _CALENDAR_NAME.fullmatch(name))
    if not (named or is_feature) or len(values) < 2:
        return None
    if named and any(((low <= values) & (values <= high)).mean() > 0.9 for low, high in _MOMENTS):
        return column
    if _CALENDAR_NAME.fullmatch(name) and len(np.unique(values)) > 60:
        return column
    steps = np.diff(values)
    moves = steps[np.abs(steps) > 0]
    if len(moves) < 20 or max((moves > 0).mean(), (moves < 0).mean()) <= 0.95:
        return None
    # A counter may have gaps, but not such wide ones as a measurement by which the file is sorted.
    whole = (moves == np.rint(moves)).all() and len(moves) > 0.95 * len(steps) and np.median(np.abs(moves)) <= 20
    even = np.isclose(steps, np.median(moves), rtol=0.01).mean() > 0.6
    return column if named or whole or even else None


def _neighbours_are_alike(moments: np.ndarray, sample: _Sample) -> bool:
    """Judge whether a held-out row's outcome is like that of a training row next to it in time."""
    moments, trains = moments[sample.rows], sample.trains
    order = np.argsort(moments)[: np.count_nonzero(~np.isnan(moments))]
    first, second = order[:-1], order[1:]
    across = trains[first] != trains[second]
    return _correlation(sample.targets, first[across], second[across]) > STRONG


def has_lost_digits(column: Values) -> bool:
    """Tell whether a column has numbers so long that different ids may have been read as one float."""
    return isinstance(column, np.ndarray) and bool((np.abs(column) >= 2**53).any())


def unused_columns(tables: Sequence[TableFile], used: Collection[str]) -> dict[str, Values]:
    """Read the columns that are neither inputs nor outcomes. A person's rows are alike even if the id is dropped."""
    never_filled = tables[0].unused
    names = [name for name in tables[0].names if name not in used and name not in never_filled]
    telling = [name for name in names if SUBJECT_NAME.search(name) or _TIME_NAME.search(name)]
    others = [name for name in names if name not in telling][:MOST_UNUSED_COLUMNS]
    for chosen in (telling + others, telling):
        with suppress(DataError):  # a column may have been dropped because it cannot be read
            return _read_roughly(tables, chosen) if chosen else {}
    return {}


def _read_roughly(tables: Sequence[TableFile], names: list[str]) -> dict[str, Values]:
    """Read columns as numbers or as they are written, which is quick even if all cells differ."""
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    for table in tables:
        own = [name for name in names if table.find(name) is not None]
        for batch in table.batches(table.locate([*own, table.names[0]])):
            cells = dict(zip(own, map(table.notation.texts, batch), strict=False))
            for name in names:
                chunks[name].append(cells.get(name, pa.nulls(len(batch[0]), pa.string())))
    columns: dict[str, Values] = {}
    for name in names:
        texts = pa.chunked_array(chunks.pop(name)).cast(pa.large_string()).combine_chunks()
        if (numbers := tables[0].notation.numbers(texts)) is not None and not has_lost_digits(numbers):
            columns[name] = numbers
            continue
        encoded = pc.utf8_trim_whitespace(texts.fill_null("")).dictionary_encode()
        keys = encoded.dictionary.to_pylist()
        columns[name] = Categories(encoded.indices.to_numpy(), keys, keys)
    return columns
