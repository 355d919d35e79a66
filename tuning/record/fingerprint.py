"""Tells whether a folder's work was done on the same files that a command has now."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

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
    """Digests of all that a result depends on, beside its config. They go by content, and not by path."""

    data: str | None
    #: Of `model.weights` and of an encoder's weights; and of the files that say how those are used.
    weights: str | None
    descriptions: str | None
    #: The commit of each model from the hub, by its name. Work that is resumed reads the same one.
    revisions: dict[str, str]

    def stored(self) -> dict[str, Any]:
        return {key: getattr(self, part) for part, (key, _) in PARTS.items()} | {"revisions": self.revisions}

    def changes_since(self, stored: Mapping[str, Any]) -> list[str]:
        """Say in words which parts differ from those that a folder has stored. One that it lacks is passed over."""
        now = self.stored()
        return [changed(part) for part, (key, _) in PARTS.items() if stored.get(key, now[key]) != now[key]]


def changed(part: str) -> str:
    return f"the content of {PARTS[part][1]} has changed"
