"""The last step of every source: features, outcomes and split rows to a Dataset."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from msvr.datasets.dataset import Dataset, LazyRows, Split
from msvr.datasets.pixels import channel_statistics
from msvr.datasets.splitting import Partition


def narrowed(fingerprint: str, rows: np.ndarray) -> str:
    """The fingerprint of some rows of a source."""
    return hashlib.sha256(fingerprint.encode() + rows.astype(np.int64).tobytes()).hexdigest()


def assemble(
    features: Sequence[np.ndarray | LazyRows],
    partition: Partition,
    preprocessing: dict[str, Any],
    notes: list[str],
) -> Dataset:
    """Features whose `preprocessing` names no kind are arrays of images."""
    outcomes, digest, parts = partition.outcomes, hashlib.sha256(), []
    for x, rows in zip(features, partition.splits, strict=True):
        arrays = {"x": np.ascontiguousarray(x)} if isinstance(x, np.ndarray) else {}
        if not isinstance(x, np.ndarray):
            digest.update(x.fingerprint.encode())
        for key in ("y", "time", "event", "group", "sides", "subject", "labelled"):
            if (values := getattr(outcomes, key)) is not None:
                arrays[key] = np.ascontiguousarray(values[rows])
        for key, array in arrays.items():
            digest.update(f"{key} {array.dtype} {array.shape}".encode())
            digest.update(array.data)
        parts.append(Split(arrays.pop("x", x), **arrays, row=outcomes.in_own_file(rows)))
    train, val, test = parts
    pixels = "kind" not in preprocessing
    mean, std = channel_statistics(train.x) if pixels else (None, None)
    if pixels:
        preprocessing = {
            "kind": "images",
            "shape": list(train.x.shape[1:]),
            "dtype": str(train.x.dtype),
            **({"brightest": float(train.x.max())} if train.x.dtype.kind == "f" else {}),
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
        notes=[*outcomes.notes, *partition.weak_splits, *partition.notes, *notes],
        seen=partition.seen,
    )
