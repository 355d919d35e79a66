"""How a numeric column becomes features: `data.numbers`. Each recipe is plain JSON, fitted on the training rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

Recipe = dict[str, Any]

BINS = 16
#: `robust` clips what lies so many times the width of the middle nine tenths beyond them. For a normal, 15 σ.
FENCE = 4
#: `auto` takes bins up to so many numeric columns, and so many cells of bins. Beyond, they cost more than they give.
MOST_COLUMNS, MOST_CELLS = 32, 2**28
#: On fewer rows, bins overfit.
FEWEST_ROWS = 2000


def resolve(numbers: str | None, columns: Iterable[np.ndarray], rows: int) -> str:
    if numbers != "auto":
        return numbers or "standard"
    if rows < FEWEST_ROWS:
        return "robust"
    count = sum(bool(((column != 0) & (column != 1) & ~np.isnan(column)).any()) for column in columns)
    return "bins" if count <= MOST_COLUMNS and count * BINS * rows <= MOST_CELLS else "robust"


def present(column: np.ndarray) -> np.ndarray:
    """The values that are not missing."""
    return column[~absent] if (absent := np.isnan(column)).any() else column


def fit(column: np.ndarray, numbers: str) -> Recipe:
    values = present(column)
    recipe: Recipe = {}
    if numbers == "robust" and (limits := _fence(values)):
        recipe, values = {"limits": limits}, values.clip(limits[0], limits[1])
    mean = float(values.mean()) if len(values) else 0.0
    recipe |= {"fill": mean, "marks_missing": len(values) < len(column)}
    if not len(values) or values.min() == values.max():
        return recipe | {"mean": mean, "scale": None}  # always 0: training says nothing about other values
    if ((values == 0) | (values == 1)).all():
        return recipe | {"mean": 0.0, "scale": 1.0}  # like a category; scaling would blow up a rare flag
    if numbers == "bins":
        return recipe | _bins(values)
    return recipe | {"mean": mean, "scale": float(values.std()) or None}


def _fence(values: np.ndarray) -> list[float] | None:
    """In a column that is nearly all one value, the other values set it."""
    if not len(values):
        return None
    low, high = np.quantile(values, [0.05, 0.95])
    if low == high and len(others := values[values != low]):
        low, high = np.quantile(np.r_[low, np.quantile(others, [0.05, 0.95])], [0, 1])
    return [float(low - FENCE * (high - low)), float(high + FENCE * (high - low))] if low < high else None


def _bins(values: np.ndarray) -> Recipe:
    """A value counts as the root of its repeats, so that a column of mostly zeros still gets bins for the rest."""
    distinct, counts = np.unique(values, return_counts=True)
    edges = np.unique(np.quantile(distinct, np.linspace(0, 1, BINS + 1), weights=counts**0.5, method="inverted_cdf"))
    places = _place(distinct, edges)
    centres = [np.average((places - step).clip(0, 1), weights=counts) for step in range(len(edges) - 1)]
    return {"edges": edges.tolist(), "centres": [*map(float, centres)], "fill": float(np.median(values))}


def _place(values: np.ndarray, edges: Any) -> np.ndarray:
    return np.asarray(np.interp(values, edges, np.arange(len(edges))))


def width(recipe: Recipe) -> int:
    return len(recipe.get("centres", [0])) + int(recipe["marks_missing"])


def scaled(values: np.ndarray, recipe: Recipe) -> np.ndarray:
    """One number a row, NaN where it is missing. Under `bins` it is the place among the edges."""
    if "edges" in recipe:
        return _place(values, recipe["edges"])
    inside = values.clip(*recipe["limits"]) if "limits" in recipe else values
    return np.asarray((inside - recipe["mean"]) / (recipe["scale"] or np.inf) + 0.0)  # adding 0 turns −0 into 0


def expand(numbers: np.ndarray, recipe: Recipe, out: np.ndarray) -> None:
    """Write the (width, rows) features of `scaled` numbers. A bin's feature rises by 1 across it."""
    absent = np.isnan(numbers)
    filled = numbers
    if "centres" in recipe or absent.any():  # bins are worked out in the dtype that this gives
        filled = np.where(absent, scaled(np.array([recipe["fill"]]), recipe), numbers)
    for step, centre in enumerate(recipe.get("centres", ())):
        out[step] = (filled - step).clip(0, 1) - centre
    if "centres" not in recipe:
        out[0] = filled
    if recipe["marks_missing"]:
        out[-1] = absent


def is_swamped(column: np.ndarray) -> bool:
    """Whether a few extreme values set the column's scale, so that standardising erases all others."""
    values = present(column)
    if len(values) < 2 or not (limits := _fence(sample := values[:: max(1, len(values) // 20_000)])):
        return False
    least, span = 10 * sample.clip(limits[0], limits[1]).std(), np.ptp(values)
    return bool(span > 2 * least and least < values.std() < span / 6 and not np.isin(values, (0, 1)).all())
