"""Finds, among today's rows, those that a model has seen before."""

import numpy as np

from msvr.datasets.dataset import SeenRows
from msvr.datasets.tabular.digests import Contents, combined, occurrence


def row_keys(contents: Contents, answers: np.ndarray) -> np.ndarray:
    """Return the (rows, 4) digests by which a row is known again, from the surest to the loosest.

    They are of its input with its outcome, of its input alone, and of either half of a table's columns.
    """
    halves = (contents.digests, contents.digests) if contents.halves is None else contents.halves.T
    return np.stack([combined(contents.digests, answers), contents.digests, *halves], axis=1)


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
            continue  # this half of the columns is too coarse to tell rows apart
        free = np.flatnonzero(found < 0)
        ours, theirs = _made_distinct(keys[free, place]), _made_distinct(seen.keys[waiting, place])
        _, claimed, claiming = np.intersect1d(ours, theirs, return_indices=True)
        found[free[claimed]] = waiting[claiming]
        waiting = np.delete(waiting, claiming)
    return found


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
