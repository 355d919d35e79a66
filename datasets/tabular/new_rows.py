"""New rows, treated as the training rows were, a batch at a time."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from msvr.datasets import raw
from msvr.datasets.files import is_image
from msvr.datasets.formats.delimited import DelimitedTable
from msvr.datasets.formats.npz import ArrayTable
from msvr.datasets.formats.table import BATCH_CELLS, Piece, TableFile
from msvr.datasets.images import folders
from msvr.datasets.images.source import image_files
from msvr.datasets.images.survey import new_image_notes
from msvr.datasets.spec import AbsentInput, DataError, Dialect, format_of, is_image_folder, listing
from msvr.datasets.tabular import features, numbers
from msvr.datasets.tabular.columns import ColumnReader
from msvr.datasets.tabular.opening import open_tables
from msvr.datasets.tabular.whole_inputs import new_images
from msvr.datasets.text.texts import Texts

#: A batch has at most so many rows, and so many cells once it is encoded.
MOST_ROWS, MOST_CELLS = 1 << 16, 2 * BATCH_CELLS
#: Float images are on another scale than in training if one side stays below the first, and the other side is so
#: many times brighter.
FEW_LEVELS, OTHER_SCALE = 4, 30


class NewBatch(NamedTuple):
    #: An array, or `LazyRows`.
    x: Any
    #: The columns that were asked for beside the inputs, as the file has them.
    copied: dict[str, pa.Array]


class NewRows:
    """Building one reads the file through, so that any error and all `notes` come before the first batch."""

    def __init__(
        self, path: Path, preprocessing: dict[str, Any], options: dict[str, Any], copied: Sequence[str] = ()
    ) -> None:
        if "assumed" in preprocessing:  # for each column, figures that stand in for those which were not measured
            recipes = map(operator.or_, preprocessing["assumed"], preprocessing["features"])
            preprocessing = preprocessing | {"features": list(recipes)}
        self.path, self._trained, self._copied = path, preprocessing, copied
        self.notes: list[str] = []
        self._table: TableFile | None = None
        if is_image_folder(path, options.get("format")) or is_image(path):
            if preprocessing["kind"] != "image files":
                raise AbsentInput(f"{path} is a folder or an image, but the model was not trained on image files")
            if copied:
                raise DataError(f"{path} has no columns to copy; the result has each image's file name")
            self._images = new_images(path, preprocessing)
            self.notes = new_image_notes(self._images)
            return
        own, inherited = _dialects(path, preprocessing.get("dialect", {}), options)
        try:
            self._open(own)
        except DataError as error:
            if own == inherited:
                raise
            try:
                self._open(inherited)
            except DataError as second:
                raise (second if isinstance(error.__cause__, UnicodeError) else error) from None

    def _open(self, dialect: Dialect) -> None:
        trained, path = self._trained, self.path
        tables = open_tables(path, dialect, raw=trained["kind"] == "arrays", inputs=trained.get("array", "x"))
        if len(tables) > 1:
            raise DataError(f"{path} holds the splits {listing(tables)}; save the rows to score as x")
        (table,) = tables.values()
        table.notation = replace(table.notation, seconds=trained.get("durations") != "ticks")
        self._table, self._names, self._troubles = table, _input_names(table, trained), Counter[tuple[str, str]]()
        positions = [int(name) if name.isdigit() and not table.named else name for name in self._copied]
        self._copied_names = table.select("with", positions)
        if not (rows := sum(len(batch.x) for batch in self)):
            raise DataError(f"{path} has no rows")
        recipes = {recipe["name"]: recipe for recipe in trained.get("features", ())}
        self.notes = [
            f"column {name!r} has {reason} in {count:,} of {rows:,} rows ({count / rows:.0%}); their scores suffer"
            for (name, reason), count in self._troubles.items()
            if count > features.usual_count(recipes.get(name, {}), reason, rows)
        ]
        if trained["kind"] == "image files":
            self.notes += new_image_notes(next(iter(self)).x)
        if strange := [name for name in table.used if name not in recipes]:
            self.notes.append(
                f"{path.name} has feature numbers that training lacks, {listing(strange)}; do both count from 1?"
            )

    def __iter__(self) -> Iterator[NewBatch]:
        if (table := self._table) is None:
            yield NewBatch(self._images, {})
            return
        if not self._names:
            yield from _array_batches(table, self._trained, self._copied_names)
            return
        names, first = list(dict.fromkeys([*self._names, *self._copied_names])), 0
        widths = (
            len(r["categories"]) if "categories" in r else numbers.width(r) for r in self._trained.get("features", ())
        )
        step = max(256, min(MOST_ROWS, MOST_CELLS // max(1, sum(widths))))
        for cells in table.batches(table.locate(names)):
            for start in range(0, len(cells[0]), step):
                part = dict(zip(names, (column[start : start + step] for column in cells), strict=True))
                piece = Piece(table, names, list(part.values()), first)
                yield NewBatch(self._inputs(piece), {name: part[name] for name in self._copied_names})
                first += piece.most_rows

    def _inputs(self, piece: Piece) -> Any:
        trained, names = self._trained, self._names
        if trained["kind"] == "image files":
            return image_files(folders.paths_in(piece, names[0]), trained)
        if trained["kind"] == "text":
            texts = piece.strings(names[0])
            self._troubles[names[0], features.EMPTY] += sum(not text.strip() for text in texts.to_pylist())
            return Texts(texts, "")
        recipes = trained["features"]
        text = {recipe["name"] for recipe in recipes if "categories" in recipe}
        flags = {recipe["name"] for recipe in recipes if (recipe.get("mean"), recipe.get("scale")) == (0, 1)}
        columns = ColumnReader(
            [piece], names, text=text, numeric=set(names) - text, case_sensitive=trained["case_sensitive"], flags=flags
        )
        for recipe in recipes:
            for reason, count in features.troubles(columns.values[recipe["name"]], recipe).items():
                self._troubles[recipe["name"], reason] += count
        return features.encode(columns.values, recipes, [np.arange(piece.most_rows)])[0]

    def whole(self) -> Any:
        """The inputs of all rows at once."""
        first, *rest = parts = [batch.x for batch in self]
        if isinstance(first, Texts):
            return Texts(pa.concat_arrays([part.texts for part in parts]))
        if rest and not isinstance(first, np.ndarray):
            return image_files([path for part in parts for path in part.paths], self._trained)
        return np.concatenate(parts) if rest else first


def _dialects(path: Path, trained: dict[str, Any], options: dict[str, Any]) -> tuple[Dialect, Dialect]:
    """The file speaks for itself where it can. The training file's keys only settle what it leaves open."""
    shared: dict[str, Any] = {key: trained[key] for key in ("header", "missing", "not_missing") if key in trained}
    if format_of(path) == "csv" and trained.get("format") == "libsvm" and path.suffix.lower() not in (".csv", ".tsv"):
        shared["format"] = "libsvm"
    if not trained.get("header"):
        trained = trained | {"skip_rows": None}  # with no header to find, it could skip data unnoticed
    return Dialect(**shared | options), Dialect(**trained | options)


def _input_names(table: TableFile, trained: dict[str, Any]) -> list[str]:
    """The columns that the model takes; none if it takes an array whole."""
    if trained["kind"] in ("arrays", "images"):
        return []
    if trained["kind"] in ("text", "image files"):
        if table.named and trained["named"]:
            return [trained["column"]]
        if len(table.names) not in (1, len(trained["columns"])):
            raise DataError(f"{table.path} needs one column, or the {len(trained['columns'])} of the training file")
        return [table.names[0 if len(table.names) == 1 else trained["columns"].index(trained["column"])]]
    if (
        isinstance(table, DelimitedTable)
        and table.points_unclear
        and trained.get("dialect", {}).get("thousands") == "."
    ):
        raise DataError(f"{table.path}: its points may be decimal marks or stand between thousands; set data.decimal")
    if isinstance(table, ArrayTable) and table.images is not None:
        raise DataError(f"{table.path} holds images, but the model was trained on a table")
    names = [recipe["name"] for recipe in trained["features"]]
    if not table.named or (not trained["named"] and not set(names) <= set(table.names)):
        _name_by_position(table, names, trained)
    return names


def _array_batches(table: TableFile, trained: dict[str, Any], copied: list[str]) -> Iterator[NewBatch]:
    whole = None if not isinstance(table, ArrayTable) else table.raw if trained["kind"] == "arrays" else table.images
    if trained["kind"] == "images":
        _check_images(whole, table.path, trained)
    if whole is None or not isinstance(table, ArrayTable):
        raise DataError(f"{table.path} is a table, but the model needs an .npz file with x")
    step = max(1, MOST_CELLS // whole[0].size)
    for rows in (slice(start, start + step) for start in range(0, len(whole), step)):
        x = (
            raw.encode(whole[rows], trained, table.path)
            if trained["kind"] == "arrays"
            else np.array(whole[rows], trained["dtype"], order="C")
        )
        yield NewBatch(x, {name: pa.array(table.columns[name][rows]) for name in copied})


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


def _check_images(images: np.ndarray | None, path: Path, preprocessing: dict[str, Any]) -> None:
    shape = tuple(preprocessing["shape"])
    if images is None or images.shape[1:] != shape:
        found = "a table" if images is None else f"images of shape {images.shape[1:]}"
        raise DataError(f"{path} holds {found}; the model needs an .npz file whose x has images of shape {shape}")
    if preprocessing["dtype"] == "uint8" and images.dtype != np.uint8:
        if images.min() < 0 or images.max() > 255 or (images != np.rint(images)).any():
            raise DataError(f"{path} holds scaled pixels, but the model was trained on whole numbers from 0 to 255")
    elif preprocessing["dtype"] != "uint8" and images.dtype == np.uint8 and images.max() > 1:
        raise DataError(f"{path} holds whole-number pixels; save them as floats, scaled as the training images were")
    if (trained := preprocessing.get("brightest")) is not None:
        dimmer, brighter = sorted([trained, found_brightest := float(images.max())])
        if 0 < dimmer <= FEW_LEVELS and brighter > OTHER_SCALE * dimmer and brighter > FEW_LEVELS:
            raise DataError(
                f"{path} holds pixels up to {found_brightest:g}, but the training images reached {trained:g}; "
                "scale them as those were"
            )
