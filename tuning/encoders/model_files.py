"""The published files that a job's models start from. Each is read once."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ..config import Model
from ..config.config_file import HUB
from . import hugging_face
from .published import Published, check_cache_is_whole, read_published


class ModelFiles:
    """Reads the files that `model.weights` and `model.id` name, and keeps them."""

    def __init__(self, revisions: Mapping[str, str]) -> None:
        """`revisions` has the commit to take for a name on the hub, in place of its latest."""
        self._revisions = dict(revisions)
        #: By name, in the order in which they were read.
        self.read: dict[str, Published] = {}

    def _get(self, name: str) -> Published:
        if name not in self.read:
            self.read[name] = read_published(name, self._revisions.get(name))
        return self.read[name]

    def weights(self, model: Model) -> Published | None:
        """Return the files that `model.weights` names, if it is set."""
        return self._get(model.options["weights"]) if model.options["weights"] else None

    def encoder(self, model: Model) -> Published | None:
        """Return the files that `model.id` names, if the model is a pretrained encoder."""
        if model.name != "pretrained":
            return None
        name = model.options["id"]
        name = name if Path(name).is_absolute() or name.startswith(HUB) else HUB + name
        pools_plainly = model.options["pooling"] == "plain"
        if name not in self.read:
            hugging_face.library()  # its absence is told before a download
            hugging_face.refuse_own_code(self._get(name))
            if not pools_plainly:
                check_cache_is_whole(self._get(name))
        return replace(self._get(name), pools_plainly=True) if pools_plainly else self._get(name)

    def origin(self, model: Model) -> Published | None:
        """Return the files that say how the model's inputs were prepared when it was pretrained."""
        return self.encoder(model) or self.weights(model)

    def all_of(self, model: Model) -> list[Published]:
        """Return all files that the model starts from."""
        return [files for files in (self.encoder(model), self.weights(model)) if files]
