"""The `data` section of a study file. Importing this module is quick: it loads no array library."""

import codecs
import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    StrictInt,
    field_validator,
    model_serializer,
    model_validator,
)

Column = str | StrictInt
Format = Literal["csv", "parquet", "arff", "libsvm", "npz", "jsonl"]
PATH_KEYS = ("root", "path", "val_path", "test_path", "labels_path")
#: The keys that name a column which steers the split.
SPLIT_KEYS = ("split_by", "split_after")
#: Names of columns that identify something, and of those that may also stand for whoever gave several rows.
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|idx|row|no|nr|#)$)|[a-z]I[Dd]$")
SUBJECT_NAME = re.compile(
    rf"{ID_NAME.pattern}|(?i:^(patient|subject|person|participant|user|customer|client|speaker|author|writer|session"
    r"|household|mrn|donor|animal|mouse|rat)([\W_]?(id|n[or]|num|number|name|code))?$)"
)
IMAGE_SETS = ("mnist", "fashion-mnist", "kmnist", "usps", "cifar-10", "cifar-100", "svhn", "stl-10")
NAMES = ("digits", "planted", *IMAGE_SETS)
LIMITS = {
    "rows": 100_000_000,
    "columns": 100_000,
    "tasks": 10_000,
    "categories": 10_000,
    "cells": 4_000_000_000,
    "bytes in a row": 100_000_000,
    "pixels": 89_000_000,
}

_SUFFIXES: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arff": "arff",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
    ".npz": "npz",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_PLANTED_KEYS = {"blocks", "items", "dim"}
_SHARE_KEYS = {"val_fraction", "test_fraction", "max_rows"}
_ARRAY_KEYS = {"path", "val_path", "test_path", "format", "positive", *_SHARE_KEYS}
_COLUMN_KEYS = {
    "labels",
    "labels_path",
    "time",
    "event",
    "group",
    "drop",
    "keep",
    "categorical",
    "image",
    "text",
    "size",
    "pairs",
    "split_by",
    "split_after",
}
_TABLE_KEYS = {
    "numbers",
    "missing",
    "not_missing",
    "label_separator",
    "blank_labels",
    "case_sensitive",
    *_COLUMN_KEYS,
    *_ARRAY_KEYS,
}


class DataError(ValueError):
    """Data that cannot be used as given. The message is one line, with the cause and the way out."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


class AbsentInput(DataError):
    """A file that lacks a column or an array which is needed."""


def check_limit(what: str, count: int, owner: str, way_out: str) -> None:
    """Refuse a size above its entry in LIMITS."""
    if count > LIMITS[what]:
        raise DataError(f"{owner} has {count:,} {what}, above the limit of {LIMITS[what]:,}; {way_out}")


def listing(names: Iterable[object], most: int = 6) -> str:
    """The first few names, for a message."""
    names = list(names)
    shown = ", ".join(repr(str(name)[:40]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def format_of(path: Path) -> Format:
    """The format that a file's name stands for. Unknown endings, such as `.data`, are delimited text."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".bz2")
    return _SUFFIXES.get(Path(name).suffix, "parquet" if _holds_parts(path) else "csv")


def _holds_parts(folder: Path) -> bool:
    """As Spark, Dask and DuckDB write a table: Parquet files, perhaps in folders named `column=value`."""
    entries = [entry for entry in folder.iterdir() if entry.name[0] not in "._"] if folder.is_dir() else []
    if inner := [entry for entry in entries if entry.is_dir()]:
        return all(map(_holds_parts, inner))
    return any(entry.suffix in (".parquet", ".pq") for entry in entries)


def is_image_folder(path: Path | None, given: Format | None = None) -> bool:
    return path is not None and path.is_dir() and (given or format_of(path)) != "parquet"


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Columns = Annotated[list[Column], BeforeValidator(_as_list)]
Values = Annotated[list[bool | int | float | str], BeforeValidator(_as_list)]


class Dialect(BaseModel):
    """How a file is written. What is left out is worked out for each file, where that is unambiguous."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    format: Format | None = Field(default=None, description="The file format; default: from the file's name.")
    header: bool = Field(default=True, description="Whether a row of column names comes before the data.")
    delimiter: str | None = Field(default=None, description="The character between cells.")
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal mark.")
    thousands: Literal[".", ",", " ", "'"] | None = Field(default=None, description="The mark between thousands.")
    skip_rows: int | None = Field(default=None, ge=0, description="The lines above the header, or above the data.")
    encoding: str = Field(default="utf-8-sig", description="The text encoding, such as cp1252 or utf-16.")
    missing: Values = Field(default=[], description="Further cell values that mean missing, such as -999.")
    not_missing: Values = Field(default=[], description="Values that only look missing, such as the class NA.")
    channels: Literal["first", "last"] | None = Field(default=None, description="The channel axis of .npz images.")

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise ValueError("give one ASCII character, such as ';', or the word tab")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {encoding!r}; common ones are utf-8, cp1252 and utf-16") from None
        return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.thousands is not None and self.thousands == self.decimal:
            raise ValueError("decimal and thousands must differ")
        return self


class DataConfig(Dialect):
    """Where the rows come from, which columns are outcomes, and how the rows are split."""

    name: str | None = Field(default=None, description="A built-in set: digits, planted or an image set.")
    root: Path | None = Field(default=None, description="The folder with an image set's files; default: download.")
    path: Path | None = Field(default=None, description="A table, an .npz file or a folder of images.")
    table: Any = Field(default=None, exclude=True, repr=False, description="From Python: a data frame.")
    dataset: str | None = Field(default=None, description="my_module:function, for a torch or Hugging Face dataset.")
    loaders: int | None = Field(
        default=None, ge=0, le=64, description="Processes that load a dataset's items. Default: 4 if those are slow."
    )
    val_path: Path | None = Field(default=None, description="The validation rows; default: held out from path.")
    test_path: Path | None = Field(default=None, description="The test rows; default: held out from path.")

    labels: Columns = Field(default=[], description="Label columns: names, positions or patterns such as TAG_*.")
    labels_path: Path | None = Field(default=None, description="A Mulan XML file that lists the label columns.")
    positive: Values = Field(default=[], description="The label or event values that count as positive.")
    label_separator: str | None = Field(default=None, min_length=1, description="Parts several labels in one cell.")
    blank_labels: Literal["drop", "negative", "mask"] | None = Field(
        default=None, description="For an empty label: drop its row (the default), count it negative, or mask it."
    )
    time: Column | None = Field(default=None, description="Survival data: the time of the event or of censoring.")
    event: Column | None = Field(default=None, description="Survival data: 1 for an event, 0 for a censored row.")
    group: Column | None = Field(default=None, description="The column with each row's group. It is not a feature.")
    image: Column | None = Field(default=None, description="The column with the paths of images, which are the input.")
    text: Column | None = Field(default=None, description="The column with the text that is the input.")
    pairs: Columns = Field(default=[], description="Two columns, or two arrays, whose values belong together.")
    size: int | None = Field(default=None, ge=4, le=4096, description="The side of the images that the model gets.")
    numbers: Literal["standard", "robust", "bins", "auto", "raw"] | None = Field(
        default=None, description="How a table's numbers become features. raw keeps an array's dtype and shape."
    )
    drop: Columns = Field(default=[], description="Columns that are not features.")
    keep: Columns = Field(default=[], description="Columns that no check leaves out or refuses.")
    keep_unused: bool = Field(default=False, description="libsvm: every skipped feature number is a column.")
    categorical: Columns = Field(default=[], description="Columns of categories, even if they look like numbers.")
    case_sensitive: bool = Field(default=False, description="Whether values that differ only in case are distinct.")

    split_by: Column | None = Field(default=None, description="Rows with one value here stay in one split.")
    split_after: Column | None = Field(default=None, description="A date or number: the latest rows are held out.")
    checks: Literal["enforce", "note"] = Field(
        default="enforce", description="note: leaks and doubts are neither mended nor refused, but only reported."
    )
    split_seed: int = Field(default=0, ge=0, lt=2**32, description="The only seed that the split depends on.")
    val_fraction: float | None = Field(default=None, gt=0, lt=1, description="Default: 0.15; 0.1 for image sets.")
    test_fraction: float | None = Field(default=None, gt=0, lt=1, description="Default: 0.15.")
    max_rows: int | None = Field(default=None, ge=2, description="A stratified cap on the rows of each split.")

    blocks: int = Field(default=200, ge=1, description="planted: the number of blocks, m.")
    items: int = Field(default=64, ge=1, description="planted: the items of a block, n.")
    dim: int = Field(default=20, ge=1, description="planted: the number of weights, d.")

    @field_validator("name")
    @classmethod
    def _known_name(cls, name: str | None) -> str | None:
        if name is None:
            return None
        known = {each.replace("-", ""): each for each in NAMES}
        plain = "".join(filter(str.isalnum, name.lower()))
        if plain not in known:
            nearest = known[difflib.get_close_matches(plain, known, n=1, cutoff=0)[0]]
            raise ValueError(f"unknown data set {name!r}; the nearest is {nearest!r} (a file goes under path)")
        return known[plain]

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        if sum(source is not None for source in (self.name, self.path, self.dataset, self.table)) != 1:
            raise ValueError("give either name or path; or a dataset, or from Python a table")
        fields = {key: field for key, field in type(self).model_fields.items() if key != "table"}
        given = {key for key, field in fields.items() if getattr(self, key) != field.default}
        source, allowed = self._source()
        if stray := sorted(given - allowed - {"name", "split_seed", "checks", "keep_unused"}):
            raise ValueError(f"{', '.join(stray)} cannot be used with {source}")
        for one, other in [
            ("image", "text"),
            ("size", "text"),
            *(("pairs", key) for key in ("labels", "labels_path", "time", "group", "image", "text", "positive")),
            *((one, other) for one in ("label_separator", "blank_labels") for other in ("time", "pairs")),
            ("label_separator", "positive"),
            ("labels", "labels_path"),
            ("labels", "time"),
            ("labels_path", "time"),
            ("val_path", "val_fraction"),
            ("test_path", "test_fraction"),
        ]:
            if {one, other} <= given:
                raise ValueError(f"give either {one} or {other}")
        if self.numbers == "raw" and not (self.path and (self.format or format_of(self.path)) == "npz"):
            raise ValueError("numbers: raw is for the arrays of an .npz file")
        if self.pairs and len(set(self.pairs)) != 2:
            raise ValueError("pairs takes two different columns, such as [question, answer]")
        if self.dataset is not None and ":" not in self.dataset:
            raise ValueError(f"dataset names a function of yours, as my_module:function, not {self.dataset!r}")
        if (self.time is None) != (self.event is None):
            raise ValueError("survival data needs both time and event")
        if (self.val_fraction or 0) + (self.test_fraction or 0) >= 1:
            raise ValueError("val_fraction and test_fraction leave no training rows")
        # planted data is held whole, in float64, by every worker.
        if self.blocks * self.items * self.dim > 500_000_000 or self.dim > 100_000:
            raise ValueError("planted data is limited to 500,000,000 for blocks × items × dim, and 100,000 for dim")
        return self

    @model_serializer(mode="wrap")
    def _with_checks(self, dump: SerializerFunctionWrapHandler, how: SerializationInfo) -> dict[str, Any]:
        """Spell `checks` out where other defaults are left out, as in an export, since the split depends on it."""
        spelled_out = how.exclude_defaults and self.name != "planted"
        return dict(dump(self)) | ({"checks": self.checks} if spelled_out else {})

    def refuse_or_note(self, findings: list[str]) -> list[str]:
        """Refuse the data for these findings. Under `checks: note`, return them as notes."""
        if findings and self.checks == "enforce":
            raise DataError(". Also, ".join(findings))
        return findings

    @property
    def has_columns(self) -> bool:
        """Whether the inputs may be a table's columns. An .npz file can still turn out to hold images."""
        whole = self.pairs or (self.image, self.text) != (None, None) or is_image_folder(self.path, self.format)
        return not whole and (self.path is not None or self.table is not None)

    def _source(self) -> tuple[str, set[str]]:
        """The source in words, and the keys that apply to it."""
        if self.name == "planted":
            return self.name, _PLANTED_KEYS
        if self.name is not None:
            return self.name, {
                "size",
                *(_SHARE_KEYS if self.name == "digits" else ("root", "val_fraction", "max_rows")),
            }
        if self.dataset is not None:
            return "a dataset", {
                "dataset",
                "loaders",
                "labels",
                "positive",
                "blank_labels",
                "time",
                "event",
                "group",
                "image",
                "text",
                "size",
                "keep",
                "split_by",
                "split_after",
                *_SHARE_KEYS,
            }
        keys = {
            "csv": _TABLE_KEYS | {"header", "delimiter", "decimal", "thousands", "skip_rows", "encoding"},
            "parquet": _TABLE_KEYS | {"decimal", "thousands"},
            "arff": _TABLE_KEYS | {"encoding"},
            "jsonl": _TABLE_KEYS | {"encoding"},
            "libsvm": _TABLE_KEYS,
            "npz": _ARRAY_KEYS
            | {"channels", "size", "numbers", "case_sensitive", "drop", "keep", "categorical", "missing"}
            | {"pairs", "split_by", "split_after", "blank_labels", "not_missing", "label_separator"},
        }
        formats = [self.format or format_of(path) for path in (self.path, self.val_path, self.test_path) if path]
        if self.table is not None:
            return "a data frame", set().union(*(keys[each] for each in ("parquet", *formats))) - {"format"}
        return f"{formats[0]} files", set().union(*(keys[each] for each in formats))
