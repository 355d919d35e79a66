"""The files of pretrained models: from a path, or from the Hugging Face hub. None of them is code."""

import json
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from msvr.algorithms.models.pretrained import state_dict_in

from ..config.config_file import HUB
from ..errors import InputError, cause
from ..storage.tensors import from_bytes

#: What describes a model and its preprocessing, and what holds its weights, in the order of preference.
DESCRIPTIONS = ("*.json", "vocab.txt", "merges.txt", "*.model", "1_Pooling/config.json")
WEIGHTS = ("model*.safetensors", "pytorch_model*.bin", "model.pt")


@dataclass(frozen=True)
class Published:
    """A model's files by name. They are read once, by the driver, and travel to the workers."""

    name: str
    weights: dict[str, bytes]
    descriptions: dict[str, bytes]
    #: The hub's commit.
    revision: str | None = None

    def described(self, name: str) -> Any:
        """The content of a JSON file, or an empty dict."""
        try:
            return json.loads(self.descriptions.get(name, b"{}"))
        except ValueError:
            raise InputError(f"{name} of {self.name} is damaged") from None

    def state_dict(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name, content in self.weights.items():
            try:
                is_safetensors = name.lower().endswith(".safetensors")
                saved = (
                    safetensors.torch.load(content) if is_safetensors else from_bytes(content, self.name, ours=False)
                )
            except safetensors.SafetensorError as error:
                raise InputError(f"{self.name} is damaged, or is not a safetensors file: {error}") from None
            if (found := state_dict_in(saved)) is None:
                raise InputError(f"{self.name} holds no state dict: save it with torch.save(model.state_dict(), path)")
            tensors |= found
        return tensors


def read_published(name: str) -> Published:
    """`name` is a file, a folder, or hf://OWNER/MODEL with perhaps @REVISION."""
    path = _download(name) if name.startswith(HUB) else Path(name)
    try:
        if not path.is_dir():
            beside = [file for other in ("config.json", "model.json") if (file := path.with_name(other)).is_file()]
            return Published(name, {path.name: path.read_bytes()}, {file.name: file.read_bytes() for file in beside})
        weights = next(filter(None, (sorted(path.glob(pattern)) for pattern in WEIGHTS)), None)
        if not weights:
            raise InputError(f"{name} holds no weights; it needs a model.safetensors")
        described = [file for pattern in DESCRIPTIONS for file in sorted(path.glob(pattern))]
        return Published(
            name,
            {file.name: file.read_bytes() for file in weights},
            {file.relative_to(path).as_posix(): file.read_bytes() for file in described},
            path.name if name.startswith(HUB) else None,
        )
    except OSError as error:
        raise InputError(f"cannot read model.weights, {name}: {error.strerror}") from None


def _download(name: str) -> Path:
    """The model's folder in the hub's cache. With no connection, what is there already is used."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.removeprefix(HUB).partition("@")
    try:
        for pattern in WEIGHTS[:2]:
            folder = Path(
                snapshot_download(repository, revision=revision or None, allow_patterns=[*DESCRIPTIONS, pattern])
            )
            if any(fnmatch(file.name, pattern) for file in folder.iterdir()):
                break
    except Exception as error:  # its HTTP client's errors have no common class
        raise InputError(
            f"cannot get {repository} from the Hugging Face hub ({cause(error)}); check its name, or give its folder"
        ) from None
    return folder
