"""Tables whose input is one whole thing a row, and not columns of features: an image, a text or a raw array."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from msvr.datasets import raw
from msvr.datasets.files import is_image
from msvr.datasets.formats.npz import ArrayTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.images import folders, survey
from msvr.datasets.images.source import Images, image_files
from msvr.datasets.spec import DataConfig, DataError, is_image_folder
from msvr.datasets.tabular import digests
from msvr.datasets.text.texts import Texts


def has_whole_inputs(first: TableFile, config: DataConfig) -> bool:
    return (
        is_image_folder(first.path, config.format)
        or config.numbers == "raw"
        or (config.image, config.text) != (None, None)
    )


class WholeInputs(NamedTuple):
    """The inputs of the rows in use, which have been looked at but not yet split."""

    contents: digests.Contents
    #: Takes the rows of each split, and returns the inputs of each, their preprocessing, and notes.
    split: Callable[[list[np.ndarray]], tuple[list[Any], dict[str, Any], list[str]]]


def input_column(first: TableFile, config: DataConfig) -> str:
    """Return the name of the column that holds the texts, or the paths of the images."""
    if config.text is not None:
        return first.select_one("text", config.text)
    return folders.FILE if config.image is None else first.select_one("image", config.image)


def whole_inputs(tables: list[TableFile], config: DataConfig, rows: np.ndarray) -> WholeInputs:
    """Read the inputs of these rows, of the kind that the config names."""
    if config.numbers == "raw":
        whole = joined_arrays(tables)
        return WholeInputs(digests.of_array(whole, rows), partial(raw_arrays, whole, tables[0].path))
    kind = "image files" if config.text is None else "text"
    return column_inputs(tables, input_column(tables[0], config), kind, rows)


def column_inputs(tables: list[TableFile], name: str, kind: str, rows: np.ndarray) -> WholeInputs:
    """Read these rows of one column, whose `kind` is "text" or "image files"."""
    recipe = {"kind": kind, "column": name, "named": tables[0].named, "columns": tables[0].names}
    if kind == "image files":
        return image_inputs(image_files([path for t in tables for path in folders.paths_in(t, name)]), recipe, rows)
    texts = Texts(pa.concat_arrays([table.strings(name) for table in tables]))
    return text_inputs(texts, recipe, rows, tables[0].path)


def image_inputs(images: Images, recipe: dict[str, Any], rows: np.ndarray) -> WholeInputs:
    """Decode the images of these rows once, to compare them and to choose their levels."""
    found = survey.look_at(images, rows)
    contents = digests.Contents(digests.of_bytes(each.pixel_digest for each in found.values()))
    return WholeInputs(contents, lambda splits: survey.surveyed([images.take(each) for each in splits], found, recipe))


def text_inputs(texts: Texts, recipe: dict[str, Any], rows: np.ndarray, owner: object) -> WholeInputs:
    """Look at the texts of these rows, of which some must not be empty."""
    found = digests.of_texts(text for batch in texts.take(rows).batches() for text in batch)
    empty = int((found == digests.of_texts([""])).sum())
    if empty == len(rows):
        raise DataError(f"data.text: column {recipe['column']!r} of {owner} is empty")
    notes = [f"{empty:,} rows have no text in column {recipe['column']!r}"] if empty else []
    return WholeInputs(digests.Contents(found), lambda splits: ([texts.take(each) for each in splits], recipe, notes))


def joined_arrays(tables: list[TableFile]) -> np.ndarray:
    arrays = [table.raw for table in tables if isinstance(table, ArrayTable) and table.raw is not None]
    if len(arrays) < len(tables) or len({array.shape[1:] for array in arrays}) > 1:
        raise DataError(f"{tables[0].path}: every split must be an array of one row shape")
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def raw_arrays(whole: np.ndarray, path: Path, splits: list[np.ndarray]) -> tuple[list[Any], dict[str, Any], list[str]]:
    recipe, notes = raw.fit(whole[splits[0]])
    return [raw.encode(whole[rows], recipe, path) for rows in splits], recipe, notes


def new_images(path: Path, preprocessing: dict[str, Any]) -> Images:
    """One image, or all that lie in a folder at any depth."""
    files = [file for file in folders.files_in(path) if is_image(file)] if path.is_dir() else [path]
    if not files:
        raise DataError(f"{path} holds no images")
    return image_files([str(file.absolute()) for file in files], preprocessing)
