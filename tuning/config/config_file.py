"""Reads and writes configs as YAML, applies `--set`, and turns whatever is wrong into one line."""

import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from msvr.algorithms.errors import unknown
from msvr.algorithms.parts.kinds import PART_KINDS
from msvr.datasets.spec import PATH_KEYS

from ..errors import InputError, encodable
from ..paths import expanded, is_uri
from . import functions
from .domains import as_list
from .job import DEFAULT_MODEL, Job
from .run import LENGTHS
from .study import Study

MAX_BYTES = 2**20
#: How the name of weights on the Hugging Face hub begins.
HUB = "hf://"
#: Aliases multiply, so a short file could stand for a huge one. These bound their number, and the text that they add.
MAX_ALIASES, MAX_ALIAS_BYTES = 20, 2**18
#: How deeply lists and mappings may be nested.
MAX_DEPTH = 50
_PATHS = (*(("data", key) for key in PATH_KEYS), ("search", "learn_from"), ("imports",))
_NAMED = {"model": DEFAULT_MODEL, "objective": "auc", "problem": None, "metric": None}
_EXAMPLES = {"data": "{name: digits} or {path: rows.csv, labels: [left]}", "space": "{lr: 0.01}"}
#: What `msvr tune` runs when it is given no file.
DIGITS = {
    "data": {"name": "digits"},
    "problem": "msvr.tuning.digits:DigitGenerator",
    "budget": {"trials": 32, "passes": 150_000},
}

Config = TypeVar("Config", bound=Job)
Source = Job | Mapping[str, Any] | str | Path


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, keeps `no` and dates as text, and refuses a key that stands twice."""

    aliases = 0
    alias_bytes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if is_alias:
            self._count_alias(node)
        return node

    def _count_alias(self, target: Any) -> None:
        """Add up what the alias would take if it were written out, and stop as soon as that is too much."""
        self.aliases += 1
        if self.aliases > MAX_ALIASES:
            raise yaml.YAMLError(f"more than {MAX_ALIASES} aliases")
        waiting = [target]
        while waiting:
            node = waiting.pop()
            self.alias_bytes += len(node.value) + len("- \n")
            if self.alias_bytes > MAX_ALIAS_BYTES:
                raise yaml.YAMLError(f"its aliases stand for more than {MAX_ALIAS_BYTES // 1024} KiB")
            if isinstance(node, yaml.SequenceNode):
                waiting += node.value
            elif isinstance(node, yaml.MappingNode):
                waiting += chain.from_iterable(node.value)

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
    """Read YAML as plain values. `source` names it in an error."""
    try:
        content = json.loads(json.dumps(yaml.load(text, _Loader)))  # leaves only plain values, and keys as text
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{source}{line}: {error.problem}{tabs}") from None
    except yaml.reader.ReaderError:
        raise InputError(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise _too_deep(source) from None
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{source} is not plain YAML: {error}") from None
    _check_depth(content, source)
    return content


def _too_deep(source: str) -> InputError:
    return InputError(f"{source} has lists or mappings that are nested more than {MAX_DEPTH} deep")


def _check_depth(content: Any, source: str, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise _too_deep(source)
    if isinstance(content, Mapping | list | tuple):
        for item in content.values() if isinstance(content, Mapping) else content:
            _check_depth(item, source, depth + 1)


def dump(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def read(source: Source) -> dict[str, Any]:
    """Return a config as plain values, with absolute paths. In a file, relative ones start at its folder."""
    folder = Path.cwd()
    if isinstance(source, Job):
        content = source.model_dump(mode="json", exclude_unset=True)
        if isinstance(source, Study):
            content |= {"model": source.model.as_given} if source.model else {}
            content |= {"objective": [each.as_given for each in source.objective]} if source.objective else {}
        if source.data and source.data.table is not None:
            content["data"]["table"] = source.data.table
    elif isinstance(source, Mapping):
        _check_depth(source, "the config")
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
    """Copy the dicts and lists of a config. All else, such as a data frame, is shared."""
    if isinstance(content, Mapping):
        return {key: _copied(value) for key, value in content.items()}
    return [_copied(item) for item in content] if isinstance(content, list) else content


def _model_options(content: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, Any]]:
    """Yield each mapping that may hold a model's options, with what their keys begin with, and that model's name."""
    model, rungs = content.get("model"), content.get("ladder")
    name = model.get("name") if isinstance(model, dict) else model
    places = [(model, "", name)]
    if isinstance(model, dict) and isinstance(second := model.get("second"), dict):
        places.append((second, "", second.get("name")))
    if isinstance(rungs, list):
        for rung in rungs:
            if isinstance(rung, dict):
                places += [(rung, "model.", name), (rung.get("model"), "", name)]
    return ((options, prefix, name) for options, prefix, name in places if isinstance(options, dict))


def _anchored(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make a config's relative paths start at `folder`, and read the files that `search.start` names."""

    def absolute(path: Any) -> Any:
        if isinstance(path, list):
            return [*map(absolute, path)]
        local = isinstance(path, str | Path) and not is_uri(path)
        return str((folder / expanded(path)).resolve()) if local else path

    own_training = functions.has_own_training(content)
    for *sections, key in _PATHS if own_training else (*_PATHS, ("space", "model.weights")):
        holder = content.get(sections[0]) if sections else content
        if isinstance(holder, dict) and key in holder:
            holder[key] = absolute(holder[key])
    for options, prefix, name in [] if own_training else _model_options(content):
        if f"{prefix}weights" in options:
            options[f"{prefix}weights"] = absolute(options[f"{prefix}weights"])
        if name == "pretrained" and (folder / str(options.get(f"{prefix}id"))).is_dir():
            options[f"{prefix}id"] = absolute(options[f"{prefix}id"])
    if isinstance(search := content.get("search"), dict) and search.get("start"):
        search["start"] = [start for entry in as_list(search["start"]) for start in _starts_in(entry, folder)]
    has_own_code = own_training or any(not name.startswith("msvr.") for name in functions.names_in(content))
    if content.get("imports") is None and has_own_code:
        content["imports"] = str(folder.resolve())
    return content


def _starts_in(entry: Any, folder: Path) -> list[Any]:
    """Return the settings in one entry of `search.start`, which may name a file that `msvr export` has printed."""
    if not isinstance(entry, str | Path):
        return as_list(entry)
    starts = as_list(_parse_file(folder / expanded(entry)))
    if not all(isinstance(start, dict) for start in starts):
        raise InputError(f"search.start: {entry} holds no settings; write it with `msvr export DIR > {entry}`")
    return starts


def own_setting(assignment: str) -> dict[str, Any]:
    """Read a `key=value` text that names a setting of the user's own code."""
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes key=value, not {assignment!r}")
    return {key.strip(): _as_typed(text, ["space", key.strip()])}


def override(content: dict[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Apply `key.path=value` texts. Relative paths in them start at the working directory."""
    content, assignments = _copied(content), list(assignments)
    sets_length = any(each.partition("=")[0].strip() == f"budget.{key}" for each in assignments for key in LENGTHS)
    if sets_length and isinstance(content.get("budget"), dict):  # a length in one unit replaces that in another
        content["budget"] = {key: value for key, value in content["budget"].items() if key not in LENGTHS}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        keys = path.strip().split(".")
        if not equals or not all(keys):
            raise InputError(f"--set takes key.path=value, not {assignment!r}")
        if keys[0] == "space" and len(keys) > 2 and _is_dotted(content, *keys[1:3]):
            keys[1:3] = [f"{keys[1]}.{keys[2]}"]
        if keys[0] in _NAMED and keys[1:] == ["name"] and not functions.has_own_training(content):
            keys.pop()  # the options of the old name would not fit the new
        if len(keys) > MAX_DEPTH:
            raise _too_deep("--set")
        if len(keys) > 1 and keys[0] in _NAMED:
            content[keys[0]] = _with_name_keys(content.get(keys[0]) or _NAMED[keys[0]])
        for section in _sections_at(content, keys[:-1]):
            section[keys[-1]] = _as_typed(text, keys)
    return _anchored(content, Path.cwd())


def _is_dotted(content: dict[str, Any], owner: str, option: str) -> bool:
    """Tell whether `space` has one key for these two, as it has for model.hidden."""
    if functions.has_own_training(content):
        return isinstance(content.get("space"), dict) and f"{owner}.{option}" in content["space"]
    return owner in (*_NAMED, *PART_KINDS)


def _with_name_keys(given: Any) -> Any:
    """Write `mlp` as `{name: mlp}`, so that options can be added. A list of several is rewritten one by one."""
    named = [{"name": each} if isinstance(each, str) else each for each in as_list(given)]
    return named if len(named) > 1 else named[0]


def _sections_at(content: dict[str, Any], keys: list[str]) -> list[dict[str, Any]]:
    """Return the mappings that a path of keys leads to, and make those that are missing. A list leads to several."""
    sections = [content]
    for key in keys:
        for section in sections:
            below = as_list(section.get(key))
            if not below or not all(isinstance(each, dict) for each in below):
                section[key] = {}
        sections = [each for section in sections for each in as_list(section[key])]
    return sections


def _as_typed(text: str, keys: list[str]) -> Any:
    """Read the value of a `--set`. YAML would refuse or change a command, a pattern, and a mark or cell of data."""
    source = f"--set {'.'.join(keys)}"
    if keys in (["command"], ["metric", "pattern"]):
        return text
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
    """Build a study or a run config from plain values, or say in one line what is wrong with them."""
    for key in ("space", "ladder", "metric", "search"):
        _refuse_unstorable(content.get(key), key)
    try:
        checked = kind.model_validate({key: value for key, value in content.items() if value is not None})
    except ValidationError as error:
        raise InputError(_explain(kind, error)) from None
    _refuse_booleans(content, checked, "")
    return checked


def _refuse_unstorable(given: Any, key: str) -> None:
    """Refuse a text or a number that the record's tables could not hold, before any trial is spent on it."""
    if isinstance(given, Mapping):
        for name, value in given.items():
            _refuse_unstorable(name, key)
            if name != "learn_from":  # it is in no table
                _refuse_unstorable(value, f"{key}.{name}")
    elif isinstance(given, list | tuple):
        for item in given:
            _refuse_unstorable(item, key)
    elif isinstance(given, str | Path) and (escaped := encodable(str(given))) != str(given):
        raise InputError(f"{key}: {escaped[-200:]} is not UTF-8 text; if it is a file or a folder, rename it")
    elif isinstance(given, int) and abs(given) > sys.float_info.max:
        raise InputError(f"{key}: the number is too large")


def _refuse_booleans(given: Any, checked: Any, key: str) -> None:
    """Refuse true or false in place of a number, which pydantic takes for 1 or 0."""
    if isinstance(given, bool) and not isinstance(checked, bool) and isinstance(checked, int | float):
        raise InputError(f"{key}: must be a number, not {str(given).lower()}")
    if isinstance(given, Mapping):
        for name, value in given.items():
            _refuse_booleans(value, getattr(checked, name, None), f"{key}.{name}" if key else name)


def read_study(study: Source | None, overrides: Iterable[str] = ()) -> Study:
    return validate(Study, override(read(study or DIGITS), overrides))


def _explain(kind: type[Job], error: ValidationError) -> str:
    """Put the first of pydantic's complaints into the user's words."""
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
    """Return the keys that a config of this kind may have in a section, such as ["search", "confirm"]."""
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
