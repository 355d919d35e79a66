"""NumPy .npz files: `x` with its outcomes, as one block of rows or with `_train`, `_val` and `_test` endings."""

import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from msvr.datasets.files import reading
from msvr.datasets.formats.table import TableFile
from msvr.datasets.pixels import channels_first
from msvr.datasets.spec import (
    SPLIT_KEYS,
    SUBJECT_NAME,
    AbsentInput,
    DataConfig,
    DataError,
    Dialect,
    check_limit,
    listing,
)

#: A larger array of new rows is unpacked to a temporary file, and mapped.
MOST_BYTES = 1 << 26
_ENDINGS = {"train": ("", "_train"), "val": ("_val", "_valid"), "test": ("_test",)}
_WIDEST: dict[str, Any] = {"U": str, "S": str, "M": str, "i": np.int64, "u": np.uint64}


class ArrayTable(TableFile):
    """The arrays of one split. A matrix `x` gives columns 0, 1, …; images and a `raw` x are kept apart."""

    named = False

    def __init__(
        self, path: Path, dialect: Dialect, arrays: dict[str, np.ndarray], ending: str, raw: bool, name: str
    ) -> None:
        super().__init__(path, dialect)
        x = arrays[name + ending]
        if not (x.ndim in (2, 3, 4) or (raw and x.ndim)) or x.dtype.kind not in "biuf" or not x.size:
            raise DataError(f"{path}: {name}{ending} is {x.dtype} {x.shape}; save a matrix or images of numbers")
        self.most_rows = len(x)
        self.images = channels_first(x, path, dialect.channels) if x.ndim > 2 and not raw else None
        self.raw = x if raw else None
        self.check_size(len(x), 1 if raw else x.shape[1])
        self.columns = {str(i): column for i, column in enumerate(x.T)} if x.ndim == 2 and not raw else {}
        if self.images is not None and x.ndim == 3 and x.dtype.kind == "f" and x.shape[1] != x.shape[2]:
            self.notes.append(f"x of shape {x.shape} is taken for grey images; for sequences, set data.numbers to raw")
        self.classes = [str(name) for name in arrays["classes"].ravel().astype(str)] if "classes" in arrays else []
        for key in ("y", "time", "event", "group", *_splitting(dialect)):
            if (values := arrays.get(key + ending)) is None:
                continue
            if values.shape[:1] != (len(x),) or values.ndim > 2 or (key != "y" and values.size != len(x)):
                raise DataError(
                    f"{path}: {key}{ending} has shape {values.shape}, but {name}{ending} has {len(x):,} rows"
                )
            if values.dtype.kind not in "biufUSM":
                raise DataError(f"{path}: {key}{ending} holds {values.dtype}; save numbers or text")
            columns = values.reshape(len(x), -1).T
            names = [key] if len(columns) == 1 else [f"y{i}" for i in range(len(columns))]
            self.columns |= zip(names, columns, strict=True)
            if key == "y":
                self.outcomes = names
        stems = [key.removesuffix(ending) for key in arrays if key.endswith(ending) and arrays[key].shape == (len(x),)]
        self.no_features = [stem for stem in stems if SUBJECT_NAME.search(stem) and stem not in (name, *self.columns)]
        self.columns |= {stem: arrays[stem + ending] for stem in self.no_features}
        self.names, self.cells = list(self.columns), list(self.columns.values())

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        for start in range(0, self.most_rows, self.batch_rows):
            columns = (self.cells[position][start : start + self.batch_rows] for position in positions)
            yield [pa.array(column.astype(_WIDEST.get(column.dtype.kind, float))) for column in columns]


def _splitting(dialect: Dialect) -> list[str]:
    """The arrays that steer the split."""
    return [str(name).lower() for key in SPLIT_KEYS if (name := getattr(dialect, key, None)) is not None]


def _array(file: Any, key: str, path: Path, dialect: Dialect) -> np.ndarray:
    """Its header comes first: training rows past a limit are refused, and a large array of new rows stays on disk."""
    with file.zip.open(key if key in file.zip.namelist() else f"{key}.npy") as member:
        version = np.lib.format.read_magic(member)
        read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        shape, in_columns, dtype = read_header(member)
        if isinstance(dialect, DataConfig):
            for what, count in (("rows", (*shape, 1)[0]), ("cells", math.prod(shape))):
                check_limit(what, count, f"{path} ({key})", "save fewer rows")
            if len(shape) == 2 and dialect.numbers != "raw":
                check_limit("columns", shape[1], f"{path} ({key})", "save fewer columns")
        elif math.prod(shape) * dtype.itemsize > MOST_BYTES and not dtype.hasobject:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(member, copy)
                copy.flush()
                return np.memmap(copy, dtype, "r", shape=shape, order="F" if in_columns else "C")
    return np.asarray(file[key])


def _subject_arrays(file: Any, path: Path, dialect: Dialect) -> dict[str, np.ndarray]:
    """Return the arrays with names such as `patient_id`, so that a split which parts a patient's rows is noticed."""
    arrays = {}
    for key in file:
        if SUBJECT_NAME.search(re.sub("_(train|val|valid|test)$", "", key.lower())):
            with suppress(ValueError):  # it holds pickled objects
                arrays[key.lower()] = _array(file, key, path, dialect)
    return arrays


def read_npz(path: Path, dialect: Dialect, *, raw: bool = False, inputs: str = "x") -> dict[str, ArrayTable]:
    """The splits that the file holds, by name. `inputs` names the array that stands for x."""
    with reading(path, "an .npz file without pickled objects", NotImplementedError), path.open("rb") as stream:
        file, name = np.lib.npyio.NpzFile(stream, allow_pickle=False), inputs.lower()
        stems = (name, "y", "time", "event", "group", "classes", *_splitting(dialect))
        wanted = {stem + end for stem in stems for ends in _ENDINGS.values() for end in ends}
        arrays = {key.lower(): _array(file, key, path, dialect) for key in file if key.lower() in wanted}
        arrays |= _subject_arrays(file, path, dialect) if isinstance(dialect, DataConfig) else {}
        endings = [(split, end) for split, ends in _ENDINGS.items() for end in ends if name + end in arrays]
        if not endings or len(endings) != len(dict(endings)):
            way_out = "either x and y, or x_train, y_train, x_test and y_test" if name == "x" else f"one array {inputs}"
            raise AbsentInput(f"{path} holds {listing(file)}; save {way_out}")
        return {split: ArrayTable(path, dialect, arrays, ending, raw, name) for split, ending in endings}
