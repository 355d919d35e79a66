"""Writes and reads a model's files. model.json has a digest of each of the others, so that they are never mixed."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..encoders.published import Published, stays_inside
from ..errors import InputError
from ..record import upgrade
from ..record.files import refuse_function
from ..record.fingerprint import digest
from ..storage import locations
from ..storage.folder import Folder
from ..storage.tensors import from_bytes

CARD, WEIGHTS = "model.json", "model.pt"


def publish(folder: Folder, card: dict[str, Any], files: dict[str, bytes]) -> None:
    """Replace a folder's model. A full disk leaves the old one, and a kill leaves no mixture that would be read.

    model.json takes its place first, since the old one may have no digests to tell new weights by.
    """
    card = card | {"digests": {name: digest([content]) for name, content in files.items()}}
    folder.write_together({CARD: json.dumps(card | {"checksum": _checksum(card)}).encode(), **files})


def _checksum(card: dict[str, Any]) -> int:
    """Return a checksum of all that turns rows into scores. The config may be edited, as when a module has moved."""
    return zlib.crc32(json.dumps({k: v for k, v in card.items() if k not in ("format", "config", "checksum")}).encode())


@dataclass(frozen=True)
class StoredModel:
    """The files of one model, which have been read and found to belong together."""

    location: str | Path
    #: The content of model.json.
    card: dict[str, Any]
    #: The content of model.pt.
    state: Any
    #: For each of `feeds`, the config and tokenizer of the model `pretrained`.
    encoders: list[Published | None]

    @property
    def feeds(self) -> list[dict[str, Any]]:
        """The parts of the card that say how rows reach a network: one, or one for each side of pairs."""
        return list(self.card.get("sides", [self.card]))


def read_model(location: str | Path) -> StoredModel:
    card, weights = read_card(location), _read(location, WEIGHTS)
    state = from_bytes(weights, f"{WEIGHTS} in {locations.shown(location)}")
    _verified(location, card, WEIGHTS, weights)
    return StoredModel(location, card, state, read_encoders(location, card))


def read_card(location: str | Path) -> dict[str, Any]:
    """Read model.json, check it, and return it in today's form."""
    try:
        card: dict[str, Any] = json.loads(_read(location, CARD))
        upgrade.check_format(card["format"], CARD)
        if not upgrade.lacks_checksum(card) and (card["checksum"] != _checksum(card) or "config" not in card):
            raise KeyError("checksum")
        return upgrade.model_card(card)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise InputError(
            f"{CARD} in {locations.shown(location)} is damaged; the command that wrote it writes it again"
        ) from None


def read_encoders(location: str | Path, card: dict[str, Any]) -> list[Published | None]:
    return [_read_encoder(location, card, feed) if "encoder" in feed else None for feed in card.get("sides", [card])]


def _read_encoder(location: str | Path, card: dict[str, Any], feed: dict[str, Any]) -> Published:
    place, files = "second-encoder" if feed.get("encoder_folder") == "second-encoder" else "encoder", {}
    for name in filter(stays_inside, feed["encoder"]):
        if (content := locations.read(location, f"{place}/{name}")) is None:
            raise InputError(f"{locations.shown(location)} lacks {place}/{name}; keep that folder with the model")
        files[name] = _verified(location, card, f"{place}/{name}", content)
    name = f"the encoder in {locations.shown(location)}"
    model = feed["model"] if "model" in feed else card["config"]["model"]
    return Published(name, {}, files, pools_plainly=model.get("pooling") == "plain")


def _read(location: str | Path, name: str) -> bytes:
    if (content := locations.read(location, name)) is None:
        refuse_function(location, "it holds no model")
        raise InputError(
            f"{locations.shown(location)} holds no model; give the folder of a study or run that has a result"
        )
    return content


def _verified(location: str | Path, card: dict[str, Any], name: str, content: bytes) -> bytes:
    if "digests" in card and card["digests"].get(name) != digest([content]):
        raise InputError(
            f"{name} in {locations.shown(location)} does not belong to its {CARD}; "
            "if a study is writing there, try again, and otherwise run the command that wrote it again"
        )
    return content


def encoder_has_changed(location: str | Path, now: list[Published]) -> bool:
    """Tell whether a stored model has an encoder whose config and tokenizer are those of none of these."""
    try:
        stored = read_encoders(location, read_card(location))
    except InputError:  # there is no model, or it is damaged
        return False
    for old in filter(None, stored):
        if not any(old.descriptions.items() <= new.descriptions.items() for new in now):
            return True
    return False
