"""Gives a function that is passed from Python a "module:function" name, which is what a config holds.

One that no import can reach, as in a notebook, is named as if it were in `__main__`. Its code is never stored.
"""

import hashlib
import sys
import sysconfig
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from ..errors import InputError

MAIN = "__main__"
#: The sections of a job that may name the user's code, and under which key.
PLACES = {"model": "name", "problem": "name", "metric": "name", "data": "dataset"}
#: The functions of this process that their names do not lead to.
registered: dict[str, Callable[..., Any]] = {}


def with_names(content: Mapping[str, Any]) -> dict[str, Any]:
    """A job's keys with names for their functions, and with `imports` where those were defined, unless it is set."""
    named = dict(content)
    for key, place in PLACES.items():
        section = named.get(key)
        function = section.get(place) if isinstance(section, Mapping) else section
        if callable(function):
            name = name_of(function)
            named[key] = {**section, place: name} if isinstance(section, Mapping) else name
            if named.get("imports") is None and (folder := _folder_of(function)):
                named["imports"] = str(folder)
    return named


def name_of(function: Callable[..., Any]) -> str:
    if hasattr(function, "state_dict") and not isinstance(function, type):
        raise InputError(
            f"give a function that builds the {type(function).__name__}, not the thing itself: each trial needs its own"
        )
    module, name = module_of(function), getattr(getattr(function, "func", function), "__name__", "function")
    if getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    name = f"{MAIN}:{name.strip('<>')}_{hashlib.sha256(repr(_traits(function)).encode()).hexdigest()[:8]}"
    registered[name] = function
    return name


def module_of(function: Callable[..., Any]) -> str:
    return str(getattr(function.func if isinstance(function, partial) else function, "__module__", MAIN))


def _traits(thing: Any, depth: int = 6) -> Any:
    """What tells two lambdas or closures apart, and stays the same when a notebook's cell is run again."""
    if isinstance(thing, int | float | str | bytes | None):
        return thing
    if hasattr(thing, "extra_repr") and not isinstance(thing, type):  # a layer, which prints its settings
        return repr(thing)
    if isinstance(thing, dict):
        thing = list(thing.items())
    elif isinstance(thing, partial):
        thing = [thing.func, thing.args, thing.keywords]
    elif isinstance(thing, CodeType):
        thing = [thing.co_code, thing.co_names, thing.co_consts]
    elif hasattr(thing, "__code__"):
        thing = [
            thing.__code__,
            thing.__defaults__,
            thing.__kwdefaults__,
            [cell.cell_contents for cell in thing.__closure__ or ()],
        ]
    if isinstance(thing, list | tuple) and depth:
        return [_traits(item, depth - 1) for item in thing]
    return getattr(thing, "__qualname__", type(thing).__qualname__)


def _folder_of(function: Callable[..., Any]) -> Path | None:
    """The folder from which the function's module was imported, unless that is installed."""
    module = module_of(function)
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == MAIN or file is None or Path(file).is_relative_to(sysconfig.get_path("purelib")):
        return None
    return Path(file).resolve().parents[module.count(".") + (Path(file).name == "__init__.py")]
