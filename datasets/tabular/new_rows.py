"""New rows, treated as the training rows were."""

from pathlib import Path
from typing import Any

import numpy as np

from msvr.datasets.files import is_image
from msvr.datasets.formats.delimited import DelimitedTable
from msvr.datasets.formats.npz import ArrayTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import AbsentInput, DataError, Dialect, format_of, listing
from msvr.datasets.tabular import features
from msvr.datasets.tabular.columns import ColumnReader
from msvr.datasets.tabular.opening import open_tables
from msvr.datasets.tabular.whole_inputs import new_images, new_whole_inputs


def read_new_rows(path: Path, preprocessing: dict[str, Any], options: dict[str, Any]) -> Any:
    if path.is_dir() or is_image(path):
        if preprocessing["kind"] != "image files":
            raise AbsentInput(f"{path} is a folder or an image, but the model was not trained on image files")
        return new_images(path)
    trained = preprocessing.get("dialect", {})
    shared = {key: trained[key] for key in ("header", "missing") if key in trained}
    if format_of(path) == "csv" and trained.get("format") == "libsvm" and path.suffix.lower() not in (".csv", ".tsv"):
        shared["format"] = "libsvm"
    if not trained.get("header"):
        trained = trained | {"skip_rows": None}  # with no header to find, it could skip data unnoticed
    # The file speaks for itself where it can. The training file's keys only settle what it leaves open.
    own, inherited = Dialect(**shared | options), Dialect(**trained | options)
    try:
        return _read(path, own, preprocessing)
    except DataError as error:
        if own == inherited:
            raise
        try:
            return _read(path, inherited, preprocessing)
        except DataError as second:
            raise (second if isinstance(error.__cause__, UnicodeError) else error) from None


def _read(path: Path, dialect: Dialect, preprocessing: dict[str, Any]) -> Any:
    tables = open_tables(path, dialect, raw=preprocessing["kind"] == "arrays", inputs=preprocessing.get("array", "x"))
    if len(tables) > 1:
        raise DataError(f"{path} holds the splits {listing(tables)}; save the rows to score as x")
    (table,) = tables.values()
    if preprocessing["kind"] in ("arrays", "text", "image files"):
        return new_whole_inputs(table, preprocessing)
    thousands = preprocessing.get("dialect", {}).get("thousands")
    if isinstance(table, DelimitedTable) and table.points_unclear and thousands == ".":
        raise DataError(f"{path}: its points may be decimal marks or stand between thousands; set data.decimal")
    images = table.images if isinstance(table, ArrayTable) else None
    if preprocessing["kind"] == "images":
        return _images(images, path, preprocessing)
    if images is not None:
        raise DataError(f"{path} holds images, but the model was trained on a table")
    recipes = preprocessing["features"]
    names = [recipe["name"] for recipe in recipes]
    if not table.named or (not preprocessing["named"] and not set(names) <= set(table.names)):
        _name_by_position(table, names, preprocessing)
    text = {recipe["name"] for recipe in recipes if "categories" in recipe}
    columns = ColumnReader(
        [table], names, text=text, numeric=set(names) - text, case_sensitive=preprocessing["case_sensitive"]
    )
    return features.encode(columns.values, recipes, [np.arange(columns.sizes[0])])[0]


def _name_by_position(table: TableFile, used: list[str], preprocessing: dict[str, Any]) -> None:
    """Give a file without names those of the training file: all, all but the outcomes, or only the features."""
    columns, outcomes = preprocessing["columns"], set(preprocessing["outcomes"])
    layouts = [columns, [name for name in columns if name not in outcomes], used]
    if isinstance(table, ArrayTable):
        width, layouts = sum(name.isdigit() for name in table.names), layouts[1:]
    elif isinstance(table, DelimitedTable):
        width = len(table.names)
    else:
        raise DataError(f"{table.path}: the training file had no column names; save these rows as CSV with no header")
    names = next((layout for layout in layouts if len(layout) == width), None)
    if names is None:
        expected = " or ".join(map(str, sorted({len(layout) for layout in layouts})))
        raise DataError(f"{table.path} has {width} columns and no names; the training file's layout needs {expected}")
    if isinstance(table, DelimitedTable) and table.ends_blank:
        shorter = [layout for layout in layouts if len(layout) == width - 1]
        if shorter and shorter[0] != names[:-1]:
            raise DataError(
                f"{table.path}: each row ends in a delimiter, so it is unclear which columns it holds; remove those, "
                "or write NA for a missing last value"
            )
    table.names = list(names)


def _images(images: np.ndarray | None, path: Path, preprocessing: dict[str, Any]) -> np.ndarray:
    shape = tuple(preprocessing["shape"])
    if images is None or images.shape[1:] != shape:
        found = "a table" if images is None else f"images of shape {images.shape[1:]}"
        raise DataError(f"{path} holds {found}; the model needs an .npz file whose x has images of shape {shape}")
    if preprocessing["dtype"] == "uint8" and images.dtype != np.uint8:
        if images.min() < 0 or images.max() > 255 or (images != np.rint(images)).any():
            raise DataError(f"{path} holds scaled pixels, but the model was trained on whole numbers from 0 to 255")
    elif preprocessing["dtype"] != "uint8" and images.dtype == np.uint8 and images.max() > 1:
        raise DataError(f"{path} holds whole-number pixels; save them as floats, scaled as the training images were")
    return np.ascontiguousarray(images, dtype=preprocessing["dtype"])
