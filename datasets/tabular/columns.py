"""Whole columns from one or more tables: numbers as float64, everything else as categories."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from msvr.datasets.formats.cells import MISSING, category_key, spelling
from msvr.datasets.formats.table import TableFile, is_list
from msvr.datasets.spec import DataError, listing

#: Stands between the labels of a cell.
LIST_MARK = "␞"
_PLAIN = re.compile(r"[-+]?[\d.,' ]*\d(e[-+]?\d+)?")
_DRESSED = re.compile(r"[-+(<>~]? ?[$€£¥]? ?-?[\d.,' ]*\d ?([%$€£¥)-]|[a-zµ°/²]{1,6})?")
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}"
    r"|[a-z]{3,9} \d\d?, \d{4})([ t]\d.*)?"
)


@dataclass
class Categories:
    """A column of text. Spellings of one value share a key; the key of a missing cell is empty."""

    codes: np.ndarray  # (rows,) int32, an index into keys
    keys: list[str]  # numbers in rising order, then words in alphabetical order
    shown: list[str]  # the first spelling of each key

    def __getitem__(self, rows: np.ndarray) -> "Categories":
        return Categories(self.codes[rows], self.keys, self.shown)

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.keys))

    def present(self) -> list[int]:
        """The codes of the values that occur."""
        return [code for code in np.flatnonzero(self.counts()).tolist() if self.keys[code]]

    def among(self, keys: Collection[str]) -> np.ndarray:
        return np.array([key in keys for key in self.keys])[self.codes]

    def numbered(self) -> np.ndarray:
        """Return the codes as floats, with NaN for a missing cell."""
        return np.where(self.among({""}), np.nan, self.codes)

    def holds_dates(self) -> bool:
        keys = [key for key in self.keys[:200] if key]
        return 2 * sum(bool(_DATE.fullmatch(key.lower())) for key in keys) > len(keys)


Values = np.ndarray | Categories


class ColumnReader:
    """Reads `names` from the tables, whose rows follow one another.

    A column in `text` becomes categories, and one in `numeric` must hold numbers. Any other is judged by its cells.
    In one of the `flags`, yes and no are numbers too. `separators` part the labels of a cell.
    """

    def __init__(
        self,
        tables: Sequence[TableFile],
        names: Sequence[str],
        *,
        text: Collection[str],
        numeric: Collection[str],
        case_sensitive: bool,
        flags: Collection[str] = (),
        separators: Mapping[str, str | None] | None = None,
    ) -> None:
        self._flags, self._separators = flags, separators or {}
        #: Columns of numbers with leading zeros; columns of lists; and the words that were taken for missing.
        self.padded: list[str] = []
        self.lists: set[str] = set()
        self.blanks: dict[str, list[str]] = {}
        self.tables, self.case_sensitive = tables, case_sensitive
        self.sizes: list[int] = []  # the rows of each table
        self.notes: list[str] = []
        self.values: dict[str, Values] = {}
        # A Parquet reader holds megabytes for each open column, so it gets a part of them at a time.
        step = max(16, len(names) // 8) if all(table.columnar for table in tables) else len(names)
        for table in tables:
            table.locate(names)
        for start in range(0, len(names), step):
            self._read(names[start : start + step], text, numeric)
            pa.default_memory_pool().release_unused()

    def _read(self, names: Sequence[str], text: Collection[str], numeric: Collection[str]) -> None:
        tables = self.tables
        self.sizes = [0] * len(tables)
        most_rows = sum(table.most_rows for table in tables)
        numbers = _allocate([name for name in names if name not in text], most_rows)
        chunks: dict[str, list[pa.Array]] = {name: [] for name in names if name in text}
        strangers: dict[str, str] = {}  # where each column first holds something that is not a number
        late = []  # columns that turned to text after their first batch, and so are read again
        rows = 0
        for index, batch in self._batches(names):
            table, size = tables[index], len(batch[0])
            for name, cells in zip(names, batch, strict=True):
                if name in numbers:
                    parsed = table.notation.numbers(cells)
                    if parsed is None and name in numeric:
                        parsed = (table.notation.flags if name in self._flags else table.notation.durations)(cells)
                    if parsed is not None:
                        if not rows and pa.types.is_string(cells.type) and _has_leading_zeros(cells):
                            self.padded.append(name)
                        numbers[name][rows : rows + size] = parsed
                        continue
                    at = table.notation.first_stranger(cells)
                    strangers[name] = (
                        f"{table.path}: row {table.first_row + self.sizes[index] + at + 1} has {listing([cells[at]])}"
                    )
                    if name in numeric:
                        raise _not_a_number(strangers[name], name, "")
                    del numbers[name]
                    if rows:
                        late.append(name)
                    else:
                        chunks[name] = []
                if name in chunks:
                    chunks[name].append(self._texts(name, table, cells))
            self.sizes[index] += size
            rows += size
        if 0 in self.sizes:
            raise DataError(f"{tables[self.sizes.index(0)].path} has no rows")
        for index, batch in self._batches(late) if late else ():
            for name, cells in zip(late, batch, strict=True):
                chunks.setdefault(name, []).append(self._texts(name, tables[index], cells))
        for name in names:
            if name in numbers:
                self.values[name] = self._finite(name, numbers.pop(name)[:rows])
                continue
            self.values[name] = column = self._categories(name, pa.chunked_array(chunks.pop(name)))
            if name in strangers and _meant_as_numbers(column):
                raise _not_a_number(strangers[name], name, ", or list the column in data.categorical or data.drop")

    def _texts(self, name: str, table: TableFile, cells: pa.Array) -> pa.Array:
        if not is_list(cells.type):
            texts, separator = table.notation.texts(cells), self._separators.get(name)
            return pc.replace_substring(texts, separator, LIST_MARK) if separator else texts
        self.lists.add(name)
        joined = pc.binary_join(cells.cast(pa.list_(pa.string())), LIST_MARK)
        return pc.binary_join_element_wise(joined, LIST_MARK, "")  # so that an empty list is not a missing one

    def _batches(self, names: Sequence[str]) -> Iterator[tuple[int, list[pa.Array]]]:
        positions = [table.locate(names) for table in self.tables]
        total = sum(table.most_rows for table in self.tables)
        with tqdm(
            desc=f"reading {self.tables[0].path.name}", total=total, unit=" rows", delay=3, mininterval=1, leave=False
        ) as bar:
            for index, table in enumerate(self.tables):
                for batch in table.batches(positions[index]):
                    yield index, batch
                    bar.update(len(batch[0]))

    def where(self, row: int) -> str:
        """A row's file, and its number among that file's data rows."""
        index = int(np.searchsorted(np.cumsum(self.sizes), row, side="right"))
        return f"{self.tables[index].path}: row {self.tables[index].first_row + row - sum(self.sizes[:index]) + 1}"

    def _finite(self, name: str, values: np.ndarray) -> np.ndarray:
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            row = int(huge.argmax())
            raise DataError(
                f"{self.where(row)} has {values[row]:g} in column {name!r}, which is infinite in float32; "
                "replace it, or list the value in data.missing or the column in data.drop"
            )
        return values

    def _categories(self, name: str, cells: pa.ChunkedArray) -> Categories:
        cells = cells.fill_null("")
        distinct = pc.unique(cells)
        notation, written = self.tables[0].notation, [spelling(text) for text in distinct.to_pylist()]
        usual = set(MISSING) - {category_key(code, False) for code in notation.not_missing}
        absent = {*usual, *(category_key(code, False) for code in notation.missing)}
        spellings = ["" if text.casefold() in absent else text for text in written]
        self.blanks[name] = [text for text in written if text.casefold() in usual and text.isalpha()]
        keys = spellings if self.case_sensitive else [text.casefold() for text in spellings]
        shown = dict(zip(reversed(keys), reversed(spellings), strict=True))
        if merged := next(((shown[k], text) for k, text in zip(keys, spellings, strict=True) if shown[k] != text), ()):
            self.notes.append(f"column {name!r}: {listing(merged)} count as one value; data.case_sensitive parts them")
        if name in self.tables[0].categorical and (codes_alike := _alike_as_numbers(distinct.to_pylist(), written)):
            self.notes.append(
                f"column {name!r}: {listing(codes_alike)} count as one value; put a letter before such codes"
            )
        order = sorted(shown, key=lambda key: (0, int(key), key) if re.fullmatch(r"-?\d{1,18}", key) else (1, 0, key))
        code = {key: index for index, key in enumerate(order)}
        codes = np.array([code[key] for key in keys], np.int32)[pc.index_in(cells, distinct).to_numpy()]
        return Categories(codes, order, [shown[key] for key in order])


def _alike_as_numbers(texts: list[str], spellings: list[str]) -> tuple[str, ...]:
    """Two texts such as 250 and 250.0, if there are any."""
    first = dict(zip(reversed(spellings), map(str.strip, reversed(texts)), strict=True))
    pairs = ((first[key], text.strip()) for text, key in zip(texts, spellings, strict=True) if key.isdigit())
    return next((pair for pair in pairs if pair[0] != pair[1]), ())


def _has_leading_zeros(cells: pa.Array) -> bool:
    """Whether some numbers are written like codes. Two digits may be a month or an hour."""
    return bool(pc.any(pc.match_substring_regex(cells[:1000], r"^0\d{2,}$")).as_py())


def _allocate(names: list[str], rows: int) -> dict[str, np.ndarray]:
    """Empty columns in blocks of 64 MB or more, which malloc hands back to the system. Smaller ones it may keep."""
    step = 1 + (1 << 23) // max(1, rows)
    blocks = (np.empty((len(names[start : start + step]), rows)) for start in range(0, len(names), step))
    return dict(zip(names, (column for block in blocks for column in block), strict=True))


def _meant_as_numbers(column: Categories) -> bool:
    """Whether a column that failed to parse is numbers with a stray cell, or with units or grouping marks."""
    if column.holds_dates():
        return False
    filled = column.codes[~column.among({""})]
    sample = [column.keys[code].lower() for code in filled[:: max(1, len(filled) // 1000)]]
    dressed = [key for key in sample if _DRESSED.fullmatch(key) or _PLAIN.fullmatch(key)]
    plain = [key for key in dressed if _PLAIN.fullmatch(key)]
    varied = len(set(dressed)) > 10 and len(set(dressed)) > 0.8 * len(set(sample))
    return varied or 2 * len(plain) > len(sample)


def _not_a_number(place: str, name: str, more: str) -> DataError:
    return DataError(
        f"{place} in the numeric column {name!r}; mend the cell, set data.decimal, data.thousands or data.missing{more}"
    )
