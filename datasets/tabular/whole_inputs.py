"""Tables whose input is one whole thing a row, and not columns of features: an image, a text or a raw array."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from msvr.datasets import raw
from msvr.datasets.files import is_image
from msvr.datasets.formats.npz import ArrayTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.images import folders
from msvr.datasets.images.source import Images, image_files
from msvr.datasets.images.survey import surveyed
from msvr.datasets.spec import DataConfig, DataError, is_image_folder
from msvr.datasets.text.texts import Texts


def has_whole_inputs(first: TableFile, config: DataConfig) -> bool:
    return (
        is_image_folder(first.path, config.format)
        or config.numbers == "raw"
        or (config.image, config.text) != (None, None)
    )


def whole_inputs(
    tables: list[TableFile], config: DataConfig, splits: list[np.ndarray]
) -> tuple[list[Any], dict[str, Any], list[str]]:
    """The inputs of each split, their preprocessing, and notes."""
    first = tables[0]
    if config.numbers == "raw":
        return raw_arrays(joined_arrays(tables), splits, first.path)
    if config.text is not None:
        return column_inputs(tables, first.select_one("text", config.text), "text", splits)
    name = folders.FILE if config.image is None else first.select_one("image", config.image)
    return column_inputs(tables, name, "image files", splits)


def column_inputs(
    tables: list[TableFile], name: str, kind: str, splits: list[np.ndarray]
) -> tuple[list[Any], dict[str, Any], list[str]]:
    """The same for one column, whose `kind` is "text" or "image files"."""
    recipe = {"kind": kind, "column": name, "named": tables[0].named, "columns": tables[0].names}
    if kind == "image files":
        images = image_files([path for table in tables for path in folders.paths_in(table, name)])
        return surveyed([images.take(rows) for rows in splits], recipe)
    texts = Texts(pa.concat_arrays([table.strings(name) for table in tables]))
    parts = [texts.take(rows) for rows in splits]
    empty = sum(not text.strip() for part in parts for batch in part.batches() for text in batch)
    if empty == sum(map(len, parts)):
        raise DataError(f"data.text: column {name!r} of {tables[0].path} is empty")
    return parts, recipe, [f"{empty:,} rows have no text in column {name!r}"] if empty else []


def joined_arrays(tables: list[TableFile]) -> np.ndarray:
    arrays = [table.raw for table in tables if isinstance(table, ArrayTable) and table.raw is not None]
    if len(arrays) < len(tables) or len({array.shape[1:] for array in arrays}) > 1:
        raise DataError(f"{tables[0].path}: every split must be an array of one row shape")
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def raw_arrays(whole: np.ndarray, splits: list[np.ndarray], path: Path) -> tuple[list[Any], dict[str, Any], list[str]]:
    recipe, notes = raw.fit(whole[splits[0]])
    return [raw.encode(whole[rows], recipe, path) for rows in splits], recipe, notes


def new_images(path: Path, preprocessing: dict[str, Any]) -> Images:
    """One image, or all that lie in a folder at any depth."""
    files = [file for file in folders.files_in(path) if is_image(file)] if path.is_dir() else [path]
    if not files:
        raise DataError(f"{path} holds no images")
    return image_files([str(file.absolute()) for file in files], preprocessing)
