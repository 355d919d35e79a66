"""Opening files, with every failure turned into a DataError."""

import csv
import io
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from msvr.datasets.spec import LIMITS, DataError

IMAGE_ENDINGS = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".ppm",
    ".pgm",
}
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    csv.Error,
    zlib.error,
    zipfile.BadZipFile,
    tarfile.TarError,
    pickle.PickleError,
)


@contextmanager
def reading(path: Path, what: str, *errors: type[Exception]) -> Iterator[None]:
    """Report what goes wrong while `path` is read as `what`. `errors` are the reader's own exceptions."""
    caught: tuple[type[Exception], ...] = (*_DAMAGE, *errors)
    try:
        if not path.is_file():
            raise DataError(f"{path} {'is not a file' if path.exists() else 'does not exist'}; check the path")
        if path.stat().st_size == 0:
            raise DataError(f"{path} is empty")
        yield
    except DataError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path} is not text in the expected encoding; set data.encoding (cp1252 and utf-16 are common), "
            "or data.format if it is not a text file"
        ) from error
    except PermissionError as error:
        raise DataError(f"{path} cannot be read: permission denied") from error
    except caught as error:
        try:
            cause = str(error)[:200]
        except (TypeError, ValueError):  # liac-arff cannot word its error for a row that holds a % sign
            cause = type(error).__name__
        raise DataError(f"{path} is cut off, damaged or not {what}: {cause}") from error


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_ENDINGS


def are_image_paths(sample: list[str]) -> bool:
    return 2 * sum(is_image(Path(value.strip())) for value in sample) > sum(map(bool, sample))


def open_bytes(path: Path) -> Any:
    """A binary stream, unpacked if the name ends in .gz or .bz2."""
    import pyarrow as pa

    return pa.input_stream(path, compression={".gz": "gzip", ".bz2": "bz2"}.get(path.suffix.lower()))


def open_text(path: Path, encoding: str, newline: str | None = None) -> TextIO:
    return io.TextIOWrapper(open_bytes(path), encoding=encoding, newline=newline)


def arrow_stream(*parts: bytes | memoryview) -> Any:
    """A copy, as a stream in pyarrow's own memory. Its threads may let go of that at any time, even as Python exits."""
    import pyarrow as pa

    content = pa.allocate_buffer(sum(map(len, parts)))
    pa.FixedSizeBufferWriter(content).writelines(parts)
    return pa.BufferReader(content)


@contextmanager
def long_cells() -> Iterator[None]:
    """Lift the csv module's limit of 131,072 characters a cell to our own."""
    before = csv.field_size_limit(LIMITS["bytes in a row"])
    try:
        yield
    finally:
        csv.field_size_limit(before)


def count_lines(path: Path, encoding: str) -> int:
    """An upper bound on the rows of a text file, so that its columns are allocated once."""
    with open_text(path, encoding) as text:
        return 1 + sum(block.count("\n") for block in iter(lambda: text.read(1 << 20), ""))
