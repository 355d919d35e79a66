"""The published files that a job's models start from. Each is read once."""

from dataclasses import replace
from pathlib import Path

from ..config import Model
from ..config.config_file import HUB
from . import hugging_face
from .published import Published, check_cache_is_whole, read_published


class ModelFiles:
    def __init__(self) -> None:
        #: By name, in the order in which they were read.
        self.read: dict[str, Published] = {}

    def _get(self, name: str) -> Published:
        if name not in self.read:
            self.read[name] = read_published(name)
        return self.read[name]

    def weights(self, model: Model) -> Published | None:
        """What `model.weights` names."""
        return self._get(model.options["weights"]) if model.options["weights"] else None

    def encoder(self, model: Model) -> Published | None:
        """What `model.id` names."""
        if model.name != "pretrained":
            return None
        name = model.options["id"]
        name = name if Path(name).is_absolute() or name.startswith(HUB) else HUB + name
        pools_plainly = model.options["pooling"] == "plain"
        if name not in self.read:
            hugging_face.library()  # its absence is told before a download
            if not pools_plainly:
                check_cache_is_whole(self._get(name))
        return replace(self._get(name), pools_plainly=True) if pools_plainly else self._get(name)

    def origin(self, model: Model) -> Published | None:
        """The files that say what the model was trained on."""
        return self.encoder(model) or self.weights(model)

    def all_of(self, model: Model) -> list[Published]:
        return [files for files in (self.encoder(model), self.weights(model)) if files]
