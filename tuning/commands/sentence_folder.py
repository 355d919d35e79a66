"""`msvr export --format sentence-transformers`: a tuned text encoder as a folder that that library loads."""

import json
import tempfile
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import nn

from msvr.algorithms.models.encoder import Encoder
from msvr.algorithms.models.towers import Towers

from ..errors import InputError
from ..storage import locations
from ..training.hugging_face import Tokens
from ..training.saved_model import load_model, read_card, read_encoder


def export_encoder(location: str | Path, folder: str | Path) -> Path:
    """Writes `folder`, which must be new or empty. `location` is a study or a run on pairs of texts."""
    card, folder = read_card(location), Path(folder)
    side = card.get("sides", [{}])[0]
    if not card.get("shared") or side["encoding"]["kind"] != "tokens":
        raise InputError(f"{locations.shown(location)} holds no pretrained text encoder that both sides of pairs share")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty; choose another --out")
    towers, files = load_model(location), read_encoder(location, side)
    assert isinstance(towers, Towers)
    assert isinstance(towers.towers[0], Encoder)
    assert files
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _write(Path(scratch, "model"), towers.towers[0], Tokens(files, side["encoding"]["length"]))
            Path(scratch, "model").replace(folder)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from None
    return folder


def _write(folder: Path, encoder: Encoder, tokens: Tokens) -> None:
    encoder.backbone.save_pretrained(folder)
    tokens.tokenizer.save_pretrained(folder)
    modules = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]

    def add(kind: str, **config: Any) -> Path:
        place, path = len(modules), folder / f"{len(modules)}_{kind}"
        modules.append(
            {"idx": place, "name": str(place), "path": path.name, "type": f"sentence_transformers.models.{kind}"}
        )
        path.mkdir()
        if config:
            (path / "config.json").write_text(json.dumps(config))
        return path

    first = encoder.pooling == "first"
    add(
        "Pooling",
        word_embedding_dimension=encoder.pooled_width,
        pooling_mode_cls_token=first,
        pooling_mode_mean_tokens=not first,
    )
    if isinstance(head := encoder.head, nn.Linear):
        if encoder.unit_length:
            add("Normalize")
        sizes = {"in_features": head.in_features, "out_features": head.out_features}
        dense = add("Dense", **sizes, bias=True, activation_function="torch.nn.modules.linear.Identity")
        save_file({f"linear.{name}": tensor for name, tensor in head.state_dict().items()}, dense / "model.safetensors")
    add("Normalize")
    (folder / "modules.json").write_text(json.dumps(modules, indent=2))
    (folder / "sentence_bert_config.json").write_text(
        json.dumps({"max_seq_length": tokens.length, "do_lower_case": False})
    )
