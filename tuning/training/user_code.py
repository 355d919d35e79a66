"""Finds the user's own code, and carries its source to machines that lack it."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msvr.algorithms.errors import SettingError
from msvr.algorithms.own import names
from msvr.algorithms.own.folders import folders, provides
from msvr.algorithms.own.names import MAIN, module_of

from ..config import Job
from ..errors import InputError, UserCodeError, describe, is_out_of_memory

MAX_SOURCE_BYTES = 20 * 2**20


def find(name: str, folder: Path | None) -> Any:
    """Return what "module:name" stands for. The module lies in `folder`, or is installed."""
    try:
        return names.find(name, folder or folders.installed)
    except SettingError as error:
        raise InputError(str(error)) from None


def import_parts(job: Job) -> None:
    """Import the job's own methods, updates, rules and objectives, so that their names can be looked up."""
    if job.imports:
        folders.enter(folders.installed or job.imports)
    for name in job.own_parts:
        find(name, job.imports)


def in_memory(job: Job) -> dict[str, Any]:
    """Return the job's functions that live in a notebook or script, which no worker could import."""
    return {name: find(name, None) for name in job.own_names if name.startswith(f"{MAIN}:")}


def pickled(name: str, code: Any, dumps: Callable[[Any], bytes]) -> bytes:
    """Pickle code that lives in a notebook or script, or say why the code of this name cannot travel."""
    try:
        return bytes(dumps(code))
    except Exception as error:
        raise InputError(
            f"{name} uses something that cannot be sent to a worker ({describe(error)}); "
            "create that inside the function, or save the function in a module"
        ) from None


def folder_with(wanted: list[str], candidates: list[Path]) -> Path | None:
    """Return the first of these folders that has the module of one of the named functions."""
    tops = [name.partition(":")[0].partition(".")[0] for name in wanted]
    return next((folder for folder in candidates if any(provides(folder, top) for top in tops)), None)


def call(name: str, imports: Path | None, kind: type, /, *arguments: Any, **options: Any) -> Any:
    """Call the user's function and return its result, which must be a `kind`."""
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
    """Read the Python files of the job's `imports` folder: those at its top, its packages, and the named modules."""
    if job.imports is None or not job.own_code:
        return {}
    modules = [*(name.partition(":")[0] for name in job.own_names), *map(module_of, in_memory(job).values())]
    named = {module.partition(".")[0] for module in modules} - {MAIN}
    if not any((job.imports / name).is_dir() or provides(job.imports, name) for name in named):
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
    folders.installed = folder
    folders.enter(folder)
