"""Ways in which held-out rows can be known from training rows, so that a score says nothing of new ones."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import DataConfig, DataError
from msvr.datasets.splitting import Outcomes
from msvr.datasets.tabular.columns import Categories, ColumnReader, Values

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|idx|row|no|nr|#)$)|[a-z]I[Dd]$")
SUBJECT_NAME = re.compile(
    rf"{ID_NAME.pattern}|(?i:^(patient|subject|person|participant|user|customer|client)([\W_]?(n[or]|number))?$)"
)
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(date|datetime|time|timestamp|epoch|day|week|month|year|step|t|ts|at)$")
#: Seconds and milliseconds since 1970, and dates written as 20241231.
_MOMENTS = ((6e8, 2.6e9), (6e11, 2.6e12), (19900101, 20501231))
#: Columns are judged on so many rows, and a column of subjects has at least so many of them.
MOST_ROWS, FEWEST_SUBJECTS = 100_000, 8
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
        if config.split_after is None and _tells_place(name, column, values):
            notes.append(
                f"column {name!r} counts the rows like an id or a time, so later rows may score worse than these; "
                "see data.split_after and data.drop"
            )
        elif config.split_by is None and _names_subjects(name, values, outcome, is_text=is_text):
            notes.append(
                f"column {name!r} looks like an id that several rows share, so the scores may be far too good; "
                "data.split_by keeps such rows in one split"
            )
    return notes


def _tells_place(name: str, column: Values, values: np.ndarray) -> bool:
    """Months; moments under the name of one; or numbers that run with the rows, evenly or under such a name."""
    if isinstance(column, Categories):
        return len(column.keys) > 5 and all(re.fullmatch(r"\d{4}-\d\d|", key) for key in column.keys)
    timely = bool(_TIME_NAME.search(name))
    if timely and any(((low <= values) & (values <= high)).mean() > 0.9 for low, high in _MOMENTS):
        return True
    steps = np.diff(values)
    moves = steps[np.abs(steps) > 0]
    if len(moves) < 20 or max((moves > 0).mean(), (moves < 0).mean()) <= 0.95:
        return False
    whole = bool((moves == np.rint(moves)).all()) and len(moves) > 0.95 * len(steps)
    return timely or whole or bool(np.isclose(steps, np.median(moves), rtol=0.01).mean() > 0.6)


def _names_subjects(name: str, values: np.ndarray, outcome: np.ndarray, *, is_text: bool) -> bool:
    """Many values of a few rows each: with the name of an id, or telling the outcome in no orderly way."""
    values, outcome = values[present := ~np.isnan(values)], outcome[present]
    sample = values[:: max(1, len(values) // 200)]
    if not len(sample) or (sample != np.rint(sample)).any() or np.mean(sample == sample[0]) > 0.5:
        return False
    distinct, place, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < FEWEST_SUBJECTS or sizes[sizes > 1].sum() < len(values) / 4 or sizes.max() > len(values) / 4:
        return False
    if SUBJECT_NAME.search(name) or (is_text and len(distinct) > len(values) / 5):
        return True
    means = np.bincount(place, outcome) / sizes
    within = np.square(outcome - means[place]).sum() / (len(values) - len(distinct))
    # Ordinary categories are few. A measurement that decides the outcome also does so for its neighbours.
    settles = within < outcome.var() / (2 if len(distinct) >= 40 else 20)
    return bool(settles and (is_text or np.square(np.diff(means)).mean() > outcome.var()))


def unused_id_notes(
    tables: Sequence[TableFile], used: Collection[str], outcomes: Outcomes, config: DataConfig
) -> list[str]:
    """A subject's rows resemble each other even if its id is no feature."""
    names = [name for name in tables[0].names if name not in used and SUBJECT_NAME.search(name)]
    if not names or config.split_by is not None:
        return []
    try:
        columns = ColumnReader(tables[:1], names, text=names, numeric=(), case_sensitive=True)
    except DataError:  # it may have been dropped for being unreadable
        return []
    return column_notes(columns.values, outcomes, np.flatnonzero(outcomes.known[: columns.sizes[0]]), config)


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
    train, *others = (np.sort(_digests(x)) for x in inputs)
    held_out = np.sort(np.concatenate(others))
    known = train[np.searchsorted(train, held_out).clip(max=len(train) - 1)] == held_out
    if known[np.r_[True, held_out[1:] != held_out[:-1]]].mean() <= usual:
        return []
    return [
        f"{known.sum():,} of {len(held_out):,} held-out rows also stand among the training rows, so "
        "the scores may be too good; remove the repeats, or keep them together with data.split_by"
    ]


def _digests(x: Any) -> np.ndarray:
    """A number for each row of an array, each text, or each image file. Only equal ones get the same."""
    if not isinstance(x, np.ndarray):
        texts = x.paths if hasattr(x, "paths") else (text for batch in x.batches() for text in batch)
        return np.frombuffer(b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts), "u8")
    octets = np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8)
    words = octets if octets.shape[1] % 4 else octets.view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.asarray(np.einsum("ij,j->i", words, factors))  # the sums wrap round
