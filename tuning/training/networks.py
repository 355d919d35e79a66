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
from . import hugging_face, user_code
from .encoding import Encoding, has_standard_stem
from .inputs import Inputs, count_outputs
from .published import Published


def make_network(
    model: Model, encoding: Encoding, outputs: int, imports: Path | None, encoder: Published | None
) -> nn.Module:
    """`encoder` has the files of the model `pretrained`."""
    options, shape = {key: value for key, value in model.options.items() if key not in COMMON}, tuple(encoding["shape"])
    if model.name == "pretrained":
        assert encoder
        return hugging_face.make_encoder(encoder, outputs, text=encoding["kind"] == "tokens")
    if model.name not in MODELS:
        network: nn.Module = user_code.call(model.name, imports, nn.Module, shape, outputs, **options)
        if any(map(nn.parameter.is_lazy, network.parameters())):
            with evaluating(network):
                network(torch.ones(2, 2, dtype=torch.long) if encoding["kind"] == "words" else torch.zeros(2, *shape))
        return network
    module, function = MODELS[model.name].home.split(":")
    make: Callable[..., nn.Module] = getattr(import_module(f"msvr.algorithms.models.{module}"), function)
    return make(shape, outputs, **options)


def with_stem_of(model: Model, weights: dict[str, torch.Tensor]) -> Model:
    """Under `stem: auto`, saved weights decide."""
    if model.name in MODELS and model.options.get("stem") == "auto":
        return model.model_copy(update={"stem": "standard" if has_standard_stem(weights) else "small"})
    return model


def starting_network(model: Model, inputs: Inputs, imports: Path | None, outputs: int | None = None) -> nn.Module:
    """The network for this data, with its starting weights loaded and its frozen parts frozen."""
    assert inputs.dataset
    outputs = count_outputs(inputs.dataset) if outputs is None else outputs
    options = model.options
    weights = inputs.published(options["weights"]).state_dict() if options["weights"] else {}
    shaped = with_stem_of(model, weights) if weights else model
    network = make_network(shaped, inputs.encoding(model), outputs, imports, inputs.origin(model))
    if weights and (fresh := load_weights(network, weights)) and not options["head_only"]:
        inputs.note(f"{' and '.join(fresh)} of model.weights do not fit this data, and start afresh")
    _note_doubts(model, inputs, fresh_head=bool(weights and fresh))
    if options["head_only"]:
        freeze_backbone(network)
    freeze(network, options["freeze"])
    return network


def _note_doubts(model: Model, inputs: Inputs, *, fresh_head: bool) -> None:
    assert inputs.dataset
    origin = inputs.origin(model)
    if origin is None:
        if model.options["head_only"] and model.name in MODELS:
            inputs.note("model.head_only freezes a backbone that is still random; see model.weights")
        return
    if not fresh_head and origin.described("model.json").get("tasks") not in (None, inputs.dataset.tasks):
        inputs.note("the last layer of model.weights was trained for other tasks, and is kept as the start")
    if inputs.encoding(model)["kind"] == "as is" and (stated := origin.described("config.json").get("pretrained_cfg")):
        wanted = ", ".join(f"{key} {stated.get(key)}" for key in ("input_size", "mean", "std"))
        inputs.note(f"your tensors reach the model as they are; its weights were trained at {wanted}")
