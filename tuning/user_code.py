"""Finds a user's own model or problem, and carries its source to machines that lack it."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .config import Job
from .errors import InputError, describe

MAX_SOURCE_BYTES = 20 * 2**20


def find(name: str, folder: Path | None) -> Callable[..., Any]:
    """The function that "module:function" names. The module lies in `folder`, or is installed."""
    module, _, function = name.partition(":")
    if folder is not None and str(folder) not in sys.path:
        sys.path.insert(len(_installed), str(folder))
        importlib.invalidate_caches()
    try:
        found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(f"cannot load {name} (looked in {folder} and installed packages): {describe(error)}") from None
    return found


def gather(job: Job) -> dict[str, bytes]:
    """The Python files of the job's `imports` folder: those at its top, its packages, and the named module's."""
    if job.imports is None or not job.own_code:
        return {}
    named = {each.name.partition(":")[0].split(".")[0] for each in (job.model, job.problem) if each}
    if not any((job.imports / name).is_dir() or (job.imports / f"{name}.py").is_file() for name in named):
        return {}  # an installed package, which the workers must have too
    sources, size = {}, 0
    for file in _python_files(job.imports, named):
        size += file.stat().st_size
        if size > MAX_SOURCE_BYTES:
            raise InputError(f"{job.imports} holds over 20 MiB of Python files; set imports to a smaller folder")
        sources[file.relative_to(job.imports).as_posix()] = file.read_bytes()
    return sources


def _python_files(folder: Path, named: set[str]) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.suffix == ".py" and entry.is_file():
            yield entry
        elif entry.is_dir() and (entry.name in named or (entry / "__init__.py").is_file()):
            yield from (file for file in sorted(entry.rglob("*.py")) if file.is_file())


_installed: list[str] = []


def install(sources: Mapping[str, bytes], folder: Path) -> None:
    """Make gathered files importable in this process, ahead of any folder that a config names."""
    if not sources:
        return
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
    sys.path.insert(0, str(folder))
    _installed.append(str(folder))
