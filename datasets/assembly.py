"""The last step of every source: features, outcomes and split rows to a Dataset."""

import hashlib
from typing import Any

import numpy as np

from msvr.datasets.dataset import Dataset, Split
from msvr.datasets.pixels import channel_statistics
from msvr.datasets.splitting import Outcomes


def assemble(
    features: list[np.ndarray],
    outcomes: Outcomes,
    splits: list[np.ndarray],
    preprocessing: dict[str, Any],
    notes: list[str],
) -> Dataset:
    digest = hashlib.sha256()
    parts = []
    for x, rows in zip(features, splits, strict=True):
        arrays = {"x": np.ascontiguousarray(x)}
        for key in ("y", "time", "event", "group"):
            if (values := getattr(outcomes, key)) is not None:
                arrays[key] = np.ascontiguousarray(values[rows])
        for key, array in arrays.items():
            digest.update(f"{key} {array.dtype} {array.shape}".encode())
            digest.update(array.data)
        parts.append(Split(**arrays))
    train, val, test = parts
    mean, std = channel_statistics(train.x) if train.x.ndim == 4 else (None, None)
    if train.x.ndim == 4:
        preprocessing = {
            "kind": "images",
            "shape": list(train.x.shape[1:]),
            "dtype": str(train.x.dtype),
            **preprocessing,
        }
    return Dataset(
        train=train,
        val=val,
        test=test,
        tasks=outcomes.tasks,
        fingerprint=digest.hexdigest()[:32],
        groups=outcomes.groups,
        mean=mean,
        std=std,
        preprocessing=preprocessing,
        notes=[*outcomes.notes, *notes],
    )
