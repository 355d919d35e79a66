"""The user's function or command, with all that a worker needs to start it. The driver checks it, and sends it once."""

import ast
import hashlib
import inspect
import json
import os
import pickle
import re
import shutil
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from msvr.algorithms.own.names import MAIN

from ...config import Study, command
from ...errors import InputError, describe
from ...record.goal import Goal
from ...training import own_sources, user_code
from ...training.own_sources import Sources
from .launch import Call, Launch


def _search_path() -> str:
    """Return the PATH for a command. Unless an environment is activated, `python` is the one that runs this."""
    path, ours = os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)
    is_chosen = ours in path.split(os.pathsep) or os.environ.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"}
    return path if is_chosen else os.pathsep.join([ours, path])


def _free_port() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def _check_command(words: list[str], projects: list[Path]) -> None:
    """Refuse a command whose program, or whose Python script, is not there."""
    program, *arguments = words[next(place for place, word in enumerate(words) if not command.is_variable(word)) :]
    if command.placeholders([program]):
        return
    places = [project / program for project in projects] if "/" in program else [program]
    if not any(shutil.which(place, path=_search_path()) for place in places):
        there = any((project / program).is_file() for project in projects)
        why = f"make it executable and write ./{Path(program)}, or name its interpreter" if there else "no such program"
        raise InputError(f"command: cannot start {program}: {why}")
    script = next((word for word in arguments if word.endswith(".py") or word in ("-c", "-m")), "")
    is_python = re.match(r"python|torchrun", Path(program).name) and script.endswith(".py")
    if is_python and not command.placeholders([script]) and not any((each / script).is_file() for each in projects):
        raise InputError(f"command: cannot start, since there is no {script} in {projects[0]}")


def _check_callable(name: str, function: Any) -> None:
    if inspect.isclass(function) or not callable(function):
        raise InputError(f"{name} must be a function, such as def train(config), that yields or reports its numbers")
    try:
        inspect.signature(function).bind({})
    except TypeError as error:
        raise InputError(f"{name} must take one argument, the config ({error})") from None


def _check_source(name: str, file: Path) -> None:
    """Refuse a module that plainly has no such function. It is not run, since its top may do anything."""
    wanted = name.partition(":")[2]
    try:
        tree = ast.parse(source := file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"cannot load {name}: {describe(error)}") from None
    if not re.search(rb"\b%b\b|import \*|__getattr__" % wanted.encode(), source):
        raise InputError(f"cannot load {name}: {file} has no {wanted}")
    for node in [each for each in tree.body if getattr(each, "name", None) == wanted][-1:]:
        if isinstance(node, ast.ClassDef):
            _check_callable(name, object)
        elif isinstance(node, ast.FunctionDef) and not node.decorator_list:
            given = node.args
            positional = len(given.posonlyargs + given.args)
            if not (positional or given.vararg) or positional - len(given.defaults) > 1 or None in given.kw_defaults:
                raise InputError(f"{name} must take one argument, the config, and not ({ast.unparse(given)})")


class Program:
    """It holds the user's files as they were when the study began, so that an edit meanwhile reaches no trial."""

    def __init__(self, study: Study, goal: Goal, sources: Sources) -> None:
        assert study.metric
        if not hasattr(os, "fork"):
            raise InputError("a study of a function or a command forks its trials, which Windows cannot; use WSL")
        self.function, self.command = study.function, command.words_of(study.command or "")
        self.metric, self.sign, self.pattern = goal.metric, goal.sign, study.metric.pattern
        self.minutes, self._cpus = study.budget.trial_minutes, study.resources.cpu
        self.libraries = tuple(sources.libraries) if self.function else ()
        self._root, self._files, self._paths = sources.root, own_sources.to_send(study, sources), sources.paths
        self._python_path = list(dict.fromkeys([self._root, *own_sources.own_path()]))
        #: Where relative paths start. A command's are those of its study file, and a function's those of `msvr`.
        self._projects = [self._root, Path.cwd()] if self.command else [Path.cwd(), self._root]
        self._text = "\n".join([*self.command, *(text.decode(errors="replace") for text in sources.contents.values())])
        self._pickle, self._pickle_name = b"", ""
        if self.command:
            _check_command(self.command, self._projects)
        elif sources.entry:
            _check_source(str(self.function), sources.entry)
        else:
            _check_callable(name := str(self.function), function := user_code.find(name, study.imports))
            if name.startswith(f"{MAIN}:"):
                self._pickle = user_code.pickled(name, function, cloudpickle.dumps)
                self._text += f"\n{sources.traits}"
                self._pickle_name = hashlib.sha256(self._pickle).hexdigest()

    @property
    def why_silent(self) -> str:
        if self.function:
            return "the function ended with no numbers; yield them, return them, or give them to tune.report"
        if self.pattern:
            return f"the command never printed {self.metric}: no line has a number that metric.pattern matches"
        line = json.dumps({self.metric: 0.5})
        return f"the command never printed {self.metric} in a line such as {line}; for other lines, set metric.pattern"

    def launch(
        self, run: Mapping[str, Any], folder: Path, gpus: str, scratch: Path, checkpoint: Path | None, save_after: float
    ) -> Launch:
        """Prepare the start of a trial. `scratch` is a folder of its own, whose parent outlasts it."""
        config = run["settings"] | {"seed": run["seed"]}
        environment = dict(os.environ) | {"PYTHONUNBUFFERED": "1"} | ({} if gpus else {"CUDA_VISIBLE_DEVICES": ""})
        text = f"{self._text}\n{json.dumps(config, indent=0)}"
        if self.command:
            words = command.filled(self.command, {"folder": str(folder)} | config)
            # Trials that run side by side must not meet at torch's default port.
            environment |= {"PATH": _search_path()} | dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), _free_port())
            while command.is_variable(words[0]):
                name, _, environment[name] = words.pop(0).partition("=")
            scripts = {name: self._files[name] for name, file in self._paths.items() if file == self._root / name}
            apart = "folder" in command.placeholders(self.command)
            return Launch(words, environment, folder, True, self._projects, scripts, text, apart)
        resources = {"CPU": self._cpus, "GPU": len(gpus.split(",")) if gpus else 0}
        function = self._written(scratch.parent / self._pickle_name, self._pickle) if self._pickle else self.function
        path, modules = self._modules(scratch / "code")
        assert function
        call = Call(
            function, config, self.metric, path, modules, folder.name, folder, resources, checkpoint, save_after
        )
        file = self._written(scratch / "call", pickle.dumps(call))
        return Launch(file, environment, folder, checkpoint is None, self._projects, {}, text)

    @staticmethod
    def _written(file: Path, content: bytes) -> Path:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        return file

    def _modules(self, spare: Path) -> tuple[list[str], dict[str, bytes]]:
        """Return Python's path for a function, and its modules by their paths. A node without them uses `spare`."""
        paths = {name: self._paths.get(name, self._root / name) for name in self._files}
        folders = self._python_path
        if not all(file.is_file() for file in paths.values()):
            paths = {name: self._written(spare / name, content) for name, content in self._files.items()}
            folders = [spare / each.relative_to(self._root) for each in folders if each.is_relative_to(self._root)]
        return [*map(str, folders)], {str(paths[name]): content for name, content in self._files.items()}
