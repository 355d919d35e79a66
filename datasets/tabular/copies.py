"""Tells copies of one row from different rows that happen to be equal.

Equal texts, images and fine measurements are copies. In a table of categories or coarse numbers, two people can give
the same row. A new row may then equal a training row too, so such rows are rightly split like any others.
"""

from collections.abc import Callable, Iterator

import numpy as np

from msvr.datasets.tabular.digests import Contents, combined, occurrence

#: So many held-out rows that have an equal are compared with at most so many other rows.
SAMPLE, MOST_COMPARED = 200, 100_000
#: Equal rows in a coarse table are left alone if they can raise the share of right answers by less than this.
HARMLESS_GAIN = 0.02
#: Where chance alone gives each row so many equals, no single row can be told from the others or learnt by heart.
MANY_EQUALS = 10


def are_common(digests: np.ndarray) -> np.ndarray:
    """Mark the rows whose input fills a tenth of all, as a row of zeros or an empty text may. It is no one row's."""
    _, group, sizes = np.unique(digests, return_inverse=True, return_counts=True)
    return np.asarray(sizes[group] > max(5, len(digests) / 10))


def find_copies(contents: Contents, answers: np.ndarray, split: np.ndarray) -> np.ndarray:
    """Return a number for each row that only its copies share.

    `answers` are the digests of the rows' outcomes, and `split` is 0, 1 or 2 for each row.
    """
    alone = np.arange(len(split))
    _, first, group, sizes = np.unique(contents.digests, return_index=True, return_inverse=True, return_counts=True)
    # An input that many rows have, with differing outcomes, is a usual one too.
    usual = (sizes > max(20, len(split) / 100)) & (np.bincount(group, answers != answers[first][group]) > 0)
    group = np.where(usual[group] | are_common(contents.digests), alone, first[group])
    straddling = straddles(group, split)
    if contents.columns is None or not straddling.any():
        return group
    if not _equal_by_chance(contents.columns, contents.digests, answers, straddling, split > 0):
        return group
    # A coarse table may still have been pasted under itself. Then every count is a multiple of the same number.
    whole_rows = combined(contents.digests, answers)
    counts = np.unique(whole_rows, return_counts=True)[1]
    times = int(np.gcd.reduce(counts))
    if times == 1 or len(counts) < 20 or counts.min() == counts.max() > 5:  # the last is a designed experiment
        return alone
    return np.unique(combined(whole_rows, occurrence(whole_rows) // times), return_inverse=True)[1]


def straddles(group: np.ndarray, split: np.ndarray) -> np.ndarray:
    """Mark the rows whose group has rows in more than one split."""
    return np.asarray(lowest_in_group(group, split) != -lowest_in_group(group, -split))


def lowest_in_group(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each row the lowest value of any row in its group."""
    lowest = np.full(group.max() + 1, values.max())
    np.minimum.at(lowest, group, values)
    return np.asarray(lowest[group])


def _equal_by_chance(
    columns: Callable[[], Iterator[np.ndarray]],
    digests: np.ndarray,
    answers: np.ndarray,
    straddling: np.ndarray,
    held_out: np.ndarray,
) -> bool:
    """Judge whether rows equal those of another split only because the columns are coarse."""
    sizes = np.unique(digests, return_counts=True)[1]
    expected = _equal_pairs_if_independent(columns(), len(digests))
    if 2 * expected / len(digests) > MANY_EQUALS:
        return True
    if expected >= 1 and (sizes * (sizes - 1)).sum() / 2 <= 1.1 * expected + 3 * expected**0.5:
        return True

    # Columns that depend on each other give more equal rows than that. But they also give rows that are nearly equal,
    # and those tell a row's outcome about as well as the equal ones do. A copy tells it far better.
    _, answer, frequency = np.unique(answers, return_inverse=True, return_counts=True)
    weight = held_out / frequency[answer]  # each class counts alike, so that copies of a rare one are noticed
    suspect = weight * straddling
    sample = np.random.default_rng(0).choice(len(digests), SAMPLE, p=suspect / suspect.sum())
    sample, drawn = np.unique(sample, return_counts=True)
    gaps, nearly_equal_rows = _nearest_rows(columns, digests, sample)
    if np.median(np.repeat(gaps, drawn)) > 0.25:
        return False
    equal_rows = [np.flatnonzero(digests == digests[row]) for row in sample]
    wrong_by_equal, wrong_by_near = (
        np.average([_share_differing(answers, *each) for each in zip(sample, others, strict=True)], weights=drawn)
        for others in (equal_rows, nearly_equal_rows)
    )
    gain = (wrong_by_near - wrong_by_equal) * suspect.sum() / weight.sum()
    return bool(wrong_by_equal > 0.75 * wrong_by_near or gain < HARMLESS_GAIN)


def _equal_pairs_if_independent(columns: Iterator[np.ndarray], rows: int) -> float:
    """Return how many pairs of rows would be equal if each column were shuffled by itself."""
    all_pairs = expected = rows * (rows - 1) / 2
    for column in columns:
        counts = np.unique(column, return_counts=True)[1]
        expected *= (counts * (counts - 1)).sum() / 2 / all_pairs
        if expected < 1:
            break
    return expected


def _nearest_rows(
    columns: Callable[[], Iterator[np.ndarray]], digests: np.ndarray, sample: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Find the unequal rows that differ from each sampled row in the fewest columns, and there by the least.

    Return the share of the columns in which they differ, not counting the first such column, and those rows.
    """
    others = np.arange(0, len(digests), 1 + len(digests) // MOST_COMPARED)
    differing, width = np.zeros((len(sample), len(others)), np.uint16), 0
    for column in map(np.nan_to_num, columns()):
        differing += column[sample, None] != column[others]
        width += bool(column.min() < column.max())
    differing[digests[sample, None] == digests[others]] = np.iinfo(np.uint16).max
    fewest = differing.min(axis=1)
    sampled, other = np.nonzero(differing == fewest[:, None])
    distance = np.zeros(len(other))
    for column in map(np.nan_to_num, columns()):
        distance += np.abs(column[sample[sampled]].astype(float) - column[others[other]]) / (column.std() or 1)
    nearest = distance <= 1.1 * lowest_in_group(sampled, distance)
    rows = [others[other[nearest & (sampled == place)]] for place in range(len(sample))]
    return (fewest - 1.0) / max(1, width - 1), rows


def _share_differing(answers: np.ndarray, row: int, others: np.ndarray) -> float:
    """Return the share of the other rows whose outcome is not this row's."""
    return float((answers[others[others != row]] != answers[row]).mean())
