"""The MSVR family of compositional optimisers. Needs torch alone, and imports it only when a name is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checker import check_problem
    from .pack import Pack
    from .problem import Problem
    from .settings import Reference, SettingError, Settings, Target
    from .solver import Solver

__all__ = ["Pack", "Problem", "Reference", "SettingError", "Settings", "Solver", "Target", "check_problem"]

_HOMES = {"Pack": "pack", "Solver": "solver", "Problem": "problem", "check_problem": "checker"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'settings')}", __name__), name)
