"""The file layouts of the published image sets. Each reader returns (images, labels) for train, then for test."""

import gzip
import io
import math
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from msvr.datasets.files import reading
from msvr.datasets.spec import DataError

Part = tuple[np.ndarray, np.ndarray]  # (rows, channels, height, width) images, and (rows,) labels from 0
Files = Mapping[str, Path]


def read_idx(files: Files) -> list[Part]:
    images, labels, test_images, test_labels = files.values()
    return [(_idx(x, 3)[:, None], _idx(y, 1)) for x, y in ((images, labels), (test_images, test_labels))]


def _idx(path: Path, axes: int) -> np.ndarray:
    with reading(path, "an idx file"):
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(raw, ">u4", 1 + axes).tolist()
        values = np.frombuffer(raw, np.uint8, offset=4 + 4 * axes)
        if magic != 2048 + axes or len(values) != math.prod(shape):
            raise ValueError("its header does not describe its content")
        return values.reshape(shape)


def read_usps(files: Files) -> list[Part]:
    from sklearn.datasets import load_svmlight_file

    parts = []
    for path in files.values():
        with reading(path, "a USPS file in libsvm format"):
            x, y = load_svmlight_file(path, n_features=256, zero_based=False, dtype=np.float32)
            if not np.isfinite(x.data).all():
                raise ValueError("a pixel is not finite")
        parts.append((x.toarray().reshape(-1, 1, 16, 16), y - 1))
    return parts


def read_svhn(files: Files) -> list[Part]:
    from scipy.io.matlab import MatReadError, loadmat

    parts = []
    for path in files.values():
        with reading(path, "an SVHN .mat file", MatReadError, KeyError, IndexError, TypeError, NotImplementedError):
            content = loadmat(str(path), variable_names=("X", "y"))
            y = content["y"].ravel()
            parts.append((content["X"].transpose(3, 2, 0, 1), np.where(y == 10, 0, y)))
    return parts


def read_stl(files: Files) -> list[Part]:
    images, labels, test_images, test_labels = files.values()
    return [
        # Each colour plane is stored column by column.
        (_records(x, 3 * 96 * 96).reshape(-1, 3, 96, 96).swapaxes(2, 3), _records(y, 1).ravel().astype(int) - 1)
        for x, y in ((images, labels), (test_images, test_labels))
    ]


def read_cifar(files: Files) -> list[Part]:
    """The last file has the test images. CIFAR-100 has one training file, and two labels: coarse, then fine."""
    label_bytes = 2 if len(files) == 2 else 1
    parts = []
    for path in files.values():
        if path.suffix == ".bin":
            records = _records(path, label_bytes + 3072)
            parts.append((records[:, label_bytes:].reshape(-1, 3, 32, 32), records[:, label_bytes - 1]))
            continue
        with reading(path, "a CIFAR batch", KeyError, IndexError, TypeError, AttributeError):
            batch = _ArrayUnpickler(io.BytesIO(path.read_bytes()), encoding="latin1").load()
            labels = np.array(batch["fine_labels" if label_bytes == 2 else "labels"])
            parts.append((batch["data"].reshape(len(labels), 3, 32, 32), labels))
    images, classes = zip(*parts[:-1], strict=True)
    return [(np.concatenate(images), np.concatenate(classes)), parts[-1]]


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and plain containers, and calls nothing else that a file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in (("numpy", "ndarray"), ("numpy", "dtype")):
            return getattr(np, name)
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "_reconstruct":
            return super().find_class("numpy._core.multiarray", name)
        raise pickle.UnpicklingError(f"it would call {module}.{name}")


def _records(path: Path, size: int) -> np.ndarray:
    with reading(path, "a file of images"):
        values = np.fromfile(path, np.uint8)
    if len(values) % size:
        raise DataError(f"{path} is cut off or damaged: it does not hold whole records of {size:,} bytes")
    return values.reshape(-1, size)
