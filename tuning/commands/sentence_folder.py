"""`msvr export --format sentence-transformers`: a tuned text encoder as a folder that that library loads."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from msvr.algorithms.models.encoder import Encoder

from ..encoders.hugging_face import library
from ..encoders.text_encoder import Tokenizer, read_text_encoder
from ..errors import InputError
from ..storage import locations
from ..training.encoding import Tokens, stored_encoding
from ..training.seen_rows import RECORD_FILE, record_of, with_record
from ..training.stored_model import read_model


def export_encoder(location: str | Path, folder: str | Path) -> Path:
    """Write `folder`, which must be new or empty. `location` is a study or a run on pairs of texts."""
    stored, folder = read_model(location), Path(folder)
    sides = [encoding for encoding in map(stored_encoding, stored.feeds) if isinstance(encoding, Tokens)]
    if not (stored.card.get("shared") and sides and (files := stored.encoders[0])):
        raise InputError(f"{locations.shown(location)} holds no pretrained text encoder that both sides of pairs share")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty; choose another --out")
    with torch.random.fork_rng(devices=[]):
        encoder, whole = read_text_encoder(files, stored.card["outputs"])
        encoder.load_state_dict({name.removeprefix("towers.0."): tensor for name, tensor in stored.state.items()})
        _append_head(whole, encoder)
    if files.pools_plainly and getattr(whole[0].model, "decoder", None) is not None:
        raise InputError(
            f"this {whole[0].config.model_type} was trained without its decoder, which sentence-transformers would "
            "run; train it again into a new folder"
        )
    first, second = (side.tokenizer(files) for side in sides)
    whole.max_seq_length = first.length
    _set_prompts(whole, first, second)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            whole.save(str(Path(scratch, "model")), create_model_card=False)
            if seen := record_of(stored.state):
                torch.save(with_record({}, seen), Path(scratch, "model", RECORD_FILE))
            Path(scratch, "model").replace(folder)
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot write {folder}: {getattr(error, 'strerror', None) or error}") from None
    return folder


def _append_head(whole: Any, encoder: Encoder) -> None:
    """Add what we do after the encoder's own modules: its `truncate_dim`, our head, and unit length."""
    modules = library("sentence_transformers.sentence_transformer.modules")

    def add(module: nn.Module) -> None:
        whole.add_module(f"msvr_{len(whole)}", module)

    def add_linear(weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        add(modules.Dense(weight.shape[1], len(weight), bias is not None, nn.Identity(), weight, bias))

    if whole.truncate_dim:  # it would cut the head's output, and not its input
        whole.truncate_dim = None
        add_linear(torch.eye(encoder.pooled_width, whole.get_embedding_dimension()), None)
    if isinstance(encoder.head, nn.Linear):
        add_linear(encoder.head.weight.detach(), encoder.head.bias.detach())
    add(modules.Normalize())


def _set_prompts(whole: Any, first: Tokenizer, second: Tokenizer) -> None:
    """Store the prompts that training used as `query` and `document`, unless they are the model's own."""
    if {first.prompt, second.prompt} != {whole.prompts.get(whole.default_prompt_name, "")}:
        whole.prompts |= {"query": first.prompt, "document": second.prompt}
        whole.default_prompt_name = "query"
