"""Finds the files that the user's function or command is made of, by reading them. None of them is run."""

import ast
import dis
import hashlib
import inspect
import itertools
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from typing import Any

from msvr.algorithms.own.names import MAIN

from ..config import Study, command
from ..errors import InputError
from . import user_code

#: Libraries that are slow to import, and that a process may import before it forks.
HEAVY = (
    *("torch", "torchvision", "torchaudio", "torchmetrics", "lightning", "pytorch_lightning", "transformers", "timm"),
    *("numpy", "scipy", "pandas", "sklearn", "ray", "msvr"),
)
SCRIPTS = (".py", ".sh", ".bash", ".r", ".jl", ".lua", ".js")
CONFIGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin")
#: A file of JSON is taken for a config up to so many bytes, and otherwise for data.
MOST_JSON_BYTES = 2**16
#: Code that has one of these may import any module, so that all the project's Python files count.
DYNAMIC = re.compile(rb"import_module|__import__|runpy|spec_from_file|_target_|class_path")
#: Of a list or a mapping that a function in memory uses, so many items count. A folder of more folders is data.
MOST_ITEMS = 200
SETS_ENVIRONMENT = ("environ.setdefault", "environ.update", "putenv", "load_dotenv")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def own_path() -> list[Path]:
    """Return the folders on Python's path that hold neither its own library nor installed packages."""
    installed = [sysconfig.get_path(name) for name in ("stdlib", "scripts")]
    folders = (Path(entry).resolve() for entry in sys.path if "-packages" not in entry)
    return [each for each in folders if each.is_dir() and not any(map(each.is_relative_to, installed))]


def _module_files(module: str, root: Path) -> list[Path]:
    """Return the files that importing a module from this folder would run, as far as they exist."""
    places = [root.joinpath(*module.split(".")[: depth + 1]) for depth in range(module.count(".") + 1)]
    files = (file for place in places for file in (place / "__init__.py", Path(f"{place}.py")))
    return [file for file in files if os.path.isfile(file)]  # noqa: PTH113 (this one takes any name)


def _in_order(tree: ast.AST) -> list[ast.AST]:
    """List the nodes as they run: first the module's own lines, and then those inside functions."""
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    later = {inner for function in functions for inner in ast.walk(function)}
    return sorted(ast.walk(tree), key=lambda node: (node in later, getattr(node, "lineno", 0)))


def _not_reached(tree: ast.Module, function: str) -> set[ast.AST]:
    """Return the nodes that a call of this function does not run: a script's own part, and what only that calls."""
    script = [node for node in tree.body if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)]
    idle = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name != function}
    waiting = [node for node in tree.body if node not in (*script, *idle.values())]
    while waiting:
        names = {node.id for node in ast.walk(waiting.pop()) if isinstance(node, ast.Name)}
        waiting += [idle.pop(name) for name in names & idle.keys()]
    return {inner for node in (*script, *idle.values()) for inner in ast.walk(node)}


def _may_import_own_file(node: ast.AST) -> bool:
    names = [node.module or ""] if isinstance(node, ast.ImportFrom) else []
    names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    return any(name.partition(".")[0] not in HEAVY for name in names)


def _sets_environment(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return ast.unparse(node.value).endswith("environ")
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(SETS_ENVIRONMENT)


class Sources:
    """The user's code as it is now. A file's name is its path from `root`, or else from where Python finds it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.paths: dict[str, Path] = {}
        self.contents: dict[str, bytes] = {}
        #: These also cover an installed package's function, and one that lives in a notebook or script.
        self.digests: dict[str, str] = {}
        #: What it imports of the heavy libraries, up to where it first changes the environment, which they may read.
        self.libraries: list[str] = []
        #: The file that has the function, unless that lives in memory or is compiled.
        self.entry: Path | None = None
        #: For one in memory, its code and the plain values that it uses, as a text.
        self.traits = ""
        #: Whether a command reaches all of it by paths within `root`, so that it can run on a copy.
        self.is_portable = True
        self._roots = [root, *own_path()]
        self._function = ""
        self._has_set_environment = self._has_all_files = False

    def add_function(self, name: str) -> None:
        module, _, self._function = name.partition(":")
        if module == MAIN:
            self.traits = repr(list(self._traits(user_code.find(name, None), {})))
            self.digests["the function"] = _digest(self.traits.encode())
            return
        for root in (*self._roots, *_installed_root(module)):
            files, place = _module_files(module, root), root.joinpath(*module.split("."))
            if files and place in (files[-1].with_suffix(""), files[-1].parent):
                self.entry = files[-1]
                if root in self._roots:
                    self._add_module(module)
                else:
                    self.digests[module] = _digest(content := self.entry.read_bytes())
                    self._follow_python(self.entry, content)
                return

    def add_command(self, words: Sequence[str], folder: Path | None = None) -> None:
        """Add the scripts, modules and config files that these words name."""
        for before, word in zip(["", *words], words, strict=False):
            if before == "-m":
                self._add_module(f"{word}.__main__")
            elif " " in word.strip() and not os.path.isfile(self.root / word):  # noqa: PTH113
                self.add_command(word.split(), folder)  # as after sh -c
            else:
                self._add_named(word.rpartition("=")[2], folder)

    def add_text(self, text: object, folder: Path | None = None) -> None:
        """Add the script or config file, if any, that a text in the code or in the space names by a relative path."""
        if isinstance(text, str) and text.endswith((*SCRIPTS, *CONFIGS)) and not text.startswith("/"):
            self._add_named(text, folder)

    def _add_named(self, name: str, folder: Path | None) -> None:
        for file in (self.root / name, (folder or self.root) / name.lstrip("/")):
            with suppress(OSError, ValueError):
                if file.is_file() and self._is_code(file):
                    file = Path(os.path.normpath(file))
                    self.is_portable &= Path(name) != file and file.is_relative_to(self.root)
                    roots, self._roots = self._roots, [file.parent, *self._roots]  # for this script's imports alone
                    self._add_file(file, file.parent)
                    self._roots = roots

    def _is_code(self, file: Path) -> bool:
        """Tell a script or a config by its suffix; or, in the project and outside an environment, by its first line."""
        if file.suffix.lower() in (*SCRIPTS, *CONFIGS):
            return not _is_a_studys(file)
        if file.suffix == ".json":
            return file.stat().st_size <= MOST_JSON_BYTES
        with file.open("rb") as opened:
            is_own = file.is_relative_to(self.root) and not (file.parent / "python").exists()
            return is_own and opened.read(2) == b"#!"

    def _add_module(self, module: str, roots: Iterable[Path] = ()) -> None:
        if module.partition(".")[0] in HEAVY:
            if not self._has_set_environment and module not in self.libraries:
                self.libraries.append(module)
            return
        for root in roots or list(self._roots):
            if files := _module_files(module, root):
                for file in files:
                    self._add_file(file, root)
                return

    def _add_file(self, file: Path, found_in: Path) -> None:
        inside = file.is_relative_to(self.root)
        name = file.relative_to(self.root if inside else found_in).as_posix()
        if name in self.paths:
            return
        content = file.read_bytes()
        self.paths[name], self.contents[name], self.digests[name] = file, content, _digest(content)
        self.is_portable &= inside
        if sum(map(len, self.contents.values())) > user_code.MAX_SOURCE_BYTES:
            raise InputError(f"{self.root} holds over 20 MiB of your code; set imports to a smaller folder")
        if file.suffix == ".py" or re.match(rb"#!.*python", content):
            self._follow_python(file, content, found_in)
        elif file.suffix not in (*CONFIGS, ".json"):
            self.add_command(re.findall(r"[\w./=-]+", content.decode(errors="replace")), file.parent)
        if DYNAMIC.search(content) and not self._has_all_files:
            self._has_all_files = self._has_set_environment = True  # what these files import may never be needed
            for other in _project_files(self.root, (".py",)):
                self._add_file(other, self.root)

    def _follow_python(self, file: Path, content: bytes, found_in: Path | None = None) -> None:
        try:
            tree = ast.parse(content)
        except (SyntaxError, ValueError):  # running it will say so
            return
        if b"sys.path" in content:  # it may add any folder nearby
            below = (each.parent for each in _project_files(self.root, (".py",)))
            self._roots = list(dict.fromkeys([*self._roots, *file.parents[:3], *below]))
        idle = _not_reached(tree, self._function) if file == self.entry else set()
        for node in _in_order(tree):
            if node in idle and not _may_import_own_file(node):  # a file counts even if it seems unused
                continue
            self._has_set_environment |= _sets_environment(node)
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(alias.name)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                for alias in node.names:
                    self._add_module(f"{node.module}.{alias.name}".removesuffix(".*"))
            elif isinstance(node, ast.ImportFrom) and found_in:
                package = file.relative_to(found_in).parts[: -node.level]
                for alias in node.names:
                    self._add_module(".".join(filter(None, (*package, node.module, alias.name))), [found_in])
            elif isinstance(node, ast.Call) and found_in and ast.unparse(node.func).endswith("hydra.main"):
                self._add_hydra_configs(file.parent, node)
            elif isinstance(node, ast.Constant) and found_in:
                self.add_text(node.value, file.parent)

    def _add_hydra_configs(self, folder: Path, call: ast.Call) -> None:
        """Add all of a folder of configs. Beside the script, where a study file may lie too, add only the named one."""
        given = dict(zip(("config_path", "config_name"), call.args, strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
        texts = {key: node.value for key, node in given.items() if isinstance(node, ast.Constant)}
        configs = Path(os.path.normpath(folder / str(texts.get("config_path") or ".")))
        for file in _project_files(configs, CONFIGS):
            if configs != folder or file.stem == Path(str(texts.get("config_name"))).stem:
                self._add_file(file, configs)

    def _traits(self, thing: Any, seen: dict[int, Any]) -> Iterator[Any]:
        """Yield the code and the plain values that a function in memory reaches, and add the modules that it uses.

        The rest of its script does not count, so that the study's own budget may change there.
        """
        if isinstance(thing, int | float | str | bytes | None):
            yield thing
            return
        if id(thing) in seen:
            return
        seen[id(thing)] = thing
        reached: Iterable[Any] = ()
        if inspect.ismodule(thing):
            self._add_module(thing.__name__)
        elif _is_importable(thing):
            self._add_module(thing.__module__)
        elif isinstance(thing, partial):
            reached = thing.func, thing.args, thing.keywords
        elif isinstance(thing, CodeType):
            reached = thing.co_code, thing.co_names, thing.co_consts
            for step in dis.get_instructions(thing):
                if step.opname == "IMPORT_NAME":
                    self._add_module(step.argval)
        elif inspect.isfunction(thing):
            used = [thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__]
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            reached = thing.__code__, thing.__defaults__, thing.__kwdefaults__, *cells, *used
        elif inspect.isclass(thing):
            members = (getattr(each, "__func__", getattr(each, "fget", each)) for each in vars(thing).values())
            reached = *thing.__bases__, *members
        elif isinstance(thing, dict | list | tuple):
            reached = thing.items() if isinstance(thing, dict) else thing
        else:
            reached = [type(thing), getattr(thing, "__func__", None)]
        for each in itertools.islice(reached, MOST_ITEMS):
            yield from self._traits(each, seen)


def _names(code: CodeType) -> list[str]:
    """Return the global names that this code, or any inside it, may read."""
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    return [
        *(step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")),
        *inner,
    ]


def _is_a_studys(file: Path) -> bool:
    """Tell whether it is a study file, or lies in a study's results. These change while the code does not."""
    keys = set(re.findall(rb"(?m)^(\w+):", file.read_bytes())) if file.suffix in CONFIGS else set()
    return bool(b"space" in keys and keys & {b"function", b"command"}) or (file.parent / "optuna.journal").exists()


def _is_importable(thing: Any) -> bool:
    """Tell whether it is a function or a class that a pickle would hold only by its name."""
    if not (inspect.isfunction(thing) or inspect.isclass(thing)) or thing.__module__ == MAIN:
        return False
    return thing.__module__ == "builtins" or getattr(sys.modules.get(thing.__module__), thing.__name__, None) is thing


def _installed_root(module: str) -> list[Path]:
    """Return the folder in which Python would find this module's package, without importing that."""
    try:
        spec = find_spec(module.partition(".")[0])
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).parent for place in places if place]


def _project_files(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the files below a folder, but none of a hidden folder, an environment or a study's results."""
    for parent, folders, files in os.walk(folder):
        if parent != str(folder) and {"pyvenv.cfg", "conda-meta", "optuna.journal"} & {*files, *folders}:
            folders.clear()
            continue
        is_data = len(folders) > MOST_ITEMS
        folders[:] = [] if is_data else sorted(name for name in folders if not name.startswith("."))
        found = (Path(parent, name) for name in sorted(files) if name.endswith(suffixes))
        yield from filter(Path.is_file, found)


def of_study(study: Study) -> Sources:
    sources = Sources(study.imports or Path.cwd())
    try:
        if study.function:
            sources.add_function(study.function)
        else:
            sources.add_command(words := command.words_of(study.command or ""))
            from_root = len(sources.paths)
            sources.add_command(words, Path.cwd())
            sources.is_portable &= len(sources.paths) == from_root
        texts = [value for _, value in command.values_in(study.space) if isinstance(value, str)]
        for word, text in itertools.product(["{setting}", *command.words_of(study.command or "")], texts):
            if command.placeholders([word]):  # such as configs/{model}.yaml
                sources.add_text(text.join(command.PLACEHOLDER.split(word.rpartition("=")[2])[::3]))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    return sources


def to_send(study: Study, sources: Sources) -> dict[str, bytes]:
    """Return the files that a machine without the project gets: the sources, and the modules that lie beside them."""
    return user_code.gather(study) | sources.contents
