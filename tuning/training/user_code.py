"""Finds a user's own model or problem, and carries its source to machines that lack it."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from ..config import Job, functions
from ..errors import InputError, UserCodeError, describe, is_out_of_memory

MAX_SOURCE_BYTES = 20 * 2**20


class _Folders:
    """Gives each folder of the user's modules its own, although Python keeps one module for each name."""

    def __init__(self) -> None:
        #: On a worker: where the gathered files lie. It stands in for the folder that a config names.
        self.installed: Path | None = None
        self._current: Path | None = None
        self._set_aside: dict[Path, dict[str, ModuleType]] = {}

    def enter(self, folder: Path, wanted: str = "") -> None:
        """Put the folder first on the path, and the modules of the folder before it aside."""
        if folder != self._current:
            if self._current is not None:
                self._set_aside[self._current] = _take_modules(lambda top: _lies_in(top, self._current))
                with suppress(ValueError):
                    sys.path.remove(str(self._current))
            sys.modules.update(self._set_aside.pop(folder, {}))
            sys.path.insert(0, str(folder))
            self._current = folder
        importlib.invalidate_caches()
        if wanted and _provides(folder, wanted) and not _lies_in(wanted, folder):  # the program imported a namesake
            _take_modules(lambda top: top == wanted)


def _provides(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))


def _lies_in(name: str, folder: Path | None) -> bool:
    """Whether the imported top-level module of this name is a file or a package directly in the folder."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec and name != "__main__" else []
    return any(place and Path(place).parent == folder for place in places)


def _take_modules(chosen: Callable[[str], bool]) -> dict[str, ModuleType]:
    """Remove the top-level modules that are `chosen` by name, with their submodules."""
    tops = {name for name in list(sys.modules) if "." not in name and chosen(name)}
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}


_folders = _Folders()


def find(name: str, folder: Path | None) -> Callable[..., Any]:
    """The function that "module:function" names. The module lies in `folder`, or is installed."""
    module, _, function = name.partition(":")
    if module == functions.MAIN:
        return _in_memory(name)
    if place := _folders.installed or folder:
        _folders.enter(place, module.partition(".")[0])
    try:
        found: Callable[..., Any] = getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(f"cannot load {name} (looked in {folder} and installed packages): {describe(error)}") from None
    return found


def _in_memory(name: str) -> Callable[..., Any]:
    found = functions.registered.get(name) or getattr(sys.modules[functions.MAIN], name.partition(":")[2], None)
    if found is None:
        raise InputError(
            f"{name} lived only in the notebook or script that ran the study. Define it here again, or save it in "
            "a module and name that, as in --set model=my_module:make_model"
        )
    return found


def in_memory(job: Job) -> dict[str, Callable[..., Any]]:
    """The job's functions that no worker could import."""
    return {name: _in_memory(name) for name in job.own_names if name.startswith(f"{functions.MAIN}:")}


def folder_with(names: list[str], candidates: list[Path]) -> Path | None:
    """The first of these folders that has one of the named functions' modules."""
    tops = [name.partition(":")[0].partition(".")[0] for name in names]
    return next((folder for folder in candidates if any(_provides(folder, top) for top in tops)), None)


def call(name: str, imports: Path | None, kind: type, /, *arguments: Any, **options: Any) -> Any:
    """What the user's function returns, which must be a `kind`."""
    make = find(name, imports)
    try:
        made = make(*arguments, **options)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        given = ", ".join([*(["input_shape", "outputs"] if arguments else []), *(f"{key}=..." for key in options)])
        raise UserCodeError(f"{name}({given}) raised {describe(error)}") from error
    if not isinstance(made, kind):
        raise InputError(f"{name} must return a {kind.__name__}, not {type(made).__name__}")
    return made


def gather(job: Job) -> dict[str, bytes]:
    """The Python files of the job's `imports` folder: those at its top, its packages, and the named module's."""
    if job.imports is None or not job.own_code:
        return {}
    modules = [*(name.partition(":")[0] for name in job.own_names), *map(functions.module_of, in_memory(job).values())]
    named = {module.partition(".")[0] for module in modules} - {functions.MAIN}
    if not any((job.imports / name).is_dir() or _provides(job.imports, name) for name in named):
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


def install(sources: Mapping[str, bytes], folder: Path) -> None:
    """Make gathered files importable in this process, in place of any folder that a config names."""
    if not sources:
        return
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
    _folders.installed = folder
    _folders.enter(folder)
