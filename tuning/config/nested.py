"""The space of the user's own code. It may nest, and a choice may hold ranges that apply only when it is chosen.

The search sees flat *settings* with dotted keys, such as model.width. A *point* has a value for each setting that
applies, and a *config* is the nested form that the user's code gets.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import ValidationError

from msvr.algorithms.errors import unknown

from .domains import Range, WrittenRange

#: A mapping with only this key is a choice. That is of use inside another choice, where a list is a value.
CHOICE = "choice"


@dataclass
class _Fixed:
    value: Any


@dataclass
class _Parts:
    """A mapping or a list, of which some part is searched. A list's parts are named by their places."""

    kind: type
    parts: dict[Any, "_Node"]


@dataclass
class _Choice:
    options: list["_Node"]
    #: What stands for each option in a point, and in the record.
    labels: list[Any]

    def option(self, label: Any) -> "_Node | None":
        return self.options[self.labels.index(label)] if label in self.labels else None


_Node = _Fixed | _Parts | _Choice | Range


class Setting(NamedTuple):
    key: str
    node: _Node
    #: The choices under which it applies, by their keys.
    conditions: dict[str, Any]

    @property
    def domain(self) -> Any:
        """A range, a list of choices, or one value."""
        if isinstance(self.node, _Choice):
            return self.node.labels
        return self.node.value if isinstance(self.node, _Fixed) else self.node

    def applies(self, point: Mapping[str, Any]) -> bool:
        return all(key in point and point[key] == label for key, label in self.conditions.items())


def _below(key: str, name: Any) -> str:
    return f"{key}.{name}" if key else str(name)


def _key_in_choice(key: str, option: _Node) -> str:
    """An option that is itself searched needs a key apart from that of its choice."""
    return _below(key, "value") if isinstance(option, Range | _Choice) else key


def as_json(value: Any, key: str = "") -> str:
    """Write a value as JSON, or refuse it under its key."""
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError(
            f"{key}: the record cannot hold {value!r:.60}. Give finite numbers, texts, lists of choices, or a "
            "range such as {low: 1e-4, high: 0.1, log: true}"
        ) from None


def _is_range(content: Mapping[str, Any], *, in_choice: bool) -> bool:
    """Outside a choice, one end is enough, so that a misspelt range is refused and not passed on."""
    if not in_choice:
        return "low" in content or "high" in content
    ends = [content.get(end) for end in ("low", "high")]
    return content.keys() <= Range.model_fields.keys() and all(type(end) in (int, float) for end in ends)


def _range(content: Mapping[str, Any], key: str) -> Range:
    if stray := [name for name in content if name not in Range.model_fields]:
        if str(stray[0]).isdigit():
            raise ValueError(f"{key}: a comma ends a value, so write a number as 100000, and not as 100,{stray[0]}")
        raise ValueError(unknown(f"key in {key}:", stray[0], Range.model_fields))
    try:
        return WrittenRange.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = _below(key, fault["loc"][0]) if fault["loc"] else key
        message = "is missing" if fault["type"] == "missing" else fault["msg"].removeprefix("Value error, ")
        raise ValueError(f"{place}: {message}") from None


def _choice(written: Any, key: str) -> _Choice:
    if not written:
        raise ValueError(f"{key}: a choice needs at least one value")
    parsed = (_parse(each, key, in_choice=True) for each in written)
    options = {as_json(_written(option), key): option for option in parsed}
    labels = [json.loads(as_json(_fixed_part(option))) for option in options.values()]
    # Python and Optuna take 1, 1.0 and true for the same value. As texts they differ.
    distinct = {json.dumps(_as_floats(label), sort_keys=True) for label in labels}
    has_bare_range = any(isinstance(option, Range | _Choice) for option in options.values())
    return _Choice(list(options.values()), list(options) if has_bare_range or len(distinct) < len(labels) else labels)


def _as_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_floats(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_as_floats(each) for each in value]
    return float(value) if isinstance(value, int) else value


def _parse(content: Any, key: str, *, in_choice: bool) -> _Node:
    if isinstance(content, Range):
        content = content.model_dump()
    if isinstance(content, Mapping) and _is_range(content, in_choice=in_choice):
        return _range(content, key)
    if isinstance(content, Mapping) and [*content] == [CHOICE] and isinstance(content[CHOICE], list | tuple):
        return _choice(content[CHOICE], key)
    if isinstance(content, list | tuple) and not in_choice:
        return _choice(content, key)
    if isinstance(content, Mapping | list | tuple) and content:
        named = content.items() if isinstance(content, Mapping) else enumerate(content)
        parts = {name: _parse(each, _below(key, name), in_choice=in_choice) for name, each in named}
        if not in_choice or not all(isinstance(part, _Fixed) for part in parts.values()):
            return _Parts(dict if isinstance(content, Mapping) else type(content), parts)
    as_json(content, key)
    return _Fixed(content)


def _assembled(node: _Parts, values: dict[Any, Any]) -> Any:
    return values if node.kind is dict else node.kind(values.values())


def _written(node: _Node, *, in_choice: bool = True) -> Any:
    """Return a node as a study file writes it."""
    if isinstance(node, Range):
        return node.model_dump()
    if isinstance(node, _Choice):
        options = [_written(option) for option in node.options]
        return {CHOICE: options} if in_choice else options
    if isinstance(node, _Parts):
        return _assembled(node, {name: _written(part, in_choice=in_choice) for name, part in node.parts.items()})
    return node.value


def _fixed_part(node: _Node) -> Any:
    """Return an option without what is searched in it."""
    if isinstance(node, _Parts):
        kept = {name: part for name, part in node.parts.items() if isinstance(part, _Fixed | _Parts)}
        return _assembled(node, {name: _fixed_part(part) for name, part in kept.items()})
    return _written(node)


def _settings(node: _Node, key: str, conditions: dict[str, Any]) -> Iterator[Setting]:
    if isinstance(node, _Parts):
        for name, part in node.parts.items():
            yield from _settings(part, _below(key, name), conditions)
    elif not (conditions and isinstance(node, _Fixed)):
        yield Setting(key, node, conditions)
    if isinstance(node, _Choice):
        for label, option in zip(node.labels, node.options, strict=True):
            yield from _settings(option, _key_in_choice(key, option), conditions | {key: label})


def _paths(node: _Node, key: str) -> Iterator[str]:
    """Yield the dotted key of everything that a config may have."""
    yield key
    if isinstance(node, _Fixed) and isinstance(node.value, Mapping | list | tuple):
        named = node.value.items() if isinstance(node.value, Mapping) else enumerate(node.value)
        node = _Parts(dict, {name: _Fixed(each) for name, each in named})
    if isinstance(node, _Parts):
        for name, part in node.parts.items():
            yield from _paths(part, _below(key, name))
    if isinstance(node, _Choice):
        for option in node.options:
            yield from _paths(option, key)


def _built(node: _Node, key: str, point: Mapping[str, Any], *, in_choice: bool) -> Any:
    if isinstance(node, _Parts):
        parts = node.parts.items()
        return _assembled(node, {n: _built(part, _below(key, n), point, in_choice=in_choice) for n, part in parts})
    if isinstance(node, _Fixed) and in_choice:
        return node.value
    if isinstance(node, _Choice) and (option := node.option(point[key])) is not None:
        return _built(option, _key_in_choice(key, option), point, in_choice=True)
    return point[key]


def _matched(node: _Node, key: str, value: Any) -> dict[str, Any] | None:
    """Return the settings with which a node gives this value, or None if it cannot. Ranges may be left out."""
    if isinstance(node, Range):
        return {key: value} if type(value) in (int, float) else None
    if isinstance(node, _Fixed):
        is_same = json.dumps(node.value, sort_keys=True) == json.dumps(value, sort_keys=True, default=repr)
        return {} if is_same else None
    if isinstance(node, _Choice):
        labelled = sorted(zip(node.labels, node.options, strict=True), key=lambda pair: isinstance(pair[1], Range))
        for label, option in labelled:
            if (inner := _matched(option, _key_in_choice(key, option), value)) is not None:
                return {key: label} | inner
        return None
    given = dict(enumerate(value)) if isinstance(value, list | tuple) else value
    if not isinstance(given, Mapping) or not given.keys() <= node.parts.keys():
        return None
    settings: dict[str, Any] = {}
    for name, part in node.parts.items():
        if name in given or isinstance(part, _Fixed):
            if name not in given or (inner := _matched(part, _below(key, name), given[name])) is None:
                return None
            settings |= inner
    return settings


class NestedSpace:
    """The key `space` of a study file, parsed. Whatever is wrong with it raises a ValueError that names its key."""

    def __init__(self, space: Mapping[str, Any]) -> None:
        parts = {name: _parse(each, f"space.{name}", in_choice=False) for name, each in space.items()}
        self._root = _Parts(dict, parts)
        #: All settings, each after the choices that it depends on. Several options may have one of the same key.
        self.settings = list(_settings(self._root, "", {}))
        self._by_key: dict[str, list[Setting]] = {}
        for setting in self.settings:
            namesakes = self._by_key.setdefault(setting.key, [])
            if any(other.conditions == setting.conditions for other in namesakes):
                raise ValueError(f"space.{setting.key} stands twice")
            namesakes.append(setting)

    def written(self) -> dict[str, Any]:
        """Return the space as plain values, with the defaults of its ranges filled in."""
        return dict(_written(self._root, in_choice=False))

    def domains(self) -> dict[str, Any]:
        """Map each key to its domain. Of several settings with one key, the first counts."""
        return {key: settings[0].domain for key, settings in self._by_key.items()}

    def setting(self, key: str, point: Mapping[str, Any]) -> Setting | None:
        """Return the setting with this key that applies at the point, if there is one."""
        return next((setting for setting in self._by_key.get(key, ()) if setting.applies(point)), None)

    def paths(self) -> list[str]:
        return [path for path in dict.fromkeys(_paths(self._root, "")) if path]

    def config(self, point: Mapping[str, Any]) -> dict[str, Any]:
        return dict(_built(self._root, "", point, in_choice=False))

    def point(self, config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """Turn a config, or a part of one, into settings. Its keys may be dotted, and its values outside the space."""
        point: dict[str, Any] = {}
        for name, value in config.items():
            key = _below(prefix, name)
            if key not in self._by_key:
                point |= self.point(value, key) if isinstance(value, Mapping) and value else {key: value}
                continue
            setting, *namesakes = self._by_key[key]
            matched = _matched(setting.node, key, value) if isinstance(setting.node, _Choice) else None
            point = ({} if namesakes else setting.conditions) | point | (matched or {key: value})
        return point

    def with_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the space as it is written, with these settings fixed."""

        def replaced(node: _Node, key: str) -> Any:
            if isinstance(node, _Parts):
                return {name: replaced(part, _below(key, name)) for name, part in node.parts.items()}
            return values[key] if key in values else _written(node, in_choice=False)

        return dict(replaced(self._root, ""))
