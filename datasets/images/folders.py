"""Finds images in folders, and those that a table's column names."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from msvr.datasets.files import is_image
from msvr.datasets.formats.in_memory import ArrowTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import DataError, Dialect, is_image_folder, listing

#: The columns of the table that a folder of classes stands for.
FILE, LABEL = "file", "label"
SPLIT_FOLDERS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}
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
    inner = sorted(entry for entry in folder.iterdir() if entry.is_dir() and not _is_litter(entry.name))
    splits = {SPLIT_FOLDERS[entry.name.lower()]: entry for entry in inner if entry.name.lower() in SPLIT_FOLDERS}
    if "train" not in splits or not any(entry.is_dir() for entry in splits["train"].iterdir()):  # else it is a class
        return {"train": _class_table(folder, dialect)}
    tables: dict[str, TableFile] = {
        split: _class_table(splits[split], dialect) for split in ("train", "val", "test") if split in splits
    }
    if unused := [entry.name for entry in inner if entry not in splits.values()]:
        tables["train"].notes.append(f"{folder}: only train, val and test are read, not {listing(unused)}")
    return tables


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
