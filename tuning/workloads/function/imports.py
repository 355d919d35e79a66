"""How a trial's process imports: the user's modules as they were when the study began, and libraries with a seed."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any


class _Loader(SourceFileLoader):
    """Runs a module from a given `source`, or else from its file, and then calls `action` on it."""

    source: bytes | None = None
    action: Callable[[ModuleType], object] | None = None

    def get_code(self, fullname: str) -> CodeType | None:
        return super().get_code(fullname) if self.source is None else self.source_to_code(self.source, self.path)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self.action:
            self.action(module)


class Importer:
    """Gives modules their `sources`, by their paths, and calls `actions` on others, by their names, once imported."""

    def __init__(self, sources: Mapping[str, bytes], actions: Mapping[str, Callable[[ModuleType], object]]) -> None:
        self._sources, self._actions = sources, actions

    def install(self) -> None:
        for name in self._actions.keys() & sys.modules.keys():
            self._actions[name](sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (finder.find_spec(name, path, target) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, found), None)
        if spec and type(spec.loader) is SourceFileLoader and (name in self._actions or spec.origin in self._sources):
            spec.loader = loader = _Loader(name, str(spec.origin))
            loader.source, loader.action = self._sources.get(loader.path), self._actions.get(name)
        return spec


def forget_namesakes(folders: Sequence[str], files: Iterable[str]) -> None:
    """Forget the modules that a library has imported under the name of one of these files, such as `datasets`."""
    inside = (Path(file).relative_to(folder) for file in files for folder in folders if file.startswith(f"{folder}/"))
    # A folder with no __init__.py hides no library.
    modules = (path.parts[0] for path in inside if path.parts[1:] in ((), ("__init__.py",)))
    tops = {name.removesuffix(".py") for name in modules} - {"msvr", "__main__"}
    for name in [each for each in sys.modules if each.partition(".")[0] in tops]:
        del sys.modules[name]
