"""Parses the rows of delimited text, some megabytes at a time.

pyarrow's streaming reader is not used. It refuses a row that is longer than its blocks. Its threads also keep our
Python objects for a moment after the last row, and one that lets go of them while Python exits aborts the process.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from msvr.datasets.files import arrow_stream, open_bytes, open_text
from msvr.datasets.spec import DataError, check_limit


def read_rows(path: Path, encoding: str, delimiter: str, width: int, skip: int) -> Iterator[pa.RecordBatch]:
    """The rows below the first `skip` lines, as `width` columns of text. An empty cell is null."""
    # The next block is parsed while the caller works. This thread is Python's, which waits for it before exiting.
    with closing(_blocks(path, encoding, delimiter, width, skip)) as blocks, ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(next, blocks, None)
        while (rows := ahead.result()) is not None:
            ahead = thread.submit(next, blocks, None)
            yield from rows.to_batches()


def _blocks(path: Path, encoding: str, delimiter: str, width: int, skip: int) -> Generator[pa.Table, None, None]:
    encoding = "utf8" if encoding == "utf-8-sig" else encoding  # pyarrow passes over the mark itself
    with open_text(path, encoding, newline="") as text:
        skipped = sum(len(line.encode()) for line in islice(text, skip))
    size, rest = _block_bytes(width), b""
    with pa.transcoding_input_stream(open_bytes(path), encoding, "utf8") as stream:
        stream.read(skipped)
        # A long row doubles the block, so that it is parsed few times.
        while more := memoryview(stream.read_buffer(max(size, len(rest)))):
            if end := _start_of_last_character(more):
                rows, rest = _parse([rest, more[:end]], path, delimiter, width)
                yield rows
            rest += more[end:]
            check_limit("bytes in a row", len(rest), str(path), f"shorten {_named(rest)}, or close its quote")
    rows, unfinished = _parse([rest, b"\n"], path, delimiter, width)
    if unfinished:
        raise DataError(f"{path}: a quote in {_named(rest)} is never closed; mend it (is the file cut off?)")
    yield rows


def _block_bytes(width: int) -> int:
    return min(max(1 << 21, 4096 * width), 1 << 25)


def _start_of_last_character(block: memoryview) -> int:
    """A block may end inside that character. In UTF-8, all its bytes but the first start with the bits 10."""
    return next((place for place in reversed(range(len(block))) if block[place] & 0xC0 != 0x80), 0)


def _named(row: bytes) -> str:
    return f"the row {row[:60].decode(errors='ignore')!r}"


def _parse(block: list[bytes | memoryview], path: Path, delimiter: str, width: int) -> tuple[pa.Table, bytes]:
    """The whole rows of a block, and the start of the row in which it breaks off."""
    # Only the parser knows which line ends lie inside quotes. This ending closes any quote and gives the last row too
    # many cells, so that the parser hands that row back.
    ending = '\0"' + delimiter * width
    unfinished, ragged = [], []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.endswith(ending):
            unfinished.append(row.text.removesuffix(ending))
        elif row.text.replace(delimiter, "").strip():
            ragged.append(row)
            return "error"
        return "skip"

    names, content = [str(position) for position in range(width)], arrow_stream(*block, ending.encode())
    try:
        rows = pyarrow.csv.read_csv(
            content,
            pyarrow.csv.ReadOptions(column_names=names, block_size=content.size() + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise DataError(
            f"{path}: the row {ragged[0].text[:60]!r} has {ragged[0].actual_columns} cells, not {width}; "
            "mend or remove it (is the file cut off?), or set data.delimiter or data.skip_rows"
        ) from None
    return rows, unfinished[-1].encode()
