"""Reads a study's files from a local folder or from a URI."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import InputError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem


def local_path(location: str | Path) -> Path | None:
    """The folder that a location names, unless it is a URI of another file system."""
    text = str(location)
    if text.startswith("file://"):
        return Path(file_system(text)[1])
    return None if re.match(r"[a-z][a-z0-9+]+://", text) else Path(text).expanduser().absolute()


def shown(location: str | Path) -> str:
    """A location without the password that a URI may hold."""
    return re.sub(r"(?<=://)[^/@:]*:[^@]*@", "", str(location))


def file_system(uri: str) -> "tuple[FileSystem, str]":
    from pyarrow import ArrowException
    from pyarrow.fs import FileSystem

    try:
        system, root = FileSystem.from_uri(uri)
    except (ArrowException, OSError, ImportError) as error:
        raise InputError(f"cannot open {shown(uri)}: {shown(str(error))}") from None
    return system, root.rstrip("/")


def read(location: str | Path, name: str) -> bytes | None:
    """A file's content, or None if there is no such file."""
    try:
        if (path := local_path(location)) is not None:
            return (path / name).read_bytes()
        system, root = file_system(str(location))
        with system.open_input_stream(f"{root}/{name}") as stream:
            content: bytes = stream.read()
        return content
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {name} in {shown(location)}: {error}") from None
