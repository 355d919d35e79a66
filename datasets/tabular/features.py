"""Columns to a float32 matrix, by a plain-JSON recipe that is fitted on the training rows alone.

numbers.py says what a numeric column gives, with a 0/1 column that marks missing values if the training rows had any.
A column of categories gives one 0/1 column for each.
"""

from collections.abc import Sequence

import numpy as np

from msvr.datasets.spec import DataError, check_limit
from msvr.datasets.tabular import numbers
from msvr.datasets.tabular.columns import Categories, Values
from msvr.datasets.tabular.numbers import Recipe


def fit(name: str, column: Values, scaling: str = "standard") -> Recipe:
    """The recipe for one column, from its training rows."""
    if isinstance(column, Categories):
        keys = [column.keys[code] for code in np.flatnonzero(column.counts())]
        check_limit("categories", len(keys), f"column {name!r}", "list it in data.drop, or merge its rare values")
        return {"name": name, "categories": keys}
    return {"name": name} | numbers.fit(column, scaling)


def encode(columns: dict[str, Values], recipes: Sequence[Recipe], splits: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A matrix for each array of rows. It empties `columns`, so that they and the matrices are never both whole."""
    widths = [len(each["categories"]) if "categories" in each else numbers.width(each) for each in recipes]
    cells = sum(map(len, splits)) * sum(widths)
    widest = recipes[int(np.argmax(widths))]["name"]
    check_limit(
        "cells", cells, "the encoded table", f"set data.max_rows, or list columns such as {widest!r} in data.drop"
    )
    rows = np.concatenate(splits)
    compact = np.empty((len(recipes), len(rows)), np.float32)
    for index, recipe in enumerate(recipes):
        compact[index] = _compact(columns.pop(recipe["name"])[rows], recipe)
    starts = np.cumsum([0, *widths])
    x = np.empty((len(rows), starts[-1]), np.float32)
    step = max(256, (1 << 20) // x.shape[1])
    for first in range(0, len(rows), step):  # in blocks, because writing whole columns of x misses the cache
        block = np.zeros((x.shape[1], len(x[first : first + step])), np.float32)
        for recipe, start, whole in zip(recipes, starts, compact, strict=False):
            values = whole[first : first + step]
            if "categories" in recipe:
                seen = np.flatnonzero(values >= 0)
                block[start + values[seen].astype(int), seen] = 1
                continue
            numbers.expand(values, recipe, block[start : start + numbers.width(recipe)])
        x[first : first + step] = block.T
    return np.split(x, np.cumsum([len(each) for each in splits])[:-1])


def _compact(column: Values, recipe: Recipe) -> np.ndarray:
    """One number a row: the scaled number, or the category's index, which is −1 for one not seen in training."""
    if isinstance(column, Categories):
        index = {key: position for position, key in enumerate(recipe["categories"])}
        return np.array([index.get(key, -1) for key in column.keys], np.int32)[column.codes]
    scaled = numbers.scaled(column, recipe)
    if (np.abs(scaled) > np.finfo(np.float32).max).any():
        raise DataError(f"column {recipe['name']!r} has values too far from its training values for float32; mend them")
    return scaled
