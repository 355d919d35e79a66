"""Calls Hugging Face's libraries for the model `pretrained`, on local files and with no code of the model's."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, describe, is_out_of_memory
from .published import Published

LOCAL = {"local_files_only": True, "trust_remote_code": False}


def library(name: str = "transformers") -> Any:
    """Import a module of the optional libraries, or say what to install."""
    try:
        return import_module(name)
    except ImportError:
        package = name.partition(".")[0].replace("_", "-")
        raise InputError(f"the model pretrained needs {package}: pip install {package}") from None


def refuse_own_code(model: Published) -> None:
    """Refuse a model that names classes of its own. transformers would put its stock ones in their place."""
    for file in ("config.json", "tokenizer_config.json", "preprocessor_config.json"):
        if model.described(file).get("auto_map"):
            raise InputError(
                f"{model.name} needs code of its own, which is never run: {file} has an auto_map. Choose another "
                "encoder. If the classes in transformers compute the same, remove that key from a copy of its folder"
            )


def _without_kernels(config: dict[str, Any]) -> dict[str, Any]:
    """Remove the keys by which a config could name an attention kernel on the hub, which is code."""
    return {key: value for key, value in config.items() if "implementation" not in key}


@contextmanager
def as_folder(model: Published, weights: Mapping[str, bytes]) -> Iterator[Path]:
    """Write the model's descriptions and these weights to a temporary folder, for the libraries to read.

    An error of theirs becomes one line.
    """
    library().logging.set_verbosity_error()
    library().logging.disable_progress_bar()
    config = json.loads(json.dumps(model.described("config.json")), object_hook=_without_kernels)
    with tempfile.TemporaryDirectory(prefix="msvr-model-") as folder:
        for name, content in {**model.descriptions, **weights, "config.json": json.dumps(config).encode()}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        try:
            yield Path(folder)
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            reason = describe(error).replace(folder, model.name)[:300]
            raise InputError(f"transformers cannot load {model.name}: {reason}") from None


def load_backbone(model: Published, architecture: Any, config: Any, **options: Any) -> Any:
    """Build the backbone with its published weights. A stored model has none, since model.pt holds its own."""
    if not model.weights:
        return architecture(config, **options).float()
    with as_folder(model, model.weights) as folder:
        backbone, found = architecture.from_pretrained(
            folder, config=config, dtype=torch.float32, output_loading_info=True, **LOCAL, **options
        )
    if missing := sorted(name for name in found["missing_keys"] if "pooler" not in name):
        raise InputError(f"{model.name} lacks the weights {missing[0]}, which its config calls for")
    return backbone
