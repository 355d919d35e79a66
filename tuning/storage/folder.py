"""A local folder of results that one process writes. Every file is replaced whole or appended to."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Self

from filelock import FileLock, Timeout

from ..errors import InputError

LOCK = ".lock"
#: How long a writer waits for the lock. `msvr status` holds it for a moment, to see whether it is free.
LOCK_SECONDS = 0.3
PARTIAL = ".partial"
#: What file managers and file systems leave in a folder that is otherwise empty.
LITTER = {LOCK, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


@contextmanager
def _partial_for(path: Path) -> Iterator[Path]:
    """A name beside the path that no other writer has. Whatever is still there afterwards is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _to_disk(path: Path) -> Iterator[IO[bytes]]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """After a crash or on a full disk, the path holds its old content or the new. Of two writers, the last wins."""
    with _partial_for(path) as partial:
        with _to_disk(partial) as file:
            yield file
        partial.replace(path)


def replace_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


class Folder:
    """Entering takes the lock. The folder must be new, empty, or hold the file `marker`."""

    def __init__(self, path: Path, marker: str) -> None:
        self.path, self.location, self._marker = path, str(path), marker
        self._lock = FileLock(path / LOCK, timeout=LOCK_SECONDS)

    def __enter__(self) -> Self:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.check_contents([entry.name for entry in self.path.iterdir()])
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"{self.location} is in use by another msvr command; wait, or choose another --out"
            ) from None
        except OSError as error:
            raise InputError(f"cannot write to {self.location}: {error.strerror}") from None
        for partial in self.path.rglob(f".*{PARTIAL}"):
            partial.unlink()
        return self

    def check_contents(self, names: list[str]) -> None:
        others = sorted(name for name in names if name not in LITTER and not name.endswith(PARTIAL))
        if others and self._marker not in others:
            raise InputError(
                f"{self.location} holds other files, such as {others[0]}; choose an empty folder for --out"
            )

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def read(self, name: str) -> bytes | None:
        return (self.path / name).read_bytes() if (self.path / name).is_file() else None

    def names(self, folder: str) -> list[str]:
        return [f"{folder}/{file.name}" for file in (self.path / folder).glob("*")]

    def write(self, name: str, content: bytes | str) -> None:
        self.write_together({name: content.encode() if isinstance(content, str) else content})

    def write_together(self, files: Mapping[str, bytes]) -> None:
        """No file is replaced until all are on the disk. Then they take their places, in this order."""
        with ExitStack() as stack:
            partials = {name: stack.enter_context(_partial_for(self.path / name)) for name in files}
            for name, content in files.items():
                with _to_disk(partials[name]) as file:
                    file.write(content)
            for name, partial in partials.items():
                partial.replace(self.path / name)
                self.touch(name)

    def extend(self, name: str, content: bytes) -> None:
        """Append to a file whatever it lacks of `content`, for readers that follow it. Any other is replaced."""
        present = self.read(name) or b""
        if not content.startswith(present):
            self.write(name, content)
            return
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("ab") as file:
            if file.write(content[len(present) :]):
                self.touch(name)

    def touch(self, name: str) -> None:
        """Note that a file has changed, for `publish`."""

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def publish(self) -> None:
        """Bring the lasting copy up to date. For a local folder, this is that copy."""
