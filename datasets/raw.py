"""`numbers: raw`: arrays that keep their dtype and shape, as token and sequence models need."""

from typing import Any

import numpy as np

from msvr.datasets.spec import DataError


def fit(train: np.ndarray) -> tuple[dict[str, Any], list[str]]:
    """The preprocessing, and notes. Only (rows, steps, features) floats change: each feature is standardised."""
    recipe: dict[str, Any] = {"kind": "arrays", "shape": list(train.shape[1:]), "dtype": str(train.dtype)}
    if train.ndim != 3 or train.dtype.kind != "f":
        return recipe, []
    note = f"x is taken as (rows, steps, features), and each of its {train.shape[2]} features is standardised"
    return recipe | standardising(train), [note]


def standardising(train: np.ndarray) -> dict[str, Any]:
    """The part of a recipe that standardises each feature on the last axis."""
    axes = tuple(range(train.ndim - 1))
    mean, scale = train.mean(axes, dtype=np.float64), train.std(axes, dtype=np.float64)
    return {"mean": mean.tolist(), "scale": np.where(scale > 0, scale, 1).tolist()}


def encode(x: np.ndarray, recipe: dict[str, Any], owner: object) -> np.ndarray:
    dtype = np.dtype(recipe["dtype"])
    if list(x.shape[1:]) != recipe["shape"] or (x.dtype.kind == "f" and dtype.kind != "f"):
        raise DataError(f"{owner} has {x.dtype} rows of shape {x.shape[1:]}, not {dtype} {tuple(recipe['shape'])}")
    if not np.isfinite(x).all():
        raise DataError(f"{owner}: x holds NaN or infinite values; replace them")
    encoded = ((x - recipe["mean"]) / recipe["scale"] if "mean" in recipe else x).astype(dtype, order="C")
    if dtype.kind != "f" and not np.array_equal(encoded, x):
        raise DataError(f"{owner} holds numbers that do not fit the training rows' {dtype}")
    return encoded
