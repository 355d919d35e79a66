"""Reads the files of pretrained models, from a path or from the Hugging Face hub. None of them is code."""

import json
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from msvr.algorithms.models.pretrained import state_dict_in

from ..config.config_file import HUB
from ..errors import InputError, cause
from ..record.fingerprint import digest
from ..storage.tensors import from_bytes

#: The files that describe a model and its preprocessing.
DESCRIPTIONS = ("*.json", "vocab.txt", "merges.txt", "*.model", "chat_template.jinja", "1_Pooling/config.json")
#: The usual names of a model's weights, whole or in shards, in the order of preference.
WEIGHTS = ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model.bin", "pytorch_model-*-of-*.bin", "model.pt")
#: A folder with none of those may hold one file with a name like these.
OTHER_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
#: The files of a module that follows an encoder's backbone, such as a Dense layer. They count as descriptions.
MODULE_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")
#: A text encoder that lacks one of these still loads, but as another model.
SENTENCE_FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")


@dataclass(frozen=True)
class Published:
    """A model's files by name. They are read once, by the driver, and travel to the workers."""

    name: str
    weights: dict[str, bytes]
    descriptions: dict[str, bytes]
    #: The hub's commit.
    revision: str | None = None
    #: With `model.pooling: plain`, an encoder's further modules and its prompts are passed over.
    pools_plainly: bool = False

    @property
    def takes_images(self) -> bool:
        return "preprocessor_config.json" in self.descriptions

    @cached_property
    def descriptions_digest(self) -> str:
        """A digest of the descriptions that a result depends on.

        Those are all of an encoder's. Of other weights, only how their inputs were prepared counts.
        """
        config = self.described("config.json")
        if "model_type" in config:
            return digest(part for name, text in sorted(self.descriptions.items()) for part in (name.encode(), text))
        preparation = [config.get("pretrained_cfg"), self.described("model.json").get("encoding")]
        return digest([json.dumps(preparation, sort_keys=True).encode()])

    def described(self, name: str) -> dict[str, Any]:
        """Return the content of a JSON file, or an empty dict if there is none."""
        try:
            return dict(json.loads(self.descriptions.get(name, b"{}")))
        except (ValueError, TypeError):
            raise InputError(f"{name} of {self.name} is damaged") from None

    def modules(self) -> list[dict[str, str]]:
        """Return the `type` and `path` of each part of a sentence-transformers model."""
        try:
            listed = json.loads(self.descriptions.get("modules.json", b"[]"))
            modules = [{key: str(module[key]) for key in ("type", "path")} for module in listed]
        except (ValueError, TypeError, KeyError):
            raise InputError(f"modules.json of {self.name} is damaged") from None
        if outside := [module["path"] for module in modules if not stays_inside(module["path"])]:
            raise InputError(f"modules.json of {self.name} names {outside[0]}, which lies outside its folder")
        return modules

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


def stays_inside(name: str) -> bool:
    """Tell whether a path that a model's files give lies in the folder that it starts from."""
    return not (PurePosixPath(name).is_absolute() or ".." in name or "\\" in name or ":" in name)


def read_published(name: str, commit: str | None = None) -> Published:
    """Read a file, a folder, or hf://OWNER/MODEL with perhaps @REVISION. On the hub, a `commit` overrules that."""
    path = _download(name, commit) if name.startswith(HUB) else Path(name)
    try:
        model = _read_folder(name, path) if path.is_dir() else _read_file(name, path)
    except OSError as error:
        raise InputError(f"cannot read model.weights, {name}: {error.strerror}") from None
    ours = model.described("model.json").get("digests", {})
    if any(file in ours and ours[file] != digest([content]) for file, content in model.weights.items()):
        raise InputError(f"{name} is not the model that the model.json beside it describes; run its command again")
    return model


def _read_file(name: str, path: Path) -> Published:
    beside = [file for other in ("config.json", "model.json") if (file := path.with_name(other)).is_file()]
    return Published(name, {path.name: path.read_bytes()}, {file.name: file.read_bytes() for file in beside})


def _read_folder(name: str, path: Path) -> Published:
    def contents(files: list[Path]) -> dict[str, bytes]:
        return {file.relative_to(path).as_posix(): file.read_bytes() for file in files if file.is_file()}

    described = contents([file for pattern in DESCRIPTIONS for file in sorted(path.glob(pattern))])
    model = Published(name, contents(_weight_files(name, path)), described, path.name if name.startswith(HUB) else None)
    of_modules = [path / module["path"] / file for module in model.modules() if module["path"] for file in MODULE_FILES]
    return replace(model, descriptions=described | contents(of_modules))


def _weight_files(name: str, folder: Path) -> list[Path]:
    """Return the file with a model's weights, or its shards. A checkpoint beside them is passed over."""
    for pattern in WEIGHTS:
        if files := sorted(folder.glob(pattern)):
            return files
    for pattern in OTHER_WEIGHTS:
        files = sorted(folder.glob(pattern))
        if len(files) > 1:
            raise InputError(
                f"{name} holds several sets of weights, {files[0].name} and {files[1].name}; rename the one to use "
                f"to {pattern.replace('*', '')}"
            )
        if files:
            return files
    raise InputError(f"{name} holds no weights; it needs a model.safetensors")


def check_cache_is_whole(model: Published) -> None:
    """Refuse a text encoder of which the hub's cache may hold only a part, as it can while there is no connection."""
    if model.revision is None or model.takes_images:
        return
    from huggingface_hub import get_cached_repo_tree, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    repository = model.name.removeprefix(HUB).partition("@")[0]
    try:
        get_cached_repo_tree(repository, revision=model.revision)  # with this list, the download has checked it
    except CachedRepoTreeNotFoundError:
        for file in SENTENCE_FILES if model.modules() else SENTENCE_FILES[:1]:
            if try_to_load_from_cache(repository, file, revision=model.revision) is None:
                raise InputError(
                    f"the hub's cache may lack {file} of {repository}; run this once with a connection, "
                    "or give the model's folder"
                ) from None


def _download(name: str, commit: str | None) -> Path:
    """Fetch a model into the hub's cache, and return its folder. With no connection, what is there is used."""
    from huggingface_hub import snapshot_download

    repository, _, revision = name.removeprefix(HUB).partition("@")
    wanted = [*DESCRIPTIONS, *(f"[1-9]*_*/{file}" for file in MODULE_FILES)]
    try:
        for pattern in OTHER_WEIGHTS:
            folder = Path(
                snapshot_download(repository, revision=commit or revision or None, allow_patterns=[*wanted, pattern])
            )
            if any(fnmatch(file.name, pattern) for file in folder.iterdir()):
                break
    except Exception as error:  # its HTTP client's errors have no common class
        raise InputError(
            f"cannot get {repository} from the Hugging Face hub ({cause(error)}); check its name, or give its folder"
        ) from None
    return folder
