"""A local folder of results that one process writes. Every file is replaced whole or appended to."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, Self

from filelock import FileLock, Timeout

from ..errors import FolderLost, InputError

LOCK = ".lock"
#: How long a writer waits for the lock. `msvr status` holds it for a moment, to see whether it is free.
LOCK_SECONDS = 0.3
#: The suffix of a file that is still being written.
PARTIAL = ".partial"
#: What file managers and file systems leave in a folder that is otherwise empty.
LITTER = {LOCK, ".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}


@contextmanager
def partial_beside(path: Path) -> Iterator[Path]:
    """Give a temporary name beside the path that no other writer has, and remove its file afterwards."""
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _open_synced(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for writing, and wait at the end until its content is on the disk."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the path's place once it is whole, so that a crash leaves the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with partial_beside(path) as partial:
        with _open_synced(partial) as file:
            yield file
        partial.replace(path)


def replace_file(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


class Mark(NamedTuple):
    """Tells a held folder from any other that has the same path, such as one on another machine."""

    #: A file in it that does not change while it is held, with its inode and its time of change.
    file: Path
    identity: tuple[int, int] | None

    @classmethod
    def of(cls, file: Path) -> Self:
        try:
            found = file.stat()
        except OSError:
            return cls(file, None)
        return cls(file, (found.st_ino, found.st_mtime_ns))

    def path_if_here(self) -> Path | None:
        return self.file.parent if self.identity and self == self.of(self.file) else None


class Folder:
    """A folder that this process holds from entering to leaving. It must be new, empty, or hold the file `marker`."""

    def __init__(self, path: Path, marker: str) -> None:
        self.path, self.location, self._marker = path, str(path), marker
        self._lock = FileLock(path / LOCK, timeout=LOCK_SECONDS)
        #: Tells the folder that was entered from any other that later has its path.
        self._identity: os.stat_result | None = None
        #: The folder and those of its parents that entering has made, innermost first.
        self._made: list[Path] = []

    def __enter__(self) -> Self:
        try:
            self._made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self.path.mkdir(parents=True, exist_ok=True)
            self.check_contents([entry.name for entry in self.path.iterdir()])
            self._take_lock()
            self._identity = self.path.stat()
        except OSError as error:
            raise InputError(f"cannot write to {self.location}: {error.strerror}") from None
        return self

    def _take_lock(self) -> None:
        """Become the only writer, and remove the files that a killed one had half written."""
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"{self.location} is in use by another msvr command; wait, or choose another --out"
            ) from None
        for partial in self.path.rglob(f".*{PARTIAL}"):
            partial.unlink()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if isinstance(error, Exception):
                self.check_held()  # a lost folder is the true cause of whatever went wrong
            self._remove_if_unused()
        finally:
            self._lock.release()

    def _remove_if_unused(self) -> None:
        """Leave no trace of a command that was refused before it wrote anything."""
        with suppress(OSError):
            if [entry.name for entry in self.path.iterdir()] == [LOCK]:
                (self.path / LOCK).unlink()
                for folder in self._made:
                    folder.rmdir()

    def check_contents(self, names: list[str]) -> None:
        """Refuse a folder whose entries, `names`, show that it is used for something else."""
        others = sorted(name for name in names if name not in LITTER and not name.endswith(PARTIAL))
        if others and self._marker not in others:
            raise InputError(
                f"{self.location} holds other files, such as {others[0]}; choose an empty folder for --out"
            )

    def check_held(self) -> None:
        """Raise `FolderLost` if the path no longer leads to the folder that was entered."""
        if self._identity and not (self.path.exists() and os.path.samestat(self._identity, self.path.stat())):
            raise FolderLost(
                f"{self.location} was moved or deleted while in use. If it was moved, it has all the work so far: "
                "run the command again, with its new place as --out"
            )

    def mark(self) -> Mark | None:
        """Return how another process can tell that it sees this folder, if it may write there."""
        return Mark.of(self.path.absolute() / self._marker)

    def read(self, name: str) -> bytes | None:
        return (self.path / name).read_bytes() if (self.path / name).is_file() else None

    def names(self, folder: str) -> list[str]:
        return [f"{folder}/{file.name}" for file in (self.path / folder).glob("*")]

    def _prepare(self, name: str) -> Path:
        """Return the path of a file that is about to be written, and make its subfolders, but never the folder."""
        self.check_held()
        for subfolder in reversed(Path(name).parents[:-1]):
            (self.path / subfolder).mkdir(exist_ok=True)
        return self.path / name

    def write(self, name: str, content: bytes | str) -> None:
        """Replace a file. What UTF-8 cannot hold of a text is written as an escape, which JSON reads back."""
        self.write_together({name: content.encode(errors="backslashreplace") if isinstance(content, str) else content})

    def write_together(self, files: Mapping[str, bytes]) -> None:
        """Replace several files. They take their places, in this order, only once all are on the disk."""
        with ExitStack() as stack:
            partials = {name: stack.enter_context(partial_beside(self._prepare(name))) for name in files}
            for name, content in files.items():
                with _open_synced(partials[name]) as file:
                    file.write(content)
            for name, partial in partials.items():
                partial.replace(self.path / name)
                self.touch(name)

    def extend(self, name: str, content: bytes) -> None:
        """Give a file this content by appending, for readers that follow it. If its start differs, replace it."""
        present = self.read(name) or b""
        if not content.startswith(present):
            self.write(name, content)
            return
        with self._prepare(name).open("ab") as file:
            if file.write(content[len(present) :]):
                self.touch(name)

    def append(self, name: str, content: bytes) -> None:
        with self._prepare(name).open("ab") as file:
            file.write(content)
        self.touch(name)

    def remove(self, name: str) -> None:
        self.check_held()
        (self.path / name).unlink(missing_ok=True)

    # These three serve a folder whose lasting copy lies elsewhere. A local folder is its own.

    def touch(self, name: str) -> None:
        """Note that a file has changed, and must be copied again."""

    def publish(self) -> None:
        """Try to bring the lasting copy up to date. A failure is made good at a later call."""

    def flush(self) -> None:
        """Bring the lasting copy up to date, or raise."""
