"""Names the user's own code, and finds it by that name.

What no import can reach, as in a notebook, is named as if it were in `__main__`. Its code is never stored.
"""

import hashlib
import importlib
import re
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from ..errors import SettingError, unknown
from .folders import folders

MAIN = "__main__"
#: The code of this process that its name does not lead to.
registered: dict[str, Any] = {}


def is_own(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[\w.-]+:\w+", name) is not None


def find(name: str, folder: Path | None = None) -> Any:
    """What "module:name" stands for. The module lies in `folder`, in the folder last given, or is installed."""
    module, _, attribute = name.partition(":")
    if module == MAIN:
        return _in_memory(name)
    if folder:
        folders.enter(folders.installed or folder, module.partition(".")[0])
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        places = f"{folder} and installed packages" if folder else "Python's path"
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:1000]
        raise SettingError(f"cannot load {name} (looked in {places}): {cause}") from None


def _in_memory(name: str) -> Any:
    found = registered.get(name) or getattr(sys.modules[MAIN], name.partition(":")[2], None)
    if found is None:
        raise SettingError(
            f"{name} lived only in the notebook or script that ran the study. Define it here again, or save it in "
            "a module and name that, as in --set model=my_module:make_model"
        )
    return found


def look_up(kind: str, name: str, built_in: Mapping[str, Any]) -> Any:
    """A built-in `kind` of thing, such as a method, or the user's own."""
    if name in built_in:
        return built_in[name]
    if not is_own(name):
        raise SettingError(unknown(kind, name, built_in))
    return find(name)


def name_of(code: Any) -> str:
    """For a function, a class, or a record such as a `Method`."""
    if hasattr(code, "state_dict") and not isinstance(code, type):
        raise SettingError(
            f"give a function that builds the {type(code).__name__}, not the thing itself: each trial needs its own"
        )
    if _is_record(code):
        module, name = _variable_of(code) or (MAIN, type(code).__name__.lower())
    else:
        module, name = module_of(code), getattr(getattr(code, "func", code), "__name__", "function")
    if getattr(sys.modules.get(module), name, None) is code:
        return f"{module}:{name}"
    name = f"{MAIN}:{name.strip('<>')}_{hashlib.sha256(repr(_traits(code)).encode()).hexdigest()[:8]}"
    registered[name] = code
    return name


def module_of(code: Any) -> str:
    """Where it was defined. For a record, that is where the user's code in it was."""
    if _is_record(code):
        modules = (module_of(field) for field in vars(code).values() if callable(field))
        return next((module for module in modules if not module.startswith("msvr.")), MAIN)
    return str(getattr(code.func if isinstance(code, partial) else code, "__module__", MAIN))


def _is_record(code: Any) -> bool:
    return is_dataclass(code) and not callable(code)


def _variable_of(record: object) -> tuple[str, str] | None:
    """A record does not know its name. A module that defines one is listed before those that import it."""
    for module in sorted(sys.modules, key=lambda module: module == MAIN):
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            if value is record and not name.startswith("_"):
                return module, name
    return None


def _traits(thing: Any, depth: int = 6) -> Any:
    """What tells two lambdas, closures or parts apart, and stays the same when a notebook's cell is run again."""
    if isinstance(thing, int | float | str | bytes | None):
        return thing
    if hasattr(thing, "extra_repr") and not isinstance(thing, type):  # a layer, which prints its settings
        return repr(thing)
    if isinstance(thing, dict):
        thing = list(thing.items())
    elif type(thing).__module__.startswith("msvr.algorithms.") and _is_record(thing):
        thing = list(vars(thing).values())
    elif isinstance(thing, type) and hasattr(thing, "keeps") and not thing.__module__.startswith("msvr."):  # a part
        plain = FunctionType | tuple | int | float | str
        thing = [thing.__qualname__, *(x for name, x in vars(thing).items() if name[0] != "_" and isinstance(x, plain))]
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
