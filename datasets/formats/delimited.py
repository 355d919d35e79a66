"""CSV and TSV files. The first lines settle the layout, and `read_rows` parses the rest."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, pairwise, tee
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from msvr.datasets.files import count_lines, long_cells, open_text, reading
from msvr.datasets.formats.cells import MISSING, tidy
from msvr.datasets.formats.delimited_rows import read_rows
from msvr.datasets.formats.table import TableFile
from msvr.datasets.spec import LIMITS, DataError, Dialect, listing

_NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSAND = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 and 1.234 can be read in two ways
_TOTAL = r"(?i)^\s*(grand )?(total|sum)s?:?\s*$"
_WHAT = "delimited text (see data.format)"


class _Row(NamedTuple):
    start: int  # the lines above it
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class _Sample(NamedTuple):
    rows: list[_Row]
    overflows: bool  # whether a cell above the limit follows, which a wrong delimiter can also make of a quote


class DelimitedTable(TableFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(path, dialect)
        self.encoding, self.named = dialect.encoding, dialect.header
        if path.suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl", ".zip", ".npy") and not dialect.format:
            raise DataError(f"{path}: {path.suffix} files are not read; save it as CSV, Parquet or .npz")
        with reading(path, _WHAT):
            self.delimiter, rows = self._first_rows(dialect)
            width = _usual_width(rows)
            self.check_size(0, width)
            first = self._title_rows(rows, width) if dialect.skip_rows is None else 0
            if first:
                self.notes.append(f"{path.name}: line {rows[first].start + 1} starts the table; text above is skipped")
            body = rows[first + self.named :]
            if not body:
                raise DataError(f"{path} has a header but no rows")
            self.skip = body[0].start
            self.names = [str(position) for position in range(width)]
            if self.named:
                self.names = self._header(rows[first], body, doubt=dialect.skip_rows is None)
            if _holds_units(body):
                raise DataError(
                    f"{path}: line {self.skip + 1} has units or names above numbers; remove it, or check data.header"
                )
            self.ends_blank = not any(row.cells[-1] for row in body)
            self.points_unclear = False  # whether every point could also stand between thousands
            if dialect.decimal is None and dialect.thousands not in (".", ","):
                self.notation = replace(self.notation, decimal=self._decimal_mark(body))
            self.most_rows = count_lines(path, self.encoding) - self.skip
        self.check_size(self.most_rows, width)

    def _first_rows(self, dialect: Dialect) -> tuple[str, list[_Row]]:
        """The delimiter that puts the most lines into rows of one width, and the first rows that are not blank."""
        skip = dialect.skip_rows or 0
        candidates = [dialect.delimiter] if dialect.delimiter else ["\t", ";", "|", ","]
        with open_text(self.path, self.encoding) as text, long_cells():
            lines = list(islice(text, skip, skip + 100))
            lines += text.readlines(1 << 17)
            if any("\0" in line for line in lines[:2]):
                raise UnicodeError
            parsed = {
                delimiter: _rows(copy, delimiter, skip, len(lines))
                for delimiter, copy in zip(candidates, tee(chain(lines, text), len(candidates)), strict=True)
            }

        def merit(delimiter: str) -> int:
            rows = parsed[delimiter].rows
            width = _usual_width(rows)
            if width < 2:
                return width - 1
            # With decimal commas, `1,5;2,5` splits evenly at commas too, so a tie goes to the rarer character.
            return sum(
                len(range(row.start, min(row.end, skip + len(lines)))) for row in rows if len(row.cells) == width
            )

        delimiter = max(candidates, key=merit)
        rows, overflows = parsed[delimiter]
        if overflows:
            raise DataError(
                f"{self.path} has too many bytes in a row, above the limit of {LIMITS['bytes in a row']:,}; shorten "
                f"the row after line {rows[-1].end if rows else skip}, or close its quote"
            )
        if not rows:
            raise DataError(f"{self.path} has no rows")
        if _usual_width(rows) == 1 and re.match(r"\S+\s+\d+:\S+", rows[-1].cells[0]):
            raise DataError(f"{self.path} looks like a libsvm file; set data.format: libsvm")
        if _are_aligned(lines[:100], rows, delimiter):
            raise DataError(
                f"{self.path}: its columns are lined up with spaces, which no data.delimiter reads; save it with one "
                "character between cells, as pandas.read_fwf(path).to_csv(new_path, index=False) does"
            )
        return delimiter, rows

    def _title_rows(self, rows: list[_Row], width: int) -> int:
        """How many rows stand above the table."""
        most = max(row.filled for row in rows)
        for index, row in enumerate(rows):
            if self.named:
                fits = len(row.cells) == width or row.filled == most
                if fits and 2 * row.filled >= most + (most != 2 or bool(row.cells[0])):
                    return index
                if len(row.cells) == width - 1 == row.filled > 1:
                    return index  # a header that lacks a name, which `_header` refuses
            elif len(row.cells) == width or (row.filled > 1 and not row.cells[0].startswith("#")):
                return index
        return 0

    def _header(self, header: _Row, body: list[_Row], doubt: bool) -> list[str]:
        width = _usual_width(body)
        names = [tidy(cell) for cell in header.cells]
        if any(names[width:]) or any(any(row.cells[len(names) :]) for row in body if len(row.cells) == width):
            raise DataError(
                f"{self.path}: the header in line {header.start + 1} has {len(names)} cells, but the rows have "
                f"{width}; name every column, or set data.delimiter or data.skip_rows"
            )
        if any(row.cells == header.cells for row in body) and not any(map(_NUMBER.fullmatch, names)):
            raise DataError(
                f"{self.path}: line {header.start + 1} comes again below; remove the repeated header, "
                "or set data.header: false if it is data"
            )
        if doubt and _looks_like_data(header, body):
            raise DataError(
                f"{self.path}: line {header.start + 1} looks like data, not column names ({listing(names, 4)}); "
                "set data.header: false and give columns by position from 0, "
                f"or confirm the header with data.skip_rows: {header.start}"
            )
        names = (names + [""] * width)[:width]
        return [name or f"Unnamed: {position}" for position, name in enumerate(names)]

    def _decimal_mark(self, body: list[_Row]) -> str:
        numbers = [cell for row in body for cell in row.cells if _NUMBER.fullmatch(cell)]
        marked = {mark: [cell for cell in numbers if mark in cell] for mark in ".,"}
        for mark, cells in marked.items():
            if not all(map(_THOUSAND.fullmatch, cells)):
                return mark
        self.points_unclear = bool(marked["."]) and self.delimiter != ","
        if doubtful := marked[","] or (marked["."] if self.delimiter == ";" else []):
            raise DataError(
                f"{self.path}: the mark in {doubtful[0]!r} may be a decimal mark or stand between thousands; "
                "set data.decimal or data.thousands"
            )
        return "."

    def batches(self, positions: list[int]) -> Iterator[list[pa.Array]]:
        totals, ends_in_total = 0, False
        with reading(self.path, _WHAT):
            rows = read_rows(self.path, self.encoding, self.delimiter, len(self.names), self.skip)
            for batch in map(_without_blank_rows, rows):
                if len(batch):
                    is_total = pc.match_substring_regex(batch[0], _TOTAL)
                    totals, ends_in_total = totals + is_total.true_count, is_total[-1].as_py()
                    yield [batch[position] for position in positions]
        if ends_in_total and totals == 1:
            raise DataError(f"{self.path}: the last row holds totals, not data; remove it")


def _rows(lines: Iterable[str], delimiter: str, skipped: int, enough: int) -> _Sample:
    """The rows that start in the first `enough` lines, and at least ten, since one cell may fill all those lines."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows, start = [], skipped
    try:
        for cells in reader:
            row = _Row(start, skipped + reader.line_num, [cell.strip() for cell in cells])
            start = row.end
            if row.filled:
                rows.append(row)
            if reader.line_num >= enough and len(rows) >= 10:
                break
    except csv.Error:
        return _Sample(rows, overflows=True)
    return _Sample(rows, overflows=False)


def _are_aligned(lines: list[str], rows: list[_Row], delimiter: str) -> bool:
    """Judge whether the lines are a table padded with runs of spaces or tabs, which the delimiter cannot part."""
    lines = [line.strip() for line in lines if line.strip()]
    layouts = {tuple(map(bool, row.cells)) for row in rows}
    if delimiter not in " \t" and len(rows[0].cells) == _usual_width(rows) > 1:
        return False
    if _usual_width(rows) > 1 and len(layouts if delimiter == " " else set(map(len, layouts))) == 1:
        return False
    if 2 * sum(bool(re.search(r"\s\s", line)) for line in lines) < len(lines) / 5 or len(lines) < 3:
        return False
    for gap in (r"\s+", r"\s\s+"):  # the second lets a cell hold a space
        ((width, count),) = Counter(len(re.split(gap, line)) for line in lines).most_common(1)
        if width > 1 and count >= 0.9 * len(lines):
            return True
    return False


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows))
    return widths.most_common(1)[0][0] if widths else 0


def _looks_like_data(header: _Row, body: list[_Row]) -> bool:
    """Whether most of the supposed names are numbers, or values that occur again in their column."""
    numbers = [float(name.replace(",", ".")) for name in header.cells if _NUMBER.fullmatch(name)]
    words = [(i, name) for i, name in enumerate(header.cells) if name and not _NUMBER.fullmatch(name)]
    repeated = sum(any(row.cells[i : i + 1] == [name] for row in body[:100]) for i, name in words)
    # Years, wavelengths and pandas' 0, 1, 2 are names too: they go in even steps, or a long way in one direction.
    steps = {later - earlier for earlier, later in pairwise(numbers)}
    one_way = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    if not repeated and one_way and len(numbers) >= (3 if len(steps) == 1 else 8):
        return False
    return 2 * (len(numbers) + repeated) > header.filled


def _holds_units(body: list[_Row]) -> bool:
    """Whether the first row has no number, and has words above a column that is otherwise all numbers."""
    first, *rest = (row.cells for row in body[:100])
    if len(rest) < 5 or any(map(_NUMBER.fullmatch, first)):
        return False
    words = [i for i, cell in enumerate(first) if cell.lower() not in MISSING]
    return any(all(len(row) > i and _NUMBER.fullmatch(row[i]) for row in rest) for i in words)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = pa.scalar(True)
    for position in range(batch.num_columns):
        blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(batch[position]), "").fill_null(True))
        if not pc.any(blank).as_py():
            return batch
    return batch.filter(pc.invert(blank))
