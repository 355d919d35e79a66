"""Reads a study's files from a local folder or from a URI."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..paths import expanded, is_uri

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

#: How often a file is fetched before its changing is an error.
READS = 50


def local_path(location: str | Path) -> Path | None:
    """Return the local folder that a location names, or None if it is a URI of another file system."""
    text = str(location)
    if text.startswith("file://"):
        return Path(file_system(text)[1])
    return None if is_uri(text) else expanded(text).absolute()


def shown(location: str | Path) -> str:
    """Return a location without the password that a URI may hold."""
    return re.sub(r"(?<=://)[^/@:]*:[^@]*@", "", str(location))


def file_system(uri: str) -> "tuple[FileSystem, str]":
    """Return a URI's file system, and its path there."""
    from pyarrow import ArrowException
    from pyarrow.fs import FileSystem

    try:
        system, root = FileSystem.from_uri(uri)
    except (ArrowException, OSError, ImportError) as error:
        raise InputError(f"cannot open {shown(uri)}: {shown(str(error))}") from None
    return system, root.rstrip("/")


def read_object(system: "FileSystem", path: str) -> bytes:
    """Read one version of a file that may be replaced meanwhile.

    pyarrow asks for the size and then for that many bytes, and cannot tie the two requests to one version. So the
    bytes are fetched in one request, and count only if the file's metadata, with its ETag, are the same afterwards.
    """
    for _ in range(READS):
        with system.open_input_file(path) as file:
            version = file.size(), file.metadata()
            content: bytes = file.read_at(file.size(), 0)
        with system.open_input_file(path) as file:
            if (file.size(), file.metadata()) == version:
                return content
    raise OSError("it keeps changing while it is read")


def read(location: str | Path, name: str) -> bytes | None:
    """Return a file's content, or None if there is no such file."""
    try:
        if (path := local_path(location)) is not None:
            return (path / name).read_bytes()
        system, root = file_system(str(location))
        return read_object(system, f"{root}/{name}")
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {name} in {shown(location)}: {error}") from None


def names_in(location: str | Path) -> list[str]:
    """Return the names of the files and folders directly in a location. There are none if it is no folder."""
    from pyarrow.fs import FileSelector

    try:
        if (path := local_path(location)) is not None:
            return sorted(each.name for each in path.iterdir())
        system, root = file_system(str(location))
        return sorted(each.base_name for each in system.get_file_info(FileSelector(root)))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"cannot read {shown(location)}: {error}") from None
