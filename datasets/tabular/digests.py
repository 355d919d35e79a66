"""Gives each row a 64-bit number that only equal rows share.

Models store these numbers for the rows that they have seen. So the way in which they are computed must never change.
"""

import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from msvr.datasets.splitting import Outcomes

#: An array with longer rows is taken for a picture or a signal, which is never equal to another by chance.
MOST_VALUES_BY_CHANCE = 4096
BLOCK_ROWS = 8192
#: The digest of ranks reads so many columns, and cuts them into bins that hold about so many bits in all.
RANKED_COLUMNS, RANK_BITS = 16, 32


@dataclass(frozen=True)
class Contents:
    """The inputs of some rows, in a form that can be compared."""

    #: (rows,) uint64
    digests: np.ndarray
    #: Yields each column's values, for inputs that could be equal by chance. Equal texts and images are copies.
    columns: Callable[[], Iterator[np.ndarray]] | None = None
    #: (rows, 3) uint64, for a table: digests of which one outlasts most edits. Two are rough digests of half of the
    #: columns each, and the third is of the row's ranks.
    rough: np.ndarray | None = None
    #: (rows, 2) uint64, for pairs: the digest of each side.
    sides: np.ndarray | None = None


def of_bytes(contents: Iterable[bytes]) -> np.ndarray:
    """Return a digest of each string of bytes."""
    return np.frombuffer(b"".join(hashlib.blake2b(each, digest_size=8).digest() for each in contents), "<u8")


def of_texts(texts: Iterable[str]) -> np.ndarray:
    """Return a digest of each text, which ignores letter case and spacing."""
    return of_bytes(" ".join(unicodedata.normalize("NFKC", text).casefold().split()).encode() for text in texts)


def array_bytes(row: np.ndarray) -> bytes:
    """Return the values of one row as bytes. Floats are taken in the precision that a model gets."""
    return (row.astype("<f4") + 0 if row.dtype.kind == "f" else row).tobytes()


def of_array(array: np.ndarray, rows: np.ndarray) -> Contents:
    """Return the contents of these rows of an array."""
    digests = of_bytes(array_bytes(array[row]) for row in rows)
    if array[0].size > MOST_VALUES_BY_CHANCE or array.ndim > 3:
        return Contents(digests)
    return Contents(digests, columns=lambda: (column[rows] for column in array.reshape(len(array), -1).T))


def of_table(columns: Sequence[tuple[np.ndarray, Sequence[str] | None]], rows: np.ndarray) -> Contents:
    """Return the contents of these rows. A column is its numbers and None, or its codes and what they stand for."""
    digests, halves = np.zeros(len(rows), np.uint64), np.zeros((2, len(rows)), np.uint64)
    of_categories = [None if names is None else of_bytes(name.encode() for name in names) for _, names in columns]
    # In the order of the file and in blocks that fit the cache, this is several times quicker.
    for block in np.array_split(np.argsort(rows), 1 + len(rows) // BLOCK_ROWS):
        own_rows, whole, half = rows[block], digests[block], halves[:, block]
        for position, ((values, _), categories) in enumerate(zip(columns, of_categories, strict=True)):
            if categories is None:
                exact, rough = _number_bits(values[own_rows])
            else:
                exact = rough = categories[values[own_rows]]
            whole = combined(whole, exact)
            half[position % 2] = combined(half[position % 2], rough)
        digests[block], halves[:, block] = whole, half
    return Contents(
        digests, lambda: (values[rows] for values, _ in columns), np.stack([*halves, _of_ranks(columns, rows)], axis=1)
    )


def _of_ranks(columns: Sequence[tuple[np.ndarray, Sequence[str] | None]], rows: np.ndarray) -> np.ndarray:
    """Return a digest of the quantiles in which a row's numbers lie. Most outlast rounding and a change of units."""
    ranked, digests = columns[:RANKED_COLUMNS], np.zeros(len(rows), np.uint64)
    bins = 2 ** min(6, RANK_BITS // max(1, len(ranked)))
    for values, names in ranked:
        if names is None:
            numbers = np.nan_to_num(values[rows], nan=np.inf)
            edges = np.sort(numbers)[np.arange(1, bins) * len(rows) // bins]
            digests = combined(digests, np.searchsorted(edges, numbers).astype(np.uint64))
        else:
            digests = combined(digests, of_bytes(name.encode() for name in names)[values[rows]])
    return digests


def _number_bits(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bits of each number, and those of its first digit or so.

    Fractions are taken as float32, since saving a table again often changes the last digit of a float64.
    """
    values = np.where(np.isnan(values), np.inf, values + 0.0)  # adding 0 turns −0 into 0
    single = values.astype(np.float32)
    exact = np.where(values == np.rint(values), values, single).view(np.uint64)
    return exact, (single.view(np.uint32) >> 20).astype(np.uint64)


def of_outcomes(outcomes: Outcomes, rows: np.ndarray) -> np.ndarray:
    """Return a digest of the labels, or of the time and the event, of each of these rows."""
    parts: list[np.ndarray] = []
    if outcomes.y is not None:
        parts += list(np.packbits(outcomes.y[rows], axis=1).T)
    if outcomes.time is not None and outcomes.event is not None:
        parts += [_number_bits(outcomes.time[rows])[0], outcomes.event[rows]]
    digests = np.zeros(len(rows), np.uint64)
    for part in parts:
        digests = combined(digests, part.astype(np.uint64))
    return digests


def combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a digest of each pair of numbers, by the mixing steps of SplitMix64. Products wrap round."""
    bits = (first + 0x9E3779B97F4A7C15) ^ second
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= factor
    return np.asarray(bits ^ (bits >> 31))


def occurrence(digests: np.ndarray) -> np.ndarray:
    """Return for each row how many rows before it have its digest."""
    order = np.argsort(digests, kind="stable")
    ordered = digests[order]
    counts = np.empty(len(digests), np.uint64)
    counts[order] = np.arange(len(digests)) - np.searchsorted(ordered, ordered)
    return counts
