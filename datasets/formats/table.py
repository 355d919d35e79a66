"""What the readers of tables have in common: named columns, read in batches of rows."""

import difflib
import fnmatch
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from msvr.datasets.formats.cells import Notation, name_key
from msvr.datasets.spec import AbsentInput, Column, DataConfig, DataError, Dialect, check_limit, listing

BATCH_CELLS = 1 << 21
#: In a field's metadata: its text stands for values of mixed types, and is read as the cells of a CSV file are.
UNTYPED = b"msvr.untyped"
_OPAQUE = ("binary", "large_binary", "fixed_size_binary", "extension")


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def declared_categories(fields: Iterable[pa.Field], dialect: Dialect) -> set[str]:
    """A typed file's text is text, unless the study says how numbers are written in it."""
    texts = () if dialect.decimal or dialect.thousands else ("string", "large_string", "string_view")
    return {
        f.name
        for f in fields
        if pa.types.is_dictionary(f.type) or (str(f.type) in texts and UNTYPED not in (f.metadata or {}))
    }


def check_plain(path: Path, fields: Iterable[pa.Field], lists: Collection[str] = ()) -> None:
    for field in fields:
        if field.name in lists and is_list(field.type) and not pa.types.is_nested(field.type.value_type):
            continue
        if pa.types.is_nested(field.type) or str(field.type).startswith(_OPAQUE):
            raise DataError(f"{path}: column {field.name!r} holds {field.type}; list it in data.drop")


class TableFile(ABC):
    """One file. A reader sets `names` and `most_rows`, and yields the cells."""

    names: list[str]
    most_rows: int  # no fewer than the rows that `batches` yields
    named = True  # False where the names are only positions
    first_row = 0
    columnar = False  # whether some columns can be read without the others
    outcomes: Sequence[str] = ()  # the label columns, in formats that say which they are
    no_features: Collection[str] = ()  # columns that are read only to check the split, in formats that say so

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path = path
        decimal = dialect.decimal or ("," if dialect.thousands == "." else ".")
        self.notation = Notation(
            decimal, dialect.thousands, [*map(str, dialect.missing)], [*map(str, dialect.not_missing)]
        )
        self._held_whole = isinstance(dialect, DataConfig)  # new rows are not, so a file of them may have any length
        self.label_lists: Collection[str] = ()  # columns that may hold lists, since they are labels
        self.categorical: set[str] = set()  # columns that the file itself declares to be categories
        self.notes: list[str] = []

    @abstractmethod
    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        """These columns, some rows at a time. It may be called again."""

    @property
    def used(self) -> Sequence[str]:
        """The columns that a sparse file mentions."""
        return ()

    @property
    def unused(self) -> Collection[str]:
        """The columns that a sparse file never mentions."""
        return ()

    @property
    def batch_rows(self) -> int:
        return max(256, BATCH_CELLS // len(self.names))

    def check_size(self, rows: int, columns: int) -> None:
        check_limit("columns", columns, str(self.path), "save fewer columns")
        if self._held_whole:
            check_limit("rows", rows, str(self.path), "save a sample of the rows")
            check_limit("cells", rows * columns, str(self.path), "save fewer rows or columns")

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for position, name in enumerate(self.names):
            found[name_key(name)].append(position)
        return dict(found)

    def find(self, name: str) -> int | None:
        """The position of a column. Case and spaces matter only between names that differ in nothing else."""
        found = self._spellings.get(name_key(name), [])
        if len(found) > 1:
            found = [position for position in found if self.names[position] == name]
            if len(found) != 1:
                raise DataError(f"{self.path} has several columns named {name!r}; rename them, or check data.header")
        return found[0] if found else None

    def locate(self, names: Sequence[str]) -> list[int]:
        """The positions of the training file's columns in this file."""
        found = [self.find(name) for name in names]
        if absent := [name for name, position in zip(names, found, strict=True) if position is None]:
            raise AbsentInput(
                f"{self.path} lacks {listing(absent)} of the training file's columns; it has {listing(self.names)}"
            )
        return [position for position in found if position is not None]

    def select(self, key: str, columns: Sequence[Column]) -> list[str]:
        """The names of the columns that a key of the config picks by name, position or pattern."""
        return list(dict.fromkeys(name for column in columns for name in self._select(key, column)))

    def select_one(self, key: str, column: Column) -> str:
        names = self.select(key, [column])
        if len(names) > 1:
            raise DataError(f"data.{key} must be one column, but it matches {listing(names)}")
        return names[0]

    def strings(self, name: str) -> pa.Array:
        """A column's cells as they are written. A missing one is empty."""
        chunks = [cells.cast(pa.large_string()) for (cells,) in self.batches(self.locate([name]))]
        if not sum(map(len, chunks)):
            raise DataError(f"{self.path} has no rows")
        return pa.concat_arrays(chunks).fill_null("")

    def _select(self, key: str, column: Column) -> list[str]:
        if isinstance(column, int):
            if not -len(self.names) <= column < len(self.names):
                raise DataError(f"data.{key}: {self.path} has columns 0 to {len(self.names) - 1}, not {column}")
            if str(column) in self.names and self.names[column] != str(column):
                raise DataError(
                    f"data.{key}: {column} is a position and another column's name; quote the name you mean"
                )
            return [self.names[column]]
        if (position := self.find(column)) is not None:
            return [self.names[position]]
        if matches := fnmatch.filter(self.names, column):
            return matches
        pattern = name_key(column)
        if matches := [name for name in self.names if fnmatch.fnmatchcase(name_key(name), pattern)]:
            return matches
        if not self.named:
            hint = "its columns have no names, so give a position from 0"
        elif nearest := difflib.get_close_matches(column, self.names, n=1):
            hint = f"the nearest is {nearest[0]!r}"
        else:
            hint = f"it has {listing(self.names)} (if those are not its names, set data.skip_rows or data.delimiter)"
        raise DataError(f"data.{key}: {self.path} has no column {column!r}; {hint}")


class Piece(TableFile):
    """One batch of some columns of a file, as a table of its own. `first_row` is its place in the file."""

    def __init__(self, whole: TableFile, names: list[str], cells: list[pa.Array], first_row: int) -> None:
        self.path, self.notation, self.names, self._cells = whole.path, whole.notation, names, cells
        self.most_rows, self.first_row, self.categorical = len(cells[0]), first_row, whole.categorical

    def locate(self, names: Sequence[str]) -> list[int]:
        places = {name: place for place, name in enumerate(self.names)}
        return [places[name] for name in names]

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        yield [self._cells[position] for position in positions]
