"""Ways in which held-out rows can be known from training rows, so that a score says nothing of new ones."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from msvr.datasets.spec import DataConfig
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, Values

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|idx|row|no|nr|#)$)|[a-z]I[Dd]$")
#: Columns are judged on so many rows, and a column of subjects has at least so many of them.
MOST_ROWS, FEWEST_SUBJECTS = 100_000, 12
#: The share of the held-out inputs that may also train. Coarse measurements repeat more often by themselves.
REPEATS, COARSE_REPEATS = 0.02, 0.15


def column_notes(columns: Mapping[str, Values], outcomes: Outcomes, rows: np.ndarray, config: DataConfig) -> list[str]:
    """Name the columns that carry a row's identity or its place."""
    rows, notes = rows[:MOST_ROWS], []
    flags = (
        outcomes.event if outcomes.y is None else outcomes.y[:, np.abs(outcomes.y[rows[:2000]].mean(0) - 0.5).argmin()]
    )
    assert flags is not None
    outcome = flags[rows] if outcomes.time is None else outcomes.time[rows].argsort().argsort() / len(rows)
    for name, column in columns.items():
        is_text = isinstance(column, Categories)
        values = column.codes[rows] if isinstance(column, Categories) else column[rows]
        if not is_text and config.split_after is None and _counts_rows(values):
            notes.append(
                f"column {name!r} counts the rows like an id or a time, but is used as a number; see data.drop and "
                "data.split_after"
            )
        elif config.split_by is None and _names_subjects(
            values, outcome, is_text=is_text, named=bool(ID_NAME.search(name))
        ):
            notes.append(
                f"column {name!r} looks like an id that several rows share, so the scores may be far too good; "
                "data.split_by keeps such rows in one split"
            )
    return notes


def _counts_rows(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) >= 20 and bool(max((steps > 0).mean(), (steps < 0).mean()) > 0.95)


def _names_subjects(values: np.ndarray, outcome: np.ndarray, *, is_text: bool, named: bool) -> bool:
    """Many values of a few rows each: with the name of an id, or telling the outcome in no orderly way."""
    sample = values[:: max(1, len(values) // 200)]
    if (not is_text and (sample != np.rint(sample)).any()) or np.mean(sample == sample[0]) > 0.5:
        return False
    distinct, place, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < FEWEST_SUBJECTS or sizes[sizes > 1].sum() < len(values) / 4 or sizes.max() > len(values) / 4:
        return False
    if named or (is_text and len(distinct) > len(values) / 5):
        return True
    means = np.bincount(place, outcome) / sizes
    within = np.square(outcome - means[place]).sum() / (len(values) - len(distinct))
    # A measurement that decides the outcome also does so for its neighbours.
    return bool(within < outcome.var() / 5 and (is_text or np.square(np.diff(means)).mean() > outcome.var()))


def usual_repeats(columns: Iterable[Values], rows: int) -> float:
    """The share of repeats that means nothing in a table. If its columns allow few different rows, any share."""
    chance, fine = float(rows), False
    for column in columns:
        sample = column.codes[:2000] if isinstance(column, Categories) else column[:2000]
        counts = np.unique(sample, return_counts=True)[1]
        chance, fine = chance * float(np.square(counts / len(sample)).sum()), fine or len(counts) > 100
    return 1.0 if chance > 0.01 else REPEATS if fine else COARSE_REPEATS


def repeat_notes(inputs: Sequence[Any], usual: float = REPEATS) -> list[str]:
    """`inputs` are those of the three splits. One row that is very common, such as all zeros, counts once."""
    train, *others = (np.fromiter(_digests(x), np.uint64) for x in inputs)
    held_out = np.concatenate(others)
    if np.isin(np.unique(held_out), train).mean() <= usual:
        return []
    return [
        f"{np.isin(held_out, train).sum():,} of {len(held_out):,} held-out rows also stand among the training rows, so "
        "the scores may be too good; remove the repeats, or keep them together with data.split_by"
    ]


def _digests(x: Any) -> Iterator[int]:
    """For the rows of an array, texts, or image files."""
    if isinstance(x, np.ndarray):
        rows: Any = (row.tobytes() for row in x)
    else:
        rows = map(str.encode, x.paths if hasattr(x, "paths") else (text for batch in x.batches() for text in batch))
    return (int.from_bytes(hashlib.blake2b(row, digest_size=8).digest()) for row in rows)
