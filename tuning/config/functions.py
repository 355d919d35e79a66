"""Where a config may name the user's own code. Code that is passed from Python is given a "module:name" there."""

import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msvr.algorithms.errors import SettingError
from msvr.algorithms.objectives import OBJECTIVES, ObjectiveEntry
from msvr.algorithms.own.names import MAIN, is_own, module_of, name_of, registered
from msvr.algorithms.parts import Method, Rule
from msvr.algorithms.parts.kinds import PART_KINDS

from ..errors import InputError
from . import from_tune

__all__ = ["MAIN", "has_own_training", "names_in", "registered", "with_names"]

#: Paths of keys. A list may stand at any point of one, and `name: x` may be written `x`.
PLACES = (
    *((key, "name") for key in ("model", "problem", "metric", "objective")),
    ("model", "second", "name"),
    ("data", "dataset"),
    ("methods",),
    ("rules",),
    ("space", "update"),
    *(("solver", kind) for kind in PART_KINDS),
    ("solver", "changes", "rule"),
    *(("search", "start", kind) for kind in (*PART_KINDS, "objective")),
)
BUILT_IN = [*OBJECTIVES.items(), *(item for kind in PART_KINDS.values() for item in kind.built_in.items())]


def _mapped(function: Callable[[Any], Any], content: Any, path: tuple[str, ...]) -> Any:
    """Return a copy in which the function has been applied to whatever stands at the path."""
    if isinstance(content, list | tuple):
        return type(content)(_mapped(function, item, path) for item in content)
    if isinstance(content, Mapping) and path:
        return {key: _mapped(function, value, path[1:]) if key == path[0] else value for key, value in content.items()}
    return function(content) if path in ((), ("name",)) else content


def has_own_training(content: Mapping[str, Any]) -> bool:
    """Tell whether a config is a study of the user's function or command, whose settings mean nothing to us."""
    return bool(content.get("function") or content.get("command"))


def _places(content: Mapping[str, Any]) -> Sequence[tuple[str, ...]]:
    return [("function",)] if has_own_training(content) else PLACES


def names_in(content: Mapping[str, Any]) -> list[str]:
    """List each "module:name" in a config, once."""
    found: list[Any] = []
    for path in _places(content):
        _mapped(found.append, content, path)
    return list(dict.fromkeys(filter(is_own, found)))


def with_names(content: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config with plain values, and names in place of code. `imports` defaults to where that was defined."""
    folders = []

    def named(code: Any) -> Any:
        if not (callable(code) or isinstance(code, Method | Rule | ObjectiveEntry)):
            return code
        if name := next((name for name, known in BUILT_IN if known is code), None):
            return name
        try:
            name = name_of(code)
        except SettingError as error:
            raise InputError(str(error)) from None
        module = name.partition(":")[0]
        folders.append(_folder_of(module_of(code) if module == MAIN else module))
        return name

    result = _plain(from_tune.translated(content) if has_own_training(content) else content)
    if isinstance(search := result.get("search"), dict) and "sampler" in search:
        search["sampler"] = sampler_name(search["sampler"])
    for path in _places(content):
        result = _mapped(named, result, path)
    if result.get("imports") is None and (folder := next(filter(None, folders), None)):
        result["imports"] = str(folder)
    return result


def sampler_name(sampler: Any) -> Any:
    """Name one of Optuna's samplers by its class, and register it. Return anything else as it is."""
    if not hasattr(sampler, "sample_relative") or isinstance(sampler, type):
        return sampler
    registered[name := f"{MAIN}:{type(sampler).__name__}"] = sampler
    return name


def _plain(content: Any) -> Any:
    """Replace the numbers and arrays of NumPy, pandas or torch with Python's own. A table stays as it is."""
    if isinstance(content, Mapping):
        return {key: value if key == "table" else _plain(value) for key, value in content.items()}
    if isinstance(content, Sequence) and not isinstance(content, str | bytes | tuple):  # such as Hydra's ListConfig
        return [_plain(item) for item in content]
    if type(content) is tuple:
        return tuple(map(_plain, content))
    return content.tolist() if hasattr(content, "tolist") and not callable(content) else content


def _folder_of(module: str) -> Path | None:
    """Return the folder from which a module was imported, or None if the module is installed."""
    file = getattr(sys.modules.get(module), "__file__", None)
    installed = file is None or module.startswith("msvr.") or Path(file).is_relative_to(sysconfig.get_path("purelib"))
    if module == MAIN or installed:
        return None
    return Path(str(file)).resolve().parents[module.count(".") + (Path(str(file)).name == "__init__.py")]
