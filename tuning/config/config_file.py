"""Reads and writes configs as YAML, applies `--set`, and turns whatever is wrong into one line."""

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from msvr.algorithms.errors import unknown
from msvr.algorithms.parts.kinds import PART_KINDS
from msvr.datasets.spec import PATH_KEYS

from ..errors import InputError
from ..paths import expanded, is_uri
from . import functions
from .domains import as_list
from .job import DEFAULT_MODEL, Job
from .study import Study

MAX_BYTES = 2**20
#: How the name of weights on the Hugging Face hub begins.
HUB = "hf://"
#: Aliases multiply, so a short file with many could stand for a huge one.
MAX_ALIASES = 20
_PATHS = (*(("data", key) for key in PATH_KEYS), ("space", "model.weights"), ("search", "learn_from"), ("imports",))
_NAMED = {"model": DEFAULT_MODEL, "objective": "auc", "problem": None, "metric": None}
_EXAMPLES = {"data": "{name: digits} or {path: rows.csv, labels: [left]}", "space": "{lr: 0.01}"}
#: What `msvr tune` runs when it is given no file.
DIGITS = {"data": {"name": "digits"}, "model": {"name": "mlp", "hidden": [64]}}

Config = TypeVar("Config", bound=Job)
Source = Job | Mapping[str, Any] | str | Path


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, keeps `no` and dates as text, and refuses a key that stands twice."""

    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_ALIASES:
            raise yaml.YAMLError(f"more than {MAX_ALIASES} aliases")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} stands twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in entries if not entry[0].endswith((":bool", ":timestamp", ":value"))]
    for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("^(true|True|TRUE|false|False|FALSE)$"), "tTfF")
# YAML 1.1 takes 010 for 8 and 12:30 for 750. Here such a code or time stays as it is typed.
for _first in "+-0123456789":
    _Loader.yaml_implicit_resolvers[_first].insert(
        0, ("tag:yaml.org,2002:str", re.compile(r"^[-+]?(0[\d_]+|\d[\d_]*(:[\d.]+)+)$"))
    )
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
    )


def parse(text: str | bytes, source: str) -> Any:
    try:
        return json.loads(json.dumps(yaml.load(text, _Loader)))  # leaves only plain values, and keys as text
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{source}{line}: {error.problem}{tabs}") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except (yaml.YAMLError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{source} is not plain YAML: {error}") from None


def dump(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def read(source: Source) -> dict[str, Any]:
    """A config as plain values, with absolute paths. In a file, relative ones start at its folder."""
    folder = Path.cwd()
    if isinstance(source, Job):
        content = source.model_dump(mode="json", exclude_unset=True)
        if isinstance(source, Study):
            content |= {"model": source.model.as_given} if source.model else {}
            content |= {"objective": [each.as_given for each in source.objective]} if source.objective else {}
        if source.data and source.data.table is not None:
            content["data"]["table"] = source.data.table
    elif isinstance(source, Mapping):
        content = _copied(functions.with_names(source))
    else:
        content, folder = _parse_file(Path(source)), Path(source).absolute().parent
        if not isinstance(content, dict):
            raise InputError(f"{source} must hold keys and values, such as data: {{name: digits}}")
    return _anchored(content, folder)


def _parse_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MiB, too large for a config; a table goes under data.path")
    return parse(text, str(path))


def _copied(content: Any) -> Any:
    """Its dicts and lists are new. All else, such as a data frame, is shared."""
    if isinstance(content, Mapping):
        return {key: _copied(value) for key, value in content.items()}
    return [_copied(item) for item in content] if isinstance(content, list) else content


def _model_options(content: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Each mapping that may hold a model's options, with what their keys begin with, and that model's name."""
    model, rungs = content.get("model"), content.get("ladder")
    name = model.get("name") if isinstance(model, dict) else model
    places = [(model, "", name)]
    if isinstance(model, dict) and isinstance(second := model.get("second"), dict):
        places.append((second, "", second.get("name")))
    for rung in (each for each in rungs if isinstance(each, dict)) if isinstance(rungs, list) else ():
        places += [(rung, "model.", name), (rung.get("model"), "", name)]
    return ((options, prefix, name) for options, prefix, name in places if isinstance(options, dict))


def _anchored(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return [*map(absolute, path)]
        local = isinstance(path, str | Path) and not is_uri(path)
        return str((folder / expanded(path)).resolve()) if local else path

    for *sections, key in _PATHS:
        holder = content.get(sections[0]) if sections else content
        if isinstance(holder, dict) and key in holder:
            holder[key] = absolute(holder[key])
    for options, prefix, name in _model_options(content):
        if f"{prefix}weights" in options:
            options[f"{prefix}weights"] = absolute(options[f"{prefix}weights"])
        if name == "pretrained" and (folder / str(options.get(f"{prefix}id"))).is_dir():
            options[f"{prefix}id"] = absolute(options[f"{prefix}id"])
    if isinstance(search := content.get("search"), dict) and search.get("start"):
        search["start"] = [start for entry in as_list(search["start"]) for start in _starts_in(entry, folder)]
    if content.get("imports") is None and functions.names_in(content):
        content["imports"] = str(folder.resolve())
    return content


def _starts_in(entry: Any, folder: Path) -> list[Any]:
    """An entry of `search.start` may name a file that `msvr export` has printed."""
    if not isinstance(entry, str | Path):
        return as_list(entry)
    starts = as_list(_parse_file(folder / expanded(entry)))
    if not all(isinstance(start, dict) for start in starts):
        raise InputError(f"search.start: {entry} holds no settings; write it with `msvr export DIR > {entry}`")
    return starts


def override(content: dict[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Apply `key.path=value` texts. Relative paths in them start at the working directory."""
    content = _copied(content)
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        keys = path.strip().split(".")
        if not equals or not all(keys):
            raise InputError(f"--set takes key.path=value, not {assignment!r}")
        if keys[0] == "space" and len(keys) > 2 and keys[1] in (*_NAMED, *PART_KINDS):  # as in space.model.hidden
            keys[1:3] = [f"{keys[1]}.{keys[2]}"]
        if keys[0] in _NAMED and keys[1:] == ["name"]:  # the options of the old name would not fit the new
            keys.pop()
        holders = [content]
        for depth, key in enumerate(keys[:-1]):
            for holder in holders:
                if depth == 0 and key in _NAMED:
                    named = [{"name": x} if isinstance(x, str) else x for x in as_list(holder.get(key) or _NAMED[key])]
                    holder[key] = named if len(named) > 1 else named[0]
                if not all(isinstance(each, dict) for each in as_list(holder.get(key)) or [None]):
                    holder[key] = {}
            holders = [each for holder in holders for each in as_list(holder[key])]
        for holder in holders:
            holder[keys[-1]] = _as_typed(text, keys)
    return _anchored(content, Path.cwd())


def _as_typed(text: str, keys: list[str]) -> Any:
    """The value of a `--set`. Under `data` it is often a mark or a cell, which YAML would refuse or change."""
    source = f"--set {'.'.join(keys)}"
    if keys[0] != "data" or len(keys) < 2 or (len(text) > 1 and text[0] in "[{'\""):
        return parse(text, source)
    try:
        value = parse(text, source)
    except InputError:
        return text
    is_cell = keys[1] in ("positive", "missing", "not_missing")
    changed = (
        isinstance(value, str | list | dict)
        or (value is None and text not in ("", "null"))
        or (is_cell and type(value) in (int, float) and str(value) != text)
    )
    return text if changed else value


def validate(kind: type[Config], content: Mapping[str, Any]) -> Config:
    try:
        checked = kind.model_validate({key: value for key, value in content.items() if value is not None})
    except ValidationError as error:
        raise InputError(_explain(kind, error)) from None
    _refuse_truths(content, checked, "")
    return checked


def _refuse_truths(given: Any, checked: Any, key: str) -> None:
    """pydantic takes true for the number 1."""
    if isinstance(given, bool) and not isinstance(checked, bool) and isinstance(checked, int | float):
        raise InputError(f"{key}: must be a number, not {str(given).lower()}")
    for name, value in given.items() if isinstance(given, Mapping) else ():
        _refuse_truths(value, getattr(checked, name, None), f"{key}.{name}" if key else name)


def read_study(study: Source | None, overrides: Iterable[str] = ()) -> Study:
    return validate(Study, override(read(study or DIGITS), overrides))


def _explain(kind: type[Job], error: ValidationError) -> str:
    stray = ("extra_forbidden", "unexpected_keyword_argument")
    faults = sorted(error.errors(), key=lambda fault: fault["type"] not in stray)  # a misspelt key is also missing
    fault = faults[0]
    place = [str(key) for key in fault["loc"] if re.fullmatch(r"[\w.]+", str(key)) and key not in ("int", "str")]
    if fault["type"] in stray:
        *section, key = map(str, fault["loc"])
        if key.isdigit():
            return f"{'.'.join(section)}: a comma ends a value, so write a number as 100000, and not as 100,{key}"
        return unknown(f"key in {'.'.join(section)}:" if section else "key", key, _keys_at(kind, section))
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        message = "is missing"
    elif fault["type"] in ("model_type", "dataclass_type", "dict_type"):
        example = _EXAMPLES.get(".".join(place)) or f"{{{_keys_at(kind, place)[0]}: ...}}"
        message = f"must hold keys and values, such as {example}"
    elif fault["type"] != "value_error":
        message = f"{message[0].lower()}{message[1:]}, not {str(fault['input'])[:60]!r}"
    return f"{'.'.join(place)}: {message}" if place else message


def _keys_at(kind: Any, section: list[str]) -> list[str]:
    if section[:1] == ["space"]:
        return ["low", "high", "log"]
    for key in section:
        annotations = [_fields(kind)[key]] if key in _fields(kind) else [kind]
        while annotations and not _fields(kind := annotations.pop(0)):
            annotations += get_args(kind)
    return list(_fields(kind)) or ["name"]


def _fields(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    return {field.name: field.type for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
