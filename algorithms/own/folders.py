"""Makes a folder of the user's modules importable."""

import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType


class Folders:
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
        if wanted and provides(folder, wanted) and not _lies_in(wanted, folder):  # the program imported a namesake
            _take_modules(lambda top: top == wanted)


def provides(folder: Path, name: str) -> bool:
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


folders = Folders()
