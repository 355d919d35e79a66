"""Builds the network that a config's `model` describes."""

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from msvr.algorithms.models import COMMON, MODELS
from msvr.algorithms.models.pretrained import freeze, load_weights
from msvr.algorithms.points import evaluating

from ..config import Model
from . import user_code
from .inputs import Inputs, count_outputs


def make_network(model: Model, shape: Sequence[int], outputs: int, imports: Path | None) -> nn.Module:
    options = {key: value for key, value in model.options.items() if key not in COMMON}
    if model.name not in MODELS:
        network: nn.Module = user_code.call(model.name, imports, nn.Module, tuple(shape), outputs, **options)
        if any(map(nn.parameter.is_lazy, network.parameters())):
            with evaluating(network):
                network(torch.zeros(2, *shape))
        return network
    module, function = MODELS[model.name].home.split(":")
    make: Callable[..., nn.Module] = getattr(import_module(f"msvr.algorithms.models.{module}"), function)
    return make(shape, outputs, **options)


def starting_network(model: Model, inputs: Inputs, imports: Path | None) -> nn.Module:
    """The network for this data, with its starting weights loaded and its frozen parts frozen."""
    assert inputs.dataset
    options = model.options
    network = make_network(model, inputs.dataset.train.x.shape[1:], count_outputs(inputs.dataset), imports)
    if options["weights"] and (fresh := load_weights(network, inputs.weights(options["weights"]))):
        inputs.note(f"{' and '.join(fresh)} of model.weights do not fit this data, and start afresh")
    freeze(network, options["freeze"])
    return network
