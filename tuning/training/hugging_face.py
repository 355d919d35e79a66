"""Builds a Hugging Face encoder and its preprocessing from its files. Only this module imports transformers."""

import json
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from msvr.algorithms.models.encoder import Encoder

from ..errors import InputError, describe, is_out_of_memory
from .published import Published

#: Texts are cut at so many tokens, unless the model names fewer or `max_length` is set.
LONGEST = 512
LOCAL = {"local_files_only": True, "trust_remote_code": False}
#: A tokenizer changes its own settings in each call, and batches are loaded in threads.
_tokenizing = threading.Lock()


def library() -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError("the model pretrained needs transformers: pip install 'msvr-tune[pretrained]'") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextmanager
def _as_folder(model: Published, *, weights: bool = False) -> Iterator[Path]:
    # A config may name a kernel on the hub as its implementation of attention, which is code.
    config = {key: value for key, value in model.described("config.json").items() if "implementation" not in key}
    files = model.descriptions | (model.weights if weights else {}) | {"config.json": json.dumps(config).encode()}
    with tempfile.TemporaryDirectory(prefix="msvr-model-") as folder:
        for name, content in files.items():
            if "/" not in name:
                Path(folder, name).write_bytes(content)
        try:
            yield Path(folder)
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            own = "; it needs code of its own, which is never run" if "auto_map" in config else ""
            raise InputError(f"transformers cannot load {model.name}: {describe(error)[:300]}{own}") from None


def make_encoder(model: Published, outputs: int, *, text: bool) -> Encoder:
    """With the published weights, if `model` has them."""
    auto = library().AutoModel
    with _as_folder(model, weights=True) as folder:
        if model.weights:
            backbone, found = auto.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **LOCAL)
            if missing := sorted(name for name in found["missing_keys"] if "pooler" not in name):
                raise InputError(f"{model.name} lacks the weights {missing[0]}, which its config calls for")
        else:
            config = library().AutoConfig.from_pretrained(folder, **LOCAL)
            backbone = auto.from_config(config, dtype=torch.float32, trust_remote_code=False)
    config = backbone.config
    width = getattr(config, "hidden_size", None) or getattr(config, "hidden_sizes", [None])[-1]
    if backbone.main_input_name != ("input_ids" if text else "pixel_values") or not width:
        raise InputError(f"{model.name} is not an encoder of {'texts' if text else 'images'} alone")
    if text:  # as sentence-transformers would pool it
        pooling = "first" if model.described("1_Pooling/config.json").get("pooling_mode_cls_token") else "mean"
    else:  # a pooler with weights of its own was often not trained
        pooling = "first" if any("pooler" in name for name, _ in backbone.named_parameters()) else "own"
    unit_length = any(str(step.get("type")).endswith("Normalize") for step in model.described("modules.json"))
    backbone = backbone.get_encoder() if config.is_encoder_decoder else backbone
    return Encoder(backbone, width, outputs, pooling, unit_length=unit_length).train()


class Tokens:
    """Turns texts into the model's tokens, padded to the longest and cut at `length`."""

    def __init__(self, model: Published, length: int | None) -> None:
        with _as_folder(model) as folder:
            self.tokenizer = library().AutoTokenizer.from_pretrained(folder, padding_side="right", **LOCAL)
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        most = min(
            self.tokenizer.model_max_length, model.described("config.json").get("max_position_embeddings", 10**9)
        )
        if length and length > most:
            raise InputError(f"model.max_length is {length}, but {model.name} takes at most {most} tokens")
        self.length = length or min(most, model.described("sentence_bert_config.json").get("max_seq_length") or LONGEST)

    def __call__(self, texts: list[str]) -> dict[str, Any]:
        with _tokenizing:
            return dict(
                self.tokenizer(texts, padding=True, truncation=True, max_length=self.length, return_tensors="np")
            )

    def count_cut(self, texts: list[str]) -> int:
        with _tokenizing:
            tokens = self.tokenizer(texts, truncation=True, max_length=self.length + 1)["input_ids"]
        return sum(len(row) > self.length for row in tokens)


class Pixels:
    """Turns Pillow images into what the model was trained on."""

    def __init__(self, model: Published) -> None:
        with _as_folder(model) as folder:
            self.processor = library().AutoImageProcessor.from_pretrained(folder, **LOCAL)

    def __call__(self, images: list[Any]) -> Any:
        return self.processor(images, return_tensors="pt")["pixel_values"]
