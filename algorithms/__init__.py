"""The MSVR family of compositional optimisers. Needs torch alone, and imports it only when a name is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .checks.parts import check_part
    from .checks.problems import check_problem
    from .engine.pack import Pack
    from .errors import SettingError
    from .problem import Problem
    from .settings import Reference, Settings, Target
    from .solver import Solver

__all__ = [
    "Pack",
    "Problem",
    "Reference",
    "SettingError",
    "Settings",
    "Solver",
    "Target",
    "check_part",
    "check_problem",
]

_HOMES = {
    "Pack": "engine.pack",
    "Solver": "solver",
    "Problem": "problem",
    "check_part": "checks.parts",
    "check_problem": "checks.problems",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'settings')}", __name__), name)
