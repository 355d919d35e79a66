"""Columns that should not be features: ids, dates, empty ones, and outcomes under another name."""

import hashlib
import re
from collections.abc import Collection

import numpy as np

from msvr.datasets.files import are_image_paths
from msvr.datasets.spec import DataError, listing
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, Values
from msvr.datasets.tabular.outcomes import Roles

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|idx|row|no|nr|#)$)|[a-z]I[Dd]$")
_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_WAY_IN = {
    "an id or free text": "data.text trains on such a text, and data.keep overrides this",
    "paths of images": "data.image trains on those images",
}


def useless_columns(
    features: dict[str, Values], rows: np.ndarray, exempt: Collection[str]
) -> tuple[set[str], list[str]]:
    """The columns to leave out, judged on the rows of the training file, and notes on those and on doubtful ones."""
    left_out: dict[str, list[str]] = {}
    notes = []
    for name, column in features.items():
        if name in exempt:
            continue
        reason = None
        if isinstance(column, Categories):
            filled = int((~column[rows].among({""})).sum())
            if not filled:
                reason = "no values"
            elif column.holds_dates():
                reason = "dates"
            elif filled >= 10 and len(column[rows].present()) > 0.9 * filled:
                reason = _many_values(column)
        elif np.isnan(column[rows[:100]]).all() and np.isnan(column[rows]).all():
            reason = "no values"
        elif _INDEX_NAME.fullmatch(name) or _ID_NAME.search(name):
            if _distinct_whole_numbers(column[rows]):
                reason = "an id"
            elif not _INDEX_NAME.fullmatch(name) and len(np.unique(column)) > 2:
                notes.append(f"column {name!r} is named like an id but is used as a number; see data.drop")
        elif len(rows) >= 20 and (np.diff(column[:20]) == 1).all() and _distinct_whole_numbers(column[rows]):
            notes.append(f"column {name!r} counts the rows like an id but is used as a number; see data.drop")
        if reason:
            left_out.setdefault(reason, []).append(name)
    for reason, names in left_out.items():
        # A delimiter at the end of each line makes a column with no name and no values.
        if told := [name for name in names if reason != "no values" or not _INDEX_NAME.fullmatch(name)]:
            way_in = _WAY_IN.get(reason, "data.keep overrides this")
            notes.append(f"left out of the features for holding {reason}: {listing(told)}; {way_in}")
    return {name for names in left_out.values() for name in names}, notes


def _many_values(column: Categories) -> str:
    sample = column.shown[:: max(1, len(column.shown) // 200)]
    return "paths of images" if are_image_paths(sample) else "an id or free text"


def _distinct_whole_numbers(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all()) and len(np.unique(values)) > 0.9 * len(values)


def check_copies(
    features: dict[str, Values], targets: dict[str, Values], outcomes: Outcomes, rows: np.ndarray, keep: Collection[str]
) -> list[str]:
    """Refuse a feature that is an outcome in other words: one that parts the rows in just the same way.

    Among many labels, one may truly match a feature, as a tag can match a word. That gets a note.
    """
    notes = []
    classes = {name: column.codes for name, column in targets.items() if isinstance(column, Categories)}
    most = max(len(column.keys) for column in targets.values() if isinstance(column, Categories))
    if outcomes.y is not None:
        classes |= {
            task: flags for task, flags in zip(outcomes.tasks, outcomes.y.T, strict=True) if task not in classes
        }
        classes |= {
            f"{outcomes.tasks[0]} ": outcomes.y[:, 0]
        }  # with data.positive, the task is coarser than its column
    partitions = {_partition(codes[rows], most): name.strip() for name, codes in reversed(classes.items())}
    partitions.pop(None, None)
    times = {name: column for name, column in targets.items() if isinstance(column, np.ndarray)}
    for name, column in features.items():
        values = column.codes if isinstance(column, Categories) else column
        if name in keep:
            continue
        copied = next((time for time in times if np.array_equal(values, times[time], equal_nan=True)), None)
        if copied is None and len(np.unique(values[rows[: 2 * most + 50]])) <= most:
            copied = partitions.get(_partition(values[rows], most))
        if copied is None:
            continue
        problem = f"column {name!r} is a copy of the outcome {copied!r}; list it in data.drop, or else in data.keep"
        if len(targets) < 10 or copied.casefold() in name.casefold():
            raise DataError(problem)
        notes.append(problem)
    return notes


def _partition(values: np.ndarray, most: int) -> bytes | None:
    """A digest of which rows share a value; None where two columns might agree by chance."""
    import pandas as pd

    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) > most or len(codes) < 20 or len(codes) - np.bincount(codes).max() < 3:
        return None
    return hashlib.sha256(codes.astype(np.int32)).digest()


def sibling_notes(features: dict[str, Values], roles: Roles, keep: Collection[str]) -> list[str]:
    """Name two-valued features that are named like the labels, as Class3 is like Class1 and Class2."""
    stems = {_stem(label) for label in roles.labels} - {""}
    siblings = [
        name
        for name, column in features.items()
        if _stem(name) in stems
        and name not in keep
        and len(column.present() if isinstance(column, Categories) else np.unique(column[~np.isnan(column)])) <= 2
    ]
    if not siblings:
        return []
    return [
        f"features named like the labels: {listing(siblings)}; if they are labels, add them to data.labels or data.drop"
    ]


def _stem(name: str) -> str:
    found = re.match(r"[^_.:]+[_.:]|\D+(?=\d+$)", name)
    return found[0].casefold() if found else ""
