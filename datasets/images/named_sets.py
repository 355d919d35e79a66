"""The built-in image sets, from their names to all their images and the rows of each split."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from msvr.datasets.files import reading
from msvr.datasets.images.catalogue import CATALOGUE, ImageSet
from msvr.datasets.images.download import download, unpack
from msvr.datasets.images.layouts import Part
from msvr.datasets.spec import DataConfig, DataError, listing
from msvr.datasets.splitting import Outcomes, Partition, partition_rows


def load_digits(config: DataConfig) -> tuple[np.ndarray, Partition]:
    from sklearn import datasets

    digits = datasets.load_digits()
    part = (digits.images[:, None].astype(np.uint8), digits.target)
    return _split({"train": part}, [str(digit) for digit in range(10)], config, 0.15)


def load_image_set(name: str, config: DataConfig) -> tuple[np.ndarray, Partition]:
    entry = CATALOGUE[name]
    root = config.root or download(name, entry)
    if not root.is_dir():
        raise DataError(f"data.root: {root} is not a folder; leave root out to download {name}")
    with tempfile.TemporaryDirectory() as scratch:
        files = _find(root, entry)
        if not files and entry.members:
            (published,) = entry.downloads
            archives = [root / published, root / published.replace("-binary", "-python")]
            if archive := next(filter(Path.is_file, archives), None):
                unpack(archive, entry, Path(scratch))
                files = _find(Path(scratch), entry)
        if not files:
            absent = [file for file in entry.files if not _find_file(root, file)]
            raise DataError(f"data.root: {root} lacks {listing(absent)}; leave root out to download {name}")
        parts = entry.read(files)
        classes = _class_names(files[entry.files[0]].parent, entry)
    for x, y in parts:
        if x.shape[1:] != entry.shape or len(x) != len(y) or x.dtype not in (np.uint8, np.float32):
            raise DataError(
                f"data.root: {root} has {x.dtype} images {x.shape} with {len(y):,} labels; "
                f"{name} has one label for each image of shape {entry.shape}"
            )
        if not np.isin(y, np.arange(len(classes))).all():
            raise DataError(f"data.root: {root} has labels outside the {len(classes)} classes of {name}")
    return _split(dict(zip(("train", "test"), parts, strict=True)), classes, config, 0.1)


def _find(root: Path, entry: ImageSet) -> dict[str, Path]:
    """The set's files in the first of its usual folders that holds them all."""
    for folder in (root, *(root / name for name in entry.folders)):
        files = {name: path for name in entry.files if (path := _find_file(folder, name))}
        if len(files) == len(entry.files):
            return files
    return {}


def _find_file(folder: Path, name: str) -> Path | None:
    """A file as published, or without its last ending: unpacked, or CIFAR's Python version."""
    return next(filter(Path.is_file, (folder / name, folder / Path(name).stem)), None)


def _class_names(folder: Path, entry: ImageSet) -> Sequence[str]:
    if entry.names_file and (path := folder / entry.names_file).is_file():
        with reading(path, "a list of classes"):
            names = path.read_text(encoding="utf-8-sig").split()
        if len(names) == len(entry.classes):
            return names
    return entry.classes


def _split(
    parts: dict[str, Part], classes: Sequence[str], config: DataConfig, val_default: float
) -> tuple[np.ndarray, Partition]:
    labels = np.concatenate([y for _, y in parts.values()])
    outcomes = Outcomes(np.ones(len(labels), bool), y=labels[:, None] == np.arange(len(classes)), tasks=list(classes))
    partition = partition_rows(outcomes, {split: len(y) for split, (_, y) in parts.items()}, config, val_default)
    return np.concatenate([x for x, _ in parts.values()]), partition
