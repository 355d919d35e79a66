"""A trial's folder. While the trial runs, it mirrors the project, so that relative paths lead to the user's data.

What the trial writes must stay its own. So folders are real and files are copies, as far as that is quick. The rest
are links. Afterwards, all that the trial has not changed is taken away again.
"""

# ruff: noqa: PTH112 (os.path.isdir says no where a path cannot be read, and Path.is_dir raises)

import math
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

LOG = "trial-output.log"  # a name that the user's own logs will not have
#: A checkpoint that was given to `tune.report`, with the number of that report.
TUNE_CHECKPOINT = re.compile(r"tune_checkpoint_\d+")
#: The entries of the folders that are mirrored, and the bytes that are copied: for those whose names the user's code
#: has (under True), and for the others.
MOST_ENTRIES, MOST_BYTES = {True: 1000, False: 200}, {True: 2**27, False: 2**22}
#: A folder that has one of these is an environment or a study, and is linked whole.
SIGNS_OF_A_TOOL = ("pyvenv.cfg", "conda-meta", "optuna.journal")
#: Code that has one of these leaves its working directory upwards. It runs in `DEEP`, below mirrors of so many parents.
GOES_UP = re.compile(r"""(^|["'\s=/])\.\.[/"']|pardir|\.parent\.parent|\.parents\[|dirname\(.*dirname\(""")
DEEP, PARENTS = ".work", 3
CONFIGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
#: Hydra, Lightning and Weights & Biases write here unasked. Earlier runs' output is left out, unless the code names it.
OUTPUTS = ("outputs", "multirun", "lightning_logs", "wandb")
#: A file whose name stands on a line of code with one of these is copied whatever its size, as it may be written anew.
SAVES = re.compile(r"save|dump|write|best|last|checkpoint|ckpt|(?<![a-z])out(put)?(?![a-z])", re.IGNORECASE)
WORD, FILE_NAME = re.compile(r"[A-Za-z]+"), re.compile(r"[\w.-]+")

#: A file's inode, size and time of change, or None if it is not there.
State = tuple[int, int, int] | None


def files_in(folder: Path) -> dict[str, bytes]:
    """Read the files below a folder, without links, by their relative names."""
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and not file.is_symlink())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def empty(folder: Path) -> None:
    """Remove what an earlier attempt has left, but for its log."""
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        elif entry.name != LOG:
            entry.unlink()


def _state(path: Path) -> State:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def _size(path: Path) -> float:
    """Return the size of a plain file. Anything else is too large to copy."""
    try:
        return path.stat().st_size if path.is_file() else math.inf
    except OSError:
        return math.inf


def _entries(folder: Path, most: int | None = None) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(Path(entry.path) for entry in islice(entries, most) if entry.name != "__pycache__")
    except OSError:
        return []


def _move(entries: list[Path], target: Path) -> None:
    for entry in entries:
        if not os.path.lexists(target / entry.name):
            entry.rename(target / entry.name)


def _is_a_tools(folder: Path) -> bool:
    return folder.name == ".git" or any(os.path.lexists(folder / sign) for sign in SIGNS_OF_A_TOOL)


def _is_plain_folder(path: Path) -> bool:
    return os.path.isdir(path) and not _is_a_tools(path)


def _walk(folder: Path, most: int) -> Iterator[Path]:
    """Yield all below a folder, each folder before its content. No listing goes on after `most` entries."""
    for entry in _entries(folder, most):
        yield entry
        if _is_plain_folder(entry):
            yield from _walk(entry, most)


class Mirror:
    """Lays the project out in a trial's folder, and later tidies that."""

    def __init__(
        self, folder: Path, projects: Sequence[Path], scripts: Mapping[str, bytes], code: str, *, apart: bool = False
    ) -> None:
        """Of two `projects` with the same entry, the first counts. `scripts` stand in for the files of their names.

        `code` is the text of the user's code and settings, which tells what they may write to. With `apart`, the
        project is laid out in a hidden subfolder, since the code takes `folder` for a new place for its output.
        """
        self._folder = self.directory = folder
        projects = [each for each in projects if each.is_dir() and not (each / "optuna.journal").exists()]
        entries = list({each.name: each for project in reversed(projects) for each in _entries(project)}.values())
        self._words = set(WORD.findall(code))
        for config in (entry for entry in entries if entry.suffix in CONFIGS and self._is_named(entry)):
            with suppress(OSError):
                code += config.read_text(errors="replace") if _size(config) < 2**16 else ""
        self._code, self._words = code, set(WORD.findall(code))
        self._entries_left, self._bytes_left = dict(MOST_ENTRIES), dict(MOST_BYTES)
        self._made: list[Path] = []
        #: The files that are yet to be placed: each one's source, by its place, and whether the code names it.
        self._files: dict[Path, tuple[Path, bool]] = {}
        self._placed: dict[Path, State] = {}
        #: The project's own files and folders that the code names, and that all trials share.
        self._shared: dict[Path, State] = {}

        parents = projects[0].parents[:PARENTS] if projects and GOES_UP.search(code) else ()
        if parents:
            self._go_deep(folder / DEEP / projects[0].relative_to(parents[-1]))
        elif apart:
            self._go_deep(folder / DEEP)
        for name, content in scripts.items():
            self._write_script(self.directory / name, content)
        unused = [name for name in OUTPUTS if not re.search(rf"""{name}["'/]""", code)]
        self._mirror([entry for entry in entries if entry.name not in unused], self.directory)
        for parent, mirror in zip(parents, self.directory.parents, strict=False):
            named = filter(self._is_named, _entries(parent))
            self._mirror([entry for entry in named if not projects[0].is_relative_to(entry)], mirror)
        self._place_files()

    def _is_named(self, path: Path) -> bool:
        first_word = WORD.search(path.name)
        return first_word is None or first_word[0] in self._words

    @cached_property
    def _saved(self) -> set[str]:
        """The names of the files that the code seems to save."""
        return {name for line in self._code.splitlines() if SAVES.search(line) for name in FILE_NAME.findall(line)}

    def _make(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make(folder.parent)
            folder.mkdir()
            self._made.append(folder)

    def _go_deep(self, directory: Path) -> None:
        self._make(directory)
        self.directory = directory
        earlier = (entry for entry in _entries(self._folder) if entry.name not in (LOG, DEEP))  # of an attempt before
        _move([entry for entry in earlier if not TUNE_CHECKPOINT.fullmatch(entry.name)], directory)

    def _write_script(self, file: Path, content: bytes) -> None:
        self._make(file.parent)
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        file.chmod(0o755 if content.startswith(b"#!") else 0o644)
        os.utime(file, (time.time() - 60,) * 2)  # so that a change in the same tick of the clock shows
        self._placed[file] = _state(file)

    def _mirror(self, entries: list[Path], target: Path) -> None:
        """Mirror each folder whole or link it whole, since a search for files does not follow a link on its way."""
        trees = {entry: self._tree(entry) for entry in entries}
        for entry in sorted(entries, key=lambda each: len(trees[each])):
            place, is_named, inside = target / entry.name, self._is_named(entry), trees[entry]
            if len(inside) <= self._entries_left[is_named] and not place.is_symlink():
                self._entries_left[is_named] -= len(inside)
                for each in (entry, *inside):
                    self._add(each, place / each.relative_to(entry), is_named=is_named)
            elif place.is_dir() and not place.is_symlink():  # it has scripts, or files of an earlier attempt
                self._mirror(_entries(entry), place)
            else:
                self._place(entry, place, is_named=is_named and not _is_a_tools(entry), copied=False)

    def _tree(self, entry: Path) -> list[Path]:
        """List what is below an entry, but at most one more than could be mirrored."""
        most = self._entries_left[self._is_named(entry)] + 1
        return list(islice(_walk(entry, most), most)) if _is_plain_folder(entry) else []

    def _add(self, source: Path, place: Path, *, is_named: bool) -> None:
        if not _is_plain_folder(source):
            self._files[place] = source, is_named and not os.path.isdir(source)
            return
        with suppress(FileExistsError, NotADirectoryError):  # an earlier attempt has a file of that name
            self._make(place)

    def _place_files(self) -> None:
        """Copy the smallest files and those that the code seems to save, and link the others."""
        sizes = {place: _size(source) for place, (source, _) in self._files.items()}
        for place in sorted(sizes, key=sizes.__getitem__):
            source, is_named = self._files[place]
            if copied := sizes[place] <= self._bytes_left[is_named]:
                self._bytes_left[is_named] -= int(sizes[place])
            copied = copied or (is_named and sizes[place] < math.inf and source.name in self._saved)
            self._place(source, place, is_named=is_named, copied=copied)

    def _place(self, source: Path, place: Path, *, is_named: bool, copied: bool) -> None:
        if place.is_symlink() and place.readlink() == source:  # a trial that was killed has left it
            place.unlink()
        if os.path.lexists(place) or not place.parent.is_dir():
            return
        if copied:
            try:
                shutil.copy2(source, place)
            except OSError:  # a full disk leaves half a file, which the trial must not take for the whole
                place.unlink(missing_ok=True)
        if not os.path.lexists(place):
            place.symlink_to(source)
            if is_named:
                self._shared[source] = _state(source.resolve())
        self._placed[place] = _state(place)

    def changed_in_project(self) -> list[Path]:
        """Return the linked files and folders that the code names, and that have changed since they were laid out."""
        return [source for source, state in self._shared.items() if _state(source.resolve()) != state]

    def tidy(self) -> None:
        """Leave only what the trial has written."""
        for place, state in self._placed.items():
            if state and _state(place) == state:
                place.unlink()
        for folder in (self.directory, *self._made):
            shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        for folder in reversed(self._made):
            with suppress(OSError):  # the trial has files there
                folder.rmdir()
        if self.directory != self._folder:
            _move(_entries(self.directory), self._folder)
            with suppress(OSError):
                os.removedirs(self.directory)  # and its parents, as far as they are empty
