"""Builds the network that a config's `model` describes."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from msvr.algorithms.models import COMMON, MODELS
from msvr.algorithms.models.heads import freeze_backbone
from msvr.algorithms.models.pretrained import freeze, load_weights
from msvr.algorithms.problem import evaluating

from ..config import Model
from ..encoders.published import Published
from ..notes import note
from . import user_code
from .encoding import AsIs, Encoding, ForEncoder
from .feed import Feed
from .input_kinds import has_standard_stem
from .inputs import count_outputs


def make_network(
    model: Model, encoding: Encoding, outputs: int, imports: Path | None, encoder: Published | None
) -> nn.Module:
    """Build a network with no saved weights loaded. `encoder` has the files of the model `pretrained`."""
    options, shape = {key: value for key, value in model.options.items() if key not in COMMON}, tuple(encoding.shape)
    if isinstance(encoding, ForEncoder):
        assert encoder
        return encoding.network(encoder, outputs)
    if model.name not in MODELS:
        network: nn.Module = user_code.call(model.name, imports, nn.Module, shape, outputs, **options)
        if any(map(nn.parameter.is_lazy, network.parameters())):
            with evaluating(network):
                network(encoding.example())
        return network
    module, function = MODELS[model.name].home.split(":")
    make: Callable[..., nn.Module] = getattr(import_module(f"msvr.algorithms.models.{module}"), function)
    return make(shape, outputs, **options)


def with_stem_of(model: Model, weights: dict[str, torch.Tensor]) -> Model:
    """Return the model with `stem: auto` replaced by the stem that these weights have."""
    if model.name in MODELS and model.options.get("stem") == "auto":
        return model.model_copy(update={"stem": "standard" if has_standard_stem(weights) else "small"})
    return model


def starting_network(model: Model, feed: Feed, imports: Path | None, outputs: int | None = None) -> nn.Module:
    """Build the network for this data, load its starting weights, and freeze the parts that are not trained."""
    outputs = count_outputs(feed.dataset) if outputs is None else outputs
    options = model.options
    weights = saved.state_dict() if (saved := feed.files.weights(model)) else {}
    shaped = with_stem_of(model, weights) if weights else model
    network = make_network(shaped, feed.encoding(model), outputs, imports, feed.files.encoder(model))
    if weights and (fresh := load_weights(network, weights)) and not options["head_only"]:
        note(f"{' and '.join(fresh)} of model.weights do not fit this data, and start afresh")
    _note_doubts(model, feed, fresh_head=bool(weights and fresh))
    if options["head_only"]:
        freeze_backbone(network)
    freeze(network, options["freeze"])
    return network


def _note_doubts(model: Model, feed: Feed, *, fresh_head: bool) -> None:
    origin = feed.files.origin(model)
    if origin is None:
        if model.options["head_only"] and model.name in MODELS:
            note("model.head_only freezes a backbone that is still random; see model.weights")
        return
    if not fresh_head and origin.described("model.json").get("tasks") not in (None, feed.dataset.tasks):
        note("the last layer of model.weights was trained for other tasks, and is kept as the start")
    if isinstance(feed.encoding(model), AsIs) and (stated := origin.described("config.json").get("pretrained_cfg")):
        wanted = ", ".join(f"{key} {stated.get(key)}" for key in ("input_size", "mean", "std"))
        note(f"your tensors reach the model as they are; its weights were trained at {wanted}")
