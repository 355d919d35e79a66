"""Finds, among today's rows, those that a model has seen before."""

import numpy as np

from msvr.datasets.dataset import SeenRows
from msvr.datasets.tabular.digests import Contents, combined, occurrence

#: A table counts as altered if this share of the seen rows is known only by its ranks, and this share is not found.
KNOWN_BY_RANKS, NOT_FOUND = 0.05, 0.03


def row_keys(contents: Contents, answers: np.ndarray) -> np.ndarray:
    """Return the (rows, 5) digests by which a row is known again, from the surest to the loosest.

    They are of its input with its outcome, of its input alone, of either half of a table's columns, and of its ranks.
    """
    rough = [contents.digests] * 3 if contents.rough is None else contents.rough.T
    return np.stack([combined(contents.digests, answers), contents.digests, *rough], axis=1)


def match(keys: np.ndarray, seen: SeenRows) -> np.ndarray:
    """Return for each row its place in `seen`, or −1.

    A seen row claims one row only, so of five equal rows, two of which were trained on, three are still new. Rows are
    claimed in their order, and the rows that were trained on claim first.
    """
    found = np.full(len(keys), -1)
    waiting = np.argsort(~seen.trained, kind="stable")
    for place in range(keys.shape[1]):
        if not len(waiting):
            break
        if place >= 2 and len(np.unique(seen.keys[:, place])) < 0.99 * len(np.unique(seen.keys[:, 1])):
            continue  # this digest is too coarse to tell rows apart
        free = np.flatnonzero(found < 0)
        ours, theirs = _made_distinct(keys[free, place]), _made_distinct(seen.keys[waiting, place])
        _, claimed, claiming = np.intersect1d(ours, theirs, return_indices=True)
        found[free[claimed]] = waiting[claiming]
        waiting = np.delete(waiting, claiming)
    return found


def lost_to_edits(keys: np.ndarray, found: np.ndarray, seen: SeenRows) -> list[str]:
    """Say so if the table is an altered copy of the seen one, in which some seen rows can no longer be told.

    `found` is the result of `match`.
    """
    claimed = found >= 0
    by_ranks = int((keys[claimed, 1:-1] != seen.keys[found[claimed], 1:-1]).all(axis=1).sum())
    size = min(len(seen.trained), len(keys))
    missing = size - int(claimed.sum())
    if by_ranks <= KNOWN_BY_RANKS * size or missing <= NOT_FOUND * size:
        return []
    return [
        f"{by_ranks:,} rows look like rounded or rescaled copies of rows that model.weights were trained on, and "
        f"{missing:,} more of those cannot be found, so they might be scored. Give the table as it was, or train that "
        "model again on this one. If these rows are new, set data.checks to note"
    ]


def _made_distinct(digests: np.ndarray) -> np.ndarray:
    return combined(digests, occurrence(digests))


def updated(seen: SeenRows, found: np.ndarray, keys: np.ndarray, split: np.ndarray) -> SeenRows:
    """Return what a model has seen once it is also trained on these rows. `found` is the result of `match`."""
    trained, known = split == 0, (split == 0) | (split == 1) | (found >= 0)
    trained[found >= 0] |= seen.trained[found[found >= 0]]
    absent = np.setdiff1d(np.arange(len(seen.trained)), found)
    return SeenRows(
        np.concatenate([keys[known], seen.keys[absent]]), np.concatenate([trained[known], seen.trained[absent]])
    )
