"""Finds images in folders, and those that a table's column names."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from msvr.datasets.files import is_image
from msvr.datasets.formats.in_memory import ArrowTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import DataConfig, DataError, Dialect, is_image_folder, listing

#: The columns of the table that a folder of classes stands for.
FILE, LABEL = "file", "label"
SPLITS = ("train", "val", "test")
SPLIT_FOLDERS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}
#: Words that name a split, alone or in a longer name.
SPLIT_WORDS = (
    SPLIT_FOLDERS
    | {"training": "train", "validate": "val", "validating": "val"}
    | dict.fromkeys(("testing", "tests", "eval", "evaluation", "holdout"), "test")
)
LITTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in LITTER


def files_in(folder: Path) -> Iterator[Path]:
    """At any depth, in the order of their names, and without what file managers leave. Links are followed once."""
    seen = set()
    for root, folders, files in os.walk(folder, followlinks=True):
        seen.add(Path(root).resolve())
        folders[:] = sorted(n for n in folders if not _is_litter(n) and Path(root, n).resolve() not in seen)
        yield from (Path(root, name) for name in sorted(files) if not _is_litter(name))


def class_tables(folder: Path, dialect: Dialect) -> dict[str, TableFile]:
    """A table for each split, from class folders that lie in `folder` or in its train, val and test."""
    inner = _folders_in(folder)
    if not (splits := _split_folders(inner)):
        table = _class_table(folder, dialect)
        if isinstance(dialect, DataConfig) and not dialect.labels:
            table.notes += dialect.refuse_or_note(_doubts(folder, inner))
        return {"train": table}
    tables = {split: _class_table(_unwrapped(entry), dialect) for split, entry in splits.items()}
    if unused := [entry.name for entry in inner if entry not in splits.values()]:
        tables["train"].notes.append(f"{folder}: only train, val and test are read, not {listing(unused)}")
    return tables


def _folders_in(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if entry.is_dir() and not _is_litter(entry.name))


def _split_in_name(folder: Path) -> str | None:
    """The split that a name such as `Training`, `seg_test`, `ValidationSet` or `train2017` speaks of."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", folder.name).lower())
    splits = {SPLIT_WORDS.get(re.sub(r"(data)?(sets?|data|images|imgs)$", "", word)) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


def _unwrapped(folder: Path) -> Path:
    """Unpacking an archive often leaves `train/train/`."""
    inner = _folders_in(folder)
    return inner[0] if [entry.name for entry in inner] == [folder.name] and _folders_in(inner[0]) else folder


def _classes_in(folder: Path) -> set[str]:
    return {entry.name.casefold() for entry in _folders_in(_unwrapped(folder))}


def _split_folders(folders: list[Path]) -> dict[str, Path]:
    """The folder of each split; none if the folders are classes.

    A class may be called `train`, `freight_train` or `test_tube`. So the training folder must hold folders, and a name
    outside SPLIT_FOLDERS counts only if it shares a class with another split.
    """
    found = {SPLIT_FOLDERS[entry.name.lower()]: entry for entry in folders if entry.name.lower() in SPLIT_FOLDERS}
    classes = {entry: _classes_in(entry) for entry in folders if _split_in_name(entry)}
    for split in [split for split in SPLITS if split not in found]:
        others = {name for entry, names in classes.items() if _split_in_name(entry) != split for name in names}
        fitting = [e for e in classes if _split_in_name(e) == split and (classes[e] & others or len(folders) == 1)]
        if len(fitting) == 1:
            found[split] = fitting[0]
        elif fitting and split == "train":
            raise DataError(
                f"{fitting[0].parent}: each of {listing(entry.name for entry in fitting)} could be the training "
                "split; rename one to train"
            )
    if "train" not in found or not classes[found["train"]]:
        return {}
    return {split: found[split] for split in SPLITS if split in found}


def _doubts(folder: Path, classes: list[Path]) -> list[str]:
    """Say so if the folders that are taken for classes look like splits."""
    if len(classes) < 2:
        return []
    shared = set.intersection(*map(_classes_in, classes))
    if len(shared) > 1:
        sign = f"each holds the folders {listing(sorted(shared), 3)}"
    elif all(map(_split_in_name, classes)):
        sign = "they are named like splits"
    else:
        return []
    return [
        f"{folder}: {listing((entry.name for entry in classes), 3)} are taken for the classes, but {sign}; "
        "splits go in folders named train, val and test, with the class folders inside. If these are the classes, "
        f"set data.labels to {LABEL}"
    ]


def _class_table(folder: Path, dialect: Dialect) -> TableFile:
    files = [file.relative_to(folder) for file in files_in(folder)]
    images = [file for file in files if is_image(file) and len(file.parts) > 1]
    if not images:
        raise DataError(
            f"{folder} has no images in sub-folders; put each class's images in a folder of its name, or list them "
            "in a table and set data.image"
        )
    columns = {FILE: [str(file) for file in images], LABEL: [file.parts[0] for file in images]}
    table = ArrowTable(folder, dialect, pa.table(columns))
    table.outcomes = [LABEL]
    if loose := [file.name for file in files if is_image(file) and len(file.parts) == 1]:
        table.notes.append(f"{folder}: left out for lying in no class folder: {listing(loose, 3)}")
    if others := Counter(file.suffix.lower() for file in files if len(file.parts) > 1 and not is_image(file)):
        table.notes.append(f"{folder}: {others.total():,} files are not read as images; they end in {listing(others)}")
    return table


def paths_in(table: TableFile, column: str) -> list[str]:
    """Relative ones start at the table's folder. One that was written on Windows may have backslashes."""
    folder, paths = table.path if is_image_folder(table.path) else table.path.parent, []
    for row, cell in enumerate(table.strings(column).to_pylist(), table.first_row + 1):
        if not cell.strip():
            raise DataError(f"{table.path}: row {row} names no image in column {column!r}; fill it, or drop the row")
        path = folder / cell
        paths.append(os.path.abspath(path if path.exists() else folder / cell.strip().replace("\\", "/")))  # noqa: PTH100
    return paths
