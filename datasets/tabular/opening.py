"""From a path to the tables of its splits."""

from pathlib import Path

from msvr.datasets.formats.arff import ArffTable
from msvr.datasets.formats.delimited import DelimitedTable
from msvr.datasets.formats.jsonl import JsonTable
from msvr.datasets.formats.npz import read_npz
from msvr.datasets.formats.parquet import ParquetTable
from msvr.datasets.formats.table import TableFile
from msvr.datasets.images.folders import class_tables
from msvr.datasets.spec import DataConfig, DataError, Dialect, format_of, is_image_folder


def open_tables(path: Path, dialect: Dialect, *, raw: bool = False, inputs: str = "x") -> dict[str, TableFile]:
    """The splits in a file. Only an .npz file or a folder can hold any but "train"."""
    kind = dialect.format or format_of(path)
    if is_image_folder(path, dialect.format):
        return class_tables(path, dialect)
    if kind == "jsonl":
        return {"train": JsonTable(path, dialect)}
    if kind == "npz":
        return dict(read_npz(path, dialect, raw=raw, inputs=inputs))
    if kind == "libsvm":
        from msvr.datasets.formats.libsvm import LibsvmTable  # scikit-learn is slow to import

        return {"train": LibsvmTable(path, dialect)}
    if kind == "csv":
        return {"train": DelimitedTable(path, dialect)}
    return {"train": ParquetTable(path, dialect) if kind == "parquet" else ArffTable(path, dialect)}


def open_splits(path: Path, config: DataConfig, inputs: str = "x") -> dict[str, TableFile]:
    raw = config.numbers == "raw" or bool(config.pairs)
    tables = open_tables(path, config, raw=raw, inputs=inputs)
    if "train" not in tables:
        raise DataError(f"{path} has no training rows; save them as {inputs} or {inputs}_train")
    first = tables["train"]
    for split, other in (("val", config.val_path), ("test", config.test_path)):
        if other is not None:
            found = open_tables(other, config, raw=raw, inputs=inputs)
            if split in tables or len(found) > 1:
                raise DataError(f"data.{split}_path must be the only source of {split} rows, and hold no other split")
            (tables[split],) = found.values()
    for split, table in tables.items():
        table.notes += _check_numbering(first, table, config)
        if not first.named and len(table.names) != len(first.names):
            raise DataError(
                f"{table.path}: the {split} rows have {len(table.names)} columns, features and outcomes together, "
                f"but the training rows have {len(first.names)}"
            )
    return tables


def _check_numbering(first: TableFile, other: TableFile, config: DataConfig) -> list[str]:
    """Find two sparse files of which one counts its features from 0, and the other from 1."""
    ours, theirs = [*map(int, first.used)], [*map(int, other.used)]
    if not ours or not theirs or (ours[0] == 0) == (theirs[0] == 0) or ours[-1] == theirs[-1]:
        return []
    doubt = f"only one of {first.path.name} and {other.path.name} has a feature 0; number the features of both alike"
    shifted = ours[0] - theirs[0] == ours[-1] - theirs[-1] in (-1, 1)
    return config.refuse_or_note([doubt]) if shifted else [doubt]
