"""Columns to a float32 matrix, by a plain-JSON recipe that is fitted on the training rows alone.

numbers.py says what a numeric column gives, with a 0/1 column that marks missing values if the training rows had any.
A column of categories gives one 0/1 column for each.
"""

from collections.abc import Sequence

import numpy as np

from msvr.datasets.formats.cells import TRUTHS, meaning
from msvr.datasets.spec import check_limit
from msvr.datasets.tabular import numbers
from msvr.datasets.tabular.columns import Categories, Values
from msvr.datasets.tabular.numbers import Recipe

#: A scaled number is kept within this, so that no score overflows.
LARGEST = 1e6
#: A new value is remarked on if it lies so many times the training range from the middle of that.
FAR = 10
EMPTY, OUTSIDE = "no value", "a value outside the training range, perhaps in another unit,"


def fit(name: str, column: Values, scaling: str = "standard") -> Recipe:
    """The recipe for one column, from its training rows."""
    if isinstance(column, Categories):
        keys = [column.keys[code] for code in np.flatnonzero(column.counts())]
        check_limit("categories", len(keys), f"column {name!r}", "list it in data.drop, or merge its rare values")
        return {"name": name, "categories": keys, "blank": float(column.among({""}).mean())}
    present = numbers.present(column)
    seen = {
        "blank": 1 - len(present) / len(column),
        "range": [float(present.min()), float(present.max())] if len(present) else [0, 0],
    }
    return {"name": name} | numbers.fit(column, scaling) | seen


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


def category_places(column: Categories, recipe: Recipe) -> np.ndarray:
    """Each row's place among the training categories, or −1. A value finds its own in any type or spelling."""
    known = recipe["categories"]
    index = {key: place for place, key in enumerate(known)}
    if strangers := [key for key in column.keys if key not in index]:
        truths = all(key.casefold() in TRUTHS for key in known if key) and not {"0", "-1"} <= set(column.keys)
        places = {meaning(key, truths=truths): place for key, place in index.items()}
        index |= {key: places.get(meaning(key, truths=truths), -1) for key in strangers}
    return np.asarray(np.array([index[key] for key in column.keys], np.int32)[column.codes])


def _compact(column: Values, recipe: Recipe) -> np.ndarray:
    """One number a row: the scaled number, or the category's place."""
    if isinstance(column, Categories):
        return category_places(column, recipe)
    return numbers.scaled(column, recipe).clip(-LARGEST, LARGEST)


def troubles(column: Values, recipe: Recipe) -> dict[str, int]:
    """How many new rows the model can make nothing of in this column, by the reason."""
    if isinstance(column, Categories):
        empty, strange = column.among({""}), category_places(column, recipe) < 0
        return {EMPTY: int(empty.sum()), "a value that training never saw": int((strange & ~empty).sum())}
    low, high = recipe["range"]
    far = np.abs(column - (low + high) / 2) > FAR * (high - low) if low < high else False
    counts = {
        "a value far outside the training range": far,
        OUTSIDE: ((column < low) | (column > high)) & ~np.asarray(far),
    }
    return {EMPTY: int(np.isnan(column).sum())} | {reason: int(np.sum(rows)) for reason, rows in counts.items()}


def usual_count(recipe: Recipe, reason: str, rows: int) -> float:
    """How many of so many new rows may have this trouble unremarked."""
    if reason == OUTSIDE:
        return max(4, 0.4 * rows)
    if reason != EMPTY or not ("" in recipe["categories"] if "categories" in recipe else recipe.get("marks_missing")):
        return 0
    share = recipe["blank"]
    return float(min(rows - 1, rows * (share + 0.1) + 3 * (rows * share) ** 0.5) if rows > 4 else rows)
