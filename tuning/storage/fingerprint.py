"""Tells whether a folder's work was done on what a command has now: the same files, and the same config."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from msvr.datasets.spec import PATH_KEYS

#: The keys of a config that say where files lie. Those may move, since their content is compared.
DATA_PATHS = ("imports", *(f"data.{key}" for key in PATH_KEYS))
MODEL_PATHS = ("model.weights", "model.id", "model.second.weights", "model.second.id")
#: For each part of a fingerprint: its key where it is stored, and what the user is told has changed.
PARTS = {
    "data": ("fingerprint", "the data"),
    "weights": ("weights_fingerprint", "model.weights"),
    "descriptions": ("descriptions_fingerprint", "the model's config, tokenizer or pooling files"),
}


def digest(contents: Iterable[bytes]) -> str:
    running = hashlib.sha256()
    for content in contents:
        running.update(content)
    return running.hexdigest()


@dataclass(frozen=True)
class Fingerprint:
    """Of all that a result depends on, beside its config. It goes by content, and not by path."""

    data: str | None
    #: Of `model.weights` and of an encoder's weights; and of the files that say how those are used.
    weights: str | None
    descriptions: str | None
    #: See `Published.format_2_reading`.
    format_2_reading: bool

    def stored(self) -> dict[str, Any]:
        parts = {key: getattr(self, part) for part, (key, _) in PARTS.items()}
        return parts | {"format_2_reading": self.format_2_reading}

    def changes_since(self, stored: Mapping[str, Any]) -> list[str]:
        """A part that the folder's release did not store cannot be compared, and so is no change."""
        now = self.stored()
        return [changed(part) for part, (key, _) in PARTS.items() if stored.get(key, now[key]) != now[key]]


def changed(part: str) -> str:
    return f"the content of {PARTS[part][1]} has changed"


class Difference(NamedTuple):
    key: str
    was: Any
    now: Any

    def __str__(self) -> str:
        was, now = ("not set" if value is None else value for value in (self.was, self.now))
        return f"{self.key} was {was} and is {now}"


def differences(before: Any, now: Any, free: Collection[str], key: str = "") -> Iterator[str]:
    """Each key in which two configs differ, but for those that are `free` to."""
    if key in free or before == now:
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for name in dict.fromkeys([*before, *now]):
            yield from differences(before.get(name), now.get(name), free, f"{key}.{name}" if key else name)
    else:
        yield str(Difference(key, before, now))
