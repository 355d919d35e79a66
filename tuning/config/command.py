"""The key `command` of a study file: its words, their placeholders, and the pattern that finds its metric."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msvr.algorithms.errors import unknown

#: {lr} is a placeholder. {{lr}} stands for the text {lr}, and ${lr} stays as it is, for Hydra or a shell.
PLACEHOLDER = re.compile(r"\{(\{[\w./-]+\})\}|(?<!\$)\{([\w./-]+)\}")
#: The placeholders that name no setting.
OURS = ("seed", "folder")
OF_A_SHELL = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>")


def words_of(command: str | Sequence[str]) -> list[str]:
    """Split a command as a shell would. A list is taken as it is."""
    if not isinstance(command, str):
        return list(command)
    try:
        return shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        raise ValueError(f"command: {str(error).lower()}") from None


def is_variable(word: str) -> bool:
    """Tell whether a word before the program sets a variable of the environment."""
    return re.match(r"[A-Za-z_]\w*=", word) is not None


def placeholders(words: Sequence[str]) -> list[str]:
    return [match[2] for word in words for match in PLACEHOLDER.finditer(word) if match[2]]


def check(command: str | Sequence[str], paths: Sequence[str], pattern: str | None) -> None:
    """Refuse a command that cannot work. `paths` are the dotted keys that its placeholders may name."""
    words = words_of(command)
    if all(map(is_variable, words)):
        raise ValueError("command names no program; write, for example, command: python train.py --lr {lr}")
    if isinstance(command, str) and (operators := [word for word in words if word in OF_A_SHELL]):
        raise ValueError(f"command: no shell runs it, so {operators[0]} would not work; put the steps in a script")
    for name in placeholders(words):
        if name not in (*paths, *OURS):
            raise ValueError(f"command: {unknown('placeholder', name, [*paths, *OURS])}")
    for name in re.findall(r"(?<![${])\{([\w./-]+)[:!][^{}]*\}", " ".join(words)):
        if name in paths:
            raise ValueError(f"command: a placeholder takes no format; write {{{name}}}")
    try:
        has_group = pattern is None or re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"metric.pattern is no regular expression: {error}") from None
    if not has_group:
        raise ValueError(r"metric.pattern needs a group round the number, as in 'val_loss (\S+)'")


def values_in(content: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a config and all that is nested in it, each with its dotted key."""
    yield key, content
    if isinstance(content, Mapping | list | tuple):
        for name, value in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from values_in(value, f"{key}.{name}" if key else str(name))


def filled(words: Sequence[str], config: Mapping[str, Any]) -> list[str]:
    """Put a config's values into the words. Texts stand as they are, and all else as JSON.

    A word is left out if its setting does not apply to this config, and with it the flag whose value it is.
    """
    values = dict(values_in(config))

    def replacement(match: re.Match[str]) -> str:
        value = match[1] or values[match[2]]
        if isinstance(value, float) and value.is_integer() and 1000 <= value <= 2**53:
            value = int(value)  # a count that was written as 8e6, which a script may read with `int`
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

    result: dict[int, str] = {}
    for place, word in enumerate(words):
        if all(name in values for name in placeholders([word])):
            result[place] = PLACEHOLDER.sub(replacement, word)
        elif PLACEHOLDER.fullmatch(word) and place and re.fullmatch(r"-[^=]+", words[place - 1]):
            result.pop(place - 1, None)
    return list(result.values())
