"""`data.pairs`: two columns or two arrays whose values belong together."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from msvr.datasets import raw
from msvr.datasets.assembly import assemble
from msvr.datasets.dataset import Dataset, SeenRows
from msvr.datasets.files import are_image_paths
from msvr.datasets.formats.cells import tidy
from msvr.datasets.formats.table import TableFile
from msvr.datasets.pixels import channels_first
from msvr.datasets.spec import DataConfig, DataError, format_of
from msvr.datasets.splitting import Outcomes, Partition, partition_rows
from msvr.datasets.tabular.columns import ColumnReader
from msvr.datasets.tabular.digests import Contents, combined, of_array
from msvr.datasets.tabular.opening import open_splits
from msvr.datasets.tabular.outcomes import Roles
from msvr.datasets.tabular.separation import separated
from msvr.datasets.tabular.split_columns import with_split_columns
from msvr.datasets.tabular.training_rows import dialect_of
from msvr.datasets.tabular.whole_inputs import WholeInputs, column_inputs, joined_arrays, raw_arrays


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()


class _Side:
    """One column or array of all the files. `keys` are equal for equal values, and None for an empty one."""

    def __init__(self, tables: dict[str, TableFile], name: Any, config: DataConfig, *, is_array: bool) -> None:
        self.tables, self.keys = tables, list[bytes | None]()
        if is_array:
            self.name, whole = str(name), joined_arrays(list(tables.values()))
            self.sizes = [table.most_rows for table in tables.values()]
            self.keys += (_digest(row.tobytes()) for row in whole)
            split = partial(_array_inputs, whole, self.name, tables["train"].path, config)
            self.inputs: Callable[[np.ndarray], WholeInputs] = lambda rows: WholeInputs(of_array(whole, rows), split)
            return
        self.name = tables["train"].select_one("pairs", name)
        columns = [table.strings(self.name) for table in tables.values()]
        self.sizes = list(map(len, columns))
        kind = "image files" if are_image_paths(columns[0][:200].to_pylist()) else "text"
        for table, column in zip(tables.values(), columns, strict=True):
            for cell in column:
                key = tidy(cell.as_py()).casefold() if kind == "text" else str(table.path.parent / cell.as_py())
                self.keys.append(_digest(key.encode()) if key else None)
        self.inputs = partial(column_inputs, list(tables.values()), self.name, kind)


def _array_inputs(
    whole: np.ndarray, name: str, path: Path, config: DataConfig, splits: list[np.ndarray]
) -> tuple[list[Any], dict[str, Any], list[str]]:
    if config.numbers == "raw":
        parts, recipe, notes = raw_arrays(whole, path, splits)
    elif whole.ndim in (3, 4):
        images = channels_first(whole, path, config.channels)
        parts, recipe, notes = [images[rows] for rows in splits], {}, []
    elif whole.ndim == 2:
        recipe = {
            "kind": "arrays",
            "shape": [whole.shape[1]],
            "dtype": "float32",
            **raw.standardising(whole[splits[0]]),
        }
        parts, notes = [raw.encode(whole[rows], recipe, f"{path} ({name})") for rows in splits], []
    else:
        raise DataError(f"{path}: {name} has shape {whole.shape}; save a matrix or images, or set data.numbers to raw")
    return parts, recipe | {"array": name}, notes


def _outcomes(sides: list[_Side], config: DataConfig) -> Outcomes:
    a, b = sides
    if a.sizes != b.sizes or a.name == b.name:
        raise DataError(
            f"data.pairs needs two inputs of one length, but {a.name!r} has {a.sizes} rows and {b.name!r} {b.sizes}"
        )
    numbers = pd.factorize(np.array(a.keys + b.keys, object))[0].reshape(2, -1).T
    known = (numbers >= 0).all(1)
    notes = [] if known.all() else [f"{(~known).sum():,} pairs with an empty side are left out"]
    outcomes = Outcomes(known, sides=numbers, sizes=tuple(a.sizes), notes=notes)
    roles = replace(Roles.of(a.tables["train"], config), labels=[])
    if not roles.names:
        return outcomes
    tables = list(a.tables.values())
    columns = ColumnReader(tables, roles.names, text=roles.names, numeric=(), case_sensitive=config.case_sensitive)
    return with_split_columns(outcomes, columns, roles.split_by, roles.split_after)


def load_pairs(path: Path, config: DataConfig, seen: SeenRows | None) -> Dataset:
    if (config.format or format_of(path)) == "npz":
        sides = [_Side(open_splits(path, config, str(name)), name, config, is_array=True) for name in config.pairs]
    else:
        tables = open_splits(path, config)
        sides = [_Side(tables, name, config, is_array=False) for name in config.pairs]
    outcomes, tables = _outcomes(sides, config), sides[0].tables
    if not outcomes.known[: sides[0].sizes[0]].any():
        raise DataError(f"{path} has no row in which both {sides[0].name!r} and {sides[1].name!r} are filled")
    partition = partition_rows(outcomes, dict(zip(tables, sides[0].sizes, strict=True)), config, 0.15)
    _check_negatives(partition)
    inputs = [side.inputs(partition.rows) for side in sides]
    both = np.stack([each.contents.digests for each in inputs], axis=1)
    either_way_round = combined(both.min(axis=1), both.max(axis=1))
    partition = separated(partition, Contents(either_way_round, sides=both), config, seen)
    _check_negatives(partition)
    notes = [note for table in tables.values() for note in table.notes]
    dialect, parts = {"dialect": dialect_of(tables["train"], config)}, []
    rows_alone = Partition(Outcomes(outcomes.known, sizes=outcomes.sizes), partition.splits)
    for side, own in zip(sides, inputs, strict=True):
        features, recipe, more = own.split(partition.splits)
        parts.append(assemble(features, rows_alone, dialect | recipe | {"name": side.name}, []))
        notes += more
    preprocessing = {"kind": "pairs", "parts": [part.preprocessing for part in parts]}
    no_features = [np.empty((len(rows), 0), np.float32) for rows in partition.splits]
    whole = assemble(no_features, partition, preprocessing, notes)
    fingerprint = _digest("".join(each.fingerprint for each in (whole, *parts)).encode()).hex()
    return replace(whole, parts=tuple(parts), fingerprint=fingerprint)


def _check_negatives(partition: Partition) -> None:
    sides = np.asarray(partition.outcomes.sides)
    if min(len(np.unique(column)) for rows in partition.splits for column in sides[rows].T) < 2:
        raise DataError("each split needs pairs that differ in both sides, to be each other's negatives; add rows")
