"""Columns that should not be features: ids, dates, empty ones, and outcomes under another name."""

import hashlib
import re
from collections.abc import Collection
from functools import cache

import numpy as np

from msvr.datasets.files import are_image_paths
from msvr.datasets.spec import ID_NAME, DataConfig, DataError, listing
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, ColumnReader, Values
from msvr.datasets.tabular.outcomes import Roles

_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_WAY_IN = {
    "dates": "if the model is for later rows, data.split_after holds out the latest; data.keep overrides this",
    "numbers as text": "save them as numbers, or set data.decimal to have them read as such",
    "an id or free text": "data.text trains on such a text, and data.keep overrides this",
    "paths of images": "data.image trains on those images",
}
#: A column with such a name is also tried in other units of time, which differ by these factors.
_START_NAME = re.compile(r"(?i)start|entry|enter|begin")
_TIME_UNITS = (7, 12, 24, 30.4, 52, 60, 365, 3600, 86400)


def screen(
    candidates: dict[str, Values], columns: ColumnReader, roles: Roles, outcomes: Outcomes, config: DataConfig
) -> tuple[dict[str, Values], list[str]]:
    """Return the columns that are of use as features, and notes. One that gives the outcome away is refused."""
    first, rows = columns.tables[0], np.flatnonzero(outcomes.known[: columns.sizes[0]])
    keep, categorical = (set(first.select(key, getattr(config, key))) for key in ("keep", "categorical"))
    useless, notes = useless_columns(candidates, rows, keep | categorical)
    values = {name: column for name, column in candidates.items() if name not in useless}
    if not values:
        raise DataError(
            f"{first.path} has no feature columns left; check data.labels, data.drop, data.keep and data.delimiter"
            + "".join(f". {note.capitalize()[0]}{note[1:]}" for note in notes)
        )
    targets = {name: columns.values[name] for name in roles.labels or [str(roles.time), str(roles.event)]}
    notes = check_copies(values, targets, outcomes, rows, keep) + notes
    suspects = {name: column for name, column in values.items() if name not in keep}
    notes += _check_siblings(suspects, values.keys(), roles, config)
    if outcomes.time is not None:
        notes += config.refuse_or_note(_start_times(suspects, outcomes.time, rows))
    if padded := [name for name in columns.padded if isinstance(suspects.get(name), np.ndarray)]:
        notes.append(
            f"leading zeros look like codes, but are read as numbers, in {listing(padded)}; see data.categorical"
        )
    return values, notes


def _stays_below(values: np.ndarray, time: np.ndarray, ordered_time: np.ndarray) -> bool:
    above_if_unrelated = np.searchsorted(ordered_time, values[~np.isnan(values)]).sum() / len(time)
    return bool(above_if_unrelated >= 8 and (values > time).sum() <= above_if_unrelated / 20)


def _start_times(features: dict[str, Values], time: np.ndarray, rows: np.ndarray) -> list[str]:
    """Name the features that a survival time never falls below, although their ranges overlap."""
    findings, time = [], time[rows]
    ordered = np.sort(time)
    for name, column in features.items():
        if isinstance(column, Categories):
            continue
        units = [1, *_TIME_UNITS, *(1 / each for each in _TIME_UNITS)] if _START_NAME.search(name) else [1]
        if any(_stays_below(column[rows] * unit, time, ordered) for unit in units):
            findings.append(
                f"column {name!r} hardly ever exceeds data.time, like the start of a row's time at risk, and so gives "
                "the outcome away; if it is that, save the time from start to end as data.time and list this column "
                "in data.drop, and if not, list it in data.keep"
            )
    return findings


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
        elif (_INDEX_NAME.fullmatch(name) or ID_NAME.search(name)) and _distinct_whole_numbers(column[rows]):
            reason = "an id"
        elif ID_NAME.search(name) and len(np.unique(column)) > 2:
            notes.append(f"column {name!r} is named like an id but is used as a number; see data.drop")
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
    if all(re.fullmatch(r"(-?\d*[.,]\d+|-?\d+|)", text) for text in sample) and any(
        re.search("[.,]", t) for t in sample
    ):
        return "numbers as text"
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

    @cache
    def partitions() -> dict[bytes | None, str]:
        found = ((_partition(codes[rows], most), name.strip()) for name, codes in reversed(classes.items()))
        return {digest: name for digest, name in found if digest}

    times = {name: column for name, column in targets.items() if isinstance(column, np.ndarray)}
    for name, column in features.items():
        values = column.codes if isinstance(column, Categories) else column
        if name in keep:
            continue
        copied = next((time for time in times if np.array_equal(values, times[time], equal_nan=True)), None)
        if copied is None and len(np.unique(values[rows[: 2 * most + 50]])) <= most:
            copied = partitions().get(_partition(values[rows], most))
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


def _check_siblings(
    suspects: dict[str, Values], feature_names: Collection[str], roles: Roles, config: DataConfig
) -> list[str]:
    """Find two-valued features that are named like the labels, as Class3 is like Class1 and Class2.

    They are refused if the name sets the labels apart from the other features, and otherwise get a note.
    """
    stems = {_stem(label) for label in roles.labels} - {""}
    namesakes = [name for name in suspects if _stem(name) in stems]
    siblings = [name for name in namesakes if _is_two_valued(suspects[name])]
    if not siblings:
        return []
    finding = (
        f"features named like the labels: {listing(siblings)}; if they are labels, add them to data.labels or "
        "data.drop, and if not, to data.keep"
    )
    series = len(stems) == 1 and (len(roles.labels) > 1 or roles.labels[0][-1].isdigit())
    set_apart = len(siblings) == len(namesakes) < len(feature_names)
    return config.refuse_or_note([finding]) if series and set_apart else [finding]


def _is_two_valued(column: Values) -> bool:
    return len(column.present() if isinstance(column, Categories) else np.unique(column[~np.isnan(column)])) <= 2


def _stem(name: str) -> str:
    found = re.match(r"[^_.:]+[_.:]|\D+(?=\d+$)", name)
    return found[0].casefold() if found else ""
